"""Map the sample town from Python, and list the blocks that a person should check first."""

from pathlib import Path

import geopandas as gpd

from geodamage.workflows import Request, map_damage

SAMPLE = Path(__file__).parents[1] / "data/sample"

if __name__ == "__main__":  # needed, as Dask's workers import this file
    roads = gpd.read_file(SAMPLE / "roads.geojson")
    result = map_damage(Request([SAMPLE / "ortho.tif"], roads=roads, output="python_damage"))
    print(result.blocks.nsmallest(5, "review_rank")[["block_id", "damage", "review_reason"]])

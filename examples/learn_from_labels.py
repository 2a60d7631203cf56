"""Map the sample town, give twenty labels, and regrade the other blocks from them."""

from pathlib import Path

import geopandas as gpd

from geodamage.workflows import Request, map_damage, refit

SAMPLE = Path(__file__).parents[1] / "data/sample"

if __name__ == "__main__":
    map_damage(
        Request([SAMPLE / "ortho.tif"], roads=SAMPLE / "roads.geojson", output="python_damage")
    )
    labels = gpd.read_file(SAMPLE / "reference.geojson").sample(20, random_state=0)
    result = refit("python_damage", labels)
    print("Accuracy before:", result.before["overall_accuracy"])
    print("After, cross-validated:", result.after["overall_accuracy"])
    print("Label these next:", ", ".join(result.label_next))

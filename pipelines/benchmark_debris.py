"""Compare a map's debris with another estimate on the same cells.

    python pipelines/benchmark_debris.py MAP_FOLDER CELLS

CELLS has a column `debris`, and its polygons were the map's --blocks. The map needs --storeys.
"""

import argparse
from pathlib import Path

import geopandas as gpd

from geodamage.classes import NOT_ASSESSED
from geodamage.damage.debris import HIGH_T_A_M2, LOW_T_A_M2


def main() -> None:
    """Print the totals, and how far the two agree on where the debris lies."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cells", type=Path)
    arguments = parser.parse_args()
    blocks = gpd.read_file(arguments.folder / "damage.gpkg", layer="blocks")
    theirs = gpd.read_file(arguments.cells)[["debris", "geometry"]].to_crs(blocks.crs)
    cells = blocks.sjoin(theirs.set_geometry(theirs.representative_point()))
    seen = cells[cells.damage != NOT_ASSESSED]
    floor_m2 = seen.collapsed_floor_m2
    we_have = floor_m2 > 0
    they_have = seen.debris > 0
    found = seen.debris[we_have].sum() / seen.debris.sum()
    borne_out = floor_m2[they_have].sum() / floor_m2.sum()

    print(f"Assessed: {len(seen):,} of {len(cells):,} cells")
    print(f"Theirs: {seen.debris.sum():,.0f} there, of {cells.debris.sum():,.0f}")
    print(f"Ours: {floor_m2.sum() * LOW_T_A_M2:,.0f} to {floor_m2.sum() * HIGH_T_A_M2:,.0f} t")
    print(f"Spearman: {floor_m2.corr(seen.debris, method='spearman'):.2f}")
    print(f"Pearson: {floor_m2.corr(seen.debris):.2f}")
    print(f"Cells with debris: theirs {they_have.sum()}, ours {we_have.sum()}", end=", ")
    print(f"both {(we_have & they_have).sum()}")
    print(f"Of theirs, in cells where we have any: {found:.0%}")
    print(f"Of ours, in cells where they have any: {borne_out:.0%}")


if __name__ == "__main__":
    main()

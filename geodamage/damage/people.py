"""Who lives in each block: population counts, shared out over the building area."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.geometry import clip_to

A_TRACE = 1e-9  # of building on all ground, so that a zone with none is shared out by area
WIDEST_STREET_M = 30


def people_in_blocks(
    zones: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, own_blocks: bool = False
) -> pd.Series:
    """Share each zone's `people` among its blocks. A block that lies in no zone gets null.

    A zone gives the map as large a share of its people as of its area, and none of those is lost.
    Each block takes its part by its building area. Its unseen ground is taken to be as built up as
    the rest of the map, or the people under a cloud would be moved to the ruins beside it.

    The streets between a user's `own_blocks` are part of the map, or their share would be lost.
    """
    zone, block = blocks.sindex.query(zones.geometry, "intersects")
    pieces = clip_to(zones.geometry.to_numpy()[zone], blocks.geometry.to_numpy()[block])
    table = pd.DataFrame({"zone": zone, "block": block, "area_m2": shapely.area(pieces)})
    table = table[table.area_m2 > 0]

    usual = blocks.building_m2.sum() / max((blocks.area * blocks.seen_share).sum(), 1)
    built_up = blocks.building_m2 / blocks.area + (1 - blocks.seen_share) * usual + A_TRACE
    table["building_m2"] = table.area_m2 * built_up.to_numpy()[table.block]

    of_zone = table.groupby("zone")[["area_m2", "building_m2"]].transform("sum")
    mapped_m2 = _with_streets_m2(zones, blocks)[table.zone] if own_blocks else of_zone.area_m2
    on_the_map = np.minimum(mapped_m2 / zones.area.to_numpy()[table.zone], 1)
    share = on_the_map * table.building_m2 / of_zone.building_m2
    people = (zones.people.to_numpy()[table.zone] * share).groupby(table.block).sum()
    return people.reindex(range(len(blocks))).set_axis(blocks.index).astype(float)


def _with_streets_m2(zones: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> np.ndarray:
    """Return the area of each zone that lies on the blocks, or in a narrow gap between them."""
    reach_m = WIDEST_STREET_M / 2
    grown = blocks.buffer(reach_m, join_style="mitre").union_all()
    ground = grown.buffer(-reach_m, join_style="mitre")
    return np.asarray(shapely.area(clip_to(zones.geometry.to_numpy(), ground)))

"""Parts of a map that lie so far apart that on one sheet each would be a speck."""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.geometry import connected
from geodamage.imagery.folders import in_short
from geodamage.imagery.raster import Bounds
from geodamage.outputs.overview import Overview

LEAST_GAP_M = 2000
MOST_AREAS = 12  # with more, the nearest share a sheet


class Area(NamedTuple):
    """Blocks that are drawn together."""

    name: str  # of the images that show it
    bounds: Bounds
    blocks: gpd.GeoDataFrame


def separate_areas(summary: Overview) -> list[Area]:
    """Return the map's areas, the most damaged first. Most maps have one."""
    blocks = summary.blocks[~summary.blocks.is_empty]
    gap_m = LEAST_GAP_M
    while (groups := _groups(blocks, gap_m)).max() >= MOST_AREAS:
        gap_m *= 2
    areas = []
    for _, own in blocks.groupby(groups):
        reach = shapely.box(*own.total_bounds).buffer(LEAST_GAP_M / 4)
        sites = summary.sites.geometry[summary.sites.intersects(reach)]
        bounds = tuple(pd.concat([own.geometry, sites]).total_bounds)
        names = own.image.value_counts().index.tolist() or ["no image"]
        areas.append(Area(in_short(names), bounds, own))
    return sorted(areas, key=lambda area: -area.blocks.damaged_m2.sum())


def _groups(blocks: gpd.GeoDataFrame, gap_m: float) -> pd.Series:
    """Number the groups of blocks that lie in touching squares of a grid."""
    west, south, east, north = (blocks.bounds // gap_m).to_numpy().T
    spans, span = np.unique(np.c_[west, south, east + 1, north + 1], axis=0, return_inverse=True)
    squares = shapely.box(*spans.T)
    first, second = shapely.STRtree(squares).query(squares)
    group = connected(first, second, len(squares))
    return pd.Series(group[span.ravel()], blocks.index)

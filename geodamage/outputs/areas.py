"""A map's areas, which lie so far apart that each needs a sheet, and their worst parts."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from geodamage.classes import POSSIBLE
from geodamage.geometry import connected
from geodamage.imagery.folders import in_short
from geodamage.imagery.raster import Bounds
from geodamage.outputs.overview import Overview

LEAST_GAP_M = 2000
MOST_AREAS = 12  # with more, the nearest share a sheet
LETTERS = "ABCD"  # of the worst parts
PART_SIDE_M = (200, 800)  # within which it is a fifth of its area's length


class Area(NamedTuple):
    """Blocks that are drawn together."""

    name: str  # of the images that show it
    bounds: Bounds
    blocks: gpd.GeoDataFrame


class Part(NamedTuple):
    """A square of an area that holds much rubble."""

    area: Area
    bounds: Bounds
    sites: gpd.GeoDataFrame  # in order of rank
    letter: str = ""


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


def worst_parts(areas: Sequence[Area], sites: gpd.GeoDataFrame) -> list[Part]:
    """Return the squares with the most rubble. Possible sites count only if there are no others."""
    sure = sites[sites.final != POSSIBLE]
    counted = sure if len(sure) else sites
    parts = [part for area in areas for part in islice(_parts(area, counted), len(LETTERS))]
    parts.sort(key=lambda part: -part.sites.area_m2.sum())
    return [part._replace(letter=letter) for part, letter in zip(parts, LETTERS, strict=False)]


def _parts(area: Area, sites: gpd.GeoDataFrame) -> Iterator[Part]:
    """Yield squares around an area's sites that do not overlap, the one with most rubble first."""
    west, south, east, north = area.bounds
    side_m = np.clip(max(east - west, north - south) / 5, *PART_SIDE_M)
    sites = sites.cx[west:east, south:north]
    spots = shapely.get_coordinates(sites.representative_point().to_numpy())
    members = KDTree(spots).query_ball_point(spots, side_m / 2, p=np.inf, return_sorted=True)
    sizes = sites.area_m2.to_numpy()
    rubble_m2 = np.array([sizes[own].sum() for own in members])
    while rubble_m2.any():
        best = rubble_m2.argmax()
        bounds = tuple(np.r_[spots[best] - side_m / 2, spots[best] + side_m / 2].tolist())
        yield Part(area, bounds, sites.iloc[members[best]])
        rubble_m2[np.abs(spots - spots[best]).max(axis=1) < side_m] = 0

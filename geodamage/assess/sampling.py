"""A stratified random sample of footprints, or of squares of ground where there are none.

The frame is all that could be drawn. The model's scores only sort it into strata, so a wrong
model makes the count less precise, and never wrong.
"""

from collections.abc import Iterable

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.assess.damage_map import DamageMap
from geodamage.assess.earlier import read_with_lost_roofs
from geodamage.classes import CELL_M, NOT_ASSESSED
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import HAIR_M
from geodamage.geometry import diced, multipolygons, unions
from geodamage.models.card import Calibration

STRATA = 5
LEAST_CHANCE = 0.05  # that is allowed for where the model sees no collapse
SQUARE_M = 24  # holds a few houses, which can be counted at a glance
SLIVER_M = 1  # a square with less of its width on the mapped ground has nothing to show
HOUSE_M2 = 200  # of rubble, for a square to count as surely holding a collapse
ROOF_CHANCE = 0.07  # a collapse is missed far more often among roofs than in a field


def footprint_frame(buildings: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the footprints on seen ground, each with the model's `chance` that it collapsed."""
    seen = buildings[buildings.p_collapsed.notna() | (buildings.state != NOT_ASSESSED)]
    return seen[["geometry"]].assign(chance=seen.p_collapsed.fillna(0))


def seen_ground(results: DamageMap) -> gpd.GeoSeries:
    """Return the blocks less what was not seen, in pieces. A speck of shadow leaves no hole."""
    assert results.unseen is not None
    hidden = results.unseen.geometry[results.unseen.area >= SQUARE_M**2 / 4]
    ground = results.blocks.union_all(grid_size=HAIR_M).difference(hidden.union_all())
    pieces, _ = diced(np.array([ground]), 20 * SQUARE_M)
    # Where a block's edge is unseen too, rounding leaves a hair of it.
    return gpd.GeoSeries(pieces, crs=results.blocks.crs).buffer(-2 * HAIR_M, join_style="mitre")


def square_frame(
    ground: gpd.GeoSeries, chunks: Iterable[EncodedChunk], calibration: Calibration
) -> gpd.GeoDataFrame:
    """Return the squares of a grid that reach the ground, each with its `chance` of a collapse."""
    sums = pd.concat(_square_sums(chunk, calibration) for chunk in chunks)
    chance = sums.groupby(level=[0, 1]).sum() * CELL_M**2 / HOUSE_M2
    west, south = (chance.index.get_level_values(axis).to_numpy() * SQUARE_M for axis in (0, 1))
    edges = np.array([west, south, west + SQUARE_M, south + SQUARE_M])
    insides = shapely.box(*edges[:2] + SLIVER_M, *edges[2:] - SLIVER_M)
    reached = np.unique(shapely.STRtree(insides).query(ground, "intersects")[1])
    squares = shapely.box(*edges[:, reached])
    return gpd.GeoDataFrame({"chance": chance.array[reached]}, geometry=squares, crs=ground.crs)


def _square_sums(chunk: EncodedChunk, calibration: Calibration) -> pd.Series:
    """Add up the chances of a chunk's cells, by the column and row of their square."""
    cover = read_with_lost_roofs(chunk, calibration)
    rows, columns = np.nonzero(chunk.own)
    x, y = chunk.cover.west + (columns + 0.5) * CELL_M, chunk.cover.north - (rows + 0.5) * CELL_M
    chances = (cover.rubble + ROOF_CHANCE * cover.standing)[rows, columns]
    return pd.Series(chances, dtype=float).groupby([x // SQUARE_M, y // SQUARE_M]).sum()


def clipped(squares: gpd.GeoDataFrame, ground: gpd.GeoSeries) -> gpd.GeoDataFrame:
    """Cut squares to the ground, so that together they hold just that."""
    square, part = ground.sindex.query(squares.geometry, "intersects")
    pieces = shapely.intersection(squares.geometry.to_numpy()[square], ground.to_numpy()[part])
    wholes = unions(multipolygons(pieces), square)
    return squares.set_geometry(multipolygons(wholes), crs=squares.crs)


def stratify(chances: NDArray[np.float64]) -> NDArray[np.int64]:
    """Sort a frame into strata, from the least likely collapses to the most.

    Each stratum gets an equal part of the spread that its answers should have. So an equal number
    of questions in each is Neyman's allocation, wherever the answering stops.
    """
    order = np.argsort(chances, kind="stable")
    allowed = chances[order].clip(LEAST_CHANCE, 0.5)
    spreads = np.sqrt(allowed * (1 - allowed))
    strata = np.empty(len(chances), np.int64)
    strata[order] = (spreads.cumsum() - spreads) / spreads.sum() * STRATA
    return strata


def asking_order(strata: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """Shuffle a frame so that its first rows, however many, are a stratified random sample.

    Each round takes one from every stratum, in an order that does not give them away.
    """
    shuffled, ties = (np.random.default_rng([seed, use]).permutation(len(strata)) for use in (0, 1))
    rounds = pd.Series(shuffled).groupby(strata).rank().to_numpy()
    return np.lexsort((ties, rounds))

"""The user's footprints, each with the state of the ground under it."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import ndimage
from scipy.special import expit

from geodamage.assess.blocks import unit_of
from geodamage.classes import CELL_M, COLLAPSED, NOT_ASSESSED, POSSIBLY_COLLAPSED, STANDING
from geodamage.cover.cover_map import Cover
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import own_cells
from geodamage.geometry import burn, cell_means, cell_shares, cut_to, multipolygons
from geodamage.layers.vectors import with_clashes_prefixed
from geodamage.models.card import CoverCalibration
from geodamage.models.head import Floats

COLUMNS = ["block_id", "state", "p_collapsed", "rubble_share"]
A_TRACE = 0.15  # with less of a footprint built on, nothing of its building shows
FAINTEST_SHARE = 1e-4  # keeps a logarithm finite
LARGEST_OFFSET_CELLS, FEWEST_TO_MOVE = 3, 30


@dataclass(frozen=True)
class Footprints:
    """The footprints of one chunk, moved onto their roofs."""

    cells: Floats  # their share of each cell
    under: pd.DataFrame  # the square metres of each kind of Cover, by the footprint's index
    offset_m: Floats  # by which they were moved, east and north


def measure_footprints(footprints: gpd.GeoSeries, chunk: EncodedChunk, cover: Cover) -> Footprints:
    """Lay the footprints on a chunk's cover, and sum it up under each."""
    square, west, north = shapely.box(*chunk.cover.bounds), chunk.cover.west, chunk.cover.north
    near = footprints.iloc[np.sort(footprints.sindex.query(square, "intersects"))]
    if near.empty:
        nothing = pd.DataFrame(np.zeros((0, len(cover))), near.index, Cover._fields)
        return Footprints(np.zeros_like(cover.seen), nothing, np.zeros(2))
    burnt = burn(near.to_numpy(), west, north, round(chunk.cover.size * CELL_M))
    cells = cell_means(burnt, int(CELL_M))
    # A few footprints can always be moved onto some roof, which might be a collapse's neighbour.
    down, across = _offset(cells, cover) if len(near) >= FEWEST_TO_MOVE else (0, 0)

    offset_m = np.array([across, -down]) * CELL_M
    moved = shapely.transform(near.to_numpy(), lambda points: points + offset_m)
    moved = cut_to(moved, square)
    inside = shapely.area(moved) > 0
    shares = cell_shares(moved[inside], west, north, chunk.cover.size)
    layers = (np.stack(cover) * own_cells(chunk.stride)).reshape(len(cover), -1)
    under = pd.DataFrame(shares @ layers.T * CELL_M**2, near.index[inside], Cover._fields, float)
    return Footprints(ndimage.shift(cells, (down, across), order=0), under, offset_m)


def _offset(cells: Floats, cover: Cover) -> tuple[int, int]:
    """Return the rows and columns by which footprints must move to fit what is built.

    In an oblique or loosely placed image they sit metres off their roofs, all in one direction.
    """
    reach, size = LARGEST_OFFSET_CELLS, len(cells)
    built = np.pad(cover.standing + cover.rubble, reach)
    fits = {
        (row - reach, column - reach): (cells * built[row:, column:][:size, :size]).sum()
        for row, column in product(range(2 * reach + 1), repeat=2)
    }
    best = max(fits, key=lambda offset: fits[offset])
    return best if fits[best] > 1.05 * fits[0, 0] else (0, 0)


def collapse_chance(shares: Any, calibration: CoverCalibration) -> Any:
    """Return the chance of a collapse, from an array or a series of shares of rubble."""
    lean = np.log(np.maximum(shares, FAINTEST_SHARE) / calibration.collapsed_from)
    return expit(calibration.collapsed_slope * lean)


def grade_buildings(
    footprints: gpd.GeoDataFrame,
    under: pd.DataFrame,
    blocks: gpd.GeoDataFrame,
    calibration: CoverCalibration,
) -> gpd.GeoDataFrame:
    """Return the footprints that lie in a block, given the cover under each in each chunk.

    One is standing only where most of it was seen, and a roof with it: bare ground or trees over
    it say nothing. Rubble counts wherever it shows.
    """
    areas = under.groupby(level=0).sum().reindex(footprints.index, fill_value=0)
    built_m2, least_m2 = areas.standing + areas.rubble, footprints.area / 2
    rubble = areas.debris / np.maximum(areas.seen, least_m2)
    chance = collapse_chance(rubble, calibration).round(3).where(areas.seen > 0)
    built = (built_m2 / areas.seen).where(areas.seen >= least_m2)
    roofed = built >= calibration.least_roof
    state = np.select(
        [chance >= 0.5, chance >= calibration.possibly_collapsed_from, roofed],
        [COLLAPSED, POSSIBLY_COLLAPSED, STANDING],
        NOT_ASSESSED,
    )

    shapes = multipolygons(footprints.geometry.to_numpy())
    block = unit_of(shapes, blocks.geometry.to_numpy())
    buildings = with_clashes_prefixed(footprints, COLUMNS).assign(
        block_id=blocks.block_id.array[block],
        state=state,
        p_collapsed=chance.where((areas.seen >= least_m2) | (state != NOT_ASSESSED)),
        rubble_share=(areas.rubble / built_m2).round(3).where(built >= A_TRACE),
        geometry=gpd.GeoSeries(shapes, footprints.index, footprints.crs),
    )
    return buildings[block >= 0].reset_index(drop=True)

"""The user's footprints, each with the state of the ground under it."""

from dataclasses import dataclass
from itertools import product

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import ndimage

from geodamage.assess.blocks import unit_of
from geodamage.classes import CELL_M
from geodamage.cover.cover_map import Cover
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import own_cells
from geodamage.geometry import burn, cell_means, cell_shares, multipolygons
from geodamage.layers.vectors import apart_from
from geodamage.models.head import Floats

COLLAPSED, STANDING, NOT_SEEN = "collapsed", "standing", "not_assessed"
COLUMNS = ["block_id", "state", "rubble_share"]
LARGEST_OFFSET_CELLS, FEWEST_TO_MOVE = 3, 30


@dataclass(frozen=True)
class Footprints:
    """The footprints of one chunk, moved onto their roofs."""

    cells: Floats  # their share of each cell
    under: pd.DataFrame  # the square metres of each kind of Cover, by the footprint's index


def measure_footprints(footprints: gpd.GeoSeries, chunk: EncodedChunk, cover: Cover) -> Footprints:
    """Lay the footprints on a chunk's cover, and sum it up under each."""
    square, west, north = shapely.box(*chunk.cover.bounds), chunk.cover.west, chunk.cover.north
    near = footprints.iloc[np.sort(footprints.sindex.query(square, "intersects"))]
    if near.empty:
        nothing = pd.DataFrame(columns=Cover._fields, dtype=float)
        return Footprints(np.zeros_like(cover.seen), nothing)
    burnt = burn(near.to_numpy(), west, north, round(chunk.cover.size * CELL_M))
    cells = cell_means(burnt, int(CELL_M))
    # A few footprints can always be moved onto some roof, which might be a collapse's neighbour.
    down, across = _offset(cells, cover) if len(near) >= FEWEST_TO_MOVE else (0, 0)

    offset_m = np.array([across, -down]) * CELL_M
    moved = shapely.transform(near.to_numpy(), lambda points: points + offset_m)
    crossing = ~shapely.contains(square, moved)
    moved[crossing] = shapely.intersection(moved[crossing], square)
    inside = shapely.area(moved) > 0
    shares = cell_shares(moved[inside], west, north, chunk.cover.size)
    layers = (np.stack(cover) * own_cells(chunk.stride)).reshape(len(cover), -1)
    under = pd.DataFrame(shares @ layers.T * CELL_M**2, near.index[inside], Cover._fields, float)
    return Footprints(ndimage.shift(cells, (down, across), order=0), under)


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


def grade_buildings(
    footprints: gpd.GeoDataFrame, under: pd.DataFrame, blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Return the footprints that lie in a block, given the cover under each in each chunk.

    One is standing only where a roof was seen: bare ground or trees over it say nothing.
    """
    sums = under.groupby(level=0).sum().reindex(footprints.index, fill_value=0)
    shares = sums.div(footprints.area, axis=0)
    built = shares.standing + shares.rubble
    rubble = (shares.rubble / built).where((shares.seen >= 0.5) & (built >= 0.15))
    shapes = multipolygons(footprints.geometry.to_numpy())
    block = unit_of(shapes, blocks.geometry.to_numpy())
    buildings = apart_from(footprints, COLUMNS).assign(
        block_id=blocks.block_id.array[block],
        state=np.select([rubble >= 0.4, rubble >= 0], [COLLAPSED, STANDING], NOT_SEEN),
        rubble_share=rubble.round(3),
        geometry=gpd.GeoSeries(shapes, footprints.index, footprints.crs),
    )
    return buildings[block >= 0].reset_index(drop=True)

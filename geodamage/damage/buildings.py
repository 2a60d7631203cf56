"""The user's footprints, each with the state of the ground under it."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from geodamage.classes import (
    CELL_M,
    COLLAPSED,
    COLLAPSED_FROM,
    NO_COLLAPSE_SEEN,
    NOT_ASSESSED,
    POSSIBLY_COLLAPSED,
    POSSIBLY_COLLAPSED_FROM,
)
from geodamage.damage.calibration import Cover
from geodamage.damage.partitions import Partition
from geodamage.damage.registration import A_TRACE, FEWEST_TO_MOVE, best_offset
from geodamage.geometry import clip_to, containing_polygon, multipolygons
from geodamage.grid import cell_means, cell_shares, rasterize_metres
from geodamage.models.head import Floats
from geodamage.vectors.attributes import prefix_clashing_columns

BUILDING_COLUMNS = ["block_id", "state", "reason", "p_collapsed", "rubble_share"]
LEAST_ROOF = 0.5  # the share that must be built on, to say that no collapse was seen
AREAS = ["seen", "built", "rubble", "rejected", "collapsed", "learned"]


@dataclass(frozen=True)
class Footprints:
    """The footprints of one chunk, moved onto their roofs."""

    cells: Floats  # their share of each cell
    numbers: NDArray[np.int64]  # from 1, of the one that covers most of each cell; 0 for none
    under: pd.DataFrame  # the square metres of each of AREAS, by the footprint's index
    offset_m: Floats  # by which they were moved, east and north


def measure_footprints(footprints: gpd.GeoSeries, part: Partition, cover: Cover) -> Footprints:
    """Lay the footprints on a chunk's cover, and sum it up under each."""
    square = shapely.box(*part.cover.bounds)
    west = part.cover.west
    north = part.cover.north
    near = footprints.iloc[np.sort(footprints.sindex.query(square, "intersects"))]
    if near.empty:
        nothing = pd.DataFrame(np.zeros((0, len(AREAS))), near.index, AREAS)
        cells = np.zeros_like(cover.seen)
        return Footprints(cells, cells.astype(int), nothing, np.zeros(2))
    burnt = rasterize_metres(near.to_numpy(), west, north, round(part.cover.size * CELL_M))
    cells = cell_means(burnt, int(CELL_M))
    # A few footprints can always be moved onto some roof, which might be a collapse's neighbour.
    down, across = (
        best_offset(cells, cover.standing + cover.rubble) if len(near) >= FEWEST_TO_MOVE else (0, 0)
    )

    offset_m = np.array([across, -down]) * CELL_M
    moved = shapely.transform(near.to_numpy(), lambda points: points + offset_m)
    moved = clip_to(moved, square)
    inside = shapely.area(moved) > 0
    shares = cell_shares(moved[inside], west, north, part.cover.size)
    layers = (
        cover.seen,
        cover.standing + cover.rubble,
        cover.rubble,
        cover.rejected,
        cover.chance * cover.seen,
        cover.learned * cover.seen,
    )
    own = (np.stack(layers) * part.own).reshape(len(AREAS), -1)
    under = pd.DataFrame(shares @ own.T * CELL_M**2, near.index[inside], AREAS, float)
    each = shares.tocoo()
    most = each.data > 0.5
    numbers = np.zeros(cells.shape, int)
    numbers.flat[each.col[most]] = each.row[most] + 1
    return Footprints(ndimage.shift(cells, (down, across), order=0), numbers, under, offset_m)


def guarded(chances: pd.Series, unlearned: pd.Series) -> pd.Series:
    """Let learning take a collapsed footprint down to possibly collapsed, and no further."""
    return chances.mask(unlearned >= COLLAPSED_FROM, chances.clip(lower=POSSIBLY_COLLAPSED_FROM))


def grade_buildings(
    footprints: gpd.GeoDataFrame,
    under: pd.DataFrame,
    blocks: gpd.GeoDataFrame,
) -> gpd.GeoDataFrame:
    """Return the footprints that lie in a block, given the cover under each in each chunk.

    No collapse is seen only where most of one was seen, and a roof with it: bare ground or trees
    over it say nothing. Rubble counts wherever it shows.
    """
    areas = under.groupby(level=0).sum().reindex(footprints.index, fill_value=0)
    least_m2 = footprints.area / 2
    mostly_seen = areas.seen >= least_m2
    judged_m2 = np.maximum(areas.seen, least_m2).where(areas.seen > 0)
    chance = (areas.collapsed / judged_m2).round(3)
    unlearned = ((areas.collapsed - areas.learned) / judged_m2).round(3)
    chance = guarded(chance, unlearned)
    built = (areas.built / areas.seen).where(mostly_seen)
    roofed = built - areas.rejected / areas.seen
    state = np.select(
        [chance >= COLLAPSED_FROM, chance >= POSSIBLY_COLLAPSED_FROM, roofed >= LEAST_ROOF],
        [COLLAPSED, POSSIBLY_COLLAPSED, NO_COLLAPSE_SEEN],
        NOT_ASSESSED,
    )
    reason = np.select(
        [~mostly_seen, built < A_TRACE],
        ["under half of it was seen", "no roof or rubble shows"],
        "under half of it shows a roof",
    )

    shapes = multipolygons(footprints.geometry.to_numpy())
    block = containing_polygon(shapes, blocks.geometry.to_numpy())
    buildings = prefix_clashing_columns(footprints, BUILDING_COLUMNS).assign(
        block_id=blocks.block_id.array[block],
        state=state,
        reason=pd.Series(reason, footprints.index, "str").where(state == NOT_ASSESSED),
        p_collapsed=chance.where(mostly_seen | (state != NOT_ASSESSED)),
        rubble_share=(areas.rubble / areas.built).round(3).where(built >= A_TRACE),
        geometry=gpd.GeoSeries(shapes, footprints.index, footprints.crs),
    )
    return buildings[block >= 0].reset_index(drop=True)

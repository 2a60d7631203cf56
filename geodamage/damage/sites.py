"""Sites: heaps of rubble, wherever they lie and whatever class the blocks under them take.

Rubble is divided between its peaks by a watershed, so that sites meet along gaps and streets. A
footprint is never divided, and neither is an even heap. A site's id is a letter and two digits of
its latitude, and then of its longitude, so ids repeat after 0.24 degrees.
"""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from skimage.segmentation import watershed

from geodamage.classes import CELL_M, LETTERS, LIKELY, LIKELY_FROM, POSSIBLE, POSSIBLE_FROM, RUBBLE
from geodamage.damage.calibration import Cover, collapse_chance
from geodamage.damage.lost_roofs import Earlier
from geodamage.damage.partitions import Partition
from geodamage.geometry import Shapes, clip_to, connected, in_threads, multipolygons, unions
from geodamage.grid import dilated, polygonize_cells
from geodamage.models.card import Calibration
from geodamage.models.head import Floats
from geodamage.vectors.blocks import positions, with_repeats_numbered
from geodamage.vectors.layout import Layout

# A smaller or narrower part of a site has only spilled across the street.
SPILL_M2 = 60
SPILL_WIDTH_M = 5
HEAP_CELLS = 5  # a heap peaks higher than all else in a square of this side, a building's
THICK = 2 / 3  # of a cell; less is dust, or the toe of a heap
STEPS_A_DEGREE = 10_000  # about 11 m each
ON_BLOCKS = "on_blocks"  # kept with the results and never shown, as the overlay is slow in a city


def rubble_pieces(
    part: Partition,
    cover: Cover,
    earlier: Earlier,
    footprints: NDArray[np.int64],
    calibration: Calibration,
) -> pd.DataFrame:
    """Outline a chunk's part of each heap of rubble or lost roofs, given its numbered footprints.

    Each piece has the `x` and `y` of its heap's peak, which may lie in the next chunk. `chance` is
    that of a collapse, and `new_chance` that where no earlier image shows rubble too.
    """
    marked = cover.in_site | (earlier.lost > 0)
    # The network's own chances show the gaps between heaps best. A street is low and level, so
    # that each part of it goes to the heap beside it.
    street = part.plots < 0.5
    heights = np.where(street, -1, part.cover.probabilities[RUBBLE].astype(np.float32))
    chances = collapse_chance(cover.log_odds, calibration).astype(float)
    heaps = _heaps(heights, marked, may_peak=~street & (chances >= POSSIBLE_FROM))
    heaps = _with_whole_footprints(heaps, footprints)
    outlines, heap = polygonize_cells(heaps * part.own, part.cover.west, part.cover.north)

    rows, columns = np.nonzero(marked)
    chance = chances[marked]
    of_cells = heaps[marked]
    surest_first = np.lexsort([-chance, of_cells])
    peak = surest_first[np.searchsorted(of_cells[surest_first], heap)]
    new_chance = np.zeros(heaps.max() + 1)
    np.maximum.at(new_chance, of_cells, chance * ~earlier.in_site[marked])
    built = (cover.standing + cover.rubble + earlier.lost).clip(max=1) * part.plots
    pieces = {
        "x": part.cover.west + (columns[peak] + 0.5) * CELL_M,
        "y": part.cover.north - (rows[peak] + 0.5) * CELL_M,
        "chance": chance[peak],
        "new_chance": new_chance[heap],
        "lost": np.isin(heap, heaps[earlier.lost > 0]),
        "built_m2": np.bincount(of_cells, built[marked])[heap] * CELL_M**2,
        "geometry": outlines,
    }
    return pd.DataFrame(pieces)


def _heaps(
    heights: Floats, marked: NDArray[np.bool_], may_peak: NDArray[np.bool_]
) -> NDArray[np.int32]:
    """Number the heaps from 1. They meet along the valleys between their peaks."""
    if not marked.any():
        return np.zeros(marked.shape, np.int32)
    heights = np.where(marked, heights, -np.inf)
    corners_touch = np.ones((3, 3))
    highest = heights == dilated(heights, HEAP_CELLS)
    peaks, count = ndimage.label(marked & may_peak & highest, corners_touch)
    heaps = watershed(-heights, peaks, corners_touch, mask=marked)
    # Lost roofs may have no peak, nor a heap in a street, nor a low one beside a higher.
    apart, _ = ndimage.label(marked & (heaps == 0), corners_touch)
    return np.asarray(np.where(apart > 0, apart + count, heaps), np.int32)


def _with_whole_footprints(
    heaps: NDArray[np.int32], footprints: NDArray[np.int64]
) -> NDArray[np.int32]:
    """Give all the rubble on a footprint to the heap that has most of it."""
    both = (heaps > 0) & (footprints > 0)
    if not both.any():
        return heaps
    cells = pd.DataFrame({"footprint": footprints[both], "heap": heaps[both]})
    sizes = cells.groupby(["footprint", "heap"], as_index=False).size()
    largest = sizes.sort_values("size", kind="stable").groupby("footprint").heap.last()
    whole = heaps.copy()
    whole[both] = largest[cells.footprint]
    return whole


def heaps_on(streets: shapely.STRtree, part: Partition, cover: Cover) -> Shapes:
    """Outline the cells that are thick with rubble of their own, where they meet a street.

    A site's outline is generous, and takes in the clear street beside a heap.
    """
    thick = (cover.rubble >= THICK) & part.own
    outlines, _ = polygonize_cells(thick.astype(np.uint8), part.cover.west, part.cover.north)
    return np.asarray(outlines[np.unique(streets.query(outlines, "intersects")[0])])


def find_sites(pieces: pd.DataFrame, layout: Layout) -> gpd.GeoDataFrame:
    """Join every chunk's pieces into sites, and return those that touch the mapped ground."""
    shapes = pieces.geometry.to_numpy()
    peaks = shapely.points(pieces.x, pieces.y)
    piece, holding_its_peak = shapely.STRtree(shapes).query(peaks, "intersects")
    whole = connected(piece, holding_its_peak, len(shapes))
    wholes = unions(shapes, whole)
    shapely.prepare(layout.area)
    kept = shapely.intersects(layout.area, wholes)
    found = pieces.drop(columns="geometry").groupby(whole).max()[kept].reset_index(drop=True)
    # Lost roofs and old rubble are still possible collapses.
    chance = found.new_chance.clip(lower=POSSIBLE_FROM).round(3)
    likely = chance >= LIKELY_FROM
    was_rubble = ~likely & (found.new_chance < found.chance)
    before = np.select([was_rubble, found.lost.astype(bool)], ["rubble", "roofs"], "")
    outlines = gpd.GeoSeries(in_threads(_smoothed, wholes[kept]), crs=layout.blocks.crs)

    columns = {
        "site_id": site_ids(outlines),
        "certainty": pd.array(np.where(likely, LIKELY, POSSIBLE), "str"),
        "p_collapsed": chance,
        "before": pd.Series(before, dtype="str").replace("", None),
        "block_id": None,
        "area_m2": outlines.area.round(),
        "built_m2": np.minimum(found.built_m2, outlines.area).round(),
        **positions(outlines),
    }
    sites = gpd.GeoDataFrame(columns, outlines.index, geometry=outlines)
    return laid_on_blocks(sites, layout.blocks).sort_values("site_id", ignore_index=True)


def laid_on_blocks(sites: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give each site the `block_id` that holds most of it, and list all that it counts on."""
    parts = _parts(sites.geometry, blocks)
    main_block = parts[parts.largest].drop_duplicates("site").set_index("site").block
    return sites.assign(
        block_id=main_block.map(blocks.block_id).astype("str"),
        **{ON_BLOCKS: _blocks_of(parts, sites.index, blocks)},
    )


def _smoothed(outlines: Shapes) -> Shapes:
    """Take the stairs off outlines of cells, unless there is little to them but stairs."""
    smooth = multipolygons(shapely.make_valid(shapely.simplify(outlines, CELL_M * 0.75)))
    whole = shapely.area(smooth) > 0.8 * shapely.area(outlines)
    return np.where(whole, smooth, multipolygons(outlines))


def site_ids(outlines: gpd.GeoSeries) -> pd.Series:
    """Name each outline by its centre: a letter and two digits of latitude, then of longitude.

    Names come round again after 0.24 degrees. Of two with one name, the smaller gets a number.

    >>> site_ids(gpd.GeoSeries.from_xy([500_000] * 2, [4_000_000] * 2, crs=32637)).tolist()
    ['Q47N00', 'Q47N00-2']
    """
    centres = outlines.centroid.to_crs(4326)
    names = [_grid_name(y) + _grid_name(x) for x, y in zip(centres.x, centres.y, strict=True)]
    return with_repeats_numbered(pd.Series(names, outlines.index, "str"), outlines.area, centres)


def _grid_name(degrees: float) -> str:
    hundreds, steps = divmod(round(degrees * STEPS_A_DEGREE), 100)
    return f"{LETTERS[hundreds % len(LETTERS)]}{steps:02}"


def count_sites(sites: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> pd.Series:
    """Count the sites on each block. Those that `find_sites` did not make are laid on them now."""
    on_blocks = sites.get(ON_BLOCKS, pd.Series(index=sites.index, dtype=object))
    if len(others := sites.geometry[on_blocks.isna()]):
        on_blocks = on_blocks.fillna(_blocks_of(_parts(others, blocks), others.index, blocks))
    counts = on_blocks.explode().value_counts()
    return counts.reindex(blocks.block_id, fill_value=0).set_axis(blocks.index).rename(None)


def _blocks_of(parts: pd.DataFrame, sites: pd.Index, blocks: gpd.GeoDataFrame) -> pd.Series:
    """List the ids of each site's blocks. It can be on several, but not where it merely spills."""
    heap = (parts.area_m2 >= SPILL_M2) & (2 * parts.area_m2 >= SPILL_WIDTH_M * parts.rim_m)
    buried = parts.area_m2 >= parts.block.map(blocks.area) / 2
    counted = parts[parts.largest | heap | buried]
    block_ids: dict[int, list[str]] = {site: [] for site in sites}
    for site, block_id in zip(counted.site, counted.block.map(blocks.block_id), strict=True):
        block_ids[site].append(block_id)
    return pd.Series(block_ids, sites, object)


def _parts(sites: gpd.GeoSeries, blocks: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return a row for each part of a site in a block, with the indexes of both."""
    site, block = blocks.sindex.query(sites, "intersects", sort=True)
    shapes = clip_to(sites.to_numpy()[site], blocks.geometry.to_numpy()[block])
    parts = pd.DataFrame(
        {
            "site": sites.index[site],
            "block": blocks.index[block],
            "area_m2": shapely.area(shapes),
            "rim_m": shapely.length(shapes),
        }
    )
    parts = parts[parts.area_m2 > 0]
    return parts.assign(largest=parts.area_m2 == parts.groupby("site").area_m2.transform("max"))

"""Sites: heaps of rubble, wherever they lie and whatever class the blocks under them take."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from geodamage.assess.earlier import Earlier, compare_with_earlier, with_lost_roofs
from geodamage.assess.places import positions, with_repeats_numbered
from geodamage.classes import CELL_M, LIKELY, POSSIBLE
from geodamage.cover.cover_map import Cover
from geodamage.cover.layout import Layout
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import own_cells
from geodamage.geometry import (
    Shapes,
    cell_outlines,
    connected,
    cut_to,
    in_threads,
    multipolygons,
    unions,
)
from geodamage.imagery.filters import dilated
from geodamage.models.card import CoverCalibration
from geodamage.models.head import Floats

# A smaller or narrower part of a site has only spilled across the street.
SPILL_M2, SPILL_WIDTH_M = 60, 5
QUARTER_M2 = 5000  # more is too much for one team, so there each heap is a site of its own
HEAP_CELLS, SMALLEST_PART_M2 = 11, 300  # heaps peak at least half this many cells apart
LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"  # without I and O, which pass for digits
STEPS_A_DEGREE = 10_000  # about 11 m each
ON_BLOCKS = "on_blocks"  # kept with the results and never shown, as the overlay is slow in a city


def rubble_pieces(
    chunk: EncodedChunk, cover: Cover, calibration: CoverCalibration, earlier: Earlier | None = None
) -> pd.DataFrame:
    """Outline a chunk's rubble and lost roofs, a piece for each heap, and measure each piece.

    `sure_m2` is its sure rubble, `new_m2` the part of that which no earlier image shows too, and
    `lost_m2` its lost roofs.
    """
    earlier = earlier or compare_with_earlier(cover, None, calibration)
    own = own_cells(chunk.stride)
    rubble = with_lost_roofs(cover, earlier).debris * own
    marked = (rubble >= calibration.possible_from) | (earlier.lost > 0) & own
    heaps = _nearest_heap(rubble, calibration.possible_from) * marked
    pieces = _patches(heaps)
    outlines, piece = cell_outlines(pieces, chunk.cover.west, chunk.cover.north)
    sure = cover.debris * (cover.debris >= calibration.likely_from)
    new = sure * (earlier.debris < calibration.likely_from)
    layers = {"sure_m2": sure, "new_m2": new, "lost_m2": earlier.lost}
    areas = {
        name: np.bincount(pieces[marked], layer[marked])[piece] * CELL_M**2
        for name, layer in layers.items()
    }
    return pd.DataFrame({"geometry": outlines, **areas})


def _patches(labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """Number from 1 the connected runs of cells with one label other than 0."""
    # Each cell is joined to the next through a spot between them, if their labels are the same.
    joined = np.zeros(2 * np.array(labels.shape) - 1, bool)
    joined[::2, ::2] = marked = labels > 0
    joined[1::2, ::2] = marked[1:] & (labels[1:] == labels[:-1])
    joined[::2, 1::2] = marked[:, 1:] & (labels[:, 1:] == labels[:, :-1])
    return np.ascontiguousarray(ndimage.label(joined)[0][::2, ::2])


def _nearest_heap(rubble: Floats, least: float) -> NDArray[np.int32]:
    """Number the peaks of the rubble from 1, and give each cell the number of the nearest."""
    smooth = ndimage.gaussian_filter(rubble, 2)
    peaks, count = ndimage.label((smooth == dilated(smooth, HEAP_CELLS)) & (smooth > least / 2))
    if not count:
        return np.ones(rubble.shape, np.int32)
    nearest = ndimage.distance_transform_edt(peaks == 0, return_indices=True)[1]
    return np.asarray(peaks[*nearest])


def _site_of_each(pieces: Shapes) -> NDArray[np.int64]:
    """Number the sites. Pieces that touch are one, unless that makes a whole quarter."""
    area = shapely.area(pieces)
    first, second = shapely.STRtree(pieces).query(pieces, "intersects")
    run = connected(first, second, len(pieces))
    in_quarter = np.bincount(run, area)[run] > QUARTER_M2
    # There, only a scrap joins another piece: the largest that it touches.
    pairs = pd.DataFrame({"piece": first, "other": second, "area": area[second]})
    largest = pairs.sort_values("area", kind="stable").groupby("piece").other.last().to_numpy()
    joins = ~in_quarter[first] | (area[first] < SMALLEST_PART_M2) & (second == largest[first])
    return connected(first[joins], second[joins], len(pieces))


def find_sites(
    pieces: pd.DataFrame, layout: Layout, calibration: CoverCalibration
) -> gpd.GeoDataFrame:
    """Join every chunk's pieces into sites, and return those that touch the mapped ground."""
    whole = _site_of_each(pieces.geometry.to_numpy())
    wholes = unions(pieces.geometry.to_numpy(), whole)
    sure = np.bincount(whole, pieces.sure_m2) >= calibration.likely_m2
    likely = np.bincount(whole, pieces.new_m2) >= calibration.likely_m2
    lost = np.bincount(whole, pieces.lost_m2) >= CELL_M**2
    before = np.select([sure & ~likely, lost], ["rubble", "roofs"], "")
    shapely.prepare(layout.area)
    kept = sure | lost | (shapely.area(wholes) >= calibration.possible_m2)
    kept &= shapely.intersects(layout.area, wholes)
    outlines = gpd.GeoSeries(in_threads(_smoothed, wholes[kept]), crs=layout.blocks.crs)

    parts = _parts(outlines, layout.blocks)
    main_block = parts[parts.largest].drop_duplicates("site").set_index("site").block
    columns = {
        "site_id": site_ids(outlines),
        "certainty": pd.array(np.where(likely[kept], LIKELY, POSSIBLE), "str"),
        "before": pd.Series(before[kept], dtype="str").replace("", None),
        "block_id": main_block.map(layout.blocks.block_id).astype("str"),
        "area_m2": outlines.area.round(),
        **positions(outlines),
        ON_BLOCKS: _blocks_of(parts, outlines.index, layout.blocks),
    }
    sites = gpd.GeoDataFrame(columns, outlines.index, geometry=outlines)
    return sites.sort_values("site_id", ignore_index=True)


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
    shapes = cut_to(sites.to_numpy()[site], blocks.geometry.to_numpy()[block])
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

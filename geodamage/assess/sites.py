"""Sites: connected rubble, wherever it lies and whatever class the blocks under it take."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import ndimage

from geodamage.classes import CELL_M, LIKELY, POSSIBLE
from geodamage.cover.cover_map import Cover
from geodamage.cover.layout import Layout
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import own_cells
from geodamage.geometry import Shapes, cell_outlines, join_touching, multipolygons
from geodamage.models.card import CoverCalibration

# A smaller or narrower part of a site has only spilled across the street.
SPILL_M2, SPILL_WIDTH_M = 60, 5
LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"  # without I and O, which pass for digits
STEPS_A_DEGREE = 10_000  # about 11 m each


def rubble_pieces(chunk: EncodedChunk, cover: Cover, calibration: CoverCalibration) -> pd.DataFrame:
    """Outline the connected cells of rubble in a chunk, with how much of each piece is sure."""
    rubble = cover.rubble * own_cells(chunk.stride)
    labels, _ = ndimage.label(rubble >= calibration.possible_from)
    sure = rubble * (rubble >= calibration.likely_from)
    sure_m2 = np.bincount(labels.ravel(), sure.ravel()) * CELL_M**2
    outlines, label = cell_outlines(labels, chunk.cover.west, chunk.cover.north)
    return pd.DataFrame({"geometry": outlines, "sure_m2": sure_m2[label]})


def find_sites(
    pieces: pd.DataFrame, layout: Layout, calibration: CoverCalibration
) -> gpd.GeoDataFrame:
    """Join every chunk's pieces into sites, and return those that touch the mapped ground."""
    wholes, whole = join_touching(pieces.geometry.to_numpy())
    likely = np.bincount(whole, pieces.sure_m2) >= calibration.likely_m2
    shapely.prepare(layout.area)
    kept = likely | (shapely.area(wholes) >= calibration.possible_m2)
    kept &= shapely.intersects(layout.area, wholes)
    outlines = gpd.GeoSeries(_smoothed(wholes[kept]), crs=layout.blocks.crs)

    parts = _parts(outlines, layout.blocks)
    main_block = parts[parts.largest].drop_duplicates("site").set_index("site").block
    place = outlines.representative_point().to_crs(4326)
    columns = {
        "site_id": site_ids(outlines),
        "certainty": pd.array(np.where(likely[kept], LIKELY, POSSIBLE), "str"),
        "block_id": main_block.map(layout.blocks.block_id).astype("str"),
        "area_m2": outlines.area.round(),
        "latitude": place.y.round(6),
        "longitude": place.x.round(6),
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
    table = pd.DataFrame({"area": -outlines.area, "x": centres.x, "y": centres.y})
    ids = pd.Series(names, outlines.index, "str")
    repeat = table.sort_values(["area", "x", "y"]).groupby(ids).cumcount().reindex(ids.index)
    return ids.where(repeat == 0, ids + "-" + (repeat + 1).astype("str"))


def _grid_name(degrees: float) -> str:
    hundreds, steps = divmod(round(degrees * STEPS_A_DEGREE), 100)
    return f"{LETTERS[hundreds % len(LETTERS)]}{steps:02}"


def count_sites(sites: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> pd.Series:
    """Count the sites on each block. One can be on several, but not where it merely spills."""
    parts = _parts(sites.geometry, blocks)
    heap = (parts.area_m2 >= SPILL_M2) & (2 * parts.area_m2 >= SPILL_WIDTH_M * parts.rim_m)
    buried = parts.area_m2 >= parts.block.map(blocks.area) / 2
    counts = parts.block[parts.largest | heap | buried].value_counts()
    return counts.reindex(blocks.index, fill_value=0).rename(None)


def _parts(sites: gpd.GeoSeries, blocks: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return a row for each part of a site in a block, with the indexes of both."""
    site, block = blocks.sindex.query(sites, "intersects", sort=True)
    shapes = shapely.intersection(sites.to_numpy()[site], blocks.geometry.to_numpy()[block])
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

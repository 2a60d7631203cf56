"""Collapses: every patch of rubble, whatever class its block takes."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import ndimage

from geodamage.classes import CELL_M
from geodamage.cover.cover_map import Cover
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import own_cells
from geodamage.geometry import cell_outlines, join_touching, multipolygons
from geodamage.models.card import CoverCalibration

# A smaller or narrower part of a patch has only spilled across the street.
SPILL_M2, SPILL_WIDTH_M = 60, 5


def rubble_pieces(chunk: EncodedChunk, cover: Cover, calibration: CoverCalibration) -> pd.DataFrame:
    """Outline the connected cells of rubble in a chunk, with how much each piece holds."""
    mapped = np.zeros_like(cover.rubble)
    for (row, column), mask in zip(chunk.tiles.windows, chunk.tiles.masks, strict=True):
        mapped[row : row + len(mask), column : column + len(mask)] += mask
    rubble = (cover.rubble * own_cells(chunk.stride) * (mapped > 0) * 255).round() / 255
    labels, _ = ndimage.label(rubble >= calibration.patch_edge)
    rubble_m2 = np.bincount(labels.ravel(), rubble.ravel()) * CELL_M**2
    outlines, label = cell_outlines(labels, chunk.cover.west, chunk.cover.north)
    return pd.DataFrame({"geometry": outlines, "rubble_m2": rubble_m2[label]})


def find_collapses(
    pieces: pd.DataFrame, blocks: gpd.GeoDataFrame, calibration: CoverCalibration
) -> gpd.GeoDataFrame:
    """Return the patches, cut at the borders of blocks so that each lies in one."""
    wholes, whole = join_touching(pieces.geometry.to_numpy())
    enough = np.bincount(whole, pieces.rubble_m2) >= calibration.patch_m2
    patches = shapely.make_valid(shapely.simplify(wholes[enough], CELL_M * 0.75))
    patch, block = blocks.sindex.query(patches, "intersects", sort=True)
    parts = multipolygons(shapely.intersection(patches[patch], blocks.geometry.to_numpy()[block]))
    columns = {"block_id": blocks.block_id.array[block], "area_m2": shapely.area(parts)}
    found = gpd.GeoDataFrame(columns, geometry=parts, crs=blocks.crs)
    largest = found.area_m2 == found.area_m2.groupby(patch).transform("max")
    heap = (found.area_m2 >= SPILL_M2) & (2 * found.area_m2 >= SPILL_WIDTH_M * found.length)
    found = found[heap | (largest & (found.area_m2 > 0))]
    place = found.representative_point().to_crs(4326)
    found = found.assign(
        area_m2=found.area_m2.round(), latitude=place.y.round(6), longitude=place.x.round(6)
    )
    return found.sort_values(["block_id", "latitude", "longitude"], ignore_index=True)

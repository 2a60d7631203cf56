"""Collapses: every patch of rubble, whatever class its block takes."""

from collections.abc import Iterable

import geopandas as gpd
import numpy as np
import shapely
from rasterio.features import shapes
from rasterio.transform import from_origin
from scipy import ndimage, sparse

from geodamage.classes import CELL_M
from geodamage.cover.store import EncodedChunk
from geodamage.geometry import Shapes, multipolygons
from geodamage.models.card import CoverCalibration

# A smaller or narrower part of a patch has only spilled across the street.
SPILL_M2, SPILL_WIDTH_M = 60, 5


def rubble_patches(chunks: Iterable[EncodedChunk], cover: CoverCalibration) -> Shapes:
    """Outline the connected cells of likely rubble that together hold enough of it."""
    pieces, amounts = [], []
    for chunk in chunks:
        probability = chunk.rubble / 255
        labels, _ = ndimage.label(probability >= cover.patch_edge)
        rubble_m2 = np.bincount(labels.ravel(), probability.ravel()) * CELL_M**2
        grid = from_origin(*chunk.corner, CELL_M, CELL_M)
        for shape, label in shapes(labels, labels > 0, transform=grid):
            pieces.append(shapely.geometry.shape(shape))
            amounts.append(rubble_m2[int(label)])
    if not pieces:
        return np.array([], object)
    # Pieces that touch are one patch, be it at a corner or across the border of a chunk.
    found = np.array(pieces)
    a, b = shapely.STRtree(found).query(found, "intersects")
    _, patch = sparse.csgraph.connected_components(sparse.coo_array((np.ones(len(a)), (a, b))))
    members = np.split(found[patch.argsort(kind="stable")], np.bincount(patch).cumsum()[:-1])
    enough = np.flatnonzero(np.bincount(patch, amounts) >= cover.patch_m2)
    whole = np.array(
        [
            shapely.union_all(members[index]) if len(members[index]) > 1 else members[index][0]
            for index in enough
        ],
        object,
    )
    return np.asarray(shapely.make_valid(shapely.simplify(whole, CELL_M * 0.75)))


def find_collapses(
    chunks: Iterable[EncodedChunk], blocks: gpd.GeoDataFrame, cover: CoverCalibration
) -> gpd.GeoDataFrame:
    """Return the patches, cut at the borders of blocks so that each lies in one."""
    patches = rubble_patches(chunks, cover)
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

"""Unseen ground: all of the mapped area that was not read, and why."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from geodamage.classes import (
    BLURRED,
    CAUSES,
    CELL_M,
    CLOUD,
    NO_DATA,
    OUTSIDE,
    SHADOW,
    UNREADABLE,
    UNSEEN,
)
from geodamage.damage.calibration import Cover
from geodamage.damage.partitions import Partition
from geodamage.geometry import clip_to, join_touching, multipolygons
from geodamage.grid import dilated, polygonize_cells
from geodamage.inference.cover_raster import UNSEEN_FROM, CoverMap
from geodamage.vectors.layout import Layout

CRUMB_M2 = 1.0
DARK = 90  # unseen ground darker than this, out of 255, is shadow and not cloud


def unseen_pieces(part: Partition, cover: Cover, image: shapely.Geometry) -> pd.DataFrame:
    """Outline the connected cells of a chunk that were not seen, with their `cause`."""
    cover_map = part.cover
    unseen = part.own & (cover.seen < 0.5)
    causes = _causes(cover_map, unseen, image)
    labels = np.select([cells & unseen for cells in causes.values()], range(1, len(causes) + 1))
    outlines, label = polygonize_cells(labels.astype(np.uint8), cover_map.west, cover_map.north)
    return pd.DataFrame({"geometry": outlines, "cause": np.array(list(causes))[label - 1]})


def _causes(
    cover_map: CoverMap,
    unseen: NDArray[np.bool_],
    image: shapely.Geometry,
) -> dict[str, NDArray[np.bool_]]:
    """Return the cells that each cause would explain. The first that does is taken."""
    missing = cover_map.valid < 0.5
    rows, columns = np.nonzero(missing)
    x = cover_map.west + (columns + 0.5) * CELL_M
    y = cover_map.north - (rows + 0.5) * CELL_M
    shapely.prepare(image)
    outside = np.zeros_like(missing)
    outside[missing] = ~shapely.contains_xy(image, x, y)
    obscured = cover_map.probabilities[UNSEEN] >= UNSEEN_FROM
    # By the unseen cells around each, so that a cloud's thin rim over dark ground is no shadow.
    lightness = (cover_map.brightness - np.float32(DARK)) * (unseen & ~missing)
    dark = ndimage.uniform_filter(lightness, 7) < 0
    return {
        UNREADABLE: missing & cover_map.unreadable,
        # An outline is only good to a cell or so, and its rim is no hole in the image.
        OUTSIDE: missing & dilated(outside, 5),
        NO_DATA: missing,
        BLURRED: (cover_map.blurred > 0) & ~obscured,  # cloud and shadow lack detail too
        SHADOW: dark,
        CLOUD: ~dark,
    }


def find_unseen(pieces: pd.DataFrame, read: shapely.Geometry, layout: Layout) -> gpd.GeoDataFrame:
    """Join every chunk's pieces, and add the mapped ground beyond the squares that were read."""
    beyond = shapely.get_parts(layout.area - read)
    pieces = pd.concat([pieces, gpd.GeoDataFrame({"geometry": beyond, "cause": OUTSIDE})])
    layers = []
    for cause in CAUSES:
        wholes, _ = join_touching(pieces.geometry[pieces.cause == cause].to_numpy())
        shapely.prepare(layout.area)
        wholes = clip_to(wholes[shapely.intersects(layout.area, wholes)], layout.area)
        outlines = multipolygons(wholes[shapely.area(wholes) >= CRUMB_M2])
        causes = pd.array([cause] * len(outlines), "str")
        layers.append(gpd.GeoDataFrame({"cause": causes}, geometry=outlines, crs=layout.blocks.crs))
    unseen = pd.concat(layers, ignore_index=True)
    return unseen.assign(area_m2=unseen.area.round())

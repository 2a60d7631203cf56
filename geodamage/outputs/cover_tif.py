"""`cover.tif`: the calibrated cover raster of the best view, with its style for QGIS."""

from collections.abc import Sequence

import numpy as np
from rasterio.io import MemoryFile
from rasterio.transform import from_origin

from geodamage.classes import CELL_M
from geodamage.damage.damage_map import NO_VALUE, NOTICE, About, CoverSquare
from geodamage.grid import shape_of
from geodamage.outputs.rendering import render_xml

BAND_NAMES = ("building", "rubble", "unseen")
LAYOUT = {"tiled": True, "sparse_ok": True, "bigtiff": "IF_SAFER", "photometric": "MINISBLACK"}
COMPRESSION = {"compress": "deflate", "zlevel": 1}  # which every GIS reads


def cover_files(squares: Sequence[CoverSquare], crs: str, about: About) -> dict[str, bytes]:
    """Return the raster and its style, by their names."""
    edges = np.array([square.bounds for square in squares])
    west, south = edges[:, :2].min(0)
    east, north = edges[:, 2:].max(0)
    height, width = shape_of((west, south, east, north), CELL_M)
    grid = from_origin(west, north, CELL_M, CELL_M)
    profile = {"dtype": "uint8", "nodata": NO_VALUE, **LAYOUT, **COMPRESSION}
    with MemoryFile() as file:
        with file.open("GTiff", width, height, len(BAND_NAMES), crs, grid, **profile) as raster:
            raster.descriptions = BAND_NAMES
            raster.scales = [0.01] * len(BAND_NAMES)
            raster.update_tags(TIFFTAG_IMAGEDESCRIPTION=NOTICE, MODEL=about.model)
            for square in squares:
                window = raster.window(*square.bounds).round_offsets().round_lengths()
                raster.write(square.percentages, window=window)
        content = bytes(file.read())
    return {"cover.tif": content, "cover.qml": render_xml("cover.qml").encode()}

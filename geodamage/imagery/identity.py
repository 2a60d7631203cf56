"""Telling one picture from another, wherever it is stored and whichever library decodes it.

Decoders of JPEG differ by a grey level here and there, so no hash of pixels will do. Nor will one
of the file, to which QGIS adds overviews. Scenes are compared by their place and mean tones.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from rasterio import DatasetReader
from rasterio.warp import transform
from rasterio.windows import Window

from geodamage.imagery.failures import overlooking_damage

PATCHES, PATCH_PX = 8, 256  # along each side. A scene of up to 2,048 pixels is read whole
CELLS = 4  # along each side of a patch
GREY_LEVELS, SHARE = 1.5, 0.005  # by which decoders may differ in a cell's mean
DEGREES = 2e-6  # about 20 cm


class Signature(NamedTuple):
    """What a scene is recognised by."""

    corners: tuple[float, ...]  # two longitudes, then two latitudes
    tones: bytes  # float32 means of the first band as stored; NaN where it cannot be read
    tolerance: float

    def matches(self, other: "Signature") -> bool:
        """Say whether both are of one picture, laid on the same ground."""
        if not np.allclose(self.corners, other.corners, rtol=0, atol=DEGREES):
            return False
        ours, theirs = (np.frombuffer(one.tones, np.float32) for one in (self, other))
        return bool(np.allclose(ours, theirs, SHARE, self.tolerance, equal_nan=True))


def signature(source: DatasetReader, crs: str) -> Signature:
    """Read a scene's signature. Choosing its bands or levelling it does not change this."""
    tones = np.full((PATCHES, PATCHES, CELLS, CELLS), np.nan, np.float32)
    steps = np.array(source.shape) // PATCHES
    cell_px = np.minimum(steps, PATCH_PX) // CELLS
    overlooked = overlooking_damage(source)
    if cell_px.all():  # a tiny scene is known by its place alone
        for place in product(range(PATCHES), repeat=2):
            (top, left), (height, width) = steps * place, cell_px * CELLS
            with overlooked:
                values = np.nan_to_num(source.read(1, window=Window(left, top, width, height)))
                cells = values.reshape(CELLS, cell_px[0], CELLS, cell_px[1])
                tones[place] = cells.mean((1, 3), dtype=float)
    x, y = source.transform * (np.array([0, source.width]), np.array([0, source.height]))
    longitudes, latitudes = transform(crs, "EPSG:4326", x, y)
    tolerance = GREY_LEVELS if source.dtypes[0] == "uint8" else 0.0
    return Signature((*longitudes, *latitudes), tones.tobytes(), tolerance)

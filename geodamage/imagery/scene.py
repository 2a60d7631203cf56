"""A scene: one picture of the ground, and how to recognise it again.

Decoders of JPEG differ by a grey level here and there, so a hash of the pixels cannot recognise a
scene. Nor can a hash of the file, to which QGIS adds overviews. We compare places and mean tones.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import DatasetReader
from rasterio.warp import transform
from rasterio.windows import Window

from geodamage.imagery.bands import ContrastStretch
from geodamage.imagery.dates import Moment, moment_of
from geodamage.imagery.read_errors import skipping_damaged_parts
from geodamage.imagery.sources import Source

# Along each side. A scene of up to 2,048 pixels is read whole.
PATCHES = 8
PATCH_PX = 256
CELLS = 4  # along each side of a patch
# By which decoders may differ in a cell's mean.
GREY_LEVELS = 1.5
SHARE = 0.005
DEGREES = 2e-6  # about 20 cm
REMEMBERED = -1  # the position of a scene that an output folder brought from an earlier map
Sample = NDArray[np.float32]  # (3, n) values of ground, spread over a file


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


@dataclass(frozen=True)
class Scene:
    """One picture of the ground: where and when it was taken, its files, and how to read them."""

    name: str  # of its image: the file, or the folder of tiles that holds it
    position: int  # of that image among those that the user named, or REMEMBERED
    source: Source
    signature: Signature

    crs: str  # its own. The shapes below are in the map's
    outline: shapely.Geometry  # around the pixels that show ground
    collar: shapely.Geometry  # blank margins, tagged or not
    pixel_m: float
    acquired: str  # its date as the outputs show it, or ""
    taken: str  # the same with any time and zone

    bands: tuple[int, ...]  # red, green, blue, counted from 1
    dtype: str
    grey: bool
    spoilt: bool  # by compression
    sample: Sample = field(compare=False, repr=False)  # emptied once it has joined a delivery
    stretch: ContrastStretch | None = None  # for more than 8 bits

    credit: str = ""
    graded: shapely.Geometry | None = None  # the ground that it graded, once that is known

    @property
    def path(self) -> str:
        """The file by which messages name it."""
        return self.source.path

    def moment_at(self, words: str | None) -> Moment | None:
        """Read a time as it is at the scene's place."""
        return moment_of(words, self.signature.corners[0])

    @property
    def moment(self) -> Moment | None:
        """When it was taken, if that is known."""
        return self.moment_at(self.taken)


def matching_pairs(first: Sequence[Signature], second: Sequence[Signature]) -> dict[int, int]:
    """Map the number of each of the first signatures to that of its match in the second."""
    corners = [
        shapely.points(np.reshape([one.corners[::2] for one in signatures], (-1, 2)))
        for signatures in (first, second)
    ]
    near = shapely.STRtree(corners[1]).query(corners[0], "dwithin", 2 * DEGREES)
    pairs = sorted(near.T.tolist(), reverse=True)  # so that the first match stands
    return {i: j for i, j in pairs if first[i].matches(second[j])}


def fingerprint(scenes: Sequence[Scene]) -> str:
    """Return a short name for scenes in this order. Only signatures can tell if two are alike."""
    signatures = [scene.signature for scene in scenes]
    return hashlib.sha256(repr(signatures).encode()).hexdigest()[:16]


def signature(source: DatasetReader, crs: str) -> Signature:
    """Read a scene's signature. Choosing its bands or levelling it does not change this."""
    tones = np.full((PATCHES, PATCHES, CELLS, CELLS), np.nan, np.float32)
    steps = np.array(source.shape) // PATCHES
    cell_px = np.minimum(steps, PATCH_PX) // CELLS
    overlooked = skipping_damaged_parts(source)
    if cell_px.all():  # a tiny scene is known by its place alone
        for place in product(range(PATCHES), repeat=2):
            top, left = steps * place
            height, width = cell_px * CELLS
            with overlooked:
                values = np.nan_to_num(source.read(1, window=Window(left, top, width, height)))
                cells = values.reshape(CELLS, cell_px[0], CELLS, cell_px[1])
                tones[place] = cells.mean((1, 3), dtype=float)
    x, y = source.transform * (np.array([0, source.width]), np.array([0, source.height]))
    longitudes, latitudes = transform(crs, "EPSG:4326", x, y)
    tolerance = GREY_LEVELS if source.dtypes[0] == "uint8" else 0.0
    return Signature((*longitudes, *latitudes), tones.tobytes(), tolerance)

"""The cover raster: what the network saw in each 4 m cell, with no calibration applied.

On disk it is a folder of GeoTIFFs, one for each chunk, so that a killed run loses none of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from rasterio.io import MemoryFile
from rasterio.transform import from_origin

from geodamage.classes import BUILDING, CELL_M, COVER, RUBBLE, UNSEEN
from geodamage.geometry import Bounds
from geodamage.grid import cell_means, dilated, wide_parts
from geodamage.imagery.reader import Pixels
from geodamage.inference.windows import Corner, corners_around, own_cells
from geodamage.models.head import Floats

BANDS = (*COVER, "green", "tone", "valid", "blurred", "unreadable")  # any features follow these
GREEN, TONE, VALID, BLURRED_SHARE, UNREADABLE_CELL = range(len(COVER), len(BANDS))
FEATURE_STEP = 1 / 24  # features are stored as whole steps, which compress well
# Half precision keeps three digits of even a faint probability.
GEOTIFF = {
    "dtype": "float32",
    "nbits": 16,
    "interleave": "band",
    "compress": "zstd",
    "zstd_level": 1,
}
CACHED_CHUNKS = 12  # reading down one column after another then loads each three times

UNSEEN_FROM = 0.2  # the network's chance from which a cell is unseen
HINT_FROM = 0.002  # a far smaller chance is enough under a veil of haze or shadow
PALE = 170  # out of 255. Haze is paler than this
DARK = 110  # and a cloud's shadow is darker than this
VEIL_CELLS = 7  # a veil is wider than a roof or its shadow
FAINTEST_BUILDING = 0.2  # less is noise, and would add up to houses over a field


@dataclass(frozen=True)
class CoverMap:
    """A square of the cover raster, north up."""

    west: float
    north: float
    bands: Floats  # (bands, rows, columns), in the order of BANDS

    @property
    def size(self) -> int:
        """The cells along each side."""
        return int(self.bands.shape[-1])

    @property
    def bounds(self) -> Bounds:
        """West, south, east and north, in the map's metres."""
        side = self.size * CELL_M
        return self.west, self.north - side, self.west + side, self.north

    @property
    def probabilities(self) -> Floats:
        """The network's (4, rows, columns) answer, in COVER's order. 0 where it did not run."""
        return self.bands[: len(COVER)]

    @property
    def features(self) -> Floats:
        """What else the network knows of each cell, as (features, rows, columns), for `refit`."""
        return self.bands[len(BANDS) :] * np.float32(FEATURE_STEP)

    @property
    def brightness(self) -> Floats:
        """The mean levelled green, out of 255."""
        return np.asarray(self.bands[GREEN])

    @property
    def tone(self) -> Floats:
        """The mean of the image's own three bands, by which its ground is recognised again."""
        return np.asarray(self.bands[TONE])

    @property
    def valid(self) -> Floats:
        """The share of each cell that has pixels."""
        return np.asarray(self.bands[VALID])

    @property
    def blurred(self) -> Floats:
        """The share whose pixels are too blurred to show rubble."""
        return np.asarray(self.bands[BLURRED_SHARE])

    @property
    def unreadable(self) -> NDArray[np.bool_]:
        """Where pixels are missing because a file failed."""
        return np.asarray(self.bands[UNREADABLE_CELL] > 0)

    @property
    def encoded(self) -> NDArray[np.bool_]:
        """Where the network ran."""
        return np.asarray(self.probabilities.any(0))

    @property
    def examined(self) -> Floats:
        """The share of each cell that the network was shown sharply."""
        return np.asarray((self.valid - self.blurred) * self.encoded)

    @cached_property
    def seen(self) -> Floats:
        """The share that was examined, and shows no cloud, haze or deep shadow."""
        hidden = (self.probabilities[UNSEEN] >= UNSEEN_FROM) | _veiled(self)
        return np.asarray(self.examined * ~hidden)

    @property
    def built(self) -> Floats:
        """The share that is seen to be roof or rubble."""
        chance = built_chance(self.probabilities)
        return np.asarray(chance * (self.seen * (chance >= FAINTEST_BUILDING)))

    def patched(self, other: "CoverMap", cells: NDArray[np.bool_]) -> "CoverMap":
        """Return this square with some cells taken from another map of it."""
        count = max(len(self.bands), len(other.bands))
        bands = np.where(cells, _with_bands(other.bands, count), _with_bands(self.bands, count))
        return replace(self, bands=bands)


def cover_map_of(west: float, north: float, pixels: Pixels, answers: Floats) -> CoverMap:
    """Describe some pixels cell by cell, beside the network's probabilities and features."""
    raw = np.moveaxis(pixels.rgb, -1, 0) if pixels.unlevelled is None else pixels.unlevelled[:3]
    valid = cell_means(pixels.valid)
    of_pixels = [
        np.ceil(cell_means(pixels.rgb[..., 1])),
        np.mean([cell_means(band) for band in raw], axis=0),
        valid,
        cell_means(pixels.blurred),
        cell_means(pixels.unreadable) > 0,
    ]
    steps = (answers[len(COVER) :] / FEATURE_STEP).round().clip(-127, 127)
    bands = np.concatenate([answers[: len(COVER)], of_pixels, steps])
    # Rounded as a file would, so that a resumed run gives the same map.
    return CoverMap(west, north, bands.astype(np.float16).astype(np.float32))


def built_chance(probabilities: Floats) -> Floats:
    """Return each cell's chance of holding a roof or rubble."""
    return np.asarray(np.minimum(probabilities[BUILDING] + probabilities[RUBBLE], 1))


def _veiled(cover_map: CoverMap) -> NDArray[np.bool_]:
    """Find haze and cloud shadow that have taken the texture of rubble away.

    Roofs still show through them, so the network has only a hint of doubt. Over a white roof or
    sunlit woods it has none.
    """
    probabilities = cover_map.probabilities
    hint = (probabilities[UNSEEN] >= HINT_FROM) & (cover_map.valid > 0)
    pale = wide_parts(cover_map.brightness > PALE, VEIL_CELLS) & dilated(hint, VEIL_CELLS)
    dark = wide_parts(hint & (cover_map.brightness < DARK), VEIL_CELLS)
    # Dust is as pale as haze, and rubble that still shows is never hidden.
    return np.asarray((pale | dark) & (probabilities[RUBBLE] < 0.1))


def _with_bands(bands: Floats, count: int) -> Floats:
    """Add bands of zeros. A chunk in which the network did not run has no features."""
    return np.pad(bands, [(0, count - len(bands)), (0, 0), (0, 0)])


def as_geotiff(cover_map: CoverMap, crs: str) -> bytes:
    """Return a cover map as a file."""
    count = len(cover_map.bands)
    size = cover_map.size
    grid = from_origin(cover_map.west, cover_map.north, CELL_M, CELL_M)
    features = [f"feature {number + 1}" for number in range(count - len(BANDS))]
    with MemoryFile() as file:
        with file.open("GTiff", size, size, count, crs, grid, blockysize=size, **GEOTIFF) as raster:
            raster.descriptions = [*BANDS, *features]
            raster.write(cover_map.bands)
        return bytes(file.read())


def from_geotiff(content: bytes, features: bool = True) -> CoverMap:
    """Read what `as_geotiff` returned. Leaving out the features is far quicker."""
    with MemoryFile(content) as file, file.open(driver="GTiff") as raster:
        bands = raster.read(raster.indexes if features else raster.indexes[: len(BANDS)])
        return CoverMap(raster.bounds.left, raster.bounds.top, bands)


class CoverRaster:
    """A whole cover raster, of which any chunk can be read with a margin.

    Args:
        load: Returns the cover map of the chunk at a corner, or None if there is none.
        stride: The pixels between windows, which sets where the chunks lie.
    """

    def __init__(self, load: Callable[[Corner], CoverMap | None], stride: int) -> None:
        self.load = lru_cache(CACHED_CHUNKS)(load)
        self.stride = stride

    def read(self, corner: Corner, margin: int) -> CoverMap:
        """Return a chunk and so many cells on each side. Cells that no chunk holds are 0."""
        own = own_cells(self.stride)
        size = len(own) + 2 * margin
        west = corner[0] - margin * CELL_M
        north = corner[1] + margin * CELL_M
        pieces = list(filter(None, map(self.load, corners_around(corner, self.stride))))
        count = max((len(piece.bands) for piece in pieces), default=len(BANDS))
        bands = np.zeros((count, size, size), np.float32)
        for piece in pieces:
            top = round((north - piece.north) / CELL_M)
            left = round((piece.west - west) / CELL_M)
            source = np.s_[max(-top, 0) : size - top, max(-left, 0) : size - left]
            target = np.s_[max(top, 0) : top + len(own), max(left, 0) : left + len(own)]
            np.copyto(
                bands[: len(piece.bands), *target], piece.bands[:, *source], where=own[source]
            )
        return CoverMap(west, north, bands)

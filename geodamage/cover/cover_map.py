"""The cover map: what the network saw in each 4 m cell, and the one way to read it."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from geodamage.classes import BUILDING, CELL_M, RUBBLE, UNSEEN, WINDOW_CELLS
from geodamage.imagery.raster import Bounds
from geodamage.models.card import CoverCalibration
from geodamage.models.head import Floats

VEIL_CELLS = 7  # pale ground this wide is more than a roof
FEATURE_STEP = 1 / 24  # a byte then spans five standard deviations each way


@dataclass(frozen=True)
class CoverMap:
    """A square of cells, north up, with no threshold or calibration applied."""

    west: float
    north: float
    # (4, rows, columns), in the order of COVER; all 0 where no window was run. Half precision
    # keeps three digits of even a faint probability.
    probabilities: NDArray[np.float16]
    feature_bytes: NDArray[np.int8]  # (features, rows, columns); a model may have none
    brightness: NDArray[np.uint8]  # mean green, rounded up
    valid: NDArray[np.float16]  # the share of each cell that has pixels
    blurred: NDArray[np.float16]  # the share whose pixels are too blurred to show rubble
    unreadable: NDArray[np.bool_]  # where pixels are missing because a file failed

    @property
    def size(self) -> int:
        """The cells along each side."""
        return len(self.valid)

    @property
    def bounds(self) -> Bounds:
        side = self.size * CELL_M
        return self.west, self.north - side, self.west + side, self.north

    @property
    def features(self) -> Floats:
        """What the network knows of each cell beyond its class, as (features, rows, columns)."""
        return self.feature_bytes * np.float32(FEATURE_STEP)

    @property
    def examined(self) -> Floats:
        """The share of each cell that the network was shown, sharply."""
        sharp = (self.valid - self.blurred).astype(np.float32)
        return np.asarray(sharp * self.probabilities.any(0))


class Cover(NamedTuple):
    """Shares of each cell. What is seen, and neither standing nor rubble, is bare ground."""

    seen: Floats
    standing: Floats
    rubble: Floats
    debris: Floats  # the mean of its own rubble and of that around it


def feature_bytes(features: Floats) -> NDArray[np.int8]:
    """Round features of about unit spread to a byte each."""
    return np.asarray((features / FEATURE_STEP).round().clip(-127, 127), np.int8)


def read_cover(cover_map: CoverMap, calibration: CoverCalibration) -> Cover:
    """Turn the network's probabilities into how much of each cell is seen, standing and rubble."""
    probabilities = cover_map.probabilities.astype(np.float32)
    clear = (probabilities[UNSEEN] < calibration.unseen_from) & ~_veiled(cover_map, calibration)
    seen = cover_map.examined * clear
    standing, rubble = probabilities[BUILDING], probabilities[RUBBLE]
    built = seen * (standing + rubble >= calibration.faintest_building)
    standing, rubble = standing * built, rubble * built
    # A roof amid rubble has often come down whole, and one odd cell amid roofs is often clutter.
    around = ndimage.gaussian_filter(rubble, calibration.spread_m / CELL_M, mode="nearest")
    return Cover(seen, standing, rubble, (rubble + around * seen) / 2)


def _veiled(cover_map: CoverMap, calibration: CoverCalibration) -> NDArray[np.bool_]:
    """Find haze that has bleached rubble away. Roofs show through it, so the network trusts it.

    Wide pale ground without a shadow is veiled at any hint of cloud, which a white roof lacks.
    """
    pale = cover_map.brightness > calibration.pale
    hint = cover_map.probabilities[UNSEEN] >= calibration.hint_of_cloud
    veiled = np.zeros_like(pale)
    # A window at a time, so that no cell hangs on whether the next window was mapped too.
    for row, column in product(range(0, cover_map.size, WINDOW_CELLS), repeat=2):
        square = np.s_[row : row + WINDOW_CELLS, column : column + WINDOW_CELLS]
        if pale[square].sum() >= VEIL_CELLS**2 / 4 and hint[square].any():  # spares most windows
            wide = ndimage.grey_opening(pale[square], VEIL_CELLS)
            veiled[square] = wide & ndimage.maximum_filter(hint[square], VEIL_CELLS)
    return veiled

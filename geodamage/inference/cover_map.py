"""The cover map: what the network saw in each 4 m cell, and the one way to read it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from geodamage.classes import (
    BUILDING,
    CELL_M,
    POSSIBLY_COLLAPSED_FROM,
    RUBBLE,
    UNSEEN,
)
from geodamage.geometry import Bounds
from geodamage.grid import dilated, wide_parts
from geodamage.inference.calibration import (
    built_chance,
    rubble_evidence,
    rubble_log_odds,
    site_cells,
)
from geodamage.models.card import Calibration
from geodamage.models.head import Floats

UNSEEN_FROM = 0.2  # the network's chance from which a cell is unseen
HINT_FROM = 0.002  # this much is enough, where all the ground is
# Paler or darker than these, out of 255.
PALE = 170
DARK = 110
VEIL_CELLS = 7  # over more than a roof or its shadow
FAINTEST_BUILDING = 0.2  # less is noise, and would add up to houses over a field
MOST_OUTSIDE_SITES = 0.49  # of a cell that is rubble. So only a site can turn a block red
# Labels can lower a cell's log-odds no further: a collapsed building stays possibly collapsed.
LOWEST_SHIFT = float(logit(POSSIBLY_COLLAPSED_FROM))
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
    """A cover map as it is calibrated. What is seen, and neither standing nor rubble, is ground."""

    seen: Floats  # these four are shares of each cell
    standing: Floats
    rubble: Floats
    rejected: Floats  # the network sees plain rubble, but it is in no site
    log_odds: Floats  # that what is built in the cell is rubble
    in_site: NDArray[np.bool_]

    @property
    def chance(self) -> Floats:
        """The chance that a building on each cell has collapsed."""
        return _chance(self.log_odds, self.in_site)


def feature_bytes(features: Floats) -> NDArray[np.int8]:
    """Round features of about unit spread to a byte each."""
    return np.asarray((features / FEATURE_STEP).round().clip(-127, 127), np.int8)


def seen_share(cover_map: CoverMap) -> Floats:
    """Return how much of each cell was examined, and shows no cloud, haze or deep shadow."""
    hidden = cover_map.probabilities[UNSEEN].astype(np.float32) >= UNSEEN_FROM
    return np.asarray(cover_map.examined * ~(hidden | _veiled(cover_map)))


def read_cover(cover_map: CoverMap, calibration: Calibration) -> Cover:
    """Turn the network's probabilities into how much of each cell is seen, standing and rubble."""
    probabilities = cover_map.probabilities.astype(np.float32)
    seen = seen_share(cover_map)
    log_odds = rubble_log_odds(rubble_evidence(probabilities, seen), calibration)
    if calibration.learned and probabilities.any():
        shift, *weights = np.array(calibration.learned, np.float32)
        log_odds += np.maximum(shift + np.tensordot(weights, cover_map.features, 1), LOWEST_SHIFT)
    in_site = site_cells(log_odds, seen, cover_map.valid, calibration)

    built = built_chance(probabilities)
    built *= seen * (built >= FAINTEST_BUILDING)
    rubble = built * _chance(log_odds, in_site)
    rejected = built * (probabilities[RUBBLE] > probabilities[BUILDING]) * ~in_site
    return Cover(seen, built - rubble, rubble, rejected, log_odds, in_site)


def _chance(log_odds: Floats, in_site: NDArray[np.bool_]) -> Floats:
    chance = expit(log_odds)
    return np.asarray(np.where(in_site, chance, np.minimum(chance, MOST_OUTSIDE_SITES)))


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

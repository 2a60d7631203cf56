"""The cover map: what the network saw in each 4 m cell, and the one way to read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit, logit

from geodamage.classes import BUILDING, CELL_M, RUBBLE, UNSEEN, WINDOW_CELLS
from geodamage.cover.threshold import Tally, built_chance, rubble_threshold, tally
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

    def tally(self, cells: NDArray[np.bool_] | bool = True) -> Tally:
        """Sum up these cells for the quarters around them."""
        probabilities = self.probabilities.astype(np.float32)
        return tally(probabilities, self.examined * cells, self.west, self.north)


class Cover(NamedTuple):
    """Shares of each cell. What is seen, and neither standing nor rubble, is bare ground."""

    seen: Floats
    standing: Floats
    rubble: Floats
    debris: Floats  # the mean of its own chance of rubble and of that around it


def feature_bytes(features: Floats) -> NDArray[np.int8]:
    """Round features of about unit spread to a byte each."""
    return np.asarray((features / FEATURE_STEP).round().clip(-127, 127), np.int8)


def seen_share(cover_map: CoverMap, calibration: CoverCalibration) -> Floats:
    """Return how much of each cell was examined, and shows no cloud, haze or deep shadow."""
    hidden = cover_map.probabilities[UNSEEN].astype(np.float32) >= calibration.unseen_from
    return np.asarray(cover_map.examined * ~(hidden | _veiled(cover_map, calibration)))


def read_cover(
    cover_map: CoverMap, calibration: CoverCalibration, tallies: Sequence[Tally] = ()
) -> Cover:
    """Turn the network's probabilities into how much of each cell is seen, standing and rubble.

    Without the tallies of its neighbourhood, it is read as if the image ended with it.
    """
    probabilities = cover_map.probabilities.astype(np.float32)
    seen = seen_share(cover_map, calibration)
    threshold = rubble_threshold(tallies or [cover_map.tally()], cover_map.bounds, calibration)
    standing, rubble = counted_shares(probabilities, threshold, calibration) * seen
    is_built = built_chance(probabilities) >= calibration.faintest_building
    chance = _site_chance(probabilities, calibration) * seen * is_built
    # A roof amid rubble has often come down whole, and one odd cell amid roofs is often clutter.
    around = ndimage.gaussian_filter(chance, calibration.spread_m / CELL_M, mode="nearest")
    cover = Cover(seen, standing, rubble, (chance + around * seen) / 2)
    if not (calibration.learned and probabilities.any()):
        return cover
    shift, *weights = np.array(calibration.learned, np.float32)
    shifts = shift + np.tensordot(weights, cover_map.features, 1)
    return shifted(cover, np.maximum(shifts, lowest_shift(calibration)))


def shifted(cover: Cover, shifts: Floats) -> Cover:
    """Add to each cell's log-odds of rubble. What is seen and built stays as it is."""
    odds, built = np.exp(shifts), cover.standing + cover.rubble
    rubble = built * cover.rubble * odds / np.maximum(cover.standing + cover.rubble * odds, 1e-9)
    debris = cover.debris * odds / (1 - cover.debris + cover.debris * odds)
    return Cover(cover.seen, np.maximum(built - rubble, 0), rubble, debris)


def lowest_shift(calibration: CoverCalibration) -> float:
    """Return how far labels may lower a cell: a sure site or collapse stays a possible one."""
    of_a_site = logit(calibration.possible_from) - logit(calibration.likely_from)
    lean = logit(calibration.possibly_collapsed_from) / calibration.collapsed_slope
    possible_share = calibration.collapsed_from * np.exp(lean)
    of_a_footprint = logit(possible_share) - logit(calibration.collapsed_from)
    return float(np.clip(of_a_footprint, of_a_site, 0))


def counted_shares(
    probabilities: Floats, threshold: Floats, calibration: CoverCalibration
) -> Floats:
    """Return how much of each cell counts as standing and as rubble, by a soft threshold."""
    chance = probabilities[RUBBLE].clip(1e-4, 1 - 1e-4)
    built = built_chance(probabilities)
    rubble = expit(calibration.rubble_slope * (logit(probabilities[RUBBLE]) - logit(threshold)))
    standing = probabilities[BUILDING] * (1 - rubble) / (1 - chance)
    # Rock, surf and dumps look a little like rubble, and mostly like bare ground.
    rubble = rubble * built**calibration.bare_discount
    return np.asarray(np.stack([standing, rubble]) * (built >= calibration.faintest_building))


def _site_chance(probabilities: Floats, calibration: CoverCalibration) -> Floats:
    return np.asarray(
        probabilities[RUBBLE] * built_chance(probabilities) ** calibration.site_discount
    )


def _veiled(cover_map: CoverMap, calibration: CoverCalibration) -> NDArray[np.bool_]:
    """Find haze that has bleached rubble away. Roofs show through it, so the network trusts it.

    Wide pale ground without a shadow is veiled at any hint of cloud, which a white roof lacks.
    """
    dark = cover_map.brightness <= calibration.pale
    wide = _near(~_near(dark))
    if not wide.any():
        return wide
    probabilities = cover_map.probabilities.astype(np.float32)
    hint = probabilities[UNSEEN] >= calibration.hint_of_cloud
    # Dust is as pale as haze, and rubble that still shows is never hidden.
    no_rubble = _site_chance(probabilities, calibration) < calibration.possible_from
    return np.asarray(wide & _near(hint) & no_rubble)


def _near(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Widen some cells into squares of a veil's width."""
    reach = _reach(len(cells))
    return np.asarray(reach @ cells.astype(np.float32) @ reach > 0)


@cache
def _reach(size: int) -> Floats:
    """Keep to each window, so that no cell hangs on whether the next window was mapped too."""
    one, other = np.indices((size, size))
    in_one_window = one // WINDOW_CELLS == other // WINDOW_CELLS
    return np.asarray(in_one_window & (abs(one - other) <= VEIL_CELLS // 2), np.float32)

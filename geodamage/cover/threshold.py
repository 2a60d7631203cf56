"""The chance at which half of a cell counts as rubble. It follows the quarter around the cell.

On ground unlike its training, the network marks the right places but faintly. So the threshold
falls around ruins that it is only half sure of, and a faintly ruined quarter counts whole.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from geodamage.classes import BUILDING, CELL_M, RUBBLE, UNSEEN
from geodamage.imagery.raster import Bounds
from geodamage.models.card import CoverCalibration
from geodamage.models.head import Floats

NO_CHANCE = 0.002  # chances below this are all alike
TALLY_CELLS = 14  # along a square that is summed up, which is small beside a quarter
STEP = 4  # the threshold changes slowly, so it is worked out only for every so many cells
TINY = 1e-6


class Tally(NamedTuple):
    """The little that a quarter needs of a cover map: its sums over a grid of squares."""

    x: NDArray[np.float64]  # of the squares' centres
    y: NDArray[np.float64]
    sums: Floats  # (6, rows, columns), in the order that `rubble_threshold` names them


def built_chance(probabilities: Floats) -> Floats:
    """Return each cell's chance of holding a roof or rubble."""
    return np.asarray(np.minimum(probabilities[BUILDING] + probabilities[RUBBLE], 1))


def tally(probabilities: Floats, counted: Floats, west: float, north: float) -> Tally:
    """Sum up a square of cells. `counted` is the share of each that the network was shown."""
    chance, built = probabilities[RUBBLE], built_chance(probabilities)
    roofs = built**2  # leaves out the bare ground that is faintly taken for built
    known, rubble = 1 - probabilities[UNSEEN], built * chance
    layers = [known, built, rubble, rubble * chance, roofs, roofs / (chance + NO_CHANCE)]
    cells = np.arange(len(chance))
    in_square = cells // TALLY_CELLS == np.unique(cells // TALLY_CELLS)[:, None]
    summing = in_square.astype(np.float32)
    centres_m = (in_square @ cells / in_square.sum(1) + 0.5) * CELL_M
    sums = summing @ (np.stack(layers) * counted) @ summing.T
    return Tally(west + centres_m, north - centres_m, sums)


def rubble_threshold(
    tallies: Sequence[Tally], bounds: Bounds, calibration: CoverCalibration
) -> Floats:
    """Return the threshold of each cell in a square, from the tallies in and around it."""
    west, _, east, north = bounds
    size = round((east - west) / CELL_M)
    steps_m = (np.arange(0, size, STEP) + STEP / 2) * CELL_M
    quarters = sum(
        _nearness(north - steps_m, y, calibration.nearby_m)
        @ sums
        @ _nearness(west + steps_m, x, calibration.nearby_m).T
        for x, y, sums in tallies
    )
    known, built, rubble, sure_rubble, roofs, soundness = np.asarray(quarters) + TINY**2

    # Squared chances count, since a town of cluttered roofs looks a little like rubble all over.
    # Ground under cloud or off the image is not taken for a sound part of the quarter.
    ruin = sure_rubble / np.maximum(built, calibration.sparsest * known)
    falling = (calibration.faint_ruin / (ruin + TINY)) ** calibration.steepness
    # A harmonic mean is set by the soundest roofs. What looks no worse than they do, stands.
    usual = roofs / soundness
    lowest = (calibration.above_usual * usual).clip(
        calibration.faintest_rubble, calibration.never_usual
    )
    for_faint = falling.clip(lowest, calibration.lone_from)

    # Where rubble is plentiful, or the network sure of it, what is faint is a heap's fringe.
    sureness = sure_rubble / rubble
    plenty, certainty = ruin / calibration.plain_ruin, (sureness / calibration.sure_from) ** 2
    plainness = np.maximum(plenty, certainty).clip(max=1) ** calibration.steepness
    # It stays below the chance that this rubble has, or a quarter that fell whole would not count,
    # and further below where that is low: a network that is unsure marks less of each heap.
    threshold = np.maximum(for_faint, calibration.rubble_rise * sureness**2 * plainness)
    return np.asarray(threshold.repeat(STEP, 0).repeat(STEP, 1)[:size, :size], np.float32)


def _nearness(
    places: NDArray[np.float64], centres: NDArray[np.float64], reach_m: float
) -> NDArray[np.float64]:
    """Weigh each centre for each place, along one axis of a Gaussian."""
    return np.asarray(np.exp(-(((places[:, None] - centres) / reach_m) ** 2) / 2))

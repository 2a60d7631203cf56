"""The chance at which half of a cell counts as rubble. It follows the quarter around the cell.

On ground unlike its training, the network marks the right places but faintly. So the threshold
falls around ruins that it is only half sure of, and a faintly ruined quarter counts whole.
"""

from functools import cache

import numpy as np
from scipy import ndimage

from geodamage.classes import CELL_M
from geodamage.models.card import CoverCalibration
from geodamage.models.head import Floats

NO_CHANCE = 0.002  # chances below this are all alike
STEP = 4  # it changes slowly, so it is worked out only for every so many cells
TINY = 1e-6


def rubble_threshold(chance: Floats, built: Floats, calibration: CoverCalibration) -> Floats:
    """Return each cell's threshold, from the cells' chances of rubble and of being built on."""
    nearby = _gaussian(len(chance), calibration.nearby_m / CELL_M)[::STEP]
    roofs = built**2  # leaves out the bare ground that is faintly taken for built
    weighed = [built, built * chance, built * chance**2, roofs, roofs / (chance + NO_CHANCE)]
    all_built, rubble, sure_rubble, all_roofs, soundness = nearby @ np.stack(weighed) @ nearby.T

    # Squared chances count, since a town of cluttered roofs looks a little like rubble all over.
    ruin = sure_rubble / np.maximum(all_built, calibration.sparsest)
    falling = (calibration.faint_ruin / (ruin + TINY)) ** calibration.steepness
    # A harmonic mean is set by the soundest roofs. What looks no worse than they do, stands.
    usual = all_roofs / (soundness + TINY)
    lowest = (calibration.above_usual * usual).clip(
        calibration.faintest_rubble, calibration.never_usual
    )
    for_faint = falling.clip(lowest, calibration.lone_from)

    # Where rubble is plentiful, or the network sure of it, what is faint is a heap's fringe.
    sureness = sure_rubble / (rubble + TINY)
    plenty, certainty = ruin / calibration.plain_ruin, (sureness / calibration.sure_from) ** 2
    plainness = np.maximum(plenty, certainty).clip(max=1) ** calibration.steepness
    # It stays below the chance that this rubble has, or a quarter that fell whole would not count.
    threshold = np.maximum(for_faint, calibration.rubble_rise * sureness * plainness)
    return np.asarray(threshold.repeat(STEP, 0).repeat(STEP, 1)[: len(chance), : len(chance)])


@cache
def _gaussian(size: int, spread: float) -> Floats:
    """Return a Gaussian filter as a matrix, which is far quicker for one this wide."""
    identity = np.eye(size, dtype=np.float32)
    return np.asarray(ndimage.gaussian_filter1d(identity, spread, axis=0))

"""The calibration: from the network's probabilities to the chance of rubble, and of a collapse.

    log-odds of rubble = logit(rubble) - logit(rubble_from) + built_weight * log(built nearby)
    chance of collapse = sigmoid(site_slope * log-odds of rubble + site_bias)

More rubble or more building never lowers either, and a cell depends only on the ground within 96 m.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit, logit

from geodamage.classes import BUILDING, CELL_M, POSSIBLE_FROM, RUBBLE
from geodamage.grid import dilated
from geodamage.models.card import Calibration
from geodamage.models.head import Floats

# Standard deviations of what is nearby: half a house, and a house with its neighbours.
RUBBLE_SPREAD_M = 6
BUILT_SPREAD_M = 24
SITE_REACH_CELLS = 6  # from a cell that is sure enough, to the rim of its site
EDGE_CELLS = 2  # a cut through a roof or a tree can look like rubble this far into an image
NO_CHANCE = 1e-4  # keeps logarithms finite


def built_chance(probabilities: Floats) -> Floats:
    """Return each cell's chance of holding a roof or rubble."""
    return np.asarray(np.minimum(probabilities[BUILDING] + probabilities[RUBBLE], 1))


def rubble_evidence(probabilities: Floats, seen: Floats) -> Floats:
    """Return the (2, rows, columns) terms `logit(rubble)` and `log(built nearby)`.

    A cell's rubble is no more than the mean around it: a lone speck fades, and a heap does not
    spread. Unseen ground adds no rubble, and says nothing of how much is built.
    """
    rubble = probabilities[RUBBLE] * (seen > 0)
    rubble = np.minimum(rubble, _nearby(rubble * seen, RUBBLE_SPREAD_M))
    built = _nearby(built_chance(probabilities) * seen, BUILT_SPREAD_M)
    built /= np.maximum(_nearby(seen, BUILT_SPREAD_M), NO_CHANCE)
    rubble_term = logit(rubble.clip(NO_CHANCE, 1 - NO_CHANCE))
    return np.stack([rubble_term, np.log(built.clip(NO_CHANCE, 1))])


def _nearby(values: Floats, spread_m: float) -> Floats:
    smooth = ndimage.gaussian_filter(values, spread_m / CELL_M, mode="constant", truncate=3)
    return np.asarray(smooth)


def rubble_log_odds(evidence: Floats, calibration: Calibration) -> Floats:
    """Return the log-odds of rubble. Rock, surf and forest resemble it, but lie among no roofs."""
    rubble, built = evidence
    threshold = float(logit(calibration.rubble_from))
    return np.asarray(rubble - threshold + calibration.built_weight * built)


def collapse_chance(log_odds: Floats, calibration: Calibration) -> Floats:
    """Return the chance that a building has collapsed, in a site whose rubble peaks at this."""
    return np.asarray(expit(calibration.site_slope * log_odds + calibration.site_bias))


def site_cells(
    log_odds: Floats, seen: Floats, valid: Floats, calibration: Calibration
) -> NDArray[np.bool_]:
    """Mark the cells that are half rubble or more, and lead to one that is a possible collapse."""
    rubble = (log_odds >= 0) & (seen > 0)
    at_an_edge = dilated(valid < 0.5, 2 * EDGE_CELLS + 1)
    cores = rubble & ~at_an_edge & (collapse_chance(log_odds, calibration) >= POSSIBLE_FROM)
    return np.asarray(ndimage.binary_dilation(cores, np.ones((3, 3)), SITE_REACH_CELLS, rubble))

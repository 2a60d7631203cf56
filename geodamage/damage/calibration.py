"""The calibration: from the network's probabilities to the chance of rubble, and of a collapse.

    log-odds of rubble = logit(rubble) - logit(rubble_from) + built_weight * log(built nearby)
    chance of collapse = sigmoid(site_slope * log-odds of rubble + site_bias)

More rubble or more building never lowers either, and a cell depends only on the ground within 96 m.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit, logit

from geodamage.classes import BUILDING, CELL_M, LIKELY_FROM, POSSIBLE_FROM, RUBBLE
from geodamage.grid import dilated
from geodamage.inference.cover_raster import CoverMap, built_chance
from geodamage.models.card import Calibration
from geodamage.models.head import Floats

# Standard deviations of what is nearby: half a house, and a house with its neighbours.
RUBBLE_SPREAD_M = 6
BUILT_SPREAD_M = 24
SITE_REACH_CELLS = 6  # from a cell that is sure enough, to the rim of its site
EDGE_CELLS = 2  # a cut through a roof or a tree can look like rubble this far into an image
NO_CHANCE = 1e-4  # keeps logarithms finite
MOST_OUTSIDE_SITES = 0.49  # of a cell that is rubble. So only a site can turn a block red


class Cover(NamedTuple):
    """A calibrated cover map. What is seen, and neither standing nor rubble, is bare ground."""

    seen: Floats  # these four are shares of each cell
    standing: Floats
    rubble: Floats
    rejected: Floats  # the network sees plain rubble, but it is in no site
    log_odds: Floats  # that what is built in the cell is rubble
    in_site: NDArray[np.bool_]
    learned: Floats  # what `refit` added to the chance

    @property
    def chance(self) -> Floats:
        """The chance that a building on each cell has collapsed."""
        return _chance(self.log_odds, self.in_site)


def calibrate(cover_map: CoverMap, calibration: Calibration) -> Cover:
    """Turn the network's probabilities into how much of each cell is seen, standing and rubble."""
    probabilities = cover_map.probabilities
    seen = cover_map.seen
    log_odds = rubble_log_odds(rubble_evidence(probabilities, seen), calibration)
    in_site = site_cells(log_odds, seen, cover_map.valid, calibration)
    chance = unlearned = _chance(log_odds, in_site)
    if calibration.learned and probabilities.any():
        shift, *weights = np.array(calibration.learned, np.float32)
        shifts = shift + np.tensordot(weights, cover_map.features, 1)
        likely = in_site & (collapse_chance(log_odds, calibration) >= LIKELY_FROM)
        log_odds += np.maximum(shifts, lowest_shift(calibration))
        in_site = likely | site_cells(log_odds, seen, cover_map.valid, calibration)
        chance = _chance(log_odds, in_site)

    built = cover_map.built
    rubble = built * chance
    rejected = built * (probabilities[RUBBLE] > probabilities[BUILDING]) * ~in_site
    return Cover(seen, built - rubble, rubble, rejected, log_odds, in_site, chance - unlearned)


def lowest_shift(calibration: Calibration) -> float:
    """Return how far labels can lower a cell's log-odds: from a likely site to a possible one."""
    return float(logit(POSSIBLE_FROM) - logit(LIKELY_FROM)) / calibration.site_slope


def site_chances(cover_map: CoverMap, calibration: Calibration) -> Floats:
    """Return the chance of a collapse in each cell of a site, and 0 elsewhere."""
    cover = calibrate(cover_map, calibration)
    return np.asarray(collapse_chance(cover.log_odds, calibration) * cover.in_site)


def _chance(log_odds: Floats, in_site: NDArray[np.bool_]) -> Floats:
    chance = expit(log_odds)
    return np.asarray(np.where(in_site, chance, np.minimum(chance, MOST_OUTSIDE_SITES)))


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

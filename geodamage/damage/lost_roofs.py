"""An image from before the earthquake as evidence: roofs that are gone, and rubble that is old.

The same network reads each image by itself, so season and sensor need not match.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import logit

from geodamage.classes import CELL_M
from geodamage.grid import dilated
from geodamage.inference.cover_map import Cover, CoverMap, read_cover
from geodamage.inference.store import EncodedChunk
from geodamage.models.card import Calibration
from geodamage.models.head import Floats

LARGEST_OFFSET_CELLS = 3
FIT_CELLS = 57  # across the ground that one offset is fitted to; on hills it varies
CLEARLY_BETTER = 1.05  # than leaving the image where it is
FEWEST_FITTED_CELLS = 40  # of roof. A lone house could be moved onto any neighbour
ROOF_FROM = 0.55  # a roof is lost where a cell had this much of one,
GONE_BELOW = 0.3  # and neither it nor a neighbour now has this share of that,
LOST_M2 = 96  # over at least this area
LEAN_CELLS = 1  # by which a roof may still be off, once the images are laid on each other


class Earlier(NamedTuple):
    """Shares of each cell, by the earlier image as it is laid on the later one."""

    roofs: Floats
    lost: Floats  # roof then, and seen to be bare now
    in_site: NDArray[np.bool_]  # it, or a cell beside it, looked like a collapse even then


def compare_with_earlier(
    cover: Cover, before: CoverMap | None, calibration: Calibration
) -> Earlier:
    """Read the earlier cover map beside the later. Where it is blind or absent, it says nothing."""
    if before is None:
        nothing = np.zeros_like(cover.seen)
        return Earlier(nothing, nothing, nothing > 0)
    then = read_cover(before, calibration)
    roofs, in_site = _laid_on(cover, then)
    reach = 2 * LEAN_CELLS + 1
    # A roof may have only leant out of sight, under a cloud or past the image's edge.
    roofs_now = cover.standing + 1 - cover.seen
    least_roof = GONE_BELOW * roofs * (roofs >= ROOF_FROM)
    gone = dilated(roofs_now, reach) < least_roof
    patches, _ = ndimage.label(gone, np.ones((3, 3)))
    houses = gone & (np.bincount(patches.ravel())[patches] * CELL_M**2 >= LOST_M2)
    # The lean that was allowed for took the rim off each lost roof.
    whole = dilated(houses, reach) & (roofs_now < least_roof)
    lost = (roofs - cover.standing - cover.rubble).clip(0) * cover.seen * whole
    return Earlier(roofs, lost, dilated(in_site > 0, reach + 2))


def with_lost_roofs(cover: Cover, earlier: Earlier) -> Cover:
    """Count lost roofs as rubble. Earthen houses fall to the colour of the ground."""
    rubble = cover.rubble + earlier.lost
    lost = earlier.lost > 0
    log_odds = np.where(
        lost, np.maximum(cover.log_odds, logit(rubble.clip(max=0.99))), cover.log_odds
    )
    return cover._replace(rubble=rubble, log_odds=log_odds, in_site=cover.in_site | lost)


def read_with_lost_roofs(chunk: EncodedChunk, calibration: Calibration) -> Cover:
    """Read a chunk's cover, with the roofs that are gone since any earlier image as rubble."""
    cover = read_cover(chunk.cover, calibration)
    return with_lost_roofs(cover, compare_with_earlier(cover, chunk.before, calibration))


def _laid_on(now: Cover, then: Cover) -> tuple[Floats, Floats]:
    """Return the earlier roofs and sites, each cell moved as best fits the ground around it."""
    reach = LARGEST_OFFSET_CELLS
    size = len(now.seen)
    layers = np.stack([then.standing, then.in_site, then.standing + then.rubble])
    padded = np.pad(layers, [(0, 0), (reach, reach), (reach, reach)])
    built = now.standing + now.rubble

    def fit(moved: Floats) -> Floats:
        return np.asarray(ndimage.uniform_filter(built * moved[2], FIT_CELLS, mode="constant"))

    laid = layers
    best = np.maximum(fit(layers) * CLEARLY_BETTER, FEWEST_FITTED_CELLS / FIT_CELLS**2)
    for row, column in product(range(2 * reach + 1), repeat=2):
        moved = padded[:, row : row + size, column : column + size]
        fitted = fit(moved)
        laid = np.where(fitted > best, moved, laid)
        best = np.maximum(fitted, best)
    return laid[0], laid[1]

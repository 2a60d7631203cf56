"""An image from before the earthquake as evidence: roofs that are gone, and rubble that is old.

The same network reads each image by itself, so season and sensor need not match.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from geodamage.classes import CELL_M
from geodamage.cover.cover_map import Cover, CoverMap, read_cover
from geodamage.cover.store import EncodedChunk
from geodamage.imagery.filters import dilated
from geodamage.models.card import CoverCalibration
from geodamage.models.head import Floats

LARGEST_OFFSET_CELLS = 3
FIT_CELLS = 57  # across the ground that one offset is fitted to; on hills it varies
CLEARLY_BETTER = 1.05  # than leaving the image where it is
FEWEST_FITTED_CELLS = 40  # of roof. A lone house could be moved onto any neighbour
LEAN_CELLS = 1  # by which a roof may still be off, once the images are laid on each other


class Earlier(NamedTuple):
    """Shares of each cell, by the earlier image as it is laid on the later one."""

    roofs: Floats
    lost: Floats  # roof then, and seen to be bare now
    debris: Floats  # the most that lay in or beside it


def compare_with_earlier(
    cover: Cover, before: CoverMap | None, calibration: CoverCalibration
) -> Earlier:
    """Read the earlier cover map beside the later. Where it is blind or absent, it says nothing."""
    if before is None:
        return Earlier(*np.zeros((3, *cover.seen.shape), np.float32))
    then = read_cover(before, calibration)
    roofs, debris = _laid_on(cover, then)
    reach = 2 * LEAN_CELLS + 1
    # A roof may have only leant out of sight, under a cloud or past the image's edge.
    roofs_now = cover.standing + 1 - cover.seen
    least_roof = calibration.gone_below * roofs * (roofs >= calibration.roof_from)
    gone = dilated(roofs_now, reach) < least_roof
    patches, _ = ndimage.label(gone, np.ones((3, 3)))
    houses = gone & (np.bincount(patches.ravel())[patches] * CELL_M**2 >= calibration.lost_m2)
    # The lean that was allowed for took the rim off each lost roof.
    whole = dilated(houses, reach) & (roofs_now < least_roof)
    lost = (roofs - cover.standing - cover.rubble).clip(0) * cover.seen * whole
    return Earlier(roofs, lost, dilated(debris, reach + 2))


def with_lost_roofs(cover: Cover, earlier: Earlier) -> Cover:
    """Count lost roofs as rubble. Earthen houses fall to the colour of the ground."""
    rubble = cover.rubble + earlier.lost
    debris = np.maximum(cover.debris, rubble * (earlier.lost > 0))
    return cover._replace(rubble=rubble, debris=debris)


def read_with_lost_roofs(chunk: EncodedChunk, calibration: CoverCalibration) -> Cover:
    """Read a chunk's cover, with the roofs that are gone since any earlier image as rubble."""
    cover = read_cover(chunk.cover, calibration)
    return with_lost_roofs(cover, compare_with_earlier(cover, chunk.before, calibration))


def _laid_on(now: Cover, then: Cover) -> tuple[Floats, Floats]:
    """Return the earlier roofs and debris, each cell moved as best fits the ground around it."""
    reach, size = LARGEST_OFFSET_CELLS, len(now.seen)
    layers = np.stack([then.standing, then.debris, then.standing + then.rubble])
    padded = np.pad(layers, [(0, 0), (reach, reach), (reach, reach)])
    built = now.standing + now.rubble

    def fit(moved: Floats) -> Floats:
        return np.asarray(ndimage.uniform_filter(built * moved[2], FIT_CELLS, mode="constant"))

    laid = layers
    best = np.maximum(fit(layers) * CLEARLY_BETTER, FEWEST_FITTED_CELLS / FIT_CELLS**2)
    for row, column in product(range(2 * reach + 1), repeat=2):
        moved = padded[:, row : row + size, column : column + size]
        fitted = fit(moved)
        laid, best = np.where(fitted > best, moved, laid), np.maximum(fitted, best)
    return laid[0], laid[1]

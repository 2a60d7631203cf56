"""An image from before the earthquake as evidence: roofs that are gone, and rubble that is old.

The same network reads each image by itself, so season and sensor need not match.

Its cover map is moved to fit each window. Where either image is unseen, nothing follows. A roof
that is gone is a possible site, and counts as damaged. Old rubble does not add to a site's chance,
but the site is never dropped. Nothing here lowers a rate or a class.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import logit

from geodamage.classes import CELL_M, LIKELY_FROM, WINDOW_CELLS
from geodamage.damage.calibration import Cover, calibrate, collapse_chance
from geodamage.damage.partitions import Partition
from geodamage.damage.registration import LARGEST_OFFSET_CELLS, best_offset
from geodamage.grid import dilated, whole_windows
from geodamage.inference.cover_raster import CoverMap
from geodamage.models.card import Calibration
from geodamage.models.head import Floats
from geodamage.vectors.layout import Layout

FIT_REACH_CELLS = 14  # around a window, for the ground that its offset is fitted to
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
    then = calibrate(before, calibration)
    roofs, in_site = _laid_on(cover, then, before)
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


def own_cover(part: Partition, calibration: Calibration) -> tuple[shapely.Polygon, Cover]:
    """Return a partition's square and its cover, without the margin. Lost roofs count as rubble."""
    cover = calibrate(part.cover, calibration)
    cover = with_lost_roofs(cover, compare_with_earlier(cover, part.before, calibration))
    own = part.own_span
    return part.own_square, Cover._make(layer[own, own] for layer in cover)


def rubble_on_roofs_m2(
    parts: Iterable[Partition], layout: Layout, calibration: Calibration
) -> Floats:
    """Return the area that went from roof to likely site, and the area that went the other way.

    Ruins do not turn into roofs, so more of the second means that the images were swapped.
    """

    def fallen(first: Cover, second: Cover) -> NDArray[np.bool_]:
        roof = (first.standing >= ROOF_FROM) & ~dilated(first.in_site, 2 * LEAN_CELLS + 1)
        ruin = second.in_site & (collapse_chance(second.log_odds, calibration) >= LIKELY_FROM)
        return np.asarray(roof & ruin)

    cells = np.zeros(2)
    for part in parts:
        if part.before:
            now = calibrate(part.cover, calibration)
            then = calibrate(part.before, calibration)
            cells += fallen(then, now)[part.own].sum(), fallen(now, then)[part.own].sum()
    return np.asarray(cells * CELL_M**2)


def _laid_on(now: Cover, then: Cover, grid: CoverMap) -> tuple[Floats, Floats]:
    """Return the earlier roofs and sites, moved onto the later image window by window.

    On hills the offset varies. Windows are fixed to the CRS, so it does not depend on partitions.
    """
    built_now = now.standing + now.rubble
    built_then = then.standing + then.rubble
    reach = LARGEST_OFFSET_CELLS
    layers = np.stack([then.standing, then.in_site])
    padded = np.pad(layers, [(0, 0), (reach, reach), (reach, reach)])
    for top, left in whole_windows(grid.west, grid.north, grid.size):
        rows, columns = (
            slice(max(start - FIT_REACH_CELLS, 0), start + WINDOW_CELLS + FIT_REACH_CELLS)
            for start in (top, left)
        )
        down, across = best_offset(
            built_now[rows, columns], built_then[rows, columns], FEWEST_FITTED_CELLS
        )
        moved = padded[:, top + reach + down :, left + reach + across :]
        window = np.s_[:, :WINDOW_CELLS, :WINDOW_CELLS]
        layers[:, top:, left:][window] = moved[window]
    return layers[0], layers[1]

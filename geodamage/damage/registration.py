"""Registration: by how much footprints, or an earlier image, must move to lie on the roofs.

Every fit is one cross-correlation of cells. Phase correlation would give only its peak, at any
distance. Here the reach is limited, and a move must clearly beat both its rivals and staying put.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import scipy
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from geodamage.classes import CELL_M
from geodamage.damage.calibration import Cover
from geodamage.errors import InputError
from geodamage.grid import cell_means, rasterize_metres
from geodamage.models.head import Floats
from geodamage.notes import note

# In an oblique or loosely placed image, things sit metres off their roofs, all in one direction.
LARGEST_OFFSET_CELLS = 3
LEAST_GAIN = 1.05  # over not moving
FEWEST_TO_MOVE = 30  # footprints
A_TRACE = 0.15  # with less of a cell or footprint built on, no building shows there
# Footprints traced on other imagery, or on another datum, can all be tens of metres off.
REACH_M = 300
REACH_CELLS = int(REACH_M / CELL_M)
IN_PLACE = REACH_CELLS, REACH_CELLS
DETAIL_CELLS = 7  # the pattern of houses and gaps is matched, and not where the town is densest
AMONG_CELLS = 9  # the width of the ground that is taken to lie around a footprint's cell
ENOUGH_FOOTPRINTS = 5000
# So few can fit somewhere farther off by chance.
FEW_FOOTPRINTS = 100
SHORT_MOVE_CELLS = 10
# In standard deviations of the fits of all shifts.
FAIR_FIT = 4
CLEAR_FIT = 7
# One shift's figure over another's.
AS_GOOD = 0.9
CLEARLY_BETTER = 1.4
MUCH = 0.25  # of the footprints' area


class Verdict(Enum):
    """Whether the footprints lie on their roofs."""

    RIGHT = auto()
    SHIFTED = auto()
    SHIFTED_OR_RAZED = auto()  # they fit roofs elsewhere, but their own may be gone
    WRONG = auto()
    UNKNOWN = auto()  # too few of them, few roofs left, or roofs with no gaps between them


class Match(NamedTuple):
    """Footprints laid on the cover maps. Arrays hold every shift, with none in the middle."""

    fits: Floats
    roofs: Floats  # cells of standing roof among the footprints
    footprints: int  # on seen ground
    drawn: float  # seen cells under a footprint
    bare: float  # those with nothing built on them


DOUBTS = {
    Verdict.WRONG: f"fits the image's roofs nowhere within {REACH_M} m",
    Verdict.SHIFTED_OR_RAZED: "would fit roofs if moved by {:g},{:g}, but may be of a razed place",
}


def best_offset(moving: Floats, fixed: Floats, least_overlap: float = 1) -> tuple[int, int]:
    """Return the few rows and columns by which some cells must move to fit others of that shape.

    Args:
        moving: The share of each cell that is covered, as by footprints.
        fixed: The same for what they should lie on.
        least_overlap: In cells. With less, they are not moved.
    """
    if min(moving.sum(), fixed.sum()) <= least_overlap:
        return 0, 0
    reach = LARGEST_OFFSET_CELLS
    fits = _overlaps(np.pad(fixed, reach), moving).round(2)
    row, column = np.unravel_index(fits.argmax(), fits.shape)
    if fits[row, column] <= max(LEAST_GAIN * fits[reach, reach], least_overlap):
        return 0, 0
    return int(row) - reach, int(column) - reach


def on_their_roofs(
    footprints: gpd.GeoDataFrame,
    name: str,
    shift: tuple[float, float] | None,
    covers: Iterable[tuple[shapely.Polygon, Cover]],
) -> gpd.GeoDataFrame:
    """Move a whole layer of footprints by the user's shift, or else as the image shows it must.

    Left where they are, they would take their neighbours' rubble and lose their own.
    """
    if shift:
        verdict = Verdict.SHIFTED if any(shift) else Verdict.RIGHT
    else:
        verdict, shift = footprint_shift(footprints.geometry, covers)
    if verdict in DOUBTS:
        raise InputError(
            f"{name}: {DOUBTS[verdict].format(*shift)}. Compare it with the image in QGIS, and "
            "give --footprint-shift EAST,NORTH in metres, or 0,0 if it is right."
        )
    if verdict is Verdict.UNKNOWN:
        note(name, "the image cannot confirm that it lies on its roofs. Check that in QGIS.")
    if verdict is not Verdict.SHIFTED:
        return footprints
    east, north = shift
    note(name, f"moved onto its roofs, as by --footprint-shift {east:g},{north:g} (m east, north).")
    return footprints.set_geometry(footprints.translate(east, north))


def footprint_reach_m(shift: tuple[float, float] | None) -> float:
    """Return how far from where it is drawn a footprint may be read, given the user's shift."""
    moved_m = float(np.hypot(*shift)) if shift else REACH_M * 2**0.5
    return moved_m + (LARGEST_OFFSET_CELLS + 1) * CELL_M


def footprint_shift(
    footprints: gpd.GeoSeries, covers: Iterable[tuple[shapely.Polygon, Cover]]
) -> tuple[Verdict, tuple[float, float]]:
    """Judge the footprints by squares of cover. Also return the best move: metres east, north."""
    match = _match(footprints, covers)
    if match.footprints < FEWEST_TO_MOVE or not match.fits.any():
        return Verdict.UNKNOWN, (0, 0)
    row, column = map(int, np.unravel_index(match.fits.argmax(), match.fits.shape))
    move = (REACH_CELLS - column) * CELL_M, (row - REACH_CELLS) * CELL_M
    return _verdict(match, (row, column)), move


def _verdict(match: Match, best: tuple[int, int]) -> Verdict:
    fits = match.fits / match.fits.std()
    in_place = fits[_around(fits, IN_PLACE, LARGEST_OFFSET_CELLS)].max()
    runner_up = fits[~_around(fits, best, LARGEST_OFFSET_CELLS + 1)].max()
    if in_place >= max(FAIR_FIT, AS_GOOD * fits[best]):
        return Verdict.RIGHT
    is_short = _around(fits, IN_PLACE, SHORT_MOVE_CELLS)[best]
    is_clear = fits[best] >= max(CLEAR_FIT, CLEARLY_BETTER * runner_up)
    if is_clear and (is_short or match.footprints >= FEW_FOOTPRINTS):
        # Estates are built alike, so a razed quarter's footprints can fit the next one's roofs.
        gains_roofs = match.roofs[best] > CLEARLY_BETTER * match.roofs[IN_PLACE]
        return Verdict.SHIFTED_OR_RAZED if gains_roofs else Verdict.SHIFTED
    # A poor fit proves nothing, unless they lie on bare ground with roofs standing between them.
    miss_roofs = min(match.bare, match.roofs[IN_PLACE]) > MUCH * match.drawn
    return Verdict.WRONG if in_place < FAIR_FIT and miss_roofs else Verdict.UNKNOWN


def _match(footprints: gpd.GeoSeries, covers: Iterable[tuple[shapely.Polygon, Cover]]) -> Match:
    fits, roofs = np.zeros((2, 2 * REACH_CELLS + 1, 2 * REACH_CELLS + 1), np.float32)
    count = drawn_cells = bare_cells = 0.0
    for square, cover in covers:
        around = square.buffer(REACH_M, join_style="mitre")
        near = footprints.iloc[footprints.sindex.query(around)]
        if near.empty:
            continue
        west, _, east, north = around.bounds
        drawn = cell_means(
            rasterize_metres(near.to_numpy(), west, north, round(east - west)), int(CELL_M)
        )
        built = cover.standing + cover.rubble
        fits += _overlaps(_detail(drawn, np.ones_like(drawn)), _detail(built, cover.seen))
        roofs += _overlaps(ndimage.maximum_filter(drawn, AMONG_CELLS), cover.standing)

        seen = drawn[REACH_CELLS:-REACH_CELLS, REACH_CELLS:-REACH_CELLS] * cover.seen
        drawn_cells += seen.sum()
        bare_cells += seen[built < A_TRACE].sum()
        count += seen.sum() * CELL_M**2 / near.area.mean()
        if count >= ENOUGH_FOOTPRINTS:
            break
    return Match(fits, roofs, round(count), drawn_cells, bare_cells)


def _overlaps(wide: Floats, cells: Floats) -> Floats:
    """Return the sum of their products, for each place of the cells within the wider array."""
    # Named in full, so that only a run that needs it takes the time to import `signal`.
    return np.asarray(scipy.signal.correlate(wide, cells, "valid", "fft"))


def _detail(shares: Floats, seen: Floats) -> Floats:
    """Return each seen cell's share, less the mean of those around it."""
    around, seen_around = (ndimage.uniform_filter(layer, DETAIL_CELLS) for layer in (shares, seen))
    return np.asarray(shares - seen * around / np.maximum(seen_around, 1e-3))


def _around(fits: Floats, shift: tuple[int, int], cells: int) -> NDArray[np.bool_]:
    rows, columns = np.indices(fits.shape)
    return np.asarray(np.maximum(abs(rows - shift[0]), abs(columns - shift[1])) <= cells)

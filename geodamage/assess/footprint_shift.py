"""How far a whole layer of footprints lies from its roofs.

Footprints traced on other imagery, or on another datum, can all be tens of metres off. They would
then take their neighbours' rubble, and lose their own. `buildings` makes up the last few metres.
"""

from collections.abc import Iterable
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage, signal

from geodamage.assess.buildings import LARGEST_OFFSET_CELLS
from geodamage.assess.earlier import compare_with_earlier, with_lost_roofs
from geodamage.classes import CELL_M
from geodamage.cover.cover_map import read_cover
from geodamage.cover.store import EncodedChunk
from geodamage.geometry import burn, cell_means
from geodamage.models.card import CoverCalibration
from geodamage.models.head import Floats

REACH_M = 300
REACH_CELLS = int(REACH_M / CELL_M)
DETAIL_CELLS = 7  # the pattern of houses and gaps is matched, and not where the town is densest
FEWEST_FOOTPRINTS, ENOUGH_FOOTPRINTS = 100, 5000  # fewer fit somewhere by chance
FAIR_FIT, CLEAR_FIT = 4, 7  # in standard deviations of the fits of all shifts
AS_GOOD, CLEARLY_BETTER = 0.9, 1.3  # one fit over another


class Match(NamedTuple):
    """Footprints laid on the cover maps."""

    fits: Floats  # of each shift, from the north-west, with no shift in the middle
    footprints: int  # on seen ground
    drawn: float  # seen cells under a footprint
    roofs: float  # cells of standing roof


def footprint_shift(
    footprints: gpd.GeoSeries, chunks: Iterable[EncodedChunk], calibration: CoverCalibration
) -> tuple[float, float] | None:
    """Return the metres east and north to move footprints by, or None if they fit nowhere.

    They stay where there is too little to judge by: few of them, or few roofs left standing.
    """
    match = _match(footprints, chunks, calibration)
    if match.footprints < FEWEST_FOOTPRINTS or not match.fits.any():
        return 0, 0
    fits = match.fits / match.fits.std()
    row, column = map(int, np.unravel_index(fits.argmax(), fits.shape))
    in_place = fits[_around(fits, REACH_CELLS, REACH_CELLS, LARGEST_OFFSET_CELLS)].max()
    runner_up = fits[~_around(fits, row, column, LARGEST_OFFSET_CELLS + 1)].max()
    if in_place >= max(FAIR_FIT, AS_GOOD * fits.max()):
        return 0, 0
    if fits.max() >= max(CLEAR_FIT, CLEARLY_BETTER * runner_up):
        return (REACH_CELLS - column) * CELL_M, (row - REACH_CELLS) * CELL_M
    return None if match.roofs > match.drawn / 2 else (0, 0)


def _match(
    footprints: gpd.GeoSeries, chunks: Iterable[EncodedChunk], calibration: CoverCalibration
) -> Match:
    fits = np.zeros((2 * REACH_CELLS + 1, 2 * REACH_CELLS + 1), np.float32)
    count, drawn_cells, roof_cells = 0, 0.0, 0.0
    for chunk in chunks:
        around = shapely.box(*chunk.cover.bounds).buffer(REACH_M, join_style="mitre")
        near = footprints.iloc[footprints.sindex.query(around)]
        if near.empty:
            continue
        cover = read_cover(chunk.cover, calibration)
        cover = with_lost_roofs(cover, compare_with_earlier(cover, chunk.before, calibration))
        west, _, east, north = around.bounds
        drawn = cell_means(burn(near.to_numpy(), west, north, round(east - west)), int(CELL_M))
        built = _detail(cover.standing + cover.rubble, cover.seen)
        fits += signal.correlate(_detail(drawn, np.ones_like(drawn)), built, "valid", "fft")

        seen_cells = (drawn[REACH_CELLS:-REACH_CELLS, REACH_CELLS:-REACH_CELLS] * cover.seen).sum()
        count += round(seen_cells * CELL_M**2 / near.area.mean())
        drawn_cells, roof_cells = drawn_cells + seen_cells, roof_cells + cover.standing.sum()
        if count >= ENOUGH_FOOTPRINTS:
            break
    return Match(fits, count, drawn_cells, roof_cells)


def _detail(shares: Floats, seen: Floats) -> Floats:
    """Return each seen cell's share, less the mean of those around it."""
    around, seen_around = (ndimage.uniform_filter(layer, DETAIL_CELLS) for layer in (shares, seen))
    return np.asarray(shares - seen * around / np.maximum(seen_around, 1e-3))


def _around(fits: Floats, row: int, column: int, cells: int) -> NDArray[np.bool_]:
    rows, columns = np.indices(fits.shape)
    return np.asarray(np.maximum(abs(rows - row), abs(columns - column)) <= cells)

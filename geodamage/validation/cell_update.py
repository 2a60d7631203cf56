"""Learning at the level of cells: an update moves each cell's log-odds of rubble.

It moves them by one amount for the scene, and by one that depends on the cell's features. Sites,
buildings and rates all follow, as they are read from those cells. The prior is the model's own
calibration, so few labels move it little.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import scipy
import shapely
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, logit

from geodamage.classes import CELL_M, GRADES, MODERATE_FROM, SEVERE_ABOVE, SLIGHT
from geodamage.damage.buildings import measure_footprints
from geodamage.damage.calibration import NO_CHANCE, calibrate, lowest_shift
from geodamage.damage.lost_roofs import compare_with_earlier, with_lost_roofs
from geodamage.damage.partitions import Partition, partitions
from geodamage.geometry import Shapes
from geodamage.grid import cell_shares
from geodamage.inference.store import Inference
from geodamage.models.card import Calibration
from geodamage.validation.head_update import SLIP, Numbers, two_sided
from geodamage.vectors.layout import Layout

# Standard deviations, in logits.
SHIFT_PRIOR = 0.3
FEATURE_PRIOR = 0.1
FIRST_SHIFTS = np.array([0, -1, 1, -2, 2])  # from the best of which the fit starts
CUTS = np.array([-np.inf, logit(MODERATE_FROM), logit(SEVERE_ABOVE), np.inf])  # between grades


class KeptCover(NamedTuple):
    """A finished map's cover raster, with what it takes to measure it again."""

    inference: Inference
    layout: Layout
    calibration: Calibration


@dataclass(frozen=True)
class Cells:
    """The cells under some examples and tiles, one a row."""

    seen: Numbers
    built: Numbers
    log_odds: Numbers  # of rubble, before any update
    known: Numbers  # the shift by the updates that the model had learned already
    lost: Numbers  # the roof that an earlier image proves gone, which no update takes away
    terms: Numbers  # (cells, 1 + features): 1, and the features less their `centre`
    centre: Numbers  # of the features of all that is built in the scene
    # (examples, cells): the part of a footprint's seen ground that each is. A site or a square is
    # judged as sites are, by its peak alone.
    examples: sparse.csr_array
    by_peak: NDArray[np.bool_]
    tiles: sparse.csr_array  # (tiles, cells): the square metres of each
    calibration: Calibration

    def after(self, cell_update: Numbers) -> Numbers:
        """Return each cell's chance of rubble, as an update would have it."""
        shifts = np.maximum(self.known + self.terms @ cell_update, lowest_shift(self.calibration))
        return np.asarray(expit(self.log_odds + shifts))

    def shares(self, rubble: Numbers) -> Numbers:
        """Return each example's share of rubble, given each cell's."""
        shares = self.examples @ (np.maximum(rubble, self.lost) * self.seen)
        return np.asarray(shares.clip(NO_CHANCE, 1 - NO_CHANCE))

    @property
    def slopes(self) -> Numbers:
        """How fast the log-odds of each example's collapse grow with those of its rubble."""
        return np.where(self.by_peak, self.calibration.site_slope, self.calibration.class_slope)

    def chances(self, shares: Numbers) -> Numbers:
        """Return each example's chance of a collapse, given its share of rubble."""
        bias = self.by_peak * self.calibration.site_bias
        return np.asarray(expit(self.slopes * logit(shares) + bias))

    def rubble_shares(self, cell_update: Numbers) -> Numbers:
        """Return the share of what is built in each tile that is rubble."""
        built_m2 = np.maximum(self.tiles @ self.built, 1e-9)
        return np.asarray(self.tiles @ (self.built * self.after(cell_update)) / built_m2)


def gather_cells(stored: KeptCover, examples: gpd.GeoDataFrame, tiles: Shapes) -> Cells:
    """Read the cells under some examples and tiles, a chunk at a time."""
    shapes = np.concatenate([examples.geometry.to_numpy(), tiles])
    footprint = np.r_[examples.footprint, np.zeros(len(tiles), bool)]
    given = stored.layout.footprints
    outlines = gpd.GeoSeries() if given is None else given.geometry
    layers = []
    features = []
    shares = []
    sums = []
    for part in partitions(stored.inference, stored.layout):
        if not part.cover.probabilities.any():  # no window was run, so it has no features
            continue
        cover = calibrate(part.cover, stored.calibration)
        earlier = compare_with_earlier(cover, part.before, stored.calibration)
        with_lost = with_lost_roofs(cover, earlier)
        offset_m = measure_footprints(outlines, part, with_lost).offset_m
        moved = shapes.copy()
        moved[footprint] = shapely.transform(shapes[footprint], lambda xy, by=offset_m: xy + by)
        under = shares_in_partition(moved, part)
        used = np.unique(under.indices)
        shares.append(under[:, used])
        untaught = calibrate(part.cover, replace(stored.calibration, learned=None))
        built = cover.standing + cover.rubble
        stack = np.stack([cover.seen, built, untaught.log_odds, earlier.lost, part.plots])
        layers.append(stack.reshape(len(stack), -1)[:, used])
        terms = np.concatenate([np.ones_like(stack[:1]), part.cover.features])
        features.append(terms.reshape(len(terms), -1)[:, used])
        sums.append((terms * built * part.own).sum((1, 2), dtype=float))

    seen, built, log_odds, lost, plots = np.concatenate(layers, axis=1, dtype=float)
    under_m2 = sparse.hstack(shares, "csr") * CELL_M**2
    built_cells, *feature_sums = np.sum(sums, axis=0)
    centre = np.array(feature_sums) / max(built_cells, 1)
    of_examples = under_m2[: len(examples)]
    of_tiles = under_m2[len(examples) :]
    seen_m2 = np.maximum(of_examples @ seen, examples.area.to_numpy() / 2)
    terms = np.concatenate(features, axis=1, dtype=float).T
    by_peak = ~examples.footprint.to_numpy(bool)
    parts = sparse.csr_array(of_examples / seen_m2[:, None])
    return Cells(
        seen=seen,
        built=built,
        log_odds=log_odds,
        known=terms @ (stored.calibration.learned or np.zeros(terms.shape[1])),
        lost=lost,
        terms=terms - np.r_[0, centre],
        centre=centre,
        examples=_on_peaks(parts, by_peak, np.maximum(expit(log_odds), lost) * seen),
        by_peak=by_peak,
        tiles=sparse.csr_array(of_tiles * plots),
        calibration=stored.calibration,
    )


def _on_peaks(
    parts: sparse.csr_array, rows: NDArray[np.bool_], rubble: Numbers
) -> sparse.csr_array:
    """Move the whole weight of some rows to their cell with most rubble."""
    if not parts.nnz:
        return parts
    peaks = (parts * rubble).argmax(axis=1)  # by its share, a cell that is only grazed is no peak
    each = parts.tocoo()
    columns = np.where(rows[each.row] & (rubble[each.col] > 0), peaks[each.row], each.col)
    return sparse.csr_array((each.data, (each.row, columns)), parts.shape)


def shares_in_partition(shapes: Shapes, part: Partition) -> sparse.csr_array:
    """Return the share of each of a chunk's own cells that each shape covers."""
    cover_map = part.cover
    parts = shapely.intersection(shapes, shapely.box(*cover_map.bounds))
    inside = np.flatnonzero(shapely.area(parts) > 0)
    shares = cell_shares(parts[inside], cover_map.west, cover_map.north, cover_map.size).tocoo()
    values = shares.data * part.own.ravel()[shares.col]
    return sparse.csr_array(
        (values, (inside[shares.row], shares.col)), (len(shapes), shares.shape[1])
    )


def example_likelihoods(chances: Numbers, collapsed: NDArray[np.bool_]) -> Numbers:
    """Return the chance of each example's label, which may be a slip."""
    return (1 - SLIP) * np.where(collapsed, chances, 1 - chances) + SLIP / 2


def fit_cell_update(
    cells: Cells, collapsed: pd.Series, grades: pd.Series, block_ids: pd.Series
) -> Numbers:
    """Return the likeliest update: the shift, and then a weight for each feature.

    `collapsed` is by the example's number, `grades` by block id, and `block_ids` are the tiles'.
    """
    spreads = np.r_[SHIFT_PRIOR, np.full(len(cells.centre), FEATURE_PRIOR)]
    grades = grades if two_sided(grades != SLIGHT) else grades[:0]
    block = grades.index.get_indexer(block_ids)
    (tile,) = np.nonzero(block >= 0)
    joining = sparse.csr_array((np.ones(len(tile)), (block[tile], tile)), (len(grades), len(block)))
    blocks = joining @ cells.tiles
    truth = grades.map(GRADES.index).to_numpy(int)

    def cost(scaled: Numbers) -> tuple[float, Numbers]:
        cell_update = scaled * spreads
        rubble = cells.after(cell_update)
        of_examples, example_pull = _examples_fit(cells, rubble, collapsed)
        of_blocks, block_pull = _blocks_fit(cells, rubble, blocks, truth)
        free = cells.known + cells.terms @ cell_update >= lowest_shift(cells.calibration)
        slope = ((example_pull + block_pull) * rubble * (1 - rubble) * free) @ cells.terms
        return float(scaled @ scaled) / 2 - of_examples - of_blocks, scaled - slope * spreads

    # Where the model is far off, labels pass for slips, and nothing would lead away from zero.
    starts = np.outer(FIRST_SHIFTS / SHIFT_PRIOR, np.eye(len(spreads))[0])
    start = min(starts, key=lambda scaled: cost(scaled)[0])
    fitted = scipy.optimize.minimize(cost, start, jac=True, method="L-BFGS-B")
    return np.asarray(fitted.x * spreads)


def _examples_fit(cells: Cells, rubble: Numbers, collapsed: pd.Series) -> tuple[float, Numbers]:
    """Return the examples' log-likelihood, and how it grows with each cell's chance."""
    rows = collapsed.index.to_numpy(int)
    said = collapsed.to_numpy(bool)
    shares = cells.shares(rubble)
    chances = cells.chances(shares)
    growth = cells.slopes * chances * (1 - chances) / (shares * (1 - shares))
    likelihoods = example_likelihoods(chances[rows], said)
    by_share = (1 - SLIP) * np.where(said, 1, -1) / likelihoods * growth[rows]
    by_cell = (cells.examples[rows].T @ by_share) * cells.seen * (rubble > cells.lost)
    return float(np.log(likelihoods).sum()), by_cell


def _blocks_fit(
    cells: Cells, rubble: Numbers, blocks: sparse.csr_array, truth: NDArray[np.int64]
) -> tuple[float, Numbers]:
    """The same for graded blocks. The log-odds of a block's rate give its grade, loosely."""
    damaged_m2 = blocks @ (cells.built * rubble + cells.lost) + 1
    standing_m2 = blocks @ (cells.built * (1 - rubble)) + 1
    log_odds = np.log(damaged_m2 / standing_m2)
    slope = cells.calibration.class_slope
    reached = expit(slope * (log_odds - CUTS[truth]))
    passed = expit(slope * (log_odds - CUTS[truth + 1]))
    likelihoods = (1 - SLIP) * (reached - passed) + SLIP / len(GRADES)
    by_log_odds = (1 - SLIP) * (reached * (1 - reached) - passed * (1 - passed)) / likelihoods
    by_rubble = slope * by_log_odds * (1 / damaged_m2 + 1 / standing_m2)
    return float(np.log(likelihoods).sum()), (blocks.T @ by_rubble) * cells.built


def updated_calibration(cells: Cells, cell_update: Numbers) -> Calibration:
    """Return the calibration with an update added to any that it has learned before."""
    weights = np.r_[cell_update[0] - cells.centre @ cell_update[1:], cell_update[1:]]
    weights += cells.calibration.learned or 0
    return replace(cells.calibration, learned=weights.round(5).tolist())

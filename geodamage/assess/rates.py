"""Damage rates: the share of the buildings that has collapsed, and the classes that follow."""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from geodamage.classes import MODERATE_FROM, SEVERE_ABOVE, WINDOW_M
from geodamage.models.head import Floats

COVERED_FROM = 0.5  # of a block's building area, for its footprints to stand for all of it


class Rates(NamedTuple):
    """Each is null where nothing is built."""

    of_blocks: pd.Series
    of_tiles: pd.Series


def by_block(values: pd.DataFrame, block_ids: pd.Series, blocks: pd.DataFrame) -> pd.DataFrame:
    """Add up rows by their block, into one row for each of the blocks."""
    sums = values.groupby(block_ids).sum().reindex(blocks.block_id, fill_value=0)
    return sums.set_axis(blocks.index)


def damage_rates(blocks: gpd.GeoDataFrame, counts: pd.DataFrame, tiles: pd.DataFrame) -> Rates:
    """Return the collapsed share of the footprints where they cover a block, and else of the area.

    `counts` is from `count_on_blocks`. Roofs that are gone since an earlier image are collapsed.
    """
    areas = tiles[["damaged_m2", "building_m2"]].add(tiles.lost_m2, axis=0)
    sums = by_block(areas, tiles.block_id, blocks)
    of_blocks = sums.damaged_m2 / sums.building_m2
    # In the paper, a block that fits in a window is one sample. Our grid cuts it only by chance.
    one_sample = blocks.area <= WINDOW_M**2
    if "buildings" in counts:
        assessed = counts.buildings - counts.unseen_buildings
        covered = (assessed > 0) & (counts.assessed_m2 >= COVERED_FROM * sums.building_m2)
        covered &= ~counts.ruin_without_footprint  # mappers delete the buildings that fell
        of_blocks = of_blocks.mask(covered, counts.damaged_buildings / assessed).astype(float)
        one_sample |= covered  # a tile holds too few buildings for a share of its own

    shared = tiles.block_id.map(of_blocks.where(one_sample).set_axis(blocks.block_id))
    return Rates(of_blocks, shared.astype(float).fillna(areas.damaged_m2 / areas.building_m2))


def grade_chances(rates: ArrayLike, slope: float) -> Floats:
    """Return (rates, 3) chances of each grade, mildest first. A boundary gives even odds.

    >>> grade_chances([0.5], slope=2).round(2).tolist()
    [[0.5, 0.34, 0.16]]
    """
    log_odds = logit(np.asarray(rates).clip(0, 1))[:, None]
    at_least = expit(slope * (log_odds - logit([MODERATE_FROM, SEVERE_ABOVE])))
    return np.asarray(-np.diff(at_least, prepend=1, append=0))


def worse_of(first: Floats, second: Floats) -> Floats:
    """Return (n, 3) chances in which each grade or a worse one is as likely as in either.

    >>> worse_of(np.array([[0.6, 0.0, 0.4]]), np.array([[0.2, 0.7, 0.1]])).round(2).tolist()
    [[0.2, 0.4, 0.4]]
    """
    at_most = np.minimum(first.cumsum(1), second.cumsum(1))
    return np.asarray(np.diff(at_most, prepend=0))

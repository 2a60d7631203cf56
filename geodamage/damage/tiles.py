"""Tiles: the cover in each, its damage rate, the building-area rule, and its class."""

from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from geodamage.classes import (
    BACKGROUND,
    CELL_M,
    GRADES,
    MODERATE_FROM,
    SEVERE_ABOVE,
    TILE_CLASSES,
    WINDOW_CELLS,
    WINDOW_M,
)
from geodamage.damage.calibration import Cover
from geodamage.damage.damage_map import Settings
from geodamage.damage.lost_roofs import Earlier
from geodamage.damage.partitions import Partition
from geodamage.grid import dilated, eroded
from geodamage.inference.windows import overlap_weights
from geodamage.models.folder import Model, cover_of
from geodamage.models.head import Floats

COVERED_FROM = 0.5  # of a block's building area, for its footprints to stand for all of it

BUILT_UP_FROM = 0.4  # a cell is building area above this share of roof and rubble
MISLED_FROM = 0.25  # of what is built in a tile. With more rejected rubble, the head has no say
GAP_CELLS = 5  # built-up ground is closed over gaps narrower than this
VERGE_CELLS = 2  # from a street, as far as what stands across it can fall or lean
BATCH = 2048  # tiles that the head takes at once, so that its memory does not grow with the area
WINDOW = ["window_west", "window_north"]  # the columns that say which window a tile is of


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
        of_blocks = of_blocks.mask(covered, counts.collapsed_buildings / assessed).astype(float)
        one_sample |= covered  # a tile holds too few buildings for a share of its own

    shared = tiles.block_id.map(of_blocks.where(one_sample).set_axis(blocks.block_id))
    return Rates(of_blocks, shared.astype(float).fillna(areas.damaged_m2 / areas.building_m2))


def rubble_shares(tiles: pd.DataFrame) -> pd.Series:
    """Return each tile's own rate, from its pixels alone. The paper uses no other evidence."""
    return tiles.damaged_m2 / tiles.building_m2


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


def measure_tiles(
    part: Partition,
    cover: Cover,
    earlier: Earlier,
    footprints: Floats,
) -> pd.DataFrame:
    """Return a chunk's tiles with the square metres of each kind of cover in them.

    Footprints are given as their share of each cell. Ground that several windows hold is shared
    among them.
    """
    built = cover.standing + cover.rubble
    street = 1 - part.plots
    solid = np.maximum(built, footprints) > BUILT_UP_FROM
    inner = ~dilated(street >= 0.5, 2 * VERGE_CELLS + 1)
    layers = {
        "ground_m2": np.ones_like(cover.seen),
        "seen_m2": cover.seen,
        "standing_m2": cover.standing * part.plots,
        "damaged_m2": cover.rubble * part.plots,
        "building_m2": built * part.plots,
        "rejected_m2": cover.rejected * part.plots,
        "built_up_m2": eroded(dilated(solid, GAP_CELLS), GAP_CELLS) * cover.seen,
        "footprint_m2": footprints,
        "earlier_roof_m2": earlier.roofs * (earlier.roofs > 0.5) * part.plots,
        "lost_m2": earlier.lost * part.plots,
        "street_seen_m2": cover.seen * street,
        "street_built_m2": (built + earlier.lost) * street,
        "inner_built_m2": (solid | (earlier.lost > 0)) & inner,
    }
    tiles = part.tiles
    rows, columns = tiles.windows.T
    weights = tiles.masks * overlap_weights(part.stride) * CELL_M**2
    table = {
        "block_id": pd.array(tiles.block_ids, "str"),
        "window_west": part.cover.west + columns * CELL_M,
        "window_north": part.cover.north - rows * CELL_M,
    }
    for name, layer in layers.items():
        windows = np.lib.stride_tricks.sliding_window_view(layer, (WINDOW_CELLS, WINDOW_CELLS))
        table[name] = np.einsum("tij,tij->t", weights, windows[rows, columns]).astype(float)
    return pd.DataFrame(table | {"geometry": tiles.outlines})


def grade_tiles(
    tiles: gpd.GeoDataFrame, vectors: Floats, rates: pd.Series, model: Model, settings: Settings
) -> gpd.GeoDataFrame:
    """Add each tile's probabilities, class, building share, and whether it is kept and votes.

    The network judges a tile by its head, and by the rate on its cover map. The worse counts.
    """
    batches = np.array_split(vectors, len(vectors) // BATCH + 1)
    widened = (batch.astype(np.float32) for batch in batches)
    answers = np.concatenate([model.head(batch, model.card.dropout) for batch in widened])
    found = pd.DataFrame(answers, tiles.index, model.card.classes)
    chances = found.reindex(columns=TILE_CLASSES, fill_value=0).astype(float)
    if model.card.rate_floor:
        of_head = chances[list(GRADES)].to_numpy() + 1e-12
        graded = of_head.sum(1, keepdims=True)  # the rest is the chance of background
        of_rate = grade_chances(rates.fillna(0), cover_of(model).class_slope)
        misled = (tiles.rejected_m2 > MISLED_FROM * tiles.building_m2).to_numpy()[:, None]
        chances[list(GRADES)] = graded * np.where(
            misled, of_rate, worse_of(of_head / graded, of_rate)
        )
    grades = middle_grade(chances[list(GRADES)].to_numpy())
    damage = np.where(chances[BACKGROUND] > 0.5, BACKGROUND, grades)
    tiles = tiles.assign(damage=damage, **chances.add_prefix("p_"))
    keep = _keep_as_the_paper if settings.rules == "paper" else _keep_built_up
    return keep(tiles, settings.threshold)


def middle_grade(chances: Floats) -> Floats:
    """Return the middle grade by probability: `slight` only where it is likelier than not."""
    running = chances.cumsum(1)
    below_half = (running <= running[:, -1:] / 2).sum(1)
    return np.asarray(np.array(GRADES)[below_half.clip(max=len(GRADES) - 1)])


def _keep_as_the_paper(tiles: gpd.GeoDataFrame, threshold: float) -> gpd.GeoDataFrame:
    footprint_m2 = tiles.footprint_m2 / tiles.ground_m2 * tiles.area
    in_window = footprint_m2.groupby([tiles[name] for name in WINDOW]).transform("sum")
    share = in_window / WINDOW_M**2
    kept = (share > threshold) & (tiles.seen_m2 > 0)
    votes = kept & (tiles.damage != BACKGROUND)
    return tiles.assign(building_share=share, kept=kept, weight=votes.astype(float))


def _keep_built_up(tiles: gpd.GeoDataFrame, threshold: float) -> gpd.GeoDataFrame:
    share = (tiles.built_up_m2 / tiles.seen_m2).fillna(0).clip(upper=1)
    kept = share > threshold
    # Where kept tiles hold under half of a block's buildings, the best covered of the rest join.
    ranked = tiles.assign(share=share).sort_values(["share", "building_m2"], ascending=False)
    by_block = ranked.building_m2.groupby(ranked.block_id)
    needed = by_block.cumsum() - ranked.building_m2 < by_block.transform("sum") / 2
    return tiles.assign(building_share=share, kept=kept, weight=tiles.building_m2 * (kept | needed))

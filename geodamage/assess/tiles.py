"""Tiles: the cover under each, the building-area rule, and the network's class."""

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.assess.earlier import Earlier
from geodamage.assess.settings import Settings
from geodamage.classes import BACKGROUND, CELL_M, GRADES, TILE_CLASSES, WINDOW_CELLS, WINDOW_M
from geodamage.cover.cover_map import Cover
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import overlap_weights
from geodamage.imagery.filters import dilated, eroded
from geodamage.models.card import CoverCalibration
from geodamage.models.folder import Model, without_lean
from geodamage.models.head import Floats

GAP_CELLS = 5  # built-up ground is closed over gaps narrower than this
VERGE_CELLS = 2  # from a street, as far as what stands across it can fall or lean
BATCH = 2048  # tiles that the head takes at once, so that its memory does not grow with the area
WINDOW = ["window_west", "window_north"]  # the columns that say which window a tile is of


def measure_tiles(
    chunk: EncodedChunk,
    cover: Cover,
    earlier: Earlier,
    footprints: Floats,
    calibration: CoverCalibration,
) -> pd.DataFrame:
    """Return a chunk's tiles with the square metres of each kind of cover in them.

    Footprints are given as their share of each cell. Ground that several windows hold is shared
    among them.
    """
    built, street = cover.standing + cover.rubble, 1 - chunk.plots
    solid = np.maximum(built, footprints) > calibration.built_up_from
    inner = ~dilated(street >= 0.5, 2 * VERGE_CELLS + 1)
    layers = {
        "ground_m2": np.ones_like(cover.seen),
        "seen_m2": cover.seen,
        "standing_m2": cover.standing * chunk.plots,
        "rubble_m2": cover.rubble * chunk.plots,
        "built_up_m2": eroded(dilated(solid, GAP_CELLS), GAP_CELLS) * cover.seen,
        "footprint_m2": footprints,
        "earlier_roof_m2": earlier.roofs * (earlier.roofs > 0.5) * chunk.plots,
        "lost_m2": earlier.lost * chunk.plots,
        "street_seen_m2": cover.seen * street,
        "street_built_m2": (built + earlier.lost) * street,
        "inner_built_m2": (solid | (earlier.lost > 0)) & inner,
    }
    tiles = chunk.tiles
    rows, columns = tiles.windows.T
    weights = tiles.masks * overlap_weights(chunk.stride) * CELL_M**2
    table = {
        "block_id": pd.array(tiles.block_ids, "str"),
        "window_west": chunk.cover.west + columns * CELL_M,
        "window_north": chunk.cover.north - rows * CELL_M,
    }
    for name, layer in layers.items():
        windows = np.lib.stride_tricks.sliding_window_view(layer, (WINDOW_CELLS, WINDOW_CELLS))
        table[name] = np.einsum("tij,tij->t", weights, windows[rows, columns]).astype(float)
    return pd.DataFrame(table)


def with_damaged_area(tiles: gpd.GeoDataFrame, rubble_scale: float) -> gpd.GeoDataFrame:
    """Add each tile's building area, and the damaged part of it.

    The classes count buildings, which rubble both overstates (it spreads) and understates (some
    is missed). The scale shifts the damaged share, and leaves the area that was seen as it is.
    """
    building_m2 = tiles.standing_m2 + tiles.rubble_m2
    weighed = tiles.rubble_m2 * rubble_scale
    damaged_share = (weighed / (tiles.standing_m2 + weighed)).fillna(0)
    return tiles.assign(building_m2=building_m2, damaged_m2=building_m2 * damaged_share)


def grade_tiles(
    tiles: gpd.GeoDataFrame, vectors: Floats, model: Model, settings: Settings
) -> gpd.GeoDataFrame:
    """Add each tile's probabilities, class, building share, and whether it is kept and votes."""
    if settings.rules == "paper":  # no rate will raise a class, so the head must not lean mild
        model = without_lean(model)
    batches = np.array_split(vectors, len(vectors) // BATCH + 1)
    widened = (batch.astype(np.float32) for batch in batches)
    answers = np.concatenate([model.head(batch, model.card.dropout) for batch in widened])
    found = pd.DataFrame(answers, tiles.index, model.card.classes)
    chances = found.reindex(columns=TILE_CLASSES, fill_value=0).astype(float)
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

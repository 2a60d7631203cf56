"""Ground that a model never saw, cut into blocks and encoded exactly as `map` would."""

from dataclasses import dataclass, replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from sklearn.metrics import roc_auc_score

from geodamage.assess.accuracy import calibration_error, figures
from geodamage.assess.assessment import assess
from geodamage.assess.blocks import named_blocks, unit_of
from geodamage.assess.settings import Settings
from geodamage.assess.vote import block_chances
from geodamage.classes import GRADES, SLIGHT, WINDOW_PX, grade
from geodamage.cover.encoding import encode_chunk
from geodamage.cover.layout import Layout
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import chunks
from geodamage.cover.worker import job_encoder
from geodamage.imagery.reader import read_pixels
from geodamage.imagery.scenes import open_imagery
from geodamage.layers.wording import DAMAGED, DESTROYED, MEANINGS, fold
from geodamage.models.folder import Model, with_cover
from geodamage.training.data.grounds import Ground, scene_paths, strip

BLOCK_M = 66  # about the median street block, and out of step with the windows
FEWEST_BUILDINGS = 3  # for a block to have a reference class
FOUND_WITHIN_M, EXPLAINED_WITHIN_M = 20, 40


@dataclass(frozen=True)
class LeftOut:
    name: str
    # Its blocks hold the reference: `rate` where buildings were counted, `destroyed` and `marked`.
    layout: Layout
    points: gpd.GeoDataFrame  # graded buildings, with their `meaning`
    chunks: list[EncodedChunk]


def encode_ground(ground: Ground, model: Model, threads: int) -> LeftOut:
    imagery = open_imagery(scene_paths(ground))
    area = strip(ground, imagery)
    squares = []
    for west, south, east, north in shapely.bounds(shapely.get_parts(area)):
        x, y = (
            a.ravel()
            for a in np.meshgrid(np.arange(west, east, BLOCK_M), np.arange(south, north, BLOCK_M))
        )
        squares.append(shapely.box(x, y, x + BLOCK_M, y + BLOCK_M))
    shapes = np.concatenate(squares)
    blocks = named_blocks(
        gpd.GeoDataFrame(geometry=shapes[shapely.contains(area, shapes)], crs=imagery.crs)
    )
    shapes = blocks.geometry.to_numpy()

    labels = gpd.read_file(ground.labels).to_crs(imagery.crs)
    words = labels["damage_gra" if ground.survey == "points" else "damage"]
    points = gpd.GeoDataFrame({"meaning": words.map(fold).map(MEANINGS)}, geometry=labels.centroid)
    points["block"] = unit_of(points.geometry.to_numpy(), shapes)
    hit = points.meaning.isin([DESTROYED, DAMAGED]).groupby(points.block)
    blocks["rate"] = (
        hit.mean()[hit.size() >= FEWEST_BUILDINGS] if ground.survey == "buildings" else np.nan
    )
    blocks["destroyed"] = blocks.index.isin(points.block[points.meaning == DESTROYED])
    near_damage = points[points.meaning.isin([DESTROYED, DAMAGED])].sindex.query(
        shapes, "dwithin", distance=15
    )
    blocks["marked"] = blocks.index.isin(near_damage[0])

    encode = job_encoder(with_cover(model), threads)
    layout = Layout(blocks, blocks.union_all(), imagery.outline)
    work = chunks(layout, WINDOW_PX)
    encoded = [encode_chunk(chunk, read_pixels(imagery, chunk.bounds), encode) for chunk in work]
    return LeftOut(ground.name, layout, points, encoded)


def mapped(ground: LeftOut, model: Model) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    """Return the blocks, with each grade's chance and any `truth`, and the collapses."""
    found = assess(ground.chunks, ground.layout, model, Settings())
    blocks = found.blocks.join(block_chances(found.tiles), on="block_id")
    return blocks.assign(truth=blocks.rate.map(grade, na_action="ignore")), found.collapses


def collapse_scores(ground: LeftOut, collapses: gpd.GeoDataFrame) -> tuple[float, float]:
    """Return the share of destroyed buildings near a patch, and of patch area near any damage."""
    points = ground.points
    destroyed = points[(points.meaning == DESTROYED) & (points.block >= 0)]
    found = np.unique(
        collapses.sindex.query(destroyed.geometry, "dwithin", distance=FOUND_WITHIN_M)[0]
    )
    damage = (
        points[points.meaning.isin([DESTROYED, DAMAGED])].buffer(EXPLAINED_WITHIN_M).union_all()
    )
    explained = collapses.union_all().intersection(damage).area
    return len(found) / len(destroyed), explained / max(collapses.area.sum(), 1)


def _standing(blocks: gpd.GeoDataFrame) -> pd.Series:
    """Find blocks with buildings (the model's, if none were counted) and no damage marked near."""
    built = blocks.rate.notna() if blocks.rate.notna().any() else blocks.building_m2 >= 300
    return built & ~blocks.marked


def false_alarms(blocks: gpd.GeoDataFrame) -> float:
    return float(blocks.damage[_standing(blocks)].isin(GRADES[1:]).mean())


def scores(ground: LeftOut, model: Model) -> dict[str, Any]:
    blocks, collapses = mapped(ground, model)
    built = blocks[blocks.destroyed | _standing(blocks)]
    recall, precision = collapse_scores(ground, collapses)
    found = {
        "built_blocks": len(built),
        "collapse_auroc": roc_auc_score(built.destroyed, built.damaged_m2),
        "own_collapse_auroc": roc_auc_score(built.destroyed, -built[SLIGHT].fillna(1)),
        "false_alarms": false_alarms(blocks),
        "collapse_recall": recall,
        "collapse_precision": precision,
    }
    counted = blocks[blocks.truth.notna()]
    if counted.truth.nunique() > 1:
        agreement, graded = (
            figures(counted.truth, counted.damage),
            counted[counted.damage.isin(GRADES)],
        )
        found |= {name: agreement[name] for name in ("blocks", "kappa", "weighted_kappa")}
        found["auroc"] = roc_auc_score(counted.truth != SLIGHT, counted.damage_rate.fillna(0))
        # A model may borrow its rates. These two are of its own classes alone.
        found["own_auroc"] = roc_auc_score(counted.truth != SLIGHT, -counted[SLIGHT].fillna(1))
        alone = mapped(ground, replace(model, card=replace(model.card, rate_floor=False)))[0]
        found["own_kappa"] = figures(counted.truth, alone.damage[counted.index])["kappa"]
        found["calibration_error"] = calibration_error(
            graded.confidence.to_numpy(), (graded.damage == graded.truth).to_numpy()
        )
    return {
        name: round(float(value), 3) if isinstance(value, float) else value
        for name, value in pd.Series(found, dtype=object).items()
    }

"""Setting a model's few free numbers on ground that it never saw."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from geodamage.assess.assessment import measure
from geodamage.classes import GRADES, SLIGHT
from geodamage.labels.adaptation import ALONG_THE_SCALE, SLIP, grade_rows
from geodamage.models.card import CoverCalibration
from geodamage.models.folder import Model, cover_of
from geodamage.training.left_out import LeftOut, collapse_scores, false_alarms, mapped

RUBBLE_SCALES = (0.5, 0.6, 0.7, 0.85, 1.0, 1.2, 1.4)
PATCH_EDGES, PATCH_AREAS_M2 = (0.3, 0.4, 0.5, 0.6), (40, 60, 90, 130, 180, 250)
SHIFTS = (-0.5, -0.25, 0, 0.25, 0.5, 0.75, 1.0)  # logits, for a model that borrows its rates
MOST_FALSE_ALARMS = 0.03


def calibrate(model: Model, grounds: Sequence[LeftOut]) -> Model:
    """Set what makes a collapse, then the damage rate and classes, then confidence."""
    counted = [ground for ground in grounds if ground.layout.blocks.rate.notna().any()]
    pointed = [ground for ground in grounds if ground.layout.blocks.rate.isna().all()]
    if model.card.cover:
        model = _with_cover(model, _patch_rule(pointed or counted))
        candidates = _rescaled(model, counted)
    else:
        candidates = [_shifted(model, shift) for shift in SHIFTS]

    def merit(candidate: Model) -> tuple[float, float]:
        alarms = max((false_alarms(mapped(ground, candidate)[0]) for ground in pointed), default=0)
        likelihood = sum(_log_likelihood(ground, candidate) for ground in counted)
        return -max(alarms, MOST_FALSE_ALARMS), likelihood

    model = max(candidates, key=merit)
    blocks = pd.concat([_graded(ground, model) for ground in counted])
    # A town worth mapping has about as many damaged blocks as slight ones; these events have fewer.
    weights = 1 / blocks.truth.groupby((blocks.truth == SLIGHT).to_numpy()).transform("size")
    odds = logit(blocks.confidence.clip(1e-3, 1 - 1e-3)).to_numpy()[:, None]
    fitted = LogisticRegression().fit(odds, blocks.damage == blocks.truth, weights / weights.mean())
    confidence = round(float(fitted.coef_[0, 0]), 3), round(float(fitted.intercept_[0]), 3)
    return replace(model, card=replace(model.card, confidence=confidence))


def _with_cover(model: Model, cover: CoverCalibration) -> Model:
    return replace(model, card=replace(model.card, cover=cover))


def _graded(ground: LeftOut, model: Model) -> pd.DataFrame:
    blocks = pd.DataFrame(mapped(ground, model)[0].drop(columns="geometry"))
    return blocks[blocks.truth.notna() & blocks.damage.isin(GRADES)]


def _patch_rule(grounds: Sequence[LeftOut]) -> CoverCalibration:
    """Choose the rule with the best harmonic mean of recall and precision."""

    def f1(cover: CoverCalibration) -> float:
        found = np.array(
            [collapse_scores(g, measure(g.chunks, g.layout, cover).collapses) for g in grounds]
        )
        return float(np.mean(2 * found.prod(1) / (found.sum(1) + 1e-9)))

    rules = product(PATCH_EDGES, PATCH_AREAS_M2)
    return max((CoverCalibration(likely_from=edge, likely_m2=m2) for edge, m2 in rules), key=f1)


def _shifted(model: Model, shift: float) -> Model:
    """Move the head along the damage scale."""
    bias = model.head.bias.copy()
    bias[grade_rows(model)] += ALONG_THE_SCALE * shift
    return replace(model, head=replace(model.head, bias=bias))


def _rescaled(model: Model, counted: Sequence[LeftOut]) -> list[Model]:
    """Return the model with each weight of rubble against standing roof in a damage rate.

    The head is moved along the damage scale to match, so that classes keep agreeing with rates.
    """
    cover = cover_of(model)
    measured = [measure(g.chunks, g.layout, replace(cover, rubble_scale=1)) for g in counted]
    tiles = pd.concat([found.tiles[["damaged_m2", "building_m2"]] for found in measured])
    vectors = np.concatenate([found.vectors for found in measured])
    rate = tiles.damaged_m2 / tiles.building_m2
    telling = (rate.between(0.3, 0.85) & (tiles.building_m2 > 200)).to_numpy()
    lean = model.head.logits(vectors[telling])[:, grade_rows(model)] @ ALONG_THE_SCALE / 2
    slope = np.polyfit(logit(rate[telling]), lean, 1)[0]
    return [
        _with_cover(_shifted(model, slope * np.log(scale)), replace(cover, rubble_scale=scale))
        for scale in RUBBLE_SCALES
    ]


def _log_likelihood(ground: LeftOut, model: Model) -> float:
    """Allow for reference classes that no picture supports, as where houses were swept away."""
    blocks = _graded(ground, model)
    chances = blocks[list(GRADES)].to_numpy()
    right = chances[np.arange(len(blocks)), blocks.truth.map(GRADES.index).to_numpy(int)]
    return float(np.log((1 - SLIP) * right + SLIP / len(GRADES)).sum())

"""Refitting: nudge a model by graded blocks, if that helps on the ones left out of the fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from geodamage.assess.accuracy import figures
from geodamage.assess.assessment import Assessment, Measurements, grade
from geodamage.assess.settings import Settings
from geodamage.assess.vote import block_chances
from geodamage.classes import GRADES
from geodamage.labels.adaptation import (
    SLIP,
    Evidence,
    Priors,
    enough,
    fit_nudge,
    nudged,
    scene_evidence,
    worth_labelling,
)
from geodamage.labels.learned import with_learned
from geodamage.models.folder import Model

MOST_FOLDS = 20
SUGGESTIONS = 10


@dataclass(frozen=True)
class Learned:
    """A refitted model, and the map as it grades it."""

    model: Model
    assessment: Assessment
    helps: bool  # False where the labels were too few, one-sided, or of no help
    labels: int  # that could be used
    before: dict[str, Any] | None  # on the labelled blocks, none by a fit that saw it
    after: dict[str, Any] | None
    label_next: list[str]


def learn(
    measured: Measurements, model: Model, settings: Settings, labels: pd.Series, image: str
) -> Learned:
    """Learn from classes by block id, given for the named image.

    Only a grade for a block that the model graded too can teach it.
    """
    assessment = grade(measured, model, settings)
    evidence = scene_evidence(assessment.tiles, measured.vectors, model)
    first = _verdicts(assessment)
    grades = labels[labels.isin(GRADES) & labels.index.isin(first.index[first.damage.isin(GRADES)])]
    tried = (
        _cross_validate(measured, model, settings, evidence, grades) if enough(grades) else first
    )
    helps = _log_likelihood(tried, grades) > _log_likelihood(first, grades)

    fresh = grades.drop(model.card.learned_blocks, errors="ignore")
    before, after = (
        figures(fresh, verdicts.damage[fresh.index]) if len(fresh) else None
        for verdicts in (first, tried)
    )
    record = {"refit": {"image": image, "labels": len(grades) if helps else 0}}
    card = replace(model.card, training=model.card.training | record)
    if helps:
        model = nudged(model, evidence, fit_nudge(evidence, grades, Priors()))
        assessment = grade(measured, model, settings)
        card = replace(
            with_learned(card, measured.blocks[measured.blocks.block_id.isin(grades.index)]),
            name=f"{card.name} refitted",
            accuracy={"cross_validated": after},
        )
    blocks = assessment.blocks.set_index("block_id").drop(labels.index, errors="ignore")
    label_next = worth_labelling(evidence, blocks.entropy.dropna(), SUGGESTIONS)
    model = replace(model, card=card)
    return Learned(model, assessment, helps, len(grades), before, after, label_next)


def _verdicts(assessment: Assessment) -> pd.DataFrame:
    """Return each block's `damage` and its chance of each grade, by its id."""
    classes = assessment.blocks.set_index("block_id")[["damage"]]
    return classes.join(block_chances(assessment.tiles))


def _cross_validate(
    measured: Measurements, model: Model, settings: Settings, evidence: Evidence, grades: pd.Series
) -> pd.DataFrame:
    """Return the verdict on each labelled block by a model that was not fitted to it."""
    in_order = grades.sort_values(kind="stable")
    verdicts = []
    for _, held in in_order.groupby(np.arange(len(grades)) % MOST_FOLDS):
        fitted = nudged(model, evidence, fit_nudge(evidence, grades.drop(held.index), Priors()))
        verdicts.append(_verdicts(grade(measured.of_blocks(held.index), fitted, settings)))
    return pd.concat(verdicts)


def _log_likelihood(verdicts: pd.DataFrame, grades: pd.Series) -> float:
    chances = verdicts.loc[grades.index, list(GRADES)].to_numpy()
    right = chances[np.arange(len(grades)), grades.map(GRADES.index).to_numpy(int)]
    # Under the paper's rules a nudge can leave a block with no voting tile, and so no chances.
    return float(np.log((1 - SLIP) * np.nan_to_num(right) + SLIP / len(GRADES)).sum())

"""Refitting: adapt a model to labels, if that helps on the ones left out of the fit."""

import math
from dataclasses import dataclass, replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.assess.accuracy import figures
from geodamage.assess.assessment import Assessment, Measurements, grade, measure
from geodamage.assess.blocks import unit_of
from geodamage.assess.settings import Settings
from geodamage.assess.tiles import with_damaged_area
from geodamage.classes import GRADES
from geodamage.cover.stored import StoredCover
from geodamage.labels.adaptation import (
    Evidence,
    Numbers,
    fit_nudge,
    following,
    nudged,
    scene_evidence,
    worth_labelling,
)
from geodamage.labels.cells import Cells, example_likelihoods, fit_lesson, gather_cells, taught
from geodamage.labels.learned import with_learned_blocks, with_learned_ground
from geodamage.models.folder import Model

FOLDS = 10
LEAST_GAIN = math.log(5)  # the labels must be five times as likely. Less is often chance
# A block's label is judged by its class on the map, as the head's chances know nothing of a class
# that the rate has raised. Such labels are noisy, so no one block can make a clear gain.
LABEL_CHANCES = np.array([0.5, 0.3, 0.2])  # that it is that class, the next, or further off
SUGGESTIONS = 10
BLOCK_SCORES = ("overall_accuracy", "kappa")
ENOUGH_SEEN = 0.5  # of an example


@dataclass(frozen=True)
class Scores:
    """How a model does on the labels. None where there are none of the kind."""

    blocks: dict[str, Any] | None
    example_f1: float | None
    log_likelihood: float
    example_f2: float = 0  # weighs a missed collapse as four false alarms

    def betters(self, other: "Scores") -> bool:
        """Say whether no score fell, and the gain is clear or lies in missing fewer collapses."""
        fell = any(ours < theirs for ours, theirs in zip(self._all, other._all, strict=True))
        needed = 0 if self.example_f2 > other.example_f2 else LEAST_GAIN
        return not fell and self.log_likelihood > other.log_likelihood + needed

    @property
    def _all(self) -> list[float]:
        of_blocks = [(self.blocks or {}).get(name) for name in BLOCK_SCORES]
        return [score or 0 for score in (self.example_f1, self.example_f2, *of_blocks)]


@dataclass(frozen=True)
class Learned:
    """A refitted model, and the map as it grades it."""

    model: Model
    assessment: Assessment
    helps: bool  # False where the labels were too few, one-sided, or of no help
    blocks: int  # that could be used
    examples: int
    before: Scores
    after: Scores  # none by a fit that saw it
    label_next: list[str]


@dataclass(frozen=True)
class _Teaching:
    """A scene with its labels, from which fits are made quickly."""

    model: Model
    settings: Settings
    evidence: Evidence
    labelled: Measurements  # as much as it takes to grade the labelled blocks
    grades: pd.Series  # by block id
    collapsed: pd.Series  # by the example's number
    blocks_of_examples: pd.Series
    cells: Cells | None  # under the examples, and the tiles of `labelled`

    def lesson(self, collapsed: pd.Series, grades: pd.Series) -> Numbers | None:
        if self.cells is None:
            return None
        return fit_lesson(self.cells, collapsed, grades, self.labelled.tiles.block_id)

    def head(self, lesson: Numbers | None, grades: pd.Series) -> Model:
        """Return the model with a head that follows a lesson, and then the graded blocks."""
        start = following(self.evidence, 0 if lesson is None else lesson[0])
        return nudged(self.model, self.evidence, fit_nudge(self.evidence, grades, start))

    def verdicts(self, lesson: Numbers | None, model: Model, block_ids: pd.Index) -> pd.Series:
        """Return each block's class, by its id."""
        measured = self.labelled
        if self.cells is not None and lesson is not None:
            tiles = measured.tiles
            rubble_m2 = tiles.building_m2 * self.cells.rubble_shares(lesson)
            tiles = tiles.assign(rubble_m2=rubble_m2, standing_m2=tiles.building_m2 - rubble_m2)
            tiles = with_damaged_area(tiles, self.cells.calibration.rubble_scale)
            measured = replace(measured, tiles=tiles)
        graded = grade(measured.of_blocks(block_ids), model, self.settings)
        return graded.blocks.set_index("block_id").damage

    def chances(self, lesson: Numbers | None) -> pd.Series:
        """Return each example's chance of a collapse."""
        if self.cells is None:
            return pd.Series(dtype=float)
        lesson = np.zeros(self.cells.terms.shape[1]) if lesson is None else lesson
        return pd.Series(self.cells.chances(lesson))[self.collapsed.index]


def learn(
    measured: Measurements,
    stored: StoredCover | None,
    model: Model,
    settings: Settings,
    labels: pd.Series,
    examples: gpd.GeoDataFrame,
    image: str,
) -> Learned:
    """Learn from classes by block id and from examples, given for the named image.

    The cells learn from both, and the head follows them. Without `stored` cover maps, or where
    that does not help, the head alone learns from the blocks.
    """
    assessment = grade(measured, model, settings)
    teaching = _teaching(measured, stored, assessment, model, settings, labels, examples)
    before = _as_mapped(teaching)
    after, with_cells = _best_way(teaching, before)
    helps = after.betters(before)
    grades = teaching.grades
    used = examples.loc[teaching.collapsed.index] if with_cells else examples[:0]

    record = {"refit": {"image": image, "labels": len(grades) + len(used) if helps else 0}}
    card = replace(model.card, training=model.card.training | record)
    if helps:
        lesson = teaching.lesson(teaching.collapsed, grades) if with_cells else None
        model = teaching.head(lesson, grades)
        if stored and teaching.cells is not None and lesson is not None:
            calibration = taught(teaching.cells, lesson)
            card = replace(card, cover=calibration)
            measured = measure(stored.chunks(), stored.layout, calibration)
        assessment = grade(measured, model, settings)
        blocks = measured.blocks
        ground = pd.concat([blocks[blocks.block_id.isin(grades.index)], used])
        card = replace(
            with_learned_blocks(with_learned_ground(card, ground), blocks),
            name=f"{card.name} refitted",
            accuracy={"cross_validated": after.blocks, "example_f1": after.example_f1},
        )
    unlabelled = assessment.blocks.set_index("block_id").drop(labels.index, errors="ignore")
    return Learned(
        model=replace(model, card=card),
        assessment=assessment,
        helps=helps,
        blocks=len(grades),
        examples=len(teaching.collapsed),
        before=before,
        after=after,
        label_next=worth_labelling(teaching.evidence, unlabelled.entropy.dropna(), SUGGESTIONS),
    )


def _teaching(
    measured: Measurements,
    stored: StoredCover | None,
    assessment: Assessment,
    model: Model,
    settings: Settings,
    labels: pd.Series,
    examples: gpd.GeoDataFrame,
) -> _Teaching:
    """Only a grade for a block that the model graded too, or an example that it saw, can teach."""
    blocks = assessment.blocks
    graded = blocks.block_id[blocks.damage.isin(GRADES)]
    grades = labels[labels.isin(GRADES) & labels.index.isin(graded)]
    labelled = measured.of_blocks(grades.index)
    cells, seen = None, examples[:0]
    if stored:
        cells = gather_cells(stored, examples, labelled.tiles.geometry.to_numpy())
        seen = examples[cells.examples @ cells.cover.seen >= ENOUGH_SEEN]
    block = unit_of(seen.geometry.to_numpy(), blocks.geometry.to_numpy())
    its_block = pd.Series(blocks.block_id.array.take(block, allow_fill=True), seen.index)
    evidence = scene_evidence(assessment.tiles, measured.vectors.astype(np.float32), model)
    return _Teaching(model, settings, evidence, labelled, grades, seen.collapsed, its_block, cells)


def _as_mapped(teaching: _Teaching) -> Scores:
    """Score the model as it is."""
    block_ids = teaching.grades.index
    verdicts = [teaching.verdicts(None, teaching.model, block_ids)] if len(block_ids) else []
    return _scores(teaching, verdicts, teaching.chances(None))


def _best_way(teaching: _Teaching, before: Scores) -> tuple[Scores, bool]:
    """Return the scores of a refit, and whether its cells learn too, or only its head."""
    with_cells = _cross_validate(teaching, with_cells=True)
    if with_cells.betters(before) or teaching.cells is None or teaching.grades.empty:
        return with_cells, True
    head_alone = _cross_validate(teaching, with_cells=False)
    return (head_alone, False) if head_alone.betters(before) else (with_cells, True)


def _cross_validate(teaching: _Teaching, with_cells: bool) -> Scores:
    """Score each label by a model that was not fitted to it."""
    grades, collapsed = teaching.grades, teaching.collapsed
    block_folds = _folds(grades)
    # A block's class can have been counted from its examples, so they are left out with it.
    example_folds = teaching.blocks_of_examples.map(block_folds).fillna(_folds(collapsed))
    verdicts = []
    chances = teaching.chances(None)
    for fold in sorted({*block_folds, *example_folds}):
        held = example_folds == fold
        shown = grades[block_folds != fold]
        lesson = teaching.lesson(collapsed[~held], shown) if with_cells else None
        chances = chances.mask(held, teaching.chances(lesson))
        if len(held_blocks := grades.index[block_folds == fold]):
            verdicts.append(teaching.verdicts(lesson, teaching.head(lesson, shown), held_blocks))
    return _scores(teaching, verdicts, chances)


def _folds(labels: pd.Series) -> pd.Series:
    """Deal labels into folds, so that each has its share of every kind."""
    in_order = labels.sort_values(kind="stable")
    return pd.Series(np.arange(len(labels)) % FOLDS, in_order.index)[labels.index]


def _scores(teaching: _Teaching, verdicts: list[pd.Series], chances: pd.Series) -> Scores:
    of_blocks = f1 = f2 = None
    likelihoods: list[float] = []
    if verdicts:
        grades = teaching.grades
        said = pd.concat(verdicts).loc[grades.index]
        likelihoods.extend(LABEL_CHANCES[_classes_apart(said, grades)])
        fresh = grades.drop(teaching.model.card.learned_blocks, errors="ignore")
        of_blocks = figures(fresh, said[fresh.index]) if len(fresh) else None
    if teaching.cells is not None and len(chances):
        collapsed = teaching.collapsed.to_numpy(bool)
        likelihoods.extend(example_likelihoods(chances.to_numpy(), collapsed))
        marked = chances.to_numpy() >= teaching.cells.calibration.possibly_collapsed_from
        f1, f2 = (_f_score(marked, collapsed, beta) for beta in (1, 2))
    return Scores(of_blocks, f1, float(np.log(likelihoods).sum()), f2 or 0)


def _classes_apart(said: pd.Series, grades: pd.Series) -> np.ndarray:
    """Under the paper's rules a nudge can leave a block with no grade, which is the furthest."""
    places = {name: place for place, name in enumerate(GRADES)}
    apart = (said.map(places) - grades.map(places)).abs()
    return np.asarray(apart.fillna(len(GRADES) - 1), int)


def _f_score(marked: np.ndarray, collapsed: np.ndarray, beta: int) -> float | None:
    either = marked.sum() + beta**2 * collapsed.sum()
    return round(float((1 + beta**2) * (marked & collapsed).sum() / either), 4) if either else None

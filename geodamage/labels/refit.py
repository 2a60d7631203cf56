"""Refitting: adapt a model to labels, if that helps on the ones left out of the fit."""

from dataclasses import dataclass, replace

import geopandas as gpd
import pandas as pd

from geodamage.assess.assessment import Assessment, Measurements, grade, measure
from geodamage.assess.settings import Settings
from geodamage.cover.stored import StoredCover
from geodamage.labels.adaptation import (
    worth_labelling,
)
from geodamage.labels.cells import taught_calibration
from geodamage.labels.cross_validation import Scores, cross_validate, scores_as_mapped
from geodamage.labels.labelled_scene import LabelledScene, labelled_scene
from geodamage.labels.learned import with_learned_blocks, with_learned_ground
from geodamage.models.card import Card
from geodamage.models.folder import Model

SUGGESTIONS = 10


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
    scene = labelled_scene(measured, stored, assessment, model, settings, labels, examples)
    before = scores_as_mapped(scene)
    after, with_cells = _best_way(scene, before)
    helps, taught_count = after.betters(before), 0

    if helps:
        lesson = scene.lesson(scene.collapsed, scene.grades) if with_cells else None
        model = scene.head(lesson, scene.grades)
        if stored and scene.cells is not None and lesson is not None:
            calibration = taught_calibration(scene.cells, lesson)
            model = replace(model, card=replace(model.card, cover=calibration))
            measured = measure(stored.chunks(), stored.layout, calibration)
        assessment = grade(measured, model, settings)
        blocks = measured.blocks
        taught_examples = examples.loc[scene.collapsed.index] if with_cells else examples[:0]
        taught = pd.concat([blocks[blocks.block_id.isin(scene.grades.index)], taught_examples])
        model = replace(model, card=_refitted_card(model.card, taught, blocks, after))
        taught_count = len(taught)

    training = model.card.training | {"refit": {"image": image, "labels": taught_count}}
    unlabelled = assessment.blocks.set_index("block_id").drop(labels.index, errors="ignore")
    return Learned(
        model=replace(model, card=replace(model.card, training=training)),
        assessment=assessment,
        helps=helps,
        blocks=len(scene.grades),
        examples=len(scene.collapsed),
        before=before,
        after=after,
        label_next=worth_labelling(scene.evidence, unlabelled.entropy.dropna(), SUGGESTIONS),
    )


def _best_way(scene: LabelledScene, before: Scores) -> tuple[Scores, bool]:
    """Return the scores of a refit, and whether its cells learn too, or only its head."""
    with_cells = cross_validate(scene, with_cells=True)
    if with_cells.betters(before) or scene.cells is None or scene.grades.empty:
        return with_cells, True
    head_alone = cross_validate(scene, with_cells=False)
    return (head_alone, False) if head_alone.betters(before) else (with_cells, True)


def _refitted_card(
    card: Card, taught: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, scores: Scores
) -> Card:
    """Record the ground that was taught, which no reference may then score, and the scores."""
    return replace(
        with_learned_blocks(with_learned_ground(card, taught), blocks),
        name=f"{card.name} refitted",
        accuracy={"cross_validated": scores.blocks, "example_f1": scores.example_f1},
    )

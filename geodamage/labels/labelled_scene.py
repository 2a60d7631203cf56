"""A scene with its labels, from which the many fits of a refit are made quickly."""

from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.assess.assessment import Assessment, Measurements, grade
from geodamage.assess.blocks import unit_of
from geodamage.assess.settings import Settings
from geodamage.classes import GRADES
from geodamage.cover.stored import StoredCover
from geodamage.labels.adaptation import (
    Evidence,
    Numbers,
    fit_nudge,
    nudge_for_shift,
    nudged,
    scene_evidence,
)
from geodamage.labels.cells import Cells, fit_lesson, gather_cells
from geodamage.models.folder import Model

ENOUGH_SEEN = 0.5  # of an example


@dataclass(frozen=True)
class LabelledScene:
    """The labels that can teach, and what the model measured under them.

    A lesson of None leaves the cells as they are.
    """

    model: Model
    settings: Settings
    evidence: Evidence
    labelled: Measurements  # as much as it takes to grade the labelled blocks
    grades: pd.Series  # by block id
    collapsed: pd.Series  # by the example's number
    blocks_of_examples: pd.Series
    cells: Cells | None  # under the examples, and the tiles of `labelled`

    def lesson(self, collapsed: pd.Series, grades: pd.Series) -> Numbers | None:
        """Return the lesson that some of the labels give the cells, if those can learn."""
        if self.cells is None:
            return None
        return fit_lesson(self.cells, collapsed, grades, self.labelled.tiles.block_id)

    def head(self, lesson: Numbers | None, grades: pd.Series) -> Model:
        """Return the model with a head that follows a lesson, and then the graded blocks."""
        start = nudge_for_shift(self.evidence, 0 if lesson is None else lesson[0])
        return nudged(self.model, self.evidence, fit_nudge(self.evidence, grades, start))

    def classes(self, lesson: Numbers | None, model: Model, block_ids: pd.Index) -> pd.Series:
        """Return each block's class, by its id."""
        measured = self.labelled
        if self.cells is not None and lesson is not None:
            damaged_m2 = measured.tiles.building_m2 * self.cells.rubble_shares(lesson)
            measured = replace(measured, tiles=measured.tiles.assign(damaged_m2=damaged_m2))
        graded = grade(measured.of_blocks(block_ids), model, self.settings)
        return graded.blocks.set_index("block_id").damage

    def chances(self, lesson: Numbers | None) -> pd.Series:
        """Return each example's chance of a collapse."""
        if self.cells is None:
            return pd.Series(dtype=float)
        lesson = np.zeros(self.cells.terms.shape[1]) if lesson is None else lesson
        return pd.Series(self.cells.chances(lesson))[self.collapsed.index]


def labelled_scene(
    measured: Measurements,
    stored: StoredCover | None,
    assessment: Assessment,
    model: Model,
    settings: Settings,
    labels: pd.Series,
    examples: gpd.GeoDataFrame,
) -> LabelledScene:
    """Only a grade for a block that the model graded too, or an example that it saw, can teach."""
    blocks = assessment.blocks
    graded = blocks.block_id[blocks.damage.isin(GRADES)]
    grades = labels[labels.isin(GRADES) & labels.index.isin(graded)]
    labelled = measured.of_blocks(grades.index)
    cells, seen = None, examples[:0]
    if stored:
        cells = gather_cells(stored, examples, labelled.tiles.geometry.to_numpy())
        seen = examples[cells.examples @ cells.seen >= ENOUGH_SEEN]
    block = unit_of(seen.geometry.to_numpy(), blocks.geometry.to_numpy())
    its_block = pd.Series(blocks.block_id.array.take(block, allow_fill=True), seen.index)
    evidence = scene_evidence(assessment.tiles, measured.vectors.astype(np.float32), model)
    return LabelledScene(
        model, settings, evidence, labelled, grades, seen.collapsed, its_block, cells
    )

"""Scoring a refit on its own labels, each by a fit that did not see it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from geodamage.assess.accuracy import figures
from geodamage.classes import GRADES, POSSIBLY_COLLAPSED_FROM
from geodamage.labels.cells import example_likelihoods
from geodamage.labels.labelled_scene import LabelledScene

FOLDS = 10
LEAST_GAIN = math.log(5)  # the labels must be five times as likely. Less is often chance
# A block's label is judged by its class on the map, as the head's chances know nothing of a class
# that the rate has raised. Such labels are noisy, so no one block can make a clear gain.
LABEL_CHANCES = np.array([0.5, 0.3, 0.2])  # that it is that class, the next, or further off
BLOCK_SCORES = ("overall_accuracy", "kappa")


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


def scores_as_mapped(scene: LabelledScene) -> Scores:
    """Score the model as it is."""
    block_ids = scene.grades.index
    classes = [scene.classes(None, scene.model, block_ids)] if len(block_ids) else []
    return _scores(scene, classes, scene.chances(None))


def cross_validate(scene: LabelledScene, with_cells: bool) -> Scores:
    """Score each label by a model that was not fitted to it."""
    grades, collapsed = scene.grades, scene.collapsed
    block_folds = _folds(grades)
    # A block's class can have been counted from its examples, so they are left out with it.
    example_folds = scene.blocks_of_examples.map(block_folds).fillna(_folds(collapsed))
    classes = []
    chances = scene.chances(None)
    for fold in sorted({*block_folds, *example_folds}):
        held = example_folds == fold
        shown = grades[block_folds != fold]
        lesson = scene.lesson(collapsed[~held], shown) if with_cells else None
        chances = chances.mask(held, scene.chances(lesson))
        if len(held_blocks := grades.index[block_folds == fold]):
            classes.append(scene.classes(lesson, scene.head(lesson, shown), held_blocks))
    return _scores(scene, classes, chances)


def _folds(labels: pd.Series) -> pd.Series:
    """Deal labels into folds, so that each has its share of every kind."""
    in_order = labels.sort_values(kind="stable")
    return pd.Series(np.arange(len(labels)) % FOLDS, in_order.index)[labels.index]


def _scores(scene: LabelledScene, classes: list[pd.Series], chances: pd.Series) -> Scores:
    of_blocks = f1 = f2 = None
    likelihoods: list[float] = []
    if classes:
        grades = scene.grades
        said = pd.concat(classes).loc[grades.index]
        likelihoods.extend(LABEL_CHANCES[_classes_apart(said, grades)])
        fresh = grades.drop(scene.model.card.learned_blocks, errors="ignore")
        of_blocks = figures(fresh, said[fresh.index]) if len(fresh) else None
    if scene.cells is not None and len(chances):
        collapsed = scene.collapsed.to_numpy(bool)
        likelihoods.extend(example_likelihoods(chances.to_numpy(), collapsed))
        marked = chances.to_numpy() >= POSSIBLY_COLLAPSED_FROM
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

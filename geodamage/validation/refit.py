"""Refitting: update a model from labels, if that helps on the labels left out of the fit.

The result is used only if no score fell, and the labels have become clearly likelier. Failing that,
the head alone is tried. With only false sites or standing buildings, the likely sites that were
left stand for the other side, so that what resembles the false ones is lowered most.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.classes import (
    COLLAPSED,
    CONFIRMED,
    FALSE,
    GRADES,
    LIKELY,
    POSSIBLE_FROM,
    POSSIBLY_COLLAPSED_FROM,
    STANDING,
)
from geodamage.damage.assessment import Assessment, Measurements, grade, measure
from geodamage.damage.buildings import guarded
from geodamage.damage.damage_map import About, DamageMap, Settings
from geodamage.geometry import as_areas, containing_polygon
from geodamage.labels.log import Log, last_words, outline_ids
from geodamage.labels.subjects import BLOCK, BUILDING, ROAD
from geodamage.labels.surveys import HOUSE_RADIUS_M
from geodamage.models.card import Card
from geodamage.models.folder import Model
from geodamage.validation.accuracy import figures
from geodamage.validation.cell_update import (
    Cells,
    KeptCover,
    example_likelihoods,
    fit_cell_update,
    gather_cells,
    updated_calibration,
)
from geodamage.validation.head_update import (
    FEWEST_LABELS,
    Evidence,
    Numbers,
    fit_head_update,
    head_update_for_shift,
    scene_evidence,
    two_sided,
    updated_head,
    worth_labelling,
)
from geodamage.validation.learned_ground import with_learned_blocks, with_learned_ground
from geodamage.vectors.vocabulary import DESTROYED, INTACT

# A building that is only damaged can look like either, so it teaches nothing.
HAS_COLLAPSED = {COLLAPSED: 1, CONFIRMED: 1, DESTROYED: 1, STANDING: 0, FALSE: 0, INTACT: 0}

ENOUGH_SEEN = 0.5  # of an example

FOLDS = 10
LEAST_GAIN = math.log(5)  # the labels must be five times as likely. Less is often chance
# A block's label is judged by its class on the map, as the head's chances know nothing of a class
# that the rate has raised. Such labels are noisy, so no one block can make a clear gain.
LABEL_CHANCES = np.array([0.5, 0.3, 0.2])  # that it is that class, the next, or further off
BLOCK_SCORES = ("overall_accuracy", "kappa")

SUGGESTIONS = 10


def training_examples(results: DamageMap, log: Log) -> gpd.GeoDataFrame:
    """Return what was said of this image's buildings, sites and squares, where all agree.

    Each outline has `collapsed`, and says whether it is a `footprint`, which may sit off its roof.
    """
    labels = log.labels[~log.labels.subject.isin([BLOCK.name, ROAD.name])]
    grounds = gpd.GeoSeries(as_areas(labels.geometry.to_numpy()), labels.index)
    labels = labels[~log.images.has_changed(grounds, labels.image_id, results.about.image_id)]
    labels = last_words(labels)
    said = gpd.GeoDataFrame(
        {
            "collapsed": labels.verified.map(HAS_COLLAPSED),
            "footprint": labels.subject == BUILDING.name,
        },
        geometry=_with_area(labels.geometry, results.buildings),
    )
    said = said[said.collapsed.notna() & said.is_valid & (said.area > 0)]
    on_the_map = results.blocks.sindex.query(said.geometry, "intersects")[0]
    said = said.iloc[pd.unique(on_the_map)].astype({"collapsed": bool})
    said = said[
        ~pd.DataFrame({"outline": outline_ids(said.geometry), "said": said.collapsed}).duplicated()
    ]

    # This finds a dispute, and a site that is false only as it was redrawn smaller.
    ruins = said.geometry[said.collapsed].representative_point()
    holds_one = said.index[said.sindex.query(ruins, "within")[1]]
    contradicted = said.index.isin(holds_one) & ~said.collapsed
    outlines = outline_ids(said.geometry)
    return said[~outlines.isin(outlines[contradicted])].reset_index(drop=True)


def _with_area(shapes: gpd.GeoSeries, footprints: gpd.GeoDataFrame | None) -> gpd.GeoSeries:
    """Give each point the footprint that it lies in, or else the ground of a house."""
    points = shapes[shapes.geom_type == "Point"]
    areas = points.buffer(HOUSE_RADIUS_M, 4)
    if footprints is not None:
        point, footprint = footprints.sindex.query(points, "intersects")
        areas.iloc[point] = footprints.geometry.to_numpy()[footprint]
    return shapes.mask(shapes.index.isin(points.index), areas)


@dataclass(frozen=True)
class LabelledScene:
    """The labels that can teach, and what the model measured under them.

    An update of None leaves the cells as they are.
    """

    model: Model
    settings: Settings
    evidence: Evidence
    labelled: Measurements  # as much as it takes to grade the labelled blocks
    grades: pd.Series  # by block id
    collapsed: pd.Series  # by the example's number
    blocks_of_examples: pd.Series
    presumed: pd.Series  # likely sites that nobody has labelled, as more examples
    cells: Cells | None  # under all of those, and the tiles of `labelled`

    def cell_update(self, collapsed: pd.Series, grades: pd.Series) -> Numbers | None:
        """Return the update that some of the labels give the cells, if those can learn.

        People often mark only what is false. That would lower every site alike, so the likely
        sites that they left stand in for the other side.
        """
        if self.cells is None:
            return None
        if not two_sided(collapsed):
            enough = (~collapsed).sum() >= FEWEST_LABELS
            collapsed = pd.concat([collapsed, self.presumed]) if enough else collapsed[:0]
        return fit_cell_update(self.cells, collapsed, grades, self.labelled.tiles.block_id)

    def head(self, cell_update: Numbers | None, grades: pd.Series) -> Model:
        """Return the model with a head that follows an update, and then the graded blocks."""
        start = head_update_for_shift(self.evidence, 0 if cell_update is None else cell_update[0])
        return updated_head(
            self.model, self.evidence, fit_head_update(self.evidence, grades, start)
        )

    def classes(self, cell_update: Numbers | None, model: Model, block_ids: pd.Index) -> pd.Series:
        """Return each block's class, by its id."""
        measured = self.labelled
        if self.cells is not None and cell_update is not None:
            damaged_m2 = measured.tiles.building_m2 * self.cells.rubble_shares(cell_update)
            measured = replace(measured, tiles=measured.tiles.assign(damaged_m2=damaged_m2))
        graded = grade(measured.of_blocks(block_ids), model, self.settings)
        return graded.blocks.set_index("block_id").damage

    def shares(self, cell_update: Numbers | None) -> pd.Series:
        """Return the share of rubble in each example, seen or not."""
        if self.cells is None:
            return pd.Series(dtype=float)
        cell_update = np.zeros(self.cells.terms.shape[1]) if cell_update is None else cell_update
        return pd.Series(self.cells.shares(self.cells.after(cell_update)))


def labelled_scene(
    measured: Measurements,
    stored: KeptCover | None,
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
    cells = None
    seen = examples[:0]
    presumed = _presumed_ruins(assessment.collapses, examples)
    if stored:
        tiles = labelled.tiles.geometry.to_numpy()
        cells = gather_cells(stored, pd.concat([examples, presumed]), tiles)
        seen = examples[(cells.examples @ cells.seen)[: len(examples)] >= ENOUGH_SEEN]
    block = containing_polygon(seen.geometry.to_numpy(), blocks.geometry.to_numpy())
    its_block = pd.Series(blocks.block_id.array.take(block, allow_fill=True), seen.index)
    evidence = scene_evidence(assessment.tiles, measured.vectors.astype(np.float32), model)
    return LabelledScene(
        model,
        settings,
        evidence,
        labelled,
        grades,
        seen.collapsed,
        its_block,
        presumed.collapsed,
        cells,
    )


def _presumed_ruins(sites: gpd.GeoDataFrame, examples: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return unlabelled likely sites as examples, at most as many as those, and numbered on."""
    labelled = sites.index[sites.sindex.query(examples.geometry, "intersects")[1]]
    likely = sites.loc[(sites.certainty == LIKELY) & ~sites.index.isin(labelled), ["geometry"]]
    chosen = likely.sample(min(len(likely), len(examples)), random_state=0)
    numbers = len(examples) + np.arange(len(chosen))
    return chosen.set_axis(numbers).assign(collapsed=True, footprint=False)


@dataclass(frozen=True)
class Scores:
    """How a model does on the labels. None where there are none of the kind."""

    blocks: dict[str, Any] | None
    example_f1: float | None
    log_likelihood: float

    def betters(self, other: "Scores") -> bool:
        """Say whether no score fell, and the labels are clearly likelier."""
        fell = any(ours < theirs for ours, theirs in zip(self._all, other._all, strict=True))
        return not fell and self.log_likelihood > other.log_likelihood + LEAST_GAIN

    @property
    def _all(self) -> list[float]:
        of_blocks = [(self.blocks or {}).get(name) for name in BLOCK_SCORES]
        return [score or 0 for score in (self.example_f1, *of_blocks)]


def scores_as_mapped(scene: LabelledScene) -> Scores:
    """Score the model as it is."""
    block_ids = scene.grades.index
    classes = [scene.classes(None, scene.model, block_ids)] if len(block_ids) else []
    return _scores(scene, classes, scene.shares(None))


def cross_validate(scene: LabelledScene, with_cells: bool) -> Scores:
    """Score each label by a model that was not fitted to it."""
    grades = scene.grades
    collapsed = scene.collapsed
    block_folds = _folds(grades)
    # A block's class can have been counted from its examples, so they are left out with it.
    example_folds = scene.blocks_of_examples.map(block_folds).fillna(_folds(collapsed))
    classes = []
    shares = scene.shares(None)
    for fold in sorted({*block_folds, *example_folds}):
        held = example_folds == fold
        shown = grades[block_folds != fold]
        cell_update = scene.cell_update(collapsed[~held], shown) if with_cells else None
        shares.update(scene.shares(cell_update)[held.index[held]])
        if len(held_blocks := grades.index[block_folds == fold]):
            classes.append(scene.classes(cell_update, scene.head(cell_update, shown), held_blocks))
    return _scores(scene, classes, shares)


def _folds(labels: pd.Series) -> pd.Series:
    """Deal labels into folds, so that each has its share of every kind."""
    in_order = labels.sort_values(kind="stable")
    return pd.Series(np.arange(len(labels)) % FOLDS, in_order.index)[labels.index]


def _scores(scene: LabelledScene, classes: list[pd.Series], shares: pd.Series) -> Scores:
    of_blocks = f1 = None
    likelihoods: list[float] = []
    if classes:
        grades = scene.grades
        said = pd.concat(classes).loc[grades.index]
        likelihoods.extend(LABEL_CHANCES[_classes_apart(said, grades)])
        fresh = grades.drop(scene.model.card.learned_blocks, errors="ignore")
        of_blocks = figures(fresh, said[fresh.index]) if len(fresh) else None
    if scene.cells is not None and len(scene.collapsed):
        rows = scene.collapsed.index.to_numpy(int)
        collapsed = scene.collapsed.to_numpy(bool)
        chances = scene.cells.chances(shares.to_numpy())
        likelihoods.extend(example_likelihoods(chances[rows], collapsed))
        as_footprints = guarded(shares, scene.shares(None)) >= POSSIBLY_COLLAPSED_FROM
        marked = np.where(scene.cells.by_peak, chances >= POSSIBLE_FROM, as_footprints)
        f1 = _f1(marked[rows], collapsed)
    return Scores(of_blocks, f1, float(np.log(likelihoods).sum()))


def _classes_apart(said: pd.Series, grades: pd.Series) -> np.ndarray:
    """Under the paper's rules an update can leave a block with no grade, which is the furthest."""
    places = {name: place for place, name in enumerate(GRADES)}
    apart = (said.map(places) - grades.map(places)).abs()
    return np.asarray(apart.fillna(len(GRADES) - 1), int)


def _f1(marked: np.ndarray, collapsed: np.ndarray) -> float | None:
    """There is none without a collapse to find."""
    either = marked.sum() + collapsed.sum()
    return round(float(2 * (marked & collapsed).sum() / either), 4) if collapsed.any() else None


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
    stored: KeptCover | None,
    model: Model,
    settings: Settings,
    labels: pd.Series,
    examples: gpd.GeoDataFrame,
    about: About,
) -> Learned:
    """Learn from classes by block id and from examples, given for the map that `about` describes.

    The cells learn from both, and the head follows them. Without `stored` cover maps, or where
    that does not help, the head alone learns from the blocks.
    """
    assessment = grade(measured, model, settings)
    scene = labelled_scene(measured, stored, assessment, model, settings, labels, examples)
    before = scores_as_mapped(scene)
    after, with_cells = _best_way(scene, before)
    helps = after.betters(before)
    taught_count = 0

    if helps:
        cell_update = scene.cell_update(scene.collapsed, scene.grades) if with_cells else None
        model = scene.head(cell_update, scene.grades)
        if stored and scene.cells is not None and cell_update is not None:
            calibration = updated_calibration(scene.cells, cell_update)
            model = replace(model, card=replace(model.card, cover=calibration))
            measured = measure(stored.inference, stored.layout, calibration)
        assessment = grade(measured, model, settings)
        blocks = measured.blocks
        taught_examples = examples.loc[scene.collapsed.index] if with_cells else examples[:0]
        taught = pd.concat([blocks[blocks.block_id.isin(scene.grades.index)], taught_examples])
        model = replace(model, card=_refitted_card(model.card, taught, blocks, after))
        taught_count = len(taught)

    training = model.card.training | {
        "refit": {"image": about.inputs["image"], "run": about.run, "labels": taught_count}
    }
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

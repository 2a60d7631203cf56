"""`refit`: learn from the analyst's labels, with the features that `map` kept."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from geodamage.classes import GRADES
from geodamage.damage.assessment import Measurements
from geodamage.damage.damage_map import DamageMap, Settings
from geodamage.errors import InputError
from geodamage.labels.importing import Sources
from geodamage.labels.log import Log
from geodamage.labels.reference import compare_with_reference
from geodamage.labels.rule import ANOTHER_OUTLINE, NOT_A_CLASS, resolve
from geodamage.labels.subjects import BLOCK
from geodamage.models.folder import Model
from geodamage.project.folder import Project
from geodamage.project.inputs import check_not_merged
from geodamage.validation.cell_update import KeptCover
from geodamage.validation.refit import learn, training_examples
from geodamage.vectors.vocabulary import Vocabulary
from geodamage.workflows.publishing import publish
from geodamage.workflows.revising import region_of

FACTS = ("learned", "labels", "before", "after", "label_next", "examples", "f1_before", "f1_after")


@dataclass(frozen=True)
class Refit:
    """What `refit` did."""

    damage_map: DamageMap
    model: Model
    learned: bool  # False where the labels were too few, one-sided, or of no help
    labels: int  # that could be used: blocks, and `examples`
    before: dict[str, Any] | None  # on the labelled blocks, none by a fit that saw it
    after: dict[str, Any] | None
    label_next: list[str]
    examples: int  # buildings, sites and squares
    f1_before: float | None  # on those, none by a fit that saw it
    f1_after: float | None
    model_folder: Path | None = None


def refit(
    folder: str | Path,
    labels: Sources = None,
    label_column: str | None = None,
    words: Mapping[str, str] | None = None,
    assume_crs: str | None = None,
    allow_ballpark: bool = False,
) -> Refit:
    """Regrade a finished map from its labels, and save the adapted model in its `model` folder.

    Args:
        folder: A map's output folder. It learns from every label and answer in there.
        labels: A file or table of more labels or answers, or a list of them.
        label_column: The column that holds the grades, if it is not found.
        words: Your own words for grades, each with its meaning.
        assume_crs: The CRS of a layer that states none.
        allow_ballpark: Use a layer whose datum PROJ cannot shift.

    Example::

        result = refit("town", "field_visits.csv")
        print(result.learned, result.label_next)
    """
    with Project.open(folder) as (project, results):
        check_not_merged(results.about, project.path, "Refit another folder")
        imagery = project.imagery(results)
        region = region_of(results, assume_crs, allow_ballpark)
        given = project.read_labels(labels, results, region, Vocabulary(label_column, words or {}))
        log = project.history(results, imagery, given).log
        found = regrade(results, log, *kept_for_refit(project, results))
        facts = json.dumps({name: getattr(found, name) for name in FACTS}, indent=2)
        files = {"refit.json": facts.encode()}
        shown = publish(project, found.damage_map, imagery, given, files=files)
        project.save_model(found.model)
    return replace(found, damage_map=shown, model_folder=project.model_folder)


def block_labels(results: DamageMap, log: Log) -> pd.Series:
    """Return the classes that were given for this image and are not held back, by block id."""
    verdicts = resolve(results.blocks, BLOCK, log, results.about.image_id).features
    verdicts = verdicts.set_axis(results.blocks.block_id)
    said = verdicts.verified.fillna(verdicts.unconfirmed)
    if len(misspelt := said[verdicts.doubt == NOT_A_CLASS]):
        raise InputError(
            f"damage.gpkg: block {misspelt.index[0]} is verified as {misspelt.iloc[0]!r}. Choose "
            f"{', '.join(GRADES)} or no_buildings."
        )
    return verdicts.verified[verdicts.doubt.isin(["", ANOTHER_OUTLINE])].dropna()


def kept_for_refit(
    project: Project, results: DamageMap
) -> tuple[Model, Measurements, KeptCover | None]:
    """Return a map's first model and what it measured, with its cover maps if they can be taught.

    A model that borrows its cover map could not keep the update, as the lender may change.
    """
    run = project.run(results.about)
    model = run.model()
    return model, run.measure(results), run.cover() if model.card.cover else None


def regrade(
    damage_map: DamageMap,
    log: Log,
    model: Model,
    measured: Measurements,
    stored: KeptCover | None,
) -> Refit:
    """Learn from a log. Starting from the first model, twice is the same as once."""
    if log.labels.empty:
        raise InputError(
            "damage.gpkg: no block has a label, and no question an answer. Run review, fill "
            "`verified` in QGIS and save, or give --labels."
        )
    about = damage_map.about
    settings = Settings(**damage_map.about.settings)
    labels = block_labels(damage_map, log)
    seen = training_examples(damage_map, log)
    found = learn(measured, stored, model, settings, labels, seen, about)
    if len(seen) and not (stored or found.blocks):
        raise InputError(
            f"damage.gpkg: was mapped by {model.card.name} with no cover map of its own, so only "
            "labelled blocks can teach it. Label some, or map again with the default model."
        )
    if not found.blocks + found.examples:
        raise InputError(
            "damage.gpkg: no label is a grade for this image on ground that was seen. Label some "
            "blocks, or run review."
        )
    card = found.model.card
    reference = damage_map.reference
    # With nothing to learn or to unlearn, even a map by an earlier release's rules stays as it is.
    if found.helps or about.model != card.name:
        damage_map = replace(damage_map, **vars(found.assessment))
    if reference is not None:
        reference = compare_with_reference(reference, damage_map.blocks, card.learned_blocks)
    about = replace(about, model=card.name, learned_blocks=card.learned_blocks)
    return Refit(
        damage_map=replace(damage_map, about=about, reference=reference),
        model=found.model,
        learned=found.helps,
        labels=found.blocks + found.examples,
        before=found.before.blocks,
        after=found.after.blocks,
        label_next=found.label_next,
        examples=found.examples,
        f1_before=found.before.example_f1,
        f1_after=found.after.example_f1,
    )

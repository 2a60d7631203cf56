"""`refit`: learn from the analyst's labels, with the features that `map` kept."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import geopandas as gpd
import pandas as pd

from geodamage.assess.accuracy import figures
from geodamage.assess.damage_map import DamageMap
from geodamage.assess.reference import compare
from geodamage.assess.settings import Settings
from geodamage.assess.vote import gather_tiles, grade_tiles, vote
from geodamage.classes import GRADES
from geodamage.errors import InputError, OutputError
from geodamage.files import replacing
from geodamage.labels import adaptation
from geodamage.labels.log import ANOTHER_IMAGE, NOT_A_CLASS, add_labels, fill
from geodamage.layers.references import Wording
from geodamage.layers.vectors import Source, source_name
from geodamage.models.folder import CARD, Model, load_model, save_model
from geodamage.models.head import Floats
from geodamage.outputs.additions import read_additions
from geodamage.outputs.folder import OutputFolder
from geodamage.workflows.labelled import read_class_labels
from geodamage.workflows.publishing import MODEL, publish, run_imagery
from geodamage.workflows.revising import reopened, site_of

SUGGESTIONS = 10


@dataclass(frozen=True)
class Refit:
    damage_map: DamageMap
    model: Model
    learned: bool  # False where the labels were too few, one-sided, or of no help
    labels: int
    before: dict[str, Any] | None  # on the labelled blocks, none by a fit that saw it
    after: dict[str, Any] | None
    label_next: list[str]
    model_folder: Path | None = None


def refit(
    folder: str | Path,
    labels: Source | None = None,
    label_column: str | None = None,
    words: Mapping[str, str] | None = None,
    assume_crs: str | None = None,
) -> Refit:
    """Regrade a finished map from its labels, and save the adapted model in its `model` folder."""
    with reopened(folder) as (output, damage_map):
        about, blocks = damage_map.about, damage_map.blocks
        kept, given = read_additions(output.geopackages, blocks.crs).labels, None
        if labels is not None:
            graded = read_class_labels(
                labels, site_of(damage_map, assume_crs), blocks, Wording(label_column, words or {})
            )
            given = graded.assign(verified=graded.reference, source=source_name(labels))
            kept = add_labels(kept, given, about)
        found = learn(damage_map, *kept_features(output, damage_map), kept)
        _save_beside_the_last(found.model, output.path / MODEL)
        published = publish(output, found.damage_map, (), run_imagery(output, about), given)
        with replacing(output.path / "refit.json") as partial:
            facts = {
                name: getattr(found, name)
                for name in ("learned", "labels", "before", "after", "label_next")
            }
            partial.write_text(json.dumps(facts, indent=2))
    return replace(found, damage_map=published, model_folder=output.path / MODEL)


def _save_beside_the_last(model: Model, folder: Path) -> None:
    """A model folder that `refit` did not write is someone's work, and is moved aside."""
    if folder.exists() and not (
        (folder / CARD).exists() and "refit" in (folder / CARD).read_text("utf-8")
    ):
        number = len(list(folder.parent.glob(f"{folder.name}.kept*"))) + 1
        shutil.move(folder, folder.with_suffix(f".kept{number}"))
    save_model(model, folder)


def kept_features(
    output: OutputFolder, damage_map: DamageMap
) -> tuple[Model, gpd.GeoDataFrame, Floats]:
    """Return the model that the map was first made with, its tiles and their vectors."""
    about = damage_map.about
    if not output.run_file(about, MODEL).exists():
        raise OutputError(
            f"{output.work}: the features kept by `map` are gone. Run map again; it keeps your "
            "labels."
        )
    chunks = [output.chunks.load(key) for key in about.chunks]
    return load_model(output.run_file(about, MODEL)), *gather_tiles(
        chunks, damage_map.blocks.crs, about.rubble_scale
    )


def learn(
    damage_map: DamageMap,
    model: Model,
    tiles: gpd.GeoDataFrame,
    vectors: Floats,
    labels: gpd.GeoDataFrame,
) -> Refit:
    """Always start from the first model, so that refitting twice is the same as once."""
    about, settings = damage_map.about, Settings(**damage_map.about.settings)
    blocks, doubts = fill(damage_map.blocks, labels, about.image_id)
    if (doubts == NOT_A_CLASS).any():
        block = blocks[doubts == NOT_A_CLASS].iloc[0]
        raise InputError(
            f"damage.gpkg: block {block.block_id} is verified as {block.verified!r}. Choose "
            f"{', '.join(GRADES)} or no_buildings."
        )
    if blocks.verified.isna().all():
        raise InputError(
            "damage.gpkg: no block has a label. Fill `verified` in QGIS and save, or give --labels."
        )
    graded = grade_tiles(tiles, vectors, model, settings)
    usable = blocks.verified.isin(GRADES) & blocks.damage.isin(GRADES) & (doubts != ANOTHER_IMAGE)
    usable &= blocks.block_id.isin(graded.block_id[graded.weight > 0])
    grades: pd.Series = blocks[usable].set_index("block_id").verified
    if grades.empty:
        raise InputError(
            "damage.gpkg: no label is a grade for this image on a block that was graded. Label "
            "some."
        )

    evidence, priors = (
        adaptation.scene_evidence(graded, vectors, model, settings),
        adaptation.Priors(),
    )
    trial = adaptation.cross_validate(evidence, grades, priors)
    fresh = grades.index.difference(model.card.learned_blocks)
    before, after = (
        figures(grades[fresh], said[fresh]) if len(fresh) else None
        for said in (trial.before, trial.after)
    )
    card = replace(
        model.card,
        training=model.card.training
        | {"refit": {"image": about.inputs["image"], "labels": len(grades) * trial.helps}},
    )
    if trial.helps:
        model = adaptation.nudged(model, evidence, adaptation.fit_nudge(evidence, grades, priors))
        learned = sorted({*card.learned_blocks, *grades.index})
        card = replace(
            card,
            rate_floor=model.card.rate_floor,
            name=f"{card.name} refitted",
            learned_blocks=learned,
            accuracy={"cross_validated": after},
        )
    model = replace(model, card=card)

    graded = grade_tiles(tiles, vectors, model, settings)
    blocks = vote(blocks, graded, damage_map.collapses, damage_map.buildings, card, settings)
    about = replace(about, model=card.name, learned_blocks=card.learned_blocks)
    reference = (
        None
        if damage_map.reference is None
        else compare(damage_map.reference, blocks, card.learned_blocks)
    )
    doubt = (
        blocks[blocks.verified.isna() & blocks.damage.isin(GRADES)].set_index("block_id").entropy
    )
    regraded = replace(damage_map, about=about, blocks=blocks, tiles=graded, reference=reference)
    return Refit(
        regraded,
        model,
        trial.helps,
        len(grades),
        before,
        after,
        adaptation.worth_labelling(evidence, doubt, SUGGESTIONS),
    )

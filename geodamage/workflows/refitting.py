"""`refit`: learn from the analyst's labels, with the features that `map` kept."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import geopandas as gpd

from geodamage.assess.assessment import Measurements
from geodamage.assess.damage_map import DamageMap
from geodamage.assess.reference import compare
from geodamage.assess.settings import Settings
from geodamage.classes import GRADES
from geodamage.errors import InputError
from geodamage.files import replacing
from geodamage.labels.log import ANOTHER_IMAGE, NOT_A_CLASS, add_labels, fill
from geodamage.labels.refit import learn
from geodamage.layers.references import Wording
from geodamage.layers.vectors import Source, source_name
from geodamage.models.folder import CARD, Model, save_model
from geodamage.outputs.additions import read_additions
from geodamage.workflows.labelled import read_class_labels
from geodamage.workflows.measured import measure_again
from geodamage.workflows.publishing import MODEL, publish, run_imagery
from geodamage.workflows.revising import reopened, site_of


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
        found = regrade(damage_map, *measure_again(output, damage_map), kept)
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


def regrade(
    damage_map: DamageMap, model: Model, measured: Measurements, labels: gpd.GeoDataFrame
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
    given = blocks[blocks.verified.notna() & (doubts != ANOTHER_IMAGE)].set_index("block_id")
    found = learn(measured, model, settings, given.verified, about.inputs["image"])
    if not found.labels:
        raise InputError(
            "damage.gpkg: no label is a grade for this image on a block that was graded. Label "
            "some."
        )
    card, reference = found.model.card, damage_map.reference
    if reference is not None:
        reference = compare(reference, found.assessment.blocks, card.learned_blocks)
    about = replace(about, model=card.name, learned_blocks=card.learned_blocks)
    regraded = replace(damage_map, about=about, reference=reference, **vars(found.assessment))
    return Refit(
        regraded,
        found.model,
        found.helps,
        found.labels,
        found.before,
        found.after,
        found.label_next,
    )

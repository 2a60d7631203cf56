"""`train`: a model folder and its report, from class folders."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import torch
from pydantic import Field
from pyogrio.errors import DataLayerError, DataSourceError

from geodamage.classes import BACKGROUND, GRADES, SEVERE, SLIGHT, TILE_CLASSES
from geodamage.errors import InputError, OutputError
from geodamage.labels.learned import with_learned
from geodamage.models.card import Card
from geodamage.models.encoder import onnx_encoder
from geodamage.models.folder import CARD, DEFAULT, Model, load_model, save_model
from geodamage.models.head import Floats
from geodamage.models.networks import build_network, full_settings
from geodamage.models.networks.base import HeadLayers, Network
from geodamage.models.networks.loading import load_network
from geodamage.outputs.charts import training_report
from geodamage.outputs.folder import writing
from geodamage.toml_file import Located, ModelName, Paths, Table
from geodamage.training.checkpoint import History, checkpoint_for
from geodamage.training.classifier import Images, metrics, split_images, train_classifier
from geodamage.training.data.class_folders import is_ours, read_datasets
from geodamage.training.data.paper_augment import Augmentation
from geodamage.training.export import RANGE_SAMPLES, export
from geodamage.training.pretrained import load_pretrained
from geodamage.training.rate_floor import rates_hold
from geodamage.training.schedule import Schedule
from geodamage.training.trunk import with_trunk_of
from geodamage.workflows.datasets import MANIFEST
from geodamage.workflows.mapping import Progress, silent

COVER_PATH = ("stem", "branches", "decoder")
TERMS = "Those of its datasets."


class Training(Table):
    """The arguments of `geodamage train`, and the [train] table of a pipeline file."""

    datasets: Paths = Field(min_length=1)
    output: Located
    arch: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    init: ModelName | None = None
    unfreeze: bool = False
    pretrained: bool = True
    fit: Schedule = Schedule()
    augment: Augmentation = Augmentation()

    @property
    def name(self) -> str:
        return Path(self.output).resolve().name


class Splits(NamedTuple):
    train: Images
    validation: Images
    test: Images


def train(job: Training, progress: Progress = silent) -> dict[str, Any]:
    """Train, or go on after a kill. Writes the model and its report; returns test figures."""
    folder = Path(job.output)
    if (folder / CARD).exists():
        raise OutputError(
            f"{folder}: already holds a model, which is never written over. Choose another -o."
        )
    first = load_model(job.init) if job.init else None
    classes, splits = _splits(job)
    torch.manual_seed(job.fit.seed)
    network, card = _continued(job, first, classes) if first else _fresh(job, classes, splits.train)
    schedule = replace(job.fit, frozen=job.fit.frozen + (COVER_PATH if card.cover else ()))
    checkpoint = _checkpoint(job, card, first, splits)
    for dataset in map(Path, job.datasets):
        if is_ours(dataset) and (dataset / MANIFEST).exists():
            card = with_learned(card, _taught_by(dataset))
    # Slight samples alone would choose the epoch that sees least damage.
    telling = {classes[label] for label in splits.validation.labels} - {BACKGROUND}
    judge = Images([], [], len(classes)) if telling == {SLIGHT} else splits.validation
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        history = train_classifier(
            network, splits.train, judge, schedule, job.augment, checkpoint, progress
        )
        model = export(network, card, splits.train.spread(RANGE_SAMPLES))
        if first and card.cover:
            model = with_trunk_of(model, first)
        found = _report(model, first, splits, history, folder)
        training = {
            "datasets": [Path(dataset).resolve().name for dataset in job.datasets],
            "images": len(splits.train.paths),
            "fit": asdict(schedule),
        }
        floor = rates_hold(model, splits.train)
        found["rates_denied"] = set(GRADES) <= set(classes) and not floor
        card = replace(card, rate_floor=floor, training=card.training | training, accuracy=found)
        save_model(replace(model, card=card), folder)
        for stale in folder.glob("checkpoint-*.safetensors"):
            stale.unlink()
    return found


def _splits(job: Training) -> tuple[list[str], Splits]:
    table, classes = read_datasets(job.datasets, job.fit.seed)
    ours = any(is_ours(Path(dataset)) for dataset in job.datasets)
    if set(classes) <= set(TILE_CLASSES) and (ours or job.init):
        if missing := {SLIGHT, SEVERE} - set(table["class"][table.split == "train"]):
            raise InputError(
                f"{job.datasets[0]}: has no {min(missing)} sample to train on, so the model would "
                "unlearn it. Label some."
            )
        classes = list(TILE_CLASSES)
    elif untrained := set(classes) - set(table["class"][table.split == "train"]):
        raise InputError(
            f"{job.datasets[0]}: class {min(untrained)} has no image to train on. Add some, or "
            "spell its folders alike."
        )
    splits = Splits._make(split_images(table, classes, name) for name in Splits._fields)
    if not (splits.train.paths and (splits.test.paths or splits.validation.paths)):
        raise InputError(
            f"{job.datasets[0]}: has too few images to train and to test on. Add more."
        )
    return classes, splits


def _taught_by(dataset: Path) -> gpd.GeoDataFrame:
    """Return the tiles whose labels shape a model. Validation does too, by choosing its epoch."""
    try:
        samples = gpd.read_file(dataset / MANIFEST, layer="samples")
    except (DataSourceError, DataLayerError) as error:
        raise InputError(
            f"{dataset / MANIFEST}: is damaged, so the ground that the model learns from cannot be "
            "kept out of its accuracy. Copy the dataset again."
        ) from error
    # By where each file is now, as users delete samples and move them to other classes and splits.
    used = {path.name for path in dataset.glob("*/*/*") if path.parts[-3] != "test"}
    present = samples.file.map(lambda file: Path(file).name in used)
    return samples[present & (samples.labelled_by == "labels")]


def _fresh(job: Training, classes: list[str], images: Images) -> tuple[Network, Card]:
    arch = job.arch or DEFAULT
    # Class labels cannot teach a cover map, so the model borrows the default's.
    settings = full_settings(arch, job.settings | ({"cover": False} if arch == DEFAULT else {}))
    network = build_network(arch, len(classes), settings)
    source = (job.pretrained and load_pretrained(network, images.draw)) or "random weights"
    training = {"started_from": source, "terms": TERMS}
    card = Card(job.name, arch, settings, classes, dropout=network.dropout, training=training)
    return network, card


def _continued(job: Training, first: Model, classes: list[str]) -> tuple[Network, Card]:
    card = first.card
    if job.settings or job.arch not in (None, card.architecture):
        raise InputError(
            f"--init {job.init} is a {card.architecture}, and keeps its shape. Leave out --arch "
            "and settings."
        )
    network = load_network(first)
    if card.classes != classes:
        hidden, width = first.head.hidden_weight.shape
        network.head = HeadLayers(width, hidden, len(classes), network.dropout)
    terms = f"{TERMS} {card.training.get('terms', '').removeprefix(TERMS).strip()}".strip()
    return network, replace(
        card,
        name=job.name,
        classes=classes,
        # The cover map stays true only while all that draws it is frozen.
        cover=card.cover if card.classes == classes and not job.unfreeze else None,
        confidence=Card.confidence,
        training={"started_from": card.name, "terms": terms},
    )


def _checkpoint(job: Training, card: Card, first: Model | None, splits: Splits) -> Path:
    files = [(path.resolve(), path.stat().st_mtime_ns) for part in splits for path in part.paths]
    asked = job.model_dump(exclude={"datasets", "output"})
    return checkpoint_for(job.output, asked, card, first and first.digest, files)


def _report(
    model: Model, first: Model | None, splits: Splits, history: History, folder: Path
) -> dict[str, Any]:
    """Score the exported model, as `map` will run it, and write the report."""
    card, scored = model.card, "test" if splits.test.paths else "validation"
    images: Images = getattr(splits, scored)
    chances = _chances(model, images)
    found = metrics(chances, images.labels)
    found |= {"split": scored, "classes": card.classes}
    found["started_from"] = card.training["started_from"]
    if first and first.card.classes == card.classes:
        found["accuracy_before"] = metrics(_chances(first, images), images.labels)["accuracy"]
    right = chances.argmax(1) == images.labels
    page = training_report(card.name, card.classes, history, found, chances.max(1), right)
    (folder / "report.html").write_text(page, "utf-8")
    (folder / "metrics.json").write_text(json.dumps(found | {"history": history}, indent=2))
    return found


def _chances(model: Model, images: Images) -> Floats:
    encode = onnx_encoder(model, torch.get_num_threads())
    samples = map(images.sample, range(len(images.paths)))
    return model.head(
        np.concatenate([encode([s.window], [s.masks])[0].vectors for s in samples]),
        model.card.dropout,
    )

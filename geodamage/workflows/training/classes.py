"""Teaching a model the classes of class folders."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geodamage.classes import BACKGROUND, GRADES, SEVERE, SLIGHT, TILE_CLASSES
from geodamage.errors import InputError
from geodamage.models.encoder import onnx_encoder
from geodamage.models.folder import Model
from geodamage.models.head import Floats
from geodamage.outputs.charts import training_chart
from geodamage.training.checkpoint import History
from geodamage.training.classifier import Images, metrics, split_images, train_classifier
from geodamage.training.data.class_folders import is_ours, read_datasets
from geodamage.training.data.splitting import SPLITS
from geodamage.training.export import RANGE_SAMPLES, export
from geodamage.training.rate_floor import rates_hold
from geodamage.training.trunk import with_trunk_of
from geodamage.workflows.manifest import SAMPLES, with_taught_ground
from geodamage.workflows.progress import Progress
from geodamage.workflows.training.job import Trained, Training
from geodamage.workflows.training.start import (
    continued_network,
    job_checkpoint,
    new_network,
    provenance,
)


@dataclass(frozen=True)
class Splits:
    """A job's images, labelled by their place in `classes`."""

    classes: list[str]
    train: Images
    validation: Images
    test: Images


def read_splits(job: Training) -> Splits:
    """Return the job's images, and refuse them if a class could not be learned."""
    table, classes = read_datasets(job.datasets, job.fit.seed)
    name, trained = job.datasets[0], set(table["class"][table.split == "train"])
    ours = any(is_ours(Path(dataset)) for dataset in job.datasets)
    if set(classes) <= set(TILE_CLASSES) and (ours or job.init):
        if missing := {SLIGHT, SEVERE} - trained:
            raise InputError(
                f"{name}: has no {min(missing)} sample to train on, so the model would unlearn it. "
                "Label some."
            )
        classes = list(TILE_CLASSES)
    elif untrained := set(classes) - trained:
        raise InputError(
            f"{name}: class {min(untrained)} has no image to train on. Add some, or spell its "
            "folders alike."
        )
    splits = Splits(classes, *(split_images(table, classes, split) for split in SPLITS))
    if not (splits.train.paths and (splits.test.paths or splits.validation.paths)):
        raise InputError(f"{name}: has too few images to train and to test on. Add more.")
    return splits


def train_classes(
    job: Training, splits: Splits, start: Model | None, rival: Model | None, progress: Progress
) -> Trained:
    """Train from a model or afresh, and score the result beside a rival."""
    torch.manual_seed(job.fit.seed)
    classes = splits.classes
    if start:
        network, card = continued_network(job, start, classes)
    else:
        network, card = new_network(job, classes, splits.train)
    frozen = job.fit.frozen + (network.cover_path if card.cover else ())
    schedule = replace(job.fit, frozen=frozen)
    paths = [*splits.train.paths, *splits.validation.paths, *splits.test.paths]
    taught_card = with_taught_ground(card, job.datasets, SAMPLES)
    checkpoint = job_checkpoint(job, card, start, paths)
    history = train_classifier(
        network, splits.train, _epoch_choosers(splits), schedule, job.augment, checkpoint, progress
    )
    model = export(network, taught_card, splits.train.spread(RANGE_SAMPLES))
    if start and card.cover:
        model = with_trunk_of(model, start)

    figures, chart = _figures(model, rival, splits, history)
    floor = rates_hold(model, splits.train)
    figures["rates_denied"] = set(GRADES) <= set(classes) and not floor
    training = card.training | provenance(job, schedule) | {"images": len(splits.train.paths)}
    card = replace(taught_card, rate_floor=floor, training=training)
    return Trained(replace(model, card=card), figures, {"history": history}, chart)


def _epoch_choosers(splits: Splits) -> Images:
    """Return the validation images, unless all are slight: those would choose the mildest epoch."""
    present = {splits.classes[label] for label in splits.validation.labels} - {BACKGROUND}
    return Images([], [], len(splits.classes)) if present == {SLIGHT} else splits.validation


def _figures(
    model: Model, rival: Model | None, splits: Splits, history: History
) -> tuple[dict[str, Any], bytes]:
    """Score the exported model, as `map` will run it, and draw its chart."""
    images = splits.test if splits.test.paths else splits.validation
    chances = _chances(model, images)
    figures = metrics(chances, images.labels) | {
        "split": "test" if images is splits.test else "validation",
        "classes": splits.classes,
        "epochs": len(history),
        "started_from": model.card.training["started_from"],
    }
    if rival and rival.card.classes == splits.classes:
        before = metrics(_chances(rival, images), images.labels)
        figures["accuracy_before"] = before["accuracy"]
    right = chances.argmax(1) == images.labels
    return figures, training_chart(history, chances.max(1), right)


def _chances(model: Model, images: Images) -> Floats:
    encode = onnx_encoder(model, torch.get_num_threads())
    samples = map(images.sample, range(len(images.paths)))
    vectors = [encode([sample.window], [sample.masks])[0].vectors for sample in samples]
    return model.head(np.concatenate(vectors), model.card.dropout)

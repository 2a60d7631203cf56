"""`train`: a model folder and its report, from class folders and cover windows."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geodamage.classes import BACKGROUND, GRADES, SEVERE, SLIGHT, TILE_CLASSES
from geodamage.errors import InputError, OutputError
from geodamage.files import writing
from geodamage.models.folder import CARD, Model, cover_of, load_model, save_model
from geodamage.models.head import Floats
from geodamage.models.runtime import onnx_encoder
from geodamage.notes import Progress, silent
from geodamage.outputs.charts import training_chart, training_report
from geodamage.training.class_folders import COVER_FOLDER, is_ours, list_images, read_datasets
from geodamage.training.classifier import (
    Images,
    metrics,
    rates_hold,
    split_images,
    train_classifier,
)
from geodamage.training.cover_targets import draw_sample, read_window
from geodamage.training.cover_tuning import harm, score_cover, tune_cover
from geodamage.training.cover_windows import list_windows
from geodamage.training.export import RANGE_SAMPLES, export, with_trunk_of
from geodamage.training.fit import History
from geodamage.training.job import (
    Trained,
    Training,
    continued_network,
    job_checkpoint,
    new_network,
    provenance,
)
from geodamage.training.manifest import SAMPLES, with_taught_ground
from geodamage.training.splitting import SPLITS

__all__ = ["Training", "train"]


def train(job: Training, progress: Progress = silent) -> dict[str, Any]:
    """Train, or go on after a kill. Write the model and its report, and return its figures.

    Args:
        job: The datasets, the output folder and how to train.
        progress: Called with the steps done and the steps in all.

    Example::

        job = Training(datasets=["my_set"], output="my_model", init="cct", fit={"epochs": 5})
        print(train(job)["accuracy"])
    """
    folder = Path(job.output)
    if (folder / CARD).exists():
        raise OutputError(
            f"{folder}: already holds a model, which is never written over. Choose another -o."
        )
    first = load_model(job.init) if job.init else None
    with writing(folder):
        if first and teaches_cover(job, first):
            trained = _train_cover_and_classes(job, first, progress)
        else:
            trained = train_classes(job, read_splits(job), first, first, progress)
        trained = replace(trained, figures=trained.figures | {"sites_from": _sites_from(trained)})
        _save(trained, folder)
    return trained.figures


def _sites_from(trained: Trained) -> str | None:
    """Name the cover map that the model will read sites from, if it can map at all."""
    card = trained.model.card
    if not set(GRADES) <= set(card.classes):
        return None
    if card.cover is None:
        return "default"
    taught = "cover" in trained.figures and not trained.figures["cover"]["refused"]
    return "new" if taught else "start"


def _train_cover_and_classes(job: Training, first: Model, progress: Progress) -> Trained:
    """Teach the cover map. Then, with it frozen, teach any classes that the blocks settle."""
    images = list_images(job.datasets, job.fit.seed)
    training = images.split == "train"
    if not {SLIGHT, SEVERE} <= set(images["class"][training]) or training.all():
        return train_cover(job, first, progress)
    splits = read_splits(job)  # first, so that a bad image is refused before any training
    cover = train_cover(job, first, progress)
    frozen = job.model_copy(update={"unfreeze": False})
    start = replace(cover.model, card=replace(cover.model.card, name=first.card.name))
    graded = train_classes(frozen, splits, start, first, progress)
    return replace(
        graded, figures=cover.figures | graded.figures, histories=cover.histories | graded.histories
    )


def _save(trained: Trained, folder: Path) -> None:
    """Write the report, and the model last: a folder that holds one is finished."""
    model = trained.model
    figures = trained.figures
    page = training_report(model.card.name, figures, trained.chart)
    (folder / "report.html").write_text(page, "utf-8")
    (folder / "metrics.json").write_text(json.dumps(figures | trained.histories, indent=2))
    save_model(replace(model, card=replace(model.card, accuracy=figures)), folder)
    for stale in folder.glob("checkpoint-*.safetensors"):
        stale.unlink()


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
    name = job.datasets[0]
    trained = set(table["class"][table.split == "train"])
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


def teaches_cover(job: Training, first: Model) -> bool:
    """Say whether there are windows to teach a cover map, and the model will keep its own."""
    classes = set(list_images(job.datasets, job.fit.seed)["class"])
    on_our_scale = first.card.classes == list(TILE_CLASSES) and classes <= set(TILE_CLASSES)
    has_windows = all(list_windows(job.datasets, split) for split in ("train", "test"))
    return bool(first.card.cover) and on_our_scale and has_windows


def train_cover(job: Training, first: Model, progress: Progress) -> Trained:
    """Fine-tune the cover map, and keep the old one unless the new does better on test windows."""
    torch.manual_seed(job.fit.seed)
    network, card = continued_network(job, first, first.card.classes)
    # What `refit` learned is weights on the cells' features, which training changes.
    calibration = replace(cover_of(first), learned=None)
    encode = onnx_encoder(first, torch.get_num_threads())
    taught_card = with_taught_ground(card, job.datasets, COVER_FOLDER)
    windows, validation, test = (
        [read_window(path, encode, calibration) for path in list_windows(job.datasets, split)]
        for split in SPLITS
    )
    schedule = job.fit if job.unfreeze else replace(job.fit, frozen=(*job.fit.frozen, "stem"))
    checkpoint = job_checkpoint(job, card, first, list_windows(job.datasets))
    history = tune_cover(network, windows, validation, schedule, job.augment, checkpoint, progress)

    # The int8 trunk reaches into layers that were trained, so its ranges are set afresh.
    rng = np.random.default_rng(job.fit.seed)
    samples = [draw_sample(windows, job.augment, rng) for _ in range(RANGE_SAMPLES)]
    model = export(network, taught_card, samples)
    before = score_cover(test, encode, calibration)
    after = score_cover(test, onnx_encoder(model, torch.get_num_threads()), calibration)
    if refused := harm(before, after):
        model = replace(first, card=card)
        calibration = cover_of(first)
    training = card.training | provenance(job, schedule)
    model = replace(model, card=replace(model.card, cover=calibration, training=training))
    scores = {
        "windows": len(test),
        "epochs": len(history),
        "refused": refused,
        "before": asdict(before),
        "after": asdict(after),
    }
    figures = {"started_from": first.card.name, "cover": scores}
    return Trained(model, figures, {"cover_history": history})

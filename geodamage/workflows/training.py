"""`train`: a model folder and its report, from class folders and cover windows."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field

from geodamage.classes import BACKGROUND, GRADES, SEVERE, SLIGHT, TILE_CLASSES
from geodamage.errors import InputError, OutputError
from geodamage.models.card import Card
from geodamage.models.encoder import onnx_encoder
from geodamage.models.folder import CARD, Model, cover_of, load_model, save_model
from geodamage.models.head import Floats
from geodamage.models.networks import build_network, full_settings
from geodamage.models.networks.base import HeadLayers, Network
from geodamage.models.networks.loading import load_network
from geodamage.options import DEFAULT_MODEL
from geodamage.outputs.charts import training_chart, training_report
from geodamage.outputs.folder import writing
from geodamage.toml_file import Located, ModelName, Paths, Table
from geodamage.training.checkpoint import History, checkpoint_for
from geodamage.training.classifier import Images, metrics, split_images, train_classifier
from geodamage.training.cover_scores import harm, score_cover
from geodamage.training.cover_tuning import tune_cover
from geodamage.training.data.class_folders import COVER_FOLDER, is_ours, list_images, read_datasets
from geodamage.training.data.cover_targets import draw_sample, read_window
from geodamage.training.data.cover_windows import list_windows
from geodamage.training.data.paper_augment import Augmentation
from geodamage.training.data.splitting import SPLITS
from geodamage.training.export import RANGE_SAMPLES, export
from geodamage.training.pretrained import load_pretrained
from geodamage.training.rate_floor import rates_hold
from geodamage.training.schedule import Schedule
from geodamage.training.trunk import with_trunk_of
from geodamage.workflows.manifest import SAMPLES, with_taught_ground
from geodamage.workflows.pipelines import job_of, read_pipeline
from geodamage.workflows.progress import Progress, silent

COVER_PATH = ("stem", "branches", "decoder")
TERMS = "Those of its datasets."


class Training(Table):
    """The arguments of `geodamage train`, and the [train] table of a pipeline file.

    Args:
        datasets: Folders from `build_dataset`, or any folders of class folders.
        output: Where the model and its report go.
        arch: The network, if it does not go on from `init`. The default is "cct".
        settings: Changes to that network's shape.
        init: A bundled model's name, or a model folder, to fine-tune.
        unfreeze: With `init`, train every layer.
        pretrained: Without `init`, start from ImageNet's weights if they can be fetched.
        fit: The fields of `geodamage.training.schedule.Schedule`.
        augment: The fields of `geodamage.training.data.paper_augment.Augmentation`.
    """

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


def read_training(path: str | Path, datasets: Sequence[str], output: str) -> Training:
    """Return a pipeline file's [train] table, with other datasets and another output."""
    _, content = read_pipeline(path)
    # The file's paths start at its own folder, so ours join only once it has been checked.
    table = content.get("train", {}) | {"datasets": ["."], "output": "."}
    job = job_of(Training, "train", content | {"train": table}, path)
    return job.model_copy(update={"datasets": tuple(datasets), "output": output})


class Splits(NamedTuple):
    train: Images
    validation: Images
    test: Images


class Trained(NamedTuple):
    """A model, with what its report shows."""

    model: Model
    figures: dict[str, Any]
    histories: dict[str, History]
    chart: bytes | None = None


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
        if first and _teaches_cover(job, first):
            trained = _train_cover_and_classes(job, first, progress)
        else:
            trained = _train_classes(job, *_splits(job), first, first, progress)
        found = trained.figures
        page = training_report(job.name, found, trained.chart)
        (folder / "report.html").write_text(page, "utf-8")
        (folder / "metrics.json").write_text(json.dumps(found | trained.histories, indent=2))
        save_model(replace(trained.model, card=replace(trained.model.card, accuracy=found)), folder)
        for stale in folder.glob("checkpoint-*.safetensors"):
            stale.unlink()
    return found


def _teaches_cover(job: Training, first: Model) -> bool:
    """Say whether there are windows to teach a cover map, and the model will keep its own."""
    classes = set(list_images(job.datasets, job.fit.seed)["class"])
    on_our_scale = first.card.classes == list(TILE_CLASSES) and classes <= set(TILE_CLASSES)
    has_windows = all(list_windows(job.datasets, split) for split in ("train", "test"))
    return bool(first.card.cover) and on_our_scale and has_windows


def _train_cover_and_classes(job: Training, first: Model, progress: Progress) -> Trained:
    """Teach the cover map. Then, with it frozen, teach any classes that the blocks settle."""
    images = list_images(job.datasets, job.fit.seed)
    training = images.split == "train"
    if not {SLIGHT, SEVERE} <= set(images["class"][training]) or training.all():
        return _train_cover(job, first, progress)
    classes, splits = _splits(job)  # first, so that a bad image is refused before any training
    cover = _train_cover(job, first, progress)
    frozen = job.model_copy(update={"unfreeze": False})
    start = replace(cover.model, card=replace(cover.model.card, name=first.card.name))
    graded = _train_classes(frozen, classes, splits, start, first, progress)
    return graded._replace(
        figures=cover.figures | graded.figures, histories=cover.histories | graded.histories
    )


def _train_cover(job: Training, first: Model, progress: Progress) -> Trained:
    """Fine-tune the cover map, and keep the old one unless the new does better on test windows."""
    torch.manual_seed(job.fit.seed)
    network, card = _continued(job, first, first.card.classes)
    # What `refit` learned is weights on the cells' features, which training changes.
    calibration = replace(cover_of(first), learned=None)
    encode = onnx_encoder(first, torch.get_num_threads())
    learned = with_taught_ground(card, job.datasets, COVER_FOLDER)
    windows, validation, test = (
        [read_window(path, encode, calibration) for path in list_windows(job.datasets, split)]
        for split in SPLITS
    )
    schedule = replace(job.fit, frozen=job.fit.frozen + (() if job.unfreeze else ("stem",)))
    checkpoint = _checkpoint(job, card, first, list_windows(job.datasets))
    Path(job.output).mkdir(parents=True, exist_ok=True)
    history = tune_cover(network, windows, validation, schedule, job.augment, checkpoint, progress)

    # The int8 trunk reaches into layers that were trained, so its ranges are set afresh.
    rng = np.random.default_rng(job.fit.seed)
    samples = [draw_sample(windows, job.augment, rng) for _ in range(RANGE_SAMPLES)]
    model = export(network, learned, samples)
    before = score_cover(test, encode, calibration)
    after = score_cover(test, onnx_encoder(model, torch.get_num_threads()), calibration)
    if refused := harm(before, after):
        unchanged = replace(card, confidence=first.card.confidence, lean=first.card.lean)
        model = replace(first, card=unchanged)
        calibration = cover_of(first)
    training = card.training | _provenance(job, schedule)
    model = replace(model, card=replace(model.card, cover=calibration, training=training))
    cover = {"windows": len(test), "epochs": len(history), "refused": refused}
    cover_figures = cover | {"before": asdict(before), "after": asdict(after)}
    found = {"started_from": first.card.name, "cover": cover_figures}
    return Trained(model, found, {"cover_history": history})


def _train_classes(
    job: Training,
    classes: list[str],
    splits: Splits,
    start: Model | None,
    rival: Model | None,
    progress: Progress,
) -> Trained:
    """Train on class folders, from a model or afresh, and score the result beside a rival."""
    torch.manual_seed(job.fit.seed)
    network, card = _continued(job, start, classes) if start else _fresh(job, classes, splits.train)
    schedule = replace(job.fit, frozen=job.fit.frozen + (COVER_PATH if card.cover else ()))
    checkpoint = _checkpoint(job, card, start, [path for part in splits for path in part.paths])
    card = with_taught_ground(card, job.datasets, SAMPLES)
    # Slight samples alone would choose the epoch that sees least damage.
    telling = {classes[label] for label in splits.validation.labels} - {BACKGROUND}
    judge = Images([], [], len(classes)) if telling == {SLIGHT} else splits.validation
    Path(job.output).mkdir(parents=True, exist_ok=True)
    history = train_classifier(
        network, splits.train, judge, schedule, job.augment, checkpoint, progress
    )
    model = export(network, card, splits.train.spread(RANGE_SAMPLES))
    if start and card.cover:
        model = with_trunk_of(model, start)
    found, chart = _class_figures(model, rival, splits, history)
    floor = rates_hold(model, splits.train)
    found["rates_denied"] = set(GRADES) <= set(classes) and not floor
    training = card.training | _provenance(job, schedule) | {"images": len(splits.train.paths)}
    card = replace(card, rate_floor=floor, training=training)
    return Trained(replace(model, card=card), found, {"history": history}, chart)


def _provenance(job: Training, schedule: Schedule) -> dict[str, Any]:
    names = [Path(dataset).resolve().name for dataset in job.datasets]
    return {"datasets": names, "fit": asdict(schedule)}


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


def _fresh(job: Training, classes: list[str], images: Images) -> tuple[Network, Card]:
    arch = job.arch or DEFAULT_MODEL
    # Class labels cannot teach a cover map, so the model borrows the default's.
    no_cover = {"cover": False} if arch == DEFAULT_MODEL else {}
    settings = full_settings(arch, job.settings | no_cover)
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


def _checkpoint(job: Training, card: Card, first: Model | None, paths: list[Path]) -> Path:
    files = [(path.resolve(), path.stat().st_mtime_ns) for path in paths]
    asked = job.model_dump(exclude={"datasets", "output"})
    return checkpoint_for(job.output, asked, card, first and first.digest, files)


def _class_figures(
    model: Model, first: Model | None, splits: Splits, history: History
) -> tuple[dict[str, Any], bytes]:
    """Score the exported model, as `map` will run it, and draw its chart."""
    card, scored = model.card, "test" if splits.test.paths else "validation"
    images: Images = getattr(splits, scored)
    chances = _chances(model, images)
    found = metrics(chances, images.labels)
    found |= {"split": scored, "classes": card.classes, "epochs": len(history)}
    found["started_from"] = card.training["started_from"]
    if first and first.card.classes == card.classes:
        found["accuracy_before"] = metrics(_chances(first, images), images.labels)["accuracy"]
    right = chances.argmax(1) == images.labels
    return found, training_chart(history, chances.max(1), right)


def _chances(model: Model, images: Images) -> Floats:
    encode = onnx_encoder(model, torch.get_num_threads())
    samples = map(images.sample, range(len(images.paths)))
    vectors = [encode([sample.window], [sample.masks])[0].vectors for sample in samples]
    return model.head(np.concatenate(vectors), model.card.dropout)

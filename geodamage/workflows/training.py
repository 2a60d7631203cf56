"""`train`: a model folder and its report, from class folders."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field

from geodamage.classes import SEVERE, SLIGHT, TILE_CLASSES
from geodamage.display.charts import training_report
from geodamage.errors import InputError, OutputError
from geodamage.inputs.toml_file import Located, ModelName, Table
from geodamage.models.card import Card
from geodamage.models.encoder import onnx_encoder
from geodamage.models.folder import CARD, DEFAULT, Model, load_model, save_model
from geodamage.models.head import Floats
from geodamage.models.networks import build_network
from geodamage.models.networks.base import Network
from geodamage.models.networks.loading import load_network
from geodamage.store.folder import writing
from geodamage.training.class_folders import DESCRIPTION, read_datasets
from geodamage.training.classifier import Images, metrics, split_images, train_classifier
from geodamage.training.export import RANGE_SAMPLES, export
from geodamage.training.fit import Schedule
from geodamage.training.paper_augment import Augmentation
from geodamage.training.pretrained import load_pretrained
from geodamage.workflows.mapping import Progress, silent

COVER_PATH = ("stem", "branches", "decoder")


class Training(Table):
    """The arguments of `geodamage train`, and the [train] table of a pipeline file."""

    datasets: list[Located] = Field(min_length=1)
    output: Located
    arch: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    init: ModelName | None = None
    unfreeze: bool = False
    pretrained: bool = True
    fit: Schedule = Schedule(epochs=20, learning_rate=3e-4, patience=5)
    augment: Augmentation = Augmentation()


def train(job: Training, progress: Progress = silent) -> dict[str, Any]:
    """Train, or go on after a kill. Writes the model and its report; returns test figures."""
    folder = Path(job.output)
    if (folder / CARD).exists():
        raise OutputError(
            f"{folder}: already holds a model, which is never written over. Choose another -o."
        )
    table, classes = read_datasets(job.datasets, job.fit.seed)
    first = load_model(job.init) if job.init else None
    ours = any(Path(dataset, DESCRIPTION).exists() for dataset in job.datasets)
    if set(classes) <= set(TILE_CLASSES) and (ours or first):
        if missing := {SLIGHT, SEVERE} - set(table["class"][table.split == "train"]):
            raise InputError(
                f"{job.datasets[0]}: has no {min(missing)} sample to train on, so the model would "
                "unlearn it. Label some."
            )
        classes = list(TILE_CLASSES)
    splits = {name: split_images(table, classes, name) for name in ("train", "validation", "test")}
    scored = next((name for name in ("test", "validation") if splits[name].paths), None)
    if scored is None or not splits["train"].paths:
        raise InputError(
            f"{job.datasets[0]}: has too few images to train and to test on. Add more."
        )

    torch.manual_seed(job.fit.seed)
    network, card, started_from = _start(job, first, classes)
    schedule = replace(job.fit, frozen=job.fit.frozen + (COVER_PATH if card.cover else ()))
    # A checkpoint serves only the same job on the same files.
    files = [(str(path.resolve()), path.stat().st_mtime_ns) for path in table.path]
    same_job = repr(
        (
            job.model_dump(exclude={"datasets", "output"}),
            first and first.digest,
            started_from,
            files,
        )
    )
    checkpoint = (
        folder / f"checkpoint-{hashlib.sha256(same_job.encode()).hexdigest()[:12]}.safetensors"
    )
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        history = train_classifier(
            network,
            splits["train"],
            splits["validation"],
            schedule,
            job.augment,
            checkpoint,
            progress,
        )
        spread = np.linspace(0, len(splits["train"].paths) - 1, RANGE_SAMPLES).astype(int)
        model = export(
            network, card, [splits["train"].sample(index) for index in np.unique(spread)]
        )
        chances, labels = _chances(model, splits[scored]), splits[scored].labels
        found = metrics(chances, labels) | {
            "split": scored,
            "classes": classes,
            "started_from": started_from,
        }
        if first and first.card.classes == classes:
            found["accuracy_before"] = metrics(_chances(first, splits[scored]), labels)["accuracy"]
        page = training_report(
            card.name, classes, history, found, chances.max(1), chances.argmax(1) == labels
        )
        (folder / "report.html").write_text(page, "utf-8")
        (folder / "metrics.json").write_text(json.dumps(found | {"history": history}, indent=2))
        training = {
            "datasets": [Path(dataset).resolve().name for dataset in job.datasets],
            "images": len(splits["train"].paths),
            "started_from": started_from,
            "terms": " ".join(
                filter(
                    None,
                    ["Those of its datasets.", first.card.training.get("terms") if first else None],
                )
            ),
            "fit": asdict(schedule),
        }
        save_model(replace(model, card=replace(card, training=training, accuracy=found)), folder)
        for stale in folder.glob("checkpoint-*.safetensors"):
            stale.unlink()
    return found


def _start(job: Training, first: Model | None, classes: list[str]) -> tuple[Network, Card, str]:
    """Return the network to train, its card, and where its weights come from."""
    name = Path(job.output).resolve().name
    if first is None:
        arch = job.arch or DEFAULT
        # Class labels cannot teach a cover map, so the model borrows the default's.
        settings = ({"cover": False} if arch == DEFAULT else {}) | job.settings
        network = build_network(arch, len(classes), settings)
        source = (job.pretrained and load_pretrained(network)) or "random weights"
        return network, Card(name, arch, settings, classes, dropout=network.dropout), source
    card = first.card
    if job.settings or job.arch not in (None, card.architecture):
        raise InputError(
            f"--init {job.init} is a {card.architecture}, and keeps its shape. Leave out --arch "
            "and settings."
        )
    network = load_network(first)
    if card.classes != classes:
        network.head[-1] = torch.nn.Linear(first.head.weight.shape[1], len(classes))
    # The cover map stays true only while all that draws it is frozen.
    cover = card.cover if card.classes == classes and not job.unfreeze else None
    return (
        network,
        Card(
            name,
            card.architecture,
            card.settings,
            classes,
            cover,
            dropout=card.dropout,
            learned_blocks=card.learned_blocks,
        ),
        card.name,
    )


def _chances(model: Model, images: Images) -> Floats:
    encode = onnx_encoder(model, torch.get_num_threads())
    samples = map(images.sample, range(len(images.paths)))
    return model.head(
        np.concatenate([encode([s.window], [s.masks])[0].vectors for s in samples]),
        model.card.dropout,
    )

"""What a user asks to have trained, where the training starts, and what comes of it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from geodamage.errors import InputError
from geodamage.models.card import Card
from geodamage.models.folder import Model
from geodamage.models.networks import build_network, full_settings, load_network
from geodamage.models.networks.base import HeadLayers, Network
from geodamage.toml_file import Located, ModelName, Paths, Table, job_of, read_pipeline
from geodamage.training.augment import Augmentation
from geodamage.training.classifier import Images
from geodamage.training.fit import History, checkpoint_for
from geodamage.training.pretrained import load_pretrained
from geodamage.training.schedule import Schedule

DEFAULT_ARCHITECTURE = "cct"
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
        augment: The fields of `geodamage.training.augment.Augmentation`.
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


@dataclass(frozen=True)
class Trained:
    """A model, with what its report shows."""

    model: Model
    figures: dict[str, Any]
    histories: dict[str, History]
    chart: bytes | None = None


def new_network(job: Training, classes: list[str], images: Images) -> tuple[Network, Card]:
    """Return a network with ImageNet's weights where they can be had, and its card."""
    arch = job.arch or DEFAULT_ARCHITECTURE
    # Class labels cannot teach a cover map, so the model borrows the default's.
    no_cover = {"cover": False} if arch in (DEFAULT_ARCHITECTURE, "ms-slca-vit") else {}
    settings = full_settings(arch, job.settings | no_cover)
    network = build_network(arch, len(classes), settings)
    source = load_pretrained(network, images.draw) if job.pretrained else None
    training = {"started_from": source or "random weights", "terms": TERMS}
    card = Card(job.name, arch, settings, classes, dropout=network.dropout, training=training)
    return network, card


def continued_network(job: Training, first: Model, classes: list[str]) -> tuple[Network, Card]:
    """Return a model's network, with a new head if the classes differ, and its new card."""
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
    inherited_terms = card.training.get("terms", "").removeprefix(TERMS).strip()
    return network, replace(
        card,
        name=job.name,
        classes=classes,
        # The cover map stays true only while all that draws it is frozen.
        cover=card.cover if card.classes == classes and not job.unfreeze else None,
        training={"started_from": card.name, "terms": f"{TERMS} {inherited_terms}".strip()},
    )


def job_checkpoint(job: Training, card: Card, first: Model | None, paths: list[Path]) -> Path:
    """Return the checkpoint of just this job on just these files, in a folder that exists."""
    files = [(path.resolve(), path.stat().st_mtime_ns) for path in paths]
    asked = job.model_dump(exclude={"datasets", "output"})
    Path(job.output).mkdir(parents=True, exist_ok=True)
    return checkpoint_for(job.output, asked, card, first and first.digest, files)


def provenance(job: Training, schedule: Schedule) -> dict[str, Any]:
    """Return what a card says of the data and the budget."""
    names = [Path(dataset).resolve().name for dataset in job.datasets]
    return {"datasets": names, "fit": asdict(schedule)}

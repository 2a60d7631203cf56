"""What a user asks to have trained, and what comes of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from geodamage.models.folder import Model
from geodamage.toml_file import Located, ModelName, Paths, Table
from geodamage.training.checkpoint import History
from geodamage.training.data.paper_augment import Augmentation
from geodamage.training.schedule import Schedule
from geodamage.workflows.pipelines import job_of, read_pipeline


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


@dataclass(frozen=True)
class Trained:
    """A model, with what its report shows."""

    model: Model
    figures: dict[str, Any]
    histories: dict[str, History]
    chart: bytes | None = None

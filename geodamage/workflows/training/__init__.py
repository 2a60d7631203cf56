"""`train`: a model folder and its report, from class folders and cover windows."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from geodamage.classes import SEVERE, SLIGHT
from geodamage.errors import OutputError
from geodamage.models.folder import CARD, Model, load_model, save_model
from geodamage.outputs.charts import training_report
from geodamage.outputs.folder import writing
from geodamage.training.data.class_folders import list_images
from geodamage.workflows.progress import Progress, silent
from geodamage.workflows.training.classes import read_splits, train_classes
from geodamage.workflows.training.cover import teaches_cover, train_cover
from geodamage.workflows.training.job import Trained, Training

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
        _save(trained, folder)
    return trained.figures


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
    model, figures = trained.model, trained.figures
    page = training_report(model.card.name, figures, trained.chart)
    (folder / "report.html").write_text(page, "utf-8")
    (folder / "metrics.json").write_text(json.dumps(figures | trained.histories, indent=2))
    save_model(replace(model, card=replace(model.card, accuracy=figures)), folder)
    for stale in folder.glob("checkpoint-*.safetensors"):
        stale.unlink()

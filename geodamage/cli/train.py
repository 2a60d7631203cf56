"""geodamage train"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from geodamage.cli import options
from geodamage.errors import GpuError
from geodamage.notes import note
from geodamage.options import Device


@click.command("train", short_help="Train or fine-tune a model on class folders.")
@click.argument("datasets", nargs=-1, required=True, metavar="DATASET...")
@click.option(
    "-o", "--output", required=True, metavar="FOLDER", help="Where the model and its report go."
)
@click.option(
    "--init",
    metavar="NAME_OR_FOLDER",
    help="Fine-tune this model. For damage maps, start with cct.",
)
@click.option(
    "--arch",
    metavar="NAME",
    help="cct, cct-paper, ms-slca-vit, resnet, efficientnet or vit.  [default: cct]",
)
@click.option(
    "--epochs",
    type=click.IntRange(1),
    metavar="N",
    help="At most; it stops when validation stalls.  [default: 20]",
)
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Sets the random draws.")
@click.option(
    "--unfreeze", is_flag=True, help="With --init cct, train every layer. For large datasets."
)
@click.option(
    "--recipe",
    metavar="FILE",
    help="A pipeline file with a [train] table, such as a paper's settings.",
)
@options.declared("device", default=None, help="[default: a GPU if there is one]")
def command(
    datasets: tuple[str, ...],
    output: str,
    recipe: str | None,
    epochs: int | None,
    seed: int | None,
    device: Device | None,
    **start: Any,
) -> None:
    """Train on folders from `geodamage dataset`, or on any folder of class folders.

    With --init cct, a dataset of graded buildings teaches the cover map too.

    If it is killed, the same command goes on from the last finished epoch.
    """
    _choose_device(device)
    from geodamage.outputs import terminal
    from geodamage.training.job import Training, read_training
    from geodamage.workflows.training import train

    if recipe:
        job = read_training(recipe, datasets, output)
    else:
        job = Training(datasets=datasets, output=output)
    # Options that are given overrule the recipe.
    fit = replace(
        job.fit, epochs=epochs or job.fit.epochs, seed=job.fit.seed if seed is None else seed
    )
    given = {name: value for name, value in start.items() if value}
    job = job.model_copy(update=given | {"fit": fit})
    with terminal.progress_bar("Training") as progress:
        terminal.show_training(train(job, progress), Path(output))


def _choose_device(device: Device | None) -> None:
    """Training takes any GPU that works: hide them from it, or say why there is none."""
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    elif device == "cuda":
        from geodamage.models.runtime import working_gpu

        try:
            working_gpu()
        except GpuError as error:
            note("--device cuda", f"{error}. The processor does the work.")

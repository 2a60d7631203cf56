"""geodamage run"""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from geodamage.errors import InputError

COUNTS = ("blocks", "severe", "moderate", "not_assessed")


@click.command("run", short_help="Run a pipeline file: a batch of maps, or training.")
@click.argument("pipeline", metavar="PIPELINE.toml")
def command(pipeline: str) -> None:
    """Run the [[map]], [train], [recipe] or [compare] tables in a TOML file.

    A batch goes on past a map that fails, and then exits with status 1. It can end with a
    [merge] table.
    """
    from geodamage.toml_file import read_pipeline

    kind, content = read_pipeline(pipeline)
    run = {"map": _maps, "train": _train}.get(kind, _research)
    run(content, pipeline)


def _maps(content: dict[str, Any], path: str) -> None:
    from geodamage.outputs import terminal
    from geodamage.outputs.rendering import number
    from geodamage.workflows.batch import map_batch, merge_batch, read_batch, read_merge

    requests = read_batch(content, path)
    merge = read_merge(content, path)
    with terminal.progress_bar("Grading") as progress:
        finished = list(map_batch(requests, progress))
    if merge:
        finished.append(merge_batch(requests, merge))
    rows = [
        (
            run.folder.name,
            "failed" if run.error else "done",
            *(number(run.totals.get(name)) for name in COUNTS),
            number(run.kappa, 2),
            number(run.seconds),
        )
        for run in finished
    ]
    header = ["Output", "Status", "Blocks", "Severe", "Moderate", "Unseen", "Kappa", "Seconds"]
    terminal.show_table(header, rows, text_columns=2)
    if failed := [run for run in finished if run.error]:
        for run in failed:
            click.echo(f"{run.folder.name}: {run.error}", err=True)
        raise SystemExit(1)


def _train(content: dict[str, Any], path: str) -> None:
    from geodamage.outputs import terminal
    from geodamage.toml_file import job_of
    from geodamage.training.job import Training
    from geodamage.workflows.training import train

    job = job_of(Training, "train", content, path)
    with terminal.progress_bar("Training") as progress:
        terminal.show_training(train(job, progress), Path(job.output))


def _research(content: dict[str, Any], path: str) -> None:
    """Run a job that remakes or compares models. Its code is not in the wheel."""
    try:
        jobs = import_module("pipelines.remake.jobs")
    except ModuleNotFoundError as error:
        if not (error.name or "").startswith("pipelines"):
            raise
        raise InputError(
            f"{path}: [recipe] and [compare] jobs need a clone of geodamage. In one, run: "
            'pip install --editable ".[research]"'
        ) from error
    jobs.run(content, path)

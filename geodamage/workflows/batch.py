"""[[map]] tables of a pipeline file: many scenes or towns, one after another."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, PositiveInt, create_model

from geodamage.damage.damage_map import DamageMap
from geodamage.errors import GeodamageError, InputError
from geodamage.notes import Progress, silent
from geodamage.options import (
    OPTIONS,
    Count,
    Date,
    Dates,
    Export,
    Exports,
    File,
    Folder,
    Forgotten,
    Images,
    Layer,
    NameOrFolder,
    Remembered,
)
from geodamage.project.folder import Project
from geodamage.project.summary import summarise
from geodamage.toml_file import Located, ModelName, Paths, Table, checked, one_or_many
from geodamage.urls import without_urls
from geodamage.workflows.mapping import map_damage
from geodamage.workflows.merging import merge
from geodamage.workflows.request import Request

Day = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, date) else v)]
# The keys are the options. These types of option are written differently in a file than in Python.
IN_A_FILE: dict[Any, Any] = {
    Images: Paths,
    Layer: Located,
    File: Located,
    Folder: Located,
    NameOrFolder: ModelName,
    Count: PositiveInt,
    Date: Day,
    Dates: Day | tuple[Day, ...],
    Forgotten: Annotated[tuple[Remembered, ...], one_or_many],
    Exports: Annotated[tuple[Export, ...], one_or_many],
}


class Merge(Table):
    """The [merge] table, with which a batch can end."""

    output: Annotated[Located, Field(min_length=1)]
    folders: Paths = ()  # beside those of the batch
    title: str | None = None
    export: Annotated[tuple[Export, ...], one_or_many] = ()


def _schema() -> type[Table]:
    keys: dict[str, Any] = {
        name: (IN_A_FILE.get(option.type, option.type), None) for name, option in OPTIONS.items()
    }
    images, _ = keys.pop("images")
    own: dict[str, Any] = {"images": (images, Field(min_length=1)), "output": keys.pop("output")}
    defaults = create_model("Defaults", __base__=Table, **keys)
    one_map = create_model("Map", __base__=defaults, **own)
    maps = (list[one_map], Field(min_length=1))  # type: ignore[valid-type]
    return create_model(
        "Batch", __base__=Table, defaults=(defaults, None), map=maps, merge=(Merge, None)
    )


@dataclass(frozen=True)
class Finished:
    folder: Path
    seconds: float
    totals: dict[str, float] = field(default_factory=dict)
    kappa: float | None = None
    error: str | None = None


def read_batch(content: dict[str, Any], path: str | Path) -> list[Request]:
    """Return a request for each [[map]] table of a pipeline file."""
    batch = checked(_schema(), content, path).model_dump(exclude_unset=True)
    requests = []
    for number, table in enumerate(batch["map"], 1):
        # TOML has no null, so "" is how a map does without a default, or what its folder remembers.
        stated = batch.get("defaults", {}) | table
        given = {key: value for key, value in stated.items() if value != ""}
        cancelled = [key.replace("_", "-") for key, value in stated.items() if value in ("", ())]
        given["forget"] = [*given.get("forget", ()), *set(cancelled) & set(get_args(Remembered))]
        try:
            request = Request(**given)
        except InputError as error:
            raise InputError(f"{path}: map {number}: {error}") from error
        requests.append(replace(request, output=Path(path).resolve().parent / request.folder))
    (folder, count), *_ = Counter(request.folder for request in requests).most_common()
    if count > 1:
        raise InputError(
            f"{path}: {count} maps would be written to {folder.name}. Give each its own output."
        )
    return requests


def read_merge(content: dict[str, Any], path: str | Path) -> Merge | None:
    """Return the [merge] table of a pipeline file, if it has one."""
    job: Merge | None = getattr(checked(_schema(), content, path), "merge")  # noqa: B009
    if job and Path(job.output) in [request.folder for request in read_batch(content, path)]:
        raise InputError(f"{path}: merge.output is also a map's output. Give it its own.")
    return job


def map_batch(requests: list[Request], progress: Progress = silent) -> Iterator[Finished]:
    """Map each in turn. One that fails, however it fails, does not stop the next."""
    for request in requests:
        yield _finished(request.folder, partial(map_damage, request, progress))


def merge_batch(requests: list[Request], job: Merge) -> Finished:
    """Merge a batch's folders. Of one whose map failed, any earlier map serves."""
    mapped = [request.folder for request in requests if Project(request.folder).geopackage.exists()]
    run = partial(merge, [*mapped, *job.folders], job.output, job.title, job.export)
    return _finished(Path(job.output), run)


def _finished(folder: Path, run: Callable[[], DamageMap]) -> Finished:
    start = time.monotonic()
    try:
        summary = summarise(run())
    except Exception as error:
        cause = str(error) if isinstance(error, GeodamageError) else without_urls(repr(error))
        return Finished(folder, time.monotonic() - start, error=cause)
    kappa = summary.accuracy["kappa"] if summary.accuracy else None
    return Finished(folder, time.monotonic() - start, summary.totals, kappa)

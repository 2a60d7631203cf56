"""[[map]] tables of a pipeline file: many scenes or towns, one after another."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from geodamage.classes import WINDOW_PX
from geodamage.display.overview import overview
from geodamage.errors import GeodamageError, InputError
from geodamage.inputs.toml_file import Located, ModelName, Table, checked
from geodamage.models.folder import DEFAULT
from geodamage.workflows.mapping import Progress, map_damage, silent
from geodamage.workflows.survey import Export, Request

one_or_many = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class MapOptions(Table):
    """The options of `geodamage map`."""

    roads: Located | None = None
    admin: Located | None = None
    blocks: Located | None = None
    footprints: Located | None = None
    reference: Located | None = None
    before: Annotated[tuple[Located, ...], one_or_many] = ()
    model: ModelName = DEFAULT
    bbox: tuple[float, float, float, float] | None = None
    bands: tuple[int, int, int] | None = None
    before_bands: tuple[int, int, int] | None = None
    assume_crs: str | None = None
    label_column: str | None = None
    words: dict[str, str] = Field(default_factory=dict)
    stride: int = WINDOW_PX
    threshold: float = 0.5
    rules: Literal["default", "paper"] = "default"
    workers: int | None = Field(default=None, ge=1)
    scheduler: str | None = None
    acquired: Annotated[
        str | None, BeforeValidator(lambda v: str(v) if isinstance(v, date) else v)
    ] = None
    credit: str | None = None
    export: Annotated[tuple[Export, ...], one_or_many] = ()


class MapTable(MapOptions):
    images: Annotated[tuple[Located, ...], one_or_many, Field(min_length=1)]
    output: Located | None = None


class Batch(Table):
    defaults: MapOptions = MapOptions()
    map: list[MapTable] = Field(min_length=1)


@dataclass(frozen=True)
class Finished:
    folder: Path
    seconds: float
    totals: dict[str, float] | None = None
    kappa: float | None = None
    error: str | None = None


def read_batch(content: dict[str, Any], path: str | Path) -> list[Request]:
    batch = checked(Batch, content, path)
    tables = [dict(batch.defaults) | table.model_dump(exclude_unset=True) for table in batch.map]
    requests = [Request(**table) for table in tables]
    requests = [
        replace(request, output=Path(path).resolve().parent / request.folder)
        for request in requests
    ]
    (folder, count), *_ = Counter(request.folder for request in requests).most_common()
    if count > 1:
        raise InputError(
            f"{path}: {count} maps would be written to {folder.name}. Give each its own output."
        )
    return requests


def map_batch(requests: list[Request], progress: Progress = silent) -> Iterator[Finished]:
    """Map each in turn. One that fails, however it fails, does not stop the next."""
    for request in requests:
        start = time.monotonic()
        try:
            summary = overview(map_damage(request, progress))
        except Exception as error:
            cause = str(error) if isinstance(error, GeodamageError) else repr(error)
            yield Finished(request.folder, time.monotonic() - start, error=cause)
        else:
            kappa = summary.accuracy["kappa"] if summary.accuracy else None
            yield Finished(request.folder, time.monotonic() - start, summary.totals, kappa)

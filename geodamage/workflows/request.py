"""What a user asks to have mapped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from geodamage.assess.settings import Settings
from geodamage.classes import WINDOW_PX
from geodamage.errors import InputError
from geodamage.imagery.raster import file_name
from geodamage.layers.vectors import (
    Source,
    source_name,
)
from geodamage.models.folder import DEFAULT

Export = Literal["geojson", "kml"]
LAYERS = ("roads", "admin", "blocks", "footprints", "reference")


@dataclass(frozen=True)
class Request:
    """The arguments of `geodamage map`. Layers are paths or GeoDataFrames."""

    images: Sequence[str | Path]
    roads: Source | None = None
    admin: Source | None = None
    blocks: Source | None = None
    footprints: Source | None = None
    reference: Source | None = None
    before: Sequence[str | Path] = ()
    output: str | Path | None = None
    model: str | Path = DEFAULT
    bbox: tuple[float, float, float, float] | None = None
    bands: tuple[int, int, int] | None = None
    before_bands: tuple[int, int, int] | None = None
    assume_crs: str | None = None
    label_column: str | None = None
    words: Mapping[str, str] = field(default_factory=dict)
    stride: int = WINDOW_PX
    threshold: float = 0.5
    rules: Literal["default", "paper"] = "default"
    workers: int | None = None
    scheduler: str | None = None
    acquired: str | None = None
    credit: str | None = None
    export: Sequence[Export] = ()

    def __post_init__(self) -> None:
        if self.workers and self.scheduler:
            raise InputError(
                "--workers starts a cluster and --scheduler joins one. Give only one of them."
            )
        if self.settings.rules == "paper" and self.footprints is None:
            raise InputError(
                "--rules paper counts building footprints. Give them with --footprints."
            )

    @property
    def settings(self) -> Settings:
        return Settings(self.stride, self.threshold, self.rules)

    @property
    def folder(self) -> Path:
        return Path(self.output or f"{Path(file_name(str(self.images[0]))).stem}_damage")

    @property
    def names(self) -> dict[str, str]:
        """The inputs' file names, which is all that the outputs say of them."""
        images = {"image": self.images, "before": self.before}
        layers = {name: getattr(self, name) for name in LAYERS}
        return {
            name: ", ".join(file_name(str(path)) for path in paths)
            for name, paths in images.items()
            if paths
        } | {name: source_name(source) for name, source in layers.items() if source is not None}

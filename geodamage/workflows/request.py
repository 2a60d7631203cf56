"""What a user asks to have mapped."""

import math
from dataclasses import dataclass
from pathlib import Path

from geodamage.damage.damage_map import Settings
from geodamage.damage.debris import check_storeys
from geodamage.damage.scenes import check_dates
from geodamage.errors import InputError
from geodamage.imagery.discovery import image_name
from geodamage.notes import short_list
from geodamage.options import (
    LAYER_OPTIONS,
    OPTIONS,
    Device,
    Export,
    Exports,
    Forgotten,
    Images,
    Options,
    Remembered,
    Rules,
    check_choices,
    listed,
    tile_url,
)
from geodamage.vectors.reading import source_name
from geodamage.vectors.region import MARGIN_M

LISTS = [name for name, option in OPTIONS.items() if option.type in (Images, Exports, Forgotten)]


@dataclass(frozen=True)
class Request(Options):
    """The arguments of `geodamage map`, under the same names, with `_` for `-`.

    Layers are paths or GeoDataFrames. `images`, `before` and `export` are lists, or one value.
    `geodamage map --help` and `geodamage.options.Options` describe each argument.

    >>> request = Request("scenes/north.tif", roads="roads.shp", export=["kml", "gpx"])
    >>> request.images, request.folder.name
    (['scenes/north.tif'], 'north_damage')
    """

    def __post_init__(self) -> None:
        for name in LISTS:
            if isinstance(one := getattr(self, name), str | Path):  # or it is read letter by letter
                object.__setattr__(self, name, [one])
        check_choices("export", self.export, Export)
        check_choices("rules", self.rules, Rules)
        check_choices("device", self.device, Device)
        if self.workers and self.scheduler:
            raise InputError(
                "--workers starts a cluster and --scheduler joins one. Give only one of them."
            )
        check_dates(listed(self.acquired), len(self.images), self.event_date)
        if self.footprint_shift and not math.hypot(*self.footprint_shift) <= MARGIN_M:
            raise InputError(f"--footprint-shift: give metres, and {MARGIN_M:,} at most.")
        tile_url(self.basemap)
        check_storeys(self.storeys)
        check_choices("forget", self.forget, Remembered)
        self.settings  # noqa: B018 (which checks them)

    @property
    def settings(self) -> Settings:
        """The choices in the method."""
        given = {name: getattr(self, name) for name in ("stride", "threshold", "rules")}
        return Settings(**{name: value for name, value in given.items() if value is not None})

    @property
    def folder(self) -> Path:
        """Where the outputs go."""
        return Path(self.output or f"{Path(image_name(self.images[0])).stem}_damage")

    @property
    def names(self) -> dict[str, str]:
        """The inputs' file names, which is all that the outputs say of them."""
        images = {"image": self.images, "before": self.before}
        layers = {name: getattr(self, name) for name in LAYER_OPTIONS}
        of_images = {
            name: short_list(list(map(image_name, paths)))
            for name, paths in images.items()
            if paths
        }
        of_layers = {
            name: source_name(layer) for name, layer in layers.items() if layer is not None
        }
        return of_images | of_layers

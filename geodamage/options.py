"""The options of a map, declared once for the command line, Python and pipeline files.

An option's type says how each of those reads it. This module imports no library, so that `--help`
is instant.
"""

# ruff: noqa: RUF009  (`option` returns a dataclass field)

import os
import re
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, Union, get_args

from geodamage.classes import WINDOW_PX
from geodamage.errors import InputError

if TYPE_CHECKING:
    import geopandas as gpd

Images: TypeAlias = Sequence[str | Path]
Layer: TypeAlias = Union[str, Path, "gpd.GeoDataFrame", None]
File: TypeAlias = Annotated[str | Path | None, "a file that is no layer"]
Credits: TypeAlias = Annotated[Mapping[str, str], "by the option of an input"]
Folder: TypeAlias = str | Path | None
NameOrFolder: TypeAlias = Annotated[str | Path | None, "a bundled model, or a folder"]
Bbox: TypeAlias = tuple[float, float, float, float] | None
Shift: TypeAlias = tuple[float, float] | None
Position: TypeAlias = Annotated[tuple[float, float] | None, "a latitude and longitude"]
Bands: TypeAlias = tuple[int, int, int] | None
Words: TypeAlias = Mapping[str, str]
Date: TypeAlias = Annotated[str | None, "a date, or words for one"]
Dates: TypeAlias = Annotated[str | Sequence[str] | None, "one, or one for each image"]
Count: TypeAlias = Annotated[int | None, "at least 1"]
Rules: TypeAlias = Literal["default", "paper"]
Device: TypeAlias = Literal["cpu", "cuda"]
Export: TypeAlias = Literal["geojson", "kml", "gpx", "csv", "shp", "pdf", "packs"]
Exports: TypeAlias = Sequence[Export]
Fetchable: TypeAlias = Literal["imagery", "roads", "footprints", "admin"]
# What `report` can change too, as no class depends on it.
Revisable: TypeAlias = Literal[
    "sectors",
    "base",
    "population",
    "facilities",
    "storeys",
    "organisation",
    "contact",
    "logo",
    "credits",
]
Remembered: TypeAlias = Literal[
    "scenes",
    "before",
    "roads",
    "admin",
    "blocks",
    "footprints",
    "reference",
    Revisable,
    "model",
    "stride",
    "threshold",
    "rules",
    "event-date",
    "title",
    "assume-crs",
    "allow-ballpark",
    "footprint-shift",
    "all",
]
Forgotten: TypeAlias = Sequence[Remembered]

DEFAULT_MODEL = os.environ.get("GEODAMAGE_MODEL", "cct")
THRESHOLD = 0.5
EXPORTED_LAYERS = (
    "blocks",
    "collapses",
    "damaged_buildings",
    "road_access",
    "unseen_ground",
    "routes",
    "districts",
)
WALL_MAP = "wall_map.pdf"
PACKS_FOLDER = "sectors"
DISTRICTS_FOLDER = "districts"  # of the web map's pages, if it has several
# Overlap gives a dataset more samples.
MAP_STRIDE = WINDOW_PX
DATASET_STRIDE = WINDOW_PX // 2


def option(default: Any, help: str, metavar: str | None = None, flags: Sequence[str] = ()) -> Any:
    """Declare an option. Its flag is its name with dashes, unless flags are given."""
    wording = {"default": default, "help": help, "metavar": metavar, "flags": flags}
    return field(default_factory=lambda: copy(default), metadata=wording)


def listed(words: str | Sequence[str] | None) -> list[str]:
    """Return dates or other words as a list, however many were given."""
    return [words] if isinstance(words, str) else list(words or ())


def check_choices(name: str, given: str | Sequence[str] | None, choices: Any) -> None:
    """Refuse a word that is not one of a Literal's. In Python, nothing else would."""
    for word in listed(given):
        if word not in get_args(choices):
            raise InputError(f"{name}={word!r}: give one of {', '.join(get_args(choices))}.")


@dataclass(frozen=True)
class Options:
    """What can be asked of `map`. `dataset` and the other commands take some of these."""

    images: Images
    roads: Layer = option(
        None, "Roads that cut the ground into blocks. Without roads or blocks, a 112 m grid serves."
    )
    admin: Layer = option(
        None, "Districts. Only ground inside them is mapped, and each gets totals."
    )
    blocks: Layer = option(
        None, "Your own polygons to grade. All come back, with their attributes."
    )
    footprints: Layer = option(None, "Building outlines, to count the damaged ones.")
    reference: Layer = option(
        None, "Graded blocks, buildings or points to measure accuracy against."
    )
    before: Images = option(
        (), "An image from before the earthquake, to find the roofs that are gone."
    )
    output: Folder = option(
        None, "The folder to write.  [default: <ortho name>_damage]", flags=("-o", "--output")
    )
    model: NameOrFolder = option(
        None, f"cct, ms-slca-vit, or a folder from train or refit.  [default: {DEFAULT_MODEL}]"
    )
    bbox: Bbox = option(None, "Map only this area, in degrees or in the map's metres.")
    bands: Bands = option(None, "Band numbers, if the image's own tags are missing or wrong.")
    before_bands: Bands = option(None, "The same for --before.")
    assume_crs: str | None = option(
        None, "The CRS of any input that states none, as EPSG:4326.", "CRS"
    )
    label_column: str | None = option(
        None, "The column of damage labels, if it is not found.", "NAME"
    )
    words: Words = option(
        {}, "What one of your labels means, as ruined=destroyed. Repeat for each.", flags=["--word"]
    )
    stride: int | None = option(
        None,
        "Pixels between windows. Halving it takes four times as long.  "
        f"[default: {MAP_STRIDE} for a map, {DATASET_STRIDE} for a dataset]",
        "N",
    )
    threshold: float | None = option(
        None, f"Share of building area above which a tile is kept.  [default: {THRESHOLD}]"
    )
    rules: Rules | None = option(
        None, "With paper, tiles are kept and vote exactly as in the published method."
    )
    workers: Count = option(None, "How many processes grade at once.  [default: one for each core]")
    scheduler: str | None = option(
        None, "Use this Dask cluster instead of starting one.", "ADDRESS"
    )
    acquired: Dates = option(
        None, "When the image was taken, if its file does not say. Repeat for each image."
    )
    event_date: Date = option(
        None,
        "When the earthquake struck, as 2023-02-06T04:17+03:00, or its local day. No image from "
        "before it grades.",
    )
    credit: str | None = option(None, "Whose image it is. Printed on every output.", "TEXT")
    export: Exports = option(
        (),
        "Also write files for field teams: pdf is an A3 wall map, and packs a folder for each "
        "sector. Repeat for each.",
    )
    allow_ballpark: bool = option(
        False, "Use an input whose datum PROJ cannot shift. It may lie hundreds of metres off."
    )
    footprint_shift: Shift = option(
        None, "Move footprints by these metres, or 0,0 to leave them.  [default: onto their roofs]"
    )
    title: str | None = option(None, "The event and place, to head every output.", "TEXT")
    device: Device = option("cpu", "The processor, or NVIDIA GPUs, which need the train extra.")
    basemap: str | None = option(
        None, "Map tiles to offer in map.html, as https://host/{z}/{x}/{y}.png.", "URL"
    )
    forget: Forgotten = option(
        (),
        "Do not reuse this from the folder's last map: scenes, all, or an option's name, such as "
        "roads. Repeat for each.",
        "NAME",
    )
    before_acquired: Date = option(None, "When --before was taken, if its file does not say.")
    sectors: Layer = option(
        None, "Areas that divide the work among teams. Their sites get worksite ids, as C-6."
    )
    base: Position = option(
        None, "Where teams start their routes.  [default: the nearest way in to each site]"
    )
    population: Layer = option(None, "A raster or polygons of residents, to count them by class.")
    facilities: Layer = option(
        None,
        "Hospitals, schools and the like, to name those at sites.  [default: by tags]",
    )
    storeys: float | None = option(
        None, "The storeys of a usual building, for the debris, where footprints do not say.", "N"
    )
    organisation: str | None = option(None, "Who publishes the briefing and the wall map.", "TEXT")
    contact: str | None = option(None, "Where readers can ask, as an email address.", "TEXT")
    logo: File = option(None, "The organisation's logo, as a PNG or JPEG.")
    credits: Credits = option(
        {},
        'The credit and terms of a layer or of --before, as "roads=OpenStreetMap, ODbL". Repeat '
        "for each.",
        flags=["--credit-for"],
    )


OPTIONS = {declared.name: declared for declared in fields(Options)}
LAYER_OPTIONS = [name for name, declared in OPTIONS.items() if declared.type == Layer]


def export_names(kind: Export) -> list[str]:
    """Return a pattern for every file that an export can have.

    >>> export_names("gpx"), export_names("shp")[0]
    (['collapses.gpx', 'routes.gpx'], 'blocks.shp.zip')
    """
    if kind == "packs":
        return [f"{PACKS_FOLDER}/*/*.{suffix}" for suffix in ("pdf", "gpx", "html")]
    return [WALL_MAP] if kind == "pdf" else list(export_layer_files(kind).values())


def export_layer_files(kind: Export) -> dict[str, str]:
    """Return the name of each layer's file in an export."""
    suffix = "shp.zip" if kind == "shp" else kind
    layers = ["collapses", "routes"] if kind == "gpx" else EXPORTED_LAYERS
    return {name: f"{name}.{suffix}" for name in layers}


def tile_url(typed: str | None) -> str | None:
    """Return the URL of a base map's tiles as Leaflet takes it. "" and None stay as they are.

    >>> tile_url(" https://host/%7BZ%7D/{x}/{y}.png?key=a%2Fb")
    'https://host/{z}/{x}/{y}.png?key=a%2Fb'
    """
    if not typed:
        return typed
    url = re.sub(r"(?:{|%7B)(.*?)(?:}|%7D)", lambda m: f"{{{m[1].lower()}}}", typed, flags=re.I)
    blanks = set(re.findall("{(.*?)}", url)) - {"s", "r"}  # a subdomain, and a sharp screen
    if blanks not in ({"z", "x", "y"}, {"z", "x", "-y"}):
        raise InputError(
            "--basemap: give the URL of map tiles with {z}, {x} and {y} in it, and any other "
            "braces filled in."
        )
    return url.strip()

"""References and labels: graded polygons, footprints or points, in anyone's wording."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.classes import GRADES, NO_BUILDINGS
from geodamage.errors import InputError
from geodamage.layers.roles import POINT, POLYGON, Role, Site
from geodamage.layers.spreadsheet import SUFFIXES, read_spreadsheet
from geodamage.layers.vectors import Source, find_column, read_layer, source_name
from geodamage.layers.wording import BUILDING_STATES, DESTROYED, INTACT, OF_A_BLOCK, fold, meanings

LARGEST_FOOTPRINT_M2 = 1500
LAYER_NAMES = (
    "^blocks$",
    "builtupp",
    "builtupa|grading$",
    "reference|label|damage",
    "building|multipolygons",
)
OSM_FIELD = "destroyed[:_]building|destroyed_b?u?"  # shapefiles cut it short
FIELDS = (
    "damage_gra",
    "grading",
    "main_damage_site_class|main_damag|main_dmg",
    "damage",
    OSM_FIELD,
)
AUTHOR, TIME = "author|analyst|surveyor", "time|timestamp|datetime|date"


@dataclass(frozen=True)
class Wording:
    """How to read a layer whose labels are not recognised by themselves."""

    column: str | None = None
    words: Mapping[str, str] = field(default_factory=dict)


def read_grades(
    source: Source,
    option: str,
    site: Site,
    blocks: gpd.GeoDataFrame,
    wording: Wording,
    everywhere: bool = False,
) -> gpd.GeoDataFrame:
    """Return the labelled features, with their `meaning`: a block class or a building state.

    A `whole` one grades its own area. The others are counted into the blocks. Each has its
    `author` and `time` as typed, and a point its `longitude` and `latitude`. Features far from the
    image are left out, unless they are wanted from everywhere.
    """
    name, by_id = source_name(source), False
    if not isinstance(source, gpd.GeoDataFrame) and Path(source).suffix.lower() in SUFFIXES:
        source = read_spreadsheet(Path(source), blocks, site.assume_crs)
        by_id = (source.geom_type != "Point").all()
        if not source.to_crs(site.crs).intersects(site.area).any():
            raise InputError(
                f"{name}: does not overlap the image. Are longitude and latitude swapped?"
            )
    layer = read_layer(source, Role(option, (POLYGON, POINT), LAYER_NAMES, everywhere), site)
    # A point far off, or with its coordinates swapped, may have no place in the site's CRS.
    as_given = source if everywhere and isinstance(source, gpd.GeoDataFrame) else layer
    signed = _positions(as_given.geometry, site).assign(
        author=_column(layer, AUTHOR), time=_column(layer, TIME)
    )
    if "other_tags" in layer:
        layer["destroyed:building"] = layer.other_tags.str.extract(
            '"destroyed:building"=>"([^"]*)"'
        )[0]
    column = _label_column(name, layer, wording.column, meanings(wording.words))
    labels = layer[column].dropna().map(_text)
    labels = labels[labels.str.strip() != ""]
    if labels.empty:
        raise InputError(f"{name}: column {column} holds no label near the image. Fill some in.")
    shapes = layer.geometry[labels.index]
    known = meanings(wording.words, by_id or _are_areas(shapes) or _are_classes(labels, wording))
    if find_column(layer[[column]], OSM_FIELD):  # its value is yes, or the kind of building
        known = {fold(label): DESTROYED for label in labels.unique()} | {"no": INTACT}
    meaning = labels.map(fold).map(known)
    if meaning.isna().any():
        unknown = labels[meaning.isna()].unique().tolist()
        raise InputError(
            f"{name}: unknown label {', '.join(map(repr, unknown[:8]))} in column {column}. "
            f'Give --word "{unknown[0]}=MEANING": slight, moderate or severe for a block, or '
            "destroyed, damaged or intact for a building."
        )
    whole = _whole(name, labels, meaning, shapes, by_id)
    grades = gpd.GeoDataFrame({"meaning": meaning, "whole": whole}, geometry=shapes)
    return grades.join(signed).reset_index(drop=True)


def _positions(shapes: gpd.GeoSeries, site: Site) -> pd.DataFrame:
    points = shapes.where(shapes.geom_type == "Point").reset_index(drop=True)
    degrees = points.set_crs(points.crs or site.assume_crs, allow_override=True).to_crs(4326)
    return pd.DataFrame({"longitude": degrees.x.round(7), "latitude": degrees.y.round(7)})


def _column(layer: gpd.GeoDataFrame, pattern: str) -> pd.Series:
    name = find_column(layer, pattern)
    texts = layer[name].astype("str") if name else pd.Series("", layer.index, "str")
    texts = texts.str.replace(r"[\x00-\x20]+", " ", regex=True).str.strip()  # one printable line
    return texts.where(texts != "")


def _whole(
    name: str, labels: pd.Series, meaning: pd.Series, shapes: gpd.GeoSeries, by_id: bool
) -> pd.Series:
    """Say which features grade their own area, and refuse a layer where that is unclear."""
    classes = meaning.isin(GRADES) | ((meaning == NO_BUILDINGS) & (shapes.area == 0))
    states = meaning.isin(BUILDING_STATES)
    groups = by_id or _are_areas(shapes[states])
    # One "slightly damaged" house must not grade a block whose other houses fell.
    if classes.any() and states.any() and not (groups or _are_areas(shapes[classes])):
        raise InputError(
            f"{name}: {labels[classes].iloc[0]!r} grades a block, but {labels[states].iloc[0]!r} "
            "one building. Make them one kind with --word LABEL=MEANING: destroyed, damaged or "
            "intact for buildings, or slight, moderate or severe for blocks."
        )
    return (shapes.area > 0) & (~states | groups)


def _are_areas(shapes: gpd.GeoSeries) -> bool:
    """Say whether these are blocks or groups of buildings, and not single ones."""
    return bool(shapes.area.median() > LARGEST_FOOTPRINT_M2)


def _are_classes(labels: pd.Series, wording: Wording) -> bool:
    """Say whether the words that fit both a block and a building stand among classes alone."""
    known = meanings(wording.words)
    beside = {known.get(word) for word in map(fold, labels.unique()) if word not in OF_A_BLOCK}
    return bool(beside & set(GRADES) and not beside & set(BUILDING_STATES))


def _text(label: object) -> str:
    """A column of codes with a gap in it is read as floats."""
    return f"{label:g}" if isinstance(label, float) else str(label)


def _label_column(
    name: str, layer: gpd.GeoDataFrame, asked: str | None, known: Mapping[str, str]
) -> str:
    attributes = pd.DataFrame(layer.drop(columns="geometry"))
    columns = {str(column).lower(): str(column) for column in attributes.columns}
    if asked and asked.lower() in columns:
        return columns[asked.lower()]
    if not asked:
        # In our own files `damage` is the model's answer, which must never pass for a label.
        if column := columns.get("verified") or find_column(attributes, *FIELDS):
            return column
        if column := find_column(attributes, "label|class|grade|subtype"):
            return column
        fitting = [
            str(column)
            for column, values in attributes.items()
            if any(
                known.get(fold(_text(v)), "not_assessed") != "not_assessed"
                for v in values.dropna().unique()[:50]
            )
        ]
        if len(fitting) == 1:
            return fitting[0]
    raise InputError(
        f"{name}: which column holds the damage labels? Give --label-column one of: "
        f"{', '.join(columns.values()) or 'it has none'}."
    )

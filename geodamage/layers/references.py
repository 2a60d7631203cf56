"""References and labels: graded polygons, footprints or points, in anyone's wording."""

import re
from pathlib import Path

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.classes import GRADES, NO_BUILDINGS
from geodamage.errors import InputError
from geodamage.layers.label_columns import find_labels
from geodamage.layers.names import mended
from geodamage.layers.roles import POINT, POLYGON, Region, Role
from geodamage.layers.spreadsheet import BLOCK_ID, SUFFIXES, read_spreadsheet
from geodamage.layers.tags import DESTROYED_KEY, NO
from geodamage.layers.vectors import Source, find_column, note_left_out, read_layer, source_name
from geodamage.layers.wording import (
    BUILDING_STATES,
    DESTROYED,
    INTACT,
    OF_A_BLOCK,
    Wording,
    fold,
    meanings,
)

LARGEST_FOOTPRINT_M2 = 1500
LAYER_NAMES = (
    "^blocks$",
    "builtupp",
    "builtupa|grading$",
    "reference|label|damage",
    "building|multipolygons",
)
AUTHOR, TIME = "author|analyst|surveyor", "time|timestamp|datetime|date"


def read_grades(
    source: Source,
    option: str,
    region: Region,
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
        source = _read_rows(Path(source), region, blocks, everywhere)
        by_id = bool(find_column(source, BLOCK_ID))
    role = Role(option, (POLYGON, POINT), LAYER_NAMES, everywhere, in_words=True)
    layer = read_layer(source, role, region)
    # A point far off, or with its coordinates swapped, may have no place in the region's CRS.
    as_given = source if everywhere and isinstance(source, gpd.GeoDataFrame) else layer
    signed = _positions(as_given.geometry, region).assign(
        author=one_line(layer, AUTHOR), time=one_line(layer, TIME)
    )
    # Volunteers miss collapses, so a building they did not mark must never outrank the model.
    labels = find_labels(name, layer, wording, unmarked_stand=option == "--reference")
    shapes = layer.geometry[labels.index]
    of_blocks = by_id or _are_areas(shapes) or _are_classes(labels, wording)
    meaning = _meanings_of(name, labels, wording, of_blocks)
    whole = _whole(name, labels, meaning, shapes, by_id)
    grades = gpd.GeoDataFrame({"meaning": meaning, "whole": whole}, geometry=shapes)
    return grades.join(signed).reset_index(drop=True)


def _read_rows(
    path: Path, region: Region, blocks: gpd.GeoDataFrame, everywhere: bool
) -> gpd.GeoDataFrame:
    rows = read_spreadsheet(path, blocks, region.assume_crs)
    if not everywhere:  # the log of labels keeps such rows, and explains them itself
        note_left_out(path.name, rows.geom_equals(shapely.Point(0, 0)), "for lying at 0, 0")
    if not rows.to_crs(region.crs).intersects(region.area).any():
        raise InputError(
            f"{path.name}: does not overlap the image. Are longitude and latitude swapped?"
        )
    return rows


def _meanings_of(name: str, labels: pd.Series, wording: Wording, of_blocks: bool) -> pd.Series:
    """Return what each label means, and refuse a word that is not known."""
    words, known = labels.map(fold), meanings(wording.words, of_blocks)
    if re.fullmatch(DESTROYED_KEY, str(labels.name), re.I):  # yes, or the kind of building
        return words.isin(NO).map({True: INTACT, False: DESTROYED})
    meaning = words.map(known)
    if unknown := labels[meaning.isna()].unique().tolist():
        raise InputError(
            f"{name}: unknown label {', '.join(map(repr, unknown[:8]))} in column {labels.name}. "
            f'Give --word "{unknown[0]}=MEANING": slight, moderate or severe for a block, or '
            "destroyed, damaged or intact for a building."
        )
    return meaning


def _positions(shapes: gpd.GeoSeries, region: Region) -> pd.DataFrame:
    points = shapes.where(shapes.geom_type == "Point").reset_index(drop=True)
    degrees = points.set_crs(points.crs or region.assume_crs, allow_override=True).to_crs(4326)
    return pd.DataFrame({"longitude": degrees.x.round(7), "latitude": degrees.y.round(7)})


def one_line(layer: pd.DataFrame, pattern: str) -> pd.Series:
    """Return the column that a pattern names as tidy text, null where it is blank or absent."""
    name = find_column(layer, pattern)
    texts = mended(layer[name]) if name else pd.Series("", layer.index, "str")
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

"""References and labels: graded polygons, footprints or points, in any publisher's words."""

import re
from collections.abc import Mapping
from pathlib import Path

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.classes import GRADES, NO_BUILDINGS, NOT_ASSESSED
from geodamage.errors import InputError
from geodamage.notes import note
from geodamage.vectors.reading import Source, find_column, note_left_out, read_layer, source_name
from geodamage.vectors.region import POINT, POLYGON, Region, Role
from geodamage.vectors.spreadsheets import BLOCK_ID, SUFFIXES, read_spreadsheet
from geodamage.vectors.tags import DESTROYED_KEY, NO, RUINS, building_states, has_tag, mended
from geodamage.vectors.vocabulary import (
    BUILDING_STATES,
    DESTROYED,
    INTACT,
    MEANINGS,
    OF_A_BLOCK,
    Vocabulary,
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
AUTHOR = "author|analyst|surveyor"
TIME = "time|timestamp|datetime|date"
# What KoboToolbox, ODK Central and Survey123 add to each row. A shapefile cuts the last name short.
SUBMITTER = "_submitted_by|submittername|creator"
SUBMITTED_AT = "_submission_time|submissiondate|creationda(te)?"
SURVEY123_TIME = "%m/%d/%Y %I:%M:%S %p"

FEWEST_UNMARKED = 0.2  # for each marked building, in a layer that holds all buildings
# UNOSAT's later dates add a number, which a shapefile's short names count from 1.
UNOSAT_FIELD = r"(?:main_damage_[a-z_]*class|main_da(?:m|mag)?|main_dmg|dmgcls|damage_class)_?(\d*)"
MODELS_FIELD = "model_damage|model_dmg|p_collapsed?"  # marks one of our exports
FIELDS = ("damage_gra", "grading", "damage")


class NoLabelsError(InputError):
    """No column of a layer can be taken for its labels."""


def read_grades(
    source: Source,
    option: str,
    region: Region,
    blocks: gpd.GeoDataFrame,
    vocabulary: Vocabulary,
) -> gpd.GeoDataFrame:
    """Return the labelled features, with their `meaning`: a block class or a building state.

    A `whole` one grades its own area. The others are counted into the blocks. Each has its
    `author` and `time` as typed, and a point its `longitude` and `latitude`. Features far from the
    image are left out.
    """
    name = source_name(source)
    by_id = False
    if not isinstance(source, gpd.GeoDataFrame) and Path(source).suffix.lower() in SUFFIXES:
        source = read_rows(Path(source), region, blocks)
        by_id = bool(find_column(source, BLOCK_ID))
    role = Role(option, (POLYGON, POINT), LAYER_NAMES, in_words=True)
    layer = read_layer(source, role, region)
    signed = point_positions(layer.geometry, region).assign(**authors_and_times(layer))
    # Volunteers miss collapses, so a building they did not mark must never outrank the model.
    labels = find_labels(name, layer, vocabulary, unmarked_stand=option == "--reference")
    grades = grades_of(name, labels, layer.geometry[labels.index], vocabulary, by_id)
    if (unclear := grades.pop("unclear")).any():
        of_a_building = labels[grades.meaning.isin(BUILDING_STATES)].iloc[0]
        raise InputError(
            f"{name}: {labels[unclear].iloc[0]!r} grades a block, but {of_a_building!r} one "
            "building. Make them one kind with --word LABEL=MEANING: destroyed, damaged or "
            "intact for buildings, or slight, moderate or severe for blocks."
        )
    return grades.join(signed).reset_index(drop=True)


def grades_of(
    name: str, labels: pd.Series, shapes: gpd.GeoSeries, vocabulary: Vocabulary, by_id: bool
) -> gpd.GeoDataFrame:
    """Return each label's `meaning`, and whether it grades its `whole` shape.

    A block's class among the grades of single buildings is `unclear`. One "slightly damaged" house
    must not grade a block whose other houses fell.
    """
    of_blocks = by_id or _are_areas(shapes) or _are_classes(labels, vocabulary)
    meaning = _meanings_of(name, labels, vocabulary, of_blocks)
    classes = meaning.isin(GRADES) | ((meaning == NO_BUILDINGS) & (shapes.area == 0))
    states = meaning.isin(BUILDING_STATES)
    groups = by_id or _are_areas(shapes[states])
    mixed = states.any() and not (groups or _are_areas(shapes[classes]))
    whole = (shapes.area > 0) & (~states | groups)
    columns = {"meaning": meaning, "whole": whole, "unclear": classes & mixed}
    return gpd.GeoDataFrame(columns, geometry=shapes)


def read_rows(path: Path, region: Region, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Read a spreadsheet, and refuse one that has no row on the image."""
    rows = read_spreadsheet(path, blocks, region.assume_crs)
    note_left_out(path.name, rows.geom_equals(shapely.Point(0, 0)), "for lying at 0, 0")
    if not rows.to_crs(region.crs).intersects(region.area).any():
        raise InputError(
            f"{path.name}: does not overlap the image. Are longitude and latitude swapped?"
        )
    return rows


def _meanings_of(
    name: str, labels: pd.Series, vocabulary: Vocabulary, of_blocks: bool
) -> pd.Series:
    """Return what each label means, and refuse a word that is not known."""
    words = labels.map(fold)
    known = meanings(vocabulary.words, of_blocks)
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


def point_positions(shapes: gpd.GeoSeries, region: Region) -> pd.DataFrame:
    """Return the `longitude` and `latitude` of the shapes that are points."""
    points = shapes.where(shapes.geom_type == "Point").reset_index(drop=True)
    degrees = points.set_crs(points.crs or region.assume_crs, allow_override=True).to_crs(4326)
    return pd.DataFrame({"longitude": degrees.x.round(7), "latitude": degrees.y.round(7)})


def authors_and_times(layer: pd.DataFrame) -> dict[str, pd.Series]:
    """Return each row's `author` and `time` as text. A form's own columns come before its app's."""
    time = one_line(layer, TIME) if find_column(layer, TIME) else _submission_times(layer)
    return {"author": one_line(layer, AUTHOR, SUBMITTER), "time": time}


def _submission_times(layer: pd.DataFrame) -> pd.Series:
    """The apps' servers keep UTC, and only ODK Central says so."""
    written = one_line(layer, SUBMITTED_AT)
    for form in ("ISO8601", SURVEY123_TIME):
        times = pd.to_datetime(written, format=form, utc=True, errors="coerce")
        written = written.mask(times.notna(), times.astype("str"))
    return written


def one_line(layer: pd.DataFrame, *patterns: str) -> pd.Series:
    """Return the column that a pattern names as tidy text, null where it is blank or absent."""
    name = find_column(layer, *patterns)
    texts = mended(layer[name]) if name else pd.Series("", layer.index, "str")
    texts = texts.str.replace(r"[\x00-\x20]+", " ", regex=True).str.strip()  # one printable line
    return texts.where(texts != "")


def _are_areas(shapes: gpd.GeoSeries) -> bool:
    """Say whether these are blocks or groups of buildings, and not single ones."""
    return bool(shapes.area.median() > LARGEST_FOOTPRINT_M2)


def _are_classes(labels: pd.Series, vocabulary: Vocabulary) -> bool:
    """Say whether the words that fit both a block and a building stand among classes alone."""
    known = meanings(vocabulary.words)
    beside = {known.get(word) for word in map(fold, labels.unique()) if word not in OF_A_BLOCK}
    return bool(beside & set(GRADES) and not beside & set(BUILDING_STATES))


def find_labels(
    name: str, layer: gpd.GeoDataFrame, vocabulary: Vocabulary, unmarked_stand: bool
) -> pd.Series:
    """Return the words of the features that have a label, under the name of their column.

    With `unmarked_stand`, an OpenStreetMap building with no tag of damage is intact.
    """
    typed = _typed_labels(name, layer, vocabulary, unmarked_stand)
    labels = mended(typed.dropna().map(_spelt))
    labels = labels[labels.str.strip() != ""]
    if labels.empty:
        raise NoLabelsError(
            f"{name}: column {typed.name} holds no label near the image. Fill some in."
        )
    return labels


def _spelt(label: object) -> str:
    """A column of codes with a gap in it is read as floats."""
    return f"{label:g}" if isinstance(label, float) else str(label)


def _typed_labels(
    name: str, layer: gpd.GeoDataFrame, vocabulary: Vocabulary, unmarked_stand: bool
) -> pd.Series:
    """Return each feature's label as it was typed, under the name of its column."""
    table = pd.DataFrame(layer.drop(columns="geometry"))
    columns = {str(column).lower(): str(column) for column in table.columns}
    # In our own files `damage` is the model's answer, which must never pass for a label.
    if column := columns.get((vocabulary.column or "verified").lower()):
        return table[column]
    if not vocabulary.column and find_column(table, MODELS_FIELD):  # KML omits an empty `verified`
        raise NoLabelsError(
            f"{name}: holds the model's own answers, and none that is `verified`. Put yours in a "
            "column of that name, or give --label-column."
        )
    labels = None if vocabulary.column else _found_labels(name, table, vocabulary, unmarked_stand)
    if labels is None:
        raise NoLabelsError(
            f"{name}: which column holds the damage labels? Give --label-column one of: "
            f"{', '.join(columns.values()) or 'it has none'}."
        )
    return labels


def _found_labels(
    name: str, table: pd.DataFrame, vocabulary: Vocabulary, unmarked_stand: bool
) -> pd.Series | None:
    """Try the publishers' columns, OpenStreetMap's tags, and then any column of known words."""
    if find_column(table, UNOSAT_FIELD):
        return _latest(name, table)
    states = building_states(table).rename("tags")
    if column := find_column(table, *FIELDS):  # OpenStreetMap has that tag too, beside its others
        _refuse_rivals(name, table, column, vocabulary)
        return table[column].astype(object).fillna(states.where(states != RUINS))
    if states.isin(BUILDING_STATES).any() or (states.notna().any() and _grades_ruins(vocabulary)):
        states = _with_unmarked(name, table, states) if unmarked_stand else states
        return states if _grades_ruins(vocabulary) else _without_ruins(name, states)
    if column := find_column(table, "label|class|grade|subtype"):
        _refuse_rivals(name, table, column, vocabulary)
        return table[column]
    known = meanings(vocabulary.words)
    fitting = [values for _, values in table.items() if _holds_labels(values, known)]
    if len(fitting) == 1:
        return fitting[0]
    return states if states.notna().any() else None  # ruins alone, whose meaning is then asked


def _refuse_rivals(name: str, table: pd.DataFrame, column: str, vocabulary: Vocabulary) -> None:
    """Refuse a column whose namesake, such as `damage_2`, gives a feature another grade.

    That can be a later visit, a second opinion or what a join left. Only the user knows which.
    """
    known = meanings(vocabulary.words)
    namesake = "|".join([f".*{re.escape(column.strip())}.*", *FIELDS])
    ours = _meanings_in(table[column], known)
    for other, values in table.drop(columns=column).items():
        if not re.fullmatch(namesake, str(other).strip(), re.I):
            continue
        theirs = _meanings_in(values, known)
        if differing := (theirs.notna() & (theirs != NOT_ASSESSED) & (theirs != ours)).sum():
            raise InputError(
                f"{name}: columns {column} and {other} grade {differing:,} of its features "
                "differently. Give --label-column the one to use, or merge them into one."
            )


def _meanings_in(values: pd.Series, known: Mapping[str, str]) -> pd.Series:
    """Return what each cell means, or null where it holds no known word."""
    words = mended(values.astype(object).map(_spelt, na_action="ignore"))
    return words.map({word: known.get(fold(word)) for word in words.dropna().unique()})


def _latest(name: str, table: pd.DataFrame) -> pd.Series:
    """Return each site's last grade, where every date of imagery has a column."""
    matches = (re.fullmatch(UNOSAT_FIELD, str(column), re.I) for column in table.columns)
    by_date = [match[0] for match in sorted(filter(None, matches), key=lambda m: int(m[1] or 0))]
    grades = table[by_date].astype(object).map(_spelt, na_action="ignore").astype("str")
    grades = grades.replace(r"^\s*(<Null>)?$", None, regex=True).dropna(axis=1, how="all")
    if len(grades.columns) > 1:
        note(name, f"each site's latest grade is taken, from {', '.join(grades.columns)}.")
    grades = grades.reindex(columns=by_date).astype("str")
    # A site that was under cloud on the last date keeps the grade that it had before.
    is_unseen = grades.map(lambda word: MEANINGS.get(fold(word)) == NOT_ASSESSED)
    seen, last = (dates.ffill(axis=1)[by_date[-1]] for dates in (grades.mask(is_unseen), grades))
    return seen.fillna(last)


def _grades_ruins(vocabulary: Vocabulary) -> bool:
    return RUINS in map(fold, vocabulary.words)


def _without_ruins(name: str, states: pd.Series) -> pd.Series:
    if (ruins := states == RUINS).any():
        note(
            name,
            f"{ruins.sum():,} ruined or demolished buildings have no grade, as they may be older "
            f"than the earthquake. To count them, give --word {RUINS}=destroyed.",
        )
    return states.mask(ruins)


def _with_unmarked(name: str, table: pd.DataFrame, states: pd.Series) -> pd.Series:
    """Count OpenStreetMap's other buildings as intact, unless the layer is a list of ruins."""
    unmarked = states.isna() & has_tag(table, "building")
    if unmarked.sum() < FEWEST_UNMARKED * states.count():
        return states
    note(name, f"{unmarked.sum():,} buildings with no tag of damage count as intact.")
    return states.mask(unmarked, INTACT)


def _holds_labels(values: pd.Series, known: Mapping[str, str]) -> bool:
    found = _meanings_in(values.dropna().drop_duplicates()[:50], known).dropna()
    return bool((found != NOT_ASSESSED).any())

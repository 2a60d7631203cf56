"""Finding a layer's damage labels: in the column that is named, or where publishers put them."""

import re
from collections.abc import Mapping

import geopandas as gpd
import pandas as pd

from geodamage.classes import NOT_ASSESSED
from geodamage.errors import InputError
from geodamage.layers.names import mended
from geodamage.layers.tags import RUINS, building_states, has_tag
from geodamage.layers.vectors import find_column
from geodamage.layers.wording import BUILDING_STATES, INTACT, MEANINGS, Wording, fold, meanings
from geodamage.notes import note

FEWEST_UNMARKED = 0.2  # for each marked building, in a layer that holds all buildings
# UNOSAT's later dates add a number, which a shapefile's short names count from 1.
UNOSAT_FIELD = r"(?:main_damage_[a-z_]*class|main_da(?:m|mag)?|main_dmg|dmgcls|damage_class)_?(\d*)"
MODELS_FIELD = "model_damage|model_dmg|p_collapsed?"  # marks one of our exports
FIELDS = ("damage_gra", "grading", "damage")


def find_labels(
    name: str, layer: gpd.GeoDataFrame, wording: Wording, unmarked_stand: bool
) -> pd.Series:
    """Return the words of the features that have a label, under the name of their column.

    With `unmarked_stand`, an OpenStreetMap building with no tag of damage is intact.
    """
    typed = _typed_labels(name, layer, wording, unmarked_stand)
    labels = mended(typed.dropna().map(_spelt))
    labels = labels[labels.str.strip() != ""]
    if labels.empty:
        raise InputError(
            f"{name}: column {typed.name} holds no label near the image. Fill some in."
        )
    return labels


def _spelt(label: object) -> str:
    """A column of codes with a gap in it is read as floats."""
    return f"{label:g}" if isinstance(label, float) else str(label)


def _typed_labels(
    name: str, layer: gpd.GeoDataFrame, wording: Wording, unmarked_stand: bool
) -> pd.Series:
    """Return each feature's label as it was typed, under the name of its column."""
    table = pd.DataFrame(layer.drop(columns="geometry"))
    columns = {str(column).lower(): str(column) for column in table.columns}
    # In our own files `damage` is the model's answer, which must never pass for a label.
    if column := columns.get((wording.column or "verified").lower()):
        return table[column]
    if not wording.column and find_column(table, MODELS_FIELD):  # KML omits an empty `verified`
        raise InputError(
            f"{name}: holds the model's own answers, and none that is `verified`. Put yours in a "
            "column of that name, or give --label-column."
        )
    labels = None if wording.column else _found_labels(name, table, wording, unmarked_stand)
    if labels is None:
        raise InputError(
            f"{name}: which column holds the damage labels? Give --label-column one of: "
            f"{', '.join(columns.values()) or 'it has none'}."
        )
    return labels


def _found_labels(
    name: str, table: pd.DataFrame, wording: Wording, unmarked_stand: bool
) -> pd.Series | None:
    """Try the publishers' columns, OpenStreetMap's tags, and then any column of known words."""
    if find_column(table, UNOSAT_FIELD):
        return _latest(name, table)
    states = building_states(table).rename("tags")
    if column := find_column(table, *FIELDS):  # OpenStreetMap has that tag too, beside its others
        _refuse_rivals(name, table, column, wording)
        return table[column].astype(object).fillna(states.where(states != RUINS))
    if states.isin(BUILDING_STATES).any() or (states.notna().any() and _grades_ruins(wording)):
        states = _with_unmarked(name, table, states) if unmarked_stand else states
        return states if _grades_ruins(wording) else _without_ruins(name, states)
    if column := find_column(table, "label|class|grade|subtype"):
        _refuse_rivals(name, table, column, wording)
        return table[column]
    known = meanings(wording.words)
    fitting = [values for _, values in table.items() if _holds_labels(values, known)]
    if len(fitting) == 1:
        return fitting[0]
    return states if states.notna().any() else None  # ruins alone, whose meaning is then asked


def _refuse_rivals(name: str, table: pd.DataFrame, column: str, wording: Wording) -> None:
    """Refuse a column whose namesake, such as `damage_2`, gives a feature another grade.

    That can be a later visit, a second opinion or what a join left. Only the user knows which.
    """
    known = meanings(wording.words)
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


def _grades_ruins(wording: Wording) -> bool:
    return RUINS in map(fold, wording.words)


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

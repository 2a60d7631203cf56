"""The analyst's own columns and styles, which must survive each rewrite of our layers.

The values in such columns are called notes.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.damage.damage_map import BLOCK_COLUMNS, LAYERS, DamageMap
from geodamage.labels.log import digest, outline_ids
from geodamage.labels.subjects import OUTLINE, SUBJECTS
from geodamage.project.geopackage import (
    STYLES,
    column_names,
    layer_names,
    read_layer,
    read_record,
    reading,
    writing_layers,
)
from geodamage.project.stored_map import StoredMap
from geodamage.vectors.attributes import prefix_clashing_columns

Notes = Mapping[str, gpd.GeoDataFrame]  # by layer: their columns, with each feature's key and shape
# The column that names a feature in every run. In other layers, its outline does.
KEYS = {name: subject.key for name, subject in SUBJECTS.items()}
KEYS |= {"labels": "label_id", "questions": "question_id", "vanished_sites": "site_id"}
KEYS |= {"reports": "report_id"}
KEYS |= {"routes": "site_id"}
COPIES = "geodamage_copied_notes"  # a table that no GIS lists
STAMP = "edited_at"


def read_notes(maps: Sequence[StoredMap], crs: object) -> Notes:
    """Read a GeoPackage's notes, and those typed into any that stood in for it, the newest last."""
    found: dict[str, list[gpd.GeoDataFrame]] = {}
    for stored in maps:
        copies = set() if stored is maps[0] else _copies(stored.path)
        for name, notes in _notes_in(stored):
            typed = notes[~_digests(notes).isin(copies)] if copies else notes
            found.setdefault(name, []).append(typed.to_crs(crs))
    return {
        name: pd.concat(parts)
        .sort_values(STAMP, kind="stable", na_position="first", ignore_index=True)
        .drop(columns=STAMP)
        for name, parts in found.items()
    }


def notes_for_the_record(shown: DamageMap) -> dict[str, gpd.GeoDataFrame]:
    """Return the notes on a map's layers, so that deleting a feature does not delete them."""
    parts = {}
    for name, layer in shown.layers.items():
        if own := [column for column in layer if column not in shown.about.columns[name]]:
            keyed = _with_outline_ids(layer)[[key_column(name), *own, "geometry"]]
            parts[f"notes_on_{name}"] = _written_in(keyed, key_column(name))
    return parts


def mark_as_copies(stand_in: StoredMap) -> None:
    """Remember the notes that a stand-in began with, as their originals may yet be changed."""
    rows = [(name,) for _, notes in _notes_in(stand_in) for name in _digests(notes)]
    path = stand_in.path
    with writing_layers(path), closing(sqlite3.connect(path)) as database, database:
        database.execute(f"DROP TABLE IF EXISTS {COPIES}")
        database.execute(f"CREATE TABLE {COPIES} (digest TEXT)")
        database.executemany(f"INSERT INTO {COPIES} VALUES (?)", rows)


def with_own_styles(ours: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Add the styles that the analyst saved in a GeoPackage. Their default stays the default."""
    if not path.exists() or STYLES not in layer_names(path):
        return ours
    stored = read_layer(path, STYLES)
    theirs = stored[~stored.owner.isin(ours.owner)]
    taken = theirs.f_table_name[theirs.useAsDefault.astype(bool)]
    ours = ours.assign(useAsDefault=ours.useAsDefault & ~ours.f_table_name.isin(taken))
    return pd.concat([ours, theirs], ignore_index=True) if len(theirs) else ours


def _copies(path: Path) -> set[str]:
    with reading(path), closing(sqlite3.connect(path)) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [COPIES]).fetchone():
            return set()
        return {name for (name,) in database.execute(f"SELECT digest FROM {COPIES}")}


def _digests(notes: gpd.GeoDataFrame) -> pd.Series:
    rows = notes.drop(columns=STAMP).to_wkb(hex=True).to_dict("records")
    filled = ([item for item in row.items() if pd.notna(item[1])] for row in rows)
    return pd.Series(map(digest, filled), notes.index, "str")


def _notes_in(stored: StoredMap) -> Iterator[tuple[str, gpd.GeoDataFrame]]:
    """Yield a file's notes by their layer's name, with the time of any edit in QGIS."""
    path = stored.path
    present = layer_names(path)
    names = stored.layer_names()
    recorded = read_record(path, [f"notes_on_{name}" for name in LAYERS])
    unstamped = {STAMP: float("nan")}
    for name in LAYERS:
        if _waiting(name) in present:
            yield name, read_layer(path, _waiting(name), exact=True).assign(**unstamped)
        written = recorded.get(f"notes_on_{name}")
        if name not in names:  # the whole layer was deleted
            if written is not None:
                yield name, written.assign(**unstamped)
        elif own := [
            c for c in column_names(path, names[name]) if c not in stored.about.columns[name]
        ]:
            notes = _typed_notes(read_layer(path, names[name], exact=True), key_column(name), own)
            if written is not None:
                deleted = written[
                    ~written[key_column(name)].isin(notes[key_column(name)].astype("str"))
                ]
                kept = deleted.reindex(columns=notes.columns)
                yield name, kept.astype(notes.dtypes[notes.columns.intersection(deleted.columns)])
            yield name, notes


def _typed_notes(layer: gpd.GeoDataFrame, key: str, own: Sequence[str]) -> gpd.GeoDataFrame:
    columns = list(dict.fromkeys([key, *own, STAMP, "geometry"]))
    notes = _with_outline_ids(layer).reindex(columns=columns)
    stamps = pd.to_numeric(notes[STAMP].astype("str"), errors="coerce")
    return notes.assign(**{STAMP: stamps.astype(float)})


def restore_notes(shown: DamageMap, notes: Notes) -> tuple[DamageMap, dict[str, pd.DataFrame]]:
    """Put the analyst's columns back. Notes with no feature to go to wait in a layer apart."""
    layers = {}
    waiting = {}
    for name, left in notes.items():
        if (layer := shown.layers.get(name)) is not None:
            restored, left = _restore(_with_outline_ids(layer), key_column(name), left)
            layers[name] = restored if OUTLINE in layer else restored.drop(columns=OUTLINE)
        if len(left := _written_in(left, key_column(name))):
            waiting[_waiting(name)] = left
    return replace(shown, **layers), waiting


def as_renamed(notes: gpd.GeoDataFrame, features: gpd.GeoDataFrame, key: str) -> gpd.GeoDataFrame:
    """Prefix the analyst's columns that have the name of one of a layer's own."""
    reserved = BLOCK_COLUMNS if "verified_before" in features else []  # some may come only later
    ours = [name for name in (*reserved, *features.columns) if name != key]
    return prefix_clashing_columns(notes, ours)


def _restore(
    features: gpd.GeoDataFrame, key: str, notes: gpd.GeoDataFrame
) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    notes = as_renamed(notes, features, key)
    values = pd.DataFrame(notes.drop(columns=[key, "geometry"]))
    # A feature that was just drawn has no key yet, but has its outline.
    keys = features.drop_duplicates(OUTLINE).set_index(OUTLINE, drop=False)[key]
    by_outline = outline_ids(notes.geometry).map(keys).astype("str")
    notes = _written_in(notes.assign(**{key: notes[key].astype("str").fillna(by_outline)}), key)
    placed = notes[key].isin(features[key]) & ~notes[key].duplicated(keep="last")
    own = values.loc[notes.index[placed]].set_axis(notes[key][placed])
    return features.join(own, on=key), notes[~placed]


def _written_in(notes: gpd.GeoDataFrame, key: str) -> gpd.GeoDataFrame:
    """Drop the rows with nothing in them, and those that repeat another."""
    notes = notes[notes.drop(columns=[key, "geometry"]).notna().any(axis=1)]
    return notes[~notes.to_wkb(hex=True).map(repr).duplicated()]


def key_column(layer_name: str) -> str:
    """Return the column by which a layer's notes find their features."""
    return KEYS.get(layer_name, OUTLINE)


def _with_outline_ids(layer: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    return layer if OUTLINE in layer else layer.assign(**{OUTLINE: outline_ids(layer.geometry)})


def _waiting(layer_name: str) -> str:
    return f"notes_without_{SUBJECTS[layer_name].name if layer_name in SUBJECTS else layer_name}"

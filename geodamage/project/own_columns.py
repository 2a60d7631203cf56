"""Columns that the analyst added to our layers, and must find again after they are rewritten."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.damage.damage_map import BLOCK_COLUMNS, DamageMap
from geodamage.labels.log import digest, outline_ids
from geodamage.labels.subjects import OUTLINE, SUBJECTS, Subject
from geodamage.project.contents import editable_layers
from geodamage.project.geopackage import (
    column_names,
    layer_names,
    read_about,
    read_layer,
    reading,
    writing_layers,
)
from geodamage.vectors.reading import prefix_clashing_columns

Notes = Mapping[str, gpd.GeoDataFrame]  # by layer: their columns, with each feature's key and shape
COPIES = "geodamage_copied_notes"  # a table that no GIS lists
STAMP = "edited_at"


def read_notes(paths: Sequence[Path], crs: object) -> Notes:
    """Read a GeoPackage's notes, and those typed into any that stood in for it, the newest last."""
    found: dict[str, list[gpd.GeoDataFrame]] = {}
    for path in paths:
        copies = set() if path == paths[0] else _copies(path)
        for name, notes in _notes_in(path):
            typed = notes[~_digests(notes).isin(copies)] if copies else notes
            found.setdefault(name, []).append(typed.to_crs(crs))
    return {
        name: pd.concat(parts)
        .sort_values(STAMP, kind="stable", na_position="first", ignore_index=True)
        .drop(columns=STAMP)
        for name, parts in found.items()
    }


def mark_as_copies(stand_in: Path) -> None:
    """Remember the notes that a stand-in began with, as their originals may yet be changed."""
    rows = [(name,) for _, notes in _notes_in(stand_in) for name in _digests(notes)]
    with writing_layers(stand_in), closing(sqlite3.connect(stand_in)) as database, database:
        database.execute(f"DROP TABLE IF EXISTS {COPIES}")
        database.execute(f"CREATE TABLE {COPIES} (digest TEXT)")
        database.executemany(f"INSERT INTO {COPIES} VALUES (?)", rows)


def _copies(path: Path) -> set[str]:
    with reading(path), closing(sqlite3.connect(path)) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [COPIES]).fetchone():
            return set()
        return {name for (name,) in database.execute(f"SELECT digest FROM {COPIES}")}


def _digests(notes: gpd.GeoDataFrame) -> pd.Series:
    rows = notes.drop(columns=STAMP).to_wkb(hex=True).to_dict("records")
    filled = ([item for item in row.items() if pd.notna(item[1])] for row in rows)
    return pd.Series(map(digest, filled), notes.index, "str")


def _notes_in(path: Path) -> Iterator[tuple[str, gpd.GeoDataFrame]]:
    """Yield a file's notes by their layer's name, with the time of any edit in QGIS."""
    about = read_about(path)
    for name, subject in SUBJECTS.items():
        if _waiting(subject) in layer_names(path):
            waiting = read_layer(path, _waiting(subject), exact=True)
            yield name, waiting.assign(**{STAMP: float("nan")})
    for name in set(editable_layers(path, about)) & set(about.columns):
        if own := [c for c in column_names(path, name) if c not in about.columns[name]]:
            columns = dict.fromkeys([SUBJECTS[name].key, *own, STAMP, "geometry"])
            layer = read_layer(path, name, exact=True).reindex(columns=list(columns))
            stamps = pd.to_numeric(layer[STAMP].astype("str"), errors="coerce")
            yield name, layer.assign(**{STAMP: stamps.astype(float)})


def restore_notes(shown: DamageMap, notes: Notes) -> tuple[DamageMap, dict[str, pd.DataFrame]]:
    """Put the analyst's columns back. Notes with no feature to go to wait in a layer apart."""
    layers = {}
    waiting = {}
    for name, own in notes.items():
        subject = SUBJECTS[name]
        left = own
        if name in shown.layers:
            layers[name], left = _restore(shown.layers[name], subject.key, own)
        if len(left := _written_in(left, subject.key)):
            waiting[_waiting(subject)] = left
    return replace(shown, **layers), waiting


def _restore(
    features: gpd.GeoDataFrame, key: str, notes: gpd.GeoDataFrame
) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    ours = [name for name in (*BLOCK_COLUMNS, *features.columns) if name != key]
    notes = prefix_clashing_columns(notes, ours)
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


def _waiting(subject: Subject) -> str:
    return f"notes_without_{subject.name}"

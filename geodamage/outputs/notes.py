"""Columns that the analyst added to our layers, and must find again after they are rewritten."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.assess.damage_map import BLOCK_COLUMNS, DamageMap
from geodamage.labels.log import outline_ids
from geodamage.labels.subjects import OUTLINE, SUBJECTS, Subject
from geodamage.layers.vectors import apart_from
from geodamage.outputs.contents import editable_layers
from geodamage.outputs.geopackage import column_names, layer_names, read_about, read_layer

Notes = Mapping[str, gpd.GeoDataFrame]  # by layer: their columns, with each feature's key and shape


def read_notes(paths: Sequence[Path], crs: object) -> Notes:
    """Read a GeoPackage's notes, then those in any that stood in for it while it was locked."""
    found: dict[str, list[gpd.GeoDataFrame]] = {}
    for path in paths:
        about = read_about(path)
        for name, subject in SUBJECTS.items():
            if _waiting(subject) in layer_names(path):
                found.setdefault(name, []).append(read_layer(path, _waiting(subject), exact=True))
        for name in set(editable_layers(path, about)) & set(about.columns):
            if own := [c for c in column_names(path, name) if c not in about.columns[name]]:
                layer = read_layer(path, name, exact=True)
                columns = dict.fromkeys([SUBJECTS[name].key, *own, "geometry"])
                found.setdefault(name, []).append(layer.reindex(columns=list(columns)))
    return {
        name: pd.concat([part.to_crs(crs) for part in parts], ignore_index=True)
        for name, parts in found.items()
    }


def restore_notes(shown: DamageMap, notes: Notes) -> tuple[DamageMap, dict[str, pd.DataFrame]]:
    """Put the analyst's columns back. Notes with no feature to go to wait in a layer apart."""
    layers, waiting = {}, {}
    for name, own in notes.items():
        subject, left = SUBJECTS[name], own
        if name in shown.layers:
            layers[name], left = _restore(shown.layers[name], subject.key, own)
        if len(left := _written_in(left, subject.key)):
            waiting[_waiting(subject)] = left
    return replace(shown, **layers), waiting


def _restore(
    features: gpd.GeoDataFrame, key: str, notes: gpd.GeoDataFrame
) -> tuple[gpd.GeoDataFrame, gpd.GeoDataFrame]:
    notes = apart_from(notes, [name for name in (*BLOCK_COLUMNS, *features.columns) if name != key])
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

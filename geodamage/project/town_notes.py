"""The analysts' own columns in a merged folder: those of the towns, and what was typed over them.

Each cell is merged by itself. Where people wrote different things in one, all are kept, as text.
"""

from collections.abc import Mapping, Sequence

import geopandas as gpd
import pandas as pd

from geodamage.labels.log import outline_ids
from geodamage.labels.subjects import OUTLINE
from geodamage.project.own_columns import Notes, as_renamed, key_column
from geodamage.vectors.stacking import stacked

BETWEEN_NOTES = " | "
Texts = dict[str, dict[str, dict[str, str]]]  # by layer, column and key


def with_new_keys(notes: Notes, keys: Mapping[str, Mapping[str, str]]) -> Notes:
    """Rename features. `keys` has the new names by the old, for each column that names any."""
    renamed = {}
    for name, rows in notes.items():
        key = key_column(name)
        outlines = outline_ids(rows.geometry)  # these change with the CRS
        known = rows[key].astype("str")
        new = outlines if key == OUTLINE else known.map(keys.get(key, {})).astype("str")
        renamed[name] = rows.assign(**{key: new.fillna(known).fillna(outlines)})
    return renamed


def notes_of_towns(towns: Sequence[Notes]) -> Notes:
    """Return the towns' notes, with one row for each feature."""
    names = dict.fromkeys(name for notes in towns for name in notes)
    return {
        name: _by_feature(stacked([notes[name] for notes in towns if name in notes]), name)
        for name in names
    }


def as_texts(notes: Notes) -> Texts:
    """Return the filled cells in a form that can be kept, to tell later who changed one."""
    texts = {}
    for name, rows in notes.items():
        cells = pd.DataFrame(rows).set_index(key_column(name)).drop(columns="geometry")
        texts[name] = {column: _texts(cells[column]).dropna().to_dict() for column in cells}
    return texts


def with_towns_notes(
    own: Notes, layers: Mapping[str, gpd.GeoDataFrame], theirs: Notes, taken: Texts
) -> Notes:
    """Bring a merged folder's notes up to date. A cell that only one side changed takes its value.

    Args:
        own: The folder's notes as they are now.
        layers: The map that they are to be put on.
        theirs: The towns' as they are now.
        taken: The towns' as they were at the last merge.
    """
    joined = dict(own)
    for name, new in theirs.items():
        key = key_column(name)
        then = taken.get(name, {})
        if name in layers:
            renamed = as_renamed(new, layers[name], key)
            then = {now: then.get(old, {}) for old, now in zip(new, renamed, strict=True)}
            new = renamed
        ours = own.get(name, new[:0])
        current = ours[key].notna() & ~ours[key].duplicated(keep="last")
        rows = stacked([ours[current], new])
        is_ours = rows.index < current.sum()
        for column in rows.columns.drop([key, "geometry"]):
            before = rows[key].map(then.get(column, {})).astype("str").fillna("")
            unchanged = _texts(rows[column]).fillna("") == before
            typed_over = rows[key].astype(object).isin(rows[key][is_ours & ~unchanged])
            rows[column] = rows[column].mask(unchanged & (is_ours | typed_over))
        joined[name] = stacked([ours[~current], _by_feature(rows, name)])
    return joined


def _by_feature(rows: gpd.GeoDataFrame, layer_name: str) -> gpd.GeoDataFrame:
    key = key_column(layer_name)
    features = rows.drop_duplicates(key, keep="last").set_index(key)
    for column in features.columns.drop("geometry"):
        cells = rows.set_index(key)[column].dropna()
        texts = _texts(cells).astype(object)
        is_new = ~pd.MultiIndex.from_arrays([cells.index, texts]).duplicated()
        if cells.index[is_new].has_duplicates:
            features[column] = texts[is_new].groupby(level=0).agg(BETWEEN_NOTES.join).astype("str")
        else:
            features[column] = cells[is_new]
    return features.reset_index()


def _texts(cells: pd.Series) -> pd.Series:
    """Write a value the same way, whichever library holds it."""
    return cells.astype(object).map(str, na_action="ignore").astype("str").where(cells.notna())

"""The user's attributes, kept as they were written, in columns that a GeoPackage can hold."""

import html
import json
import re
from collections.abc import Mapping

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.notes import note

CELL = r"<t[dh]\b[^>]*>((?:(?!</?t[dhr]\b).)*)</t[dh]>\s*"
TABLE_ROW = re.compile(rf"<tr\b[^>]*>\s*{CELL}{CELL}</tr>", re.I | re.S)
LINE = re.compile(r"([^:]{1,60}):\s+(.*)", re.S)  # between two <br>


def storable(column: pd.Series) -> pd.Series:
    """Return lists and records as JSON, and bytes as hexadecimal text."""
    if column.dtype.kind != "O" or column.dtype == "str":
        return column
    if pd.api.types.infer_dtype(column) in ("boolean", "integer"):  # with gaps
        return column.convert_dtypes()
    return column.astype(object).map(_text, na_action="ignore").astype("str")


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, dict | list | np.ndarray):
        return json.dumps(value, ensure_ascii=False, default=_listed_or_text)
    return str(value)


def _listed_or_text(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def with_declared_types(frame: gpd.GeoDataFrame, types: Mapping[str, str]) -> gpd.GeoDataFrame:
    """Undo pyogrio's making floats of whole numbers and booleans that have a gap."""
    exact = {"int16": "Int16", "int32": "Int32", "int64": "Int64", "bool": "boolean"}
    floats = frame.select_dtypes("floating")
    return frame.astype({name: exact[types[name]] for name in floats if types.get(name) in exact})


def with_utf8(name: str, frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Read as UTF-8, if it is that, a shapefile that states no encoding and came as Latin-1."""

    def recoded(text: str) -> str:
        return text.encode("latin-1").decode()

    try:
        texts = frame.select_dtypes("str").map(recoded, na_action="ignore")
        return frame.assign(**texts.astype("str")).rename(columns=recoded)
    except UnicodeError:
        note(
            name,
            "its encoding is not stated, so names are read as Latin-1 and may be garbled. Put a "
            ".cpg file beside it that names the encoding, as CP1254 or CP932.",
        )
        return frame


def with_balloon_tables(frame: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Add the attributes that a KML holds in each description, as a table or a line for each."""

    def plain(markup: str) -> str | None:
        text = html.unescape(re.sub("<[^>]*>", "", markup)).strip()
        return None if text in ("", "<Null>") else text

    def pairs(text: str) -> list[tuple[str, ...]]:
        lines = (LINE.fullmatch(plain(line) or "") for line in re.split(r"(?i)<br ?/?>", text))
        return TABLE_ROW.findall(text) or [line.groups() for line in lines if line]

    descriptions = frame.filter(regex="(?i)^description$").astype("str").fillna("").sum(axis=1)
    rows = [
        {key: plain(value) for cell, value in pairs(str(text)) if (key := plain(cell))}
        for text in descriptions
    ]
    table = pd.DataFrame(rows, frame.index, dtype="str")
    filled = frame.columns[frame.notna().any()]
    return frame.assign(**table.drop(columns=filled, errors="ignore"))


def prefix_clashing_columns(frame: gpd.GeoDataFrame, ours: list[str]) -> gpd.GeoDataFrame:
    """Prefix the user's columns that a case-blind GeoPackage would confuse with ours."""
    taken = {name.lower() for name in [*ours, "fid", "geom"]}
    names = {}
    for column in frame.columns.drop(frame.geometry.name):
        name = str(column)
        while name.lower() in taken:
            name = f"input_{name}"
        taken.add(name.lower())
        names[column] = name
    return frame.rename(columns=names)

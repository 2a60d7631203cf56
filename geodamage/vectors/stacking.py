"""Joining tables whose columns came from different people's files."""

from collections.abc import Sequence

import geopandas as gpd
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype


def stacked(tables: Sequence[gpd.GeoDataFrame]) -> gpd.GeoDataFrame:
    """Put tables one after another, in a form that a GeoPackage can hold.

    `Name` in one is `name` in the next. Whole numbers and flags stay so around the gaps, and a
    column that is of another kind in each table becomes text.

    >>> first = gpd.GeoDataFrame({"Lanes": [2], "ref": [7]}, geometry=[None])
    >>> second = gpd.GeoDataFrame({"lanes": [1], "ref": ["D7"]}, geometry=[None])
    >>> stacked([first, second]).drop(columns="geometry").to_dict("list")
    {'Lanes': [2, 1], 'ref': ['7', 'D7']}
    """
    spellings: dict[str, str] = {}
    tables = [
        table.rename(columns=lambda name: spellings.setdefault(name.lower(), name))
        for table in tables
    ]
    columns = {name: _stacked_column(name, tables) for name in spellings.values()}
    return gpd.GeoDataFrame(columns, crs=tables[0].crs)


def _stacked_column(name: str, tables: Sequence[pd.DataFrame]) -> pd.Series:
    tables = [table for table in tables if name in table or len(table)]
    parts = [table[name] for table in tables if name in table]
    if len(parts) == len(tables) and len({part.dtype for part in parts}) == 1:
        return pd.concat(parts, ignore_index=True)

    filled = [part for part in parts if part.notna().any()] or parts[:1]
    whole = filled[0][:0].astype("str")
    if len(set(map(_kind, filled))) == 1:
        whole = pd.concat(filled)[:0]
    dtype = whole.convert_dtypes().dtype if whole.dtype.kind in "biu" else whole.dtype
    padded = [
        table[name].astype(dtype)
        if name in table and table[name].notna().any()
        else pd.Series(None, table.index, dtype)
        for table in tables
    ]
    return pd.concat(padded, ignore_index=True)


def _kind(column: pd.Series) -> object:
    if is_bool_dtype(column):
        return bool
    return float if is_numeric_dtype(column) else column.dtype

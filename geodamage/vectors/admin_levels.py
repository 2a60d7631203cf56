"""P-codes, and the levels above a district, as a file of boundaries holds them in its columns."""

import geopandas as gpd
import pandas as pd

from geodamage.vectors.reading import find_column
from geodamage.vectors.tags import LEVEL_NAMES, plain_names, unit_names

LEVELS = range(6)  # from the country down
LEVEL_CODE = "adm(in)?_?{level}_?p_?co(de?)?"  # a shapefile cuts admin2Pcode short
PLAIN_CODE = "p[-_ ]?code"


def pcodes(districts: pd.DataFrame) -> pd.Series:
    """Return each district's own P-code, or null. A code of a level above it is not its own.

    >>> codes = {"ADM1_PCODE": ["TR46", "TR46"], "admin2Pcod": ["TR4601", None]}
    >>> pcodes(pd.DataFrame(codes)).tolist()
    ['TR4601', nan]
    """
    finest = [LEVEL_CODE.format(level=level) for level in _levels(districts)[-1:]]
    return _codes(districts, find_column(districts, *finest, PLAIN_CODE))


def district_names(districts: gpd.GeoDataFrame) -> pd.Series:
    """Return a distinct name for each district. One that has a code never takes its province's."""
    codes = pcodes(districts)
    higher = [column for level in _levels(districts)[:-1] for column in _columns(districts, level)]
    own = districts.drop(columns=higher) if codes.notna().any() else districts
    return told_apart(unit_names(own).astype("str"), codes)


def told_apart(names: pd.Series, codes: pd.Series) -> pd.Series:
    """Add its code to a name that several districts share, or else a number.

    >>> told_apart(pd.Series(["Centre"] * 3), pd.Series([None, None, "TR01"])).tolist()
    ['Centre', 'Centre (2)', 'Centre (TR01)']
    """
    names = names.mask(names.duplicated(keep=False) & codes.notna(), names + " (" + codes + ")")
    repeats = names.groupby(names).cumcount()
    return names.mask(repeats > 0, names + " (" + (repeats + 1).astype("str") + ")")


def higher_units(districts: gpd.GeoDataFrame) -> list[gpd.GeoDataFrame]:
    """Join the districts into the units of each level above theirs, the lowest level first.

    Each unit has its `level`, its name as `unit`, and the file's own columns of names and codes.
    """
    found = []
    keys: list[str] = []  # with those of the levels above, as two provinces can share a name
    for level in _levels(districts)[:-1]:
        own = _columns(districts, level)
        keys += own
        known = districts[districts[own].notna().any(axis=1)]
        units = known[[*keys, "geometry"]].dissolve(keys, as_index=False, dropna=False)
        names = plain_names(units[own[0]]).fillna(_codes(units, own[-1]))
        codes = _codes(units, find_column(units, LEVEL_CODE.format(level=level)))
        found.append(units.assign(unit=told_apart(names, codes), level=f"adm{level}"))
    return found[::-1]


def _levels(districts: pd.DataFrame) -> list[int]:
    return [level for level in LEVELS if _columns(districts, level)]


def _columns(districts: pd.DataFrame, level: int) -> list[str]:
    """Return those of a level's name and code that the file has."""
    name = find_column(districts, *(pattern.format(level=level) for pattern in LEVEL_NAMES))
    code = find_column(districts, LEVEL_CODE.format(level=level))
    return [column for column in (name, code) if column]


def _codes(districts: pd.DataFrame, column: str | None) -> pd.Series:
    if column is None:
        return pd.Series(index=districts.index, dtype="str")
    codes = districts[column].convert_dtypes().astype("str").str.strip()  # 101, and not 101.0
    return codes.where(codes != "")

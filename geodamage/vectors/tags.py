"""Tags and names, however an export of OpenStreetMap or Overture holds them."""

import ast
import re

import pandas as pd
from ftfy import fix_encoding

from geodamage.classes import DAMAGED
from geodamage.vectors.vocabulary import DESTROYED, INTACT

# These take the place of `building`. Shapefiles cut them short.
DESTROYED_KEY = "(?:destroyed|collapsed)[:_]b(?:u|uilding)?|destroyed_"
DAMAGED_KEY = "damaged[:_]bu(?:ilding)?"
GONE_KEY = "(?:demolished|razed|ruined|ruins)[:_]b(?:u|uil|uilding)?|demolished"  # for any reason
RUINS = "ruins"  # the state of a building that may have been one before the earthquake
RUINED_KEYS = {
    "building": f"{DESTROYED_KEY}|{DAMAGED_KEY}|{GONE_KEY}",
    "highway": "(?:destroyed|damaged)[:_]h(?:ighway)?",
}
USUAL_VALUES = {
    "building": {"yes", "house", "residential", "apartments"},
    "highway": {
        "residential",
        "unclassified",
        "service",
        "tertiary",
        "secondary",
        "primary",
        "track",
    },
}
KINDS = (
    "highway|building(?:[:_]part)?|waterway|railway|aeroway|aerialway|power|barrier|route|boundary|"
    f"admin_level|landuse|natural|leisure|amenity|man_made|place|tourism|military|{DESTROYED_KEY}"
)
OSM_ID = "osm_?id|osm_way_id|@id"
OSM_CREDIT = "© OpenStreetMap contributors, ODbL"
OVERTURE_CREDIT = "© OpenStreetMap contributors, Overture Maps Foundation, ODbL"
ALL_TAGS = ("other_tags", "all_tags", "tags")  # GDAL's hstore, or JSON
NO = ("no", "false", "0")

JOINER = " / "  # between the names of streets that were merged into one line
NO_NAME = ("unknown", "not applicable", "nan", "none", "null")
NAME = "names?|names[._]primary"  # the last two are Overture's
LEVEL_NAMES = (
    "(adm(in)?|gaul)_?{level}_?(name|en|name_en)|name_{level}",
    "adm(in)?_?{level}_?(na.*|(?!id)[a-z][a-z])",
)
# In the order tried: the finest level first, and English first within one.
UNIT_NAMES = (
    NAME,
    *(pattern.format(level=level) for level in range(5, 0, -1) for pattern in LEVEL_NAMES),
    "nam|ad|adi|nombre|nome?",
    "(?!.*(country|cntr|nation|0|file|alt)).*name.*|district|ward|village|commune",
    *("mahalle(_?adi?)?", "il[cç]e(_?adi?)?"),
    *(f"adm(in)?_?{level}" for level in range(5, 0, -1)),
)


def tag(frame: pd.DataFrame, key: str) -> pd.Series:
    """Return each feature's value in lower case, or "", for any key that fits a pattern."""
    values = pd.Series("", frame.index, "str")
    for name, column in frame.items():
        if re.fullmatch(key, str(name).strip(), re.I):
            found = column.astype("str")
        elif name in ALL_TAGS:
            found = column.astype("str").str.extract(rf'"(?:{key})"(?:=>|: ?)"([^"]*)"')[0]
        else:
            continue
        values = values.mask(values == "", found.fillna("").str.strip().str.lower())
    return values


def has_tag(frame: pd.DataFrame, key: str) -> pd.Series:
    return ~tag(frame, key).isin(["", "nan", *NO])


def is_other_kind(frame: pd.DataFrame, key: str) -> pd.Series:
    """Say which features are not a `highway`, or not a `building`, whole or ruined.

    A column of that name can be anyone's, so only OpenStreetMap's ids or values make it a tag.
    """
    values = tag(frame, key)
    has_id = has_tag(frame, OSM_ID)
    whole_map = "other_tags" in frame
    tagged = has_tag(frame, KINDS) | (values == "no") | whole_map
    unwanted = ~has_tag(frame, f"{key}|{RUINED_KEYS[key]}")
    is_usual = any(USUAL_VALUES[key].intersection(values_in(text)) for text in values.unique())
    if not (is_usual or (has_id.any() and key in frame)):
        # An export of nothing but waterways, say. Else the user may have deleted the column.
        return pd.Series((has_id & tagged & unwanted).all(), frame.index)
    # A building with no tag at all may have fallen, in an export that lacks that tag's column.
    return unwanted & (tagged if key == "building" else tagged | has_id)


def building_states(frame: pd.DataFrame) -> pd.Series:
    """Return the state that each building is tagged with. One that is only a building has none."""
    kind = tag(frame, "building")
    gone = kind.isin([RUINS, "demolished"]) | has_tag(frame, GONE_KEY)
    fallen = kind.isin(["collapsed", "destroyed"]) | has_tag(frame, DESTROYED_KEY)
    fallen |= tag(frame, "earthquake:damage") == "collapsed_building"
    fallen |= gone & has_tag(frame, "damage[:_](?:event|eve|type|typ)")
    damaged = (kind == "damaged") | has_tag(frame, DAMAGED_KEY)
    cleared = tag(frame, DESTROYED_KEY).isin(NO)
    states = [(fallen, DESTROYED), (damaged, DAMAGED), (gone, RUINS), (cleared, INTACT)]
    return pd.Series(index=frame.index, dtype="str").case_when(states)


def values_in(text: str) -> list[str]:
    """Split the values of ways that were merged, as OSMnx, GDAL and mappers write them.

    >>> values_in("['A', \\"B's\\"]"), values_in("(2:a,b)"), values_in("a; b"), values_in("[old]")
    (['A', "B's"], ['a', 'b'], ['a', 'b'], ['[old]'])
    """
    if re.fullmatch(r"\[['\"].*\]", text):
        quoted = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", text)
        values = [_unquoted(value) for value in quoted]
    elif counted := re.fullmatch(r"\(\d+:(.*)\)", text):
        values = counted[1].split(",")
    else:
        values = text.split(";")
    return [value.strip() for value in values if value.strip()]


def _unquoted(literal: str) -> str:
    try:
        return str(ast.literal_eval(literal))
    except (SyntaxError, ValueError):  # a stray backslash
        return literal[1:-1]


def mended(texts: pd.Series) -> pd.Series:
    """Return a column as text, with that mended which was encoded twice."""
    texts = texts.astype("str")
    accented = texts[texts.notna() & ~texts.str.isascii()].unique()
    cures = {text: cure for text in accented if (cure := fix_encoding(text)) != text}
    return texts.map(cures).astype("str").fillna(texts) if cures else texts


def unit_names(units: pd.DataFrame) -> pd.Series:
    """Return each district's name, or its number where it has none."""
    numbered = pd.Series([f"Unit {row + 1}" for row in range(len(units))], units.index, "str")
    return area_names(units).fillna(numbered)


def area_names(units: pd.DataFrame) -> pd.Series:
    """Return each area's name or null, from a column that tells them apart if there is one."""
    filled = [column for column in units.columns.drop("geometry") if units[column].notna().any()]
    groups = (
        [column for column in filled if re.fullmatch(pattern, str(column).strip(), re.I)]
        for pattern in UNIT_NAMES
    )
    named = list(filter(None, groups)) or [list(units[filled].select_dtypes("str"))]
    best = [max(group, key=lambda column: units[column].nunique()) for group in named if group]
    telling = [column for column in best if units[column].nunique() > 1] or best
    return plain_names(units[telling[0]]) if telling else pd.Series(index=units.index, dtype="str")


def plain_names(column: pd.Series) -> pd.Series:
    """Return a column's names as they are shown, or null."""
    texts = mended(column)
    return texts.map({text: _name(text) for text in texts.dropna().unique()}).astype("str")


def _name(text: str) -> str | None:
    """Return the name in a cell, which can be a list, or Overture's record of names.

    >>> _name("['Mill Street ', 'Oven Lane', 'Mill Street']"), _name('{"primary": "Oven Lane"}')
    ('Mill Street / Oven Lane', 'Oven Lane')
    """
    if text.startswith("{"):
        primary = re.search(r"""['"]primary['"]: ?((['"])(?:\\.|[^\\])*?\2)""", text)
        text = f"[{primary[1]}]" if primary else ""
    names = [name for name in values_in(text) if name.lower() not in NO_NAME]
    return JOINER.join(dict.fromkeys(names)) or None

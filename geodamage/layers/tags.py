"""OpenStreetMap's tags, however an export holds them, and the kind of feature that they make."""

import ast
import re

import pandas as pd

from geodamage.layers.wording import DAMAGED, DESTROYED, INTACT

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
ALL_TAGS = ("other_tags", "all_tags", "tags")  # GDAL's hstore, or JSON
NO = ("no", "false", "0")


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
    values, has_id, whole_map = tag(frame, key), has_tag(frame, OSM_ID), "other_tags" in frame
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

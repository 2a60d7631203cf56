"""OpenStreetMap's tags, however an export holds them, and the kind of feature that they make."""

import ast
import re

import pandas as pd

from geodamage.layers.wording import DAMAGED, DESTROYED, INTACT

# These take the place of `building`. Shapefiles cut them short.
DESTROYED_KEY = "(?:destroyed|collapsed)[:_]b(?:u|uilding)?|destroyed_"
DAMAGED_KEY = "damaged[:_]bu(?:ilding)?"
RUINED_KEYS = {
    "building": f"{DESTROYED_KEY}|{DAMAGED_KEY}",
    "highway": "(?:destroyed|damaged)[:_]h(?:ighway)?",
}
USUAL_VALUES = {
    "building": ("yes", "house", "residential", "apartments"),
    "highway": ("residential", "unclassified", "service", "tertiary", "secondary", "primary"),
}
KINDS = (
    "highway|building|waterway|railway|aeroway|aerialway|power|barrier|route|boundary|admin_level|"
    f"landuse|natural|leisure|amenity|man_made|place|tourism|military|{DESTROYED_KEY}"
)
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

    A column of that name can be anyone's, so only OpenStreetMap's ids or values make it a tag. A
    feature with no tag at all is kept, unless the layer is all of OpenStreetMap's.
    """
    values, whole_map = tag(frame, key), "other_tags" in frame
    has_ids = key in frame and "osm_id" in frame
    if not (has_ids or values.isin(USUAL_VALUES[key]).any()):
        return pd.Series(False, frame.index)
    ruined = has_tag(frame, RUINED_KEYS[key])
    tagged = has_tag(frame, KINDS) | (values == "no") | whole_map
    return tagged & ~has_tag(frame, key) & ~ruined


def building_states(frame: pd.DataFrame) -> pd.Series:
    """Return the state that each building is tagged with. One that is only a building has none."""
    kind = tag(frame, "building")
    fallen = kind.isin(["collapsed", "destroyed"]) | has_tag(frame, DESTROYED_KEY)
    fallen |= tag(frame, "earthquake:damage") == "collapsed_building"
    damaged = (kind == "damaged") | has_tag(frame, DAMAGED_KEY)
    cleared = tag(frame, DESTROYED_KEY).isin(NO)
    states = pd.Series(index=frame.index, dtype="str")
    return states.mask(cleared, INTACT).mask(damaged, DAMAGED).mask(fallen, DESTROYED)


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

"""The names that we display, from whichever column holds them."""

import re

import pandas as pd
from ftfy import fix_encoding

from geodamage.layers.tags import values_in

JOINER = " / "  # between the names of streets that were merged into one line
NO_NAME = ("unknown", "not applicable", "nan", "none", "null")
NAME = "names?|names[._]primary"  # the last two are Overture's
# In the order tried: the finest level first, and English first within one.
UNIT_NAMES = (
    NAME,
    *(
        pattern.format(level=level)
        for level in range(5, 0, -1)
        for pattern in (
            "(adm(in)?|gaul)_?{level}_?(name|en|name_en)|name_{level}",
            "adm(in)?_?{level}_?(na.*|(?!id)[a-z][a-z])",
        )
    ),
    "nam|ad|adi|nombre|nome?",
    "(?!.*(country|cntr|nation|0|file|alt)).*name.*|district|ward|village|commune",
    *("mahalle(_?adi?)?", "il[cç]e(_?adi?)?"),
    *(f"adm(in)?_?{level}" for level in range(5, 0, -1)),
)


def mended(texts: pd.Series) -> pd.Series:
    """Return a column as text, with that mended which was encoded twice."""
    texts = texts.astype("str")
    return texts.map({text: fix_encoding(text) for text in texts.dropna().unique()}).astype("str")


def unit_names(units: pd.DataFrame) -> pd.Series:
    """Return each district's name, from a column that tells them apart if there is one."""
    filled = [column for column in units.columns.drop("geometry") if units[column].notna().any()]
    groups = (
        [column for column in filled if re.fullmatch(pattern, str(column).strip(), re.I)]
        for pattern in UNIT_NAMES
    )
    named = list(filter(None, groups)) or [list(units[filled].select_dtypes("str"))]
    best = [max(group, key=lambda column: units[column].nunique()) for group in named if group]
    telling = [column for column in best if units[column].nunique() > 1] or best
    numbered = pd.Series([f"Unit {row + 1}" for row in range(len(units))], units.index, "str")
    return plain_names(units[telling[0]]).fillna(numbered) if telling else numbered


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

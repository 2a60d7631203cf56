"""`summary.csv` and other tables, as CSV files that a spreadsheet opens safely."""

from typing import Any

import pandas as pd

from geodamage.damage.damage_map import DamageMap
from geodamage.outputs import checking
from geodamage.outputs.rendering import area, percent
from geodamage.project.summary import records


def summary_csv(damage_map: DamageMap) -> bytes:
    """Return the file."""
    about = damage_map.about
    totals = pd.DataFrame(damage_map.admin.drop(columns="geometry"))
    covers = [_cover(unit) for unit in records(totals)]
    totals.insert(1, "results_cover", covers, allow_duplicates=True)
    totals = totals.assign(**checking.columns(damage_map.estimate))
    return as_csv(totals.assign(image=about.provenance, notice=about.notice))


def _cover(unit: dict[str, Any]) -> str:
    """Keep a district's own figures, such as its population, from being read with a sliver's."""
    if not unit["assessed_km2"]:
        return "None of this district. Its damage is unknown."
    if unit["assessed_share"] > 0.995:
        return "All of this district."
    return (
        f"Only {area(unit['assessed_km2'] * 1e6)} of this district's {area(unit['unit_km2'] * 1e6)}"
        f" ({percent(unit['assessed_share'])}). A population or other figure from the districts' "
        "file is for all of it."
    )


def as_csv(table: pd.DataFrame) -> bytes:
    """Return a table as a file. The byte order mark tells Excel that the text is UTF-8."""
    inert = table.map(_inert).rename(columns=_inert)
    text = inert.to_csv(index=False, lineterminator="\r\n", float_format="%.10g")
    return str(text).encode("utf-8-sig")


def _inert(value: object) -> object:
    """Keep a spreadsheet from running text as a formula.

    >>> _inert("=1+1"), _inert(-1)
    ("'=1+1", -1)
    """
    runs = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if runs else value

"""`summary.csv` and other tables, as CSV files that a spreadsheet opens safely."""

from typing import Any

import pandas as pd

from geodamage.classes import BLOCK_CLASSES
from geodamage.damage.consequences import ALL, DECIMALS
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.totals import SITE_COUNTS, SLIGHT_KINDS, STATES
from geodamage.outputs import checking
from geodamage.outputs.rendering import area, percent
from geodamage.project.summary import records

OF_TOTALS = "Only its mapped ground."
OF_THE_WHOLE_MAP = [
    *("blocks", *BLOCK_CLASSES, *SLIGHT_KINDS, "verified_blocks", *SITE_COUNTS),
    *("buildings", *STATES.values(), *DECIMALS),
]


def summary_csv(damage_map: DamageMap) -> bytes:
    """Return the file: a row for each district and higher unit, with the whole map's beside it.

    The whole map has columns and not a row, so that a sum of the districts counts nothing twice.
    """
    about = damage_map.about
    totals = _exact(damage_map.admin)
    totals.insert(2, "level", "district")
    covers = [_cover(unit) for unit in records(totals)]
    totals.insert(3, "results_cover", covers)
    above = _exact(damage_map.layers["totals"])
    if len(others := above[above.level != ALL]):
        totals = pd.concat([totals, others.assign(results_cover=OF_TOTALS)], ignore_index=True)
    (whole_map,) = records(above[above.level == ALL].filter(OF_THE_WHOLE_MAP))
    totals = totals.assign(**{f"whole_map_{name}": value for name, value in whole_map.items()})
    totals = totals.assign(**checking.columns(damage_map.estimate))
    return as_csv(totals.assign(image=about.provenance, notice=about.notice))


def _exact(layer: pd.DataFrame) -> pd.DataFrame:
    """Return a layer's attributes, with whole numbers that stay whole around gaps."""
    table = pd.DataFrame(layer.drop(columns="geometry"))
    return table.assign(**table.select_dtypes("integer").convert_dtypes())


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
    texts = table.select_dtypes(exclude="number").map(_inert)
    inert = table.assign(**texts).rename(columns=_inert)
    text = inert.to_csv(index=False, lineterminator="\r\n", float_format="%.10g")
    return str(text).encode("utf-8-sig")


def _inert(value: object) -> object:
    """Keep a spreadsheet from running text as a formula.

    >>> _inert("=1+1"), _inert(-1)
    ("'=1+1", -1)
    """
    runs = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if runs else value

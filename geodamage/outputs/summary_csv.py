"""`summary.csv`: the totals by unit, for a spreadsheet."""

from typing import Any

import pandas as pd

from geodamage.assess.damage_map import DamageMap
from geodamage.outputs import checking
from geodamage.outputs.overview import records
from geodamage.outputs.rendering import area, percent
from geodamage.outputs.spreadsheet import as_csv


def summary_csv(damage_map: DamageMap) -> bytes:
    """Return the file."""
    about, totals = damage_map.about, pd.DataFrame(damage_map.admin.drop(columns="geometry"))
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

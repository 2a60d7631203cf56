"""`summary.csv`: the totals by unit, for a spreadsheet."""

import pandas as pd

from geodamage.assess.damage_map import DamageMap
from geodamage.outputs.spreadsheet import as_csv


def summary_csv(damage_map: DamageMap) -> bytes:
    """Return the file."""
    about, totals = damage_map.about, pd.DataFrame(damage_map.admin.drop(columns="geometry"))
    return as_csv(totals.assign(image=about.provenance, notice=about.notice))

"""Which blocks a person should look at first, and why."""

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.classes import GRADES, MODERATE_FROM, NO_BUILDINGS, NOT_ASSESSED, SLIGHT


def review(blocks: gpd.GeoDataFrame, label_doubts: pd.Series) -> gpd.GeoDataFrame:
    """Add `review`, `review_reason` and `review_rank`. A sound label settles a block."""
    graded, slight, unseen = (
        blocks.damage.isin(GRADES),
        blocks.damage == SLIGHT,
        blocks.damage == NOT_ASSESSED,
    )
    collapse = (blocks.collapses.fillna(0) > 0).astype(bool)
    votes = np.sort(blocks[[f"votes_{name}" for name in GRADES]].to_numpy(), axis=1)
    rubble = (blocks.damaged_m2 / 1000).clip(upper=1)
    unseen_share = (
        (blocks.unseen_buildings / blocks.buildings).fillna(0).astype(float)
        if "buildings" in blocks
        else 0
    )
    # Each reason with its urgency. What could hide a collapse comes before what is merely unsure.
    reasons = {
        "a collapse inside a slight block": (slight & collapse, 1 + rubble),
        "a collapse in the part that was seen": (unseen & collapse, 1 + rubble),
        "a collapse where no building was found": (
            (blocks.damage == NO_BUILDINGS) & collapse,
            1 + rubble,
        ),
        "half or more looks damaged, but the vote is slight": (
            slight & (blocks.damage_rate >= MODERATE_FROM),
            1,
        ),
        "buildings are there, but could not be graded": (unseen & (blocks.seen_share >= 0.5), 0.8),
        "no roof or rubble shows on many footprints": (graded & (unseen_share > 0.25), 0.8),
        "there may be buildings after all": (
            (blocks.damage == NO_BUILDINGS) & (blocks.confidence < 0.5),
            0.6,
        ),
        "the model is unsure": (blocks.entropy > 0.75, blocks.entropy / 2),
        "a close vote": (graded & (votes[:, -1] - votes[:, -2] < 0.2 * votes.sum(1)), 0.4),
        "part of it was not seen": (~unseen & (blocks.seen_share < 0.75), 0.3),
        "thin evidence: little building area": (graded & ~slight & (blocks.building_m2 < 200), 0.3),
        "thin evidence: no tile is mostly built up": (
            graded & ~slight & (blocks.kept_tiles == 0),
            0.2,
        ),
    }
    unsettled = blocks.verified.isna() | (label_doubts != "")
    text, urgency = (
        label_doubts.copy(),
        3.0 * (label_doubts != "") + (1 - blocks.confidence.fillna(1)),
    )
    for reason, (applies, weight) in reasons.items():
        text = text.mask(applies & unsettled, text + "; " + reason)
        urgency += (applies * weight).fillna(0)
    flagged = text != ""
    return blocks.assign(
        review=flagged,
        review_reason=text.str.removeprefix("; ").where(flagged),
        review_rank=urgency.where(flagged).rank(method="first", ascending=False).astype("Int64"),
    )

"""Which blocks a person should look at first, and why."""

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.assess.sites import count_sites
from geodamage.assess.totals import MUCH_DAMAGE, final_state, site_kind
from geodamage.classes import (
    COLLAPSED,
    FALSE,
    GRADES,
    MODERATE_FROM,
    NO_BUILDINGS,
    NOT_ASSESSED,
    POSSIBLE,
    POSSIBLY_COLLAPSED,
    SLIGHT,
)


def review(
    blocks: gpd.GeoDataFrame,
    sites: gpd.GeoDataFrame,
    buildings: gpd.GeoDataFrame | None,
    weakness: pd.Series,
) -> gpd.GeoDataFrame:
    """Add to `review_reason`, which holds any doubt about a block's label, and rank the blocks.

    A sound label settles a block, but not a dispute over a site or building in it. `weakness`
    names any lesser scene that a block rests on.
    """
    true_sites = sites[sites.verified != FALSE]
    unsure = site_kind(true_sites) == POSSIBLE
    collapse, possible, disputed = (
        count_sites(some, blocks) > 0
        for some in (true_sites[~unsure], true_sites[unsure], sites[sites.review])
    )
    if buildings is not None:
        states = final_state(buildings)
        collapse |= blocks.block_id.isin(buildings.block_id[states == COLLAPSED])
        possible |= blocks.block_id.isin(buildings.block_id[states == POSSIBLY_COLLAPSED])
        disputed |= blocks.block_id.isin(buildings.block_id[buildings.review])
    graded, slight, unseen = (
        blocks.damage.isin(GRADES),
        blocks.damage == SLIGHT,
        blocks.damage == NOT_ASSESSED,
    )
    votes = np.sort(blocks[[f"votes_{name}" for name in GRADES]].to_numpy(), axis=1)
    siteless = ~(collapse | possible | blocks.block_id.astype(object).isin(sites.block_id))
    close_vote = votes[:, -1] - votes[:, -2] < 0.2 * votes.sum(1)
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
        # It matters most where the block's class would send nobody there.
        "a possible collapse": (possible, np.where(graded & ~slight, 0.2, 0.9)),
        "much of it looks damaged, though no site was found": (
            slight & (blocks.damage_rate >= MUCH_DAMAGE) & siteless,
            0.9,
        ),
        "half or more looks damaged, though most of its parts look slight": (
            slight & (blocks.damage_rate >= MODERATE_FROM),
            1,
        ),
        **{
            f"slight only by {scene}": (slight & (weakness == scene), 0.7)
            for scene in weakness.dropna().unique()
        },
        "roofs are gone since the earlier image": (
            graded & ~slight & (blocks.get("lost_m2", 0) > blocks.damaged_m2 / 2),
            0.5,
        ),
        "buildings are there, but could not be graded": (unseen & (blocks.seen_share >= 0.5), 0.8),
        "no roof or rubble shows on many footprints": (graded & (unseen_share > 0.25), 0.8),
        "there may be buildings after all": (
            (blocks.damage == NO_BUILDINGS) & (blocks.confidence < 0.5),
            0.6,
        ),
        "the model is unsure": (blocks.entropy > 0.75, blocks.entropy / 2),
        "it nearly got another class": (graded & close_vote, 0.4),
        "part of it was not seen": (~unseen & (blocks.seen_share < 0.75), 0.3),
        "its class rests on very little building": (
            graded & ~slight & (blocks.building_m2 < 200),
            0.3,
        ),
        "its class rests on scattered buildings": (
            graded & ~slight & (blocks.kept_tiles == 0),
            0.2,
        ),
    }
    text = blocks.review_reason.fillna("")
    unsettled = blocks.verified.isna() | (text != "")
    text = text.mask(disputed, text + "; the label of a site or building in it is in doubt")
    urgency = 3.0 * (text != "") + (1 - blocks.confidence.fillna(1))
    for reason, (applies, weight) in reasons.items():
        text = text.mask(applies & unsettled, text + "; " + reason)
        urgency += (applies * weight).fillna(0)
    flagged = text != ""
    return blocks.assign(
        review=flagged,
        review_reason=text.str.removeprefix("; ").where(flagged),
        review_rank=urgency.where(flagged).rank(method="first", ascending=False).astype("Int64"),
    )

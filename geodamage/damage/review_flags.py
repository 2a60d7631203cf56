"""Which blocks a person should look at first, and why."""

from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.classes import (
    COLLAPSED,
    COLLAPSED_FROM,
    FALSE,
    GRADES,
    MODERATE_FROM,
    NO_BUILDINGS,
    NOT_ASSESSED,
    POSSIBLE,
    POSSIBLY_COLLAPSED,
    SLIGHT,
)
from geodamage.damage.sites import count_sites
from geodamage.damage.totals import MUCH_DAMAGE, final_state, site_kind

HOUSE_M2 = 100
UNSURE_BELOW = 0.5  # the chance that a class is right
Reasons = dict[str, tuple[pd.Series, Any]]  # where each applies, and its urgency there


def flag_for_review(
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
    # A faint site of rubble is left to the list of sites. One of an earlier release has no chance.
    unsure = (site_kind(true_sites) == POSSIBLE) & ~(true_sites.p_collapsed >= COLLAPSED_FROM)
    faint = unsure & true_sites.p_collapsed.notna() & (true_sites.get("before") != "roofs")
    collapse, possible, faint_site, disputed = (
        count_sites(some, blocks) > 0
        for some in (
            true_sites[~unsure],
            true_sites[unsure & ~faint],
            true_sites[faint],
            sites[sites.review],
        )
    )
    if buildings is not None:
        states = final_state(buildings)
        collapse |= blocks.block_id.isin(buildings.block_id[states == COLLAPSED])
        possible |= blocks.block_id.isin(buildings.block_id[states == POSSIBLY_COLLAPSED])
        disputed |= blocks.block_id.isin(buildings.block_id[buildings.review])
    graded = blocks.damage.isin(GRADES)
    slight = blocks.damage == SLIGHT
    unseen = blocks.damage == NOT_ASSESSED
    empty = blocks.damage == NO_BUILDINGS
    damaged = graded & ~slight
    votes = np.sort(blocks[[f"votes_{name}" for name in GRADES]].to_numpy(), axis=1)
    siteless = ~(
        collapse | possible | faint_site | blocks.block_id.astype(object).isin(sites.block_id)
    )
    close_vote = votes[:, -1] - votes[:, -2] < 0.2 * votes.sum(1)
    rubble = (blocks.damaged_m2 / 1000).clip(upper=1)
    by_area = blocks.damaged_m2 / blocks.building_m2  # footprints give a rate by their count
    rejected_m2 = blocks.get("rejected_m2", 0)
    unseen_share = (
        (blocks.unseen_buildings / blocks.buildings).fillna(0).astype(float)
        if "buildings" in blocks
        else 0
    )
    # What could hide a collapse comes before what is merely unsure.
    reasons: Reasons = {
        "a collapse inside a slight block": (slight & collapse, 1 + rubble),
        "a collapse in the part that was seen": (unseen & collapse, 1 + rubble),
        "a collapse where no building was found": (empty & collapse, 1 + rubble),
        "a possible collapse": (possible & ~damaged | faint_site & ~graded, 0.9),
        "rubble among its buildings that was not taken for a collapse": (
            slight & (rejected_m2 >= HOUSE_M2 / 2) & (blocks.building_m2 - rejected_m2 >= HOUSE_M2),
            0.8,
        ),
        "much of it looks damaged, though no site was found": (
            slight & (np.fmax(blocks.damage_rate, by_area) >= MUCH_DAMAGE) & siteless,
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
            damaged & (blocks.get("lost_m2", 0) > blocks.damaged_m2 / 2),
            0.5,
        ),
        "buildings are there, but could not be graded": (unseen & (blocks.seen_share >= 0.5), 0.8),
        "no roof or rubble shows on many footprints": (graded & (unseen_share > 0.25), 0.8),
        "there may be buildings after all": (empty & (blocks.confidence < 0.5), 0.6),
        "the model is unsure": (graded & (blocks.confidence < UNSURE_BELOW), 0.5),
        "it nearly got another class": (graded & close_vote, 0.4),
        "part of it was not seen": (~unseen & (blocks.seen_share < 0.75), 0.3),
        "its class rests on very little building": (damaged & (blocks.building_m2 < 200), 0.3),
        "its class rests on scattered buildings": (damaged & (blocks.kept_tiles == 0), 0.2),
    }
    return _ranked(blocks, reasons, disputed)


def _ranked(blocks: gpd.GeoDataFrame, reasons: Reasons, disputed: pd.Series) -> gpd.GeoDataFrame:
    """Put into words the reasons that apply to each block, and rank it by their urgency."""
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

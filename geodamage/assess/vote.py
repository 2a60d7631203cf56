"""From tiles to blocks: the majority vote."""

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.special import expit, logit

from geodamage.assess.settings import Settings
from geodamage.assess.sites import count_sites
from geodamage.assess.tiles import middle_grade
from geodamage.classes import (
    BACKGROUND,
    COLLAPSED,
    GRADES,
    MODERATE_FROM,
    NO_BUILDINGS,
    NOT_ASSESSED,
    SEVERE,
    SEVERE_ABOVE,
    SLIGHT,
    grade,
)
from geodamage.models.card import Card
from geodamage.models.head import entropy

LEAST_SEEN = 0.5
SMALLEST_HOUSE_M2 = 25
KNOWN_ROOF_M2 = 100  # in an earlier image, as good as a footprint
RATE_SLOPE = 2  # how fast a class grows surer with the log-odds of its rate
CHANCES = [f"p_{name}" for name in GRADES]


def majority(votes: pd.DataFrame) -> pd.Series:
    """Return the class with the most votes in each row. A tie goes to the worse class.

    >>> majority(pd.DataFrame({"slight": [2, 3], "moderate": [0, 1], "severe": [2, 1]})).tolist()
    ['severe', 'slight']
    """
    return votes[list(GRADES[::-1])].round(6).idxmax(axis=1)


def at_least(grades: pd.Series, rates: pd.Series) -> pd.Series:
    """Raise each grade to that of its rate. Tiles just under a boundary can outvote wrecked ones.

    >>> at_least(pd.Series(["slight", "severe"]), pd.Series([0.6, 0.6])).tolist()
    ['moderate', 'severe']
    """
    floors = rates.map(grade)
    return grades.mask(floors.map(GRADES.index) > grades.map(GRADES.index), floors)


def block_chances(tiles: pd.DataFrame) -> pd.DataFrame:
    """Return each block's chance of each grade, by its id: the mean over its voting tiles."""
    weights = tiles.weight / tiles[CHANCES].sum(axis=1).clip(lower=1e-12)
    sums = tiles[CHANCES].mul(weights, axis=0).groupby(tiles.block_id).sum()
    return sums.div(tiles.weight.groupby(tiles.block_id).sum(), axis=0).set_axis(GRADES, axis=1)


def raised_chances(chances: pd.DataFrame, rates: pd.Series) -> pd.DataFrame:
    """Do to chances what `at_least` does to grades. A rate on a boundary gives even odds.

    >>> sure = pd.DataFrame({"slight": [1.0], "moderate": [0.0], "severe": [0.0]})
    >>> raised_chances(sure, pd.Series([0.5])).round(2).loc[0].tolist()
    [0.5, 0.34, 0.16]
    """
    damaged, severe = (
        expit(RATE_SLOPE * (logit(rates.fillna(0)) - logit(boundary)))
        for boundary in (MODERATE_FROM, SEVERE_ABOVE)
    )
    damaged = np.maximum(damaged, 1 - chances[SLIGHT])
    severe = np.maximum(severe, chances[SEVERE])
    raised = pd.concat([1 - damaged, damaged - severe, severe], axis=1, keys=GRADES)
    return raised.clip(lower=0)


def vote(
    blocks: gpd.GeoDataFrame,
    counts: pd.DataFrame,
    tiles: gpd.GeoDataFrame,
    card: Card,
    settings: Settings,
) -> gpd.GeoDataFrame:
    """Return the blocks with their class and its evidence. `count_on_blocks` gives the counts."""
    sums, votes = _tile_sums(blocks, tiles), _votes(blocks, tiles)
    seen = (sums.seen_m2 / blocks.area).fillna(0).clip(upper=1).round(4)
    footprints = counts.get("buildings", pd.Series(0, blocks.index))

    street_ground = counts.street_ground & (footprints == 0) & (seen >= LEAST_SEEN)
    # Lost roofs raise a rate, but give no tile more say: one of bare ground would vote `slight`.
    lost_m2 = sums.lost_m2.mask(street_ground, 0)
    building_m2 = sums.building_m2.mask(street_ground, 0) + lost_m2
    damaged_m2 = sums.damaged_m2.mask(street_ground, 0) + lost_m2
    built = (building_m2 >= np.minimum(SMALLEST_HOUSE_M2, blocks.area / 4)) & ~street_ground
    rate = (damaged_m2 / building_m2).where(built).round(3)

    voted = grades = majority(votes)
    chances = block_chances(tiles).reindex(blocks.block_id).set_axis(blocks.index)
    if card.rate_floor and settings.rules == "default":
        grades = at_least(voted, rate)
        if card.lean:  # such a head leaves the worse classes to the rate, and cannot vouch for them
            chances = raised_chances(chances, rate)
    lost_share = (lost_m2 / building_m2).where(built)
    grades = at_least(grades, lost_share)
    has_say = (votes.sum(axis=1) > 0) | (lost_share > SEVERE_ABOVE)
    has_grade = built & has_say & (seen >= LEAST_SEEN)
    # The few roofs that show do not speak for the many that do not.
    has_grade &= (grades != SLIGHT) | (counts.get("traceless", 0) <= footprints / 2)
    # Buildings that are known to be there, and got no vote, were not seen.
    known = (footprints > 0) | (sums.earlier_roof_m2 >= KNOWN_ROOF_M2) & ~street_ground
    empty = (seen >= LEAST_SEEN) & ~built & ~known
    damage = grades.where(has_grade, np.where(empty, NO_BUILDINGS, NOT_ASSESSED))

    sure_of_empty = (sums.empty_m2 / sums.seen_m2).clip(upper=0.99) * seen
    confidence = _confidence(chances, grades, card).where(has_grade, sure_of_empty.where(empty))
    unknown = (damage == NOT_ASSESSED) & (counts.collapses == 0)
    return blocks.assign(
        damage=damage,
        damage_rate=rate,
        raised_by_rate=has_grade & (grades != voted),
        building_m2=building_m2.round(1),
        damaged_m2=damaged_m2.round(1),
        lost_m2=lost_m2.round(1),
        seen_share=seen,
        confidence=confidence.round(3),
        entropy=pd.Series(entropy(chances.to_numpy()), blocks.index).where(has_grade).round(3),
        **votes.round(1).add_prefix("votes_"),
        kept_tiles=sums.kept.astype(int),
        extra_tiles=sums.extra.astype(int),
        collapses=counts.collapses.astype("Int64").mask(unknown),
        **counts.filter(like="buildings"),
    )


def _by_block(values: pd.DataFrame, block_ids: pd.Series, blocks: pd.DataFrame) -> pd.DataFrame:
    sums = values.groupby(block_ids).sum().reindex(blocks.block_id, fill_value=0)
    return sums.set_axis(blocks.index)


def _votes(blocks: pd.DataFrame, tiles: pd.DataFrame) -> pd.DataFrame:
    grades = middle_grade(tiles[CHANCES].to_numpy())
    ballots = pd.DataFrame({name: tiles.weight * (grades == name) for name in GRADES})
    return _by_block(ballots, tiles.block_id, blocks)


def _tile_sums(blocks: pd.DataFrame, tiles: pd.DataFrame) -> pd.DataFrame:
    areas = ["seen_m2", "building_m2", "damaged_m2", "earlier_roof_m2", "lost_m2"]
    values = tiles[[*areas, "kept"]].assign(
        empty_m2=tiles[f"p_{BACKGROUND}"] * tiles.seen_m2,
        extra=(tiles.weight > 0) & ~tiles.kept,
    )
    return _by_block(values, tiles.block_id, blocks)


def _confidence(chances: pd.DataFrame, grades: pd.Series, card: Card) -> pd.Series:
    chosen = sum(chances[name] * (grades == name) for name in GRADES)
    slope, offset = card.confidence
    return expit(slope * logit(np.clip(chosen, 1e-3, 1 - 1e-3)) + offset)


def count_on_blocks(
    blocks: gpd.GeoDataFrame,
    sites: gpd.GeoDataFrame,
    buildings: gpd.GeoDataFrame | None,
    street_ground: pd.Series,
) -> pd.DataFrame:
    """Return what a vote must know of each block beside its tiles, none of it from the head."""
    counts = pd.DataFrame({"collapses": count_sites(sites, blocks), "street_ground": street_ground})
    if buildings is None:
        return counts
    states = pd.DataFrame(
        {
            "buildings": 1,
            "damaged_buildings": buildings.state == COLLAPSED,
            "unseen_buildings": buildings.state == NOT_ASSESSED,
            "traceless": buildings.rubble_share.isna(),
        }
    )
    return counts.join(_by_block(states, buildings.block_id, blocks).astype(int))

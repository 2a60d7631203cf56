"""From tiles to blocks: the majority vote."""

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.special import expit, logit

from geodamage.assess.buildings import COLLAPSED, NOT_SEEN
from geodamage.assess.settings import Settings
from geodamage.assess.tiles import middle_grade
from geodamage.classes import (
    BACKGROUND,
    GRADES,
    NO_BUILDINGS,
    NOT_ASSESSED,
    SLIGHT,
    grade,
)
from geodamage.models.card import Card
from geodamage.models.head import Floats, entropy

LEAST_SEEN = 0.5
SMALLEST_HOUSE_M2, SMALLEST_HEAP_M2 = 25, 10
CHANCES = [f"p_{name}" for name in GRADES]


def ballots(chances: Floats) -> Floats:
    """Return each tile's ballot: 1 in the column of its grade."""
    return np.asarray(middle_grade(chances)[:, None] == np.array(GRADES), float)


def rate_floors(rates: pd.Series, card: Card, settings: Settings) -> pd.Series:
    """Return the rate that each block's grade may not fall below."""
    return rates.round(3) * (card.rate_floor and settings.rules == "default")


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


def vote(
    blocks: gpd.GeoDataFrame,
    tiles: gpd.GeoDataFrame,
    collapses: gpd.GeoDataFrame,
    buildings: gpd.GeoDataFrame | None,
    card: Card,
    settings: Settings,
) -> gpd.GeoDataFrame:
    """Return the blocks with their class and its evidence."""

    def total(values: pd.DataFrame, layer: pd.DataFrame = tiles) -> pd.DataFrame:
        sums = values.groupby(layer.block_id).sum().reindex(blocks.block_id, fill_value=0)
        return sums.set_axis(blocks.index)

    marked = pd.DataFrame(ballots(tiles[CHANCES].to_numpy()), tiles.index, GRADES)
    votes = total(marked.mul(tiles.weight, axis=0))
    cast = votes.sum(axis=1)
    chances = block_chances(tiles).reindex(blocks.block_id).set_axis(blocks.index)
    sums = total(
        tiles[["seen_m2", "building_m2", "damaged_m2", "rubble_m2", "kept"]].assign(
            empty_m2=tiles[f"p_{BACKGROUND}"] * tiles.seen_m2,
            extra=(tiles.weight > 0) & ~tiles.kept,
        )
    )
    counts = total(collapses.assign(collapses=1)[["collapses"]], collapses)
    if buildings is not None:
        states = pd.DataFrame(
            {
                "buildings": 1,
                "damaged_buildings": buildings.state == COLLAPSED,
                "unseen_buildings": buildings.state == NOT_SEEN,
            }
        )
        counts = counts.join(total(states, buildings))

    seen = (sums.seen_m2 / blocks.area).fillna(0).clip(upper=1).round(4)
    built = sums.building_m2 >= np.minimum(SMALLEST_HOUSE_M2, blocks.area / 4)
    built |= (sums.rubble_m2 >= SMALLEST_HEAP_M2) | (counts.collapses > 0)
    # Buildings that are known to be there, and got no vote, were not seen.
    expected = built | (counts.get("buildings", 0) > 0)
    rate = (sums.damaged_m2 / sums.building_m2).where(built).round(3)
    grades = at_least(majority(votes), rate_floors(rate, card, settings))
    damage = pd.Series(
        np.select(
            [seen < LEAST_SEEN, built & (cast > 0), expected],
            [NOT_ASSESSED, grades, NOT_ASSESSED],
            NO_BUILDINGS,
        ),
        blocks.index,
    )
    if buildings is not None:  # the few roofs that show do not speak for the many that do not
        damage = damage.mask(
            (damage == SLIGHT) & (counts.unseen_buildings > counts.buildings / 2), NOT_ASSESSED
        )
    graded = damage.isin(GRADES)
    chosen = (chances * (damage.to_numpy()[:, None] == np.array(GRADES))).sum(axis=1)
    slope, offset = card.confidence
    confidence = expit(slope * logit(chosen.clip(1e-3, 1 - 1e-3)) + offset).where(graded)
    confidence = confidence.mask(
        damage == NO_BUILDINGS, (sums.empty_m2 / sums.seen_m2).clip(upper=0.99) * seen
    )
    return blocks.assign(
        damage=damage,
        damage_rate=rate,
        building_m2=sums.building_m2.round(1),
        damaged_m2=sums.damaged_m2.round(1),
        seen_share=seen,
        confidence=confidence.round(3),
        entropy=pd.Series(entropy(chances.to_numpy()), blocks.index).where(graded).round(3),
        **votes.round(1).add_prefix("votes_"),
        kept_tiles=sums.kept.astype(int),
        extra_tiles=sums.extra.astype(int),
        **counts.astype(int),
    )

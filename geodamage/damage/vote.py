"""From tiles to blocks: the majority vote.

Part of a block can show that it is ruined, but never that it is sound. So a block that is under
half seen is graded only if that part is moderate or severe, and holds a likely site.
"""

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.classes import (
    BACKGROUND,
    COLLAPSED,
    GRADES,
    LIKELY,
    NO_BUILDINGS,
    NOT_ASSESSED,
    SLIGHT,
    grade,
)
from geodamage.damage.damage_map import Settings
from geodamage.damage.sites import count_sites
from geodamage.damage.tiles import by_block, grade_chances, middle_grade, worse_of
from geodamage.models.folder import Model, cover_of
from geodamage.models.head import entropy

LEAST_SEEN = 0.5
SMALLEST_HOUSE_M2 = 25
KNOWN_ROOF_M2 = 100  # in an earlier image, as good as a footprint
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


def vote(
    blocks: gpd.GeoDataFrame,
    counts: pd.DataFrame,
    tiles: gpd.GeoDataFrame,
    rates: pd.Series,
    model: Model,
    settings: Settings,
) -> gpd.GeoDataFrame:
    """Return the blocks with their class and its evidence. `count_on_blocks` gives the counts."""
    sums = _tile_sums(blocks, tiles)
    votes = _votes(blocks, tiles)
    seen = (sums.seen_m2 / blocks.area).fillna(0).clip(upper=1).round(4)
    footprints = counts.get("buildings", pd.Series(0, blocks.index))

    street_ground = counts.street_ground & (footprints == 0) & (seen >= LEAST_SEEN)
    # Lost roofs raise a rate, but give no tile more say: one of bare ground would vote `slight`.
    lost_m2 = sums.lost_m2.mask(street_ground, 0)
    building_m2 = sums.building_m2.mask(street_ground, 0) + lost_m2
    damaged_m2 = sums.damaged_m2.mask(street_ground, 0) + lost_m2
    built = (building_m2 >= np.minimum(SMALLEST_HOUSE_M2, blocks.area / 4)) & ~street_ground
    rate = rates.where(built).round(3)

    grades = voted = majority(votes)
    has_say = votes.sum(axis=1) > 0
    chances = block_chances(tiles).reindex(blocks.block_id).set_axis(blocks.index)
    if model.card.rate_floor and settings.rules == "default":
        grades = at_least(voted.where(has_say, SLIGHT), rate)
        has_say |= grades != SLIGHT
        of_rate = grade_chances(rate.fillna(0), cover_of(model).class_slope)
        chances[:] = worse_of(chances.fillna(1).to_numpy(), of_rate)
    # Part of a block can prove it ruined, but never sound.
    plainly_ruined = (grades != SLIGHT) & counts.own_likely_site
    has_grade = built & has_say & ((seen >= LEAST_SEEN) | plainly_ruined)
    # The few roofs that show do not speak for the many that do not.
    has_grade &= (grades != SLIGHT) | (counts.get("no_roof_or_rubble", 0) <= footprints / 2)
    # Buildings that are known to be there, and got no vote, were not seen.
    known = (footprints > 0) | (sums.earlier_roof_m2 >= KNOWN_ROOF_M2) & ~street_ground
    empty = (seen >= LEAST_SEEN) & ~built & ~known
    damage = grades.where(has_grade, np.where(empty, NO_BUILDINGS, NOT_ASSESSED))

    sure_of_empty = (sums.empty_m2 / sums.seen_m2).clip(upper=0.99) * seen
    confidence = _chance_of(grades, chances).where(has_grade, sure_of_empty.where(empty))
    unknown = (damage == NOT_ASSESSED) & (counts.collapses == 0)
    return blocks.assign(
        damage=damage,
        damage_rate=rate,
        raised_by_rate=has_grade & (grades != voted),
        building_m2=building_m2.round(1),
        damaged_m2=damaged_m2.round(1),
        lost_m2=lost_m2.round(1),
        rejected_m2=sums.rejected_m2.round(1),
        seen_share=seen,
        confidence=confidence.round(3),
        entropy=pd.Series(entropy(chances.to_numpy()), blocks.index).where(has_grade).round(3),
        **votes.round(1).add_prefix("votes_"),
        kept_tiles=sums.kept.astype(int),
        extra_tiles=sums.extra.astype(int),
        collapses=counts.collapses.astype("Int64").mask(unknown),
        **counts.filter(like="buildings"),
    )


def _votes(blocks: pd.DataFrame, tiles: pd.DataFrame) -> pd.DataFrame:
    grades = middle_grade(tiles[CHANCES].to_numpy())
    ballots = pd.DataFrame({name: tiles.weight * (grades == name) for name in GRADES})
    return by_block(ballots, tiles.block_id, blocks)


def _tile_sums(blocks: pd.DataFrame, tiles: pd.DataFrame) -> pd.DataFrame:
    areas = ["seen_m2", "building_m2", "damaged_m2", "rejected_m2", "earlier_roof_m2", "lost_m2"]
    values = tiles[[*areas, "kept"]].assign(
        empty_m2=tiles[f"p_{BACKGROUND}"] * tiles.seen_m2,
        extra=(tiles.weight > 0) & ~tiles.kept,
    )
    return by_block(values, tiles.block_id, blocks)


def _chance_of(grades: pd.Series, chances: pd.DataFrame) -> pd.Series:
    return sum(chances[name] * (grades == name) for name in GRADES)


def count_on_blocks(
    blocks: gpd.GeoDataFrame,
    sites: gpd.GeoDataFrame,
    buildings: gpd.GeoDataFrame | None,
    street_ground: pd.Series,
) -> pd.DataFrame:
    """Return what a vote must know of each block beside its tiles, none of it from the head."""
    likely = sites[sites.certainty == LIKELY]
    _, holding = blocks.sindex.query(likely.representative_point(), "intersects")
    counts = pd.DataFrame(
        {
            "collapses": count_sites(sites, blocks),
            "own_likely_site": np.isin(np.arange(len(blocks)), holding),
            "street_ground": street_ground,
        }
    )
    if buildings is None:
        return counts
    states = pd.DataFrame(
        {
            "buildings": 1,
            "collapsed_buildings": buildings.state == COLLAPSED,
            "unseen_buildings": buildings.state == NOT_ASSESSED,
            "assessed_m2": buildings.area * (buildings.state != NOT_ASSESSED),
            "no_roof_or_rubble": buildings.rubble_share.isna(),
        }
    )
    on_a_footprint = np.unique(buildings.sindex.query(likely.geometry, "intersects")[0])
    unmapped = likely.block_id.drop(likely.index[on_a_footprint])
    counts["ruin_without_footprint"] = blocks.block_id.astype(object).isin(unmapped)
    return counts.join(by_block(states, buildings.block_id, blocks).astype(int))

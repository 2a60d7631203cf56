"""Choosing what to ask: a stratified random sample of the seen ground, then the possible sites.

The frame is every footprint, or every square of ground where there are none. The model's scores
only sort it into strata. So a wrong model makes the count less precise, but never biased.

The strata are cut so that an equal number of questions in each is near Neyman's allocation. Marked
outlines have strata to themselves.
"""

import math

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.classes import COLLAPSED, LIKELY, NOT_ASSESSED, POSSIBLE, POSSIBLY_COLLAPSED
from geodamage.damage.damage_map import DamageMap
from geodamage.geometry import (
    clip_to,
    containing_polygon,
    grid_squares,
    multipolygons,
    split_by_grid,
    unions,
)
from geodamage.inference.windows import HAIR_M
from geodamage.labels.log import (
    SAMPLE,
    SITE_CHECK,
    SQUARE,
    Log,
    as_questions,
    digest,
    outline_ids,
    stratum_sizes,
)
from geodamage.labels.subjects import BUILDING, SITE
from geodamage.labels.surveys import MARKED_M2, marks
from geodamage.limits import SAMPLE_SIZE

STRATA = 5
SUREST = 50  # marked outlines, of which 100 questions ask about 20
MARKS = (COLLAPSED, POSSIBLY_COLLAPSED, LIKELY, POSSIBLE)
LEAST_CHANCE = 0.05  # that is allowed for where the model sees no collapse
SQUARE_M = 24  # holds a few houses, which can be counted at a glance
SLIVER_M = 1  # a square with less of its width on the mapped ground has nothing to show
COLLAPSE_M2 = 200  # of rubble, for a square to count as surely holding a collapse
ROOF_CHANCE = 0.07  # a collapse is missed far more often among roofs than in a field
SAME_GROUND = 0.05  # by which the seen area can vary between two maps of one image
SAME_CENTRE_M = 1  # of a footprint that is still the same one
LEAST_SAMPLED = 0.5  # of today's seen ground, for a sample's count to be given as the map's
MOST_CHANGED = 0.5  # of a sample's questions. With more, a new sample is better than the old one
PLACE_LETTERS = len("Q000000-0001")  # of a question's id, which name its sample and its turn
MOST_SITES = 100  # in one sitting


def footprint_frame(buildings: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the footprints on seen ground, with the model's `chance` and if each is `marked`."""
    seen = buildings[buildings.p_collapsed.notna() | (buildings.state != NOT_ASSESSED)]
    return seen[["geometry"]].assign(
        chance=seen.p_collapsed.fillna(0), marked=seen.state.isin(MARKS)
    )


def seen_ground(results: DamageMap) -> gpd.GeoSeries:
    """Return the blocks less what was not seen, in pieces. A speck of shadow leaves no hole."""
    hidden = results.unseen.geometry[results.unseen.area >= SQUARE_M**2 / 4]
    ground = results.blocks.union_all(grid_size=HAIR_M).difference(hidden.union_all())
    pieces, _ = split_by_grid(np.array([ground]), 20 * SQUARE_M)
    # Where a block's edge is unseen too, rounding leaves a hair of it.
    return gpd.GeoSeries(pieces, crs=results.blocks.crs).buffer(-2 * HAIR_M, join_style="mitre")


def square_frame(ground: gpd.GeoSeries, results: DamageMap) -> gpd.GeoDataFrame:
    """Return the squares of a grid that reach the ground, each with its `chance` of a collapse.

    That is from the sites on it, and from how much of the tile around it is built on. A square
    is `marked` by a site.
    """
    boxes = grid_squares(ground.to_numpy(), SQUARE_M)
    edges = shapely.bounds(boxes).T
    insides = shapely.box(*edges[:2] + SLIVER_M, *edges[2:] - SLIVER_M)
    squares = boxes[np.unique(shapely.STRtree(insides).query(ground, "intersects")[1])]

    sites = results.collapses.geometry.to_numpy()
    site, square = shapely.STRtree(squares).query(sites, "intersects")
    shared_m2 = shapely.area(clip_to(squares[square], sites[site]))
    rubble_m2 = np.bincount(square, shared_m2, len(squares))
    tiles = results.tiles
    built_share = np.r_[(tiles.building_m2 / tiles.ground_m2).fillna(0), 0]  # the last is for none
    roof_m2 = SQUARE_M**2 * built_share[containing_polygon(squares, tiles.geometry.to_numpy())]
    chance = (rubble_m2 + ROOF_CHANCE * roof_m2) / COLLAPSE_M2
    columns = {"chance": chance, "marked": rubble_m2 >= MARKED_M2}
    return gpd.GeoDataFrame(columns, geometry=squares, crs=ground.crs)


def clipped(squares: gpd.GeoDataFrame, ground: gpd.GeoSeries) -> gpd.GeoDataFrame:
    """Cut squares to the ground, so that together they hold just that."""
    square, part = ground.sindex.query(squares.geometry, "intersects")
    pieces = shapely.intersection(squares.geometry.to_numpy()[square], ground.to_numpy()[part])
    wholes = unions(multipolygons(pieces), square)
    return squares.set_geometry(multipolygons(wholes), crs=squares.crs)


def stratify(chances: NDArray[np.float64], marked: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Sort a frame into strata, from the least likely collapses to the most.

    Each stratum gets about an equal part of the spread that its answers should have. So an equal
    number of questions in each is Neyman's allocation, wherever the answering stops.

    Marked outlines share no stratum with others, in which a few would be lost. Where they would
    fill only one, the surest get another, so that false marks cannot hide every true one.
    """
    allowed = chances.clip(LEAST_CHANCE, 0.5)
    spreads = np.sqrt(allowed * (1 - allowed))
    due = math.ceil(STRATA * spreads[marked].sum() / spreads.sum())
    of_marked = min(max(due, 2), STRATA - 1) if due else 0
    order = np.argsort(chances, kind="stable")
    plain = order[~marked[order]]
    flagged = order[marked[order]]

    strata = np.empty(len(chances), np.int64)
    strata[plain] = _equal_parts(spreads[plain], STRATA - of_marked)
    strata[flagged] = STRATA + _equal_parts(spreads[flagged], min(due, of_marked))
    if due == 1:
        strata[flagged[-SUREST:]] += 1
    return np.unique(strata, return_inverse=True)[1]


def _equal_parts(sizes: NDArray[np.float64], parts: int) -> NDArray[np.int64]:
    """Number runs of rows from 0, so that the sizes in each add up to about the same."""
    return np.asarray((sizes.cumsum() - sizes) / sizes.sum() * parts, np.int64)


def asking_order(strata: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """Shuffle a frame so that its first rows, however many, are a stratified random sample.

    Each round takes one from every stratum, in an order that does not give them away.
    """
    shuffled, ties = (np.random.default_rng([seed, use]).permutation(len(strata)) for use in (0, 1))
    rounds = pd.Series(shuffled).groupby(strata).rank().to_numpy()
    return np.lexsort((ties, rounds))


def draw_sample(frame: gpd.GeoDataFrame, seed: int) -> gpd.GeoDataFrame:
    """Return rows of a frame in the order of asking, each with its stratum."""
    strata = stratify(frame.chance.to_numpy(float), frame.marked.to_numpy(bool))
    designed = frame.assign(stratum=strata, stratum_size=np.bincount(strata)[strata], seed=seed)
    return designed.iloc[asking_order(strata, seed)[:SAMPLE_SIZE]]


def sample_questions(drawn: gpd.GeoDataFrame, results: DamageMap) -> gpd.GeoDataFrame:
    """Return a drawn sample as questions, none of them asked yet."""
    subject = SQUARE if results.buildings is None else BUILDING.name
    # No spreadsheet takes such an id for a number or a date, and no other map has it.
    name = "Q" + digest(results.about.image_id, *outline_ids(drawn.geometry))[:6].upper()
    questions = drawn.assign(
        question_id=[f"{name}-{number:04}" for number in range(1, len(drawn) + 1)],
        purpose=SAMPLE,
        subject=subject,
        asked=False,
        mapped=opinions(drawn.geometry, subject, results),
        sample_id=name,
        seen_m2=seen_m2(results),
    )
    return _about_this_map(questions, results)


def site_questions(shown: DamageMap) -> gpd.GeoDataFrame:
    """Return the most urgent of the possible sites that nobody has settled, as questions."""
    sites = shown.collapses
    sites = sites[(sites.certainty == POSSIBLE) & sites.verified.isna()]
    sites = sites.nsmallest(MOST_SITES, "rank")[["site_id", "geometry"]]
    names = [digest(shown.about.image_id, outline) for outline in outline_ids(sites.geometry)]
    questions = sites.assign(
        question_id=[f"S{name[:10].upper()}" for name in names],
        purpose=SITE_CHECK,
        subject=SITE.name,
        asked=True,
        mapped=POSSIBLE,
    )
    return _about_this_map(questions, shown)


def _about_this_map(questions: gpd.GeoDataFrame, damage_map: DamageMap) -> gpd.GeoDataFrame:
    about = damage_map.about
    return as_questions(
        questions.assign(model=about.model, image=about.image_name, image_id=about.image_id)
    )


def opinions(outlines: gpd.GeoSeries, subject: str, results: DamageMap) -> pd.Series:
    """Return what the model says of sampled outlines: a footprint's state, or a square's mark."""
    if subject == SQUARE or results.buildings is None:
        return marks(outlines, results.collapses)
    outline, building = results.buildings.centroid.sindex.nearest(outlines.centroid, False)
    return pd.Series(results.buildings.state.array[building], outlines.index[outline])


def seen_m2(results: DamageMap) -> float:
    """Return the area of the blocks that was seen."""
    return float((results.blocks.area * results.blocks.seen_share).sum())


def samples_of(results: DamageMap, log: Log) -> list[gpd.GeoDataFrame]:
    """Return the samples that speak for a map, the latest first.

    A sample says nothing of other ground or footprints, nor once most of its imagery has changed.
    Where only a little has, those questions are put again under new ids, and the rest stand.
    """
    samples = []
    for _, rows in log.questions.groupby("sample_id", sort=False):
        rows = rows.assign(changed=_on_new_imagery(rows, results, log))
        # A question that was put again keeps its place in the order of asking.
        rows = rows.assign(place=rows.question_id.str[:PLACE_LETTERS])
        sample = rows.sort_values(["place", "changed"], kind="stable").drop_duplicates("place")
        if sample.changed.mean() < MOST_CHANGED and _is_of_this_ground(sample, results):
            samples.append(_put_again(sample, results))
    return samples[::-1]


def covers(sample: gpd.GeoDataFrame, results: DamageMap) -> bool:
    """Say whether a sample was drawn from all that the map sees now."""
    return min(_shares_sampled(sample, results)) >= 1 - SAME_GROUND


def shown_questions(results: DamageMap, log: Log) -> gpd.GeoDataFrame:
    """Return the asked questions that are `current` for this map, and any others with answers."""
    questions = log.questions[log.questions.asked]
    in_samples = [one for sample in samples_of(results, log) for one in sample.question_id]
    of_sites = questions[questions.purpose == SITE_CHECK]
    unchanged = of_sites.question_id[~_on_new_imagery(of_sites, results, log)]
    current = questions.question_id.isin([*in_samples, *unchanged])
    answered = questions.question_id.isin(log.labels.question_id)
    return questions.assign(current=current)[current | answered]


def _on_new_imagery(questions: gpd.GeoDataFrame, results: DamageMap, log: Log) -> pd.Series:
    return log.images.has_changed(questions.geometry, questions.image_id, results.about.image_id)


def _put_again(sample: gpd.GeoDataFrame, results: DamageMap) -> gpd.GeoDataFrame:
    about = results.about
    renewed = sample.assign(
        question_id=sample.place + "-" + about.image_id[:4].upper(),
        image=about.image_name,
        image_id=about.image_id,
    )
    return as_questions(
        pd.concat([sample[~sample.changed], renewed[sample.changed]]).sort_values("place")
    )


def _is_of_this_ground(sample: gpd.GeoDataFrame, results: DamageMap) -> bool:
    if sample.subject.iloc[0] == SQUARE:
        kept, _ = results.blocks.sindex.query(sample.geometry, "intersects")
    elif results.buildings is not None:
        kept, _ = results.buildings.centroid.sindex.nearest(sample.centroid, False, SAME_CENTRE_M)
    else:
        return False
    still_mapped = len(np.unique(kept)) >= (1 - SAME_GROUND) * len(sample)
    shares = _shares_sampled(sample, results)
    return still_mapped and all(LEAST_SAMPLED <= share <= 1 + SAME_GROUND for share in shares)


def _shares_sampled(sample: gpd.GeoDataFrame, results: DamageMap) -> list[float]:
    """Return a sample's frame over today's: by area, and by footprints if it is of those."""
    shares = [sample.seen_m2.iloc[0] / max(seen_m2(results), 1)]
    if sample.subject.iloc[0] != SQUARE and results.buildings is not None:
        shares.append(stratum_sizes(sample).sum() / max(len(footprint_frame(results.buildings)), 1))
    return shares

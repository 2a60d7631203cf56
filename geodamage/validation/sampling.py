"""Choosing what to ask: a stratified random sample of the seen ground, then the possible sites.

The frame is every footprint, or every square of ground where there are none. The model's scores
only sort it into strata. So a wrong model makes the count less precise, but never biased.
"""

from collections.abc import Iterable

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_M, NOT_ASSESSED, POSSIBLE
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.lost_roofs import read_with_lost_roofs
from geodamage.geometry import multipolygons, split_by_grid, unions
from geodamage.inference.store import EncodedChunk
from geodamage.inference.windows import HAIR_M
from geodamage.labels.images import same_image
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
from geodamage.labels.surveys import marks
from geodamage.limits import SAMPLE_SIZE
from geodamage.models.card import Calibration

STRATA = 5
LEAST_CHANCE = 0.05  # that is allowed for where the model sees no collapse
SQUARE_M = 24  # holds a few houses, which can be counted at a glance
SLIVER_M = 1  # a square with less of its width on the mapped ground has nothing to show
COLLAPSE_M2 = 200  # of rubble, for a square to count as surely holding a collapse
ROOF_CHANCE = 0.07  # a collapse is missed far more often among roofs than in a field
SAME_GROUND = 0.05  # by which the seen area can vary between two maps of one image
SAME_CENTRE_M = 1  # of a footprint that is still the same one
MOST_SITES = 100  # in one sitting


def footprint_frame(buildings: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the footprints on seen ground, each with the model's `chance` that it collapsed."""
    seen = buildings[buildings.p_collapsed.notna() | (buildings.state != NOT_ASSESSED)]
    return seen[["geometry"]].assign(chance=seen.p_collapsed.fillna(0))


def seen_ground(results: DamageMap) -> gpd.GeoSeries:
    """Return the blocks less what was not seen, in pieces. A speck of shadow leaves no hole."""
    assert results.unseen is not None
    hidden = results.unseen.geometry[results.unseen.area >= SQUARE_M**2 / 4]
    ground = results.blocks.union_all(grid_size=HAIR_M).difference(hidden.union_all())
    pieces, _ = split_by_grid(np.array([ground]), 20 * SQUARE_M)
    # Where a block's edge is unseen too, rounding leaves a hair of it.
    return gpd.GeoSeries(pieces, crs=results.blocks.crs).buffer(-2 * HAIR_M, join_style="mitre")


def square_frame(
    ground: gpd.GeoSeries, chunks: Iterable[EncodedChunk], calibration: Calibration
) -> gpd.GeoDataFrame:
    """Return the squares of a grid that reach the ground, each with its `chance` of a collapse."""
    sums = pd.concat(_square_sums(chunk, calibration) for chunk in chunks)
    chance = sums.groupby(level=[0, 1]).sum() * CELL_M**2 / COLLAPSE_M2
    west, south = (chance.index.get_level_values(axis).to_numpy() * SQUARE_M for axis in (0, 1))
    edges = np.array([west, south, west + SQUARE_M, south + SQUARE_M])
    insides = shapely.box(*edges[:2] + SLIVER_M, *edges[2:] - SLIVER_M)
    reached = np.unique(shapely.STRtree(insides).query(ground, "intersects")[1])
    squares = shapely.box(*edges[:, reached])
    return gpd.GeoDataFrame({"chance": chance.array[reached]}, geometry=squares, crs=ground.crs)


def _square_sums(chunk: EncodedChunk, calibration: Calibration) -> pd.Series:
    """Add up the chances of a chunk's cells, by the column and row of their square."""
    cover = read_with_lost_roofs(chunk, calibration)
    rows, columns = np.nonzero(chunk.own)
    x = chunk.cover.west + (columns + 0.5) * CELL_M
    y = chunk.cover.north - (rows + 0.5) * CELL_M
    chances = (cover.rubble + ROOF_CHANCE * cover.standing)[rows, columns]
    return pd.Series(chances, dtype=float).groupby([x // SQUARE_M, y // SQUARE_M]).sum()


def clipped(squares: gpd.GeoDataFrame, ground: gpd.GeoSeries) -> gpd.GeoDataFrame:
    """Cut squares to the ground, so that together they hold just that."""
    square, part = ground.sindex.query(squares.geometry, "intersects")
    pieces = shapely.intersection(squares.geometry.to_numpy()[square], ground.to_numpy()[part])
    wholes = unions(multipolygons(pieces), square)
    return squares.set_geometry(multipolygons(wholes), crs=squares.crs)


def stratify(chances: NDArray[np.float64]) -> NDArray[np.int64]:
    """Sort a frame into strata, from the least likely collapses to the most.

    Each stratum gets an equal part of the spread that its answers should have. So an equal number
    of questions in each is Neyman's allocation, wherever the answering stops.
    """
    order = np.argsort(chances, kind="stable")
    allowed = chances[order].clip(LEAST_CHANCE, 0.5)
    spreads = np.sqrt(allowed * (1 - allowed))
    strata = np.empty(len(chances), np.int64)
    strata[order] = (spreads.cumsum() - spreads) / spreads.sum() * STRATA
    return strata


def asking_order(strata: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """Shuffle a frame so that its first rows, however many, are a stratified random sample.

    Each round takes one from every stratum, in an order that does not give them away.
    """
    shuffled, ties = (np.random.default_rng([seed, use]).permutation(len(strata)) for use in (0, 1))
    rounds = pd.Series(shuffled).groupby(strata).rank().to_numpy()
    return np.lexsort((ties, rounds))


def draw_sample(frame: gpd.GeoDataFrame, seed: int) -> gpd.GeoDataFrame:
    """Return rows of a frame in the order of asking, each with its stratum."""
    strata = stratify(frame.chance.to_numpy(float))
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

    A sample says nothing of another image, of more or other ground, or of other footprints.
    """
    samples = [sample for _, sample in log.questions.groupby("sample_id", sort=False)]
    return [sample for sample in reversed(samples) if _speaks_for(sample, results, log)]


def shown_questions(results: DamageMap, log: Log) -> gpd.GeoDataFrame:
    """Return the asked questions that are `current` for this map, and any others with answers."""
    questions = log.questions[log.questions.asked]
    samples = [sample.sample_id.iloc[0] for sample in samples_of(results, log)]
    image_ids = questions.image_id.unique()
    images = [one for one in image_ids if same_image(log.images, one, results.about.image_id)]
    current_site = (questions.purpose == SITE_CHECK) & questions.image_id.isin(images)
    current = questions.sample_id.isin(samples) | current_site
    answered = questions.question_id.isin(log.labels.question_id)
    return questions.assign(current=current)[current | answered]


def _speaks_for(sample: gpd.GeoDataFrame, results: DamageMap, log: Log) -> bool:
    first = sample.iloc[0]
    on_a_block = np.unique(results.blocks.sindex.query(sample.geometry, "intersects")[0])
    same_ground = len(on_a_block) >= (1 - SAME_GROUND) * len(sample)
    same_ground &= _alike(first.seen_m2, seen_m2(results))
    same_frame = first.subject == SQUARE or _same_footprints(sample, results.buildings)
    same_pixels = same_image(log.images, first.image_id, results.about.image_id)
    return bool(same_pixels and same_ground and same_frame)


def _same_footprints(sample: gpd.GeoDataFrame, buildings: gpd.GeoDataFrame | None) -> bool:
    if buildings is None:
        return False
    kept, _ = buildings.centroid.sindex.nearest(sample.centroid, False, SAME_CENTRE_M)
    as_many = _alike(stratum_sizes(sample).sum(), len(footprint_frame(buildings)))
    return as_many and _alike(len(kept), len(sample))


def _alike(first: float, second: float) -> bool:
    return abs(first - second) <= SAME_GROUND * max(first, second)

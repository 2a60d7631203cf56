"""Choosing what to ask: a random sample of the seen ground, and then the possible sites."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.assess.damage_map import DamageMap
from geodamage.assess.sampling import asking_order, footprint_frame, stratify
from geodamage.classes import POSSIBLE
from geodamage.labels.images import same_image
from geodamage.labels.log import Log, digest, outline_ids
from geodamage.labels.questions import SAMPLE, SITE_CHECK, SQUARE, as_questions, stratum_sizes
from geodamage.labels.subjects import BUILDING, SITE
from geodamage.limits import SAMPLE_SIZE

MARKED_M2 = 25  # of a square under a site: the smallest house
SAME_GROUND = 0.05  # by which the seen area can vary between two maps of one image
SAME_CENTRE_M = 1  # of a footprint that is still the same one
MOST_SITES = 100  # in one sitting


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


def marks(squares: gpd.GeoSeries, sites: gpd.GeoDataFrame) -> pd.Series:
    """Return the certainty of the site that covers most of each square, if any marks it."""
    square, site = sites.sindex.query(squares, "intersects")
    shared = shapely.intersection(squares.to_numpy()[square], sites.geometry.to_numpy()[site])
    parts = pd.DataFrame({"m2": shapely.area(shared), "certainty": sites.certainty.array[site]})
    parts = parts.set_axis(squares.index[square]).sort_values("m2")
    return parts.certainty[parts.m2 >= MARKED_M2].groupby(level=0).last().reindex(squares.index)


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

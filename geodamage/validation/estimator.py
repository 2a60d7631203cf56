"""The count of collapsed buildings, from a map's sample and its answers.

The questions are in random order, so those from the top are a smaller sample. "Cannot tell" is
taken to be like its stratum, and the interval allows from no collapse to twice as many. Where
people disagree, the count takes their mean. A district gets each stratum's mean for its own share
of that stratum, corrected by its own answers.
"""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import COLLAPSED, CONFIRMED, STANDING
from geodamage.damage.damage_map import FEWEST_ANSWERS, DamageMap, DistrictEstimate, Estimate
from geodamage.labels.answers import question_layer, with_answers
from geodamage.labels.log import SQUARE, Log, stratum_sizes
from geodamage.validation.headline import span_km2
from geodamage.validation.sampling import MARKS, covers, opinions, samples_of, shown_questions
from geodamage.validation.stratified import (
    Part,
    Sample,
    expected_answers,
    interval,
    mistakes,
    total,
)

FEWEST_MARKED = 5  # outlines, for the share of them that held a collapse to mean something


def with_estimate(shown: DamageMap, results: DamageMap, log: Log) -> DamageMap:
    """Add layer `questions`, and the estimate from the sample that has the most answers."""
    if log.questions.empty:
        return shown
    shown = replace(shown, questions=question_layer(shown_questions(results, log), log.labels))
    samples = [with_answers(sample, log.labels) for sample in samples_of(results, log)]
    usable = [sample for sample in samples if _is_enough(sample)]
    if not usable:
        return shown
    best = max(usable, key=lambda sample: (covers(sample, results), sample.answered.sum()))
    found = estimate(best, results, shown)
    intervals = [district.interval_95 or (None, None) for district in found.districts]
    columns = {
        "estimated_collapsed": [district.collapsed_buildings for district in found.districts],
        "estimated_low": [low for low, _ in intervals],
        "estimated_high": [high for _, high in intervals],
        "sample_answers": [district.answers for district in found.districts],
    }
    admin = shown.admin.assign(**pd.DataFrame(columns, shown.admin.index, dtype="Int64"))
    return replace(shown, admin=admin, estimate=found)


def worked_through(questions: pd.DataFrame) -> pd.DataFrame:
    """Return the top of a sample, down to where answers most outnumber the questions passed over.

    Stopping early only makes the sample smaller. But answers scattered further down were picked,
    perhaps for what they show, and are no random sample.
    """
    lead = np.r_[0, np.where(questions.answered, 1, -1).cumsum()]
    return questions.iloc[: np.flatnonzero(lead == lead.max())[-1]]


def _is_enough(questions: pd.DataFrame) -> bool:
    """Say whether a sample has answers enough in all, and in each stratum."""
    sizes = stratum_sizes(questions)
    rows = worked_through(questions)
    told = rows.stratum[rows["mean"].notna()].value_counts().reindex(sizes.index, fill_value=0)
    exhausted = rows.stratum.value_counts().reindex(sizes.index) == sizes
    return bool(told.sum() >= min(FEWEST_ANSWERS, sizes.sum()) and all((told >= 2) | exhausted))


def estimate(questions: gpd.GeoDataFrame, results: DamageMap, shown: DamageMap) -> Estimate:
    """Estimate from a sample's questions, in the order of asking, with their answers.

    A question that was passed over may have been so for what it shows, and is "cannot tell".
    """
    rows = worked_through(questions)
    sizes = stratum_sizes(rows)
    first = rows.iloc[0]
    least, mean, most = (rows[name].to_numpy(float) for name in ("least", "mean", "most"))
    strata = sizes.index.get_indexer(questions.stratum)
    sample = Sample(strata, sizes.to_numpy(int), least, mean, most, rows.opinions.to_numpy(int))
    footprints = None if first.subject == SQUARE else results.buildings
    confirmed = confirmed_collapses(shown, footprints)
    count, ends = _at_least(int(confirmed.collapsed.sum()), sample)

    all_marked = questions.mapped.isin(MARKS).to_numpy()
    marked = sample.inside(all_marked)
    told = sample.told
    judged = (marked & told).sum() >= FEWEST_MARKED
    held = (sample.least > 0) / 2 + (sample.most > 0) / 2
    marked_now = opinions(rows.geometry, first.subject, results).isin(MARKS)
    unseen_m2 = max(results.blocks.area.sum() - first.seen_m2, 0)
    seen_km2 = round(float(first.seen_m2) / 1e6, 4)
    spots = questions.representative_point()
    return Estimate(
        collapsed_buildings=count,
        interval_95=ends,
        confirmed=int(confirmed.collapsed.sum()),
        footprints=None if footprints is None else int(sizes.sum()),
        seen_km2=seen_km2,
        span_km2=seen_km2 if footprints is None else span_km2(footprints, seen_km2),
        unseen_km2=round(float(unseen_m2) / 1e6, 4),
        unseen_footprints=0 if footprints is None else max(len(footprints) - int(sizes.sum()), 0),
        asked=max(int(questions.asked.sum()), len(rows)),
        answers=len(rows),
        cannot_tell=int((~told).sum()),
        disputed=int((sample.least < sample.most).sum()),
        second_opinions=int((sample.opinions > 1).sum()),
        allows_for_mistakes=mistakes(sample) is not None,
        collapses_seen=round(np.nansum(sample.mean)),
        recall=_share(marked, sample.weights * np.nan_to_num(sample.mean)),
        most_missed=interval(sample, ~all_marked)[1],
        precision=_share(held, sample.weights * marked) if judged else None,
        model=first.model,
        map_changed=bool((marked != marked_now).any()),
        districts=[
            _district(name, outline, sample, spots, confirmed)
            for name, outline in zip(results.admin.unit, results.admin.geometry, strict=True)
        ],
    )


def _share(values: np.ndarray, weights: np.ndarray) -> float | None:
    return round(float(np.average(values, weights=weights)), 3) if weights.any() else None


def confirmed_collapses(shown: DamageMap, footprints: gpd.GeoDataFrame | None) -> gpd.GeoDataFrame:
    """Return a point for each place where people confirmed a number of `collapsed` buildings.

    A confirmed site counts as one, or as its answer says, less the confirmed buildings in it.
    A count among footprints takes no site that lies on none, and no more than it lies on.
    """
    sites = shown.collapses[shown.collapses.verified == CONFIRMED]
    buildings = sites[:0] if shown.buildings is None else shown.buildings
    ruins = buildings.geometry[buildings.verified == COLLAPSED]
    assert shown.questions is not None
    answers = shown.questions[shown.questions.current].groupby("site_id").collapsed.max()
    said = answers.reindex(sites.site_id).fillna(1).clip(lower=1).to_numpy(int)

    def touching(shapes: gpd.GeoSeries) -> np.ndarray:
        site, _ = shapes.sindex.query(sites.geometry, "intersects")
        return np.bincount(site, minlength=len(sites))

    if footprints is not None:
        ruins = ruins[~buildings.drawn]
        said = np.minimum(said, touching(buildings.geometry[buildings.verified != STANDING]))
    collapsed = np.r_[np.ones(len(ruins), int), (said - touching(ruins)).clip(min=0)]
    points = pd.concat([ruins, sites.geometry], ignore_index=True).representative_point()
    return gpd.GeoDataFrame({"collapsed": collapsed}, geometry=points)


def _at_least(confirmed: int, sample: Sample, part: Part = True) -> tuple[int, tuple[int, int]]:
    """Return a count and its interval, none of them under what people have confirmed."""
    low, high = interval(sample, part)
    count = max(round(total(sample, part)), confirmed)
    return count, (max(low, confirmed), max(high, confirmed))


def _district(
    name: str,
    outline: shapely.Geometry,
    sample: Sample,
    spots: gpd.GeoSeries,
    confirmed: gpd.GeoDataFrame,
) -> DistrictEstimate:
    """Count a unit's own outlines. A unit that holds others counts theirs too.

    Its size decides whether it gets a count. If its luck in the draw did, counts would be too high.
    """
    inside = spots.intersects(outline).to_numpy()
    answers = int(sample.inside(inside).sum())
    if not inside.all() and expected_answers(sample, inside) < FEWEST_ANSWERS:
        return DistrictEstimate(name, answers, None, None)
    own = confirmed.collapsed[confirmed.intersects(outline)]
    return DistrictEstimate(name, answers, *_at_least(int(own.sum()), sample, inside))

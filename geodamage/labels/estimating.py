"""From the answers in the log to the map's estimate."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.assess.damage_map import DamageMap
from geodamage.assess.estimate import FEWEST_ANSWERS, DistrictEstimate, Estimate
from geodamage.assess.estimator import Sample, interval, total
from geodamage.classes import COLLAPSED, LIKELY, POSSIBLE, POSSIBLY_COLLAPSED
from geodamage.labels.answers import question_layer, with_answers
from geodamage.labels.asking import opinions, samples_of, shown_questions
from geodamage.labels.log import Log
from geodamage.labels.questions import SQUARE, stratum_sizes

MARKS = (COLLAPSED, POSSIBLY_COLLAPSED, LIKELY, POSSIBLE)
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
    found = estimate(max(usable, key=lambda sample: sample.answered.sum()), results)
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
    sizes, rows = stratum_sizes(questions), worked_through(questions)
    told = rows.stratum[rows["mean"].notna()].value_counts().reindex(sizes.index, fill_value=0)
    return bool(told.sum() >= min(FEWEST_ANSWERS, sizes.sum()) and all(told >= sizes.clip(upper=2)))


def estimate(questions: gpd.GeoDataFrame, results: DamageMap) -> Estimate:
    """Estimate from a sample's questions, in the order of asking, with their answers.

    A question that was passed over may have been so for what it shows, and is "cannot tell".
    """
    rows = worked_through(questions)
    sizes, first = stratum_sizes(rows), rows.iloc[0]
    counts = (rows[name].to_numpy(float) for name in ("least", "mean", "most"))
    sample = Sample(sizes.index.get_indexer(rows.stratum), sizes.to_numpy(int), *counts)
    footprints = None if first.subject == SQUARE else results.buildings

    marked, told = rows.mapped.isin(MARKS).to_numpy(), ~np.isnan(sample.mean)
    judged = (marked & told).sum() >= FEWEST_MARKED
    held = (sample.least > 0) / 2 + (sample.most > 0) / 2
    marked_now = opinions(rows.geometry, first.subject, results).isin(MARKS)
    unseen_m2 = max(results.blocks.area.sum() - first.seen_m2, 0)
    return Estimate(
        collapsed_buildings=round(total(sample)),
        interval_95=interval(sample),
        footprints=None if footprints is None else int(sizes.sum()),
        seen_km2=round(float(first.seen_m2) / 1e6, 4),
        unseen_km2=round(float(unseen_m2) / 1e6, 4),
        unseen_footprints=0 if footprints is None else max(len(footprints) - int(sizes.sum()), 0),
        asked=max(int(questions.asked.sum()), len(rows)),
        answers=len(rows),
        cannot_tell=int((~told).sum()),
        disputed=int((sample.least < sample.most).sum()),
        collapses_seen=round(np.nansum(sample.mean)),
        recall=_share(marked, sample.weights * np.nan_to_num(sample.mean)),
        most_missed=interval(sample, ~marked)[1],
        precision=_share(held, sample.weights * marked * told) if judged else None,
        model=first.model,
        map_changed=bool((marked != marked_now).any()),
        districts=[
            _district(name, outline, sample, rows, footprints)
            for name, outline in zip(results.admin.unit, results.admin.geometry, strict=True)
        ],
    )


def _share(values: np.ndarray, weights: np.ndarray) -> float | None:
    return round(float(np.average(values, weights=weights)), 3) if weights.any() else None


def _district(
    name: str,
    outline: shapely.Geometry,
    sample: Sample,
    questions: gpd.GeoDataFrame,
    footprints: gpd.GeoDataFrame | None,
) -> DistrictEstimate:
    """Count a unit's own outlines. A unit that holds others counts theirs too."""
    inside = questions.representative_point().intersects(outline).to_numpy()
    if not inside.all() and (inside & ~np.isnan(sample.mean)).sum() < FEWEST_ANSWERS:
        return DistrictEstimate(name, int(inside.sum()), None, None)
    figures = np.array([total(sample, inside), *interval(sample, inside)])
    if footprints is not None:
        # A small district that chance gave many questions would lose more buildings than it has.
        own = footprints.sindex.query(outline, "intersects")
        figures = figures.clip(max=len(own) * np.nanmax([1, *sample.most]))
    count, low, high = map(round, figures)
    return DistrictEstimate(name, int(inside.sum()), count, (low, high))

"""From the answers in the log to the map's estimate."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.assess.damage_map import DamageMap
from geodamage.assess.estimate import FEWEST_ANSWERS, DistrictEstimate, Estimate
from geodamage.assess.estimator import Sample, interval, total
from geodamage.classes import COLLAPSED, LIKELY, POSSIBLE, POSSIBLY_COLLAPSED
from geodamage.labels.answers import question_layer, with_answers
from geodamage.labels.asking import samples_of
from geodamage.labels.log import Log
from geodamage.labels.questions import SQUARE, stratum_sizes

MARKS = (COLLAPSED, POSSIBLY_COLLAPSED, LIKELY, POSSIBLE)
FEWEST_MARKED = 5  # outlines, for the share of them that held a collapse to mean something


def with_estimate(shown: DamageMap, results: DamageMap, log: Log) -> DamageMap:
    """Add layer `questions`, and the estimate from the sample that has the most answers."""
    if log.questions.empty:
        return shown
    shown = replace(shown, questions=question_layer(log))
    samples = [with_answers(sample, log.labels) for sample in samples_of(results, log)]
    usable = [sample for sample in samples if _is_enough(sample)]
    if not usable:
        return shown
    found = estimate(max(usable, key=lambda sample: sample.answered.sum()), shown)
    intervals = [district.interval_95 or (None, None) for district in found.districts]
    columns = {
        "estimated_collapsed": [district.collapsed_buildings for district in found.districts],
        "estimated_low": [low for low, _ in intervals],
        "estimated_high": [high for _, high in intervals],
        "sample_answers": [district.answers for district in found.districts],
    }
    admin = shown.admin.assign(**pd.DataFrame(columns, shown.admin.index, dtype="Int64"))
    return replace(shown, admin=admin, estimate=found)


def _is_enough(questions: pd.DataFrame) -> bool:
    """Say whether a sample has answers enough in all, and in each stratum."""
    sizes = stratum_sizes(questions)
    told = questions["mean"].notna().groupby(questions.stratum).sum()
    return bool(told.sum() >= min(FEWEST_ANSWERS, sizes.sum()) and all(told >= sizes.clip(upper=2)))


def estimate(questions: gpd.GeoDataFrame, shown: DamageMap) -> Estimate:
    """Estimate from a sample's questions, in the order of asking, with their answers.

    Stopping early only makes the sample smaller. But a question that was passed over may have
    been so for what it shows, and counts as "cannot tell".
    """
    rows = questions.iloc[: np.flatnonzero(questions.answered)[-1] + 1]
    sizes, first = stratum_sizes(rows), rows.iloc[0]
    counts = (rows[name].to_numpy(float) for name in ("least", "mean", "most"))
    sample = Sample(sizes.index.get_indexer(rows.stratum), sizes.to_numpy(int), *counts)
    count, ends = _count(sample)

    marked, told = rows.mapped.isin(MARKS).to_numpy(), ~np.isnan(sample.mean)
    judged = (marked & told).sum() >= FEWEST_MARKED
    held = (sample.least > 0) / 2 + (sample.most > 0) / 2
    unseen_m2 = (shown.blocks.area * (1 - shown.blocks.seen_share)).sum()
    return Estimate(
        collapsed_buildings=count,
        interval_95=ends,
        footprints=None if first.subject == SQUARE else int(sizes.sum()),
        seen_km2=round(float(first.seen_m2) / 1e6, 4),
        unseen_km2=round(float(unseen_m2) / 1e6, 4),
        asked=max(int(questions.asked.sum()), len(rows)),
        answers=len(rows),
        cannot_tell=int((~told).sum()),
        disputed=int((sample.least < sample.most).sum()),
        collapses_seen=round(np.nansum(sample.mean)),
        recall=_share(marked, sample.weights * np.nan_to_num(sample.mean)),
        precision=_share(held, sample.weights * marked * told) if judged else None,
        model=first.model,
        districts=_districts(sample, rows.representative_point(), shown.admin),
    )


def _count(sample: Sample) -> tuple[int, tuple[int, int]]:
    return round(total(sample)), interval(sample)


def _share(values: np.ndarray, weights: np.ndarray) -> float | None:
    return round(float(np.average(values, weights=weights)), 3) if weights.any() else None


def _districts(
    sample: Sample, places: gpd.GeoSeries, admin: gpd.GeoDataFrame
) -> list[DistrictEstimate]:
    """Count each unit's own outlines. A unit that holds others counts theirs too."""
    unit, row = places.sindex.query(admin.geometry, "intersects")
    found = []
    for number, name in enumerate(admin.unit):
        inside = np.isin(np.arange(len(places)), row[unit == number])
        enough = inside.all() or (inside & ~np.isnan(sample.mean)).sum() >= FEWEST_ANSWERS
        figures = _count(sample.within(inside)) if enough else (None, None)
        found.append(DistrictEstimate(name, int(inside.sum()), *figures))
    return found

"""The stratified estimator of a total (Olofsson et al. 2014), and its 95% interval.

The model plays no part. Where collapses are rare, a stratum often shows none, and a normal
interval takes that for certainty. So the ends come from gamma distributions with the estimator's
own mean and variance, and the upper one allows for one more find where it would weigh most
(Fay and Feuer 1997).
"""

from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy.special import gammaincinv

from geodamage.classes import COLLAPSED, LIKELY, POSSIBLE, POSSIBLY_COLLAPSED
from geodamage.damage.damage_map import FEWEST_ANSWERS, DamageMap, DistrictEstimate, Estimate
from geodamage.labels.answers import question_layer, with_answers
from geodamage.labels.log import SQUARE, Log, stratum_sizes
from geodamage.validation.headline import span_km2
from geodamage.validation.sampling import (
    covers,
    opinions,
    samples_of,
    shown_questions,
)

Counts = NDArray[np.float64]
Part = NDArray[np.bool_] | bool  # the answers that count, as for a district

MARKS = (COLLAPSED, POSSIBLY_COLLAPSED, LIKELY, POSSIBLE)
FEWEST_MARKED = 5  # outlines, for the share of them that held a collapse to mean something


@dataclass(frozen=True)
class Sample:
    """Answers with their design. Every stratum has two of them, or all of its outlines."""

    strata: NDArray[np.int64]  # of each answer, from 0
    sizes: NDArray[np.int64]  # the outlines in each stratum
    # The counts that people gave for each outline. NaN where nobody could tell.
    least: Counts
    mean: Counts
    most: Counts

    @property
    def drawn(self) -> NDArray[np.int64]:
        """The answers in each stratum."""
        return np.bincount(self.strata, minlength=len(self.sizes))

    @property
    def weights(self) -> Counts:
        """The outlines that each answer stands for."""
        return np.asarray((self.sizes / self.drawn)[self.strata])


def total(sample: Sample, part: Part = True) -> float:
    """Estimate the collapsed buildings. An outline that nobody could tell is like its stratum."""
    told = ~np.isnan(sample.mean)
    sums, counts = (np.bincount(sample.strata, x) for x in (np.nan_to_num(sample.mean), told))
    usual = sums / np.maximum(counts, 1)
    return float(sample.weights @ (np.where(told, sample.mean, usual[sample.strata]) * part))


def interval(sample: Sample, part: Part = True, level: float = 0.95) -> tuple[int, int]:
    """Return the interval of the total. It spans every answer that was given or could have been."""
    tail = (1 - level) / 2
    unasked = sample.sizes - sample.drawn
    least = np.nan_to_num(sample.least) * part
    mean, variance = _remainder(sample, least)
    # A stratum in which all have collapsed shows no variance either, though the next may stand.
    full = np.bincount(sample.strata, least == 0) == 0
    variance += np.sum(full * unasked * sample.sizes / sample.drawn**2)
    low = least.sum() + _gamma_quantile(mean, variance, tail)

    largest = np.ones(len(sample.sizes))
    np.fmax.at(largest, sample.strata, sample.most)
    most = np.where(np.isnan(sample.most), largest[sample.strata], sample.most)
    find = most @ most / most.sum() if most.any() else 1  # in squares, collapses come in clumps
    most = most * part
    mean, variance = _remainder(sample, most)
    heaviest = np.max(unasked / sample.drawn)
    mean = mean + find * heaviest
    variance = variance + find**2 * heaviest * (heaviest + 1)
    at_worst = unasked.sum() * largest.max()
    high = most.sum() + min(_gamma_quantile(mean, variance, 1 - tail), at_worst)
    return round(low), round(high)


def _remainder(sample: Sample, counts: Counts) -> tuple[float, float]:
    """Estimate the total of the outlines that were not asked about, and its variance."""
    drawn = sample.drawn
    unasked = sample.sizes - sample.drawn
    means = np.bincount(sample.strata, counts) / drawn
    squares = np.bincount(sample.strata, (counts - means[sample.strata]) ** 2)
    variances = squares / np.maximum(drawn - 1, 1)
    return float(unasked @ means), float(np.sum(sample.sizes * unasked * variances / drawn))


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    if not (mean and variance):
        return mean
    return float(gammaincinv(mean**2 / variance, share) * variance / mean)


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
    found = estimate(best, results)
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
    return bool(told.sum() >= min(FEWEST_ANSWERS, sizes.sum()) and all(told >= sizes.clip(upper=2)))


def estimate(questions: gpd.GeoDataFrame, results: DamageMap) -> Estimate:
    """Estimate from a sample's questions, in the order of asking, with their answers.

    A question that was passed over may have been so for what it shows, and is "cannot tell".
    """
    rows = worked_through(questions)
    sizes = stratum_sizes(rows)
    first = rows.iloc[0]
    counts = (rows[name].to_numpy(float) for name in ("least", "mean", "most"))
    sample = Sample(sizes.index.get_indexer(rows.stratum), sizes.to_numpy(int), *counts)
    footprints = None if first.subject == SQUARE else results.buildings

    marked = rows.mapped.isin(MARKS).to_numpy()
    told = ~np.isnan(sample.mean)
    judged = (marked & told).sum() >= FEWEST_MARKED
    held = (sample.least > 0) / 2 + (sample.most > 0) / 2
    marked_now = opinions(rows.geometry, first.subject, results).isin(MARKS)
    unseen_m2 = max(results.blocks.area.sum() - first.seen_m2, 0)
    seen_km2 = round(float(first.seen_m2) / 1e6, 4)
    return Estimate(
        collapsed_buildings=round(total(sample)),
        interval_95=interval(sample),
        footprints=None if footprints is None else int(sizes.sum()),
        seen_km2=seen_km2,
        span_km2=seen_km2 if footprints is None else span_km2(footprints, seen_km2),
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

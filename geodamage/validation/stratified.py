"""The stratified estimator of a total (Olofsson et al. 2014), and its 95% interval, on arrays.

The model plays no part. Where collapses are rare, a stratum often shows none, and a normal
interval takes that for certainty. So the ends come from gamma distributions with the estimator's
own mean and variance, and the upper one allows for one more find where it would weigh most
(Fay and Feuer 1997).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import gammaincinv

Counts = NDArray[np.float64]
Part = NDArray[np.bool_] | bool  # the drawn outlines that count, as for a district

FEWEST_SECOND_OPINIONS = 10  # to measure how often an answer is mistaken


@dataclass(frozen=True)
class Sample:
    """Drawn outlines, of which the first have answers: two in each stratum, or all of it."""

    strata: NDArray[np.int64]  # of each drawn outline, from 0
    sizes: NDArray[np.int64]  # the outlines in each stratum
    # The counts that people gave for each of the first. NaN where nobody could tell.
    least: Counts
    mean: Counts
    most: Counts
    opinions: NDArray[np.int64]  # how many people gave one

    @property
    def answered_strata(self) -> NDArray[np.int64]:
        """The stratum of each answer."""
        return self.strata[: len(self.mean)]

    @property
    def told(self) -> NDArray[np.bool_]:
        """Which answers are a count."""
        return self.opinions > 0

    @property
    def told_counts(self) -> Counts:
        """The counts given in each stratum, to divide by: 1 where nobody could tell any."""
        return self.sums(1).clip(min=1)

    @property
    def weights(self) -> Counts:
        """The outlines that each answer stands for. "Cannot tell" stands for none."""
        return np.asarray((self.sizes / self.told_counts)[self.answered_strata] * self.told)

    def sums(self, values: ArrayLike) -> Counts:
        """Add up a value of each answer that could be told, by stratum."""
        told = np.where(self.told, values, 0)
        return np.bincount(self.answered_strata, told, len(self.sizes)).astype(float)

    def inside(self, part: Part) -> NDArray[np.bool_]:
        """Return which answers lie in a part."""
        return np.broadcast_to(part, self.strata.shape)[: len(self.mean)]

    def shares(self, part: Part) -> Counts:
        """Return the share of each stratum that lies in a part, by all that was drawn of it."""
        inside = np.broadcast_to(part, self.strata.shape)
        return np.bincount(self.strata, inside) / np.bincount(self.strata)


class Mistakes(NamedTuple):
    """How often one person's answer may be wrong, either way."""

    false: float = 0  # collapses counted in an outline that holds none
    missed: float = 0  # the share of collapses that are not counted


def mistakes(sample: Sample) -> Mistakes | None:
    """Measure mistakes by second opinions, if there are enough.

    Nobody knows who was right. So each disagreement counts as both kinds, and so does one more.
    """
    twice = sample.opinions > 1
    if twice.sum() < FEWEST_SECOND_OPINIONS:
        return None
    least = sample.least[twice]
    mean = sample.mean[twice]
    most = sample.most[twice]
    false = ((mean - least)[least == 0].sum() + 0.5) / ((least == 0).sum() + 1)
    missed = ((most - mean).sum() + 0.5) / (most.sum() + 1)
    return Mistakes(false, missed)


class Totals(NamedTuple):
    """A part's collapses in each stratum."""

    seen: Counts  # in the answers
    others: Counts  # estimated, in all the other outlines
    untold: Counts  # of those, in the kind of outline that nobody can tell
    variances: Counts


def _totals(sample: Sample, counts: Counts, part: Part) -> Totals:
    """Give a part each stratum's mean for its share of it, and correct that by its own answers.

    That is the regression estimator. Parts add up to the whole, and one does not gain or lose by
    how many of the questions chance put in it.
    """
    strata = sample.answered_strata
    sizes = sample.sizes
    told = sample.told_counts
    inside = sample.inside(part)
    shares = sample.shares(part)
    means = sample.sums(counts) / told
    # With one find left out, a lone find stays in its own part and drives no other below zero.
    usual = (sample.sums(counts) - 1).clip(min=0) / np.maximum(told - 1, 1)
    residuals = (counts - usual[strata]) * inside
    corrections = sample.sums(residuals) / told
    seen = sample.sums(counts * inside)
    untold = np.bincount(strata, inside & ~sample.told) / np.bincount(strata)

    # A part with few answers in a stratum is taken to vary no less than the stratum does.
    squares = np.maximum(
        sample.sums((residuals - corrections[strata]) ** 2),
        sample.sums((counts - means[strata]) ** 2) * shares,
    )
    of_answers = (sizes - told) / told * squares / np.maximum(told - 1, 1)
    drawn = np.bincount(sample.strata)
    of_shares = (sizes - drawn) / drawn * usual**2 * shares * (1 - shares)
    others = sizes * (shares * usual + corrections) - seen
    return Totals(seen, others, sizes * means * untold, sizes * (of_answers + of_shares))


def total(sample: Sample, part: Part = True) -> float:
    """Estimate the collapsed buildings. An outline that nobody could tell is like its stratum."""
    found = _totals(sample, sample.mean, part)
    return float(found.seen.sum() + max(found.others.sum(), 0))


def expected_answers(sample: Sample, part: Part) -> float:
    """Return how many answers a part gets on average, whatever chance gave it this time."""
    return float(sample.sums(1) @ sample.shares(part))


def interval(sample: Sample, part: Part = True, level: float = 0.95) -> tuple[int, int]:
    """Return the interval of the total.

    It spans every answer that was given, and the mistakes that second opinions measure. Outlines
    that nobody could tell may hold no collapse, or twice as many as others in their stratum.
    """
    tail = (1 - level) / 2
    count = total(sample, part)
    rates = mistakes(sample) or Mistakes()
    low = _lower_end(sample, part, rates.false, tail)
    high = _upper_end(sample, part, rates.missed, tail)
    return round(min(low, count)), round(max(high, count))


def _lower_end(sample: Sample, part: Part, false_rate: float, tail: float) -> float:
    found = _totals(sample, sample.least, part)
    told = sample.told_counts
    sizes = sample.sizes * sample.shares(part)
    unchecked = sample.sums((sample.opinions == 1) & (sample.least == 0)) / told
    false = false_rate / (1 - false_rate) * unchecked * sizes
    sure = (found.seen + found.others - found.untold - false).clip(min=0)
    seen = np.minimum(found.seen, sure).sum()
    # A stratum in which all have collapsed shows no variance, though the next may stand.
    full = sample.sums(sample.least == 0) == 0
    variances = found.variances + full * (sample.sizes - told) * sizes / told**2
    return float(seen + _gamma_quantile(sure.sum() - seen, variances[sure > 0].sum(), tail))


def _upper_end(sample: Sample, part: Part, missed_rate: float, tail: float) -> float:
    counts = sample.most / np.where(sample.opinions == 1, 1 - missed_rate, 1)
    found = _totals(sample, counts, part)
    unasked = sample.sizes - sample.sums(1)
    finds = sample.most[sample.told]
    find = finds @ finds / finds.sum() if finds.any() else 1  # in squares, collapses come in clumps
    heaviest = np.max(unasked / sample.told_counts * (sample.shares(part) > 0))
    mean = max(found.others.sum(), 0) + found.untold.sum() + find * heaviest
    variance = found.variances.sum() + find**2 * heaviest * (heaviest + 1)
    at_worst = unasked.sum() * max(finds.max(), 1)
    high = found.seen.sum() + min(_gamma_quantile(mean, variance, 1 - tail), at_worst)
    return float(min(high, sample.sizes.sum() * max(finds.max(), 1)))


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    if mean <= 0 or not variance:
        return max(mean, 0)
    return float(gammaincinv(mean**2 / variance, share) * variance / mean)

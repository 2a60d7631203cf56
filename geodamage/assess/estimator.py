"""The stratified estimator of a total (Olofsson et al. 2014), and its 95% interval.

The model plays no part. Where collapses are rare, a stratum often shows none, and a normal
interval takes that for certainty. So the ends come from gamma distributions with the estimator's
own mean and variance, and the upper one allows for one more find where it would weigh most
(Fay and Feuer 1997).
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv

Counts = NDArray[np.float64]
Part = NDArray[np.bool_] | bool  # the answers that count, as for a district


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
    tail, unasked = (1 - level) / 2, sample.sizes - sample.drawn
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
    mean, variance = mean + find * heaviest, variance + find**2 * heaviest * (heaviest + 1)
    at_worst = unasked.sum() * largest.max()
    high = most.sum() + min(_gamma_quantile(mean, variance, 1 - tail), at_worst)
    return round(low), round(high)


def _remainder(sample: Sample, counts: Counts) -> tuple[float, float]:
    """Estimate the total of the outlines that were not asked about, and its variance."""
    drawn, unasked = sample.drawn, sample.sizes - sample.drawn
    means = np.bincount(sample.strata, counts) / drawn
    squares = np.bincount(sample.strata, (counts - means[sample.strata]) ** 2)
    variances = squares / np.maximum(drawn - 1, 1)
    return float(unasked @ means), float(np.sum(sample.sizes * unasked * variances / drawn))


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    if not (mean and variance):
        return mean
    return float(gammaincinv(mean**2 / variance, share) * variance / mean)

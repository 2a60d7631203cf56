"""Accuracy against a reference. A block that the map left without a class counts as wrong.

So that cloud is not mistaken for error, the figures are also given for what was seen alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from geodamage.classes import BLOCK_CLASSES, GRADES, NOT_ASSESSED, NOT_MAPPED, SEVERE
from geodamage.labels.reference import COLLAPSE, NO_COLLAPSE

Counts = NDArray[Any]
FORMAT = 1
RESAMPLES = 2000
BINS = 10  # of confidence, for the calibration error


def kappa(confusion: Counts) -> Counts:
    """Return Cohen's kappa of (..., k, k) counts, or NaN where chance alone agrees fully."""
    shares = confusion / confusion.sum((-2, -1), keepdims=True)
    chance = (shares.sum(-1) * shares.sum(-2)).sum(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray((np.trace(shares, axis1=-2, axis2=-1) - chance) / (1 - chance))


def kappa_interval(confusion: Counts) -> Counts:
    """Return the 95% bootstrap interval. Resampling blocks is drawing from the matrix's cells."""
    total = confusion.sum()
    draws = np.random.default_rng(0).multinomial(total, confusion.ravel() / total, RESAMPLES)
    found = kappa(draws.reshape(-1, *confusion.shape))
    found = found[np.isfinite(found)]
    return np.percentile(found, [2.5, 97.5]) if len(found) else np.full(2, np.nan)


def weighted_kappa(confusion: pd.DataFrame) -> float:
    """Return quadratic kappa over the grades. A missing grade counts as the furthest one."""
    rows = confusion.reindex(GRADES, fill_value=0)
    counts = rows.reindex(columns=GRADES, fill_value=0).to_numpy(float, copy=True)
    missing = rows.sum(axis=1).to_numpy() - counts.sum(1)
    furthest = [2, 0, 0]
    counts[range(3), furthest] += missing
    weights = np.subtract.outer(range(3), range(3)) ** 2
    by_chance = (weights * np.outer(counts.sum(1), counts.sum(0))).sum()
    return float(1 - (weights * counts).sum() * counts.sum() / by_chance) if by_chance else np.nan


def figures(truth: Sequence[str] | pd.Series, said: Sequence[str] | pd.Series) -> dict[str, Any]:
    """Return the confusion matrix (reference, then mapped) and all that follows from it."""
    order = [*BLOCK_CLASSES[:-1], NO_COLLAPSE, COLLAPSE, NOT_ASSESSED, NOT_MAPPED]
    present = {*truth, *said}
    present |= set(GRADES) if present & set(GRADES) else set()
    names = [name for name in order if name in present] + sorted(present - set(order))
    table = pd.crosstab(np.array(truth), np.array(said))
    table = table.reindex(index=names, columns=names, fill_value=0)
    counts = table.to_numpy()
    real = table.index[table.any(axis=1)]
    right = pd.Series(counts.diagonal(), names)
    producers = right / table.sum(axis=1)
    users = right / table.sum(axis=0)
    answers = [name for name in names if name in real or name in (*GRADES, COLLAPSE, NO_COLLAPSE)]
    return {
        "blocks": len(truth),
        "without_class": int(table.drop(columns=answers).to_numpy().sum()),
        "overall_accuracy": _number(right.sum() / len(truth)),
        "kappa": _number(kappa(counts)),
        "kappa_95": [_number(end) for end in kappa_interval(counts)],
        "weighted_kappa": _number(weighted_kappa(table)),
        "severe_recall": _number(producers.get(SEVERE, np.nan)),
        "producers_accuracy": {name: _number(producers[name]) for name in real},
        "users_accuracy": {name: _number(users[name]) for name in real},
        "confusion": table.loc[real].to_dict("index"),
    }


def accuracy(compared: pd.DataFrame) -> dict[str, Any] | None:
    """Score compared polygons, less those that the model learned from. None if that leaves none."""
    fresh = compared[~compared.learned]
    if fresh.empty:
        return None
    sure = fresh[~fresh.doubtful]
    some_doubt = 0 < len(sure) < len(fresh)
    seen = fresh[~fresh.mapped.isin([NOT_ASSESSED, NOT_MAPPED])]
    return {
        "format": FORMAT,
        "scored": "collapses" if fresh.reference.isin([COLLAPSE, NO_COLLAPSE]).any() else "classes",
        **figures(fresh.reference, fresh.mapped),
        "coverage": _number(len(seen) / len(fresh)),
        "seen": figures(seen.reference, seen.mapped) if len(seen) else None,
        "left_out_as_learned": len(compared) - len(fresh),
        "without_doubtful": figures(sure.reference, sure.mapped) if some_doubt else None,
    }


def calibration_error(confidence: Counts, right: Counts) -> float:
    """Return the expected calibration error over bins of equal width."""
    which = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(which, confidence - right)).sum() / len(confidence))


def _number(value: Any) -> float | None:
    """JSON has no NaN."""
    return round(float(value), 4) if np.isfinite(value) else None

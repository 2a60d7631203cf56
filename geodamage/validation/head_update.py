"""Learning the classes of a few labelled blocks, by nudging a head and never the encoder.

The update moves each tile along the damage scale: by one amount for the whole scene, and by one
that depends on the tile's vector. Priors hold both near zero, so the start is the model's own
answer, and few labels move it little.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy  # loads each part on first use, which spares `map` the optimisers
from numpy.typing import NDArray

from geodamage.classes import GRADES, MODERATE, SLIGHT
from geodamage.models.folder import Model, scale_steps
from geodamage.models.head import Floats, softmax

Numbers = NDArray[np.float64]
COMPONENTS = 24
SLIP = 0.1  # the chance that a label is wrong
FEWEST_LABELS = 6
FEWEST_A_SIDE = 2
TILE_SHIFT = 0.6  # of its cells' shift, as many of those are sure either way
LEAST_SPREAD = 0.1  # tiles that are all alike tell nothing of the head's gain
ALONG_THE_SCALE = scale_steps(GRADES)
MIDDLE = np.array(GRADES) == MODERATE
# Standard deviations of the priors, in logits
RATE_PRIOR = 2.0  # of the shift, as log-odds of a rate: a sure head takes more to move as far
MIDDLE_PRIOR = 1.4  # of the term that widens or narrows `moderate`
DIRECTION_PRIOR = 3.0  # of the whole term that depends on the vector


@dataclass(frozen=True)
class Evidence:
    """A scene's voting tiles."""

    blocks: pd.Index  # ids, one for each row of shares
    shares: scipy.sparse.csr_array  # (blocks, tiles): each tile's part in its block's vote
    logits: Numbers  # (tiles, grades)
    features: Numbers  # (tiles, components), of total variance 1
    centre: Numbers
    axes: Numbers  # features = (vectors - centre) @ axes
    gain: float  # how far along the scale the head moves a tile, as its rate's log-odds rise by 1


def scene_evidence(tiles: pd.DataFrame, vectors: Floats, model: Model) -> Evidence:
    """Gather what an update is fitted on, from graded tiles and their vectors."""
    voting = tiles.weight.to_numpy() > 0
    tiles = tiles[voting]
    vectors = vectors[voting]
    block, ids = pd.factorize(tiles.block_id, sort=True)
    share = (tiles.weight / tiles.weight.groupby(block).transform("sum")).to_numpy()
    centre = np.average(vectors, 0, share)
    variances, axes = np.linalg.eigh(np.cov(vectors.T, aweights=share, bias=True))
    variances = variances[-COMPONENTS:].clip(1e-9)
    axes = axes[:, -COMPONENTS:]
    # Half whitened: the main ways in which this scene's tiles differ count most, but not alone.
    axes = axes / variances**0.25 / np.sqrt(np.sqrt(variances).sum())
    logits = model.head.logits(vectors)[:, grade_rows(model)].astype(float)
    shares = scipy.sparse.csr_array((share, (block, np.arange(len(block)))))
    features = (vectors - centre) @ axes
    return Evidence(ids, shares, logits, features, centre, axes, _gain(tiles, logits))


def _gain(tiles: pd.DataFrame, logits: Numbers) -> float:
    """Fit a line, mostly to the tiles that are partly damaged, as only they can change class."""
    rates = (tiles.damaged_m2 / tiles.building_m2).fillna(0).clip(0.01, 0.99).to_numpy()
    along = logits @ ALONG_THE_SCALE / 2
    weights = tiles.weight * rates * (1 - rates)
    (spread, shared), _ = np.cov(scipy.special.logit(rates), along, aweights=weights, bias=True)
    return max(float(shared / (spread + LEAST_SPREAD)), 0)


def head_update_for_shift(evidence: Evidence, cell_shift: float) -> Numbers:
    """Return the update with which classes follow the rates, once their cells have been shifted."""
    update = np.zeros(2 + evidence.features.shape[1])
    update[0] = evidence.gain * TILE_SHIFT * cell_shift
    return update


def grade_rows(model: Model) -> list[int]:
    """Return the rows of the head that belong to the grades, mildest first."""
    return [model.card.classes.index(name) for name in GRADES]


def two_sided(damaged: pd.Series) -> bool:
    """Say whether labels are enough to learn from. If all are alike, they only push one way."""
    count = int(damaged.sum())
    return len(damaged) >= FEWEST_LABELS and min(count, len(damaged) - count) >= FEWEST_A_SIDE


def _tile_chances(logits: Numbers, features: Numbers, update: Numbers) -> Numbers:
    along = update[0] + features @ update[2:]
    return np.asarray(
        softmax(logits + along[:, None] * ALONG_THE_SCALE + update[1] * MIDDLE), float
    )


def fit_head_update(evidence: Evidence, labels: pd.Series, start: Numbers) -> Numbers:
    """Return the likeliest update given grades by block id: shift, middle, then the direction.

    The priors are centred on `start`.
    """
    if not two_sided(labels != SLIGHT):
        return start
    shift_prior = RATE_PRIOR * max(evidence.gain, 1)
    spreads = np.r_[shift_prior, MIDDLE_PRIOR, np.full(evidence.features.shape[1], DIRECTION_PRIOR)]
    shares = evidence.shares[evidence.blocks.get_indexer(labels.index)].tocoo()
    logits = evidence.logits[shares.col]
    features = evidence.features[shares.col]
    truth = labels.map(GRADES.index).to_numpy(int)[shares.row]

    def cost(scaled: Numbers) -> tuple[float, Numbers]:
        chances = _tile_chances(logits, features, start + scaled * spreads)
        right = (1 - SLIP) * shares.data * chances[np.arange(len(truth)), truth]
        likelihood = np.bincount(shares.row, right) + SLIP / len(GRADES)
        pull = (right / likelihood[shares.row])[:, None] * (np.eye(len(GRADES))[truth] - chances)
        along = pull @ ALONG_THE_SCALE
        slope = np.r_[along.sum(), (pull @ MIDDLE).sum(), along @ features]
        return scaled @ scaled / 2 - np.log(likelihood).sum(), scaled - slope * spreads

    fitted = scipy.optimize.minimize(cost, np.zeros_like(spreads), jac=True, method="L-BFGS-B")
    return np.asarray(start + fitted.x * spreads)


def updated_head(model: Model, evidence: Evidence, update: Numbers) -> Model:
    """Fold an update into the model's head.

    The card stays as it is, so rubble still raises a block that the head has learned to excuse.
    """
    direction = evidence.axes @ update[2:]
    rows = grade_rows(model)
    direct = model.head.direct.copy()
    bias = model.head.bias.copy()
    direct[rows] += np.outer(ALONG_THE_SCALE, direction)
    bias[rows] += ALONG_THE_SCALE * (update[0] - evidence.centre @ direction) + MIDDLE * update[1]
    return replace(model, head=replace(model.head, direct=direct, bias=bias))


def worth_labelling(evidence: Evidence, doubt: pd.Series, count: int) -> list[str]:
    """Choose among the blocks of most doubt those that differ most from each other."""
    pool = doubt[doubt.index.isin(evidence.blocks)].nlargest(3 * count).index
    places = evidence.shares[evidence.blocks.get_indexer(pool)] @ evidence.features
    nearest = np.full(len(pool), np.inf)  # each one's distance from those chosen so far
    chosen = []
    for _ in range(min(count, len(pool))):
        best = int(nearest.argmax())
        chosen.append(best)
        nearest = np.minimum(nearest, np.linalg.norm(places - places[best], axis=1))
        nearest[best] = -1
    return list(pool[chosen])

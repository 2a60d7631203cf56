"""The head: tile vectors to class probabilities, in NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
DROPOUT = 0.2
DROPOUT_PASSES = 30


def softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    probabilities: Floats = odds / odds.sum(-1, keepdims=True)
    return probabilities


def entropy(probabilities: Floats) -> Floats:
    """Return predictive entropy, from 0 for certainty to 1 for an even guess."""
    nats = -(probabilities * np.log(probabilities + 1e-12)).sum(-1)
    scaled: Floats = nats / np.log(probabilities.shape[-1])
    return scaled


@dataclass(frozen=True)
class Head:
    """A two-layer perceptron, plus a direct path that is zero until `refit` learns it."""

    hidden_weight: Floats  # (hidden, width)
    hidden_bias: Floats
    weight: Floats  # (classes, hidden)
    bias: Floats
    direct: Floats  # (classes, width)

    def logits(self, vectors: Floats, kept: Floats | float = 1.0) -> Floats:
        return self._finish(self._hidden(vectors), vectors @ self.direct.T, kept)

    def __call__(self, vectors: Floats, dropout: float = DROPOUT) -> Floats:
        """Return probabilities averaged over Monte Carlo dropout passes.

        Every tile meets the same seeded passes, so its answer does not depend on its company.
        """
        hidden = self._hidden(vectors)
        direct = vectors @ self.direct.T
        draws = np.random.default_rng(0).random((DROPOUT_PASSES, hidden.shape[1]))
        passes = ((draws >= dropout) / (1 - dropout)).astype(np.float32)
        total = np.zeros_like(direct)
        for kept in passes:
            total += softmax(self._finish(hidden, direct, kept))
        return total / np.float32(DROPOUT_PASSES)

    def _hidden(self, vectors: Floats) -> Floats:
        x = vectors @ self.hidden_weight.T + self.hidden_bias
        gelu: Floats = x / 2 * (1 + np.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)))
        return gelu

    def _finish(self, hidden: Floats, direct: Floats, kept: Floats | float) -> Floats:
        return hidden @ (self.weight * kept).T + self.bias + direct

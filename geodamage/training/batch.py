"""What every source of training data hands to the loop, and the loss on it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Sample(NamedTuple):
    window: NDArray[np.uint8]  # (224, 224, 3)
    masks: NDArray[np.float32]  # (tiles, 28, 28)
    classes: NDArray[np.float32]  # (tiles, classes); a row's sum is its weight
    cover: NDArray[np.float32] | None = None  # (28, 28, 4); a cell's sum is its weight
    features: NDArray[np.float32] | None = None  # (14, 14, width), from a teacher; 0 if unknown


class Batch(NamedTuple):
    windows: Tensor
    masks: Tensor
    classes: Tensor
    cover: Tensor | None
    features: Tensor | None


def stack(samples: Sequence[Sample], device: torch.device) -> Batch:
    columns = [
        None if column[0] is None else torch.tensor(np.stack(column), device=device)
        for column in zip(*samples, strict=True)
    ]
    return Batch._make(columns)

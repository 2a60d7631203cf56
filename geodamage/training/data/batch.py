"""Samples stacked on a device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from geodamage.training.data.sample import Sample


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

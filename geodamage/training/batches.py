"""Batches of samples, as tensors. They are apart from the samples, as `dataset` has no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from geodamage.training.samples import Sample, Sampler


class Batch(NamedTuple):
    windows: Tensor
    masks: Tensor
    classes: Tensor
    cover: Tensor | None
    features: Tensor | None

    def to(self, device: torch.device) -> "Batch":
        return Batch._make(None if part is None else part.to(device) for part in self)


def stack(samples: Sequence[Sample]) -> Batch:
    """Join samples that carry the same kinds of target."""
    columns = zip(*samples, strict=True)
    return Batch._make(
        None if column[0] is None else torch.from_numpy(np.stack(column)) for column in columns
    )


@dataclass(frozen=True)
class Batches(Dataset[Batch]):
    """Each step's batch is seeded by its number, so a resumed run sees what a whole one would."""

    sampler: Sampler
    size: int
    seed: int

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.seed, step])
        return stack([self.sampler(rng) for _ in range(self.size)])

"""How long and how fast to train, and with which optimiser."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn
from torch.optim import Optimizer

Memory = Annotated[float, Field(ge=0, lt=1)]

NARROWEST_MATRIX = 48


@dataclass(frozen=True)
class Schedule:
    """The [fit] table of a pipeline file."""

    epochs: PositiveInt = 20
    epoch_windows: NonNegativeInt = 0  # 0: as many as the training set has
    batch: PositiveInt = 16
    optimiser: Literal["adam", "adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 3e-4
    momentum: Memory = 0.9
    weight_decay: NonNegativeFloat = 0.02
    averaging: Memory = 0.0  # the weights kept are a moving average with this memory a step
    patience: NonNegativeInt = 5  # epochs without a better validation loss; 0 never stops
    distillation: NonNegativeFloat = 2.0  # weight of matching a teacher's features, if any
    frozen: tuple[str, ...] = ()  # modules left as they are
    jittered: tuple[str, ...] = ()  # modules whose channels are scaled at random
    seed: NonNegativeInt = 0

    def rate(self, step: int, steps: int) -> float:
        """Return the learning rate, which warms up and then falls along a cosine."""
        warm_up = min(1, (step + 1) / min(100, steps / 10))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2


def optimisers_for(weights: list[nn.Parameter], schedule: Schedule) -> list[Optimizer]:
    """Muon takes only wide matrices, so with it AdamW moves the other weights."""
    muon = schedule.optimiser == "muon"
    momentum = schedule.momentum
    decay = schedule.weight_decay
    matrices = dict.fromkeys(weight for weight in weights if muon and _is_wide(weight))
    adam = torch.optim.Adam if schedule.optimiser == "adam" else torch.optim.AdamW
    rest = [weight for weight in weights if weight not in matrices]
    found: list[Optimizer] = [adam(rest, betas=(momentum, 0.999), weight_decay=decay, fused=True)]
    if matrices:
        found.append(_Muon(list(matrices), decay, momentum))
    return found


def _is_wide(weight: nn.Parameter) -> bool:
    return weight.ndim in (2, 4) and min(weight.shape[:2]) >= NARROWEST_MATRIX


class _Muon(torch.optim.Muon):
    """Muon for convolutions too. With its channels last, each filter is a row of a matrix."""

    def __init__(self, weights: list[nn.Parameter], decay: float, momentum: float) -> None:
        views = [weight.detach().movedim(1, -1).view(len(weight), -1) for weight in weights]
        super().__init__(
            views, weight_decay=decay, momentum=momentum, adjust_lr_fn="match_rms_adamw"
        )
        self.pairs = list(zip(weights, views, strict=True))

    def step(self, closure: Any = None) -> Any:
        for weight, view in self.pairs:
            view.grad = None if weight.grad is None else weight.grad.movedim(1, -1).flatten(1)
        return super().step(closure)  # type: ignore[no-untyped-call]

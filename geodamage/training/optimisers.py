"""The optimisers that a schedule names."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from geodamage.training.schedule import Schedule

NARROWEST_MATRIX = 48


def optimisers_for(weights: list[nn.Parameter], schedule: Schedule) -> list[Optimizer]:
    """Muon takes only wide matrices, so with it AdamW moves the other weights."""
    muon, momentum, decay = schedule.optimiser == "muon", schedule.momentum, schedule.weight_decay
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

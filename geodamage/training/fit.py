"""The one training loop. It can be killed at any step and run again to go on."""

import json
import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.files import replacing
from geodamage.models.networks.base import Network
from geodamage.training.batch import Batch, stack
from geodamage.training.sample import Sample

Sampler = Callable[[np.random.Generator], Sample]
History = list[dict[str, float]]


@dataclass(frozen=True)
class Schedule:
    """The [fit] table of a recipe."""

    epochs: int = 10
    epoch_windows: int = 0  # 0: as many as the training set has
    batch: int = 16
    optimiser: Literal["adam", "adamw"] = "adamw"
    learning_rate: float = 1e-3  # falls along a cosine
    momentum: float = 0.9
    weight_decay: float = 0.02
    averaging: float = 0.0  # the weights kept are a moving average with this memory a step
    patience: int = 0  # epochs without a better validation loss before stopping; 0 never stops
    distillation: float = 2.0  # weight of matching the teacher's features, where there are any
    frozen: tuple[str, ...] = ()  # modules left as they are
    seed: int = 0


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """Compute in bfloat16 where the hardware has it. Emulating it is slower than float32."""
    native = (
        torch.cuda.is_bf16_supported(including_emulation=False)
        if device.type == "cuda"
        else torch.cpu._is_avx512_bf16_supported()
    )
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def losses(
    network: Network, projector: nn.Module, batch: Batch, distillation: float = 0
) -> dict[str, Tensor]:
    """Return a loss for each kind of target that the batch carries."""
    with mixed_precision(batch.windows.device):
        encoding = network(batch.windows, batch.masks)
        logits = network.head(encoding.vectors).float()
    weight = batch.classes.sum().clamp(min=1)
    found = {"loss": -(batch.classes * logits.log_softmax(-1)).sum() / weight}
    if batch.cover is not None and encoding.cover is not None:
        cover = encoding.cover.float().permute(0, 2, 3, 1).log_softmax(-1)
        found["cover_loss"] = -4 * (batch.cover * cover).sum(-1).mean()
    if batch.features is not None:
        tokens = F.adaptive_avg_pool2d(encoding.tokens.float(), batch.features.shape[1])
        guess = F.normalize(projector(tokens.permute(0, 2, 3, 1)), dim=-1)
        found["teacher_loss"] = (
            distillation * (batch.features.norm(dim=-1) - (guess * batch.features).sum(-1)).mean()
        )
    hits = batch.classes.gather(-1, logits.argmax(-1, keepdim=True))
    return found | {"accuracy": hits.sum() / weight}


def fit(
    network: Network,
    sampler: Sampler,
    schedule: Schedule,
    checkpoint: Path,
    validate: Callable[[Network], dict[str, float]] | None = None,
    advance: Callable[[int, int], None] = lambda done, total: None,
) -> History:
    """Train the network in place, and return each epoch's figures.

    With validate, which gives at least a `loss`, the best epoch's weights are kept.
    """
    device = best_device()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for name in schedule.frozen:
        network.get_submodule(name).requires_grad_(False)
    projector = _projector(network, stack([sampler(np.random.default_rng(0))], device))
    averaged = deepcopy(network)
    best = deepcopy(network)
    state = nn.ModuleDict(
        {"network": network, "projector": projector, "averaged": averaged, "best": best}
    )
    weights = [w for m in (network, projector) for w in m.parameters() if w.requires_grad]
    optimiser = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[schedule.optimiser](
        weights, betas=(schedule.momentum, 0.999), weight_decay=schedule.weight_decay, fused=True
    )
    history = _resume(checkpoint, state, optimiser) if checkpoint.exists() else []

    steps = max(1, schedule.epoch_windows // schedule.batch)
    total = steps * schedule.epochs
    while len(history) < schedule.epochs and not 0 < schedule.patience <= _stale_epochs(history):
        network.train()
        for name in schedule.frozen:
            network.get_submodule(name).eval()
        sums: dict[str, float] = {}
        for step in range(len(history) * steps, (len(history) + 1) * steps):
            # Seeded by the step, so that a resumed run sees what an unbroken one would.
            rng = np.random.default_rng([schedule.seed, step])
            torch.manual_seed(int(rng.integers(2**31)))
            warm_up = min(1, (step + 1) / min(100, total / 10))
            rate = schedule.learning_rate * warm_up * (1 + math.cos(math.pi * step / total)) / 2
            optimiser.param_groups[0]["lr"] = rate
            found = losses(
                network,
                projector,
                stack([sampler(rng) for _ in range(schedule.batch)], device),
                schedule.distillation,
            )
            optimiser.zero_grad()
            torch.stack([v for k, v in found.items() if k.endswith("loss")]).sum().backward()
            nn.utils.clip_grad_norm_(weights, 5.0)
            optimiser.step()
            _follow(averaged, network, min(schedule.averaging, step / (step + 10)))
            sums = {k: sums.get(k, 0) + v.item() / steps for k, v in found.items()}
            advance(step + 1, total)
        checked = validate(averaged.eval()) if validate else {}
        history.append(sums | {f"validation_{k}": v for k, v in checked.items()})
        if not _stale_epochs(history):
            best.load_state_dict(averaged.state_dict())
        _save(checkpoint, state, optimiser, history)
    network.load_state_dict(best.state_dict())
    network.cpu().eval().requires_grad_(True)
    return history


def _projector(network: Network, batch: Batch) -> nn.Module:
    """Return the layer that turns the network's tokens into a guess at the teacher's features."""
    if batch.features is None:
        return nn.Identity()
    with torch.no_grad():
        width = network.eval()(batch.windows, batch.masks).tokens.shape[1]
    return nn.Linear(width, batch.features.shape[-1], device=batch.windows.device)


@torch.no_grad()
def _follow(averaged: nn.Module, network: nn.Module, memory: float) -> None:
    for old, new in zip(averaged.state_dict().values(), network.state_dict().values(), strict=True):
        if old.is_floating_point():
            old.lerp_(new, 1 - memory)


def _stale_epochs(history: History) -> int:
    """Count the epochs since the best validation loss."""
    checked = [epoch["validation_loss"] for epoch in history if "validation_loss" in epoch]
    return len(checked) - 1 - int(np.argmin(checked)) if checked else 0


def _save(path: Path, state: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> None:
    tensors = dict(state.state_dict())
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{index}.{name}": value for name, value in moments.items()}
    with replacing(path) as partial:
        save_file(
            {k: v.contiguous() for k, v in tensors.items()},
            partial,
            {"history": json.dumps(history)},
        )


def _resume(path: Path, state: nn.Module, optimiser: torch.optim.Optimizer) -> History:
    tensors = load_file(path)
    state.load_state_dict({k: v for k, v in tensors.items() if not k.startswith("optimiser.")})
    weights = optimiser.param_groups[0]["params"]
    for key, value in tensors.items():
        if key.startswith("optimiser."):
            _, index, name = key.split(".")
            weight = weights[int(index)]
            # The fused optimiser needs moments laid out in memory as their weights are.
            like = torch.empty_like(weight).copy_(value) if value.ndim else value.to(weight.device)
            optimiser.state[weight][name] = like
    with safe_open(path, "pt") as saved:
        history: History = json.loads(saved.metadata()["history"])
    return history

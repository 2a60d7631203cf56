"""The one training loop. It can be killed at any step and run again to go on."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.classes import COVER
from geodamage.errors import InputError
from geodamage.models.networks.base import Network
from geodamage.training.checkpoint import History, resume, save
from geodamage.training.data.batch import Batch, stack
from geodamage.training.data.sample import Sampler
from geodamage.training.schedule import Schedule

LARGEST_WEIGHT = 1000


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
    if batch.cover is not None and batch.features is not None:
        guesses = projector(encoding.tokens.float().permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        cover, features = guesses[:, : len(COVER)], guesses[:, len(COVER) :]
        # A network that draws no cover map still learns fastest from one, through its tokens.
        cover = _on_grid(cover if encoding.cover is None else encoding.cover.float(), batch.cover)
        found["cover_loss"] = -4 * (batch.cover * cover.log_softmax(-1)).sum(-1).mean()
        features = F.normalize(_on_grid(features, batch.features), dim=-1)
        unlike = batch.features.norm(dim=-1) - (features * batch.features).sum(-1)
        found["teacher_loss"] = distillation * unlike.mean()
    hits = batch.classes.gather(-1, logits.argmax(-1, keepdim=True))
    return found | {"accuracy": hits.sum() / weight}


def _on_grid(maps: Tensor, target: Tensor) -> Tensor:
    """Resize (n, width, rows, columns) maps to a target of (n, rows, columns, width)."""
    resized: Tensor = F.interpolate(maps, target.shape[1:3], mode="bilinear")
    return resized.permute(0, 2, 3, 1)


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
    if unknown := set(schedule.frozen) - dict(network.named_modules()).keys():
        parts = ", ".join(name for name, _ in network.named_children())
        raise InputError(f"frozen: the network has no part {min(unknown)}. Its parts are {parts}.")
    for name in schedule.frozen:
        network.get_submodule(name).requires_grad_(False)
    projector = _projector(network, stack([sampler(np.random.default_rng(0))], device))
    averaged = deepcopy(network)
    best = deepcopy(network)
    state = nn.ModuleDict(
        {"network": network, "projector": projector, "averaged": averaged, "best": best}
    )
    weights = [w for m in (network, projector) for w in m.parameters() if w.requires_grad]
    optimisers = _optimisers(weights, schedule)
    history = resume(checkpoint, state, optimisers) if checkpoint.exists() else []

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
            found = losses(
                network,
                projector,
                stack([sampler(rng) for _ in range(schedule.batch)], device),
                schedule.distillation,
            )
            state.zero_grad()
            torch.stack([v for k, v in found.items() if k.endswith("loss")]).sum().backward()
            nn.utils.clip_grad_norm_(weights, 5.0)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = schedule.rate(step, total)
                optimiser.step()
            _follow(averaged, network, min(schedule.averaging, step / (step + 10)))
            sums = {k: sums.get(k, 0) + v.item() / steps for k, v in found.items()}
            advance(step + 1, total)
        if not all(weight.abs().max() < LARGEST_WEIGHT for weight in weights):
            raise InputError("Training diverged. Lower learning_rate.")
        checked = validate(averaged.eval()) if validate else {}
        history.append(sums | {f"validation_{k}": v for k, v in checked.items()})
        if not _stale_epochs(history):
            best.load_state_dict(averaged.state_dict())
        save(checkpoint, state, optimisers, history)
    network.load_state_dict(best.state_dict())
    network.cpu().eval().requires_grad_(True)
    return history


def _optimisers(weights: list[nn.Parameter], schedule: Schedule) -> list[torch.optim.Optimizer]:
    """Muon takes only wide matrices, so with it AdamW moves the other weights."""
    muon, momentum, decay = schedule.optimiser == "muon", schedule.momentum, schedule.weight_decay
    matrices = dict.fromkeys(w for w in weights if muon and w.ndim == 2 and min(w.shape) >= 64)
    adam = torch.optim.Adam if schedule.optimiser == "adam" else torch.optim.AdamW
    rest = [w for w in weights if w not in matrices]
    found: list[torch.optim.Optimizer] = [
        adam(rest, betas=(momentum, 0.999), weight_decay=decay, fused=True)
    ]
    if matrices:
        options = {"weight_decay": decay, "momentum": momentum, "adjust_lr_fn": "match_rms_adamw"}
        found.append(torch.optim.Muon(list(matrices), **options))  # type: ignore[arg-type]
    return found


def _projector(network: Network, batch: Batch) -> nn.Module:
    """Return the layer that turns the network's tokens into guesses at cover and features."""
    if batch.features is None:
        return nn.Identity()
    with torch.no_grad():
        width = network.eval()(batch.windows, batch.masks).tokens.shape[1]
    layers = nn.LayerNorm(width), nn.Linear(width, len(COVER) + batch.features.shape[-1])
    return nn.Sequential(*layers).to(batch.windows.device)


@torch.no_grad()
def _follow(averaged: nn.Module, network: nn.Module, memory: float) -> None:
    for old, new in zip(averaged.state_dict().values(), network.state_dict().values(), strict=True):
        if old.is_floating_point():
            old.lerp_(new, 1 - memory)


def _stale_epochs(history: History) -> int:
    """Count the epochs since the best validation loss."""
    checked = [epoch["validation_loss"] for epoch in history if "validation_loss" in epoch]
    return len(checked) - 1 - int(np.argmin(checked)) if checked else 0

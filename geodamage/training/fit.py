"""The one training loop. It can be killed at any step and run again to go on."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load, save_file
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader

from geodamage.classes import COVER, RUBBLE
from geodamage.errors import GpuError, InputError
from geodamage.files import atomic_write
from geodamage.models.networks.base import Network
from geodamage.models.runtime import working_gpu
from geodamage.notes import note
from geodamage.training.batches import Batch, Batches
from geodamage.training.samples import Cells, Sampler
from geodamage.training.schedule import Schedule, optimisers_for

History = list[dict[str, float]]
LAYOUT = 2  # of the tensors in the file

LARGEST_WEIGHT = 1000
MISS_COST = 2  # of rubble that is missed, against rubble that is false
JITTER = 0.25  # the spread of the logarithm of a channel's strength
DRAWING_PROCESSES = 8  # beside a GPU, which would else wait for its batches


def checkpoint_for(folder: str | Path, *job: object) -> Path:
    """Name a checkpoint by all that makes its job, so that no other job resumes from it."""
    digest = hashlib.sha256(repr((LAYOUT, *job)).encode()).hexdigest()[:12]
    return Path(folder, f"checkpoint-{digest}.safetensors")


def save(path: Path, state: nn.Module, optimisers: Sequence[Optimizer], history: History) -> None:
    tensors = dict(state.state_dict())
    for number, optimiser in enumerate(optimisers):
        for index, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{number}.{index}.{k}": value for k, value in moments.items()}
    with atomic_write(path) as partial:
        save_file(
            {k: v.contiguous() for k, v in tensors.items()},
            partial,
            {"history": json.dumps(history)},
        )


def resume(path: Path, state: nn.Module, optimisers: Sequence[Optimizer]) -> History:
    tensors = load(path.read_bytes())  # Windows will not replace a file that is mapped
    state.load_state_dict({k: v for k, v in tensors.items() if not k.startswith("optimiser.")})
    for key, value in tensors.items():
        if key.startswith("optimiser."):
            _, number, index, name = key.split(".")
            optimiser = optimisers[int(number)]
            weight = optimiser.param_groups[0]["params"][int(index)]
            # The fused optimiser needs moments laid out in memory as their weights are.
            like = torch.empty_like(weight).copy_(value) if value.ndim else value.to(weight.device)
            optimiser.state[weight][name] = like
    with safe_open(path, "pt") as saved:
        history: History = json.loads(saved.metadata()["history"])
    return history


def best_device() -> torch.device:
    """Return a GPU that works, or else the processor."""
    try:
        return torch.device(working_gpu() if torch.cuda.is_available() else "cpu")
    except GpuError as error:
        note("GPU", f"{error}. The processor does the work.")
        return torch.device("cpu")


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
    if batch.cover is not None:
        found |= cover_losses(_on_grid(encoding.cover.float(), batch.cover), batch.cover)
    if batch.cover is not None and encoding.early_cover is not None:
        early = _on_grid(encoding.early_cover.float(), batch.cover)
        found["early_loss"] = _cross_entropy(early, batch.cover)
    if batch.features is not None:
        guesses = projector(encoding.tokens.float().permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        features = F.normalize(_on_grid(guesses, batch.features), dim=-1)
        unlike = batch.features.norm(dim=-1) - (features * batch.features).sum(-1)
        found["teacher_loss"] = distillation * unlike.mean()
    hits = batch.classes.gather(-1, logits.argmax(-1, keepdim=True))
    return found | {"accuracy": hits.sum() / weight}


def cover_losses(logits: Tensor, target: Tensor) -> dict[str, Tensor]:
    """Return the losses of (n, rows, columns, 4) logits."""
    return {
        "cover_loss": 3 * _cross_entropy(logits, target),
        "rubble_loss": 3 * _rubble_loss(logits, target),
    }


def resting_target(cover: Cells) -> Cells:
    """Return the target, of the same weight, whose losses are least at this very cover.

    The losses favour rubble. A model taught its own answer would see more of it with every
    training, and its calibration would no longer hold.
    """
    target = cover.copy()
    target[..., RUBBLE] *= 2 / (1 + MISS_COST)
    scale = cover.sum(-1, keepdims=True) / np.maximum(target.sum(-1, keepdims=True), 1e-9)
    return np.asarray(target * scale, np.float32)


def _cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return -(target * logits.log_softmax(-1)).sum(-1).mean()


def _rubble_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Ask only whether a cell is rubble, which matters more than where a roof ends."""
    logs = logits.log_softmax(-1)
    others = [index for index in range(len(COVER)) if index != RUBBLE]
    missed = target[..., RUBBLE] * logs[..., RUBBLE]
    false = target[..., others].sum(-1) * logs[..., others].logsumexp(-1)
    return -(MISS_COST * missed + false).mean()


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
    mine: Callable[[Network, int], Sampler] | None = None,
) -> History:
    """Train the network in place, and return each epoch's figures.

    With validate, which gives at least a `loss`, the best epoch's weights are kept. With mine,
    each epoch draws from the sampler that it makes, given the weights so far and its number.
    """
    device = best_device()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    # A few weights, such as a ViT's positions, belong to no layer.
    loose = dict(network.named_parameters(recurse=False))
    frozen = _parts(network, [name for name in schedule.frozen if name not in loose], "frozen")
    for part in frozen:
        part.requires_grad_(False)
    for name in loose.keys() & schedule.frozen:
        loose[name].requires_grad_(False)
    batches = Batches(sampler, schedule.batch, schedule.seed)
    projector = _projector(network, batches[0].to(device))
    averaged = _moving_average(network, schedule.averaging)
    best = deepcopy(network)
    state = nn.ModuleDict(
        {"network": network, "projector": projector, "averaged": averaged, "best": best}
    )
    weights = [w for m in (network, projector) for w in m.parameters() if w.requires_grad]
    optimisers = optimisers_for(weights, schedule)
    history = resume(checkpoint, state, optimisers) if checkpoint.exists() else []
    jittered = _parts(network, schedule.jittered, "jittered")
    hooks = [part.register_forward_hook(_jitter) for part in jittered]

    steps = max(1, schedule.epoch_windows // schedule.batch)
    total = steps * schedule.epochs
    while len(history) < schedule.epochs and not 0 < schedule.patience <= _stale_epochs(history):
        if mine:
            so_far = cast(Network, averaged.module).eval()
            batches = replace(batches, sampler=mine(so_far, len(history)))
        network.train()
        for part in frozen:
            part.eval()
        sums: dict[str, float] = {}
        numbers = range(len(history) * steps, (len(history) + 1) * steps)
        for step, batch in zip(numbers, _loader(batches, numbers, device), strict=True):
            torch.manual_seed(schedule.seed * total + step)  # for dropout
            found = losses(network, projector, batch.to(device), schedule.distillation)
            state.zero_grad()
            torch.stack([v for k, v in found.items() if k.endswith("loss")]).sum().backward()
            nn.utils.clip_grad_norm_(weights, 5.0)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = schedule.rate(step, total)
                optimiser.step()
            averaged.update_parameters(network)
            sums = {k: sums.get(k, 0) + v.item() / steps for k, v in found.items()}
            advance(step + 1, total)
        if not all(weight.abs().max() < LARGEST_WEIGHT for weight in weights):
            raise InputError("Training diverged. Lower learning_rate.")
        checked = validate(cast(Network, averaged.module).eval()) if validate else {}
        history.append(sums | {f"validation_{k}": v for k, v in checked.items()})
        if not _stale_epochs(history):
            best.load_state_dict(averaged.module.state_dict())
        save(checkpoint, state, optimisers, history)
    for hook in hooks:
        hook.remove()
    network.load_state_dict(best.state_dict())
    network.cpu().eval().requires_grad_(True)
    return history


def _parts(network: Network, names: Sequence[str], key: str) -> list[nn.Module]:
    if unknown := set(names) - dict(network.named_modules()).keys():
        parts = ", ".join(name for name, _ in network.named_children())
        raise InputError(f"{key}: the network has no part {min(unknown)}. Its parts are {parts}.")
    return [network.get_submodule(name) for name in names]


def _jitter(module: nn.Module, inputs: object, maps: Tensor) -> Tensor:
    """Give each channel another strength in each window, as another sensor would."""
    return maps * (JITTER * torch.randn_like(maps[..., :1, :1])).exp()


def _projector(network: Network, batch: Batch) -> nn.Module:
    """Return the layer that turns the network's tokens into guesses at the teacher's features."""
    if batch.features is None:
        return nn.Identity()
    with torch.no_grad():
        width = network.eval()(batch.windows, batch.masks).tokens.shape[1]
    layers = nn.LayerNorm(width), nn.Linear(width, batch.features.shape[-1])
    return nn.Sequential(*layers).to(batch.windows.device)


def _loader(batches: Batches, steps: range, device: torch.device) -> DataLoader[Batch]:
    # Only a forked process shares the scenes, which are too large to copy.
    forks = device.type == "cuda" and sys.platform == "linux"
    return DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=min(DRAWING_PROCESSES, os.cpu_count() or 1) if forks else 0,
        multiprocessing_context="fork" if forks else None,
    )


def _moving_average(network: Network, memory: float) -> AveragedModel:
    """Until its memory is full, each step counts by its number, so the start is soon forgotten."""

    def follow(old: Tensor, new: Tensor, steps: Tensor | int) -> Tensor:
        return old + (new - old) * (1 - min(memory, int(steps) / (int(steps) + 2)))

    return AveragedModel(network, avg_fn=follow, use_buffers=True)


def _stale_epochs(history: History) -> int:
    """Count the epochs since the best validation loss."""
    checked = [epoch["validation_loss"] for epoch in history if "validation_loss" in epoch]
    return len(checked) - 1 - int(np.argmin(checked)) if checked else 0

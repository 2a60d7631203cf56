"""A training run's weights, optimisers and history in one file, with nothing pickled."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load, save_file
from torch import nn
from torch.optim import Optimizer

from geodamage.files import replacing

History = list[dict[str, float]]
LAYOUT = 2  # of the tensors in the file


def checkpoint_for(folder: str | Path, *job: object) -> Path:
    """Name a checkpoint by all that makes its job, so that no other job resumes from it."""
    digest = hashlib.sha256(repr((LAYOUT, *job)).encode()).hexdigest()[:12]
    return Path(folder, f"checkpoint-{digest}.safetensors")


def save(path: Path, state: nn.Module, optimisers: Sequence[Optimizer], history: History) -> None:
    tensors = dict(state.state_dict())
    for number, optimiser in enumerate(optimisers):
        for index, moments in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{number}.{index}.{k}": value for k, value in moments.items()}
    with replacing(path) as partial:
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

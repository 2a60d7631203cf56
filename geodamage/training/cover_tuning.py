"""Fine-tuning a model's cover map on a dataset's cover windows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from geodamage.models.networks.base import Network
from geodamage.training.checkpoint import History
from geodamage.training.classifier import BATCH
from geodamage.training.data.batch import stack
from geodamage.training.data.cover_targets import WHOLE, CoverWindow, draw_sample
from geodamage.training.data.paper_augment import Augmentation
from geodamage.training.data.sample import Sample
from geodamage.training.data.windows import tile_classes
from geodamage.training.export import round_weights
from geodamage.training.fit import fit, losses, resting_target
from geodamage.training.schedule import Schedule


def tune_cover(
    network: Network,
    train: Sequence[CoverWindow],
    validation: Sequence[CoverWindow],
    schedule: Schedule,
    augment: Augmentation,
    checkpoint: Path,
    advance: Callable[[int, int], None],
) -> History:
    """Train the network in place, and return each epoch's figures."""
    # The export rounds the stem, so the layers after it must learn from the rounded one.
    round_weights(network.get_submodule("stem"))
    # Batch statistics of one town would move every answer, whatever the labels say.
    norms = [name for name, part in network.named_modules() if isinstance(part, nn.BatchNorm2d)]
    schedule = replace(
        schedule,
        frozen=(*schedule.frozen, *norms),
        epoch_windows=schedule.epoch_windows or len(train),
    )
    validate = partial(_validated, windows=validation) if validation else None
    draw = partial(draw_sample, train, augment)
    return fit(network, draw, schedule, checkpoint, validate, advance)


def _plain_sample(window: CoverWindow) -> Sample:
    """Return a window as it is stored, as one tile."""
    classes = tile_classes(WHOLE, window.target)
    return Sample(window.rgb, WHOLE, classes, resting_target(window.target))


@torch.no_grad()
def _validated(network: Network, windows: Sequence[CoverWindow]) -> dict[str, float]:
    parts = [windows[start : start + BATCH] for start in range(0, len(windows), BATCH)]
    found = []
    for part in parts:
        batch = stack([_plain_sample(window) for window in part]).to(network.mean.device)
        loss = losses(network, nn.Identity(), batch)
        found.append((loss["cover_loss"] + loss["rubble_loss"]).item())
    return {"loss": float(np.average(found, weights=[len(part) for part in parts]))}

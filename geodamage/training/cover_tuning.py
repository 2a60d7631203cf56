"""Fine-tuning a model's cover map, and checking on held-out windows that it did not get worse.

The new map is refused if it finds less labelled rubble, takes more standing roof for rubble than it
gains, loses the starting model's unlabelled rubble, leaves less drawn cloud unseen, or has no lower
loss.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from geodamage.damage.calibration import calibrate
from geodamage.grid import cell_means
from geodamage.models.card import Calibration
from geodamage.models.networks.base import Network
from geodamage.models.runtime import Encoder
from geodamage.training.augment import Augmentation, billows
from geodamage.training.batches import stack
from geodamage.training.classifier import BATCH
from geodamage.training.cover_targets import (
    WHOLE,
    CoverWindow,
    as_cover_map,
    cover_answer,
    draw_sample,
)
from geodamage.training.export import round_weights
from geodamage.training.fit import History, fit, losses, resting_target
from geodamage.training.samples import Sample, tile_classes
from geodamage.training.schedule import Schedule

CLOUDED_WINDOWS = 32
# How far a share may fall, as that of a few buildings' cells wavers under any change.
LABELLED_SLACK = 0.02
UNLABELLED_SLACK = 0.1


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


@dataclass(frozen=True)
class CoverScores:
    """Shares of cells, or None where there are none. Rubble counts where it is in a site."""

    rubble_found: float | None  # of those labelled fallen
    false_rubble: float | None  # of those labelled standing, or a false site
    rubble_kept: float | None  # of the starting model's likely rubble, where labels are silent
    cloud_unseen: float | None  # of those under thick cloud that is drawn over the windows
    loss: float  # cross-entropy a cell, against the completed targets


def score_cover(
    windows: Sequence[CoverWindow], encode: Encoder, calibration: Calibration
) -> CoverScores:
    """Score an encoder's cover map."""
    answers = np.stack([cover_answer(window.rgb, encode) for window in windows])
    claims = np.stack([window.claims for window in windows])
    targets = np.stack([window.target for window in windows])
    standing, fallen, not_rubble = np.moveaxis(claims, -1, 0)
    mapped = [
        calibrate(as_cover_map(w.rgb, a), calibration)
        for w, a in zip(windows, answers, strict=True)
    ]
    marked = np.stack([cover.in_site for cover in mapped])
    unlabelled_rubble = np.stack([window.unlabelled_rubble for window in windows])
    return CoverScores(
        rubble_found=_share(marked[fallen >= 0.5]),
        false_rubble=_share(marked[standing + not_rubble >= 0.5]),
        rubble_kept=_share(marked[unlabelled_rubble]),
        cloud_unseen=_share(~_seen_under_cloud(windows[:CLOUDED_WINDOWS], encode, calibration)),
        loss=float(-(targets * np.log(answers + 1e-6)).sum() / targets.sum()),
    )


def _share(cells: NDArray[np.bool_]) -> float | None:
    return float(cells.mean()) if cells.size else None


def _seen_under_cloud(
    windows: Sequence[CoverWindow], encode: Encoder, calibration: Calibration
) -> NDArray[np.bool_]:
    """Draw cloud over the windows, and say of each cell that it hides whether it counts as seen."""
    rng = np.random.default_rng(0)
    seen = []
    for window in windows:
        passing = np.clip(0.45 * billows(rng), 0, 1)
        cloud = rng.uniform(170, 250) * (1 - passing)
        rgb = (window.rgb * passing[..., None] + cloud[..., None]).astype(np.uint8)
        hidden = cell_means(passing) < 0.05
        seen.append(as_cover_map(rgb, cover_answer(rgb, encode)).seen[hidden] > 0)
    return np.concatenate(seen)


def harm(before: CoverScores, after: CoverScores) -> str | None:
    """Say why a new cover map must not replace the old one, or return None if it may."""

    def gain(name: str) -> float:
        return float((getattr(after, name) or 0) - (getattr(before, name) or 0))

    faults = {
        "no held-out window shows a collapse to check a new one on": before.rubble_found is None,
        "the new one finds less of the labelled rubble": gain("rubble_found") < -LABELLED_SLACK,
        "the new one loses rubble that no label denies": gain("rubble_kept") < -UNLABELLED_SLACK,
        "the new one takes cloud for ground": gain("cloud_unseen") < -LABELLED_SLACK,
        "the new one gains more false rubble than true": (
            gain("false_rubble") > max(gain("rubble_found"), LABELLED_SLACK)
        ),
        "the new one fits the held-out windows no better": gain("loss") >= 0,
    }
    return next((fault for fault, found in faults.items() if found), None)

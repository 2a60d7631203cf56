"""Hard negatives: ground that the network takes for rubble, to be shown to it more often."""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from geodamage.classes import CELL_PX, RUBBLE, WINDOW_CELLS, WINDOW_PX
from geodamage.models.networks.base import Network
from geodamage.training.data.augment import relight
from geodamage.training.fit import mixed_precision
from geodamage.training.teacher.completion import TaughtScene


def with_mistakes(scene: TaughtScene, network: Network, rng: Generator) -> TaughtScene:
    """Mark the false rubble in a scene. Only where nothing collapsed is it surely false.

    Each window is shown in a new light, as some ground misleads only when dark, grey or snowy.
    """
    if scene.ground.survey != "intact":
        return scene
    known = scene.cover.sum(-1)
    mistaken = np.zeros_like(known)
    starts = [range(0, size - WINDOW_CELLS + 1, WINDOW_CELLS) for size in known.shape]
    for top, left in product(*starts):
        cells = np.s_[top : top + WINDOW_CELLS, left : left + WINDOW_CELLS]
        if known[cells].any():
            window = scene.rgb[top * CELL_PX :, left * CELL_PX :][:WINDOW_PX, :WINDOW_PX]
            relit = relight(window * np.float32(1 / 255), scene.cover[cells], rng)
            mistaken[cells] = _rubble(network, 255 * relit.clip(0, 1)) * known[cells]
    return replace(scene, mistaken=mistaken)


@torch.no_grad()
def _rubble(network: Network, window: NDArray[np.floating]) -> NDArray[np.float32]:
    device = network.mean.device
    whole = torch.ones(1, 1, WINDOW_CELLS, WINDOW_CELLS, device=device)
    with mixed_precision(device):
        logits: torch.Tensor = network(torch.tensor(window[None], device=device), whole).cover[0]
    return logits.float().softmax(0)[RUBBLE].cpu().numpy()

"""Draw training windows from taught scenes: cut, pasted, weathered and tiled."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from geodamage.classes import (
    BUILDING,
    CELL_PX,
    RUBBLE,
    UNSEEN,
    WINDOW_CELLS,
    WINDOW_PX,
)
from geodamage.grid import cell_means
from geodamage.imagery.nodata import faded_into_gaps
from geodamage.models.networks.base import Network
from geodamage.training.augment import veil
from geodamage.training.fit import mixed_precision
from geodamage.training.samples import (
    Sample,
    half_plane,
    random_tiles,
    tile_classes,
)
from pipelines.remake.augment import image_edge, relight, resense
from pipelines.remake.cuts import Cut, Spots, heaps, interest, roofs, whole_cut
from pipelines.remake.pasting import paste_houses, paste_quarter
from pipelines.remake.teacher import TaughtScene


class WindowSampler:
    """Draws a window with its tiles, its cover map and the teacher's features."""

    def __init__(self, scenes: Sequence[TaughtScene]) -> None:
        self.anywhere = Spots(scenes, interest)
        self.roofs = Spots(scenes, roofs)
        # Every kind of rubble gets its turn, but a ground with a handful of heaps not too often.
        self.heaps = Spots(
            scenes, heaps, lambda ground, total: ground.trust**2 * ground.share**0.5 * total**0.3
        )

    def __call__(self, rng: Generator) -> Sample:
        cut = self._town(rng)
        # Where two towns meet in a window, its look as a whole says nothing of any one house.
        if rng.random() < 0.4:
            cut = cut.under(self._town(rng), half_plane(rng, WINDOW_CELLS))
        rgb, cover = veil(cut.rgb, cut.cover, rng)
        valid = image_edge(rng)
        cover = cover * (cell_means(valid) > 0)[..., None]
        masks = random_tiles(cover, rng)
        features = cut.features * (cover[..., :UNSEEN].sum(-1, keepdims=True) > 0)
        classes = tile_classes(masks, cover)
        half = WINDOW_CELLS // 2
        features = features.reshape(half, 2, half, 2, -1).mean((1, 3))
        return Sample(faded_into_gaps(resense(rgb, rng), valid), masks, classes, cover, features)

    def _town(self, rng: Generator) -> Cut:
        """Return a cut in a new light. Intact ones get most ruins, so that no town is safe."""
        cut = whole_cut(self.anywhere, rng)
        ruin = 0.2 if cut.cover[..., RUBBLE].mean() > 0.03 else 0.5
        for donors, chance in [(self.roofs, 0.2), (self.heaps, ruin)]:
            if rng.random() < chance:
                cut = paste_quarter(cut, donors, rng)
        for donors, kind, chance in [(self.heaps, RUBBLE, ruin / 2), (self.roofs, BUILDING, 0.25)]:
            if rng.random() < chance:
                cut = paste_houses(cut, donors, kind, rng)
        return cut._replace(rgb=relight(cut.rgb, cut.cover, rng))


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

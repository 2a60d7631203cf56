"""Draw training windows from taught scenes: cut, pasted, weathered and tiled."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy import special

from geodamage.classes import BUILDING, MODERATE_FROM, RUBBLE, SEVERE_ABOVE, UNSEEN, WINDOW_CELLS
from geodamage.geometry import cell_means
from geodamage.imagery.fading import faded_into_gaps
from geodamage.training.data.augment import Floats, half_plane, image_edge, relight, resense, veil
from geodamage.training.data.cuts import Cut, Spots, heaps, interest, roofs, whole_cut
from geodamage.training.data.pasting import paste_houses, paste_quarter
from geodamage.training.data.sample import Sample
from geodamage.training.data.scenes import Cells
from geodamage.training.teacher.completion import TaughtScene

TILES = 8  # a window
SMALL_TILE_CELLS = 30


class WindowSampler:
    """Draws a window with its tiles, its cover map and the teacher's features."""

    def __init__(self, scenes: Sequence[TaughtScene]) -> None:
        self.anywhere, self.roofs = Spots(scenes, interest), Spots(scenes, roofs)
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


def random_tiles(cover: Cells, rng: Generator) -> Floats:
    """Cut the window as streets might. Tiles that hold rubble are favoured, as they are rare."""
    sides = np.array([half_plane(rng, WINDOW_CELLS) for _ in range(5)])
    tiles = []
    for lines in (sides[:1], sides[1:3], sides):
        pieces = np.tensordot(2 ** np.arange(len(lines)), lines, 1)
        tiles += [pieces == piece for piece in np.unique(pieces)]
    masks = np.array([np.ones_like(tiles[0]), *tiles], np.float32)
    area = masks.sum((1, 2))
    rubble = (masks * cover[..., RUBBLE]).sum((1, 2)) / area
    chances = np.minimum(area, SMALL_TILE_CELLS) * (0.15 + rubble).astype(np.float64)
    return masks[rng.choice(len(masks), TILES, p=chances / chances.sum())]


def tile_classes(masks: Floats, cover: Cells) -> Floats:
    """Grade each tile by its rubble, softly: a rate near a boundary could be either class."""
    sums = np.tensordot(masks, cover, 2)
    built = sums[:, BUILDING] + sums[:, RUBBLE]
    rate = sums[:, RUBBLE] / (built + 1e-6)
    moderate, severe = (special.expit((rate - cut) / 0.05) for cut in (MODERATE_FROM, SEVERE_ABOVE))
    solid = np.tensordot(masks, cover[..., BUILDING] + cover[..., RUBBLE] > 0.4, 2)
    present = np.clip(solid / 3, 0, 1)
    classes = np.stack([1 - moderate, moderate - severe, severe], -1) * present[:, None]
    known = sums[:, :UNSEEN].sum(-1) / masks.sum((1, 2))
    return np.asarray((np.c_[classes, 1 - present] * known[:, None] ** 2).astype(np.float32))

"""Draw training windows from taught scenes: cut at any angle, pasted, weathered and tiled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage, special

from geodamage.classes import (
    BUILDING,
    CELL_PX,
    GROUND,
    MODERATE_FROM,
    RUBBLE,
    SEVERE_ABOVE,
    UNSEEN,
    WINDOW_CELLS,
    WINDOW_PX,
)
from geodamage.training.data.augment import Floats, enlarge, half_plane, relight, resense, veil
from geodamage.training.data.grounds import Cells, cell_means
from geodamage.training.data.sample import Sample
from geodamage.training.teacher.completion import TaughtScene

TILES = 8  # a window
SMALL_TILE_CELLS = 30


class Cut(NamedTuple):
    rgb: Floats
    cover: Cells
    features: Floats


def _interest(scene: TaughtScene) -> NDArray[np.float64]:
    """Favour rubble, roofs, and rough ground that looks like rubble: surf, rock, scrub, cars."""
    green = scene.rgb[..., 1].astype(np.int16)
    roughness = cell_means(np.abs(green - np.roll(green, 2, axis=1)))
    rough_ground = scene.cover[..., GROUND] * np.clip(roughness / 25, 0, 1) ** 2
    return np.asarray(scene.cover @ np.array([0.1, 1, 5, 0.15]) + 1.2 * rough_ground)


def _heap_interest(scene: TaughtScene) -> NDArray[np.float64]:
    """The heart of a heap makes the best donor."""
    return np.asarray(
        np.maximum(ndimage.uniform_filter(scene.cover[..., RUBBLE], 3) - 0.5, 0), float
    )


class Spots:
    """Cells to centre windows on, drawn by each ground's share and each cell's interest."""

    def __init__(self, scenes: Sequence[TaughtScene], rubble: bool) -> None:
        self.scenes = scenes
        maps = [(_heap_interest if rubble else _interest)(scene) for scene in scenes]
        self.running = [m.cumsum() for m in maps]
        sums = np.array([running[-1] for running in self.running])
        grounds = [scene.ground for scene in scenes]
        totals = np.array([sums[[g == ground for g in grounds]].sum() for ground in grounds])
        shares = [
            g.trust**2 * (total * g.share) ** 0.5 if rubble else g.share
            for g, total in zip(grounds, totals, strict=True)
        ]
        chances = sums / (totals + 1e-9) * shares
        self.chances = chances / chances.sum()

    def draw(self, rng: Generator) -> tuple[TaughtScene, NDArray[np.float64]]:
        index = rng.choice(len(self.scenes), p=self.chances)
        scene, running = self.scenes[index], self.running[index]
        cell = np.searchsorted(running, rng.random() * running[-1])
        return scene, (np.array(np.unravel_index(cell, scene.cover.shape[:2])) + 0.5) * CELL_PX


class WindowSampler:
    """With shared, a window has several tiles. Else one, for a network that sees only that."""

    def __init__(self, scenes: Sequence[TaughtScene], shared: bool) -> None:
        self.shared = shared
        self.anywhere = Spots(scenes, rubble=False)
        self.heaps = Spots(scenes, rubble=True)

    def __call__(self, rng: Generator) -> Sample:
        cut = _cut(*self.anywhere.draw(rng), rng.uniform(40, 184, 2), rng)
        # Standing ground is pasted too, or the seam itself would come to mean rubble.
        for donors, chance in [(self.anywhere, 0.2), (self.heaps, 0.4), (self.heaps, 0.15)]:
            if rng.random() < chance:
                cut = _paste(cut, donors, rng)
        rgb, cover = veil(relight(cut.rgb, cut.cover, rng), cut.cover, rng)
        masks = _random_tiles(cover, self.shared, rng)
        features = cut.features * (cover[..., :UNSEEN].sum(-1, keepdims=True) > 0)
        classes = _tile_classes(masks, cover)
        if not self.shared:
            features, cover = features * masks[0, ..., None], cover * masks[0, ..., None]
        half = WINDOW_CELLS // 2
        features = features.reshape(half, 2, half, 2, -1).mean((1, 3))
        return Sample(resense(rgb, rng), masks, classes, cover, features)


def _cut(
    scene: TaughtScene, spot: NDArray[np.float64], at: NDArray[np.float64], rng: Generator
) -> Cut:
    """Cut a turned, mirrored and scaled window that shows the scene's spot at pixel `at`."""
    if rng.random() < 0.4:  # pixel for pixel, as sharp as images are when mapped
        angle, scale = int(rng.integers(4)) * np.pi / 2, 1.0
    else:
        angle, scale = rng.uniform(0, 2 * np.pi), np.exp(rng.uniform(-0.35, 0.3))
    turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    turn[:, 0] *= rng.choice([-1, 1])
    shift = np.round(spot - turn @ at)  # scene (row, column) = turn @ window (row, column) + shift

    corners = turn @ (np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * WINDOW_PX) + shift[:, None]
    top, left = np.maximum(corners.min(1) - 2, 0).astype(int)
    bottom, right = (corners.max(1) + 3).astype(int)
    affine = (*turn[1, ::-1], shift[1] - left, *turn[0, ::-1], shift[0] - top)
    image = Image.fromarray(scene.rgb[top:bottom, left:right]).transform(
        (WINDOW_PX, WINDOW_PX), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR
    )
    centres = np.indices((WINDOW_CELLS, WINDOW_CELLS)) + 0.5
    cells = np.tensordot(turn, centres, 1) + shift[:, None, None] / CELL_PX - 0.5
    cover = np.dstack(
        [ndimage.map_coordinates(scene.cover[..., k], cells, order=1) for k in range(4)]
    )
    rows, columns = (
        np.clip(axis.round().astype(int), 0, size - 1)
        for axis, size in zip(cells, scene.cover.shape[:2], strict=True)
    )
    features = scene.features[rows, columns].astype(np.float32)
    return Cut(np.asarray(image, np.float32) / np.float32(255), cover, features)


def _paste(cut: Cut, donors: Spots, rng: Generator) -> Cut:
    """Lay a piece of another window, from a house to a block in size, over standing buildings."""
    roofs = cut.cover[..., BUILDING].ravel().astype(np.float64) ** 3
    if roofs.sum() < 3:
        return cut
    row, column = divmod(rng.choice(len(roofs), p=roofs / roofs.sum()), WINDOW_CELLS)
    donor = _cut(*donors.draw(rng), (np.array([row, column]) + 0.5) * CELL_PX, rng)
    rows, columns = np.indices((WINDOW_CELLS, WINDOW_CELLS))
    radii = np.exp(rng.uniform(np.log(2), np.log(13)) + rng.normal(0, 0.2, 2))
    reach = np.hypot((rows - row) / radii[0], (columns - column) / radii[1])
    piece = (reach + rng.normal(0, 0.1, reach.shape) < 1) & (donor.cover.sum(-1) > 0.2)
    if donor.cover[row, column, RUBBLE] > 0.3:
        piece &= ndimage.maximum_filter(donor.cover[..., RUBBLE], 2) > 0.4
    alpha = np.clip(enlarge(piece.astype(np.float32)) * 2 - 0.5, 0, 1)[..., None]
    # Most of the difference in light between the two scenes is taken out.
    light = (cut.rgb[::4, ::4].mean((0, 1)) + 0.05) / (donor.rgb[::4, ::4].mean((0, 1)) + 0.05)
    rgb = cut.rgb + alpha * (donor.rgb * light ** rng.uniform(0.5, 1) - cut.rgb)
    inside = piece[..., None]
    return Cut(
        rgb,
        np.where(inside, donor.cover, cut.cover),
        np.where(inside, donor.features, cut.features),
    )


def _random_tiles(cover: Cells, shared: bool, rng: Generator) -> Floats:
    """Cut the window as streets might. Tiles that hold rubble are favoured, as they are rare."""
    sides = np.array([half_plane(rng, WINDOW_CELLS) for _ in range(5)])
    tiles = []
    for lines in (sides[:1], sides[1:3], sides):
        pieces = np.tensordot(2 ** np.arange(len(lines)), lines, 1)
        tiles += [pieces == piece for piece in np.unique(pieces)]
    masks = np.array([np.ones_like(tiles[0]), *tiles], np.float32)
    area = masks.sum((1, 2))
    rubble = (masks * cover[..., RUBBLE]).sum((1, 2)) / area
    # A tile that is seen alone costs a whole pass, so then large ones are favoured too.
    size = np.minimum(area, SMALL_TILE_CELLS) if shared else area
    chances = size * (0.15 + rubble).astype(np.float64)
    return masks[rng.choice(len(masks), TILES if shared else 1, p=chances / chances.sum())]


def _tile_classes(masks: Floats, cover: Cells) -> Floats:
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

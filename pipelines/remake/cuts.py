"""Where to cut training windows from taught scenes, and cutting them at any angle and scale."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from geodamage.classes import BUILDING, CELL_PX, GROUND, RUBBLE, WINDOW_CELLS, WINDOW_PX
from geodamage.grid import cell_means
from geodamage.training.samples import Cells, Floats
from pipelines.remake.augment import feathered
from pipelines.remake.teacher import TaughtScene
from pipelines.remake.training_areas import TrainingArea

Place = NDArray[np.float64]  # a row and a column, in pixels
# Scene pixels a window pixel. Blocks of flats shrink to houses, but houses would shrink to rubble.
SCALES = {"outlines": (0.75, 1.7), "points": (0.75, 1.5)}
USUAL_SCALES = 0.68, 1.2
UNDERLAYS = 3


class Cut(NamedTuple):
    rgb: Floats
    cover: Cells
    features: Floats

    def under(self, top: "Cut", cells: NDArray[np.bool_]) -> "Cut":
        """Return it with these cells taken from another cut."""
        inside = cells[..., None]
        return Cut(
            self.rgb + feathered(cells)[..., None] * (top.rgb - self.rgb),
            np.where(inside, top.cover, self.cover),
            np.where(inside, top.features, self.features),
        )


def interest(scene: TaughtScene) -> Cells:
    """Favour rubble, roofs, rough ground such as surf, rock and cars, and past mistakes."""
    green = scene.rgb[..., 1].astype(np.int16)
    roughness = cell_means(np.abs(green - np.roll(green, 2, axis=1)))
    rough_ground = scene.cover[..., GROUND] * np.clip(roughness / 35, 0, 1) ** 2
    shown = scene.cover @ np.array([0.07, 1, 5, 0.15])
    return np.asarray(shown + 0.8 * rough_ground + 20 * scene.mistaken, np.float32)


def heaps(scene: TaughtScene) -> Cells:
    """The heart of a heap makes the best donor."""
    return np.asarray(np.maximum(ndimage.uniform_filter(scene.cover[..., RUBBLE], 3) - 0.4, 0))


def roofs(scene: TaughtScene) -> Cells:
    return scene.cover[..., BUILDING] ** 3


class Spots:
    """Cells to centre windows on, drawn by each ground's share and each cell's worth."""

    def __init__(
        self,
        scenes: Sequence[TaughtScene],
        worth: Callable[[TaughtScene], Cells],
        share: Callable[[TrainingArea, float], float] = lambda ground, total: ground.share,
    ) -> None:
        self.scenes = scenes
        self.running = [worth(scene).cumsum(dtype=float) for scene in scenes]
        self.names = np.array([scene.ground.name for scene in scenes])
        sums = np.array([running[-1] for running in self.running])
        totals = np.array([sums[self.names == name].sum() for name in self.names])
        shares = [share(scene.ground, total) for scene, total in zip(scenes, totals, strict=True)]
        self.chances = sums / (totals + 1e-9) * shares

    def draw(self, rng: Generator, ground: TrainingArea | None = None) -> tuple[TaughtScene, Place]:
        """Return a scene, of that ground if one is given, and a spot in it."""
        chances = self.chances * (self.names == ground.name if ground else 1)
        index = rng.choice(len(self.scenes), p=chances / chances.sum())
        scene = self.scenes[index]
        running = self.running[index]
        cell = np.searchsorted(running, rng.random() * running[-1])
        return scene, (np.array(np.unravel_index(cell, scene.cover.shape[:2])) + 0.5) * CELL_PX


def whole_cut(spots: Spots, rng: Generator) -> Cut:
    """Cut a window, and fill its gaps from further ones.

    Some ground is stitched from small chips. Left empty, their edges would come to mean damage.
    """
    scene, spot = spots.draw(rng)
    top = cut_at(scene, spot, rng.uniform(40, 184, 2), rng)
    for layer in range(UNDERLAYS):
        known = np.asarray(top.features.any(-1))  # the teacher describes all that has pixels
        if known.mean() > 0.88:
            break
        gap = rng.permutation(np.argwhere(~known))[0]
        more = spots.draw(rng, scene.ground if layer < UNDERLAYS - 1 else None)
        top = cut_at(*more, (gap + 0.5) * CELL_PX, rng).under(top, known)
    return top


def cut_at(scene: TaughtScene, spot: Place, at: Place, rng: Generator) -> Cut:
    """Cut a turned, mirrored and scaled window that shows the scene's spot at pixel `at`."""
    scales = SCALES.get(scene.ground.survey, USUAL_SCALES)
    if rng.random() < 0.25:  # pixel for pixel, as sharp as images are when mapped
        angle = int(rng.integers(4)) * np.pi / 2
        scale = 1.0
    else:
        angle = rng.uniform(0, 2 * np.pi)
        scale = np.exp(rng.uniform(*np.log(scales)))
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
    nearest = cells.round().astype(int)
    last = np.array(scene.cover.shape[:2])[:, None, None] - 1
    inside = ((nearest >= 0) & (nearest <= last)).all(0)
    features = scene.features[*nearest.clip(0, last)].astype(np.float32) * inside[..., None]
    return Cut(np.asarray(image) * np.float32(1 / 255), cover, features)

"""Targets for a cover map: the labels' claims, completed by the starting model's own answer.

A list of ruins does not prove the rest intact. So where the labels claim nothing, and wherever the
starting model sees cloud, its answer is the target. Near a ruin, only its rubble is believed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from geodamage.classes import BUILDING, COVER, LIKELY_FROM, RUBBLE, WINDOW_CELLS
from geodamage.damage.calibration import site_chances
from geodamage.imagery.reader import Pixels
from geodamage.inference.cover_raster import CoverMap, cover_map_of
from geodamage.models.card import Calibration
from geodamage.models.runtime import Encoder
from geodamage.training.augment import Augmentation, veil
from geodamage.training.class_folders import load_image
from geodamage.training.cover_windows import load_claims
from geodamage.training.fit import resting_target
from geodamage.training.samples import Cells, Sample, random_tiles, tile_classes

WHOLE = np.ones((1, WINDOW_CELLS, WINDOW_CELLS), np.float32)
SPILL_CELLS = 2  # rubble may lie this far outside a fallen building's outline


@dataclass(frozen=True)
class CoverWindow:
    """A window on disk, with its claims on ground that can be seen, and the target they give."""

    path: Path
    claims: Cells
    target: Cells  # (28, 28, 4); a cell's sum is its weight
    unlabelled_rubble: NDArray[np.bool_]  # what the starting model calls likely, and no label names

    @property
    def rgb(self) -> NDArray[np.uint8]:
        """Its pixels. They are read as they are needed, so a dataset can outgrow memory."""
        return np.asarray(load_image(self.path)[0])


def read_window(path: Path, encode: Encoder, calibration: Calibration) -> CoverWindow:
    """Read a cover window, and complete its claims with an encoder's answer."""
    rgb = np.asarray(load_image(path)[0])
    answer = cover_answer(rgb, encode)
    mapped = as_cover_map(rgb, answer)
    # Surveys grade buildings that this image has under cloud, which must stay unseen.
    claims = load_claims(path)
    claims *= mapped.seen[..., None]
    unlabelled_rubble = (site_chances(mapped, calibration) >= LIKELY_FROM) & ~claims.any(-1)
    return CoverWindow(path, claims, completed(claims, answer), unlabelled_rubble)


def cover_answer(rgb: NDArray[np.uint8], encode: Encoder) -> Cells:
    """Return an encoder's (28, 28, 4) probabilities for a window."""
    cover = encode([rgb], [WHOLE])[0].cover
    assert cover is not None
    return np.moveaxis(cover, 0, -1)


def as_cover_map(rgb: NDArray[np.uint8], answer: Cells) -> CoverMap:
    """Return a window's probabilities as a map would hold them."""
    nowhere = np.zeros(rgb.shape[:2], bool)
    return cover_map_of(0, 0, Pixels(rgb, ~nowhere, nowhere, nowhere), np.moveaxis(answer, -1, 0))


def completed(claims: Cells, answer: Cells) -> Cells:
    """Return a target that follows the claims, and the model's answer where they are silent."""
    standing, fallen, not_rubble = np.moveaxis(claims, -1, 0)
    building, rubble = np.eye(len(COVER), dtype=np.float32)[[BUILDING, RUBBLE]]
    otherwise = (answer + 1e-6) * (1 - rubble)
    otherwise /= otherwise.sum(-1, keepdims=True)
    # A model that missed a ruin has missed its spill too, so there only its rubble is believed.
    spill = ndimage.maximum_filter(fallen, 2 * SPILL_CELLS + 1)
    silent = (1 - claims.sum(-1)).clip(min=0) * (1 - spill * (1 - answer[..., RUBBLE]))
    parts = (standing, building), (fallen, rubble), (not_rubble, otherwise), (silent, answer)
    return np.asarray(sum(share[..., None] * cover for share, cover in parts), np.float32)


def draw_sample(windows: Sequence[CoverWindow], augment: Augmentation, rng: Generator) -> Sample:
    """Draw a window, moved with its target. As in a recipe, its tiles are graded by that target."""
    window = windows[int(rng.integers(len(windows)))]
    layers = map(Image.fromarray, np.moveaxis(window.target, -1, 0))
    picture, *moved = augment.moved([Image.fromarray(window.rgb), *layers], rng)
    rgb = np.asarray(augment.recoloured(picture, rng), np.float32)
    rgb /= 255
    # Drawn cloud keeps a model from forgetting it on a clear scene.
    rgb, cover = veil(rgb, np.dstack([np.asarray(layer) for layer in moved]), rng)
    masks = random_tiles(cover, rng)
    pixels = (rgb.clip(0, 1) * 255).round().astype(np.uint8)
    return Sample(pixels, masks, tile_classes(masks, cover), resting_target(cover))

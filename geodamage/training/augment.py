"""Augmentation: the papers' own for class folders, and drawn cloud and shadow for cover maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageEnhance
from pydantic import Field, NonNegativeFloat

from geodamage.classes import UNSEEN, WINDOW_PX
from geodamage.grid import cell_means
from geodamage.training.samples import Cells, Floats, half_plane

# Shares of the ground's light: with less than the first it is unseen, and from the second it must
# be read. Real shadows keep less detail than drawn ones, as they are dimmed before compression.
THROUGH_CLOUD = (0.15, 0.27)
THROUGH_SHADOW = (0.33, 0.45)

Share = Annotated[float, Field(ge=0, le=1)]


def enlarge(field: NDArray[np.floating], size: int = WINDOW_PX) -> Floats:
    return np.asarray(
        Image.fromarray(field.astype(np.float32)).resize((size, size), Image.Resampling.BICUBIC)
    )


def billows(rng: Generator, scales: tuple[int, ...] = (2, 4, 9, 20)) -> Floats:
    """Return a smooth random field over the window, of spread about 1."""
    octaves = [enlarge(rng.normal(size=(n, n)), 56) * (scales[0] / n) for n in scales]
    return enlarge(np.sum(octaves, 0))


def veil(rgb: Floats, cover: Cells, rng: Generator) -> tuple[Floats, Cells]:
    """Add haze, cloud, cloud shadow or a collar. What it hides becomes unseen in the target."""
    kind = rng.random()
    unseen_below, read_from = THROUGH_CLOUD
    if kind < 0.12:  # haze that levelling has left, which must still be read
        passing = np.clip(rng.uniform(0.45, 0.9) + 0.12 * billows(rng), 0.3, 1)
        colour = rng.uniform(0.6, 1) + rng.normal(0, 0.02, 3)
    elif kind < 0.17:  # cloud, which levelling can leave grey and lumpy
        passing = np.clip(rng.uniform(-0.2, 0.6) + 0.45 * billows(rng), 0, 1)
        colour = rng.uniform(0.5, 1.05) + rng.normal(0, 0.015, 3)
        colour = colour + rng.uniform(0, 0.08) * billows(rng)[..., None]
    elif kind < 0.25:  # its shadow
        unseen_below, read_from = THROUGH_SHADOW
        passing = np.clip(rng.uniform(-0.8, 0.6) + 0.8 * billows(rng), rng.uniform(0.03, 0.65), 1)
        colour = rng.uniform(0, 0.07) + rng.uniform(0, 0.03, 3)
    elif kind < 0.27:
        passing = half_plane(rng, WINDOW_PX).astype(np.float32)
        colour = np.full(3, rng.choice([0, 0, 1]))
    else:
        return rgb, cover
    left = cell_means(passing)[..., None]
    unseen = np.eye(4, dtype=np.float32)[UNSEEN]
    cover = np.where(left < unseen_below, unseen, cover * (left > read_from)).astype(np.float32)
    passing = passing[..., None]
    return (rgb.clip(0, 1) * passing + colour.astype(np.float32) * (1 - passing)), cover


@dataclass(frozen=True)
class Augmentation:
    """The [augment] table. Flips and turns are chances, and the rest are largest amounts."""

    flip_horizontal: Share = 0.5
    flip_vertical: Share = 0.5
    quarter_turn: Share = 0.5
    rotation: NonNegativeFloat = 0.0  # degrees
    brightness: Share = 0.2
    contrast: Share = 0.2
    saturation: Share = 0.2
    gaussian_noise: Share = 0.02  # of full scale; half the images get some
    salt_and_pepper: Share = 0.0  # share of pixels; likewise

    def __call__(
        self, window: Image.Image, mask: Image.Image, rng: Generator
    ) -> tuple[Image.Image, Image.Image]:
        window, mask = self.moved([window, mask], rng)
        return self.recoloured(window, rng), mask

    def moved(self, images: Sequence[Image.Image], rng: Generator) -> list[Image.Image]:
        """Flip and turn a window and its masks or targets, all alike."""
        moves = {
            Image.Transpose.FLIP_LEFT_RIGHT: self.flip_horizontal,
            Image.Transpose.FLIP_TOP_BOTTOM: self.flip_vertical,
            Image.Transpose.ROTATE_90: self.quarter_turn,
        }
        for move, chance in moves.items():
            if rng.random() < chance:
                images = [image.transpose(move) for image in images]
        angle = rng.uniform(-self.rotation, self.rotation)
        return [image.rotate(angle, Image.Resampling.BILINEAR) for image in images]

    def recoloured(self, window: Image.Image, rng: Generator) -> Image.Image:
        """Change a window's tones, and add noise."""
        window = ImageEnhance.Brightness(window).enhance(1 + rng.uniform(-1, 1) * self.brightness)
        window = ImageEnhance.Contrast(window).enhance(1 + rng.uniform(-1, 1) * self.contrast)
        window = ImageEnhance.Color(window).enhance(1 + rng.uniform(-1, 1) * self.saturation)

        pixels = np.asarray(window, np.float32)
        if self.gaussian_noise and rng.random() < 0.5:
            pixels += (
                rng.standard_normal(pixels.shape, np.float32)
                * 255
                * rng.uniform(0, self.gaussian_noise)
            )
        if self.salt_and_pepper and rng.random() < 0.5:
            hit = rng.random(pixels.shape[:2]) < rng.uniform(0, self.salt_and_pepper)
            pixels[hit] = 255 * rng.integers(2, size=(hit.sum(), 1))
        return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))

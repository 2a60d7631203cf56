"""The two papers' augmentations, for images in class folders."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance
from pydantic import Field, NonNegativeFloat

Share = Annotated[float, Field(ge=0, le=1)]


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

"""Make a window look as if another sensor took it, in other light and weather."""

import io

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy.spatial.transform import Rotation

from geodamage.classes import BUILDING, CELL_PX, GROUND, WINDOW_PX
from geodamage.training.augment import enlarge
from geodamage.training.samples import Cells, Floats, half_plane


def feathered(cells: NDArray[np.bool_]) -> Floats:
    """Return a square of cells as pixels, from 0 to 1, with soft and rounded edges."""
    smooth = enlarge(cells.astype(np.float32), len(cells) * CELL_PX)
    return np.asarray(np.clip(smooth * 2 - 0.5, 0, 1))


def relight(rgb: Floats, cover: Cells, rng: Generator) -> Floats:
    """Change season, exposure and colour balance. Values run from 0 to 1."""
    if rng.random() < 0.07:  # snow lies on open ground and some roofs, and leaves shadows dark
        lit = np.clip((rgb.mean(-1) - 0.15) * 5, 0, 1)
        under = cover[..., GROUND] + cover[..., BUILDING] * rng.choice([0, 0.8])
        snow = (np.clip(enlarge(under) * 3 - 1.7, 0, 1) * lit)[..., None]
        rgb = rgb + snow * 0.8 * (rng.uniform(0.9, 1.05) - rgb)
    if rng.random() < 0.2:  # leaves brown or green
        green = np.clip(2 * rgb[..., 1:2] - rgb[..., :1] - rgb[..., 2:], 0, 1)
        rgb = rgb + green * np.array([rng.uniform(-0.4, 1.2), 0, 0], np.float32)
    relit: Floats = _tone_curve(rng)[(_recoloured(rgb, rng).clip(0, 1) * 255).astype(np.uint8)]
    return relit


def _recoloured(rgb: Floats, rng: Generator) -> Floats:
    """Change saturation, hue and colour balance. Rubble is of whatever a town is built of."""
    saturation = 0 if rng.random() < 0.1 else rng.uniform(0.5, 1.6)
    hue = rng.normal(0, 0.2) if rng.random() < 0.9 else rng.uniform(-np.pi, np.pi)
    about_grey = Rotation.from_rotvec(np.full(3, hue / 3**0.5)).as_matrix()
    colour = saturation * about_grey + (1 - saturation) / 3
    colour = colour * np.exp(rng.normal(0, 0.05 * min(saturation, 1), 3))
    return np.asarray(rgb @ colour.astype(np.float32))


def _tone_curve(rng: Generator) -> Floats:
    """Return new tones for 0-255, over the range that levelling leaves between places."""
    tones = np.linspace(0, 1, 256) ** np.exp(rng.normal(-0.03, 0.25))
    if rng.random() < 0.2:  # dust and glare wash the bright tones out, and shadows stay black
        bend = rng.uniform(1.5, 4)
        tones = np.tanh(bend * (tones - rng.uniform(0.25, 0.5)))
        tones = (tones - tones[0]) / (tones[-1] - tones[0])
    black = rng.normal(0.0, 0.05)
    white = np.exp(rng.normal(-0.05, 0.11))
    if rng.random() < 0.12:  # dark ground in a bright delivery
        white *= rng.uniform(0.55, 0.85)
    return np.asarray(black + tones * (white - black), np.float32)


def image_edge(rng: Generator) -> NDArray[np.bool_]:
    """Return where a window has pixels. At the edge of an image, that may be a mere corner."""
    valid = np.ones((WINDOW_PX, WINDOW_PX), bool)
    for _ in range(rng.choice(3, p=[0.92, 0.04, 0.04])):
        valid &= half_plane(rng, WINDOW_PX)
    return valid


def resense(rgb: Floats, rng: Generator) -> NDArray[np.uint8]:
    """Add the faults of a sensor and its processing: noise, blur, sharpening and JPEG."""
    if rng.random() < 0.25:
        rgb = rgb + rng.standard_normal((*rgb.shape[:2], 1), np.float32) * rng.uniform(0, 0.025)
    image = Image.fromarray((rgb.clip(0, 1) * 255 + 0.5).astype(np.uint8))
    if rng.random() < 0.4:  # pixels of up to 1.8 m, most of them near 0.9
        coarse = int(WINDOW_PX / rng.triangular(1.1, 1.6, 3.6))
        image = image.resize((coarse, coarse))
    kind = rng.random()
    if kind < 0.1:
        image = image.filter(
            ImageFilter.GaussianBlur(rng.uniform(0.4, 1) * image.width / WINDOW_PX)
        )
    elif kind < 0.45:
        strength = int(rng.integers(40, 180))
        image = image.filter(ImageFilter.UnsharpMask(rng.uniform(0.7, 1.8), strength, 0))
    if rng.random() < 0.3:
        image.save(buffer := io.BytesIO(), "JPEG", quality=int(rng.integers(30, 95)))
        image = Image.open(buffer)
    return np.asarray(image.resize((WINDOW_PX, WINDOW_PX)))

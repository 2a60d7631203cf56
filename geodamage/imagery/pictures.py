"""Small pictures of the ground, kept so that maps can be drawn again without the image."""

import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from geodamage.classes import PIXEL_M
from geodamage.files import atomic_write
from geodamage.geometry import Bounds
from geodamage.imagery.reader import Pixels

When = Literal["after", "before"]
QUALITY = 66


class Picture(NamedTuple):
    """A compressed picture of a rectangle, from after the earthquake or before it."""

    when: When
    bounds: Bounds
    pixel_m: float
    content: bytes  # JPEG or WebP


def picture(when: When, pixels: Pixels, bounds: Bounds, pixel_m: float = PIXEL_M) -> Picture | None:
    """Compress the valid part of some pixels, at pixel_m or as they are if that is coarser."""
    west, _, east, north = bounds
    given_m = (east - west) / pixels.valid.shape[1]
    rows, columns = (np.flatnonzero(pixels.valid.any(axis)) for axis in (1, 0))
    if not len(rows):
        return None
    top = int(rows[0])
    bottom = int(rows[-1]) + 1
    left = int(columns[0])
    right = int(columns[-1]) + 1
    cut = np.s_[top:bottom, left:right]
    content = _compressed(pixels.rgb[cut], pixels.valid[cut], scale=min(1, given_m / pixel_m))
    cut_west = west + left * given_m
    cut_east = west + right * given_m
    cut_north = north - top * given_m
    cut_south = north - bottom * given_m
    return Picture(when, (cut_west, cut_south, cut_east, cut_north), max(given_m, pixel_m), content)


def _compressed(rgb: NDArray[np.uint8], valid: NDArray[np.bool_], scale: float) -> bytes:
    """JPEG is far quicker to write than WebP, but cannot leave gaps transparent."""
    image = Image.fromarray(rgb)
    file = io.BytesIO()
    options: dict[str, Any] = {"format": "JPEG", "optimize": True}
    if not valid.all():
        image.putalpha(Image.fromarray(valid.view(np.uint8) * 255))
        options = {"format": "WEBP", "method": 0}
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    image.resize(size, Image.Resampling.BOX, reducing_gap=1).save(file, quality=QUALITY, **options)
    return file.getvalue()


def save_pictures(pictures: Sequence[Picture], path: Path) -> None:
    """Write the pictures as one zip archive, with an index of their places."""
    with atomic_write(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr("index.json", json.dumps([item[:3] for item in pictures]))
        for number, item in enumerate(pictures):
            archive.writestr(str(number), item.content)


def load_pictures(path: Path) -> list[Picture]:
    """Return the pictures, or none for a GeoPackage that was handed over by itself."""
    if not path.exists():
        return []
    with zipfile.ZipFile(path) as archive:
        index = json.loads(archive.read("index.json"))
        return [
            Picture(when, tuple(bounds), size, archive.read(str(n)))
            for n, (when, bounds, size) in enumerate(index)
        ]

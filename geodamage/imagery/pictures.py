"""Small pictures of the ground, kept so that maps can be drawn again without the image."""

import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from geodamage.classes import PIXEL_M
from geodamage.files import replacing
from geodamage.imagery.raster import Bounds
from geodamage.imagery.reader import Pixels

QUALITY = 66


class Picture(NamedTuple):
    when: Literal["after", "before"]
    bounds: Bounds
    pixel_m: float
    content: bytes  # JPEG or WebP


def picture(
    when: Literal["after", "before"], pixels: Pixels, bounds: Bounds, pixel_m: float = PIXEL_M
) -> Picture | None:
    """Compress the valid part of some pixels, at pixel_m or as they are if that is coarser."""
    west, _, east, north = bounds
    given_m = (east - west) / pixels.valid.shape[1]
    rows, columns = (np.flatnonzero(pixels.valid.any(axis)) for axis in (1, 0))
    if not len(rows):
        return None
    top, bottom, left, right = (
        int(rows[0]),
        int(rows[-1]) + 1,
        int(columns[0]),
        int(columns[-1]) + 1,
    )
    image, valid = (
        Image.fromarray(pixels.rgb[top:bottom, left:right]),
        pixels.valid[top:bottom, left:right],
    )
    if not valid.all():
        image.putalpha(Image.fromarray(valid.view(np.uint8) * 255))
    scale = min(1, given_m / pixel_m)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    # JPEG is far quicker to write, but cannot leave gaps transparent.
    options: dict[str, Any] = (
        {"format": "JPEG", "optimize": True} if valid.all() else {"format": "WEBP", "method": 0}
    )
    image.resize(size, Image.Resampling.BOX, reducing_gap=1).save(
        file := io.BytesIO(), quality=QUALITY, **options
    )
    cropped = (
        west + left * given_m,
        north - bottom * given_m,
        west + right * given_m,
        north - top * given_m,
    )
    return Picture(when, cropped, max(given_m, pixel_m), file.getvalue())


def save_pictures(pictures: Sequence[Picture], path: Path) -> None:
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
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

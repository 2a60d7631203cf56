"""An organisation's logo, made small enough to travel in the GeoPackage."""

import base64
import io
from pathlib import Path

from PIL import Image, ImageOps

from geodamage.errors import InputError

LARGEST_PX = (600, 200)  # 17 mm tall at 300 dpi
FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP")


def read_logo(path: str | Path) -> str:
    """Return a picture as a PNG, in base64."""
    if not Path(path).is_file():
        raise InputError(f"--logo {Path(path).name}: no such file. Check the path.")
    try:
        with Image.open(path, formats=FORMATS) as picture:
            logo = ImageOps.exif_transpose(picture).convert("RGBA")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(
            f"--logo {Path(path).name}: cannot be read as a picture. Save it as a PNG or JPEG."
        ) from error
    logo.thumbnail(LARGEST_PX)
    logo.save(png := io.BytesIO(), "PNG")
    return base64.b64encode(png.getvalue()).decode()

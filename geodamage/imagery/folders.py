"""What a user names as one image: a file, a URL, or a folder of tiles."""

from collections.abc import Sequence
from pathlib import Path

from geodamage.errors import InputError
from geodamage.imagery.web_tiles import pyramid_of
from geodamage.urls import file_name, is_remote

MOST_NAMES = 3
RASTERS = (".tif", ".tiff", ".jp2", ".img", ".ntf", ".mbtiles")
PICTURES = (".jpg", ".jpeg", ".png")  # tiles only if placed: deliveries hold previews too
PLACINGS = (".jgw", ".pgw", ".jpgw", ".pngw", ".wld")


def image_name(image: str | Path) -> str:
    """Return the name by which the outputs know an image."""
    return file_name(str(image)).strip(".") or Path(image).resolve().name


def in_short(names: Sequence[str]) -> str:
    """List some names, of which there can be hundreds.

    >>> in_short(["a.tif", "b.tif"]), in_short("abcdefg")
    ('a.tif, b.tif', 'a, b, c and 4 more')
    """
    if len(names) <= MOST_NAMES + 1:
        return ", ".join(names)
    return f"{', '.join(names[:MOST_NAMES])} and {len(names) - MOST_NAMES:,} more"


def image_files(image: str | Path) -> list[str]:
    """Return an image's files by their whole paths, as workers have their own current folder."""
    if is_remote(str(image)):
        return [str(image)]
    path = Path(image)
    if not path.exists():
        raise InputError(f"{image}: no such file. Check the path.")
    if not (path.is_dir() or path.is_file()):  # a pipe would be waited on for ever
        raise InputError(f"{image}: is a pipe or a device. Save the image to a file first.")
    files = _images_under(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{image}: holds no image file. Give a folder of GeoTIFFs, or the files.")
    return [str(file.resolve()) for file in files]


def _images_under(folder: Path) -> list[Path]:
    """Return the placed files under a folder, or else its z/x/y folders of web tiles."""
    paths = sorted(folder.rglob("[!.]*"))
    pyramids = filter(None, map(pyramid_of, paths))
    return list(filter(_is_tile, paths)) or list(dict.fromkeys(pyramids))


def _is_tile(path: Path) -> bool:
    if path.suffix.lower() in PICTURES:
        endings = [*PLACINGS, *map(str.upper, PLACINGS)]
        if not pyramid_of(path):  # gdal2tiles leaves these beside web tiles, with no place in them
            endings.append(f"{path.suffix}.aux.xml")
        return any(path.with_suffix(ending).exists() for ending in endings)
    return path.suffix.lower() in RASTERS and path.is_file()

"""From the images that a user names to sources. An image is a file, a URL or a folder.

GDAL ignores a .prj beside a world file, so it is read here.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import shapely
from rasterio import DatasetReader

from geodamage.errors import InputError
from geodamage.imagery.dates import day_of, named_time, tagged_time
from geodamage.imagery.headers import (
    Header,
    StacAsset,
    check_placed,
    kind_of,
    lone_band,
    own_crs,
    stac_assets,
)
from geodamage.imagery.products import pictures_among
from geodamage.imagery.read_errors import explained, with_retries
from geodamage.imagery.sources import Source, as_stored
from geodamage.imagery.web_tiles import folder_sources, mbtiles_sources, pyramid_of
from geodamage.limits import SMALL_FILE_PX, SMALL_FILES
from geodamage.notes import note, short_list
from geodamage.urls import file_name, is_remote

RASTERS = (".tif", ".tiff", ".jp2", ".img", ".ntf", ".mbtiles")
PICTURES = (".jpg", ".jpeg", ".png")  # tiles only if placed: deliveries hold previews too
PLACINGS = (".jgw", ".pgw", ".jpgw", ".pngw", ".wld")


def find_sources(
    images: Sequence[str | Path], dates: Sequence[str], bands: Sequence[int] | None
) -> list[Header]:
    """Return the pictures in some images, in their order. `dates` counts if it has one for each."""
    found = []
    small = 0
    assets_in = cache(stac_assets)
    for position, image in enumerate(images):
        headers = []
        for header in _headers_in(image, position, assets_in):
            headers.append(header)
            small += bool(header.frame and header.frame.area < SMALL_FILE_PX * header.pixel**2)
            if small > SMALL_FILES:
                raise InputError(
                    f"{image_name(image)}: over {SMALL_FILES:,} small image files would take long "
                    "to open. Join them into one mosaic with gdalbuildvrt, and give that."
                )
        said = dates[position] if len(dates) == len(images) else ""
        # One date cannot speak for a folder whose files state several.
        if said and len({day_of(header.taken) for header in headers} - {None}) <= 1:
            headers = [replace(header, taken=said, dated_by_user=True) for header in headers]
        found += headers
    return pictures_among(found, bands) if found else []


def image_name(image: str | Path) -> str:
    """Return the name by which the outputs know an image."""
    return file_name(str(image)).strip(".") or Path(image).resolve().name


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


def _headers_in(
    image: str | Path, position: int, assets_in: Callable[[Path], dict[str, StacAsset]]
) -> Iterator[Header]:
    """Yield the header of each file, dated by its tags, or else a STAC item, or else its name."""
    root = Path(image).resolve()
    for path in image_files(image):
        local = not is_remote(path)
        if local and Path(path).is_dir():
            headers = [Header(one, position, "EPSG:3857") for one in folder_sources(Path(path))]
        else:
            with explained(path):
                headers = with_retries(path, _read_headers, path, position)
        asset = assets_in(Path(path).parent).get(file_name(path)) if local else None
        # Folders above the one that was named are the user's own, and often dated by the event.
        inner_folders = [one.name for one in Path(path).parents if root in one.parents]
        named = next(filter(None, map(named_time, [file_name(path), *inner_folders])), "")
        taken, bands = asset or StacAsset()
        for header in headers:
            yield replace(header, taken=header.taken or taken or named, bands=bands)


def _read_headers(path: str, position: int) -> list[Header]:
    source = Source.of(path)
    with as_stored(source) as dataset:
        check_placed(path, dataset)
        _note_missing(path, dataset)
        header = Header(source, position, own_crs(path, dataset), tagged_time(dataset))
        if dataset.driver == "MBTiles" and not is_remote(path):
            return [replace(header, source=one) for one in mbtiles_sources(path, dataset)]
        described = replace(
            header,
            kind=kind_of(path, dataset),
            frame=None if dataset.transform.is_identity else shapely.box(*dataset.bounds),
            pixel=abs(dataset.transform.determinant) ** 0.5,
            dtype=dataset.dtypes[0],
            band=lone_band(path, dataset),
        )
    return [described]


def _note_missing(path: str, dataset: DatasetReader) -> None:
    """Name the files that a mosaic lacks. The rest of it is still worth mapping."""
    local = [Path(file) for file in dataset.files if not file.startswith("/vsi")]
    if missing := [file.name for file in local if file.is_absolute() and not file.exists()]:
        note(file_name(path), f"cannot find {short_list(missing)}. That ground counts as not seen.")

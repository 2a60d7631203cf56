"""From the images that a user names to sources, by their names and headers alone.

An image is a file, a URL or a folder of tiles. Three files of one band each are stacked.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from xml.sax.saxutils import escape

from pyproj import CRS
from pyproj.exceptions import CRSError
from rasterio import DatasetReader
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import ColorInterp, MaskFlags

from geodamage.errors import InputError
from geodamage.imagery.bands import COLOURS, LETTERS, band_colours, colour_in, picture_bands
from geodamage.imagery.dates import tagged_time
from geodamage.imagery.read_errors import explained, with_retries
from geodamage.imagery.sources import Source, as_stored
from geodamage.imagery.web_tiles import folder_sources, mbtiles_sources, pyramid_of
from geodamage.notes import note, short_list
from geodamage.urls import file_name, is_remote

RASTERS = (".tif", ".tiff", ".jp2", ".img", ".ntf", ".mbtiles")
PICTURES = (".jpg", ".jpeg", ".png")  # tiles only if placed: deliveries hold previews too
PLACINGS = (".jgw", ".pgw", ".jpgw", ".pngw", ".wld")

STACK = """<VRTDataset rasterXSize="{width}" rasterYSize="{height}">
  <GeoTransform>{transform}</GeoTransform>{bands}{mask}
</VRTDataset>"""
BAND = """<VRTRasterBand dataType="{type}">{about}<SimpleSource>
  <SourceFilename>{path}</SourceFilename><SourceBand>{band}</SourceBand>
</SimpleSource></VRTRasterBand>"""

FRAME_POINTS = 5  # a scene's corners and centre, which only say roughly where it is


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


@dataclass(frozen=True)
class Band:
    """What a file of one band says of itself."""

    grid: tuple[object, ...]
    colour: str | None
    sure: bool  # of that colour, which a word amid its file's name is not


@dataclass(frozen=True)
class Header:
    """A source that the user named, and what its header says."""

    source: Source
    position: int  # its image's place among those that were named
    crs: object
    acquired: str  # the user's date for it, or else the file's own, or ""
    band: Band | None = None


def lone_band(path: str, dataset: DatasetReader) -> Band | None:
    """Describe a file if it could be one band of a picture."""
    if picture_bands(dataset) != [1] or dataset.colorinterp[0] == ColorInterp.palette:
        return None
    grid = dataset.shape, tuple(dataset.transform), str(dataset.crs)
    if stated := band_colours(dataset)[0]:
        return Band(grid, stated, sure=True)
    words = re.findall(r"[a-z]+\d*", PurePath(file_name(path)).stem.lower())
    named = [word for word in words if colour_in(word)]
    if not named:
        return Band(grid, None, sure=False)
    return Band(grid, colour_in(named[-1]), named[-1] == words[-1] and named[-1] not in LETTERS)


def with_stacks(found: Sequence[Header], as_grey: bool) -> list[Header]:
    """Put a stack in the place of each three files that are red, green and blue on one grid.

    Any other lone band must be a grey picture, unless `as_grey` says that it is to pass for one.
    """
    groups: dict[object, list[Header]] = defaultdict(list)
    for number, header in enumerate(found):
        groups[(header.band.grid, header.acquired) if header.band else number].append(header)
    sources = [header for group in groups.values() for header in _stacked(group, as_grey)]
    return sorted(sources, key=lambda header: header.position)


def _stacked(group: list[Header], as_grey: bool) -> list[Header]:
    by_colour = [[one for one in group if one.band and one.band.colour == c] for c in COLOURS]
    if len(set(map(len, by_colour))) == 1 and by_colour[0]:  # infrared and the like are left out
        stacks = []
        for files in zip(*by_colour, strict=True):
            paths = tuple(header.source.path for header in files)
            with explained(paths[0]):
                source = Source(paths, with_retries(paths[0], _description, paths))
            stacks.append(replace(min(files, key=lambda header: header.position), source=source))
        return stacks
    names = short_list([file_name(header.source.path) for header in group])
    if not as_grey and any(header.band and header.band.sure for header in group):
        raise InputError(
            f"{names}: one band a file, and not one each of red, green and blue on one grid. Give "
            "those three together."
        )
    if not as_grey and len(group) >= len(COLOURS):
        raise InputError(
            f"{names}: one band a file, and nothing says which are red, green and blue. End their "
            "names in _red, _green and _blue or, if each is a grey scene, give --bands 1,1,1."
        )
    return group


def _description(paths: Sequence[str]) -> str:
    """Return the VRT of three files. The last one's mask serves for all."""
    bands = []
    mask = ""
    for path, colour in zip(paths, COLOURS, strict=True):
        with as_stored(Source.of(path)) as dataset:
            about = f"<ColorInterp>{colour}</ColorInterp>"
            if dataset.nodata is not None:
                about += f"<NoDataValue>{dataset.nodata!r}</NoDataValue>"
            kind = typename_fwd[dtype_rev[dataset.dtypes[0]]]
            address = escape(dataset.files[0])
            bands.append(BAND.format(type=kind, about=about, path=address, band=1))
            if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
                own = BAND.format(type="Byte", about="", path=address, band="mask,1")
                mask = f"<MaskBand>{own}</MaskBand>"
            (height, width) = dataset.shape
            grid = ",".join(map(repr, dataset.transform.to_gdal()))
    return STACK.format(width=width, height=height, transform=grid, bands="".join(bands), mask=mask)


def find_sources(images: Sequence[str | Path], dates: Sequence[str], as_grey: bool) -> list[Header]:
    """Return the sources of some images in their order. `dates` counts if it has one for each."""
    found = []
    for position, image in enumerate(images):
        said = dates[position] if len(dates) == len(images) else ""
        for path in image_files(image):
            if not is_remote(path) and Path(path).is_dir():
                tiles = folder_sources(Path(path))
                found += [Header(source, position, "EPSG:3857", said) for source in tiles]
            else:
                with explained(path):
                    found += with_retries(path, _sources_in, path, position, said)
    return with_stacks(found, as_grey)


def own_crs(path: str, dataset: DatasetReader) -> object:
    """Return a file's CRS, or None. For most formats, GDAL ignores a .prj beside a world file."""
    stated = dataset.crs or dataset.gcps[1]
    if not stated and (prj := prj_beside(path)):
        with suppress(CRSError):
            return CRS(prj.read_text("utf-8-sig", "replace").strip())
    return stated


def prj_beside(path: str) -> Path | None:
    """Return the .prj file that goes with an image, if there is one."""
    endings = [] if is_remote(path) else [".prj", ".PRJ", f"{Path(path).suffix}.prj"]
    return next(filter(Path.is_file, map(Path(path).with_suffix, endings)), None)


def _sources_in(path: str, position: int, said: str) -> list[Header]:
    sources = [Source.of(path)]
    with as_stored(sources[0]) as dataset:
        _check_kind(path, dataset)
        _note_missing(path, dataset)
        if dataset.driver == "MBTiles" and not is_remote(path):
            sources = mbtiles_sources(path, dataset)
        crs = own_crs(path, dataset)
        day = tagged_time(dataset)
        band = lone_band(path, dataset)
    return [Header(source, position, crs, said or day, band) for source in sources]


def _note_missing(path: str, dataset: DatasetReader) -> None:
    """Name the files that a mosaic lacks. The rest of it is still worth mapping."""
    local = [Path(file) for file in dataset.files if not file.startswith("/vsi")]
    if missing := [file.name for file in local if file.is_absolute() and not file.exists()]:
        note(file_name(path), f"cannot find {short_list(missing)}. That ground counts as not seen.")


def _check_kind(path: str, dataset: DatasetReader) -> None:
    """Refuse what is not one optical picture, laid on the ground."""
    name = file_name(path)
    points = len(dataset.gcps[0])
    if not dataset.count:
        raise InputError(
            f"{name}: holds {len(dataset.subdatasets)} rasters. Export the image as a GeoTIFF."
        )
    if "complex" in dataset.dtypes[0] or "sar_" in dataset.colorinterp[0].name:
        raise InputError(f"{name}: is radar. Give an optical image.")
    if not dataset.transform.is_identity or points > FRAME_POINTS:
        return
    if dataset.tags(ns="RPC"):
        raise InputError(
            f"{name}: is a raw scene with only a camera model (RPCs), and needs orthorectifying. "
            "Order the ortho product, or run gdalwarp -rpc -to RPC_DEM=dem.tif."
        )
    if not points:
        lacks = "no place" if own_crs(path, dataset) else "no CRS and no place"
        cure = "Download it with" if is_remote(path) else "Keep beside it"
        raise InputError(
            f"{name}: has {lacks} on the ground. {cure} its world file, or georeference it in QGIS."
        )

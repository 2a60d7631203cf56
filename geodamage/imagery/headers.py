"""From the images that a user names to sources, by their headers alone."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pyproj import CRS
from pyproj.exceptions import CRSError
from rasterio import DatasetReader

from geodamage.errors import InputError
from geodamage.imagery.dates import stated_date
from geodamage.imagery.failures import explained, patiently
from geodamage.imagery.folders import image_files, in_short
from geodamage.imagery.source import Source, as_stored
from geodamage.imagery.stacks import Named, lone_band, with_stacks
from geodamage.imagery.web_tiles import folder_sources, mbtiles_sources
from geodamage.notes import note
from geodamage.urls import file_name, is_remote

FRAME_POINTS = 5  # a scene's corners and centre, which only say roughly where it is


def find_sources(images: Sequence[str | Path], dates: Sequence[str], as_grey: bool) -> list[Named]:
    """Return the sources of some images in their order. `dates` counts if it has one for each."""
    found = []
    for given, image in enumerate(images):
        said = dates[given] if len(dates) == len(images) else ""
        for path in image_files(image):
            if not is_remote(path) and Path(path).is_dir():
                tiles = folder_sources(Path(path))
                found += [Named(source, given, "EPSG:3857", "", said) for source in tiles]
            else:
                with explained(path):
                    found += patiently(path, _sources_in, path, given, said)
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


def _sources_in(path: str, given: int, said: str) -> list[Named]:
    sources = [Source.of(path)]
    with as_stored(sources[0]) as dataset:
        _check_kind(path, dataset)
        _note_missing(path, dataset)
        if dataset.driver == "MBTiles" and not is_remote(path):
            sources = mbtiles_sources(path, dataset)
        crs, day, band = own_crs(path, dataset), stated_date(dataset), lone_band(path, dataset)
    return [Named(source, given, crs, day, said or day, band) for source in sources]


def _note_missing(path: str, dataset: DatasetReader) -> None:
    """Name the files that a mosaic lacks. The rest of it is still worth mapping."""
    local = [Path(file) for file in dataset.files if not file.startswith("/vsi")]
    if missing := [file.name for file in local if file.is_absolute() and not file.exists()]:
        note(file_name(path), f"cannot find {in_short(missing)}. That ground counts as not seen.")


def _check_kind(path: str, dataset: DatasetReader) -> None:
    """Refuse what is not one optical picture, laid on the ground."""
    name, points = file_name(path), len(dataset.gcps[0])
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

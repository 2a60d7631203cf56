"""Opening imagery: check each file, and settle its place, bands and collar."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import DatasetReader
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError
from rasterio.windows import Window

from geodamage.errors import InputError
from geodamage.imagery.collars import outline_and_collar
from geodamage.imagery.dates import stated_date
from geodamage.imagery.deliveries import Sample, deliveries
from geodamage.imagery.detail import is_spoilt
from geodamage.imagery.folders import image_files, image_name
from geodamage.imagery.gaps import black_or_white, read_shown
from geodamage.imagery.identity import signature
from geodamage.imagery.raster import Scene, opened
from geodamage.imagery.reader import Imagery
from geodamage.imagery.retry import patiently
from geodamage.layers.crs import metric_crs, stated_crs
from geodamage.limits import AREA_KM2, COARSEST_PIXEL_M
from geodamage.urls import file_name, is_remote

COLOURS = ("red", "green", "blue")


def open_imagery(
    paths: Sequence[str | Path],
    bands: Sequence[int] | None = None,
    assume_crs: str | None = None,
    crs: str | None = None,
    whole: bool = False,
    dates: Sequence[str] = (),
) -> Imagery:
    """Open images, each a file or a folder of tiles, under crs or else one that suits the first.

    With whole, a scene too large to map whole is refused before any pixel is read. Images that
    `dates` or their own metadata put on different days are never joined into one delivery.
    """
    samples: dict[Scene, Sample] = {}
    days = {}
    for given, image in enumerate(paths):
        said = dates[given] if len(dates) == len(paths) else ""
        for path in image_files(image):
            try:
                opening = path, bands, assume_crs, crs, whole
                scene, sample, crs = patiently(path, _open_scene, *opening)
            except RasterioError as error:
                cure = "Check the address and the server" if is_remote(path) else "Copy it again"
                raise InputError(
                    f"{file_name(path)}: cannot be read as an image. {cure}, or give a GeoTIFF."
                ) from error
            scene = replace(scene, name=image_name(image), given=given)
            samples[scene], days[scene] = sample, said or scene.acquired
    if crs is None or not samples:
        raise InputError("No image was given. Name at least one.")
    return Imagery(deliveries(samples, days, crs), crs)


def is_placed(path: str) -> bool:
    with suppress(RasterioError), opened(path) as source:
        return bool(source.crs)
    return False


def check_area(name: str, area_m2: float) -> None:
    if area_m2 > AREA_KM2 * 1e6:
        raise InputError(
            f"{name}: covers {area_m2 / 1e6:,.0f} km², and one run takes {AREA_KM2:,}. Map it in "
            "parts with --bbox."
        )


def _open_scene(
    path: str, bands: Sequence[int] | None, assume_crs: str | None, crs: str | None, whole: bool
) -> tuple[Scene, Sample, str]:
    name = file_name(path)
    with opened(path) as source:
        if source.transform.is_identity:
            raise InputError(
                f"{name}: has no CRS and no place on the ground. Keep its world file beside it, "
                "or georeference it in QGIS."
            )
        own_crs = stated_crs(name, source.crs, assume_crs, source.bounds)

        def placed(shape: shapely.Geometry) -> gpd.GeoSeries:
            dense = shapely.segmentize(shape, max(source.shape) / 16)
            return gpd.GeoSeries([dense], crs=own_crs).affine_transform(
                source.transform.to_shapely()
            )

        frame = shapely.box(0, 0, source.width, source.height)
        x, y = source.width // 2, source.height // 2
        centre = shapely.box(x, y, x + 1, y + 1)
        crs = crs or metric_crs(name, placed(centre))
        pixel_m = placed(centre).to_crs(crs).area.iloc[0] ** 0.5
        if not pixel_m <= COARSEST_PIXEL_M:
            raise InputError(
                f"{name}: its {pixel_m:,.1f} m pixels are too coarse to show buildings. "
                "Use imagery of 1.5 m or finer."
            )
        if whole:
            check_area(name, source.width * source.height * pixel_m**2)
        chosen = _colour_bands(name, source, bands)
        sample = _sample(name, source, chosen, pixel_m)
        outline, collar = (
            shape if shape.is_empty else shapely.make_valid(placed(shape).to_crs(crs).iloc[0])
            for shape in outline_and_collar(source, chosen, pixel_m) or (frame, shapely.Polygon())
        )
        scene = Scene(
            path=path,
            crs=own_crs,
            bands=chosen,
            dtype=source.dtypes[0],
            stretch=None,  # set once the rest of its delivery is known
            pixel_m=float(pixel_m),
            spoilt=is_spoilt(source, chosen[1], pixel_m),
            outline=outline.simplify(0.01),
            collar=collar,
            signature=signature(source, own_crs),
            name=name,
            given=0,
            acquired=stated_date(source),
        )
    return scene, sample, crs


def _colour_bands(name: str, source: DatasetReader, given: Sequence[int] | None) -> tuple[int, ...]:
    if given:
        if len(given) != 3 or not set(given) <= set(source.indexes):
            raise InputError(
                f"{name}: has {source.count} bands. Give --bands three of them, as 3,2,1."
            )
        return tuple(given)
    tags = [tag.name for tag in source.colorinterp]
    for names in ([(text or "").strip().lower() for text in source.descriptions], tags):
        if set(COLOURS) <= set(names):
            return tuple(names.index(colour) + 1 for colour in COLOURS)
    if ColorInterp.palette in source.colorinterp:
        raise InputError(f"{name}: has a colour table. Convert it with gdal_translate -expand rgb.")
    plain = [index for index, tag in enumerate(tags, 1) if tag != "alpha"]
    if len(plain) in (1, 3):
        return tuple(plain * 3)[:3]
    raise InputError(
        f"{name}: nothing says which of its {source.count} bands are red, green and blue. Give "
        "--bands: often 3,2,1 for four bands, 5,3,2 for WorldView's eight, 6,4,2 for SuperDove's."
    )


def _sample(
    name: str, source: DatasetReader, bands: tuple[int, ...], pixel_m: float
) -> NDArray[np.float32]:
    """Return (3, n) values of ground from patches spread over the scene."""
    if source.dtypes[0] == "uint8":  # which needs no stretch
        return np.zeros((3, 0), np.float32)
    found = []
    across, size = 12, 96
    for row, column in product((np.arange(across) + 0.5) / across, repeat=2):
        window = Window(int(column * source.width), int(row * source.height), size, size)
        with suppress(RasterioError):  # unreadable parts are reported when they are mapped
            values, shown = read_shown(source, bands, pixel_m, window=window)
            if (shown := shown & ~black_or_white(values)).any():
                found.append(values[:, shown].astype(np.float32))
    found = [patch for patch in found if np.ptp(patch)] or found  # a flat patch is collar
    if not found:
        raise InputError(f"{name}: no ground can be read in it. Copy or export it again.")
    return np.concatenate(found, axis=1)

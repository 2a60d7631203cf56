"""Opening imagery: check each source, and settle its place, bands and collar."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from rasterio import DatasetReader
from rasterio.errors import RasterioError
from rasterio.transform import Affine
from rasterio.windows import Window

from geodamage.errors import InputError
from geodamage.imagery.bands import colour_bands
from geodamage.imagery.blur import is_spoilt
from geodamage.imagery.dates import moment_of
from geodamage.imagery.deliveries import deliveries
from geodamage.imagery.discovery import find_sources, image_name
from geodamage.imagery.headers import Header, own_crs, prj_beside
from geodamage.imagery.nodata import black_or_white, has_palette, outline_and_collar, read_shown
from geodamage.imagery.read_errors import explained, skipping_damaged_parts, with_retries
from geodamage.imagery.reader import Imagery
from geodamage.imagery.scene import Sample, Scene, signature
from geodamage.imagery.sources import Source, opened, with_quick_copy
from geodamage.imagery.web_tiles import without_seam
from geodamage.limits import AREA_KM2, COARSEST_PIXEL_M, WIDEST_IMAGE_KM
from geodamage.urls import file_name
from geodamage.vectors.crs import WGS84, metric_crs, stated_crs

NEAR_ORIGIN_M = 20_000  # a UTM zone begins over 100 km east of it
NEAR_ORIGIN_DEGREES = 0.2  # no land is within 500 km
LEAST_COLOUR = 0.003  # the bands' mean spread over their range. JPEG leaves a little in grey
PATCH_PX = 96
# Patches along each side, and the step between their pixels. Bytes need no stretch, so few will do.
SAMPLING = (12, 1)
SAMPLING_OF_BYTES = (5, 17)


def open_imagery(paths: Sequence[str | Path], bands: Sequence[int] | None = None) -> Imagery:
    """Open images, each a file or a folder of tiles, in a metric CRS that suits the first."""
    return as_imagery(*open_scenes(paths, bands))


def open_scenes(
    paths: Sequence[str | Path],
    bands: Sequence[int] | None = None,
    assume_crs: str | None = None,
    crs: str | None = None,
    whole: bool = False,
    dates: Sequence[str] = (),
    near: shapely.Geometry | None = None,
) -> tuple[list[Scene], str]:
    """Check and describe every scene in some images. Returns them and the map's CRS.

    Args:
        paths: Files, URLs, or folders of tiles.
        bands: Red, green and blue, if the files do not say.
        assume_crs: The CRS of a file that states none.
        crs: The map's CRS. The default is one that suits the first scene.
        whole: Refuse a scene that is too large to map whole, before any pixel is read.
        dates: The user's date for each image.
        near: Ground in the map's CRS. Files that are known to lie off it are left out.
    """
    scenes = []
    for header in find_sources(paths, dates, bands):
        if near is not None and _lies_off(header, near, crs):
            continue
        path = header.source.path
        with explained(path):
            scene, crs = with_retries(path, _open_scene, header, bands, assume_crs, crs, whole)
        scenes.append(replace(scene, name=image_name(paths[header.position])))
    if crs is None or not scenes:
        raise InputError("No image was given. Name at least one.")
    return scenes, crs


def _lies_off(header: Header, ground: shapely.Geometry, crs: str | None) -> bool:
    if not (header.frame and header.crs):
        return False
    frame = gpd.GeoSeries([header.frame], crs=header.crs)
    frame = frame.segmentize(header.frame.length / 64).to_crs(crs)
    return bool(frame.is_valid.all() and frame.disjoint(ground).all())


def as_imagery(scenes: Sequence[Scene], crs: str) -> Imagery:
    """Group scenes into deliveries, ready to be read."""
    return Imagery(deliveries(scenes, crs), crs)


def is_placed(path: str) -> bool:
    """Say whether a file is an image with a CRS."""
    with suppress(RasterioError), opened(Source.of(path)) as dataset:
        return bool(own_crs(path, dataset))
    return False


def check_area(name: str, area_m2: float) -> None:
    """Refuse more ground than one run takes."""
    if area_m2 > AREA_KM2 * 1e6:
        raise InputError(
            f"{name}: covers {area_m2 / 1e6:,.0f} km², and one run takes {AREA_KM2:,}. Map it in "
            "parts with --bbox."
        )


def _open_scene(
    header: Header,
    bands: Sequence[int] | None,
    assume_crs: str | None,
    crs: str | None,
    whole: bool,
) -> tuple[Scene, str]:
    name = file_name(header.source.path)
    if not (header.crs or assume_crs) and (prj := prj_beside(header.source.path)):
        raise InputError(f"{prj.name}: states no CRS that can be read. Give --assume-crs.")
    with opened(header.source) as dataset:
        stated = stated_crs(name, header.crs, assume_crs, dataset.bounds)
        scene_crs = without_seam(stated, dataset.bounds.left, dataset.bounds.right)
        size = dataset.width, dataset.height
        placed = partial(_placed, grid=dataset.transform, crs=scene_crs, step_px=max(size) / 16)
        x = dataset.width // 2
        y = dataset.height // 2
        centre = placed(shapely.box(x, y, x + 1, y + 1))
        crs = crs or metric_crs(name, centre)
        pixel_m = float(centre.to_crs(crs).area.iloc[0] ** 0.5)
        _check_size(name, size, pixel_m, whole)
        _check_position(name, centre)
        chosen = colour_bands(name, dataset, bands or header.bands)
        source = with_quick_copy(header.source, dataset)

    # Opened by itself: once a file of a VRT has failed, it reads as blank and passes for collar.
    with opened(source) as dataset:
        traced = outline_and_collar(name, dataset, chosen, pixel_m)

    with opened(source) as dataset:
        dtype = "uint8" if has_palette(dataset, chosen) else dataset.dtypes[chosen[0] - 1]
        sample = _sample(name, dataset, chosen, pixel_m, dtype)
        outline, collar = (
            shape if shape.is_empty else shapely.make_valid(placed(shape).to_crs(crs).iloc[0])
            for shape in traced or (shapely.box(0, 0, *size), shapely.Polygon())
        )
        marks = signature(dataset, scene_crs)
        moment = moment_of(header.taken, longitude=marks.corners[0])
        scene = Scene(
            source=source,
            crs=scene_crs,
            bands=chosen,
            dtype=dtype,
            grey=_is_grey(sample),
            sample=sample,
            pixel_m=pixel_m,
            spoilt=is_spoilt(dataset, chosen[1], pixel_m),
            outline=outline.simplify(0.01),
            collar=collar,
            signature=marks,
            name=name,
            position=header.position,
            acquired=str(moment.day) if moment and not header.dated_by_user else header.taken,
            taken=header.taken,
        )
    return scene, crs


def _placed(shape: shapely.Geometry, grid: Affine, crs: str, step_px: float) -> gpd.GeoSeries:
    """Lay a shape in pixels on the ground, with points enough to bend in another CRS."""
    dense = gpd.GeoSeries([shapely.segmentize(shape, step_px)], crs=crs)
    return dense.affine_transform(grid.to_shapely())


def _check_position(name: str, centre: gpd.GeoSeries) -> None:
    """Refuse an image at 0, 0 in UTM or in degrees, where software puts one without GPS."""
    origin = shapely.Point(0, 0)
    off_the_zone = centre.crs.utm_zone and centre.iloc[0].distance(origin) < NEAR_ORIGIN_M
    if off_the_zone or centre.to_crs(WGS84).iloc[0].distance(origin) < NEAR_ORIGIN_DEGREES:
        raise InputError(
            f"{name}: lies at 0, 0 of its CRS, so it has no real position or scale. Process the "
            "photographs with GPS or control points, or georeference it in QGIS."
        )


def _is_grey(sample: Sample) -> bool:
    return bool(sample.size and np.ptp(sample, axis=0).mean() <= LEAST_COLOUR * np.ptp(sample))


def _check_size(name: str, size: tuple[int, int], pixel_m: float, whole: bool) -> None:
    if not pixel_m <= COARSEST_PIXEL_M:
        raise InputError(
            f"{name}: its {pixel_m:,.1f} m pixels are too coarse to show buildings. "
            "Use imagery of 1.5 m or finer."
        )
    if (side_km := max(size) * pixel_m / 1000) > WIDEST_IMAGE_KM:
        raise InputError(
            f"{name}: spans {side_km:,.0f} km, too far to search for its ground. Cut out your part "
            "with gdal_translate -projwin."
        )
    if whole:
        check_area(name, size[0] * size[1] * pixel_m**2)


def _sample(
    name: str, dataset: DatasetReader, bands: tuple[int, ...], pixel_m: float, dtype: str
) -> Sample:
    """Return (3, n) values of ground from patches spread over the scene."""
    across, step = SAMPLING_OF_BYTES if dtype == "uint8" else SAMPLING

    def ground_at(row: float, column: float) -> Sample:
        window = Window(int(column * dataset.width), int(row * dataset.height), PATCH_PX, PATCH_PX)
        values, shown = read_shown(dataset, bands, pixel_m, window=window)
        ground = values[:, shown & ~black_or_white(values)]
        return np.ascontiguousarray(ground[:, ::step], np.float32)  # each band is sorted later

    patches = []
    overlooked = skipping_damaged_parts(dataset)
    for place in product((np.arange(across) + 0.5) / across, repeat=2):
        with overlooked:
            patches.append(ground_at(*place))
    patches = patches or [ground_at(0, 0)]  # if none can be read, this fails with the cause
    found = [patch for patch in patches if patch.size]
    if not found and dtype != "uint8":
        raise InputError(f"{name}: every part that was sampled is blank. Export it again.")
    varied = [patch for patch in found if np.ptp(patch)]  # a flat patch is collar
    return np.concatenate(varied or patches, axis=1)

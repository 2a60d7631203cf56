"""One generated file for each way that imagery arrives. Each returns the arguments that name it."""

import numpy as np
import rasterio
import rasterio.shutil
from helpers import read_image, write_image
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine, array_bounds
from rasterio.warp import Resampling, calculate_default_transform, reproject

EXACT, CLOSE = {}, {}  # the pixels survive whole, or are resampled or stretched


def exact(form):
    EXACT[form.__name__] = form


def close(form):
    CLOSE[form.__name__] = form


def warped(path, pixels, place, crs, turn=0, scale=1):
    """Resample into another grid, with an alpha band."""
    height, width = pixels.shape[1:]
    grid, *size = calculate_default_transform(
        place["crs"], crs, width, height, *array_bounds(height, width, place["transform"])
    )
    margin = max(size) // 3 if turn else 0
    grid *= (
        Affine.rotation(turn, (size[0] / 2, size[1] / 2))
        * Affine.translation(-margin, -margin)
        * Affine.scale(scale)
    )
    out = np.zeros((4, *(int((side + 2 * margin) / scale) for side in size[::-1])), "uint8")
    reproject(
        pixels,
        out,
        place["transform"],
        src_crs=place["crs"],
        dst_transform=grid,
        dst_crs=crs,
        dst_alpha=4,
        resampling=Resampling.lanczos,
    )
    return write_image(path, out, crs=crs, transform=grid, tags=["red", "green", "blue", "alpha"])


def padded(source, value, dtype="uint8"):
    pixels, place = read_image(source)
    pixels = np.pad(pixels.astype(dtype), [(0, 0), (90, 30), (150, 61)], constant_values=value)
    return pixels, place | {"transform": place["transform"] * Affine.translation(-150, -90)}


@exact
def cloud_optimised(source, folder):
    rasterio.shutil.copy(source, folder / "a.tif", driver="COG")
    return [folder / "a.tif"]


@exact
def vrt(source, folder):
    rasterio.shutil.copy(source, folder / "a.vrt", driver="VRT")
    return [folder / "a.vrt"]


@exact
def jpeg_2000(source, folder):
    pixels, place = read_image(source)
    return [
        write_image(folder / "a.jp2", pixels, "JP2OpenJPEG", reversible="YES", quality=100, **place)
    ]


@exact
def png_with_a_world_file(source, folder):
    pixels, place = read_image(source)
    with rasterio.Env(GDAL_PAM_ENABLED=False):
        write_image(folder / "a.png", pixels, "PNG", worldfile="YES", **place)
    return [folder / "a.png", "--assume-crs", place["crs"]]


@exact
def overlapping_scenes_with_collars(source, folder):
    pixels, place = read_image(source)
    west, east = pixels[:, :, :800].copy(), pixels[:, :, 600:]
    west[:, :, 700:] = 0
    moved = place | {"transform": place["transform"] * Affine.translation(600, 0)}
    return [
        write_image(folder / "şehir 地震.tif", west, **place),
        write_image(folder / "b.tif", east, **moved),
    ]


@exact
def south_up(source, folder):
    pixels, place = read_image(source)
    flipped = place["transform"] * Affine.translation(0, pixels.shape[1]) * Affine.scale(1, -1)
    return [write_image(folder / "a.tif", pixels[:, ::-1], crs=place["crs"], transform=flipped)]


@exact
def tagged_bgr(source, folder):
    pixels, place = read_image(source)
    return [write_image(folder / "a.tif", pixels[::-1], tags=["blue", "green", "red"], **place)]


@exact
def eight_bands(source, folder):
    pixels, place = read_image(source)
    return [
        write_image(folder / "a.tif", pixels[[2, 2, 1, 1, 0, 0, 0, 1]], **place),
        "--bands",
        "5,3,2",
    ]


@exact
def infrared_taken_for_alpha(source, folder):
    pixels, place = read_image(source)
    return [write_image(folder / "a.tif", pixels[[0, 1, 2, 1]], **place)]


@exact
def black_collar(source, folder):
    pixels, place = padded(source, 0)
    return [write_image(folder / "a.tif", pixels, **place)]


@exact
def white_collar(source, folder):
    pixels, place = padded(source, 255)
    return [write_image(folder / "a.tif", pixels, **place)]


@exact
def no_data_that_roofs_reach(source, folder):
    pixels, place = padded(source, 255)
    return [write_image(folder / "a.tif", pixels, nodata=255, **place)]


@exact
def mask_band(source, folder):
    pixels, place = padded(source, 99)
    return [
        write_image(folder / "a.tif", pixels, mask=padded(source, -1, "int16")[0][0] >= 0, **place)
    ]


@close
def jpeg_with_a_world_file(source, folder):
    pixels, place = read_image(source)
    return [write_image(folder / "a.jpg", pixels, "JPEG", worldfile="YES", quality=92, **place)]


@close
def eleven_bits_in_sixteen(source, folder):
    pixels, place = read_image(source)
    return [write_image(folder / "a.tif", pixels.astype("uint16") * 7 + 120, **place)]


@close
def float_with_nan(source, folder):
    pixels, place = padded(source, np.nan, "float32")
    return [write_image(folder / "a.tif", pixels / 255, **place)]


@close
def white_collar_in_sixteen_bits(source, folder):
    pixels, place = padded(source, -1, "int32")
    pixels = np.where(pixels < 0, 65535, pixels * 7 + 120).astype("uint16")
    return [write_image(folder / "a.tif", pixels, **place)]


@close
def untagged_fill_value(source, folder):
    pixels, place = padded(source, -9999, "int16")
    return [write_image(folder / "a.tif", pixels, **place)]


@close
def degrees(source, folder):
    return [warped(folder / "a.tif", *read_image(source), "EPSG:4326", scale=0.7)]


@close
def web_mercator(source, folder):
    return [warped(folder / "a.tif", *read_image(source), "EPSG:3857")]


@close
def feet(source, folder):
    pixels, place = read_image(source)
    crs = (
        place["crs"].to_proj4().replace("+init=epsg:326", "+proj=utm +datum=WGS84 +zone=")
        + " +units=us-ft"
    )
    return [warped(folder / "a.tif", pixels, place, crs)]


@close
def rotated(source, folder):
    pixels, place = read_image(source)
    return [warped(folder / "a.tif", pixels, place, place["crs"], turn=25)]


@close
def finer_with_overviews(source, folder):
    pixels, place = read_image(source)
    path = warped(folder / "a.tif", pixels, place, place["crs"], scale=0.4)
    with rasterio.open(path, "r+") as image:
        image.build_overviews([2, 4], Resampling.average)
    return [path]


def coarser(source, path, pixel_m):
    with rasterio.open(source) as image:
        shape = tuple(int(side * image.res[0] / pixel_m) for side in image.shape)
        grid = image.transform * Affine.scale(image.width / shape[1], image.height / shape[0])
        pixels = image.read(out_shape=shape, resampling=Resampling.average)
        return write_image(path, pixels, crs=image.crs, transform=grid)


@close
def control_points(source, folder):
    pixels, place = read_image(source)
    corners = [(row, column) for row in (0, pixels.shape[1]) for column in (0, pixels.shape[2])]
    points = [
        GroundControlPoint(row, column, *(place["transform"] * (column, row)))
        for row, column in corners
    ]
    return [write_image(folder / "a.tif", pixels, gcps=points, crs=place["crs"])]


@close
def scenes_in_two_systems(source, folder):
    pixels, place = read_image(source)
    moved = place | {"transform": place["transform"] * Affine.translation(600, 0)}
    return [
        write_image(folder / "a.tif", pixels[:, :, :700], **place),
        warped(folder / "b.tif", pixels[:, :, 600:], moved, "EPSG:4326", scale=0.7),
    ]

"""Haze, exposure and cuts change nothing; cloud stays cloud; ground without detail is unseen."""

import io

import geopandas as gpd
import numpy as np
import pytest
from helpers import BUILDINGS, ORTHO, TOWN, layer, read_image, write_image
from hypothesis import given
from hypothesis import strategies as st
from imagery_forms import coarser
from PIL import Image, ImageFilter
from rasterio.features import rasterize
from rasterio.transform import Affine
from scipy import ndimage

from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import read_pixels

BILINEAR = Image.Resampling.BILINEAR
AIRLIGHT = np.array([150, 170, 190])[:, None, None]
TONES = {
    "haze": lambda rgb: rgb * 0.3 + AIRLIGHT * 0.7,
    "uneven haze": lambda rgb: AIRLIGHT + (rgb - AIRLIGHT) * np.linspace(0.9, 0.4, rgb.shape[2]),
    "dark": lambda rgb: rgb * 0.2,
    "blue": lambda rgb: rgb * np.array([0.6, 0.8, 1])[:, None, None],
    "washed out": lambda rgb: 255 * (rgb / 255) ** 0.5,
}


def compressed(image, quality=5):
    image.save(saved := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(saved)


def noisy(image):
    noise = np.random.default_rng(0).normal(0, 7, (*image.size[::-1], 1))
    return (np.asarray(image) + noise).clip(1, 254).astype("uint8")


LOSSES = {
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "enlarged": lambda image: image.reduce(5).resize(image.size),
    "enlarged from 2 m": lambda image: image.reduce(4).resize(image.size, BILINEAR),
    "repeated": lambda image: image.reduce(4).resize(image.size, Image.Resampling.NEAREST),
    "repeated aslant": lambda image: (
        image.rotate(12).reduce(6).resize(image.size, Image.Resampling.NEAREST).rotate(-12)
    ),
    "blurred and noisy": lambda image: noisy(image.filter(ImageFilter.GaussianBlur(3))),
    "compressed": compressed,
}


def read(*paths):
    return read_pixels(open_imagery(paths), open_imagery([ORTHO]).outline.bounds)


def through_pillow(pixels, change):
    return np.array(change(Image.fromarray(pixels.transpose(1, 2, 0)))).transpose(2, 0, 1)


def cut_up(folder, pixels, place, columns):
    """Write the image as files that start at these columns."""
    return [
        write_image(
            folder / f"{start}.tif",
            part,
            crs=place["crs"],
            transform=place["transform"] * Affine.translation(start, 0),
        )
        for start, part in zip(columns, np.split(pixels, columns[1:], 2), strict=True)
    ]


def cloud(shape, billows, noise):
    rng = np.random.default_rng(0)
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), 40)
    return 3500 + billows * smooth / smooth.std() + rng.normal(0, noise, (3, *shape))


@pytest.mark.parametrize("form", TONES)
@pytest.mark.slow(but=["haze", "dark"])
def test_tones_do_not_change_the_map(form, map_town, clean, tmp_path):
    pixels, place = read_image()
    path = write_image(tmp_path / "a.tif", TONES[form](pixels).round().astype("uint8"), **place)
    assert np.abs(read(path).rgb.astype(int) - read(ORTHO).rgb).mean() < 12
    assert (layer(map_town(path, *TOWN[1:])).damage == clean.damage).mean() >= 0.95


@pytest.mark.parametrize(("dtype", "scale", "tolerance"), [("uint8", 1, 0), ("uint16", 9, 1.5)])
def test_cuts_between_files_do_not_show(tmp_path, dtype, scale, tolerance):
    pixels, place = read_image()
    pixels = pixels.astype(dtype) * scale
    whole = read(write_image(tmp_path / "whole.tif", pixels, **place))
    parts = read(*cut_up(tmp_path, pixels, place, [0, 150, 701, 1200])[::-1])
    assert parts.valid.all() and np.abs(parts.rgb.astype(int) - whole.rgb).mean() <= tolerance


def test_two_views_of_a_place_are_levelled_apart(tmp_path):
    pixels, place = read_image()
    (west, _) = cut_up(tmp_path, pixels // 4, place, [0, 672])
    both = read(west, ORTHO).rgb
    assert np.array_equal(both[:, 672:], read(ORTHO).rgb[:, 672:])
    assert np.array_equal(both[:, :672], read(west).rgb[:, :672])


@pytest.fixture(scope="module")
def whole():
    return open_imagery([ORTHO]), read(ORTHO).rgb


@given(st.integers(0, 700), st.integers(0, 1100), st.integers(1, 190), st.integers(1, 240))
def test_a_pixel_is_the_same_in_any_rectangle(whole, top, left, height, width):
    imagery, rgb = whole
    west, _, _, north = imagery.outline.bounds
    x, y = west + left / 2, north - top / 2
    part = read_pixels(imagery, (x, y - height / 2, x + width / 2, y))
    assert np.array_equal(part.rgb, rgb[top : top + height, left : left + width])


@pytest.mark.parametrize(("billows", "noise"), [(40, 15), (400, 15), (400, 0)])
@pytest.mark.slow(but=["400-15"])
def test_sixteen_bits_of_cloud_are_not_graded(map_town, tmp_path, billows, noise):
    pixels, place = read_image()
    white = cloud(pixels.shape[1:], billows, noise).astype("uint16")
    blocks = layer(map_town(write_image(tmp_path / "a.tif", white, **place), *TOWN[1:]))
    assert set(blocks.damage) == {"not_assessed"}


def test_a_file_of_cloud_among_others_stays_white(tmp_path):
    pixels, place = read_image()
    pixels = pixels.astype("uint16") * 12
    pixels[:, :, 896:] = cloud((896, 448), 40, 15)
    assert np.percentile(read(*cut_up(tmp_path, pixels, place, [0, 896])).rgb[:, 896:], 1) > 190


def test_bright_cloud_does_not_dim_the_ground_beside_it(tmp_path):
    pixels, place = read_image()
    pixels = pixels * 3.5 + 120
    clear = read(write_image(tmp_path / "a.tif", pixels.astype("uint16"), **place)).rgb
    distance = np.hypot(*np.indices(pixels.shape[1:]) - 300)
    opacity = np.interp(distance, [170, 220], [1, 0])
    pixels += opacity * (cloud(pixels.shape[1:], 150, 10) - pixels)
    cloudy = read(write_image(tmp_path / "b.tif", pixels.astype("uint16"), **place)).rgb
    beside = (distance > 230) & (distance < 400)
    assert cloudy[beside].mean() == pytest.approx(clear[beside].mean(), rel=0.15)
    assert cloudy[distance < 170].min() > 190


def test_forest_stays_green_beside_a_town_and_alone(tmp_path):
    pixels, place = read_image()
    crowns = ndimage.gaussian_filter(np.random.default_rng(0).random(pixels.shape[1:]), 2)
    light = np.interp(crowns, np.percentile(crowns, [1, 99]), [0.1, 1])
    forest = (np.multiply.outer([55, 90, 45], light) + 10).astype("uint8")
    pixels[:, :, 672:] = forest[:, :, 672:]
    for name, image in {"beside": pixels, "alone": forest}.items():
        rgb = read(write_image(tmp_path / f"{name}.tif", image, **place)).rgb[:, 1120:]
        red, green, blue = rgb.mean((0, 1))
        assert green > 1.3 * max(red, blue)


def test_cloud_over_half_of_an_image_does_not_darken_the_rest(tmp_path):
    pixels, place = read_image()
    pixels = (255 * (pixels / 255) ** 1.3).astype("uint8")  # keeps the gamma off its limits
    clear = read(write_image(tmp_path / "a.tif", pixels, **place)).rgb
    banks = np.arange(pixels.shape[1]) % 224 < 150
    pixels[:, banks, :896] = np.random.default_rng(0).integers(240, 244, (banks.sum(), 896))
    cloudy = read(write_image(tmp_path / "b.tif", pixels, **place)).rgb
    assert cloudy[:, 1120:].mean() == pytest.approx(clear[:, 1120:].mean(), rel=0.05)


@pytest.mark.parametrize("flat", [(246, 250), (30, 40)], ids=["thick cloud", "sea"])
def test_flat_ground_between_clouds_sets_no_tones(whole, tmp_path, flat):
    pixels, place = read_image()
    rows, columns = np.indices(pixels.shape[1:]) % 112
    pixels[:, (rows < 40) & (columns < 40)] = 255  # a puff over every part of the town
    pixels[:, :, 896:] = np.random.default_rng(0).integers(*flat, pixels[:, :, 896:].shape)
    (cloudy,) = open_imagery([write_image(tmp_path / "a.tif", pixels, **place)]).deliveries
    (clear,) = whole[0].deliveries
    assert not cloudy.tones.hazy and sum(cloudy.tones.span) >= sum(clear.tones.span)


@pytest.mark.parametrize("form", LOSSES)
def test_ground_without_detail_is_blurred(form, tmp_path):
    pixels, place = read_image()
    path = write_image(tmp_path / "a.tif", through_pillow(pixels, LOSSES[form]), **place)
    found = read(path)
    assert found.valid.any() and np.array_equal(found.blurred, found.valid)


@pytest.mark.parametrize("radius", [2, 6])
def test_a_blurred_quarter_is_found_in_a_sharp_image(tmp_path, radius):
    pixels, place = read_image()
    soft = through_pillow(pixels, lambda image: image.filter(ImageFilter.GaussianBlur(radius)))
    pixels[:, :448, :672] = soft[:, :448, :672]
    blurred = read(write_image(tmp_path / "a.tif", pixels, **place)).blurred
    houses = gpd.read_file(BUILDINGS).to_crs(place["crs"]).geometry
    roofs = rasterize(houses, blurred.shape, transform=place["transform"]) > 0
    assert blurred[:448, :672][roofs[:448, :672]].mean() > 0.95
    assert not blurred[560:].any() and not blurred[:, 784:].any()


def test_a_coarse_file_is_found_among_sharp_ones(real_data, tmp_path):
    pixels, place = read_image(real_data / "towns/antakya/ortho.tif")
    pixels = pixels[:, :896, :1344]
    coarse = through_pillow(pixels, lambda image: image.reduce(4).resize(image.size))
    pixels[:, :, :672] = coarse[:, :, :672]
    imagery = open_imagery(cut_up(tmp_path, pixels, place, [0, 672]))
    blurred = read_pixels(imagery, imagery.outline.bounds).blurred
    assert len(imagery.deliveries) == 1
    assert blurred[112:-112, 112:560].mean() > 0.7 and not blurred[:, 784:].any()


def test_compression_lends_no_texture_to_enlarged_pixels(real_data, tmp_path):
    pixels, place = read_image(real_data / "towns/antakya/ortho.tif")
    coarse = through_pillow(
        pixels[:, :896, :896], lambda image: compressed(image.reduce(4).resize(image.size), 20)
    )
    imagery = open_imagery([write_image(tmp_path / "a.tif", coarse, **place)])
    found = read_pixels(imagery, imagery.outline.bounds)
    assert found.valid.any() and np.array_equal(found.blurred, found.valid)


def test_sharp_pixels_of_a_metre_and_a_half_are_not_blurred(real_data, tmp_path):
    imagery = open_imagery(
        [coarser(real_data / "towns/antakya/ortho.tif", tmp_path / "a.tif", 1.5)]
    )
    assert not read_pixels(imagery, imagery.outline.bounds).blurred.any()

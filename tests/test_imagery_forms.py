"""Each form of the sample image gives the clean file's map."""

import numpy as np
import pytest
from helpers import ORTHO, TOWN, layer, read_image, write_image
from imagery_forms import CLOSE, EXACT, padded
from rasterio.transform import from_origin
from rasterio.warp import Resampling, reproject

from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import read_pixels


@pytest.mark.parametrize("form", EXACT)
@pytest.mark.slow(
    but=[
        "cloud_optimised",
        "png_with_a_world_file",
        "overlapping_scenes_with_collars",
        "eight_bands",
    ]
)
def test_lossless_forms(form, map_town, clean, tmp_path):
    blocks = layer(map_town(*EXACT[form](ORTHO, tmp_path), *TOWN[1:]))
    assert blocks.damage.to_dict() == clean.damage.to_dict()
    assert blocks.damaged_m2.to_dict() == clean.damaged_m2.to_dict()


@pytest.mark.parametrize("form", CLOSE)
@pytest.mark.slow(but=["eleven_bits_in_sixteen", "rotated", "finer_with_overviews", "degrees"])
def test_resampled_and_stretched_forms(form, map_town, clean, tmp_path):
    blocks = layer(map_town(*CLOSE[form](ORTHO, tmp_path), *TOWN[1:]))
    assert blocks.crs == clean.crs and blocks.index.equals(clean.index)
    graded = clean.damage.isin(["slight", "moderate", "severe"])
    assert (blocks.damage == clean.damage)[graded].mean() >= 0.95


def test_a_collar_is_not_ground_but_shadows_and_white_roofs_are(tmp_path):
    pixels, place = padded(ORTHO, 0)
    pixels[:, 300:340, 400:440], pixels[:, 500:540, 400:440] = 0, 255
    for name, profile in {"untagged.tif": {}, "tagged.tif": {"nodata": 0}}.items():
        imagery = open_imagery([write_image(tmp_path / name, pixels, **place, **profile)])
        assert imagery.outline.equals(open_imagery([ORTHO]).outline)
        found = read_pixels(imagery, imagery.outline.buffer(20).bounds)
        assert found.valid.sum() == 1344 * 896 and found.valid[40:-40, 40:-40].all()


def test_one_stretch_serves_every_window(tmp_path):
    pixels, place = read_image()
    imagery = open_imagery([write_image(tmp_path / "a.tif", pixels.astype("uint16") * 16, **place)])
    west, _, _, north = imagery.outline.bounds
    whole = read_pixels(imagery, imagery.outline.bounds).rgb
    assert np.array_equal(
        read_pixels(imagery, (west, north - 50, west + 50, north)).rgb, whole[:100, :100]
    )


def test_three_centimetre_pixels_are_averaged_not_picked(tmp_path):
    stripes = np.zeros((3, 1500, 1500), "uint8") + np.uint8([40, 200] * 750)
    stripes[:, np.arange(1500) // 100 % 2 == 1] += 2  # or it would average to a flat fill
    grid = from_origin(500_000, 3_900_000, 0.03, 0.03)
    imagery = open_imagery([write_image(tmp_path / "a.tif", stripes, crs=32634, transform=grid)])
    found = read_pixels(imagery, imagery.outline.bounds)
    assert found.valid.shape == (90, 90) and found.valid.all()
    (unlevelled,) = read_mosaics(imagery.scenes, imagery.crs, [imagery.outline.bounds])
    assert np.abs(unlevelled.layers[:3].astype(int) - 120).max() <= 4


@pytest.mark.parametrize("pixel_m", [0.305, 0.4, 0.49])
def test_finer_pixels_are_reduced_as_gdal_would(tmp_path, pixel_m):
    pixels, place = read_image()
    west, north = place["transform"] * (0.3, 0.7)
    grid = from_origin(west, north, pixel_m, pixel_m)
    path = write_image(tmp_path / "a.tif", pixels, crs=place["crs"], transform=grid)
    imagery = open_imagery([path])
    bounds = west - 10.15, north - 199.65, west + 199.85, north + 10.35
    (found,) = read_mosaics(imagery.scenes, imagery.crs, [bounds])
    wanted, _ = reproject(
        pixels,
        np.zeros((3, 420, 420), "uint8"),
        grid,
        src_crs=place["crs"],
        dst_transform=from_origin(bounds[0], bounds[3], 0.5, 0.5),
        dst_crs=place["crs"],
        resampling=Resampling.cubic,
        XSCALE=pixel_m / 0.5,
        YSCALE=pixel_m / 0.5,
    )
    assert np.array_equal(found.layers[3], wanted.any(0))
    assert np.abs(found.layers[:3].astype(int) - wanted).mean() < 0.3


def test_a_sliver_of_a_very_fine_scene_is_read(tmp_path):
    pixels = np.random.default_rng(0).integers(60, 200, (3, 1601, 1601), "uint8")
    grid = from_origin(500_000, 4_000_000, 0.03, 0.03)
    imagery = open_imagery([write_image(tmp_path / "a.tif", pixels, crs=32634, transform=grid)])
    bounds = 499_603, 3_999_501, 500_499, 4_000_397  # its last part reaches one pixel of the scene
    (found,) = read_mosaics(imagery.scenes, imagery.crs, [bounds])
    assert found.layers[3].sum() == 96 * 96


def test_panchromatic_is_mapped(map_town, clean, tmp_path):
    pixels, place = read_image()
    grey = (pixels.mean(0, keepdims=True) * 8).astype("uint16")
    blocks = layer(map_town(write_image(tmp_path / "pan.tif", grey, **place), *TOWN[1:]))
    assert ((blocks.damage == "severe") & (clean.damage == "severe")).sum() >= 0.8 * (
        clean.damage == "severe"
    ).sum()
    assert (blocks.damage[clean.damage == "slight"] == "slight").all()

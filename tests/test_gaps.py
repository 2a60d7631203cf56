"""However a file marks a gap, and however it must be resampled, the gap is not ground."""

from itertools import product

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import read_image, write_image
from painted import by_colour, laid_out, squares
from rasterio.transform import Affine, from_origin
from scipy import ndimage

from geodamage.grid import dilated, eroded, wide_parts
from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import Pixels, read_pixels
from geodamage.imagery.sources import keeping_open
from geodamage.inference.encoding import encode_chunk
from geodamage.inference.windows import chunks

WEST, NORTH, SIDE_M = 500_000, 3_900_000, 100
RGB = ["red", "green", "blue"]
# Each form's type and no-data value, and what marks its gap.
FORMS = [
    *product(["uint8"], [None, 0, 255], ["alpha", "fifth band", "mask"]),
    *product(["uint16"], [None, 65535], ["alpha", "fifth band", "mask"]),
    *product(["float32"], [None, -9999], ["alpha", "mask", "nan"]),
    ("int16", -32768, "no-data"),
    *product(["uint16"], [0, 65535], ["no-data"]),
    ("float32", 0, "no-data"),
]
GRIDS = {"copied": 0.5, "warped": 0.4, "averaged": 0.125, "with overviews": 0.125}


def scene(path, dtype, nodata, marker, pixel_m, gap_m=12):
    size = round(SIDE_M / pixel_m)
    pixels = np.random.default_rng(0).integers(60, 200, (3, size, size)).astype(dtype)
    shown = np.ones((1, size, size), bool)
    shown[:, *[slice(round(40 / pixel_m), round((40 + gap_m) / pixel_m))] * 2] = False
    alpha = (shown * 255).astype(dtype)
    options = {
        "alpha": {"pixels": np.r_[pixels, alpha], "tags": [*RGB, "alpha"]},
        "fifth band": {
            "pixels": np.r_[pixels, pixels[:1], alpha],
            "tags": [*RGB, "undefined", "alpha"],
        },
        "mask": {"pixels": pixels, "mask": shown[0]},
        "nan": {"pixels": np.where(shown, pixels, np.float32("nan"))},
        "no-data": {"pixels": np.where(shown, pixels, nodata or 0).astype(dtype)},
    }[marker]
    grid = from_origin(WEST, NORTH, pixel_m, pixel_m)
    return write_image(path, **options, nodata=nodata, crs="EPSG:32634", transform=grid)


def seen(path):
    """Return the valid pixels of the scene and 10 m around it."""
    bounds = WEST - 10, NORTH - SIDE_M - 10, WEST + SIDE_M + 10, NORTH + 10
    return read_pixels(open_imagery([path]), bounds).valid


def assert_gap(valid, gap_m):
    wanted = np.pad(np.ones((200, 200), bool), 20)
    wanted[100 : 100 + 2 * gap_m, 100 : 100 + 2 * gap_m] = False
    assert np.array_equal(valid, wanted)


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.slow(but=["copied", "warped"])
def test_every_marked_gap_is_unseen(tmp_path, grid):
    for number, form in enumerate(FORMS):
        path = scene(tmp_path / f"{number}.tif", *form, GRIDS[grid])
        if grid == "with overviews":  # in a file beside it, where an inner mask gets none
            with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(path, "r+") as image:
                image.build_overviews([2, 4])
        assert_gap(seen(path), 12)


@pytest.mark.parametrize("pixel_m", [0.5, 0.4, 0.125])
@pytest.mark.parametrize("nodata", [None, 0, 255])
def test_wide_blanks_are_gaps_and_narrow_ones_are_shadows_or_roofs(tmp_path, nodata, pixel_m):
    assert_gap(seen(scene(tmp_path / "a.tif", "uint8", nodata, "no-data", pixel_m, 36)), 36)
    assert_gap(seen(scene(tmp_path / "b.tif", "uint8", nodata, "no-data", pixel_m, 20)), 0)


@pytest.mark.parametrize("nodata", [None, 0])
def test_a_long_seam_is_a_gap_however_narrow(tmp_path, nodata):
    pixels = np.random.default_rng(0).integers(60, 200, (3, 200, 800), "uint8")
    pixels[:, 90:98] = 0
    place = {"crs": 32634, "transform": from_origin(WEST, NORTH, 0.5, 0.5), "nodata": nodata}
    imagery = open_imagery([write_image(tmp_path / "a.tif", pixels, **place)])
    assert np.array_equal(read_pixels(imagery, imagery.outline.bounds).valid, pixels.any(0))


@pytest.mark.parametrize(
    ("dtype", "scale", "fill"),
    [("float32", 0.004, -1), ("float32", 0.004, 3e38), ("uint16", 8, 32767), ("int16", 8, -500)],
)
def test_untagged_fill_leaves_the_stretch_alone(tmp_path, dtype, scale, fill):
    pixels, place = read_image()
    pixels = (pixels * float(scale)).astype(dtype)
    plain = open_imagery([write_image(tmp_path / "a.tif", pixels, **place)])
    pixels[:, 300:500, 300:500] = fill
    filled = open_imagery([write_image(tmp_path / "b.tif", pixels, **place)])
    a, b = (read_pixels(imagery, plain.outline.bounds) for imagery in (plain, filled))
    assert np.abs(a.rgb[:300].astype(int) - b.rgb[:300]).mean() < 2
    assert np.array_equal(b.valid, a.valid & (pixels != pixels[0, 300, 300]).any(0))


@pytest.mark.parametrize("pixel_m", [0.5, 0.4, 1])
@pytest.mark.parametrize(
    ("colour", "side_m", "gap"),
    [((120, 105, 90), 40, True), ((120, 105, 90), 20, False), ((255, 255, 255), 40, False)],
)
def test_wide_fill_of_one_colour_is_a_gap_but_a_roof_is_not(tmp_path, pixel_m, colour, side_m, gap):
    pixels, place = read_image(scene(tmp_path / "a.tif", "uint8", None, "no-data", pixel_m, 0))
    patch = slice(round(40 / pixel_m), round((40 + side_m) / pixel_m))
    pixels[:, patch, patch] = np.array(colour)[:, None, None]
    unseen_m2 = 100**2 - seen(write_image(tmp_path / "b.tif", pixels, **place)).sum() / 4
    assert unseen_m2 == pytest.approx(gap * side_m**2, rel=0.2)


@pytest.mark.parametrize("kept", [0.1, 0.9])
def test_a_spoilt_jpeg_tile_is_unreadable_and_its_neighbours_are_not(tmp_path, kept):
    pixels, place = read_image(scene(tmp_path / "a.tif", "uint8", None, "no-data", 0.5, 0))
    tiles = {"compress": "jpeg", "tiled": True, "blockxsize": 128, "blockysize": 128}
    path = write_image(tmp_path / "b.tif", pixels, **place, **tiles)
    with rasterio.open(path) as image:
        start = int(image.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", bidx=1))
        size = image.block_size(1, 0, 0)
    with path.open("r+b") as file:  # as a download leaves the parts that never came
        file.seek(start + int(size * kept))
        file.write(bytes(size - int(size * kept)))
    imagery = open_imagery([path])
    with keeping_open():  # as a worker reads neighbouring chunks
        for _ in range(2):
            spoilt = read_pixels(imagery, (WEST, NORTH - 20, WEST + 20, NORTH))
            assert spoilt.unreadable.all() and not spoilt.valid.any()
    # Ground is given up a window at a time, and the next one starts 80 m into the image.
    assert read_pixels(imagery, (WEST + 80, NORTH - 20, WEST + 100, NORTH)).valid.all()


def test_a_truncated_png_is_unreadable(tmp_path):
    path = tmp_path / "a.png"
    rasterio.shutil.copy(scene(tmp_path / "a.tif", "uint8", None, "alpha", 0.5), path, "PNG")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    last_rows = read_pixels(open_imagery([path]), (WEST, NORTH - SIDE_M, WEST + SIDE_M, NORTH - 85))
    assert last_rows.unreadable.all() and not last_rows.valid.any()


def test_a_scene_across_the_date_line_is_read_whole(tmp_path):
    grid = Affine(5e-6, 0, 179.999, 0, -5e-6, -16.8)
    pixels = np.random.default_rng(0).integers(60, 200, (3, 200, 400), "uint8")
    imagery = open_imagery([write_image(tmp_path / "a.tif", pixels, crs=4326, transform=grid)])
    west, south, east, north = imagery.outline.bounds
    for x in (west + 10, east - 30):
        assert read_pixels(imagery, (x, south + 10, x + 20, north - 10)).valid.all()


@pytest.mark.parametrize("size", [1, 3, 7, 15, 25])
def test_the_quick_filters_are_scipys(size):
    values = np.random.default_rng(size).integers(-9, 1 << 24, (40, 9), np.int32)
    mask = ndimage.maximum_filter(values > 0.98 * (1 << 24), 5)
    assert (dilated(values, size) == ndimage.maximum_filter(values, size)).all()
    assert (eroded(values, size) == ndimage.minimum_filter(values, size)).all()
    assert (wide_parts(mask, size) == ndimage.grey_opening(mask, size)).all()


def test_the_network_is_shown_ground_that_fades_into_a_gap():
    shown = []

    def watching(windows, masks):
        shown.extend(windows)
        return by_colour(windows, masks)

    layout = laid_out(squares(112))
    chunk = next(chunks(layout, 224))
    valid = np.zeros((1792, 1792), bool)
    valid[:224, -100:] = True
    rgb = np.dstack([valid * np.uint8(200)] * 3)
    encode_chunk(chunk, Pixels(rgb, valid, valid & False, valid & False), watching)
    row = shown[0][100, :, 0].astype(int)
    assert (row[-100:] == 200).all() and row[-101] > 180 and row.min() > 100

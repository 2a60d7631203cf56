"""Bands, tile sets and sidecars: the true colours in the true place, or the true cause."""

import os
import re
import shutil
import sqlite3
import zipfile
from contextlib import closing
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from corner import BOUNDS, NORTH, PIXELS, PLACE, WEST, WHOLE, cause, shown
from helpers import ROADS, TOWN, layer, refusal, run, write_image
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import from_origin
from rasterio.warp import Resampling, reproject, transform

from geodamage.imagery import sources
from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.opening import open_imagery, open_scenes
from geodamage.project.folder import Project

ZOOM, WORLD_M = 18, 2 * np.pi * 6_378_137


def described(path, pixels, names, **profile):
    write_image(path, pixels, **PLACE, **profile)
    with rasterio.open(path, "r+") as image:
        image.descriptions = names
    return path


@pytest.mark.parametrize(
    ("order", "names"),
    [
        ([2, 1, 0], ["Band 1 (Blue)", "Band 2 (Green)", "Band 3 (Red)"]),
        ([2, 1, 0], ["B", "G", "R"]),
        ([0, 2, 0, 1, 0, 1], ["coastal_blue", "blue", "green_i", "green", "red", "red edge"]),
    ],
)
def test_bands_are_taken_by_their_names(tmp_path, order, names):
    assert np.array_equal(shown(described(tmp_path / "a.tif", PIXELS[order], names))[:3], PIXELS)


def test_false_colours_are_refused(tmp_path):
    infrared = described(tmp_path / "a.tif", PIXELS, ["NIR", "Red", "Green"])
    assert "no blue band, only NIR, Red, Green" in cause(infrared)
    assert "band 1 of --bands is NIR" in cause(infrared, bands=(1, 2, 3))
    for dtype, fill, options in [
        ("uint8", 0, {}),
        ("uint8", 255, {}),
        ("uint8", 0, {"compress": "jpeg", "photometric": "ycbcr"}),
        ("int16", -9999, {"nodata": -9999}),
    ]:
        pixels = PIXELS.astype(dtype)
        pixels[2] = fill
        path = write_image(tmp_path / "b.tif", pixels, **PLACE, **options)
        assert "blue band, number 3, is empty" in cause(path)


def test_ground_that_one_band_lacks_is_unseen(tmp_path):
    pixels = PIXELS.copy()
    pixels[2, :, :100] = 0
    seen = shown(write_image(tmp_path / "a.tif", pixels, **PLACE))[3]
    assert not seen[:, :100].any() and seen[:, 110:].all()


def test_one_file_a_band(tmp_path):
    mask = np.ones(PIXELS.shape[1:], bool)
    mask[:20, 100:120] = False

    def files(*names):
        (folder := tmp_path / Path(names[0]).stem).mkdir()
        return [
            write_image(folder / name, PIXELS[[band]], mask=mask, **PLACE)
            for name, band in zip(names, [2, 1, 0, 1], strict=False)
        ]

    named = files("Red Cross & co_blue.tif", "Red Cross & co_GREEN.tif", "x_red.tif", "x_nir.tif")
    lettered, numbered = files("k_B.tif", "k_G.tif", "k_R.tif"), files("B2.tif", "B3.tif", "B4.tif")
    for images in (named, [named[0].parent], lettered):
        assert np.array_equal(shown(*images), np.r_[PIXELS, [mask]] * mask)
    assert "not one each of red, green and blue" in cause(*named[1:])
    assert "nothing says which are red" in cause(*numbered)
    assert np.array_equal(shown(lettered[0])[:3], PIXELS[[2, 2, 2]] * mask)
    assert len(open_scenes(numbered, dates=["1 May", "2 May", "3 May"])[0]) == 3


@pytest.mark.parametrize("driver", ["GTiff", "PNG"])
def test_a_palette_gives_its_colours(tmp_path, driver):
    picture = Image.fromarray(PIXELS.transpose(1, 2, 0)).quantize(255)
    indices, colours = np.array(picture), np.reshape(picture.getpalette(), (-1, 3))
    wanted = colours[indices].transpose(2, 0, 1)
    indices[:20, 100:120], wanted[:, :20, 100:120] = 255, 0
    profile = PLACE | {"width": 256, "height": 256, "count": 1, "dtype": "uint8", "nodata": 255}
    with rasterio.open(path := tmp_path / "a", "w", driver, **profile) as image:
        image.write(indices, 1)
        image.write_colormap(1, dict(enumerate(map(tuple, colours))) | {255: (9, 99, 9)})
    for bands in (None, (1, 1, 1)):
        assert np.array_equal(shown(path, bands=bands)[:3], wanted)


@pytest.mark.parametrize("name", ["a.tif", "a.b.png"])
def test_a_prj_beside_a_world_file(tmp_path, name):
    path = tmp_path / name
    Image.fromarray(PIXELS.transpose(1, 2, 0)).save(path)
    path.with_suffix(".prj").write_text(PLACE["crs"].to_wkt(version="WKT1_ESRI"), "utf-8-sig")
    assert "has no place on the ground" in cause(path)
    path.with_suffix(".wld").write_text(f"0.5\n0\n0\n-0.5\n{WEST + 0.25}\n{NORTH - 0.25}\n")
    assert np.array_equal(shown(path)[:3], PIXELS)
    path.with_suffix(".prj").write_text("UTM, I think")
    assert ".prj: states no CRS that can be read" in cause(path)
    assert np.array_equal(shown(path, assume_crs="EPSG:32634")[:3], PIXELS)


@pytest.fixture(scope="module")
def web_tiles():
    """The sample town as RGBA tiles, by column and row."""
    (x,), (y,) = transform(PLACE["crs"], 3857, [WEST], [NORTH])
    tile_m = WORLD_M / 2**ZOOM
    left, top = int((x + WORLD_M / 2) / tile_m), int((WORLD_M / 2 - y) / tile_m)
    grid = from_origin(left * tile_m - WORLD_M / 2, WORLD_M / 2 - top * tile_m, *[tile_m / 256] * 2)
    sheet = np.zeros((4, 5 * 256, 7 * 256), "uint8")
    origin = {"src_transform": PLACE["transform"], "src_crs": PLACE["crs"]}
    into = {"dst_transform": grid, "dst_crs": "EPSG:3857", "dst_alpha": 4}
    reproject(WHOLE, sheet, **origin, **into, resampling=Resampling.lanczos)
    picture = Image.fromarray(sheet.transpose(1, 2, 0))
    return {
        (left + x, top + y): picture.crop([256 * n for n in (x, y, x + 1, y + 1)])
        for x, y in product(range(7), range(5))
    }


def corner_and_a_far_one(tiles):
    left, top = min(tiles)
    near = {(x, y): tile for (x, y), tile in tiles.items() if x < left + 3 and y < top + 3}
    return near | {(left + 2000, top + 2000): tiles[left + 1, top + 1]}


def assert_in_place(image):
    imagery = open_imagery([image])
    near, far = sorted(imagery.scenes, key=lambda scene: scene.outline.bounds)
    assert far.outline.area == pytest.approx(125**2, rel=0.1) and near.outline.area < 400**2
    layers = read_mosaics(imagery.scenes, imagery.crs, [BOUNDS])[0].layers
    assert layers[3, 2:, 2:].all() and np.abs(layers[:3] - PIXELS.astype(int)).mean() < 6


@pytest.mark.parametrize("scheme", ["xyz", "tms", "zyx"])
def test_a_folder_of_web_tiles_however_it_is_numbered(tmp_path, web_tiles, scheme):
    for (x, y), tile in corner_and_a_far_one(web_tiles).items():
        name = {"xyz": f"{x}/{y}", "tms": f"{x}/{2**ZOOM - 1 - y}", "zyx": f"{y}/{x}"}[scheme]
        (path := tmp_path / f"şehir & 50%/{ZOOM}/{name}.png").parent.mkdir(0o777, True, True)
        opaque = tile.getextrema()[3][0] == 255
        (tile.convert("RGB").quantize() if opaque else tile).save(path)
    (coarser := path.parents[2] / "3/4/5.png").parent.mkdir(parents=True)
    tile.save(coarser)
    Path(f"{coarser}.aux.xml").write_text("<PAMDataset/>")
    assert_in_place(tmp_path)


def test_a_damaged_tile_or_a_missing_part_is_unseen(tmp_path, web_tiles):
    left, top = min(web_tiles)
    for x, y in product(range(left, left + 4), range(top, top + 3)):
        (path := tmp_path / f"tiles/{ZOOM}/{x}/{y}.png").parent.mkdir(0o777, True, True)
        web_tiles[x, y].save(path)
    parts = [
        write_image(tmp_path / f"{colour}.tif", WHOLE[[band], :448, :672], **PLACE)
        for band, colour in enumerate(["red", "green", "blue"])
    ]
    stack = open_imagery(parts)
    parts[1].unlink()
    assert read_mosaics(stack.scenes, stack.crs, [BOUNDS])[0].unreadable.all()

    for content in (b"", b"<html>Too many requests</html>", path.read_bytes()[:5000]):
        path.write_bytes(content)
        imagery = open_imagery([tmp_path / "tiles"])
        _, south, east, _ = np.round(imagery.outline.bounds)
        corner = east - 60, south + 20, east - 20, south + 60
        sound, damaged = read_mosaics(imagery.scenes, imagery.crs, [BOUNDS, corner])
        assert sound.layers[3, 2:, 2:].all() and not damaged.layers[3].any()


def test_mbtiles_whose_bounds_are_the_world(tmp_path, web_tiles):
    facts = {
        "name": "a",
        "format": "png",
        "bounds": "-180,-85,180,85",
        "maxzoom": "20",
        "minzoom": "3",
    }
    columns = "zoom_level INTEGER, tile_column INTEGER, tile_row INTEGER, tile_data BLOB"
    with closing(sqlite3.connect(path := tmp_path / "a.mbtiles")) as database, database:
        database.execute("CREATE TABLE metadata (name, value)")
        database.execute(f"CREATE TABLE tiles ({columns})")
        database.executemany("INSERT INTO metadata VALUES (?, ?)", facts.items())
        for (x, y), tile in corner_and_a_far_one(web_tiles).items():
            tile.save(tmp_path / "tile.png")
            row = ZOOM, x, 2**ZOOM - 1 - y, (tmp_path / "tile.png").read_bytes()
            database.execute("INSERT INTO tiles VALUES (?, ?, ?, ?)", row)
    assert_in_place(path)


def test_a_stack_and_web_tiles_are_mapped_and_found_again(map_town, clean, web_tiles, tmp_path):
    for (x, y), tile in web_tiles.items():
        (path := tmp_path / f"tiles/{ZOOM}/{x}/{y}.png").parent.mkdir(0o777, True, True)
        tile.save(path, compress_level=1)
    bands = [
        write_image(tmp_path / f"{colour}.tif", WHOLE[[band], :, :672], **PLACE)
        for band, colour in enumerate(["red", "green", "blue"])
    ]
    folder = map_town(*bands, tmp_path / "tiles", *TOWN[1:])
    blocks = layer(folder)
    assert (blocks.damage == clean.damage).mean() >= 0.95
    assert set(blocks.image.dropna()) == {"red.tif", "tiles"}
    assert len(Project(folder).imagery(Project(folder).results()).scenes) == 2


def test_a_large_picture_is_decoded_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "LARGEST_SEQUENTIAL_PX", 100)
    path = write_image(tmp_path / "a.png", PIXELS, "PNG", **PLACE)
    (scene,) = open_imagery([path]).scenes
    with sources.opened(scene.source) as dataset:
        assert dataset.driver == "GTiff" and np.array_equal(dataset.read(), PIXELS)
    Path(scene.source.copy.path).unlink()
    sources._tiled_copy.cache_clear()  # as for a worker on another machine
    with sources.opened(scene.source) as dataset, sources.opened(scene.source) as again:
        assert dataset.driver == "GTiff" and dataset.name == again.name
    assert np.array_equal(read_mosaics([scene], scene.crs, [BOUNDS])[0].layers[:3], PIXELS)

    write_image(path, PIXELS[::-1], "PNG", **PLACE)
    assert np.array_equal(shown(path)[:3], PIXELS[::-1])
    os.truncate(path, path.stat().st_size // 2)
    assert not shown(path)[3, -50:].any()


@pytest.mark.parametrize("crs", [4326, 3857, 3832, 32760])
def test_ground_on_both_sides_of_the_antimeridian(tmp_path, crs):
    (x,), (y,) = transform(4326, crs, [179.9994], [-16.8])
    pixel = 4.6e-6 if crs == 4326 else 0.5
    grid = from_origin(x, y, pixel, pixel)
    imagery = open_imagery([write_image(tmp_path / "a.tif", PIXELS, crs=crs, transform=grid)])
    inside = imagery.outline.buffer(-6).bounds
    assert read_mosaics(imagery.scenes, imagery.crs, [inside])[0].layers[3].all()
    assert imagery.outline.area == pytest.approx(128**2, rel=0.1)


def test_each_refusal_names_its_cause(tmp_path):
    tiff = write_image(tmp_path / "whole.tif", PIXELS, **PLACE)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tiff, "a.tif")
    rasterio.shutil.copy(moved := shutil.copy(tiff, tmp_path / "moved.tif"), tmp_path / "a.vrt")
    moved.unlink()
    terms = [1.0] + [0.0] * 19
    camera = RPC(0, 1, 35, 1, terms, terms, 0, 1, 21, 1, terms, terms, 0, 1)
    corners = [
        GroundControlPoint(y, x, WEST + x, NORTH - y) for x, y in product((0, 256), repeat=2)
    ]
    write_image(tmp_path / "raw.tif", PIXELS, rpcs=camera)
    write_image(tmp_path / "framed.tif", PIXELS, rpcs=camera, gcps=corners, crs=PLACE["crs"])
    write_image(tmp_path / "sar.tif", PIXELS[:1].astype("complex64"), **PLACE)
    contents = {
        "empty.tif": b"",
        "login.tif": b"\n<!DOCTYPE html><html>",
        "lfs.tif": b"version https://git-lfs.github.com/spec/v1\n",
        "cut.tif": tiff.read_bytes()[:20],
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    causes = {
        "a.zip": "is a zip archive",
        "a.vrt": "names moved.tif, which is missing",
        "raw.tif": "needs orthorectifying",
        "framed.tif": "needs orthorectifying",
        "sar.tif": "is radar",
        "empty.tif": "is empty",
        "login.tif": "is a web page",
        "lfs.tif": "Git LFS pointer",
        "cut.tif": "cut short",
        ROADS: "not an image",
    }
    for name, words in causes.items():
        said = cause(tmp_path / name)
        assert words in said and ("Copy it again" in said) == (name in ("cut.tif", "empty.tif"))


def test_ground_of_a_file_that_a_mosaic_lacks_is_unreadable(tmp_path, caplog):
    _, height, width = WHOLE.shape
    half = f'yOff="0" xSize="{width // 2}" ySize="{height}"'
    write_image(tmp_path / "west.tif", WHOLE[..., : width // 2], **PLACE)
    rasterio.shutil.copy(tmp_path / "west.tif", mosaic := tmp_path / "a.vrt")

    def with_east(west):
        moved = west[0].replace(f'<DstRect xOff="0" {half}', f'<DstRect xOff="{width // 2}" {half}')
        return west[0] + moved.replace("west.tif", "east.tif")

    text = re.sub("<SimpleSource>.*?</SimpleSource>", with_east, mosaic.read_text(), flags=re.S)
    mosaic.write_text(text.replace(f'rasterXSize="{width // 2}"', f'rasterXSize="{width}"'))
    imagery = open_imagery([mosaic])
    (read,) = read_mosaics(imagery.scenes, imagery.crs, [imagery.outline.bounds])
    assert read.unreadable.shape == (height, width) and "cannot find east.tif" in caplog.text
    assert read.unreadable[:, width // 2 :].all() and read.layers[3, :, : width // 2].all()


def test_what_would_never_end_is_refused_or_cut_down(tmp_path):
    os.mkfifo(tmp_path / "pipe.tif")
    assert "is a pipe" in refusal("map", tmp_path / "pipe.tif", "--dry-run")

    def sparse(side_px):
        blocks = {"blockxsize": 4096, "blockysize": 4096, "sparse_ok": True, "bigtiff": "YES"}
        profile = PLACE | blocks | {"dtype": "uint8", "tiled": True, "compress": "deflate"}
        with rasterio.open(tmp_path / "a.tif", "w", "GTiff", side_px, 400_000, 1, **profile) as out:
            out.write(PIXELS[:1], window=((0, 256), (0, 256)))
        return tmp_path / "a.tif", "--dry-run", "--bbox", ",".join(map(str, BOUNDS))

    assert "0.02 km²" in run("map", *sparse(400_000))
    whole = run("map", *sparse(99_000)[:2], "--roads", ROADS)
    assert "9,900.00 km²" in whole and "not cut" in whole and "791,451 windows" in whole
    assert "one run takes 10,000" in refusal("map", *sparse(101_000)[:2])
    assert "spans 1,100 km" in refusal("map", *sparse(2_200_000))

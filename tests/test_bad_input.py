"""Bad input gets one line that names the file, the cause and the cure, and nothing is written."""

import errno
import json
import os
import re
import shutil
import sys

import click
import geopandas as gpd
import numpy as np
import pytest
from helpers import (
    DISTRICTS,
    ORTHO,
    REFERENCE,
    ROADS,
    TOWN,
    database,
    invoke,
    read_image,
    refusal,
    run,
    write_image,
)
from rasterio.transform import Affine

from geodamage.cli import main
from geodamage.models.folder import BUNDLED


@pytest.fixture
def refused(tmp_path):
    def refuse(*arguments):
        line = refusal("map", *arguments, "-o", tmp_path / "out")
        assert not (tmp_path / "out").exists()
        return line

    return refuse


@pytest.mark.parametrize(
    "option", ["--roads", "--admin", "--blocks", "--footprints", "--reference", "--before"]
)
def test_missing_and_unreadable_files(refused, tmp_path, option):
    assert "absent.gpkg: no such file" in refused(ORTHO, option, tmp_path / "absent.gpkg")
    (tmp_path / "junk.gpkg").write_bytes(b"not a map" * 99)
    assert "junk.gpkg: cannot be read" in refused(ORTHO, option, tmp_path / "junk.gpkg")


@pytest.mark.parametrize(
    ("option", "source"),
    [
        ("--roads", ROADS),
        ("--admin", DISTRICTS),
        ("--blocks", REFERENCE),
        ("--reference", REFERENCE),
    ],
)
def test_layers_elsewhere_or_without_a_crs(refused, tmp_path, option, source):
    found = gpd.read_file(source)
    found.set_geometry(found.translate(1, 0), crs=4326).to_file(tmp_path / "far.gpkg")
    assert "far.gpkg: does not overlap" in refused(ORTHO, option, tmp_path / "far.gpkg")
    found.to_file(tmp_path / "bare.shp")
    (tmp_path / "bare.prj").unlink()
    line = refused(ORTHO, option, tmp_path / "bare.shp")
    assert "bare.shp: has no CRS" in line and "--assume-crs EPSG:4326" in line


@pytest.mark.parametrize(
    "name",
    ["cut.shp", "cut.dbf", "cut.gpkg", "cut.geojson", "cut.fgb", "cut.parquet", "cut.shp.zip"],
)
def test_truncated_layers(refused, tmp_path, name):
    roads, given = gpd.read_file(ROADS), tmp_path / name.replace(".dbf", ".shp")
    roads.to_parquet(given) if name.endswith("parquet") else roads.to_file(given)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) * 3 // 4])
    assert f"{given.name}: cannot be read" in refused(ORTHO, "--roads", given)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_images_that_cannot_be_used(refused, tmp_path):
    pixels, place = read_image()
    small = pixels[:, :64, :64]
    assert "plain.png: has no CRS" in refused(write_image(tmp_path / "plain.png", small, "PNG"))
    assert "--assume-crs" in refused(
        write_image(tmp_path / "a.tif", small, transform=place["transform"])
    )
    coarse = place | {"transform": place["transform"] * Affine.scale(6)}
    assert "3.0 m pixels are too coarse" in refused(
        write_image(tmp_path / "b.tif", small, **coarse)
    )
    four = np.concatenate([small, small[:1]]).astype("uint16")
    assert "Give --bands" in refused(write_image(tmp_path / "c.tif", four, **place))
    assert "has 3 bands" in refused(ORTHO, "--bands", "5,3,2")
    assert "every pixel is blank" in refused(write_image(tmp_path / "d.tif", small * 0, **place))
    assert "do not fit its CRS" in refused(
        write_image(tmp_path / "e.tif", small, **place | {"crs": "EPSG:4326"})
    )


def test_wrong_kinds_of_layer(refused):
    assert "holds no polygons" in refused(ORTHO, "--admin", ROADS)
    assert "--blocks" in refused(ORTHO, "--roads", DISTRICTS)


def test_a_path_that_the_vector_library_cannot_take(refused, tmp_path):
    assert "with ! in it" in refused(ORTHO, "--roads", shutil.copy(ROADS, tmp_path / "a!.geojson"))
    assert "with ! in it" in refusal("map", ORTHO, "-o", tmp_path / "acil!")
    assert not (tmp_path / "acil!").exists()
    assert "with ; in it" in refused(ORTHO, "--roads", shutil.copy(ROADS, tmp_path / "a;.geojson"))


def test_a_folder_can_have_a_semicolon(folder):
    run("report", folder.rename(folder.with_name("a;b")), "--export", "shp")


@pytest.mark.parametrize("name", main.commands)
def test_an_option_that_takes_one_value_is_not_given_twice(name):
    for option in main.commands[name].params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            line = refusal(name, option.opts[0], "a", f"{option.opts[-1]}=b")
            assert f"{option.opts[-1]} is given 2 times" in line


def test_a_runtime_that_cannot_be_loaded(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "Visual C++" in refusal("map", ORTHO, "--dry-run")
    for name in ("geodamage.workflows.training", "geodamage.training.export"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    assert "Visual C++" in refusal("train", tmp_path, "-o", tmp_path / "model")


def test_files_that_a_scanner_holds_for_a_moment(folder, monkeypatch):
    replace = os.replace
    held = set()

    def replace_once_free(source, target):
        if source not in held:
            held.add(source)
            raise PermissionError(errno.EACCES, "in use by another process")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_once_free)
    run("report", folder, "--title", "Held for a moment")
    assert held and "Held for a moment" in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:1/a/b.gpkg?token=SECRET",
        "https://me:SECRET@127.0.0.1:1/SECRET/b.gpkg?sig=SECRET/SECRET#SECRET",
        "/vsicurl?url=http%3A%2F%2F127.0.0.1%3A1%2Fb.gpkg%3Ftoken%3DSECRET",
    ],
)
def test_no_refusal_repeats_a_token(folder, url):
    options = ["--roads", "--admin", "--blocks", "--footprints", "--reference", "--model"]
    lines = [refusal("map", ORTHO, option, url, "-o", folder) for option in options]
    lines += [refusal(command, url) for command in ("report", "refit", "explain", "run")]
    lines += [
        refusal("report", folder, "--labels", url.replace("gpkg", end)) for end in ("gpkg", "csv")
    ]
    lines.append(invoke("report", folder, url).stderr)
    for line in lines:
        assert "SECRET" not in line and re.search(r"b\.(gpkg|csv)", line), line


def test_options_that_cannot_work(refused):
    assert "multiple of 8" in refused(ORTHO, "--stride", 100)
    assert "below 1" in refused(ORTHO, "--threshold", 50)
    assert "--footprints" in refused(ORTHO, "--rules", "paper")
    assert "misses the image" in refused(ORTHO, "--bbox", "1,1,2,2")
    assert "only one" in refused(ORTHO, "--workers", 2, "--scheduler", "127.0.0.1:1")


def test_models_that_cannot_be_used(refused, tmp_path):
    assert "one of: cct" in refused(ORTHO, "--model", "nonesuch")
    model = shutil.copytree(BUNDLED / "cct", tmp_path / "model")
    card = json.loads((model / "card.json").read_text())
    for change, cause in [
        ({"format": 4}, "later version"),
        ({"classes": list("abcd")}, "its classes are a, b"),
    ]:
        (model / "card.json").write_text(json.dumps(card | change))
        assert cause in refused(ORTHO, "--model", model)
    (model / "card.json").write_text(json.dumps(card))
    os.truncate(model / "encoder.onnx", 1000)
    assert "damaged" in refused(ORTHO, "--model", model)


def test_an_output_that_is_not_ours_to_rewrite(folder, tmp_path):
    (tmp_path / "file").write_text("")
    assert "folder can be written" in refusal("map", *TOWN, "-o", tmp_path / "file/out")
    assert "no such file" in refusal("report", tmp_path)
    with database(folder) as connection:
        connection.execute("UPDATE about SET value = '4' WHERE key = 'format'")
    assert "later version" in refusal("map", *TOWN, "-o", folder)
    (folder / "damage.gpkg").unlink()
    gpd.read_file(ROADS).to_file(folder / "damage.gpkg")
    theirs = (folder / "damage.gpkg").read_bytes()
    assert "not written by geodamage" in refusal("map", *TOWN, "-o", folder)
    assert (folder / "damage.gpkg").read_bytes() == theirs

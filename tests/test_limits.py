"""Input past a limit is refused under a cap on memory, and read-only folders are named."""

import json
import os
import shutil
import subprocess

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from helpers import COMMAND, ORTHO, ROADS, TOWN, database, layer, refusal, require
from rasterio.transform import from_origin

from geodamage.models.folder import BUNDLED

WEST, SOUTH = 500_000, 3_899_700  # on the sample image


def limited(*arguments):
    """Run a command with 1.5 GB and 60 s of processor time, and without root's right to write."""
    require(shutil.which("prlimit") and shutil.which("setpriv"), "util-linux")
    caps = ["prlimit", "--data=1500000000", "--cpu=60"]
    if os.geteuid() == 0:
        caps += ["setpriv", "--bounding-set=-dac_override"]
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each reserves memory
    command = [*caps, *COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)


def refused(*arguments):
    result = limited(*arguments)
    assert result.returncode == 1, result.stderr
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def test_a_vast_image(tmp_path):
    place = {"crs": 32634, "transform": from_origin(400_000, 4_000_000, 0.5, 0.5), "tiled": True}
    sparse = {"blockxsize": 1024, "blockysize": 1024, "sparse_ok": True, "bigtiff": "YES"}
    path = tmp_path / "vast.tif"
    rasterio.open(path, "w", "GTiff", 400_000, 400_000, 3, dtype="uint8", **place, **sparse).close()
    assert "covers 40,000 km²" in refused("map", path, "-o", tmp_path / "out")


def test_too_many_vertices(tmp_path):
    line = shapely.linestrings(np.linspace([WEST, SOUTH], [WEST + 99, SOUTH + 99], 2000))
    gpd.GeoDataFrame(geometry=[line] * 11_000, crs=32634).to_file(roads := tmp_path / "roads.shp")
    line = refused("map", ORTHO, "--roads", roads, "-o", tmp_path / "out")
    roads.unlink()  # 350 MB
    assert "over 20,000,000 vertices" in line


def test_vertices_in_geoparquet(tmp_path, monkeypatch):
    monkeypatch.setattr("geodamage.vectors.region.VERTICES", 10)
    gpd.read_file(ROADS).to_parquet(tmp_path / "roads.parquet")
    assert "over 10 vertices" in refusal(
        "map", ORTHO, "--roads", tmp_path / "roads.parquet", "--dry-run"
    )


def test_lines_whose_crossings_would_not_fit_in_memory(tmp_path):
    ends = np.random.default_rng(0).uniform(0, 300, (20_000, 2, 2)) + np.array([WEST, SOUTH])
    gpd.GeoDataFrame(geometry=shapely.linestrings(ends), crs=32634).to_file(tmp_path / "a.gpkg")
    line = refused("map", ORTHO, "--roads", tmp_path / "a.gpkg", "-o", tmp_path / "out")
    assert "too many for roads" in line


@pytest.mark.slow
def test_a_model_too_large_to_load_or_to_build(tmp_path):
    model = shutil.copytree(BUNDLED / "cct", tmp_path / "model")
    card = json.loads((model / "card.json").read_text())
    card["settings"] |= {"window_widths": [4096], "window_depths": [64]}
    (model / "card.json").write_text(json.dumps(card))
    line = refused("explain", ORTHO, "--model", model, "-o", tmp_path / "a.png")
    assert "the most is 250,000,000" in line
    os.truncate(model / "encoder.onnx", 2 * 10**9)
    assert "smaller model" in refused("map", ORTHO, "--model", model, "-o", tmp_path / "out")


@pytest.fixture
def read_only():
    folders = []

    def protect(folder):
        folders.append(folder)
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)

    yield protect
    subprocess.run(["chmod", "-R", "u+w", *folders], check=True)


def test_inputs_in_a_read_only_folder_give_the_same_map(read_only, scheduler, clean, tmp_path):
    (disc := tmp_path / "disc").mkdir()
    gpd.read_file(ROADS).to_file(disc / "damage.gpkg")
    with database(disc) as connection:
        connection.execute("PRAGMA journal_mode = WAL")  # as QGIS can leave it
    image = shutil.copy(ORTHO, disc)
    read_only(disc)
    arguments = "map", image, "--roads", disc / "damage.gpkg", *TOWN[3:], "--scheduler", scheduler
    assert "folder can be written" in refused(*arguments, "-o", disc / "out")
    result = limited(*arguments, "-o", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    assert layer(tmp_path / "out").damage.equals(clean.damage)


@pytest.mark.parametrize("wal", [False, True])
def test_a_read_only_map_is_not_called_damaged(read_only, folder, wal):
    if wal:
        with database(folder) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
    read_only(folder)
    assert "folder can be written" in refused("report", folder)

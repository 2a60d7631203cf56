"""The examples, the wheel, the layering of the package, and files from earlier releases."""

import ast
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import get_args

import pytest
from helpers import COMMAND, ORTHO, REFERENCE, ROOT, TOWN, layer, require

from geodamage.cli import FETCHING_MODULES, TRAINING_MODULES
from geodamage.imagery.read_errors import sound_jpeg
from geodamage.options import Export

LAYERS = [
    "vectors",
    "imagery",
    "catalogues",
    "models",
    "inference",
    "damage",
    "labels",
    "validation",
    "project",
    "outputs",
    "training",
    "workflows",
    "cli",
]


@pytest.mark.parametrize(
    ("name", "said"),
    [("map_in_python", "a collapse inside"), ("learn_from_labels", "Label these next: N")],
)
@pytest.mark.slow
def test_examples(tmp_path, name, said):
    assert said in subprocess.check_output(
        [sys.executable, ROOT / f"examples/{name}.py"], cwd=tmp_path, text=True
    )


@pytest.fixture(scope="module")
def plain_install(tmp_path_factory):
    """Run Python on the unpacked wheel, with none of the extras."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(site := folder / "site")
    for name in (*TRAINING_MODULES, *FETCHING_MODULES):
        (site / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    # A wrong PROJ folder is what QGIS's own shell hands down.
    environment = os.environ | {"PYTHONPATH": str(site), "PROJ_DATA": str(folder)}

    def python(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return folder, python


def test_the_wheel_maps_by_itself(plain_install, clean):
    folder, python = plain_install
    assert max(path.stat().st_size for path in folder.glob("site/**/*")) < 15e6
    assert list(folder.glob("site/*.dist-info/**/NOTICE"))
    assert str(folder / "site") in python("-c", "import geodamage; print(geodamage)").stdout
    mapped = python(*COMMAND[1:], "map", *TOWN, "--device", "cuda")
    assert mapped.returncode == 0 and "torch is not installed" in mapped.stdout
    assert layer(folder / "ortho_damage").damage.equals(clean.damage)


@pytest.mark.slow
def test_only_training_needs_the_extra_and_it_says_so(plain_install, folder, scheduler):
    home, python = plain_install
    commands = [
        ["review", folder, "--sample", 20],
        ["report", folder, *(f"--export={kind}" for kind in get_args(Export))],
        ["refit", folder, "--labels", REFERENCE],
        ["dataset", ORTHO, "--labels", REFERENCE, "--scheduler", scheduler, "-o", "set"],
        ["plugin"],
        ["train", "set", "-o", "model"],
    ]
    in_turn = (
        "import json, sys; from geodamage.cli import main\n"
        "*first, last = json.loads(sys.argv[1])\n"
        "for words in first: main(words, standalone_mode=False)\n"
        "main(last)"
    )
    ran = python("-c", in_turn, json.dumps([list(map(str, words)) for words in commands]))
    assert "Traceback" not in ran.stderr and (home / "set/dataset.json").exists()
    assert ran.returncode == 1 and re.search(r'Error: .*"\.\[train\]".*whl/cpu\n$', ran.stderr)


def test_fetch_says_how_to_install_its_extra(plain_install):
    home, python = plain_install
    asked = ["--bbox=0,0,1,1", "--event-date=2023-02-06", "--catalog", home, "--overture", home]
    ran = python(*COMMAND[1:], "fetch", *asked, "--dry-run")
    assert ran.returncode == 1 and re.fullmatch(r'Error: .*"\.\[fetch\]"\n', ran.stderr)


def test_the_modules_of_the_train_extra_are_known_by_name():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    owners = packages_distributions()
    known = {owner for name in TRAINING_MODULES for owner in owners[name]}
    assert known == {
        re.split("[<>=]", line)[0] for line in project["optional-dependencies"]["train"]
    }
    assert not [line for line in project["dependencies"] if re.split("[<>=]", line)[0] in known]


def test_reading_an_image_leaves_logging_as_it_was():
    with sound_jpeg():
        assert logging.getLogger("rasterio._err").handlers
    for name in ("rasterio", "rasterio._err"):
        log = logging.getLogger(name)
        assert not log.level and all(isinstance(one, logging.NullHandler) for one in log.handlers)


@pytest.mark.parametrize("package", LAYERS)
def test_a_package_imports_only_from_those_before_it(package):
    for path in (ROOT / "geodamage" / package).rglob("*.py"):
        imports = [
            node.module
            for node in ast.walk(ast.parse(path.read_text("utf-8")))
            if isinstance(node, ast.ImportFrom)
        ]
        used = {name.split(".")[1] for name in imports if name.startswith("geodamage.")}
        assert not used & set(LAYERS[LAYERS.index(package) + 1 :]), path


def test_mapping_leaves_no_telemetry(tmp_path):
    """ONNX Runtime keeps a device id and its unsent events in the user's cache."""
    plain = {k: v for k, v in os.environ.items() if k not in ("ORT_DISABLE_TELEMETRY", "CI")}
    home = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path))
    subprocess.check_output([*COMMAND, "map", ORTHO, "--dry-run"], env=plain | home)
    assert not list(tmp_path.rglob("*onnxruntime*"))


@pytest.mark.parametrize("with_database", [False, True])
def test_the_users_own_datum_grids_are_used(tmp_path, with_database):
    grid = Path("/usr/share/proj/nzgd2kgrid0005.gsb")
    require(grid.exists(), "proj-data")
    (grids := tmp_path / "grids").mkdir()
    for path in [grid, *([grid.with_name("proj.db")] * with_database)]:
        shutil.copy(path, grids)
    script = (
        "from geodamage.cli.environment import settle_gdal_and_proj; settle_gdal_and_proj()\n"
        "import pyproj, rasterio.warp\n"
        "print(*rasterio.warp.transform('EPSG:27200', 'EPSG:4326', [2660000], [6000000])[0],"
        " pyproj.Transformer.from_crs(27200, 4326).transform(2660000, 6000000)[1])"
    )
    environment = os.environ | {"PROJ_DATA": str(grids)}
    said = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    # Without the grid, the longitude is 174.78847.
    assert list(map(float, said.split())) == pytest.approx([174.7884995] * 2, abs=1e-6)

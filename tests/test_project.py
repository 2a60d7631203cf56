"""The examples, the wheel, the layering of the package, and files from earlier releases."""

import ast
import os
import subprocess
import sys
import zipfile

import pytest
from helpers import COMMAND, ORTHO, ROOT, TOWN, layer

LAYERS = [
    "layers",
    "imagery",
    "models",
    "cover",
    "assess",
    "labels",
    "outputs",
    "training",
    "workflows",
    "cli",
]


@pytest.mark.parametrize(
    ("name", "said"),
    [("map_in_python", "a collapse inside"), ("learn_from_labels", "Label these next: N")],
)
def test_examples(tmp_path, name, said):
    assert said in subprocess.check_output(
        [sys.executable, ROOT / f"examples/{name}.py"], cwd=tmp_path, text=True
    )


def test_the_wheel_maps_by_itself(clean, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    assert max(path.stat().st_size for path in site.rglob("*")) < 15e6
    # A wrong PROJ folder is what QGIS's own shell hands down.
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"PYTHONPATH": str(site), "PROJ_DATA": str(tmp_path)},
        "text": True,
    }
    assert str(site) in subprocess.check_output(
        [sys.executable, "-c", "import geodamage; print(geodamage)"], **options
    )
    subprocess.check_output([sys.executable, "-m", "geodamage", "map", *TOWN], **options)
    assert layer(tmp_path / "ortho_damage").damage.equals(clean.damage)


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

import json
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import geopandas as gpd
import psutil
import pytest
import rasterio
from click.testing import CliRunner

from geodamage.cli import main

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data/sample"
ORTHO = SAMPLE / "ortho.tif"
ROADS, DISTRICTS, REFERENCE, BUILDINGS = (
    SAMPLE / f"{name}.geojson" for name in ("roads", "districts", "reference", "buildings")
)
TOWN = (ORTHO, "--roads", ROADS, "--admin", DISTRICTS)
COMMAND = [sys.executable, "-m", "geodamage"]
THRIFTY_DASK = {  # or the cluster spends the tests' time on watching itself
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "10s",
    "OMP_NUM_THREADS": "1",
}


def invoke(*arguments):
    return CliRunner().invoke(
        main, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "160"}
    )


def run(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def refusal(*arguments):
    """Return the one line with which a command refuses."""
    result = invoke(*arguments)
    assert result.exit_code == 1, result.output
    (line,) = [
        line for line in result.stderr.splitlines() if not line.startswith(("Grading", "Sampling"))
    ]
    return line


def layer(folder, name="blocks"):
    found = gpd.read_file(Path(folder, "damage.gpkg"), layer=name)
    return found.set_index("block_id").sort_index() if name == "blocks" else found


def about(folder):
    return {row.key: json.loads(row.value) for row in layer(folder, "about").itertuples()}


def database(folder):
    """Open the GeoPackage as another program would. Its triggers name GDAL's SQL functions."""
    connection = sqlite3.connect(
        Path(folder, "damage.gpkg"), isolation_level=None, check_same_thread=False
    )
    for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
        connection.create_function(name, 1, lambda shape: 0)
    return closing(connection)


def verify(folder, labels):
    with database(folder) as connection:
        connection.executemany(
            "UPDATE blocks SET verified = ? WHERE block_id = ?", [(v, k) for k, v in labels.items()]
        )


def edit(folder, statement, *values):
    with database(folder) as connection:
        connection.execute(statement, values)


def draw(folder, name, shape, **attributes):
    """Add a feature to a layer, as QGIS does: with no value that was not typed."""
    path = Path(folder, "damage.gpkg")
    crs = gpd.read_file(path, layer=name, rows=0).crs
    drawn = gpd.GeoDataFrame([attributes], geometry=[shape], crs=crs)
    drawn.to_file(path, layer=name, mode="a", promote_to_multi=True)


def verified(folder):
    return layer(folder).verified.dropna().to_dict()


def exported(folder, name="blocks"):
    found = gpd.read_file(Path(folder, f"{name}.geojson"))
    return found.set_index("block_id") if name == "blocks" else found


def files_holding(folder, text):
    """Return the files under a folder that hold some text, inside archives too."""

    def content(path):
        if not zipfile.is_zipfile(path):
            return path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))

    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in content(path)]


def classes_at(blocks, places):
    """Return the class that blocks give to the middle of each of places."""
    points = gpd.GeoDataFrame(geometry=places.representative_point().to_crs(blocks.crs).values)
    return points.sjoin(blocks[["damage", "geometry"]], how="left").damage.to_numpy()


def read_image(path=ORTHO):
    with rasterio.open(path) as source:
        return source.read(), {"crs": source.crs, "transform": source.transform}


def write_image(path, pixels, driver="GTiff", tags=None, mask=None, **profile):
    count, height, width = pixels.shape
    with rasterio.open(
        path, "w", driver, width, height, count, dtype=pixels.dtype, **profile
    ) as out:
        if tags:
            out.colorinterp = [rasterio.enums.ColorInterp[tag] for tag in tags]
        out.write(pixels)
        if mask is not None:
            out.write_mask(mask)
    return path


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def in_qgis(script, *arguments, home, **variables):
    """Run a script of the tests in QGIS's own Python: Debian's, unless another is named."""
    python = os.environ.get("GEODAMAGE_QGIS_PYTHON")
    require(python or Path("/usr/lib/python3/dist-packages/qgis").exists(), "python3-qgis")
    subprocess.run(
        [*shlex.split(python or "/usr/bin/python3"), ROOT / "tests" / script, *arguments],
        check=True,
        env=os.environ | {"QT_QPA_PLATFORM": "offscreen", "HOME": str(home), **variables},
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


@contextmanager
def started(*command, **options):
    """Run a process, and end it and its children afterwards."""
    # A shell makes its background jobs ignore Ctrl-C, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                member.kill()
        process.wait()


@contextmanager
def dask_cluster(folder, worker_prefix=()):
    """Start `dask scheduler` and `dask worker` on loopback, in a folder of their own."""
    dask, record = [sys.executable, "-m", "dask"], folder / "scheduler.json"
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        record,
    ]
    quiet = {"cwd": folder, "stderr": subprocess.DEVNULL, "env": os.environ | THRIFTY_DASK}
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            started(*dask, "scheduler", "--port", "0", *common, **quiet)
        )
        worker = stack.enter_context(
            started(*worker_prefix, *dask, "worker", "--nthreads=2", "--no-nanny", *common, **quiet)
        )
        wait_for(lambda: record.exists() and record.read_text().rstrip().endswith("}"))
        yield json.loads(record.read_text())["address"], {"scheduler": scheduler, "worker": worker}

"""Time geodamage from process start to all outputs written. Run it on an idle Linux machine.

    python pipelines/benchmark_speed.py TOWNS [ROW ...] [--release CHECKOUT] [--yardstick SCRIPT]

TOWNS holds the folders 11, 100 and 400: built-up ground of about so many km², each as ortho.tif
and roads.gpkg. Its folders province100 and province900 are mostly countryside, each as scenes/,
roads.gpkg and admin.gpkg. GEODAMAGE_DATA names the real data. Without a ROW, all are measured.
CHECKOUT is another version of this repository, which is then timed too. SCRIPT prints JSON with
dinov2_windows_per_s.

The built-up ground is Kahramanmaraş, repeated. A province has that town amid each scene of 25 km².
Row `province` sets 900 km² against 100, and `province_label` is `report` on the 900.
"""

import argparse
import compileall
import json
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import numpy as np
import pandas as pd
import psutil
import pyogrio
import rasterio
import rasterio.shutil
from distributed import Client
from rasterio.enums import Resampling
from rasterio.transform import Affine

HERE = Path(__file__).resolve().parents[1]
WINDOW_M = 112
FINE_PIXEL_M = 0.305
SAMPLE_S = 0.2  # between looks at memory; more of them would slow the run
SHORT_RUNS = 3  # of which the quickest counts
CLUSTER_WORKERS = 3


def timed(checkout, *arguments):
    """Run a checkout's command. Return its time, its processor time and its peak memory."""
    command = [sys.executable, "-m", "geodamage", *map(str, arguments)]
    start = time.perf_counter()
    cpu_before = children_cpu_s()
    client_cpu_s = client_bytes = all_bytes = 0
    with TemporaryFile("w+") as said:
        client = psutil.Popen(command, cwd=checkout, stdout=said, stderr=said)
        while client.poll() is None:
            with suppress(psutil.Error):  # a process can end at any moment
                client_cpu_s = sum(client.cpu_times()[:2])
                own = client.memory_info().rss
                workers = sum(child.memory_info().rss for child in client.children(recursive=True))
                client_bytes = max(client_bytes, own)
                all_bytes = max(all_bytes, own + workers)
            with suppress(psutil.TimeoutExpired):
                client.wait(SAMPLE_S)
        seconds = time.perf_counter() - start
        if client.returncode:
            said.seek(0)
            sys.exit(f"{' '.join(command)} failed in {checkout}:\n{said.read()}")
    all_cpu_s = children_cpu_s() - cpu_before
    return {
        "seconds": seconds,
        "client_cpu_s": client_cpu_s,
        "workers_cpu_s": all_cpu_s - client_cpu_s,
        "client_share": client_cpu_s / all_cpu_s,
        "client_gb": client_bytes / 1e9,
        "memory_gb": all_bytes / 1e9,
    }


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@dataclass(frozen=True)
class Bench:
    """One checkout, the towns that it maps, and a folder for its outputs."""

    checkout: Path
    towns: Path
    scratch: Path

    def map(self, name, image, roads, *options):
        """Map an image into an empty folder, and return the figures and that folder."""
        folder = self.scratch / name
        figures = timed(self.checkout, "map", image, "--roads", roads, *options, "-o", folder)
        km2 = area_km2(image)
        folder_mb = sum(path.stat().st_size for path in folder.rglob("*")) / 1e6
        pages = [folder / "map.html", *folder.glob("districts/*.html")]
        disk = {
            "folder_mb": folder_mb,
            "folder_mb_a_km2": folder_mb / km2,
            "map_html_mb": sum(page.stat().st_size for page in pages) / 1e6,
        }
        return {"km2": km2} | figures | disk, folder

    def report(self, folder):
        return timed(self.checkout, "report", folder)


def area_km2(image):
    if image.is_dir():
        return sum(map(area_km2, image.glob("*.tif")))
    with rasterio.open(image) as dataset:
        return dataset.width * dataset.height * abs(dataset.transform.determinant) / 1e6


@cache
def mapped(bench, size):
    """Map a town once, however many rows need it."""
    town = bench.towns / str(size)
    return bench.map(str(size), town / "ortho.tif", town / "roads.gpkg")


@cache
def mapped_province(bench, size):
    place = bench.towns / f"province{size}"
    admin = "--admin", place / "admin.gpkg"
    return bench.map(place.name, place / "scenes", place / "roads.gpkg", *admin)


def city(bench):
    figures, _ = mapped(bench, 100)
    return figures | {"windows_per_s": figures["km2"] * 1e6 / WINDOW_M**2 / figures["seconds"]}


def kahramanmaras(bench):
    town = Path(os.environ["GEODAMAGE_DATA"], "towns/kahramanmaras").resolve()
    inputs = town / "ortho.tif", town / "roads.shp"
    runs = [bench.map(f"small-{run}", *inputs)[0] for run in range(SHORT_RUNS)]
    return min(runs, key=lambda figures: figures["seconds"])


def growth(bench):
    """Set 400 km² against 100, and give what each further km² costs."""
    small, _ = mapped(bench, 100)
    large, _ = mapped(bench, 400)
    return large | compared(large, small)


def province(bench):
    """The same for 900 km² of province."""
    small, _ = mapped_province(bench, 100)
    large, _ = mapped_province(bench, 900)
    return large | compared(large, small)


def compared(large, small):
    ratios = {f"{name}_over_100": large[name] / small[name] for name in ("seconds", "memory_gb")}
    names = "client_cpu_s", "workers_cpu_s", "client_gb", "folder_mb", "map_html_mb"
    return ratios | slopes(large, small, names)


def slopes(large, small, names):
    more_km2 = large["km2"] - small["km2"]
    return {f"{name}_a_further_km2": (large[name] - small[name]) / more_km2 for name in names}


@contextmanager
def dask_cluster(bench):
    """Start `dask scheduler` and its workers on this machine. Yields the address and processes."""
    record = bench.scratch / "scheduler.json"
    common = ["--host", "127.0.0.1", "--scheduler-file", record]
    common += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *common]
            process = psutil.Popen(command, cwd=bench.checkout, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.terminate)
            return process

        scheduler = start("scheduler", "--port", "0")
        worker = "worker", "--no-nanny", "--nthreads", "1", "--memory-limit", "0"
        workers = [start(*worker) for _ in range(CLUSTER_WORKERS)]
        with Client(scheduler_file=str(record)) as client:
            client.wait_for_workers(CLUSTER_WORKERS, timeout=60)
            address = client.scheduler.address
        yield address, {"scheduler_cpu_s": [scheduler], "workers_cpu_s": workers}


def cluster(bench):
    """Set the small province against one of its scenes, on a scheduler with worker processes."""
    place = bench.towns / "province100"
    with dask_cluster(bench) as (address, parts):

        def spent():
            return {name: sum(sum(p.cpu_times()[:2]) for p in own) for name, own in parts.items()}

        def on_cluster(image):
            before = spent()
            options = "--admin", place / "admin.gpkg", "--scheduler", address
            figures, _ = bench.map(f"cluster-{image.stem}", image, place / "roads.gpkg", *options)
            figures |= {name: cpu_s - before[name] for name, cpu_s in spent().items()}
            return {name: figures[name] for name in ("km2", "seconds", "client_cpu_s", *parts)}

        small = on_cluster(min((place / "scenes").glob("*.tif")))
        large = on_cluster(place / "scenes")
    return large | slopes(large, small, ["client_cpu_s", *parts])


def pictures(bench):
    """Set 11 km² as a JPEG and a PNG with a world file against the TIFF."""
    town = bench.towns / "11"
    tiff, folder = mapped(bench, 11)
    report_s = bench.report(folder)["seconds"]
    found = {"seconds": tiff["seconds"], "memory_gb": tiff["memory_gb"], "report_s": report_s}
    for ending, options in {"jpg": {"quality": 90}, "png": {"zlevel": 1}}.items():
        image = bench.scratch / f"ortho.{ending}"
        rasterio.shutil.copy(town / "ortho.tif", image, worldfile=True, **options)
        figures, folder = bench.map(ending, image, town / "roads.gpkg")
        found[f"{ending}_map_over_tiff"] = figures["seconds"] / tiff["seconds"]
        found[f"{ending}_report_over_tiff"] = bench.report(folder)["seconds"] / report_s
    return found


def fine(bench):
    """Map the 11 km² with the pixels of a usual satellite delivery, which must be resampled."""
    town = bench.towns / "11"
    image = bench.scratch / "fine.tif"
    with rasterio.open(town / "ortho.tif") as source:
        scale = FINE_PIXEL_M / source.res[0]
        height, width = (int(side / scale) for side in source.shape)
        grid = {
            "height": height,
            "width": width,
            "transform": source.transform * Affine.scale(scale),
        }
        with rasterio.open(image, "w", **source.profile | grid) as copy:
            copy.write(source.read(out_shape=(height, width), resampling=Resampling.lanczos))
    figures, _ = bench.map("fine", image, town / "roads.gpkg")
    return figures


def label(bench):
    """Time `report` on the city, after one block was labelled as in QGIS."""
    _, folder = mapped(bench, 100)
    return report_after_a_label(bench, folder)


def province_label(bench):
    """The same on the large province."""
    _, folder = mapped_province(bench, 900)
    return report_after_a_label(bench, folder)


def report_after_a_label(bench, folder):
    with closing(sqlite3.connect(folder / "damage.gpkg", isolation_level=None)) as database:
        for name in ("IsEmpty", "MinX", "MaxX", "MinY", "MaxY"):  # its triggers name these
            database.create_function(f"ST_{name}", 1, lambda shape: 0)
        first_slight = "SELECT min(rowid) FROM blocks WHERE damage = 'slight'"
        database.execute(f"UPDATE blocks SET verified = 'severe' WHERE rowid = ({first_slight})")
    return bench.report(folder)


def field_rows(folder, count=1000):
    """Return a day's reports on a map: half by site id, and half by position."""
    rng = np.random.default_rng(0)
    sites, blocks = (
        pyogrio.read_dataframe(folder / "damage.gpkg", name, read_geometry=False).sample(
            count // 2, replace=True, random_state=rng
        )
        for name in ("collapses", "blocks")
    )
    by_id = sites[["site_id"]].assign(
        label=rng.choice(["confirmed", "intact", "damaged"], len(sites)),
        status=rng.choice(["", "assigned", "searching", "cleared"], len(sites)),
    )
    words = ["destroyed", "damaged", "intact", "confirmed", "rubble"]
    by_position = blocks[["latitude", "longitude"]].assign(label=rng.choice(words, len(blocks)))
    rows = pd.concat([by_id, by_position], ignore_index=True)
    return rows.assign(author="Team " + (rows.index % 20).astype(str), note="Voices heard")


def reports(bench):
    """Time `report` on the city with 1,000 field reports."""
    _, folder = mapped(bench, 100)
    field_rows(folder).to_csv(bench.scratch / "field.csv", index=False)
    copy = shutil.copytree(folder, bench.scratch / "reported")
    return timed(bench.checkout, "report", copy, "--labels", bench.scratch / "field.csv")


def encoders():
    """Return this checkout's encoders' windows a second, on one core."""
    import torch

    from geodamage.models.folder import load_model
    from geodamage.models.networks import torch_encoder
    from geodamage.models.runtime import onnx_encoder

    torch.set_num_threads(1)
    model = load_model()
    rng = np.random.default_rng(0)
    windows = list(rng.integers(0, 256, (32, 224, 224, 3), np.uint8))
    masks = list(rng.random((32, 6, 28, 28), np.float32))  # about as many tiles as in a city

    def rate(encode):
        start = time.perf_counter()
        encode(windows, masks)
        return len(windows) / (time.perf_counter() - start)

    kinds = {"int8": onnx_encoder(model, 1), "float32": torch_encoder(model, "cpu")}
    return {kind: max(rate(encode) for _ in range(SHORT_RUNS)) for kind, encode in kinds.items()}


def say(name, figures):
    rounded = {key: float(f"{value:.3g}") for key, value in figures.items()}
    print(name, json.dumps(rounded), flush=True)


ROWS = {row.__name__: row for row in (kahramanmaras, city, label, reports, growth, pictures)}
ROWS |= {row.__name__: row for row in (fine, province, province_label, cluster)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("towns", type=Path)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} and encoders")
    parser.add_argument("--release", type=Path)
    parser.add_argument("--yardstick", type=Path)
    options = parser.parse_args()
    rows = options.rows or [*ROWS, "encoders"]
    if unknown := set(rows) - {*ROWS, "encoders"}:
        parser.error(f"no row {', '.join(unknown)}")

    if options.yardstick:
        printed = subprocess.check_output([sys.executable, options.yardstick])
        peer = json.loads(printed)["dinov2_windows_per_s"]
        say("yardstick", {"dinov2_windows_per_s": peer})
    with TemporaryDirectory() as ours, TemporaryDirectory() as theirs:
        towns = options.towns.resolve()
        now = Bench(HERE, towns, Path(ours))
        release = options.release and Bench(options.release.resolve(), towns, Path(theirs))
        for bench in filter(None, [now, release]):
            compileall.compile_dir(bench.checkout / "geodamage", quiet=1)  # as installing does
        for name in filter(ROWS.__contains__, rows):
            figures = ROWS[name](now)
            if options.yardstick and name == "city":
                figures = figures | {"times_yardstick": figures["windows_per_s"] / peer}
            say(name, figures)
            if release and name != "reports":  # 0.2.0 takes none
                before = ROWS[name](release)
                speed_up = before["seconds"] / figures["seconds"]
                say(f"{name}, release", before | {"now_times_as_fast": speed_up})
    if "encoders" in rows:  # last, as torch's threads could disturb the rest
        say("encoders", encoders())


if __name__ == "__main__":
    main()

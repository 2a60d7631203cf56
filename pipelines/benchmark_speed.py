"""Time `geodamage map` from process start to all outputs written. Run it on an idle Linux machine.

    python pipelines/benchmark_speed.py CITY TOWN YARDSTICK

CITY (100 km²) and TOWN (11 km²) each hold ortho.tif and roads.gpkg. YARDSTICK is a script that
prints JSON with dinov2_windows_per_s. GEODAMAGE_DATA names the real data.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import numpy as np
import psutil
import shapely
import torch

from geodamage.assess.assessment import assess
from geodamage.assess.blocks import named_blocks, street_blocks
from geodamage.assess.street_network import noded
from geodamage.classes import GRADES, WINDOW_M, WINDOW_PX
from geodamage.cover.encoding import encode_chunk
from geodamage.cover.windows import chunks
from geodamage.imagery.reader import read_pixels
from geodamage.imagery.scenes import open_imagery
from geodamage.layers.roads import centre_lines, read_roads
from geodamage.layers.roles import Site
from geodamage.models.encoder import onnx_encoder
from geodamage.models.folder import load_model
from geodamage.models.networks import build_network
from geodamage.models.networks.loading import torch_encoder
from geodamage.workflows.request import Request
from geodamage.workflows.survey import survey


def say(name, **figures):
    print(
        json.dumps({name: {key: round(float(value), 2) for key, value in figures.items()}}),
        flush=True,
    )


def timed_map(image, roads, one_core=False):
    """Return seconds, and the peak of all processes' resident memory together, in GB."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "geodamage", "map", image, "--roads", roads, "-o", folder]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(
            ["taskset", "-c", "0"] * one_core + command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak,
                    sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]),
                )
            time.sleep(0.1)
        if process.returncode:
            sys.exit(f"geodamage map {image} failed")
        seconds = time.perf_counter() - start
        return {
            "seconds": seconds,
            "memory_gb": peak / 1e9,
            "map_html_mb": Path(folder, "map.html").stat().st_size / 1e6,
        }


def city_blocks(path):
    start, layer = time.perf_counter(), gpd.read_parquet(path)
    site = Site(layer.crs.to_wkt(), shapely.box(*layer.total_bounds))
    lines = noded(centre_lines(read_roads(path, site)))
    blocks = named_blocks(
        gpd.GeoDataFrame(geometry=street_blocks(lines, site.area, lines[:0]), crs=site.crs)
    )
    return {
        "seconds": time.perf_counter() - start,
        "blocks": len(blocks),
        "km2": site.area.area / 1e6,
    }


def encoders(image, roads):
    """Grade a town with the int8 and the float encoder on one core; time the paper's network."""
    torch.set_num_threads(1)
    model, request = load_model(), Request([image], roads)
    town, found, classes = survey(request), {}, []
    work = list(chunks(town.layout, WINDOW_PX))
    for name, encode in {
        "int8": onnx_encoder(model, 1),
        "torch": torch_encoder(model, "cpu"),
    }.items():
        spent = []

        def timed(windows, masks, encode=encode, spent=spent):
            start, answers = time.perf_counter(), encode(windows, masks)
            spent.append((len(windows), time.perf_counter() - start))
            return answers

        encoded = [
            encode_chunk(chunk, read_pixels(town.imagery, chunk.bounds), timed) for chunk in work
        ]
        classes.append(assess(encoded, town.layout, model, request.settings).blocks.damage)
        found[f"{name}_windows_per_s"] = np.divide(*np.sum(spent, 0))
    paper, sample = (
        build_network("cct-paper", 4, {}).eval(),
        (torch.zeros(4, 224, 224, 3), torch.ones(4, 7, 28, 28)),
    )
    with torch.inference_mode():
        paper(*sample)
        start = time.perf_counter()
        paper(*sample)
    found["paper_size_windows_per_s"] = 4 / (time.perf_counter() - start)
    return found | {
        "int8_same_class_percent": 100 * (classes[0] == classes[1])[classes[1].isin(GRADES)].mean()
    }


def main(city, town, yardstick):
    gc.set_threshold(100_000)  # as the command line does
    data = Path(os.environ["GEODAMAGE_DATA"])
    peer = json.loads(
        subprocess.check_output([sys.executable, yardstick], stderr=subprocess.DEVNULL)
    )["dinov2_windows_per_s"]
    two = timed_map(city / "ortho.tif", city / "roads.gpkg")
    rate = open_imagery([city / "ortho.tif"]).outline.area / WINDOW_M**2 / two["seconds"]
    say("city", **two, windows_per_s=rate, dinov2_windows_per_s=peer, times_dinov2=rate / peer)
    one = timed_map(city / "ortho.tif", city / "roads.gpkg", one_core=True)
    say("city on one core", **one, two_over_one=one["seconds"] / two["seconds"])
    say("town", **timed_map(town / "ortho.tif", town / "roads.gpkg"))
    small = data / "towns/kahramanmaras"
    say("kahramanmaras", **timed_map(small / "ortho.tif", small / "roads.shp"))
    say("aleppo blocks", **city_blocks(data / "formats/roads/aleppo.parquet"))
    say(
        "encoders on antakya",
        **encoders(data / "towns/antakya/ortho.tif", data / "towns/antakya/roads.gpkg"),
    )
    say("encoders on the town", **encoders(town / "ortho.tif", town / "roads.gpkg"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("city", "town", "yardstick"):
        parser.add_argument(name, type=Path)
    main(**vars(parser.parse_args()))

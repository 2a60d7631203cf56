"""STAC catalogues and Overture releases made from a town's files, and servers for them."""

import json
import multiprocessing
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import geopandas as gpd
import pystac
import rasterio
import shapely
from helpers import started, wait_for
from pystac.utils import str_to_datetime


def outline(image):
    with rasterio.open(image) as source:
        return gpd.GeoSeries([shapely.box(*source.bounds)], crs=source.crs).to_crs(4326).iloc[0]


def item(name, href, footprint, taken, **properties):
    shape = shapely.geometry.mapping(footprint)
    made = pystac.Item(name, shape, list(footprint.bounds), str_to_datetime(taken), properties)
    made.add_asset("visual", pystac.Asset(str(href), media_type=pystac.MediaType.COG))
    return made


def collection(name, items):
    made = pystac.Collection(name, name, pystac.Extent.from_items(items), license="CC-BY-4.0")
    made.providers = [pystac.Provider("Sky Survey")]
    made.add_items(items)
    return made


def static_catalogue(folder, **collections):
    """Write a catalogue with pystac, and return the path of its root."""
    root = pystac.Catalog("root", "Events")
    root.add_children(collection(name, items) for name, items in collections.items())
    root.normalize_hrefs(str(folder))
    root.save(pystac.CatalogType.SELF_CONTAINED)
    return folder / "catalog.json"


def item_list(path, *items):
    """Write items, or dicts as no library would write them, as one file."""
    features = [one if isinstance(one, dict) else one.to_dict(False, False) for one in items]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def overture_release(folder, **layers):
    """Write layers under Overture's folders, with its column `bbox` and its record of names."""
    themes = {"segment": "transportation", "building": "buildings", "division_area": "divisions"}
    for kind, layer in layers.items():
        (part := folder / f"theme={themes[kind]}/type={kind}").mkdir(parents=True)
        if "name" in layer:
            layer = layer.assign(names=[{"primary": name} for name in layer.name]).drop(
                columns="name"
            )
        layer.to_crs(4326).to_parquet(
            part / "part-00000.zstd.parquet", write_covering_bbox=True, row_group_size=500
        )
    return folder


class Ranges(SimpleHTTPRequestHandler):
    """Sends parts of files, and logs them. `fault` of the path and the log's rows can give a
    status to send instead, or "cut" to hang up halfway."""

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if fault := self.server.fault(self.path, requests_in(self.server.log)):
            self.record(0)
        if isinstance(fault, int):
            self.send_response(fault)
            self.send_header("Retry-After", "0")
            self.send_header("Content-Length", "0")
            return self.end_headers()
        if not (path.is_file() and self.headers["Range"]):
            self.record(path.stat().st_size if path.is_file() else 0)
            with suppress(ConnectionError):  # a client that wanted only the size
                super().do_GET()
            return None
        content = path.read_bytes()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        part = content[first : last + 1]
        self.record(len(part))
        self.send_response(206)
        self.send_header("Content-Length", len(part))
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        self.end_headers()
        return self.wfile.write(part[: len(part) // 2] if fault else part)

    def record(self, size):
        with self.server.log.open("a") as log:
            print(self.path, size, file=log)

    def log_message(self, *arguments):
        pass


def requests_in(log):
    return [(path, int(size)) for path, size in map(str.split, log.read_text().splitlines())]


@contextmanager
def serving(folder, log, fault=lambda path, requests: None):
    """Serve a folder from another process, as GDAL can hold the interpreter while it waits."""
    log.write_text("")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Ranges, directory=folder)) as server:
        server.log = log
        server.fault = fault
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            process.kill()
            process.join()


@contextmanager
def dead_server():
    """Hold a port on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def stac_api(folder, items):
    """Run rustac's STAC API, with these items in one collection."""
    made = collection("quake", items)
    made.clear_links()
    (folder / "collection.json").write_text(json.dumps(made.to_dict(False, False)))
    item_list(folder / "items.json", *(one.to_dict(False, False) | {"links": []} for one in items))
    with dead_server() as url:
        port = int(url.rpartition(":")[2])

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    rustac = Path(sys.executable).with_name("rustac")
    files = ["collection.json", "items.json"]
    options = {"cwd": folder, "stderr": subprocess.DEVNULL}
    with started(rustac, "serve", "--addr", f"127.0.0.1:{port}", *files, **options):
        wait_for(listens, 30)
        yield url

"""Images by URL, from servers that fail."""

import multiprocessing
import re
import socket
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from corner import BOUNDS, PIXELS, PLACE, cause
from helpers import (
    ORTHO,
    TOWN,
    about,
    files_holding,
    layer,
    refusal,
    run,
    write_image,
)

from geodamage.errors import ClusterError
from geodamage.imagery import read_errors, sources
from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.opening import open_imagery
from geodamage.inference import best_view


@contextmanager
def serving(content, fails):
    """Serve one file by range. A request gets a 503 where fails says so of its number."""
    # The server gets a process of its own, as GDAL can hold the interpreter while it waits.
    forking = multiprocessing.get_context("fork")
    manager = forking.Manager()
    requests = manager.list()

    class Ranges(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.answer(200, {"Content-Length": len(content), "Accept-Ranges": "bytes"})

        def do_GET(self):
            requests.append(self.headers["Range"])
            if fails(len(requests)):
                return self.answer(503, {"Content-Length": 0})
            first, last = map(int, re.findall(r"\d+", requests[-1]))
            part = content[first : last + 1]
            self.answer(
                206,
                {
                    "Content-Length": len(part),
                    "Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(content)}",
                },
            )
            return self.wfile.write(part)

        def answer(self, status, headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        (process := forking.Process(target=server.serve_forever)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/ortho.tif?token=SECRET", requests
        finally:
            process.kill()
            manager.shutdown()


def test_a_cog_by_url_from_a_server_that_fails_for_a_while(map_town, clean, tmp_path):
    rasterio.shutil.copy(ORTHO, tmp_path / "cog.tif", driver="COG")
    content = (tmp_path / "cog.tif").read_bytes()
    with serving(content, lambda number: False) as (url, requests):
        run("map", url, "--dry-run")
        opening = len(requests)
    with serving(content, lambda number: number == 1 or opening + 1 < number <= opening + 4) as (
        url,
        requests,
    ):
        folder = map_town(url, *TOWN[1:])
        assert all(requests) and len(requests) > opening + 4
        block = "--block", clean.damaged_m2.idxmax(), "-o", tmp_path / "why.png"
        assert "--image" in refusal("explain", folder, *block)
        run("explain", folder, *block, "--image", url)
    assert layer(folder).damaged_m2.equals(clean.damaged_m2) and about(folder)["unreadable_m2"] == 0
    assert not files_holding(folder, "SECRET")


def test_a_token_that_ends_a_url_names_nothing(scheduler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(ORTHO.read_bytes(), lambda number: False) as (url, _):
        url = url.replace("ortho.tif?token=", "download/")
        said = run("map", url, "--export", "gpx", "--scheduler", scheduler)
    (folder,) = tmp_path.iterdir()
    assert "SECRET" not in said + folder.name and not files_holding(folder, "SECRET")


@contextmanager
def store(monkeypatch, content):
    """Stand in for every kind of server. Yields its host, and the faults that it is to show."""
    # It gets a process of its own, as GDAL can hold the interpreter while it waits.
    forking = multiprocessing.get_context("fork")
    faults = forking.Array("i", 2)  # a status, and how many more requests get it

    class Ranges(BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = map(int, re.findall(r"\d+", self.headers["Range"] or "0-9999999"))
            status, body = 206 if self.headers["Range"] else 200, content[first : last + 1]
            if faults[1]:
                status, body, faults[1] = faults[0], b"", faults[1] - 1
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            if status == 206:
                last = first + len(body) - 1
                self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        host = f"127.0.0.1:{server.server_port}"
        settings = {
            "AWS_S3_ENDPOINT": host,
            "AWS_HTTPS": "NO",
            "AWS_VIRTUAL_HOSTING": "FALSE",
            "CPL_GS_ENDPOINT": f"http://{host}/",
            "AZURE_STORAGE_CONNECTION_STRING": "DefaultEndpointsProtocol=http;AccountName=a;"
            f"AccountKey=YQ==;BlobEndpoint=http://{host}/a",
            # No credentials are looked up, on this machine or at its cloud's metadata address.
            "AWS_NO_SIGN_REQUEST": "YES",
            "AWS_EC2_METADATA_DISABLED": "true",
            "CPL_AWS_EC2_API_ROOT_URL": f"http://{host}",
            "GS_NO_SIGN_REQUEST": "YES",
            "CPL_GCE_SKIP": "YES",
            "CPL_AZURE_VM_API_ROOT_URL": "disabled",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(read_errors, "REMOTE_WAITS_S", [0] * len(read_errors.REMOTE_WAITS_S))
        (process := forking.Process(target=server.serve_forever)).start()
        try:
            yield host, faults
        finally:
            process.kill()


@pytest.mark.parametrize("scheme", ["http", "s3", "gs", "az"])
def test_a_failed_request_is_tried_again_unless_it_is_hopeless(tmp_path, monkeypatch, scheme):
    content = write_image(tmp_path / "a.tif", PIXELS, **PLACE, tiled=True).read_bytes()
    with store(monkeypatch, content) as (host, faults):
        url = f"{scheme}://{host if scheme == 'http' else 'bucket'}/a.tif"
        for status in (503, 408, 429):
            faults[:] = status, 3
            imagery = open_imagery([url])
            faults[:] = status, 3
            (found,) = read_mosaics(imagery.scenes, imagery.crs, [BOUNDS], retry=True)
            assert np.array_equal(found.layers[:3], PIXELS) and not faults[1]
        for status, words in {
            403: "has expired",
            404: "no such file",
            503: "keeps failing",
        }.items():
            faults[:] = status, 1000
            assert words in cause(url)
            assert (faults[1] > 1000 - len(read_errors.REMOTE_WAITS_S)) == (status != 503)

        faults[:] = 403, 1000  # in the midst of a run
        with pytest.raises(ClusterError, match=r"a\.tif: .* has expired"):
            best_view.read_chunk(imagery.deliveries[0], imagery.crs, BOUNDS)


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setitem(sources.GDAL_SETTINGS, "GDAL_HTTP_LOW_SPEED_TIME", 1)
    monkeypatch.setattr(read_errors, "LAST_TRY_S", 1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.tif"
        assert "the server keeps failing" in refusal("map", url, "--dry-run")

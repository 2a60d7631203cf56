"""Long runs: killed, resumed and on a cluster."""

import os
import shutil
import signal
import subprocess
import sys
from itertools import count

import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import (
    BUILDINGS,
    COMMAND,
    ORTHO,
    ROADS,
    TOWN,
    about,
    dask_cluster,
    layer,
    read_image,
    refusal,
    run,
    started,
    verify,
    wait_for,
    write_image,
)

from geodamage.damage.partitions import batch_of
from geodamage.errors import ClusterError
from geodamage.inference.cluster import connect
from geodamage.options import DEFAULT_MODEL
from geodamage.project.folder import Project
from geodamage.workflows import Request, map_damage

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "start_new_session": True}
STOPPED = "Stopped. Run the same command to go on."


@pytest.fixture(scope="module")
def strip(scheduler, tmp_path_factory):
    """An image eight chunks long, and its blocks from an unbroken run."""
    folder = tmp_path_factory.mktemp("strip")
    pixels, place = read_image()
    path = write_image(
        folder / "strip.tif", np.tile(pixels[:, 200:648], (1, 1, 10)), tiled=True, **place
    )
    run("map", path, "--scheduler", scheduler, "-o", folder / "out")
    return path, layer(folder / "out")


def stored(folder):
    return set(folder.glob("geodamage_work/cover/*/[0-9]*.tif"))


def outputs(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.*")}


def workers_of(process):
    children = psutil.Process(process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


def ctrl_c(process):
    """Interrupt as a terminal does: every process of the command."""
    os.killpg(process.pid, signal.SIGINT)
    said = process.communicate()[1].decode().splitlines()
    assert [line for line in said if not line.startswith("Grading")] == [STOPPED]
    assert process.returncode == 130


def kill(process):
    process.kill()
    assert b"Traceback" not in process.communicate()[1] and process.returncode


def test_ctrl_c_while_the_workers_start(tmp_path):
    with started(*COMMAND, "map", ORTHO, "--workers", 1, "-o", tmp_path, **QUIET) as process:
        wait_for(lambda: workers_of(process))
        ctrl_c(process)


def test_a_small_town_starts_no_process_and_stops_at_ctrl_c(strip, tmp_path):
    with started(*COMMAND, "map", strip[0], "-o", tmp_path, **QUIET) as process:
        wait_for(lambda: stored(tmp_path))
        assert not workers_of(process)
        ctrl_c(process)


def test_a_worker_starts_without_the_libraries_of_the_client():
    listing = "import sys, geodamage.inference.worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert not {"pandas", "matplotlib", "torch"} & set(loaded)
    listing = "import sys, geodamage.damage.assessment; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert "pyogrio" not in loaded  # a second GDAL, of 40 MB in every worker


def test_jobs_on_a_finished_map_start_without_dask():
    listing = "import sys; from geodamage.workflows import refit, report; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert "geopandas" in loaded and "distributed" not in loaded


@pytest.mark.parametrize("stop", [kill, ctrl_c])
@pytest.mark.slow(but=["kill"])
def test_a_killed_run_leaves_outputs_whole_and_resumes(strip, map_town, folder, stop):
    image, whole = strip
    alone = image, "--forget", "all"
    before, chunks = outputs(folder), stored(folder)
    with started(*COMMAND, "map", *alone, "--workers", 1, "-o", folder, **QUIET) as process:
        wait_for(lambda: len(stored(folder) - chunks) > 1)  # so the first has its vectors too
        children = psutil.Process(process.pid).children(recursive=True)
        stop(process)
    wait_for(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children)
    )
    assert outputs(folder) == before
    resumed = layer(map_town(*alone))  # its folder held another map, so it has changes
    changes = ["change", "damage_before"]
    assert resumed.change.notna().any() and whole.change.isna().all()
    pd.testing.assert_frame_equal(resumed.drop(columns=changes), whole.drop(columns=changes))
    assert 0 < about(folder)["reused_chunks"] < about(folder)["chunks"]


def test_a_killed_worker_costs_time_only(strip, tmp_path):
    image, whole = strip
    with started(*COMMAND, "map", image, "--workers", 1, "-o", tmp_path, **QUIET) as process:
        wait_for(lambda: stored(tmp_path))
        (worker,) = workers_of(process)
        worker.kill()
        assert b"Traceback" not in process.communicate()[1] and process.returncode == 0
    pd.testing.assert_frame_equal(layer(tmp_path), whole)


@pytest.mark.slow
def test_a_worker_that_dies_while_it_assesses_costs_time_only(strip, tmp_path, monkeypatch):
    image, whole = strip
    batches = count()

    def batch_and_kill(*arguments):
        if next(batches) == 4:  # so the first is done, and others are under way
            for worker in set(workers_of(psutil.Process())) - others:
                worker.kill()
                killed.append(worker)
        return batch_of(*arguments)

    others = set(workers_of(psutil.Process()))
    killed = []
    monkeypatch.setattr("geodamage.workflows.network_pass.batch_of", batch_and_kill)
    map_damage(Request([image], output=tmp_path, workers=1))
    assert killed
    pd.testing.assert_frame_equal(layer(tmp_path), whole)


@pytest.mark.parametrize(("part", "said"), [("worker", "no worker"), ("scheduler", "is gone")])
@pytest.mark.slow(but=["worker-no worker"])
def test_a_cluster_that_is_lost_halfway_is_reported(strip, tmp_path, monkeypatch, part, said):
    monkeypatch.setattr("geodamage.inference.cluster.WORKER_WAIT_S", 1)
    monkeypatch.setattr("geodamage.inference.cluster.CONNECT_WAIT_S", 3)
    with dask_cluster(tmp_path) as (address, processes):

        def lose(done, total):
            if done == 1:
                processes[part].kill()

        with pytest.raises(ClusterError, match=said):
            map_damage(Request([strip[0]], output=tmp_path / "out", scheduler=address), lose)
    assert stored(tmp_path / "out")


def test_another_dask_and_tls_without_certificates_are_named(scheduler, tmp_path, monkeypatch):
    def refused(address):
        return refusal("map", ORTHO, "--scheduler", address, "-o", tmp_path)

    assert "TLS needs certificates" in refused(scheduler.replace("tcp:", "tls:"))
    monkeypatch.setattr("geodamage.inference.cluster.version", lambda package: "2020.1.0")
    assert f"runs Dask {distributed.__version__}, and this machine 2020.1.0" in refused(scheduler)


def test_a_local_cluster_leaves_the_environment_as_it_was(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    before = dict(os.environ)
    with connect(1, workers=1, scheduler=None):
        pass
    assert os.environ == before


def test_a_full_disk_leaves_outputs_whole(folder, clean):
    verify(folder, {clean.index[0]: "severe"})
    before = outputs(folder)
    for kilobytes in (100, 400):  # too little for the GeoPackage, and then for the pages
        capped = subprocess.run(
            ["prlimit", f"--fsize={kilobytes}000", *COMMAND, "report", folder],
            capture_output=True,
            text=True,
        )
        assert (
            capped.returncode == 1
            and len(capped.stderr.splitlines()) == 1
            and "room" in capped.stderr
        )
        assert outputs(folder) == before


def test_only_unchanged_work_is_reused(map_town, tmp_path):
    pixels, place = read_image()
    image = write_image(tmp_path / "a.tif", pixels, **place)

    def reused(*options):
        return about(map_town(image, *options))["reused_chunks"]

    assert [reused(), reused(), reused("--threshold", 0.4)] == [0, 1, 1]
    assert reused("--footprints", BUILDINGS) == 1
    (chunk,) = stored(tmp_path / "out")
    chunk.write_bytes(chunk.read_bytes()[:500])
    assert reused() == 0
    times = image.stat()
    write_image(image, pixels[:, ::-1], **place)  # the same size and, below, the same time
    os.utime(image, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert [reused(), reused("--roads", ROADS), reused("--roads", ROADS, "--stride", 208)] == [
        0,
        0,
        0,
    ]


def test_two_runs_do_not_share_a_folder(folder):
    with Project(folder).lock():
        assert "another geodamage command" in refusal("map", *TOWN, "-o", folder)


def test_an_unreadable_part_is_not_assessed_and_never_kept(scheduler, map_town, clean, tmp_path):
    image, whole = tmp_path / "ortho.tif", ORTHO.read_bytes()
    image.write_bytes(whole[: len(whole) // 2])
    assert "m² of the image was unreadable" in run(
        "map", image, *TOWN[1:], "--scheduler", scheduler, "-o", tmp_path / "out"
    )
    blocks = layer(tmp_path / "out").sort_values("latitude")
    assert set(blocks.damage[:12]) == {"not_assessed"} and blocks.damage[-6:].equals(
        clean.damage[blocks.index[-6:]]
    )
    unseen = layer(tmp_path / "out", "unseen")
    assert unseen[unseen.cause == "unreadable"].union_all().contains(blocks.centroid.iloc[0])
    both = map_town(image, *TOWN, name="both")
    assert layer(both).damage.equals(clean.damage)
    run(
        "explain",
        both,
        "--block",
        clean.damaged_m2[blocks.index[:12]].idxmax(),
        "-o",
        tmp_path / "a.png",
    )
    image.write_bytes(whole)
    assert layer(map_town(image, *TOWN[1:])).damage.equals(clean.damage)


def test_workers_need_the_image_but_not_the_model(clean, tmp_path):
    (private := tmp_path / "private").mkdir()
    model, image = shutil.copytree(DEFAULT_MODEL, private / "model"), shutil.copy(ORTHO, private)
    hide = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none "$0" && exec "$@"',
        private,
    ]
    if not shutil.which("unshare") or subprocess.run([*hide, "true"]).returncode:
        pytest.skip("a folder cannot be hidden from a worker here")
    with dask_cluster(tmp_path, worker_prefix=hide) as (address, _):
        run("map", *TOWN, "--model", model, "--scheduler", address, "-o", tmp_path / "out")
        assert "ortho.tif: a worker cannot open it" in refusal(
            "map", image, "--scheduler", address, "-o", tmp_path / "other"
        )
    assert layer(tmp_path / "out").damage.equals(clean.damage)

"""Encoding a run's chunks on Dask, a few at a time."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import islice
from uuid import uuid4

import dask
import shapely
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster, as_completed
from distributed.comm.core import CommClosedError
from distributed.system import MEMORY_LIMIT

from geodamage import __version__
from geodamage.cover.looking import place
from geodamage.cover.store import ChunkStore
from geodamage.cover.windows import Chunk
from geodamage.cover.worker import Job, JobPlugin, Outcome, work_on
from geodamage.errors import ClusterError
from geodamage.imagery.pictures import Picture
from geodamage.models.encoder import cuda_devices

WORKER_BYTES = 700_000_000  # what a worker needs, with as much again left for everything else
WORKER_WAIT_S = 60
LOCAL_SETTINGS = {
    # Sampling stacks for a dashboard that nobody opens costs a few per cent.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
    # Dask trims freed memory eagerly, and each window would then fault its pages in afresh.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**27,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


@dataclass(frozen=True)
class Cluster:
    client: Client
    threads: int  # that each worker's encoder may use


@dataclass
class Encoding:
    """What a pass over the image left in the store, and learned on the way."""

    keys: list[str] = field(default_factory=list)
    views: list[str] = field(default_factory=list)  # kept, so that adding a scene costs little
    grounds: dict[int, list[shapely.Geometry]] = field(default_factory=dict)  # by delivery
    pictures: list[Picture] = field(default_factory=list)
    has_tiles: bool = False
    reused: int = 0
    unreadable_m2: float = 0.0

    def add(self, outcome: Outcome) -> None:
        """Take in one more chunk."""
        self.keys.append(outcome.key)
        self.views += outcome.views
        for delivery, ground in outcome.grounds.items():
            self.grounds.setdefault(delivery, []).append(ground)
        self.pictures += outcome.pictures
        self.has_tiles |= outcome.has_tiles
        self.reused += outcome.reused
        self.unreadable_m2 += outcome.unreadable_m2


def fitting_workers() -> int:
    """Return one worker a GPU or else a core, as far as memory allows."""
    return cuda_devices() or max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES - 1))


@contextmanager
def connect(workers: int, scheduler: str | None) -> Iterator[Cluster]:
    """Join a scheduler, or start workers that listen to this machine only."""
    if scheduler:
        with _join(scheduler) as client:
            yield Cluster(client, threads=1)
        return
    with (
        dask.config.set(LOCAL_SETTINGS),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield Cluster(client, threads=max(1, CPU_COUNT // workers))


@contextmanager
def _join(scheduler: str) -> Iterator[Client]:
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"--scheduler {scheduler}: no Dask scheduler answers there. Start `dask scheduler`, "
            "and give the address that it prints."
        ) from error
    with client:
        _wait_for_a_worker(client)
        for worker, found in client.run(version, "geodamage", on_error="return").items():
            if found != __version__:
                raise ClusterError(
                    f"Worker {worker} lacks geodamage {__version__}. Install it there."
                )
        yield client


def _wait_for_a_worker(client: Client) -> None:
    try:
        client.wait_for_workers(1, timeout=WORKER_WAIT_S)
    except TimeoutError as error:
        raise ClusterError(
            "The Dask cluster has no worker. Start one with `dask worker`."
        ) from error


def encode_chunks(
    cluster: Cluster,
    job: Job,
    chunks: Iterator[Chunk],
    store: ChunkStore,
    advance: Callable[[int], None],
) -> Encoding:
    """Encode the chunks, and store each as it arrives. Only a few are ever in the task graph."""
    client, name, done = cluster.client, f"geodamage-{uuid4().hex}", Encoding()
    client.register_plugin(JobPlugin(job, cluster.threads), name)
    pending = as_completed(loop=client.loop)

    def top_up() -> None:
        room = 3 * max(1, sum(client.nthreads().values())) - pending.count()
        for chunk in islice(chunks, max(room, 0)):
            pending.add(client.submit(work_on, name, chunk, store.whole(place(chunk)), pure=False))

    try:
        top_up()
        for number, future in enumerate(pending, 1):
            outcome = future.result()
            future.release()
            top_up()
            if outcome:
                for key, encoded in outcome.unstored.items():
                    store.save(key, encoded)
                done.add(outcome)
            advance(number)
    except KilledWorker as error:
        raise ClusterError(
            "Workers keep dying, most likely for lack of memory. Run again with fewer --workers."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ClusterError(
            "The Dask scheduler is gone. Start it, and run the same command to go on."
        ) from error
    finally:
        with suppress(OSError):  # a scheduler that is gone has nothing to clear
            client.unregister_worker_plugin(name)
    done.keys.sort()
    done.views.sort()
    done.pictures.sort()
    return done

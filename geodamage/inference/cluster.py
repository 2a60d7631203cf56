"""Dask: starting or joining a cluster, and giving it a few tasks at a time."""

import asyncio
import ctypes
import logging
import operator
import os
import signal
import sys
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import islice
from multiprocessing import resource_tracker
from typing import Any, TypeVar
from uuid import uuid4

import dask
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster, Security, rpc
from distributed.comm.core import CommClosedError
from distributed.system import MEMORY_LIMIT
from distributed.versions import VersionMismatchWarning

from geodamage import __version__
from geodamage.errors import ClusterError
from geodamage.inference.store import CoverStore
from geodamage.inference.windows import Chunk
from geodamage.inference.worker import Job, JobPlugin, Outcome, work_on
from geodamage.memory import release_freed_memory
from geodamage.notes import note
from geodamage.options import Device

# What a worker needs, with as much again left for everything else. For a GPU it loads torch too.
WORKER_BYTES = {"cpu": 700_000_000, "cuda": 3_000_000_000}
CONNECT_WAIT_S = 10
WORKER_WAIT_S = 60
# Up to so many chunks, threads lose less by taking turns at Python than processes do by starting.
FEW_CHUNKS = 16
# Stored files travel in their tasks. Scattered, as Dask advises, they would die with a worker.
SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1GB"}
LOCAL_SETTINGS = SETTINGS | {
    # Sampling stacks for a dashboard that nobody opens costs a few per cent.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.low-level-log-length": 0,  # or the last thousand chunks are kept
    # Dask trims freed memory eagerly, and each window would then fault its pages in afresh.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**25,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}
SCHEDULER_GONE = "The Dask scheduler is gone. Start it, and run the same command to go on."

T = TypeVar("T")
R = TypeVar("R")
TASKS_A_THREAD = 3  # so that no worker waits while the client is busy
LONGEST_RUN = 4  # chunks that a task encodes
SILENCE_S = 5  # without a result, after which the cluster is asked whether it has workers


@dataclass(frozen=True)
class Cluster:
    """A Dask cluster, which may still be starting."""

    started: Callable[[], Client]  # waits until it is ready for work
    threads: int  # that each worker's encoder may use
    local: bool  # whether the workers are ours, and so can read our files


def fitting_workers(device: Device = "cpu") -> int:
    """Return one worker a core, as far as memory allows. One alone would leave a GPU half idle."""
    return max(1, min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES[device] - 1))


@contextmanager
def connect(
    chunks: int, workers: int | None, scheduler: str | None, device: Device = "cpu"
) -> Iterator[Cluster]:
    """Join a scheduler, or start workers for so many chunks while the caller goes on.

    Those listen to this machine only.
    """
    if scheduler:
        with dask.config.set(SETTINGS), _join(scheduler) as client:
            yield Cluster(lambda: client, threads=1, local=False)
        return
    in_processes = workers is not None or chunks > FEW_CHUNKS
    workers = workers or max(1, min(fitting_workers(device), chunks))
    with ExitStack() as stack, ThreadPoolExecutor(1) as meanwhile:
        starting = meanwhile.submit(stack.enter_context, _start(workers, in_processes))
        yield Cluster(starting.result, threads=max(1, CPU_COUNT // workers), local=True)


def await_threads(client: Client) -> int:
    """Count the workers' threads, once there are any. Left alone, Dask would wait for ever."""
    try:
        while not (threads := client.nthreads()):
            note("Dask", f"the cluster has no worker. Waiting {WORKER_WAIT_S} s for one.")
            client.wait_for_workers(1, timeout=WORKER_WAIT_S)
    except TimeoutError as error:
        raise ClusterError(
            "The Dask cluster has no worker. Start one with `dask worker`, and run the same "
            "command to go on."
        ) from error
    except OSError as error:
        raise ClusterError(SCHEDULER_GONE) from error
    return int(sum(threads.values()))


@contextmanager
def _start(workers: int, in_processes: bool) -> Iterator[Client]:
    with _environment_restored(), dask.config.set(LOCAL_SETTINGS), ExitStack() as stack:
        with _children_ignoring_ctrl_c():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                processes=in_processes,
                protocol="tcp://",
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                preload=["geodamage.inference.worker"] if in_processes else [],
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(cluster)
        yield stack.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))


@contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask hands workers their settings, such as one thread each, through our own environment."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _children_ignoring_ctrl_c() -> Iterator[None]:
    """A terminal interrupts every process, and each worker would print a traceback."""
    with ExitStack() as undo:
        if sys.platform == "win32":
            set_handler = ctypes.windll.kernel32.SetConsoleCtrlHandler
            set_handler(None, True)
            undo.callback(set_handler, None, False)
        else:
            resource_tracker.ensure_running()  # starting it later would lift the mask
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


@contextmanager
def _join(scheduler: str) -> Iterator[Client]:
    _check_dask("The scheduler", _versions_at(scheduler))
    # Dask's warning is a table of every library, and most of them may differ.
    with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
        client = Client(scheduler, timeout=CONNECT_WAIT_S, set_as_default=False)
    with client:
        await_threads(client)
        everyone: Any = client.get_versions()
        for worker, versions in everyone["workers"].items():
            _check_dask(f"Worker {worker}", versions)
        for worker, found in client.run(version, "geodamage", on_error="return").items():
            if found != __version__:
                raise ClusterError(
                    f"Worker {worker} lacks geodamage {__version__}. Install it there."
                )
        yield client


def _versions_at(scheduler: str) -> Any:
    """Ask without a Client, which can neither start nor close on another version of Dask."""

    async def ask() -> Any:
        security = Security().get_connection_args("client")
        async with rpc(scheduler, timeout=CONNECT_WAIT_S, connection_args=security) as remote:
            return await remote.versions()

    try:
        with ThreadPoolExecutor(1) as thread:  # in a notebook, ours runs a loop already
            return thread.submit(asyncio.run, ask()).result()
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"--scheduler {scheduler}: no Dask scheduler answers there. Start `dask scheduler`, "
            "and give the address that it prints."
        ) from error
    except TypeError as error:  # of tls:// without an SSL context
        raise ClusterError(
            f"--scheduler {scheduler}: TLS needs certificates. Name them under "
            "distributed.comm.tls in Dask's configuration."
        ) from error


def _check_dask(name: str, versions: Any) -> None:
    """Refuse another version of Dask, whose messages can be dropped without a word."""
    theirs = versions["packages"]["distributed"]
    ours = version("distributed")
    if theirs != ours:
        raise ClusterError(
            f"{name} runs Dask {theirs}, and this machine {ours}. On every machine, run: "
            f'pip install "dask[distributed]=={ours}"'
        )


def run_job(
    cluster: Cluster, job: Job, chunks: Iterator[Chunk], store: CoverStore
) -> Generator[tuple[str, Outcome | None], None, None]:
    """Yield each chunk's place and outcome once it is stored. It is None off the imagery."""
    client = cluster.started()
    name = f"geodamage-{uuid4().hex}"
    paths = store.scene_files_by_place()

    def task(run: list[Chunk]) -> Callable[[], dict[str, Outcome | None]]:
        stored = store.undamaged(path for chunk in run for path in paths[chunk.place])
        return partial(work_on, name, run, stored)

    client.register_plugin(JobPlugin(job, cluster.threads), name)
    try:
        for _, outcomes in _results(client, task, chunks, LONGEST_RUN):
            for place, outcome in outcomes.items():
                for path, content in outcome.new_files.items() if outcome else ():
                    store.save(path, content)
                yield place, outcome
    finally:
        with suppress(OSError):  # a scheduler that is gone has nothing to clear
            client.unregister_worker_plugin(name)


def map_runs(
    cluster: Cluster, task: Callable[[list[T]], Callable[[], R]], items: Iterable[T], longest: int
) -> list[R]:
    """Have the workers go through some items, and return each run's result, in their order.

    Args:
        cluster: The workers.
        task: Given a run of items, returns the function that a worker is to call.
        items: With neighbours after one another.
        longest: The most items in a run.
    """
    results = dict(_results(cluster.started(), task, iter(items), longest))
    return [results[number] for number in sorted(results)]


def _results(
    client: Client, task: Callable[[list[T]], Callable[[], R]], items: Iterator[T], longest: int
) -> Iterator[tuple[int, R]]:
    """Yield each run's number and result as it arrives. Only a few are ever in the task graph."""
    executor = client.get_executor(pure=False)
    runs = enumerate(_runs(items, longest, tasks=TASKS_A_THREAD * await_threads(client)))
    pending: dict[Future[R], int] = {}
    try:
        while True:
            room = TASKS_A_THREAD * await_threads(client) - len(pending)
            for number, run in islice(runs, max(room, 0)):
                pending[executor.submit(operator.call, task(run))] = number
            if not pending:
                return
            for future in wait(pending, SILENCE_S, FIRST_COMPLETED).done:
                yield pending.pop(future), future.result()
            release_freed_memory()  # or the buffers of past messages add up
    except KilledWorker as error:
        raise ClusterError(
            "Workers keep dying, most likely for lack of memory. Run again with fewer --workers."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ClusterError(SCHEDULER_GONE) from error


def _runs(items: Iterator[T], longest: int, tasks: int) -> Iterator[list[T]]:
    """Group neighbours, which share ground to decode. Runs shorten so that workers end together.

    >>> [len(run) for run in _runs(iter(range(17)), longest=4, tasks=2)]
    [4, 4, 4, 2, 1, 1, 1]
    """
    ahead: list[T] = []
    while ahead := [*ahead, *islice(items, longest * tasks - len(ahead))]:
        length = max(1, len(ahead) // tasks)
        yield ahead[:length]
        del ahead[:length]

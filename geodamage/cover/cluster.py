"""Encoding a run's chunks on Dask, a few at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar
from uuid import uuid4

import shapely
from distributed import Client, KilledWorker
from distributed.comm.core import CommClosedError

from geodamage.cover.connection import SCHEDULER_GONE, Cluster, await_threads
from geodamage.cover.store import ChunkStore
from geodamage.cover.windows import Chunk
from geodamage.cover.worker import Job, JobPlugin, Outcome, work_on
from geodamage.errors import ClusterError
from geodamage.imagery.pictures import Picture
from geodamage.notes import note

T = TypeVar("T")
TASKS_A_THREAD = 3  # so that no worker waits while the client is busy
LONGEST_RUN = 4  # chunks in a task
SILENCE_S = 5  # without a result, after which the cluster is asked whether it has workers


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


def encode_chunks(
    cluster: Cluster,
    job: Job,
    chunks: Iterator[Chunk],
    store: ChunkStore,
    advance: Callable[[int], None],
    on_stored: Callable[[str], None],
) -> Encoding:
    """Encode the chunks, and store each as it arrives. `on_stored` then gets its key."""
    client, name, done = cluster.started(), f"geodamage-{uuid4().hex}", Encoding()
    client.register_plugin(JobPlugin(job, cluster.threads), name)
    gpu_faults: set[str] = set()
    try:
        for number, outcome in enumerate(_outcomes(client, name, chunks, store), 1):
            if outcome:
                for key, encoded in outcome.unstored.items():
                    store.save(key, encoded)
                done.add(outcome)
                on_stored(outcome.key)
                if outcome.gpu_fault and outcome.gpu_fault not in gpu_faults:
                    gpu_faults.add(outcome.gpu_fault)
                    note("--device cuda", f"{outcome.gpu_fault}. The processor does the work.")
            advance(number)
    except KilledWorker as error:
        raise ClusterError(
            "Workers keep dying, most likely for lack of memory. Run again with fewer --workers."
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ClusterError(SCHEDULER_GONE) from error
    finally:
        with suppress(OSError):  # a scheduler that is gone has nothing to clear
            client.unregister_worker_plugin(name)
    done.keys.sort()
    done.views.sort()
    done.pictures.sort()
    return done


def _outcomes(
    client: Client, plugin: str, chunks: Iterator[Chunk], store: ChunkStore
) -> Iterator[Outcome | None]:
    """Yield each chunk's outcome as it arrives. Only a few are ever in the task graph."""
    executor = client.get_executor(pure=False)
    keys = store.keys_by_place()
    runs = _runs(chunks, tasks=TASKS_A_THREAD * await_threads(client))
    pending: set[Future[list[Outcome | None]]] = set()
    while True:
        room = TASKS_A_THREAD * await_threads(client) - len(pending)
        for run in islice(runs, max(room, 0)):
            stored = store.undamaged(key for chunk in run for key in keys[chunk.place])
            pending.add(executor.submit(work_on, plugin, run, stored))
        if not pending:
            return
        finished, pending = wait(pending, SILENCE_S, FIRST_COMPLETED)
        for future in finished:
            yield from future.result()


def _runs(chunks: Iterator[T], tasks: int) -> Iterator[list[T]]:
    """Group neighbours, which share ground to decode. Runs shorten so that workers end together.

    >>> [len(run) for run in _runs(iter(range(17)), tasks=2)]
    [4, 4, 4, 2, 1, 1, 1]
    """
    ahead: list[T] = []
    while ahead := [*ahead, *islice(chunks, LONGEST_RUN * tasks - len(ahead))]:
        length = max(1, len(ahead) // tasks)
        yield ahead[:length]
        del ahead[:length]

"""What a Dask worker does. It imports little, so that workers start quickly and stay small."""

import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import shapely
from distributed import WorkerPlugin, get_worker
from numpy.typing import NDArray

from geodamage import __version__
from geodamage.classes import PIXEL_M
from geodamage.errors import GpuError
from geodamage.imagery.pictures import Picture, picture
from geodamage.imagery.reader import Imagery
from geodamage.imagery.sources import keeping_open
from geodamage.inference.best_view import Views, look
from geodamage.inference.store import FORMAT, EncodedChunk, chunk_key
from geodamage.inference.windows import Chunk
from geodamage.models.folder import Model, cover_of
from geodamage.models.head import Floats
from geodamage.models.runtime import Encoded, Encoder, gpu_encoder, onnx_encoder
from geodamage.options import Device


@dataclass(frozen=True)
class Job:
    """What every chunk of a run shares. It is sent to each worker once."""

    imagery: Imagery
    models: tuple[Model, ...]  # a second one lends its cover map to a first that has none
    picture_m: float
    before: Imagery | None = None
    device: Device = "cpu"


class Outcome(NamedTuple):
    """What a worker found in a chunk."""

    key: str  # of the clearest view
    views: list[str]  # the keys of those that it was joined from, if it was
    unstored: dict[str, EncodedChunk]
    reused: bool  # the network was not run
    has_tiles: bool
    unreadable_m2: float
    grounds: dict[int, shapely.Geometry]  # that each delivery shows, by its number
    pictures: list[Picture]
    gpu_fault: str | None  # why the processor did the work of a GPU


class JobPlugin(WorkerPlugin):
    """Holds a job on a worker, even a late or restarted one, and loads its model once."""

    def __init__(self, job: Job, threads: int) -> None:
        self.job = job
        self.threads = threads

    def setup(self, worker: Any) -> None:
        self.gpu = worker.name if isinstance(worker.name, int) else 0
        self.gpu_fault: str | None = None
        self.digests = [model.digest for model in self.job.models]
        self.lock = Lock()
        self.loaded: dict[int | None, Encoder] = {}

    def encoder(self, gpu: int | None) -> Encoder:
        """Return the encoder for a GPU, or with None for the processor."""
        with self.lock:
            if gpu not in self.loaded:
                self.loaded[gpu] = job_encoder(self.job.models, self.threads, gpu)
        return self.loaded[gpu]


def dask_setup(worker: Any) -> None:
    """Spare the imports from every garbage collection. Dask calls this where it preloads us."""
    gc.freeze()


def job_encoder(models: Sequence[Model], threads: int, gpu: int | None = None) -> Encoder:
    """Return an encoder that takes vectors from the first model and the cover map from the last."""
    encoders = [
        onnx_encoder(model, threads) if gpu is None else gpu_encoder(model, gpu) for model in models
    ]

    def encode(windows: Sequence[NDArray[np.uint8]], masks: Sequence[Floats]) -> list[Encoded]:
        answers = [encoder(windows, masks) for encoder in encoders]
        pairs = zip(answers[0], answers[-1], strict=True)
        return [last._replace(vectors=first.vectors) for first, last in pairs]

    return encode


def work_on(
    plugin_name: str, run: Sequence[Chunk], stored: Mapping[str, bytes]
) -> list[Outcome | None]:
    """Find the clearest view of some neighbouring chunks, given what is stored for them."""
    plugin = get_worker().plugins[plugin_name]
    assert isinstance(plugin, JobPlugin)
    with keeping_open():
        return [_outcome_on_device(plugin, chunk, stored) for chunk in run]


def _outcome_on_device(
    plugin: JobPlugin, chunk: Chunk, stored: Mapping[str, bytes]
) -> Outcome | None:
    """Use a GPU if the job asks for one, until it fails."""
    if plugin.job.device == "cuda" and not plugin.gpu_fault:
        try:
            return _outcome(plugin, plugin.gpu, chunk, stored)
        except GpuError as error:
            plugin.gpu_fault = str(error)
    return _outcome(plugin, None, chunk, stored)


def _outcome(
    plugin: JobPlugin, gpu: int | None, chunk: Chunk, stored: Mapping[str, bytes]
) -> Outcome | None:
    job = plugin.job
    facts = [__version__, FORMAT, gpu is None, *plugin.digests]
    views = Views(chunk, partial(plugin.encoder, gpu), repr(facts), stored)
    calibration = cover_of(job.models[-1])
    after = look(job.imagery, views, calibration)
    if after is None:
        return None
    before = look(job.before, views, calibration) if job.before else None

    pictures = [picture("after", after.pixels, chunk.bounds, job.picture_m)]
    encoded = after.encoded
    earlier_keys = []
    if before:
        pictures.append(picture("before", before.pixels, chunk.bounds, job.picture_m))
        encoded = replace(encoded, before=before.encoded.cover)
        earlier_keys = before.keys
    key = after.keys[0]
    joined = []
    if len(after.keys + earlier_keys) > 1:
        key = chunk_key(chunk.place, repr([after.keys, earlier_keys, calibration]).encode())
        joined = after.keys + earlier_keys
    unstored = views.fresh if key in stored else views.fresh | {key: encoded}
    return Outcome(
        key=key,
        views=joined,
        unstored=unstored,
        reused=not views.fresh,
        has_tiles=len(encoded.tiles.masks) > 0,
        unreadable_m2=int(np.count_nonzero(after.pixels.unreadable)) * PIXEL_M**2,
        grounds=after.grounds,
        pictures=[item for item in pictures if item],
        gpu_fault=plugin.gpu_fault,
    )

"""What a Dask worker does. It imports little, so that workers start quickly and stay small."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import shapely
from distributed import WorkerPlugin, get_worker
from numpy.typing import NDArray

from geodamage import __version__
from geodamage.classes import PIXEL_M
from geodamage.cover.encoding import encode_chunk
from geodamage.cover.store import FORMAT, EncodedChunk
from geodamage.cover.windows import Chunk
from geodamage.errors import ClusterError
from geodamage.imagery.mosaic import can_open
from geodamage.imagery.pictures import Picture, picture
from geodamage.imagery.raster import Bounds
from geodamage.imagery.reader import Imagery, Pixels, read_pixels
from geodamage.models.encoder import Encoded, Encoder, cuda_devices, load_encoder
from geodamage.models.folder import Model
from geodamage.models.head import Floats
from geodamage.urls import file_name


@dataclass(frozen=True)
class Job:
    """What every chunk of a run shares. It is sent to each worker once."""

    imagery: Imagery
    models: tuple[Model, ...]  # a second one lends its cover map to a first that has none
    picture_m: float
    before: Imagery | None = None


class Outcome(NamedTuple):
    key: str
    encoded: EncodedChunk | None  # None where the client has it already
    unreadable_m2: float
    pictures: list[Picture]


class JobPlugin(WorkerPlugin):
    """Holds a job on a worker, even a late or restarted one, and loads its model once."""

    def __init__(self, job: Job, threads: int) -> None:
        self.job, self.threads = job, threads

    def setup(self, worker: Any) -> None:
        gpus = cuda_devices()
        self.gpu = (worker.name if isinstance(worker.name, int) else 0) % gpus if gpus else None
        self.lock = Lock()
        self.loaded: Encoder | None = None

    def encoder(self) -> Encoder:
        with self.lock:
            self.loaded = self.loaded or job_encoder(self.job.models, self.threads, self.gpu)
        return self.loaded


def job_encoder(models: Sequence[Model], threads: int, gpu: int | None = None) -> Encoder:
    """Return an encoder that takes vectors from the first model and the cover map from the last."""
    encoders = [load_encoder(model, threads, gpu) for model in models]

    def encode(windows: Sequence[NDArray[np.uint8]], masks: Sequence[Floats]) -> list[Encoded]:
        answers = [encoder(windows, masks) for encoder in encoders]
        return [b._replace(vectors=a.vectors) for a, b in zip(answers[0], answers[-1], strict=True)]

    return encode


def place(chunk: Chunk) -> str:
    return f"{chunk.west:.0f}_{chunk.north:.0f}"


def work_on(plugin_name: str, chunk: Chunk, stored: frozenset[str]) -> Outcome:
    """Read a chunk, and encode it unless the client has stored this very work.

    The key is made from the pixels themselves, so no changed file, URL or failed read can pass
    for an earlier one.
    """
    plugin = get_worker().plugins[plugin_name]
    assert isinstance(plugin, JobPlugin)
    job = plugin.job
    pixels = _read(job.imagery, chunk.bounds)
    unreadable_m2 = float(pixels.unreadable.sum()) * PIXEL_M**2
    shapes = shapely.to_wkb([chunk.area, *chunk.blocks, *chunk.streets])
    facts = [__version__, FORMAT, chunk.stride, plugin.gpu is None, chunk.block_ids.tolist()]
    facts += [model.digest for model in job.models]
    digest = hashlib.sha256(repr(facts).encode() + b"".join(shapes))
    digest.update(pixels.rgb.data)
    digest.update(np.packbits([pixels.valid, pixels.blurred, pixels.unreadable]).data)
    key = f"{place(chunk)}-{digest.hexdigest()[:20]}"

    pictures = [picture("after", pixels, chunk.bounds, job.picture_m)]
    if job.before:
        earlier = _read(job.before, chunk.bounds)
        pictures.append(picture("before", earlier, chunk.bounds, job.picture_m))
    encoded = None if key in stored else encode_chunk(chunk, pixels, plugin.encoder())
    return Outcome(key, encoded, unreadable_m2, [item for item in pictures if item])


def _read(imagery: Imagery, bounds: Bounds) -> Pixels:
    """Read a chunk. A spoilt part of a file is only unseen, but a missing file stops the run."""
    pixels = read_pixels(imagery, bounds, patient=True)
    if pixels.unreadable.any():
        for scene in imagery.scenes:
            if scene.outline.intersects(shapely.box(*bounds)) and not can_open(scene):
                raise ClusterError(
                    f"{file_name(scene.path)}: a worker cannot open it. Every worker needs the "
                    "image under the same path or URL; once it has, run the same command to go on."
                )
    return pixels

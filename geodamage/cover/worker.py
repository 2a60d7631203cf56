"""What a Dask worker does. It imports little, so that workers start quickly and stay small."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import shapely
from distributed import WorkerPlugin, get_worker
from numpy.typing import NDArray

from geodamage import __version__
from geodamage.classes import PIXEL_M
from geodamage.cover.looking import Views, chunk_key, look
from geodamage.cover.store import FORMAT, EncodedChunk
from geodamage.cover.windows import Chunk
from geodamage.imagery.pictures import Picture, picture
from geodamage.imagery.reader import Imagery
from geodamage.models.encoder import Encoded, Encoder, cuda_devices, load_encoder
from geodamage.models.folder import Model, cover_of
from geodamage.models.head import Floats


@dataclass(frozen=True)
class Job:
    """What every chunk of a run shares. It is sent to each worker once."""

    imagery: Imagery
    models: tuple[Model, ...]  # a second one lends its cover map to a first that has none
    picture_m: float
    before: Imagery | None = None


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


def work_on(plugin_name: str, chunk: Chunk, stored: Mapping[str, bytes]) -> Outcome | None:
    """Find the clearest view of a chunk, and of the earlier image, given what is stored for it."""
    plugin = get_worker().plugins[plugin_name]
    assert isinstance(plugin, JobPlugin)
    job = plugin.job
    facts = [__version__, FORMAT, plugin.gpu is None, *(model.digest for model in job.models)]
    views = Views(chunk, plugin.encoder, repr(facts), stored)
    calibration = cover_of(job.models[-1])
    after = look(job.imagery, views, calibration)
    if after is None:
        return None
    before = look(job.before, views, calibration) if job.before else None

    pictures = [picture("after", after.pixels, chunk.bounds, job.picture_m)]
    encoded, earlier_keys = after.encoded, []
    if before:
        pictures.append(picture("before", before.pixels, chunk.bounds, job.picture_m))
        encoded, earlier_keys = replace(encoded, before=before.encoded.cover), before.keys
    key, *others = keys = after.keys + earlier_keys
    if others:
        key = chunk_key(chunk, repr([after.keys, earlier_keys, calibration]).encode())
    return Outcome(
        key=key,
        views=keys if others else [],
        unstored=views.fresh | ({} if key in stored else {key: encoded}),
        reused=not views.fresh,
        has_tiles=len(encoded.tiles.masks) > 0,
        unreadable_m2=float(after.pixels.unreadable.sum()) * PIXEL_M**2,
        grounds=after.grounds,
        pictures=[item for item in pictures if item],
    )

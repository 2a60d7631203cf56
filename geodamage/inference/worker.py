"""What a Dask worker does. It imports little, so that workers start quickly and stay small.

In Dask, an error that chains one of GDAL's loses its type on the way to the client.
"""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import shapely
from distributed import WorkerPlugin, get_worker
from numpy.typing import NDArray
from safetensors.numpy import load, save
from xxhash import xxh3_64

from geodamage import __version__
from geodamage.classes import PIXEL_M, RUBBLE
from geodamage.errors import GpuError
from geodamage.grid import dilated
from geodamage.imagery.deliveries import Delivery
from geodamage.imagery.pictures import Picture, picture
from geodamage.imagery.reader import Imagery, Pixels
from geodamage.imagery.scene import fingerprint
from geodamage.imagery.sources import keeping_open
from geodamage.inference.best_view import best_view
from geodamage.inference.cover_raster import CoverMap, as_geotiff, from_geotiff
from geodamage.inference.encoding import (
    NONE_SKIPPED,
    Known,
    Skipped,
    View,
    encode_chunk,
    screen_chunk,
)
from geodamage.inference.store import MAP_FOLDER, stored_path
from geodamage.inference.windows import Chunk, requiring
from geodamage.memory import release_freed_memory
from geodamage.models.folder import Model
from geodamage.models.head import Floats
from geodamage.models.runtime import Encoded, Encoder, gpu_encoder, onnx_encoder
from geodamage.models.screen import Screen, load_screen
from geodamage.options import Device

FORMAT = 3  # part of every digest, so raise it when encoding changes its results
EARLIER_ROOF_CELLS = 9  # the width of ground in which a roof of an earlier image may now lie


@dataclass(frozen=True)
class Job:
    """What every chunk of a run shares. It is sent to each worker once."""

    imagery: Imagery
    models: tuple[Model, ...]  # a second one lends its cover map to a first that has none
    site_chances: Callable[[CoverMap], Floats]  # by the model's calibration
    picture_m: float  # the size of a pixel in the pages' pictures
    before: Imagery | None = None
    device: Device = "cpu"
    screen: bytes | None = None  # spares the models the windows that show only bare ground


class Outcome(NamedTuple):
    """What a worker found in a chunk."""

    place: str
    cover: str  # these four are paths in the store
    before: str | None
    tiles: str
    of_scenes: list[str]
    new_files: dict[str, bytes]
    encoded_windows: int  # on which the network had to run
    reused: bool  # the store had all of the answers
    has_tiles: bool
    unreadable_m2: float
    rubble_cells: int  # by the network alone, with no calibration
    graded: dict[int, shapely.Geometry]  # the ground that each delivery gave, by its number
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
        self.digests.append(xxh3_64(self.job.screen or b"").hexdigest())
        self.lock = Lock()
        self.loaded: dict[int | None, Encoder] = {}

    def teardown(self, worker: Any) -> None:
        """Make room for the assessment, which comes next."""
        self.loaded.clear()
        release_freed_memory()

    def encoder(self, gpu: int | None) -> Encoder:
        """Return the encoder for a GPU, or with None for the processor."""
        with self.lock:
            if gpu not in self.loaded:
                self.loaded[gpu] = job_encoder(self.job.models, self.threads, gpu)
        return self.loaded[gpu]

    @cached_property
    def screen(self) -> Screen | None:
        """The job's screen. It is too small to be worth a GPU."""
        return load_screen(self.job.screen) if self.job.screen else None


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
) -> dict[str, Outcome | None]:
    """Find the clearest view of some neighbouring chunks, given what is stored for them."""
    plugin = get_worker().plugins[plugin_name]
    assert isinstance(plugin, JobPlugin)
    with keeping_open():
        return {chunk.place: _outcome_on_device(plugin, chunk, stored) for chunk in run}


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
    facts = [__version__, FORMAT, gpu is None, chunk.stride, *plugin.digests]
    files = ChunkFiles(
        chunk.place,
        job.imagery.crs,
        repr(facts),
        partial(plugin.encoder, gpu),
        plugin.screen,
        stored,
    )
    # An earlier image grades nothing. It is never screened, as a roof may have left no trace.
    earlier = replace(chunk, blocks=chunk.blocks[:0], required=frozenset(chunk.starts))
    before = job.before and best_view(job.before, earlier, files.encode, job.site_chances)
    if before:
        chunk = requiring(chunk, dilated(before.view.cover.built > 0, EARLIER_ROOF_CELLS))
    after = best_view(job.imagery, chunk, files.encode, job.site_chances)
    if after is None:
        return None
    pictures = [picture("after", after.pixels, chunk.bounds, job.picture_m)]
    if before:
        pictures.append(picture("before", before.pixels, chunk.bounds, job.picture_m))
    return Outcome(
        place=chunk.place,
        cover=files.add_cover(after.view.cover),
        before=files.add_cover(before.view.cover) if before else None,
        tiles=files.add(f"{MAP_FOLDER}/{chunk.place}", after.view.tiles.to_bytes(), ".tiles"),
        of_scenes=files.of_scenes,
        new_files=files.new,
        encoded_windows=files.encoded_windows,
        reused=files.reused,
        has_tiles=len(after.view.tiles.masks) > 0,
        unreadable_m2=int(np.count_nonzero(after.pixels.unreadable)) * PIXEL_M**2,
        rubble_cells=int(np.count_nonzero(after.view.cover.probabilities[RUBBLE] > 0.5)),
        graded=after.graded,
        pictures=[item for item in pictures if item],
        gpu_fault=plugin.gpu_fault,
    )


@dataclass
class ChunkFiles:
    """The store's files for one chunk. A worker may share no disk, so it gets and returns them."""

    place: str
    crs: str
    facts: str  # all that an answer depends on, beside the pixels
    encoder: Callable[[], Encoder]
    screen: Screen | None
    stored: Mapping[str, bytes]
    new: dict[str, bytes] = field(default_factory=dict)
    of_scenes: list[str] = field(default_factory=list)
    scene_covers: dict[str, CoverMap] = field(default_factory=dict)  # by path
    encoded_windows: int = 0

    @property
    def reused(self) -> bool:
        """Whether the network did not run, and the screen found nothing that was not stored."""
        return not self.encoded_windows and not self.scene_covers.keys() & self.new.keys()

    def encode(self, delivery: Delivery, chunk: Chunk, pixels: Pixels) -> View:
        """Return a delivery's view of a chunk's area, and add to that delivery's files."""
        skipped = screen_chunk(chunk, pixels, self.screen) if self.screen else NONE_SKIPPED
        prefix = f"{fingerprint(delivery.scenes)}/{self.place}-{self._digest(pixels, skipped)}"
        view, known = encode_chunk(chunk, pixels, self._run_network, self._known(prefix), skipped)
        assert known.cover
        cover_path = self.add(prefix, as_geotiff(known.cover, self.crs), ".tif")
        vectors_path = self.add(prefix, save(dict(known.vectors)), ".safetensors")
        self.of_scenes += [cover_path, vectors_path]
        self.scene_covers[cover_path] = known.cover
        return view

    def add_cover(self, cover: CoverMap) -> str:
        """Return the path of a best view. It needs no file of its own if it is one scene's."""
        for path, of_scene in self.scene_covers.items():
            if np.array_equal(cover.bands, of_scene.bands):
                return path
        return self.add(f"{MAP_FOLDER}/{self.place}", as_geotiff(cover, self.crs), ".tif")

    def add(self, prefix: str, content: bytes, suffix: str) -> str:
        """Return a file's path, and send the file back unless the store has it."""
        path = stored_path(prefix, content, suffix)
        if path not in self.stored:
            self.new[path] = content
        return path

    def _known(self, prefix: str) -> Known:
        files = {path: content for path, content in self.stored.items() if path.startswith(prefix)}
        covers = [from_geotiff(files.pop(path)) for path in list(files) if path.endswith(".tif")]
        vectors = {key: value for content in files.values() for key, value in load(content).items()}
        return Known(max(covers, key=lambda cover: cover.encoded.sum(), default=None), vectors)

    def _run_network(
        self, windows: Sequence[NDArray[np.uint8]], masks: Sequence[Floats]
    ) -> list[Encoded]:
        self.encoded_windows += len(windows)
        return self.encoder()(windows, masks)

    def _digest(self, pixels: Pixels, skipped: Skipped) -> str:
        digest = xxh3_64(f"{self.facts}{sorted(skipped)}".encode())
        digest.update(np.ascontiguousarray(pixels.rgb).data)
        for mask in (pixels.valid, pixels.blurred, pixels.unreadable):
            digest.update(np.packbits(mask).data)
        return digest.hexdigest()

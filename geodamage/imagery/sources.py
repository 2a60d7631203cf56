"""Sources: what GDAL opens as one picture. That is a file, a stack of files or a set of tiles."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import NamedTuple

import rasterio
import rasterio.shutil
from rasterio import DatasetReader
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError, RasterioIOError
from rasterio.vrt import WarpedVRT

from geodamage.files import rename
from geodamage.urls import is_remote

GDAL_SETTINGS = {
    "GDAL_CACHEMAX": 64_000_000,  # its default is a twentieth of the machine, in every worker
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # or a truncated JPEG reads as grey ground
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # or a truncated PNG reads as noise
    "VRT_NUM_THREADS": 1,  # the workers have a core each already
    # A local VRT can name URLs too.
    "GDAL_HTTP_TIMEOUT": 60,
    "GDAL_HTTP_CONNECTTIMEOUT": 10,
    "GDAL_HTTP_LOW_SPEED_TIME": 15,  # of silence
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    # Or one failed request is remembered as the answer.
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/:/vsigs/:/vsiaz/",
}
REMOTE_SETTINGS = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}
SEQUENTIAL = ("JPEG", "PNG", "GIF", "BIGGIF", "WEBP")  # decoded from the top, for any part
LARGEST_SEQUENTIAL_PX = 4_000_000
MOST_COPIES = 8
TILED = "tiled.tif"
_copying = Lock()  # or each of a worker's threads would make its own copy


# An unplaced image is refused in our own words. Set once, as threads undo each other's filters.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio")


class Copy(NamedTuple):
    """A temporary file of a source's pixels that is quicker to read."""

    path: str  # on the machine that opened the imagery
    versions: tuple[tuple[int, int], ...]  # the size and time of each file that it was made from


@dataclass(frozen=True)
class Source:
    """Holds no open handle, so it can travel to a worker."""

    files: tuple[str, ...]  # the paths or URLs that it is made of
    address: str  # what GDAL is given: its one file, or XML that describes it
    options: tuple[tuple[str, str], ...] = ()  # for GDAL's driver
    copy: Copy | None = None

    @classmethod
    def of(cls, path: str) -> "Source":
        """Take a file as it is."""
        return cls((path,), path)

    @property
    def path(self) -> str:
        """The file by which messages name it."""
        return self.files[0]


@contextmanager
def opened(source: Source) -> Iterator[rasterio.DatasetReader]:
    """Open a source so that one transform places all its pixels, if anything does."""
    with as_stored(source) as dataset:
        if dataset.transform.is_identity and dataset.gcps[0]:
            # Warping follows control points only where GDAL chooses the grid itself.
            indexed = ColorInterp.palette in dataset.colorinterp
            with WarpedVRT(
                dataset,
                resampling=Resampling.nearest if indexed else Resampling.cubic,
                add_alpha=ColorInterp.alpha not in dataset.colorinterp,
                init_dest_nodata=False,
            ) as rectified:
                yield rectified
        else:
            yield dataset


@contextmanager
def as_stored(source: Source) -> Iterator[rasterio.DatasetReader]:
    """Open a source as it is."""
    # GDAL would read the tiles or bands of files that are gone as blank, or fail only later.
    if not all(is_remote(path) or Path(path).exists() for path in source.files):
        raise RasterioIOError("A file is gone.")
    address = _quickest_address(source)
    settings = GDAL_SETTINGS | (REMOTE_SETTINGS if is_remote(source.path) else {})
    with rasterio.Env(**settings), rasterio.open(address, **dict(source.options)) as dataset:
        yield dataset


def with_quick_copy(source: Source, dataset: rasterio.DatasetReader) -> Source:
    """Decode a large JPEG or PNG once, and not again for each chunk and each close-up."""
    slow = dataset.driver in SEQUENTIAL and dataset.width * dataset.height > LARGEST_SEQUENTIAL_PX
    if not slow or is_remote(source.path):
        return source
    stats = [Path(file).stat() for file in dataset.files]  # its world file and mask too
    versions = tuple((stat.st_size, stat.st_mtime_ns) for stat in stats)
    path = _own_copy(source, versions)
    return replace(source, copy=Copy(path, versions)) if path else source


def _quickest_address(source: Source) -> str:
    if not source.copy:
        return source.address
    if Path(source.copy.path).exists():
        return source.copy.path
    # A worker on another machine cannot see that file.
    return _own_copy(replace(source, copy=None), source.copy.versions) or source.address


def _own_copy(source: Source, versions: object) -> str | None:
    """Return this process's copy, or None if the source is damaged or the disk is full."""
    with _copying:
        path = Path(_tiled_copy(source, versions).name, TILED)
    return str(path) if path.exists() else None


@lru_cache(MOST_COPIES)
def _tiled_copy(source: Source, versions: object) -> TemporaryDirectory[str]:
    """Return a folder that lasts while it is cached. It is empty if the copy failed."""
    folder = TemporaryDirectory(prefix="geodamage-", ignore_cleanup_errors=True)
    partial = Path(folder.name, "partial.tif")
    with suppress(RasterioError, CPLE_BaseError), as_stored(source) as dataset:
        rasterio.shutil.copy(dataset, partial, "GTiff", tiled=True, bigtiff="IF_SAFER")
        rename(partial, partial.with_name(TILED))
    partial.unlink(missing_ok=True)
    return folder


class _LastOpened:
    """Holds one source at most, as GDAL's settings for it would apply to the next one too."""

    def __init__(self) -> None:
        self.stack = ExitStack()
        self.source: Source | None = None

    def open(self, source: Source) -> DatasetReader:
        if source != self.source:
            self.close()
            self.dataset = self.stack.enter_context(opened(source))
            self.source = source
        return self.dataset

    def close(self) -> None:
        self.source = None
        self.stack.close()


_last_opened: ContextVar[_LastOpened | None] = ContextVar("last_opened", default=None)


@contextmanager
def keeping_open() -> Iterator[None]:
    """During the block, this thread's `reading` leaves its source open for the next read."""
    with closing(_LastOpened()) as last:
        token = _last_opened.set(last)
        try:
            yield
        finally:
            _last_opened.reset(token)


@contextmanager
def open_or_reuse(source: Source) -> Iterator[DatasetReader]:
    """Open a source, unless it has been kept open."""
    if not (last := _last_opened.get()):
        with opened(source) as dataset:
            yield dataset
        return
    try:
        yield last.open(source)
    except RasterioError:
        last.close()  # GDAL complains only once, and then gives made-up pixels from its cache
        raise

"""Keeping a file open between reads. GDAL then decodes only once what neighbouring chunks share."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar

from rasterio import DatasetReader
from rasterio.errors import RasterioError

from geodamage.imagery.source import Source, opened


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
def reading(source: Source) -> Iterator[DatasetReader]:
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

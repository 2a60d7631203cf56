"""A spoilt JPEG tile in a GeoTIFF reads as made-up ground, and GDAL only warns of it."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock

from rasterio.errors import RasterioIOError

GDAL_LOG = logging.getLogger("rasterio._err")
# Each thread hears only of its own reads.
_complaints: ContextVar[list[str]] = ContextVar("complaints")


class _Listener(logging.Handler):
    """Listens to GDAL while any thread reads, and then leaves logging as it was."""

    readers = 0

    def emit(self, record: logging.LogRecord) -> None:
        if re.search("Corrupt JPEG data|Premature end of JPEG", record.getMessage()):
            _complaints.get([]).append(record.getMessage())

    def __enter__(self) -> None:
        with _lock:
            if not self.readers:
                self.their_level = GDAL_LOG.level
                # Or a program that quietens rasterio would turn the check off.
                GDAL_LOG.setLevel(min(GDAL_LOG.getEffectiveLevel(), logging.WARNING))
                GDAL_LOG.addHandler(self)
            self.readers += 1

    def __exit__(self, *error: object) -> None:
        with _lock:
            self.readers -= 1
            if not self.readers:
                GDAL_LOG.removeHandler(self)
                GDAL_LOG.setLevel(self.their_level)


_listener, _lock = _Listener(), Lock()


@contextmanager
def sound_jpeg() -> Iterator[None]:
    """Fail as any other bad read does, if the decoder complains during the block."""
    _complaints.set([])
    with _listener:
        yield
    if heard := _complaints.get():
        raise RasterioIOError(heard[0])

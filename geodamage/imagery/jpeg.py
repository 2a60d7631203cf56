"""A spoilt JPEG tile in a GeoTIFF reads as made-up ground, and GDAL only warns of it."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rasterio.errors import RasterioIOError

# Each thread hears only of its own reads.
_complaints: ContextVar[list[str]] = ContextVar("complaints")


class _Listener(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if re.search("Corrupt JPEG data|Premature end of JPEG", record.getMessage()):
            _complaints.get([]).append(record.getMessage())


logging.getLogger("rasterio").addHandler(_Listener())
# Or a program that quietens rasterio would turn the check off.
logging.getLogger("rasterio._err").setLevel(logging.WARNING)


@contextmanager
def sound_jpeg() -> Iterator[None]:
    """Fail as any other bad read does, if the decoder complains during the block."""
    _complaints.set([])
    yield
    if heard := _complaints.get():
        raise RasterioIOError(heard[0])

"""Reads that fail: finding them, retrying them, and naming their cause.

GDAL only warns of a spoilt JPEG tile in a GeoTIFF, and makes up its pixels.
"""

import logging
import re
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from threading import Lock
from typing import ParamSpec, TypeVar

from rasterio import DatasetReader
from rasterio.errors import RasterioError, RasterioIOError

from geodamage.errors import InputError
from geodamage.urls import file_name, is_remote

P = ParamSpec("P")
T = TypeVar("T")
LOCAL_WAITS_S = (0.2, 0.8)
REMOTE_WAITS_S = (0.5, 1, 2, 4, 8, 16)
LAST_TRY_S = 40  # each request to a silent server takes its whole timeout

NOT_AN_IMAGE = "not recognized as (being in )?a supported file format"
# What GDAL says of faults that waiting will not cure, and what they mean.
LASTING = {
    "NO_SIGN_REQUEST|No valid \\w+ credentials|Missing AZURE|InvalidCredentials": (
        "no credentials are set for its bucket. Set them, or for a public one "
        "AWS_NO_SIGN_REQUEST=YES (GS_ or AZURE_ for those stores)"
    ),
    "response code[^:]*: 40[013]|access ?denied|token has expired|SignatureDoesNotMatch": (
        "the server refuses access. Its token or password is wrong or has expired: get a new one"
    ),
    "response code[^:]*: (404|410)|(Object|Bucket)NotFound": (
        "the server has no such file. Check the address"
    ),
    "Range downloading not supported": "the server cannot send parts of a file. Download it first",
}
# How files begin that are taken for images. GDAL's wheels read neither ECW nor MrSID.
BEGINNINGS = {
    rb"\s*<(!doctype )?html": "is a web page, such as one to log in. Download the image itself",
    rb"version https://git-lfs": "is only a Git LFS pointer. Fetch the image with `git lfs pull`",
    rb"msid|e\x02|e\x03": "is MrSID or ECW, which cannot be read here. Export a GeoTIFF from QGIS",
    rb"\Z": "is empty. Copy it again",
}

GDAL_LOG = logging.getLogger("rasterio._err")
# Each thread hears only of its own reads.
_complaints: ContextVar[list[str]] = ContextVar("complaints")


def with_retries(path: str, read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call read until it works, for about a second on a disk and half a minute on a server."""
    start = time.monotonic()
    for wait in REMOTE_WAITS_S if is_remote(path) else LOCAL_WAITS_S:
        try:
            return read(*args, **kwargs)
        except RasterioError as error:
            if lasting_cause(error) or time.monotonic() + wait - start > LAST_TRY_S:
                raise
            time.sleep(wait)
    return read(*args, **kwargs)


def skipping_damaged_parts(dataset: DatasetReader) -> AbstractContextManager[None]:
    """Let a sample skip a file's damaged parts, which are reported when they are mapped.

    A server's fault passes, and must not change the sample. Nor may each read wait out its timeout.
    """
    return nullcontext() if any(map(is_remote, dataset.files)) else suppress(RasterioError)


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Refuse an image that cannot be read during the block, with the cause."""
    try:
        yield
    except RasterioError as error:
        raise InputError(f"{file_name(path)}: cannot be read: {cause_of(path, error)}.") from error


def cause_of(path: str, error: RasterioError) -> str:
    """Say why a read failed, and what cures that."""
    said = _chain(error)
    words = str(said[-1]).rstrip(". ")
    if lasting := lasting_cause(error):
        return lasting
    if not is_remote(path) and (own := _fault_of_file(Path(path))):
        return f"it {own}"
    if re.search(NOT_AN_IMAGE, words):
        return "it is not an image in a format that GDAL reads. Give a GeoTIFF"
    if missing := re.search(r"(.+): No such file or directory", words):
        return f"it names {file_name(missing[1])}, which is missing. Put that back"
    if is_remote(path) or is_remote(words) or re.search("HTTP|CURL", words):
        return f'the server keeps failing ("{words}"). Check the address, or download the file'
    if re.search("TIFF|JPEG|libpng|opj_|malformed|scanline", " ".join(map(str, said)), re.I):
        return "it is damaged or cut short. Copy it again"
    return f'GDAL says "{words}". Export it as a GeoTIFF'


def lasting_cause(error: BaseException) -> str | None:
    """Return the cause and cure of a server's fault that waiting will not cure, or None."""
    # Of an answer from S3, only the class of GDAL's error keeps the code.
    said = " ".join(map(repr, _chain(error)))
    return next((cause for words, cause in LASTING.items() if re.search(words, said, re.I)), None)


def _chain(error: BaseException | None) -> list[BaseException]:
    return [error, *_chain(error.__cause__ or error.__context__)] if error else []


def _fault_of_file(path: Path) -> str | None:
    if not path.exists():
        return "is no longer there. Put it back"
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except PermissionError:  # on Windows, also of a file that is still being copied
        return "is not open to you. Ask for permission to read it, or close what is writing it"
    if zipfile.is_zipfile(path):
        return "is a zip archive. Unpack it, and give the image or the folder"
    return next((fault for form, fault in BEGINNINGS.items() if re.match(form, start, re.I)), None)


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


_listener = _Listener()
_lock = Lock()


@contextmanager
def sound_jpeg() -> Iterator[None]:
    """Fail as any other bad read does, if the decoder complains during the block."""
    _complaints.set([])
    with _listener:
        yield
    if heard := _complaints.get():
        raise RasterioIOError(heard[0])

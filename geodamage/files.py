"""Writing files so that a kill or a full disk never leaves half of one."""

import hashlib
import os
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from geodamage.errors import OutputError

RENAME_WAITS_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def rename(source: Path, target: Path) -> Path:
    """Move a file or folder into place, over any file there.

    On Windows, virus scanners and sync clients hold a new file for a moment, so this retries.
    """
    for wait in RENAME_WAITS_S:
        with suppress(PermissionError):
            return source.replace(target)
        time.sleep(wait)
    return source.replace(target)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of path only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    partial.unlink(missing_ok=True)
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        rename(partial, path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """Yield path as an empty folder, in which to make files whole before moving them out.

    On Windows, files made in a TemporaryDirectory would stay private to their owner.
    """
    shutil.rmtree(path, ignore_errors=True)  # left by a command that was killed
    path.mkdir(parents=True)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def writing(path: str | Path) -> Iterator[None]:
    """Turn the system's refusals into a line that names the file and the cure."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OutputError(
            f"{error.filename2 or error.filename or path}: {error.strerror}. Make sure that the "
            "folder can be written, has room, and that no program holds the file; or choose "
            "another -o."
        ) from error


def keep_only(folder: Path, names: Collection[str]) -> None:
    """Delete all else in a folder."""
    for path in folder.glob("*"):
        if path.name not in names:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def free_name(names: Iterable[Path]) -> Path:
    """Return the first of some paths that nothing has."""
    return next(path for path in names if not path.exists())


def digest_of(content: bytes) -> str:
    """Return a short name for a file's content."""
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str | None:
    """Return that of a file, or None if there is none."""
    return digest_of(path.read_bytes()) if path.is_file() else None

"""Replacing the content of a GeoPackage that QGIS may have open all the while."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from geodamage.errors import OutputError
from geodamage.project import geopackage
from geodamage.project.geopackage import LockedError, reading


class _SavedMeanwhileError(Exception):
    """Stops a copy, which SQLite then rolls back."""


class WatchedGeoPackage:
    """An existing GeoPackage, to be rewritten only if nobody has saved to it meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = self._connect()
        self.version = self._ask("data_version")

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, timeout=geopackage.LOCK_WAIT_S)

    def _ask(self, pragma: str) -> object:
        with reading(self.path):
            return self.database.execute(f"PRAGMA {pragma}").fetchone()[0]

    @property
    def changed(self) -> bool:
        """Whether another program has saved to it since it was first watched."""
        return self._ask("data_version") != self.version

    def close(self) -> None:
        """Stop watching, and let go of any lock."""
        self.database.close()

    def copy_to(self, path: Path) -> Path:
        """Copy it as it stands, with the edits that are still in its write-ahead log."""
        path.unlink(missing_ok=True)
        try:
            with closing(sqlite3.connect(path)) as copy:
                self.database.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")  # QGIS turns WAL on while it edits
        except sqlite3.OperationalError as error:
            raise OutputError(f"{path.parent}: {error}. Check that the disk has room.") from error
        return path

    def overwrite(self, new: Path) -> bool:
        """Copy the new file in, unless this one has changed. One lock covers check and copy.

        Renaming over it would leave QGIS editing a file that no longer exists.
        """
        try:
            if self._ask("journal_mode") == "wal":
                # Here a writer does not stop a reader, so one connection can look while another
                # holds the lock, which the copy takes with its first page.
                with closing(self._connect()) as writer:
                    _copy(new, writer, after_each_step=self._stop_if_changed)
            else:
                # SQLite copies into no open transaction, but in this mode a lock outlasts one.
                self.database.executescript(
                    "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT"
                )
                self._stop_if_changed()
                _copy(new, self.database)
        except _SavedMeanwhileError:
            return False
        except sqlite3.OperationalError as error:
            if "locked" in str(error):
                raise LockedError(f"{self.path}: locked by another program.") from error
            raise OutputError(
                f"{self.path}: cannot be written ({error}). Check the disk."
            ) from error
        return True

    def _stop_if_changed(self) -> None:
        if self.changed:
            raise _SavedMeanwhileError


def _copy(
    source: Path, target: sqlite3.Connection, after_each_step: Callable[[], None] = lambda: None
) -> None:
    """Copy in one transaction, of several steps: no GeoPackage has as few pages as one step."""

    def progress(status: int, remaining: int, total: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise sqlite3.OperationalError("database is locked")
        if status != sqlite3.SQLITE_DONE:
            after_each_step()

    with closing(sqlite3.connect(source)) as database:
        database.backup(target, pages=8, progress=progress)

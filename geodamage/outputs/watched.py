"""Replacing the content of a GeoPackage that QGIS may have open all the while."""

import sqlite3
from contextlib import closing
from pathlib import Path

from geodamage.errors import OutputError
from geodamage.outputs import geopackage
from geodamage.outputs.geopackage import LockedError, reading


class Watched:
    """An existing GeoPackage, to be rewritten only if nobody has saved to it meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = sqlite3.connect(path, timeout=geopackage.LOCK_WAIT_S)
        self.version = self._version()

    def _version(self) -> int:
        with reading(self.path):
            return int(self.database.execute("PRAGMA data_version").fetchone()[0])

    def close(self) -> None:
        self.database.close()

    def copy_to(self, path: Path) -> None:
        try:
            with closing(sqlite3.connect(path)) as copy:
                self.database.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")  # QGIS turns WAL on while it edits
        except sqlite3.OperationalError as error:
            raise OutputError(f"{path.parent}: {error}. Check that the disk has room.") from error

    def overwrite(self, new: Path) -> bool:
        """Copy the new file in, in one transaction, unless this one has changed.

        Renaming over it would leave QGIS editing a file that no longer exists.
        """

        def refuse_to_wait(status: int, remaining: int, total: int) -> None:
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise sqlite3.OperationalError("database is locked")

        try:
            # Waiting for the lock comes before the check, so that an edit being saved is noticed.
            self.database.executescript("BEGIN IMMEDIATE; ROLLBACK")
            if self._version() != self.version:
                return False
            with closing(sqlite3.connect(new)) as source:
                source.backup(self.database, progress=refuse_to_wait)
        except sqlite3.OperationalError as error:
            if "locked" in str(error):
                raise LockedError(f"{self.path}: locked by another program.") from error
            raise OutputError(
                f"{self.path}: cannot be written ({error}). Check the disk."
            ) from error
        return True

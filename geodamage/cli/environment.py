"""Settings of the whole process, which must be made before NumPy, GDAL and PROJ load."""

import atexit
import gc
import os
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

# QGIS's shell points these at its own data, which does not fit the libraries installed here.
GDAL_SETTINGS = ("GDAL_DATA", "GDAL_DRIVER_PATH")
PROJ_SETTINGS = ("PROJ_DATA", "PROJ_LIB")
PROJ_DATABASE = "proj.db"


def tune_process() -> None:
    """Set what a library must leave to its caller, before NumPy and Arrow load."""
    gc.set_threshold(500_000)  # imports and a city are many small objects, and hardly any garbage
    atexit.register(gc.freeze)  # or Python spends half a second on collecting it as it ends
    # Arrow's own allocator would keep a store of freed memory beside the system's.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # After each small product, OpenBLAS's threads would spin on the workers' cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def settle_gdal_and_proj() -> None:
    """Drop the settings of another GDAL, but keep the user's datum grids."""
    for name in filter(_is_foreign, GDAL_SETTINGS):
        del os.environ[name]
    if settings := [os.environ.pop(name) for name in PROJ_SETTINGS if _is_foreign(name)]:
        folders = [Path(folder).resolve() for folder in settings[0].split(os.pathsep) if folder]
        with suppress(OSError):  # such as Windows, where making links takes a right
            folder = str(_usable_proj_folder(folders))
            os.environ["PROJ_DATA"] = folder  # for GDAL
            os.environ.setdefault("PROJ_USER_WRITABLE_DIRECTORY", folder)  # for pyproj


def _is_foreign(name: str) -> bool:
    return bool(os.environ.get(name)) and not Path(os.environ[name]).is_relative_to(sys.prefix)


def _usable_proj_folder(folders: Sequence[Path]) -> Path:
    """Return one folder with the user's files and a database that our PROJ can read.

    rasterio searches only one, and fails on the database of an older PROJ.
    """
    rasterio_spec = find_spec("rasterio")
    assert rasterio_spec and rasterio_spec.origin
    ours = Path(rasterio_spec.origin).with_name("proj_data").resolve(strict=True)
    if len(folders) == 1 and _layout_version(folders[0]) >= _layout_version(ours):
        return folders[0]
    joined = TemporaryDirectory(prefix="geodamage-")
    atexit.register(joined.cleanup)
    files = {path.name: path for folder in [*folders[::-1], ours] for path in folder.glob("*")}
    for name, path in files.items():
        Path(joined.name, name).symlink_to(path)
    return Path(joined.name)


def _layout_version(folder: Path) -> list[int]:
    query = "SELECT value FROM metadata WHERE key LIKE 'DATABASE.LAYOUT.VERSION.%' ORDER BY key"
    address = f"{(folder / PROJ_DATABASE).as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        return [int(value) for (value,) in database.execute(query)]
    return []

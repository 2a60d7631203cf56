"""Reading and writing `damage.gpkg`, which QGIS may have open all the while."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from geodamage.errors import OutputError
from geodamage.store.damage_map import FORMAT, LAYERS, About, DamageMap

ABOUT, STYLES = "about", "layer_styles"
LOCK_WAIT_S = 5


class LockedError(OutputError):
    """Another program is in the middle of writing the GeoPackage."""


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        sqlite3.DatabaseError,
        DataSourceError,
        DataLayerError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        if "locked" in str(error):
            raise LockedError(
                f"{path}: locked by another program. Close it there, and run again."
            ) from error
        raise OutputError(
            f"{path}: damaged, or not written by geodamage, so it is left as it is. "
            "Move it away, or choose another folder with -o."
        ) from error


def read_about(path: Path) -> About:
    if not path.is_file():
        raise OutputError(f"{path}: no such file. Give the folder that `geodamage map` wrote.")
    # Opening it with SQLite first also rolls back a write that was killed.
    with _reading(path), closing(sqlite3.connect(path, timeout=LOCK_WAIT_S)) as database:
        facts = {
            key: json.loads(value)
            for key, value in database.execute(f"SELECT key, value FROM {ABOUT}")
        }
        if facts["format"] > FORMAT:
            raise OutputError(
                f"{path}: written by a later version of geodamage. Upgrade to use it."
            )
        return About(**facts)


def layer_names(path: Path) -> list[str]:
    with _reading(path):
        return [name for name, _ in pyogrio.list_layers(path)]


def read_layer(path: Path, name: str) -> gpd.GeoDataFrame:
    with _reading(path):
        # Arrow keeps a column of whole numbers whole, even with gaps in it.
        kinds = {"int64": pd.Int64Dtype(), "int32": pd.Int32Dtype()}
        layer = pyogrio.read_dataframe(
            path,
            layer=name,
            use_arrow=True,
            arrow_to_pandas_kwargs={"types_mapper": lambda kind: kinds.get(str(kind))},
        )
    return layer.sort_values("block_id", ignore_index=True) if name == "blocks" else layer


def read_damage_map(path: Path) -> DamageMap:
    about = read_about(path)
    layers = {name: read_layer(path, name) for name in layer_names(path) if name in LAYERS}
    with _reading(path):
        return DamageMap(about, **layers)


def write_geopackage(path: Path, damage_map: DamageMap, others: Mapping[str, pd.DataFrame]) -> None:
    """Write a new file. Others are styles, and layers that the analyst added."""
    about = damage_map.about
    facts = [(key, json.dumps(value, ensure_ascii=False)) for key, value in asdict(about).items()]
    layers = damage_map.layers | {ABOUT: pd.DataFrame(facts, columns=["key", "value"]), **others}
    layers["blocks"] = damage_map.blocks.assign(
        fid=_feature_ids(damage_map.blocks.block_id)
    ).sort_values("fid")
    try:
        for name, layer in layers.items():
            options = (
                {"FID": "id"}
                if name == STYLES
                else {"DESCRIPTION": f"{about.provenance}. {about.notice}"}
            )
            pyogrio.write_dataframe(
                layer,
                path,
                layer=name,
                driver="GPKG",
                geometry_type="MultiPolygon" if name in LAYERS and name != "roads" else None,
                promote_to_multi=True if name in LAYERS else None,
                use_arrow=len(layer) > 1000,
                dataset_options={"VERSION": "1.2"},  # older QGIS warns about later versions
                layer_options=options,
            )
    except RuntimeError as error:  # the base of pyogrio's errors
        raise OutputError(
            f"{path.parent}: cannot write the GeoPackage. Check that the disk has room."
        ) from error


def _feature_ids(block_ids: pd.Series) -> list[int]:
    """Number blocks by their ids: QGIS saves pending edits by number, even after a rewrite."""
    numbers: dict[int, None] = {}
    for block_id in block_ids:
        number = zlib.crc32(block_id.encode()) // 4 + 1
        while number in numbers:
            number += 1
        numbers[number] = None
    return list(numbers)


class Watched:
    """An existing GeoPackage, to be rewritten only if nobody has saved to it meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = sqlite3.connect(path, timeout=LOCK_WAIT_S)
        self.version = self._version()

    def _version(self) -> int:
        with _reading(self.path):
            return int(self.database.execute("PRAGMA data_version").fetchone()[0])

    def close(self) -> None:
        self.database.close()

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

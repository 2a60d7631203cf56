"""Reading and writing `damage.gpkg`: its layers, and the record that they are drawn from."""

import io
import json
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from geodamage.damage.change import MapVersion
from geodamage.damage.damage_map import FORMAT, LAYERS, About, DamageMap
from geodamage.errors import OutputError
from geodamage.labels.log import Log, as_labels, no_questions
from geodamage.labels.subjects import BUILDING, ROAD, SITE, SUBJECTS, Subject
from geodamage.options import listed
from geodamage.vectors.formats import check_path

ABOUT = "about"
STYLES = "layer_styles"
LOCK_WAIT_S = 5
# Left to itself, GDAL registers no plain table in a file that has an unregistered one.
REGISTERED = {"ASPATIAL_VARIANT": "GPKG_ATTRIBUTES"}
REGISTERS = (
    "gpkg_extensions",
    "gpkg_geometry_columns",
    "gpkg_ogr_contents",
    "gpkg_data_columns",
    "gpkg_metadata_reference",
    "gpkg_contents",
)

RECORD = "geodamage_record"
HISTORY = ("log", "images", "register", "drawings", "asked")
LAST_ISSUE = ("last_blocks", "last_sites")


class LockedError(OutputError):
    """Another program is in the middle of writing the GeoPackage."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever stops a read into a line that names the cure."""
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
        if "readonly" in str(error) or "unable to open" in str(error):
            raise OutputError(
                f"{path}: cannot be opened. Make sure that its folder can be written, or copy it."
            ) from error
        raise OutputError(
            f"{path}: damaged, or not written by geodamage, so it is left as it is. "
            "Move it away, or choose another folder with -o."
        ) from error


@contextmanager
def writing_layers(path: Path) -> Iterator[None]:
    """The same for a write."""
    try:
        yield
    except (RuntimeError, sqlite3.OperationalError) as error:  # pyogrio's are RuntimeErrors
        raise OutputError(
            f"{path.parent}: cannot write the GeoPackage. Check that the disk has room."
        ) from error


def read_about(path: Path) -> About:
    """Return how a map was made, and refuse a file that is not one or is of a later format."""
    if not path.is_file():
        raise OutputError(f"{path}: no such file. Give the folder that `geodamage map` wrote.")
    check_path(path)
    # Opening it with SQLite first also rolls back a write that was killed.
    with reading(path), closing(sqlite3.connect(path, timeout=LOCK_WAIT_S)) as database:
        facts = {
            key: json.loads(value)
            for key, value in database.execute(f"SELECT key, value FROM {ABOUT}")
        }
        if facts["format"] > FORMAT:
            raise OutputError(
                f"{path}: written by a later version of geodamage. Upgrade to use it."
            )
        if facts["format"] == 1:
            patches = ["block_id", "area_m2", "latitude", "longitude", "geometry"]
            facts["columns"] = {"blocks": facts.pop("block_columns"), "collapses": patches}
            facts["dates"] = listed(facts["acquired"])
            facts["exports"] = ["geojson", "kml"]  # it may hold either
        return About(**facts)


def layer_names(path: Path) -> list[str]:
    """Return the layers and tables that a GIS would list."""
    with reading(path):
        return [name for name, _ in pyogrio.list_layers(path)]


def column_names(path: Path, name: str) -> list[str]:
    """Return a layer's attributes, without reading its rows."""
    with reading(path):
        return list(pyogrio.read_info(path, layer=name)["fields"])


def read_layer(path: Path, name: str, exact: bool = False) -> gpd.GeoDataFrame:
    """Read a layer. Whole numbers stay whole around gaps; with exact, every type is kept."""
    whole = {pa.int64(): pd.Int64Dtype(), pa.int32(): pd.Int32Dtype()}
    types = {"types_mapper": pd.ArrowDtype if exact else whole.get}
    with reading(path):
        return pyogrio.read_dataframe(
            path, layer=name, use_arrow=True, arrow_to_pandas_kwargs=types
        )


def write_geopackage(path: Path, damage_map: DamageMap, others: Mapping[str, pd.DataFrame]) -> None:
    """Write the map and our other layers. In an existing file, what is not ours stays."""
    layers = damage_map.layers | dict(others)
    # A base map's URL can hold a key, so only the page that needs it has it.
    about = replace(damage_map.about, layers=list(layers), format=FORMAT, basemap=None)
    facts = [(key, json.dumps(value, ensure_ascii=False)) for key, value in asdict(about).items()]
    layers[ABOUT] = pd.DataFrame(facts, columns=["key", "value"])
    for name in layers.keys() & SUBJECTS.keys():
        numbers = _feature_ids(layers[name][SUBJECTS[name].key])
        layers[name] = layers[name].assign(fid=numbers).sort_values("fid")
    described = {"DESCRIPTION": f"{about.provenance}. {about.notice}"}
    with writing_layers(path):
        if path.exists():
            ours = {*read_about(path).layers, ABOUT, STYLES}
            present = layer_names(path)
            for name in set(present) - ours:
                if name.lower() in layers:  # the analyst's own, under a name that we now need
                    layers[f"own_{name}_{about.run}"] = read_layer(path, name, exact=True)
                    ours.add(name)
            _drop_layers(path, ours)
        for name, layer in layers.items():
            pyogrio.write_dataframe(
                layer,
                path,
                layer=name,
                driver="GPKG",
                geometry_type="MultiPolygon" if name in LAYERS and name != "roads" else None,
                promote_to_multi=True if name in LAYERS else None,
                use_arrow=True,
                dataset_options={"VERSION": "1.2"},  # older QGIS warns about later versions
                layer_options=REGISTERED | ({"FID": "id"} if name == STYLES else described),
            )


def _drop_layers(path: Path, names: set[str]) -> None:
    """Remove layers with their indexes and registrations, which pyogrio has no call for."""
    with closing(sqlite3.connect(path)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        for name in names:
            for register in (table for table in REGISTERS if table in tables):
                database.execute(f"DELETE FROM {register} WHERE table_name = ?", [name])
            for table in tables & {name, f"rtree_{name}_geom"}:
                database.execute('DROP TABLE "{}"'.format(table.replace('"', '""')))


def _feature_ids(keys: pd.Series) -> list[int]:
    """Number features by their keys: QGIS saves pending edits by number, even after a rewrite."""
    numbers: dict[int, None] = {}
    for key in keys:
        number = zlib.crc32(key.encode()) // 4 + 1
        while number in numbers:
            number += 1
        numbers[number] = None
    return list(numbers)


@dataclass(frozen=True)
class History:
    """What outlives a run."""

    log: Log
    register: gpd.GeoDataFrame  # of sites
    drawings: gpd.GeoDataFrame | None = None  # the drawn buildings and roads that are shown

    def removable(self, subject: Subject) -> gpd.GeoDataFrame:
        """Return the features that were shown, and whose absence from their layer is an edit."""
        if subject is SITE:
            return self.register[self.register.shown]
        if self.drawings is None:
            return self.register[:0]
        return self.drawings[self.drawings.subject == subject.name]


def drawings_in(shown: DamageMap) -> gpd.GeoDataFrame | None:
    """Return the buildings and roads of a map that came from no file."""
    found = [
        layer.loc[layer.drawn, ["drawn", "geometry"]].assign(subject=subject.name)
        for subject in (BUILDING, ROAD)
        if (layer := shown.layers.get(subject.layer)) is not None
    ]
    return pd.concat(found, ignore_index=True) if found else None


def write_record(path: Path, results: DamageMap, history: History, last: MapVersion | None) -> None:
    """Store the results, the history and the last issue, in place of any that the file holds."""
    log = history.log
    questions = log.questions if len(log.questions) else None
    lasting = log.labels, log.images, history.register, history.drawings, questions
    parts = results.layers | {
        name: part for name, part in zip(HISTORY, lasting, strict=True) if part is not None
    }
    if last:
        parts |= dict(zip(LAST_ISSUE, (last.blocks, last.sites), strict=True))
    with writing_layers(path), closing(sqlite3.connect(path)) as database, database:
        database.execute(f"DROP TABLE IF EXISTS {RECORD}")
        database.execute(f"CREATE TABLE {RECORD} (name TEXT PRIMARY KEY, parquet BLOB NOT NULL)")
        for name, part in parts.items():
            part.to_parquet(file := io.BytesIO(), index=False, compression="zstd")
            database.execute(f"INSERT INTO {RECORD} VALUES (?, ?)", (name, file.getvalue()))


def has_record(path: Path) -> bool:
    """Say whether a file has one. Exporting the layers to a new file leaves it behind."""
    with reading(path), closing(sqlite3.connect(path)) as database:
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return database.execute(query, [RECORD]).fetchone() is not None


def recorded_results(path: Path, about: About) -> DamageMap:
    """Return the map as the model made it."""
    with reading(path):
        return DamageMap(about, **_read_parts(path, tuple(LAYERS)))


def recorded_history(path: Path) -> History:
    """Return the history as it was last written, without the edits made since."""
    with reading(path):
        parts = _read_parts(path, HISTORY)
        log = Log(as_labels(parts["log"]), parts["images"], parts.get("asked", no_questions()))
        return History(log, parts["register"], parts.get("drawings"))


def recorded_issue(path: Path) -> MapVersion:
    """Return the issue that a map is compared with. The first has none."""
    with reading(path):
        parts = _read_parts(path, LAST_ISSUE)
        return MapVersion(*(parts[name] for name in LAST_ISSUE))


def _read_parts(path: Path, names: tuple[str, ...]) -> Mapping[str, gpd.GeoDataFrame]:
    query = f"SELECT name, parquet FROM {RECORD} WHERE name IN ({', '.join('?' * len(names))})"
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute(query, names)
        return {name: gpd.read_parquet(io.BytesIO(content)) for name, content in rows}

"""What a map is drawn from: the model's results, the log of labels, and the register of sites.

They lie in a table of the GeoPackage that no GIS lists, a GeoParquet file a row. So they travel
with it and change with it in one transaction, and no edit to a layer can alter them.
"""

import io
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.assess.change import Issue
from geodamage.assess.damage_map import LAYERS, About, DamageMap
from geodamage.labels.log import Log, as_labels
from geodamage.labels.questions import no_questions
from geodamage.labels.subjects import BUILDING, ROAD, SITE, Subject
from geodamage.outputs.geopackage import reading, writing_layers

TABLE = "geodamage_record"
HISTORY = ("log", "images", "register", "drawings", "asked")
LAST_ISSUE = ("last_blocks", "last_sites")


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


def write_record(path: Path, results: DamageMap, history: History, last: Issue | None) -> None:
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
        database.execute(f"DROP TABLE IF EXISTS {TABLE}")
        database.execute(f"CREATE TABLE {TABLE} (name TEXT PRIMARY KEY, parquet BLOB NOT NULL)")
        for name, part in parts.items():
            part.to_parquet(file := io.BytesIO(), index=False, compression="zstd")
            database.execute(f"INSERT INTO {TABLE} VALUES (?, ?)", (name, file.getvalue()))


def has_record(path: Path) -> bool:
    """Say whether a file has one. Exporting the layers to a new file leaves it behind."""
    with reading(path), closing(sqlite3.connect(path)) as database:
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return database.execute(query, [TABLE]).fetchone() is not None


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


def recorded_issue(path: Path) -> Issue:
    """Return the issue that a map is compared with. The first has none."""
    with reading(path):
        parts = _read_parts(path, LAST_ISSUE)
        return Issue(*(parts[name] for name in LAST_ISSUE))


def _read_parts(path: Path, names: tuple[str, ...]) -> Mapping[str, gpd.GeoDataFrame]:
    query = f"SELECT name, parquet FROM {TABLE} WHERE name IN ({', '.join('?' * len(names))})"
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute(query, names)
        return {name: gpd.read_parquet(io.BytesIO(content)) for name, content in rows}

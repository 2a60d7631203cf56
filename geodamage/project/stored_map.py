"""A stored map: the model's results from the record, and the analyst's edits from the layers."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
import pandas as pd

from geodamage.damage.change import MapVersion
from geodamage.damage.damage_map import FORMAT, LAYERS, About, DamageMap
from geodamage.errors import InputError, OutputError
from geodamage.labels.answers import BEFORE, QUESTIONS, typed_answers
from geodamage.labels.edits import (
    Editor,
    as_typed_labels,
    find_edits,
    find_removals,
    someone_else,
    this_user,
)
from geodamage.labels.images import Images
from geodamage.labels.log import Log, as_labels, as_reports
from geodamage.labels.status import typed_statuses
from geodamage.labels.subjects import SITE, SUBJECTS, Subject
from geodamage.migrations.geopackages import upgrade_geopackage
from geodamage.project.geopackage import (
    LockedError,
    column_names,
    layer_names,
    read_facts,
    read_layer,
    read_record,
    reading,
)
from geodamage.project.safe_replace import WatchedGeoPackage

HISTORY_PARTS = ("log", "images", "image_thumbnails", "asked", "register", "drawings", "reported")
LAST_ISSUE_PARTS = ("last_blocks", "last_sites")


@dataclass(frozen=True)
class History:
    """What outlives a run."""

    log: Log
    register: gpd.GeoDataFrame  # of every site that was ever shown
    drawings: gpd.GeoDataFrame | None = None  # the drawn buildings and roads that are shown

    def removable(self, subject: Subject) -> gpd.GeoDataFrame:
        """Return the features that were shown, and whose absence from their layer is an edit."""
        if subject is SITE:
            return self.register[self.register.shown]
        if self.drawings is None:
            return self.register[:0]
        return self.drawings[self.drawings.subject == subject.name]

    @property
    def parts(self) -> dict[str, gpd.GeoDataFrame]:
        """Its tables, by their names in the record."""
        parts = {
            "log": self.log.labels,
            "images": self.log.images.scenes,
            "image_thumbnails": self.log.images.thumbnails,
            "asked": self.log.questions,
            "reported": self.log.reports,
            "register": self.register,
        }
        return parts if self.drawings is None else parts | {"drawings": self.drawings}


@dataclass(frozen=True)
class StoredMap:
    """A GeoPackage of the current format. `open_map` returns one."""

    path: Path
    about: About
    editor: Editor  # who is taken to have made the edits that QGIS did not sign

    def results(self) -> DamageMap:
        """Return the map as the model made it, whatever has been done to the layers."""
        return DamageMap(self.about, **read_record(self.path, LAYERS))

    def result(self, name: str) -> gpd.GeoDataFrame | None:
        """Return one layer of that, if the map has it."""
        return read_record(self.path, [name]).get(name)

    def last_issue(self) -> MapVersion | None:
        """Return the issue that the map is compared with. The first has none."""
        parts = read_record(self.path, LAST_ISSUE_PARTS)
        return MapVersion(*(parts[name] for name in LAST_ISSUE_PARTS)) if parts else None

    def recorded_history(self) -> History:
        """Return the history as it was last written."""
        parts = read_record(self.path, HISTORY_PARTS)
        images = Images(parts["images"], parts["image_thumbnails"])
        reports = as_reports(parts.get("reported", parts["log"][:0]))
        log = Log(as_labels(parts["log"]), images, parts["asked"], reports)
        return History(log, parts["register"], parts.get("drawings"))

    def history(self) -> History:
        """Return the history, with the edits that were saved since as new labels."""
        history = self.recorded_history()
        seen = history.log
        log = seen
        names = self.layer_names()
        for subject in SUBJECTS.values():
            if name := names.get(subject.layer):
                layer = read_layer(self.path, name)
                edits = find_edits(layer, subject).to_crs(seen.labels.crs)
                if name == subject.layer:  # under another name, it may be only a selection
                    removals = find_removals(layer, history.removable(subject))
                    edits = gpd.GeoDataFrame(pd.concat([removals, edits]))
                if subject is SITE:
                    log = log.with_reports(typed_statuses(layer, seen, self.about, self.editor))
                if len(edits):
                    labels = as_typed_labels(edits, subject, seen.labels, self.about, self.editor)
                    log = log.with_labels(labels)
        if name := names.get(QUESTIONS):
            layer = read_layer(self.path, name)
            log = log.with_labels(typed_answers(layer, seen, self.about, self.editor))
        return replace(history, log=log)

    def layer_names(self) -> dict[str, str]:
        """Return the name in the file of each of the map's layers. The analyst may rename one."""
        present = layer_names(self.path)
        ours = self.about.columns
        names = {name: name for name in ours if name in present}
        if missing := [name for name in ours if name not in present]:
            for other in (name for name in present if name not in self.about.layers):
                columns = set(column_names(self.path, other))
                likeness = {name: _likeness(columns, set(ours[name])) for name in ours}
                best = max(likeness, key=likeness.__getitem__)
                if best in missing and columns & {"verified_before", BEFORE} and likeness[best] > 0:
                    names[best] = other  # of several, the last is the newest
        return names


def _likeness(columns: set[str], ours: set[str]) -> int:
    """Count our columns that a layer has, less those that it lacks."""
    return len(ours & columns) - len(ours - columns)


@contextmanager
def open_map(
    path: Path, editor: Editor | None = None, copy: Path | None = None
) -> Iterator[StoredMap]:
    """Open a map's GeoPackage, of any released format. The file is not changed.

    Args:
        path: The GeoPackage.
        editor: Who edited it. The default is whoever runs the command.
        copy: A copy of it to read in its place.
    """
    editor = editor or this_user(path)
    readable = copy or path
    with ExitStack() as stack:
        try:
            if read_facts(readable)["format"] < FORMAT:
                scratch = stack.enter_context(TemporaryDirectory(prefix="geodamage-"))
                with closing(WatchedGeoPackage(readable)) as old:
                    readable = old.copy_to(Path(scratch, path.name))
                upgrade_geopackage(readable, path.parent, editor)
            with reading(readable):
                about = About(**read_facts(readable))
            read_record(readable, [])
            yield StoredMap(readable, about, editor)
        except OutputError as error:  # the user knows nothing of the copy
            raise type(error)(str(error).replace(str(readable), str(path))) from error


def is_map(path: Path) -> bool:
    """Say whether a file is a GeoPackage as `map` wrote it, and not just some of its layers."""
    if path.suffix != ".gpkg":
        return False
    try:
        with open_map(path):
            return True
    except LockedError:
        raise
    except OutputError:
        return False


def read_colleagues_log(path: Path) -> Log:
    """Return the whole log of someone else's map."""
    editor = someone_else(path)
    with open_map(path, editor) as stored:
        log = stored.history().log
    if log.labels.empty and log.reports.empty:
        raise InputError(f"{path.name}: holds no label. Fill `verified` in QGIS and save.")
    # An edit with no name and time is like a row of a file.
    unsigned = (log.labels.author == editor.name) & (log.labels["copy"] == editor.copy)
    return replace(log, labels=log.labels.assign(label_id=log.labels.label_id.mask(unsigned)))

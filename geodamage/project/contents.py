"""Reading a GeoPackage: results from its record, and from its layers only the analyst's work."""

import getpass
import socket
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.classes import NO_COLLAPSE_SEEN, NOT_ASSESSED, STANDING
from geodamage.damage.damage_map import About, DamageMap
from geodamage.errors import OutputError
from geodamage.labels.answers import QUESTIONS, typed_answers
from geodamage.labels.edits import Editor, as_typed_labels, find_edits, find_removals
from geodamage.labels.log import digest, no_questions
from geodamage.labels.subjects import SUBJECTS
from geodamage.project import format_1
from geodamage.project.geopackage import (
    History,
    LockedError,
    has_record,
    layer_names,
    read_about,
    read_layer,
    reading,
    recorded_history,
    recorded_results,
)
from geodamage.vectors.reading import prefix_clashing_columns


def has_log(path: Path) -> bool:
    """Say whether a file is a GeoPackage as `map` wrote it, and not just some of its layers."""
    try:
        return path.suffix == ".gpkg" and (read_about(path).format == 1 or has_record(path))
    except LockedError:
        raise
    except OutputError:
        return False


def read_results(path: Path) -> DamageMap:
    """Return the map as the model made it, whatever has been done to the layers."""
    about = read_about(path)
    results = format_1.results(path, about) if about.format == 1 else recorded_results(path, about)
    return _from_format_2(results) if about.format < 3 else results


def _from_format_2(results: DamageMap) -> DamageMap:
    """Its sites had no probability, and its model called a building `standing`."""
    buildings = results.buildings
    if buildings is not None:
        buildings = prefix_clashing_columns(buildings, ["reason"]).assign(
            state=buildings.state.replace(STANDING, NO_COLLAPSE_SEEN),
            reason=buildings.state.map({NOT_ASSESSED: format_1.UNRECORDED}).astype("str"),
        )
    sites = results.collapses.assign(p_collapsed=np.nan)
    return replace(results, collapses=sites, buildings=buildings)


def read_history(path: Path, editor: Editor) -> History:
    """Return the log, with the edits that were saved since it was written."""
    about = read_about(path)
    views = {name: read_layer(path, name) for name in editable_layers(path, about)}
    if about.format == 1:
        with reading(path):
            history = format_1.history(path, views["blocks"].crs, editor)
            views = {name: format_1.view(view, name) for name, view in views.items()}
    else:
        history = recorded_history(path)
    log = history.log
    register = history.register
    for name, view in views.items():
        subject = SUBJECTS[name]
        edits = find_edits(view, subject).to_crs(register.crs)
        removals = find_removals(view, history.removable(subject))
        edits = gpd.GeoDataFrame(pd.concat([removals, edits]))
        if len(edits):
            log = log.with_labels(
                as_typed_labels(edits, subject, history.log.labels, about, editor)
            )
    if QUESTIONS in about.layers and QUESTIONS in layer_names(path):
        log = log.with_labels(
            typed_answers(read_layer(path, QUESTIONS), history.log, about, editor)
        )
    return replace(history, log=log)


def read_questions(paths: Sequence[Path], crs: object) -> gpd.GeoDataFrame:
    """Return the questions that some GeoPackages have drawn."""
    drawn = [recorded_history(path).log.questions for path in paths if has_record(path)]
    tables = [questions.to_crs(crs) for questions in (no_questions(), *drawn)]
    return pd.concat(tables).drop_duplicates("question_id")


def editable_layers(path: Path, about: About) -> list[str]:
    """Return the names of our layers that have a `verified` column."""
    return [name for name in layer_names(path) if name in SUBJECTS and name in about.layers]


def this_user(path: Path) -> Editor:
    """Return whoever runs the command, as the editor of their own GeoPackage."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user can have no name
        name = "analyst"
    return Editor(name, _place(path))


def someone_else(path: Path) -> Editor:
    """Return the unknown author of a file. Colleagues' files often have the same name."""
    return Editor(f"{path.name} {_place(path)[:4]}", _place(path))


def _place(path: Path) -> str:
    return digest(socket.gethostname(), path.resolve())

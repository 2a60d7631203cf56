"""Putting a map's files into its folder, while QGIS or Excel may hold the old ones.

Each file is made whole beside its place, and then moved in. One that has not changed is left alone.
"""

import os
import re
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path

import pandas as pd

from geodamage.damage.damage_map import About, DamageMap
from geodamage.files import atomic_write, digest_of, file_digest, free_name, rename
from geodamage.notes import note
from geodamage.options import DISTRICTS_FOLDER
from geodamage.project.geopackage import (
    ABOUT,
    RECORD,
    STYLES,
    LockedError,
    layer_names,
    write_facts,
    write_map_layers,
    write_record,
)
from geodamage.project.history import Edition
from geodamage.project.own_columns import mark_as_copies, with_own_styles
from geodamage.project.safe_replace import WatchedGeoPackage
from geodamage.project.stored_map import StoredMap, open_map

GEOPACKAGE = "damage.gpkg"
DISTRICT_PAGES = f"{DISTRICTS_FOLDER}/*.html"
KEPT_OF_AN_ISSUE = ("map.html", "report.html", "summary.csv", "estimate.json", DISTRICT_PAGES)
NEW = "new.gpkg"


@dataclass(frozen=True)
class Outputs:
    """What is drawn of a map, beside its layers."""

    styles: pd.DataFrame  # for QGIS, as table `layer_styles`
    files: Mapping[str, bytes]  # by name
    outdated: Collection[str]  # the names of files that the map no longer has


# Makes what is to be saved, given the folder's GeoPackages as they stand.
Compose = Callable[[Sequence[StoredMap]], tuple[Edition, Outputs]]


def geopackages_in(folder: Path) -> list[Path]:
    """Return the folder's GeoPackage if it has one, and then any that stood in for it."""
    return [path for path in (folder / GEOPACKAGE, *_stand_ins(folder)) if path.exists()]


def _stand_ins(folder: Path) -> list[Path]:
    """Return the results that could not go into a locked GeoPackage, oldest first."""
    return sorted(folder.glob("damage.new*.gpkg"), key=lambda path: (len(path.name), path))


def save_map(folder: Path, staged: Path, compose: Compose) -> DamageMap:
    """Write every file by way of an empty folder on the same disk, and return the map."""
    try:
        while not (shown := _try_to_save(folder, staged, compose)):
            pass  # the analyst saved an edit meanwhile
    except LockedError as error:
        stand_in = _save_stand_in(folder, staged, compose)
        raise LockedError(
            f"{folder / GEOPACKAGE}: locked by another program, so the result is in "
            f"{stand_in.name} for now. Close that program and run the same command, which will be "
            "quick."
        ) from error
    return shown


def _try_to_save(folder: Path, staged: Path, compose: Compose) -> DamageMap | None:
    """Write and move in the outputs, unless a GeoPackage changes while that is done."""
    new = staged / NEW
    with ExitStack() as stack:
        watched = {
            path: stack.enter_context(closing(WatchedGeoPackage(path)))
            for path in geopackages_in(folder)
        }
        # Only copies are read: GDAL has its own SQLite, which would drop our locks.
        maps = [
            stack.enter_context(open_map(path, copy=file.copy_to(staged / path.name)))
            for path, file in watched.items()
        ]
        taken_in = [
            path for path, stored in zip(watched, maps, strict=True) if _is_all_ours(stored)
        ]
        main = watched.pop(folder / GEOPACKAGE, None)
        new.unlink(missing_ok=True)
        if main:
            shutil.copyfile(maps[0].path, new)
        edition, outputs = compose(maps)
        shown = _write_geopackage(folder, new, edition, outputs, maps)
        changed = _stage_changed(folder, staged, outputs.files)

        if main and maps[0].about.issue < shown.about.issue:
            _keep_issue(folder, maps[0].about.issue, staged / GEOPACKAGE)
        if main is None:
            rename(new, folder / GEOPACKAGE)
        elif not main.overwrite(new):
            return None
        spent = [path for path in watched if path in taken_in and not watched[path].changed]
        if maps:
            _note_renamed_layers(maps[0])
    # A write-ahead log that is still there belongs to a program that has the file open.
    closed = [path for path in spent if not path.with_suffix(".gpkg-wal").exists()]
    outdated = [folder / name for name in outputs.outdated if _is_ours(folder, name, shown.about)]
    with ExitStack() as steps:  # each is tried, even if Excel holds another file
        for name in changed:
            steps.callback(_move_in, folder, staged, name, shown.about)
        for path in [*closed, *outdated]:
            steps.callback(_delete, path)
    return shown


def _write_geopackage(
    folder: Path, path: Path, edition: Edition, outputs: Outputs, maps: Sequence[StoredMap]
) -> DamageMap:
    """Write an edition into a copy of the folder's GeoPackage, or into a new file."""
    shown = edition.shown
    styles = with_own_styles(outputs.styles, path)
    layers = {**shown.layers, **edition.waiting_notes, STYLES: styles}
    digests = dict(maps[0].about.files) if maps else {}
    for name, content in outputs.files.items():
        # The file there stays ours too, in case it cannot be replaced.
        there = set(digests.get(name, [])) & {file_digest(folder / name)}
        digests[name] = sorted({*there, digest_of(content)})
    about = replace(shown.about, layers=list(layers), files=digests)
    write_map_layers(path, layers, about, ours=maps[0].about.layers if maps else [])
    write_record(path, edition.record)
    write_facts(path, asdict(about))
    return replace(shown, about=about)


def _stage_changed(folder: Path, staged: Path, files: Mapping[str, bytes]) -> list[str]:
    """Write those files that differ from the folder's, and return their names."""
    changed = [
        name
        for name, content in files.items()
        if not (folder / name).is_file() or (folder / name).read_bytes() != content
    ]
    for name in changed:
        with atomic_write(staged / name) as partial:
            partial.write_bytes(files[name])
    return changed


def _is_ours(folder: Path, name: str, about: About) -> bool:
    return file_digest(folder / name) in about.files.get(name, [])


def _move_in(folder: Path, staged: Path, name: str, about: About) -> None:
    target = folder / name
    if target.exists() and not _is_ours(folder, name, about):
        kept = free_name(target.with_name(f"own{n}_{target.name}") for n in count(1))
        rename(target, kept)
        note(name, f"was not as geodamage wrote it, and is kept as {kept.name}.")
    target.parent.mkdir(parents=True, exist_ok=True)
    rename(staged / name, target)


def _delete(path: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # a pack's folder stays if anything else is in it
        os.removedirs(path.parent)


def _save_stand_in(folder: Path, staged: Path, compose: Compose) -> Path:
    """Keep the result beside a locked GeoPackage. The next rewrite takes in its labels."""
    new = staged / NEW
    if not new.exists():  # it was locked even against reading
        _write_geopackage(folder, new, *compose([]), maps=[])
    with open_map(new) as stored:
        mark_as_copies(stored)
    numbers = [int("0" + re.sub(r"\D", "", path.name)) for path in _stand_ins(folder)]
    return rename(new, folder / f"damage.new{max(numbers) + 1 if numbers else ''}.gpkg")


def _keep_issue(folder: Path, number: int, geopackage: Path) -> None:
    """Put a copy of the folder's GeoPackage, and its pages, among the earlier issues."""
    pages = [path for pattern in KEPT_OF_AN_ISSUE for path in folder.glob(pattern)]
    sources = {path.relative_to(folder): path for path in pages} | {Path(GEOPACKAGE): geopackage}
    for name, source in sources.items():
        with atomic_write(folder / "issues" / str(int(number)) / name) as partial:
            shutil.copyfile(source, partial)


def _is_all_ours(stored: StoredMap) -> bool:
    return set(layer_names(stored.path)) <= {*stored.about.layers, ABOUT, RECORD}


def _note_renamed_layers(stored: StoredMap) -> None:
    for ours, renamed in stored.layer_names().items():
        if renamed != ours:
            note(
                GEOPACKAGE,
                f"took in the edits to `{renamed}`, which was `{ours}`. That layer is now yours "
                f"alone: make further edits in the new `{ours}`.",
            )

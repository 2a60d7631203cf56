"""Writing a damage map's outputs, around whatever the analyst has added to the last ones."""

import json
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from geodamage.damage.change import MapVersion, with_changes
from geodamage.damage.damage_map import About, DamageMap
from geodamage.damage.scenes import as_graded, dated, dates_in_words, predate
from geodamage.damage.summary import Summary, summarise
from geodamage.errors import InputError
from geodamage.files import atomic_write
from geodamage.imagery.reader import Imagery
from geodamage.labels.corrections import corrected
from geodamage.labels.images import same_image
from geodamage.labels.log import Log
from geodamage.labels.subjects import SUBJECTS
from geodamage.memory import release_freed_memory
from geodamage.options import Export
from geodamage.outputs.briefing import briefing
from geodamage.outputs.checking import estimate_json, notice
from geodamage.outputs.exports import export_files, file_names
from geodamage.outputs.qgis_styles import layer_styles
from geodamage.outputs.tables import summary_csv
from geodamage.outputs.web_map import basemap_in, web_map
from geodamage.project.folder import WEB_MAP, OutputFolder
from geodamage.project.geopackage import (
    ABOUT,
    STYLES,
    History,
    LockedError,
    drawings_in,
    layer_names,
    read_about,
    read_layer,
    write_geopackage,
    write_record,
)
from geodamage.project.own_columns import mark_as_copies, read_notes, restore_notes
from geodamage.project.safe_replace import WatchedGeoPackage
from geodamage.validation.estimator import with_estimate
from geodamage.workflows.exported import kinds_to_write, make_room
from geodamage.workflows.history import gather_history, without_unused_images
from geodamage.workflows.illustrating import Illustrations, illustrations
from geodamage.workflows.issues import keep_issue, numbered
from geodamage.workflows.kept import forget_urls

ACCURACY = "accuracy.json"
ESTIMATE = "estimate.json"


@dataclass(frozen=True)
class _Edition:
    """One writing of a folder's outputs."""

    folder: OutputFolder
    results: DamageMap
    imagery: Imagery | None
    given: Log | None
    exports: Sequence[str]


@dataclass(frozen=True)
class _Draft:
    """What a GeoPackage is to hold beside the model's results."""

    shown: DamageMap
    left_notes: Mapping[str, pd.DataFrame]  # the analyst's, by layer, whose features are gone
    history: History
    last: MapVersion | None  # that it is compared with


def publish(
    folder: OutputFolder,
    results: DamageMap,
    exports: Sequence[str],
    imagery: Imagery | None,
    given: Log | None = None,
) -> DamageMap:
    """Write every output beside its place, move them in when all are whole, and return the map.

    `results` are the model's, of `imagery`. Labels that are `given` join the folder's log.
    """
    edition = _Edition(folder, results, imagery, given, exports)
    forget_urls(folder, results.about)
    with folder.staging() as staged:
        try:
            while not (shown := _attempt(edition, staged)):
                pass  # the analyst saved an edit meanwhile
        except LockedError as error:
            kept = _stand_in(edition, staged)
            raise LockedError(
                f"{folder.geopackage}: locked by another program, so the result is in {kept.name} "
                "for now. Close that program and run the same command, which will be quick."
            ) from error
    folder.tidy(shown.about)
    return shown


def _attempt(edition: _Edition, staged: Path) -> DamageMap | None:
    """Write and move in the outputs, unless a GeoPackage changes while that is done."""
    folder = edition.folder
    new = staged / "new.gpkg"
    with ExitStack() as stack:
        watched = {
            path: stack.enter_context(closing(WatchedGeoPackage(path)))
            for path in folder.geopackages
        }
        # Only copies are read: GDAL has its own SQLite, which would drop our locks.
        copies = [old.copy_to(staged / path.name) for path, old in watched.items()]
        main = watched.pop(folder.geopackage, None)
        if main:
            shutil.copyfile(copies[0], new)
        shown, documents = _write_outputs(edition, new, copies)
        for name, content in documents.items():
            with atomic_write(staged / name) as partial:
                partial.write_bytes(content)
        spent = [path for path in watched if _has_only_our_layers(staged / path.name)]
        if main and read_about(copies[0]).issue < shown.about.issue:
            keep_issue(folder, copies[0])
        for kind in set(shown.about.exports) - set(_exports_held(copies)):
            make_room(folder, kind)
        if main is None:
            new.replace(folder.geopackage)
        elif not main.overwrite(new):
            return None
        spent = [path for path in spent if not watched[path].changed]
    # A write-ahead log that is still there belongs to a program that has the file open.
    closed = [path for path in spent if not path.with_suffix(".gpkg-wal").exists()]
    exported = [name for kind in shown.about.exports for name in file_names(kind)]
    outdated = {ACCURACY, ESTIMATE, *exported} - documents.keys()
    moves = {staged / name: folder.path / name for name in documents}
    _move_in(moves, stale=[*closed, *(folder.path / name for name in outdated)])
    return shown


def _move_in(moves: Mapping[Path, Path], stale: Sequence[Path]) -> None:
    """Move files and delete the stale. Each is tried, even if Excel holds one of them open."""
    with ExitStack() as steps:
        for source, target in moves.items():
            steps.callback(source.replace, target)
        for path in stale:
            steps.callback(path.unlink, missing_ok=True)


def _stand_in(edition: _Edition, staged: Path) -> Path:
    """Keep the result beside a locked GeoPackage. The next rewrite takes in its labels."""
    folder = edition.folder
    new = staged / "new.gpkg"
    if not (staged / WEB_MAP).exists():  # it was locked even against reading
        new.unlink(missing_ok=True)
        _write_geopackage(edition, _draft(edition, []), new)
    mark_as_copies(new)
    return new.replace(folder.next_stand_in())


def _exports_held(earlier: Sequence[Path]) -> list[Export]:
    """Return the exports that the folder's own GeoPackage lists. A stand-in wrote none."""
    return read_about(earlier[0]).exports if earlier else []


def _has_only_our_layers(path: Path) -> bool:
    return set(layer_names(path)) <= {*read_about(path).layers, ABOUT}


def _write_outputs(
    edition: _Edition, geopackage: Path, earlier: Sequence[Path]
) -> tuple[DamageMap, dict[str, bytes]]:
    """Write the GeoPackage. Returns the map that it shows, and the other files by their names."""
    draft = _draft(edition, earlier)
    shown = draft.shown
    summary = summarise(draft.shown)
    imagery = edition.imagery and as_graded(edition.imagery, edition.results.scenes)
    with ThreadPoolExecutor(1) as meanwhile:
        pictures = meanwhile.submit(illustrations, edition.folder, shown, summary, imagery)
        _write_geopackage(edition, draft, geopackage)
    release_freed_memory()
    return shown, _documents(shown, summary, pictures.result())


def _draft(edition: _Edition, earlier: Sequence[Path]) -> _Draft:
    """Apply to the results what the earlier GeoPackages hold."""
    results = edition.results
    history = gather_history(edition.folder, earlier, results, edition.imagery, edition.given)
    about = _with_lasting_facts(edition, earlier, history.log)
    about, last = numbered(about, earlier[0] if earlier else None, history)
    dated_results = _with_dates(replace(results, about=about))

    shown, register = corrected(dated_results, history.log, history.register)
    shown = with_estimate(with_changes(shown, last), dated_results, history.log)
    ours = {name: list(layer.columns) for name, layer in shown.layers.items() if name in SUBJECTS}
    about = replace(shown.about, columns=ours, notice=notice(shown.estimate))
    notes = read_notes(earlier, results.blocks.crs)
    shown, left_notes = restore_notes(replace(shown, about=about), notes)
    history = History(history.log, register, drawings_in(shown))
    return _Draft(shown, left_notes, without_unused_images(history, about), last)


def _write_geopackage(edition: _Edition, draft: _Draft, path: Path) -> None:
    """Write the record, and the layers that show it."""
    styles = read_layer(path, STYLES) if path.exists() and STYLES in layer_names(path) else None
    others = {**draft.left_notes, STYLES: layer_styles(draft.shown, styles)}
    write_geopackage(path, draft.shown, others)
    write_record(path, edition.results, draft.history, draft.last)


def _with_lasting_facts(edition: _Edition, earlier: Sequence[Path], log: Log) -> About:
    """A folder keeps its title, exports and base map, and an image its last date and credit."""
    folder = edition.folder
    about = edition.results.about
    about = replace(about, exports=kinds_to_write(folder, edition.exports, _exports_held(earlier)))
    if about.basemap is None:
        about = replace(about, basemap=basemap_in(folder.path / WEB_MAP))
    for last in map(read_about, reversed(earlier)):
        about = replace(about, title=about.title or last.title)
        if same_image(log.images, last.image_id, about.image_id):
            fitting = last.dates if len(last.dates) in (1, about.images) else []
            about = replace(about, dates=about.dates or fitting, credit=about.credit or last.credit)
    return about


def _with_dates(results: DamageMap) -> DamageMap:
    """Date the scenes. A date that comes only after they have graded must allow that."""
    about = results.about
    if results.scenes is None:
        return replace(results, about=replace(about, acquired=", ".join(about.dates) or None))
    scenes = dated(results.scenes, about.dates)
    if len(early := scenes[predate(scenes, about.event_date)]):
        raise InputError(
            f"{early.image.iloc[0]}: taken {early.acquired.iloc[0]}, before the earthquake, so it "
            "may not grade. Run map with --acquired for each image, or without this one."
        )
    return replace(results, about=replace(about, acquired=dates_in_words(scenes)), scenes=scenes)


def _documents(shown: DamageMap, summary: Summary, images: Illustrations) -> dict[str, bytes]:
    pictures, close, sharp = images
    documents = {
        WEB_MAP: web_map(shown, summary, pictures, [] if sharp else list(close.values())),
        "report.html": briefing(summary, pictures, close).encode(),
        "summary.csv": summary_csv(shown),
    }
    if summary.accuracy:
        stamped = summary.accuracy | {"image": shown.about.provenance}
        documents[ACCURACY] = json.dumps(stamped, indent=2).encode()
    if shown.estimate:
        documents[ESTIMATE] = estimate_json(shown.about, shown.estimate)
    for kind in shown.about.exports:
        documents |= export_files(kind, summary, pictures)
    return documents

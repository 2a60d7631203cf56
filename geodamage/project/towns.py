"""The folders that `merge` reads, which are called towns, and what a merged folder takes from them.

Nothing here writes to a town's folder, or even locks it.
"""

import json
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas as gpd
from pyproj import CRS

from geodamage.damage.damage_map import About, DamageMap
from geodamage.damage.merging import Merged
from geodamage.files import atomic_write
from geodamage.imagery.pictures import Picture, load_pictures, moved_pictures
from geodamage.labels.log import Log
from geodamage.labels.site_ids import no_sites, registered
from geodamage.labels.town_ids import merged_register, report_ids, with_new_ids
from geodamage.migrations.geopackages import with_stand_in_signatures
from geodamage.migrations.work_files import old_pictures
from geodamage.project.folder import CLOSE_UPS, PICTURES, Project
from geodamage.project.geopackage import read_facts
from geodamage.project.history import Adoption, gather_history
from geodamage.project.own_columns import Notes, read_notes
from geodamage.project.safe_replace import WatchedGeoPackage
from geodamage.project.stored_map import History, open_map
from geodamage.project.town_notes import as_texts, notes_of_towns, with_new_keys, with_towns_notes

TAKEN_NOTES = "town_notes.json"


@dataclass(frozen=True)
class Town:
    """All that a folder holds, with the edits that were saved since its last command."""

    name: str
    project: Project
    results: DamageMap
    history: History
    notes: Notes
    crs: CRS  # its own, which its pictures are in

    def to_crs(self, crs: CRS) -> "Town":
        """Return it in the merged map's CRS."""
        layers = {name: layer.to_crs(crs) for name, layer in self.results.layers.items()}
        return replace(
            self,
            results=replace(self.results, **layers),
            history=History(self.history.log.to_crs(crs), self.history.register.to_crs(crs)),
            notes={name: notes.to_crs(crs) for name, notes in self.notes.items()},
        )

    def pictures(self, ceded: gpd.GeoSeries) -> tuple[list[Picture], list[Picture]]:
        """Return its pictures and close-ups, in the CRS of the ground that it cedes to others."""
        about = self.results.about
        kept = self.project.kept_file(about, PICTURES)
        if kept.exists():
            pictures = load_pictures(kept)
            close_ups = load_pictures(self.project.kept_file(about, CLOSE_UPS))
        else:
            pictures, close_ups = old_pictures(self.project.path, about, self.crs)
        # One with a hole would be shown as it is, so it is made again.
        whole = [item for item in close_ups if ceded.crs == self.crs and not _meets(item, ceded)]
        return moved_pictures(pictures, self.crs, ceded), whole


def _meets(item: Picture, ground: gpd.GeoSeries) -> bool:
    west, south, east, north = item.bounds
    return not ground.cx[west:east, south:north].empty


def town_names(folders: Sequence[Path]) -> list[str]:
    """Name each folder by as many of the last parts of its path as tell it from the others.

    >>> town_names([Path("/ali/town"), Path("/eva/town"), Path("/eva/Old Antakya")])
    ['ali_town', 'eva_town', 'Old_Antakya']
    """
    paths = [Path(os.path.abspath(folder)).parts for folder in folders]  # noqa: PTH100 (as typed)

    def name(parts: Sequence[str], length: int) -> str:
        return re.sub(r"[\s,/\\:]+", "_", "_".join(parts[-length:]))

    def own_name(parts: tuple[str, ...]) -> str:
        for length in range(1, len(parts) + 1):
            names = [name(other, length).upper() for other in paths]
            if names.count(name(parts, length).upper()) == 1:
                return name(parts, length)
        return f"{name(parts, 1)}_{paths.index(parts) + 1}"

    return list(map(own_name, paths))


def read_town(name: str, project: Project) -> Town:
    """Read a copy of a folder's GeoPackage, as a command there may rewrite it meanwhile."""
    read_facts(project.geopackage)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="geodamage-")))
        maps = []
        for path in project.geopackages:
            with closing(WatchedGeoPackage(path)) as file:
                copy = file.copy_to(scratch / path.name)
            maps.append(stack.enter_context(open_map(path, copy=copy)))
        results = maps[0].results()
        about = results.about
        results = replace(results, scenes=with_stand_in_signatures(results.scenes, about))
        history = gather_history(maps, results, lambda: None, None)
        notes = read_notes(maps, results.blocks.crs)
    if history.register.empty:  # the map has not yet been saved with one
        sites = results.collapses.assign(worksite_id=None, drawn=False)
        history = History(history.log, registered(history.register, sites, 1, about.image_id))
    return Town(name, project, results, history, notes, results.blocks.crs)


def adopt(
    project: Project, last: About | None, towns: Sequence[Town], merged: Merged
) -> tuple[Log, Adoption]:
    """Return the towns' labels, sites and notes under the ids that they have in a merged folder."""
    results = merged.results
    crs = results.blocks.crs
    own = History(Log.empty(crs), no_sites(crs))
    if last:
        with open_map(project.geopackage) as stored:
            own = stored.recorded_history()
    registers = {town.name: town.history.register for town in towns}
    register, site_ids = merged_register(registers, own.register, results.collapses)

    log = Log.empty(crs).with_reports(own.log.reports)
    notes = []
    for town in towns:
        its_log = with_new_ids(town.history.log, site_ids[town.name])
        reports = its_log.reports
        ids = report_ids(reports, town.name, log.reports)
        log = log.merged(replace(its_log, reports=reports.assign(report_id=ids)))
        keys = {
            "site_id": site_ids[town.name],
            "block_id": merged.block_ids[town.name],
            "report_id": dict(zip(reports.report_id, ids, strict=True)),
        }
        notes.append(with_new_keys(town.notes, keys))

    theirs = notes_of_towns(notes)
    with atomic_write(project.kept_file(results.about, TAKEN_NOTES)) as partial_file:
        partial_file.write_text(json.dumps(as_texts(theirs)))
    kept = project.kept_file(last, TAKEN_NOTES) if last else None
    taken = json.loads(kept.read_bytes()) if kept and kept.exists() else {}
    return log, Adoption(register, partial(with_towns_notes, theirs=theirs, taken=taken))

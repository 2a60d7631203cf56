"""From the model's results and a folder's history to the map that it shows.

That is where labels are applied, sites keep their ids, and a map is compared with the last issue.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import geopandas as gpd
import pandas as pd

from geodamage.damage.change import MapVersion, vanished_sites, with_changes
from geodamage.damage.consequences import with_consequences
from geodamage.damage.damage_map import About, DamageMap, notice
from geodamage.damage.pcodes import with_pcodes
from geodamage.damage.routes import with_routes
from geodamage.damage.scenes import with_provenance
from geodamage.imagery.reader import Imagery
from geodamage.labels.corrections import corrected
from geodamage.labels.images import Images
from geodamage.labels.log import Log
from geodamage.labels.site_ids import no_sites
from geodamage.labels.subjects import BUILDING, ROAD
from geodamage.migrations.geopackages import recognise_old_images
from geodamage.project.own_columns import Notes, notes_for_the_record, read_notes, restore_notes
from geodamage.project.stored_map import LAST_ISSUE_PARTS, History, StoredMap
from geodamage.validation.estimator import with_estimate


@dataclass(frozen=True)
class Edition:
    """All that a GeoPackage is to hold."""

    shown: DamageMap
    waiting_notes: Mapping[str, pd.DataFrame]  # the analyst's, by layer, whose features are gone
    record: Mapping[str, gpd.GeoDataFrame]


@dataclass(frozen=True)
class Adoption:
    """What a merged folder takes from its towns, beside their logs."""

    register: gpd.GeoDataFrame  # in place of its own, all of which it holds
    notes: Callable[[Notes, Mapping[str, gpd.GeoDataFrame]], Notes]  # from its own, and its layers


def gather_history(
    maps: Sequence[StoredMap],
    results: DamageMap,
    open_imagery: Callable[[], Imagery | None],
    given: Log | None,
) -> History:
    """Join the logs of a folder's GeoPackages, and any labels that are given now."""
    crs = results.blocks.crs
    histories = [stored.history() for stored in maps]
    own_images = Images.of(results.about.image_id, results.scenes, results.thumbnails)
    log = Log.empty(crs).with_images(own_images)
    for other in [*(history.log for history in histories), *filter(None, [given])]:
        log = log.merged(other)
    log = recognise_old_images(log, [stored.about for stored in maps], open_imagery)
    return History(log, histories[0].register.to_crs(crs) if histories else no_sites(crs))


def next_edition(
    results: DamageMap,
    history: History,
    maps: Sequence[StoredMap],
    adoption: Adoption | None = None,
) -> Edition:
    """Apply a history to the results. `maps` are the folder's GeoPackage and its stand-ins."""
    log = history.log
    about, last = _numbered(results, maps[0], history) if maps else (results.about, None)
    results = replace(results, about=with_provenance(about, results.scenes))

    shown, register = corrected(results, log, (adoption or history).register)
    shown = with_routes(shown)
    shown = _compared(shown, last, register, log.images)
    shown = with_estimate(shown, results, log)
    shown = with_pcodes(with_consequences(shown))
    ours = {name: list(layer.columns) for name, layer in shown.layers.items()}
    about = replace(shown.about, columns=ours, notice=notice(shown.estimate, shown.blocks))
    notes = read_notes(maps, results.blocks.crs)
    if adoption:
        notes = adoption.notes(notes, shown.layers)
    shown, waiting_notes = restore_notes(replace(shown, about=about), notes)

    log = replace(log, images=log.images.only(_image_ids_in_use(about, log, register)))
    record = results.layers | History(log, register, _drawings(shown)).parts
    record |= notes_for_the_record(shown)
    if last:
        record |= dict(zip(LAST_ISSUE_PARTS, (last.blocks, last.sites), strict=True))
    return Edition(shown, waiting_notes, record)


def _numbered(
    results: DamageMap, stored: StoredMap, history: History
) -> tuple[About, MapVersion | None]:
    """Give a map its issue number, and return the issue that it is to be compared with."""
    known = stored.about
    crs = results.blocks.crs
    before_that = stored.last_issue()
    before_that = before_that and before_that.to_crs(crs)
    if known.run == results.about.run or not _is_new_issue(results, stored, history.log.images):
        about = replace(results.about, issue=known.issue, last_issue=known.last_issue)
        return replace(about, earlier_images=known.earlier_images), before_that

    old = stored.results()
    old = replace(old, **{name: layer.to_crs(crs) for name, layer in old.layers.items()})
    shown, register = corrected(old, history.log, history.register)
    shown = _compared(shown, before_that, register, history.log.images)
    until = datetime.now(UTC).isoformat()
    ended = {"image": known.image_name, "image_id": known.image_id, "until": until}
    about = replace(
        results.about,
        issue=known.issue + 1,
        last_issue=", ".join(filter(None, [known.image_name, known.acquired])),
        earlier_images=[*known.earlier_images, ended],
    )
    return about, MapVersion.of(shown)


def _is_new_issue(results: DamageMap, stored: StoredMap, images: Images) -> bool:
    """Say whether a run has other imagery, or lacks a block that the stored map has."""
    old_blocks = stored.result("blocks")
    assert old_blocks is not None
    if set(old_blocks.block_id) - set(results.blocks.block_id):
        return True
    shapes = results.blocks.geometry
    return bool(images.has_changed(shapes, stored.about.image_id, results.about.image_id).any())


def _compared(
    shown: DamageMap, last: MapVersion | None, register: gpd.GeoDataFrame, images: Images
) -> DamageMap:
    """Add what changed since the last issue, and the sites that are no longer shown."""
    about = shown.about

    def on_new_imagery(shapes: gpd.GeoSeries) -> pd.Series:
        return images.has_changed(shapes, about.earlier_images[-1]["image_id"], about.image_id)

    shown = with_changes(shown, last, on_new_imagery)
    gone = register[~register.shown]
    if gone.empty and last is None:
        return shown
    changed = images.has_changed(gone.geometry, gone.image_id, about.image_id)
    return replace(shown, vanished_sites=vanished_sites(gone, changed, shown, last))


def _image_ids_in_use(about: About, log: Log, register: gpd.GeoDataFrame) -> set[str]:
    issued = [about.image_id, *(earlier["image_id"] for earlier in about.earlier_images)]
    return {*issued, *log.labels.image_id, *log.questions.image_id, *register.image_id}


def _drawings(shown: DamageMap) -> gpd.GeoDataFrame | None:
    """Return the buildings and roads of a map that came from no file."""
    found = [
        layer.loc[layer.drawn, ["drawn", "geometry"]].assign(subject=subject.name)
        for subject in (BUILDING, ROAD)
        if (layer := shown.layers.get(subject.layer)) is not None
    ]
    return pd.concat(found, ignore_index=True) if found else None

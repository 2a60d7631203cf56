"""Gathering a folder's history: its log, the edits saved since, and labels from elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from geodamage.damage.damage_map import About, DamageMap
from geodamage.imagery.reader import Imagery
from geodamage.labels.images import image_rows
from geodamage.labels.log import Log
from geodamage.labels.site_ids import no_sites
from geodamage.project import format_1
from geodamage.project.contents import read_history, this_user
from geodamage.project.folder import OutputFolder
from geodamage.project.geopackage import History, read_about
from geodamage.workflows.kept import run_imagery


def gather_history(
    folder: OutputFolder,
    geopackages: Sequence[Path],
    results: DamageMap,
    imagery: Imagery | None,
    given: Log | None,
) -> History:
    """Read the folder's GeoPackages, or copies of them, for a map of this imagery."""
    crs = results.blocks.crs
    editor = this_user(folder.geopackage)
    histories = [read_history(path, editor) for path in geopackages]
    log = Log.empty(crs)
    for other in [*(history.log for history in histories), *filter(None, [given])]:
        log = log.merged(other)
    if imagery:
        grounds = None if results.scenes is None else results.scenes.geometry.to_numpy()
        log = log.with_images(image_rows(results.about.image_id, imagery.scenes, crs, grounds))
    log = _with_images_of_format_1(log, folder, list(map(read_about, geopackages)), imagery)
    return History(log, histories[0].register.to_crs(crs) if histories else no_sites(crs))


def _with_images_of_format_1(
    log: Log, folder: OutputFolder, runs: Sequence[About], imagery: Imagery | None
) -> Log:
    """Describe the images that are known by an id alone, if they are still at hand."""
    for about in runs:
        if about.image_id not in set(log.images.image_id) and (found := run_imagery(folder, about)):
            log = log.with_images(image_rows(about.image_id, found.scenes, found.crs))
    names = dict(zip(log.labels.image_id, log.labels.image, strict=True))
    names |= {about.image_id: about.inputs["image"] for about in runs}
    for image_id in sorted(names.keys() - set(log.images.image_id)):
        if imagery and (scenes := format_1.scenes_named(image_id, names[image_id], imagery.scenes)):
            log = log.with_images(image_rows(image_id, scenes, imagery.crs))
    return log


def without_unused_images(history: History, about: About) -> History:
    """Forget the images that no issue showed, and that no label was given for."""
    labels = history.log.labels
    images = history.log.images
    issued = [about.image_id, *(earlier["image_id"] for earlier in about.earlier_images)]
    used = images.image_id.isin([*issued, *labels.image_id])
    return replace(history, log=replace(history.log, images=images[used]))

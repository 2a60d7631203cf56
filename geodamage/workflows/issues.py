"""Numbering a folder's maps, and keeping each when one of other imagery takes its place."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from geodamage.damage.change import MapVersion, with_changes
from geodamage.damage.damage_map import About
from geodamage.files import atomic_write
from geodamage.labels.corrections import corrected
from geodamage.labels.images import same_image
from geodamage.project.contents import read_results
from geodamage.project.folder import OutputFolder
from geodamage.project.geopackage import History, read_about, recorded_issue

KEPT = ("map.html", "report.html", "summary.csv", "estimate.json")


def numbered(about: About, last: Path | None, history: History) -> tuple[About, MapVersion | None]:
    """Give a map its number, and return the issue that it is to be compared with.

    `last` is a copy of the folder's GeoPackage. A map of the same imagery stays the same issue.
    """
    if last is None:
        return about, None
    known = read_about(last)
    crs = history.register.crs
    earlier = recorded_issue(last).to_crs(crs) if known.issue > 1 else None
    if same_image(history.log.images, known.image_id, about.image_id):
        about = replace(about, earlier_images=known.earlier_images)
        return replace(about, issue=known.issue, last_issue=known.last_issue), earlier
    results = read_results(last)
    layers = {name: layer.to_crs(crs) for name, layer in results.layers.items()}
    shown, _ = corrected(replace(results, **layers), history.log, history.register)
    words = ", ".join(filter(None, [known.image_name, known.acquired]))
    until = datetime.now(UTC).isoformat()
    ended = {"image": known.image_name, "image_id": known.image_id, "until": until}
    about = replace(
        about,
        issue=known.issue + 1,
        last_issue=words,
        earlier_images=[*known.earlier_images, ended],
    )
    return about, MapVersion.of(with_changes(shown, earlier))


def keep_issue(folder: OutputFolder, geopackage: Path) -> None:
    """Put a copy of the folder's GeoPackage, and its pages, among the earlier issues."""
    kept = folder.issue(read_about(geopackage).issue)
    sources = {name: folder.path / name for name in KEPT} | {folder.geopackage.name: geopackage}
    for name, source in sources.items():
        if source.exists():
            with atomic_write(kept / name) as partial:
                shutil.copyfile(source, partial)

"""The last step of every job on a map: drawing its outputs, and saving them in its folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

import shapely

from geodamage.damage.damage_map import DamageMap
from geodamage.imagery.pictures import Picture, load_pictures
from geodamage.imagery.reader import Imagery
from geodamage.labels.log import Log
from geodamage.options import Export
from geodamage.outputs.briefing import briefing
from geodamage.outputs.checking import estimate_json
from geodamage.outputs.cover_tif import cover_files
from geodamage.outputs.exports import export_files
from geodamage.outputs.qgis_styles import layer_styles
from geodamage.outputs.tables import summary_csv
from geodamage.outputs.web_map import WebMap, web_map_files
from geodamage.project.close_ups import OpenImagery, close_ups, is_sharp, pack_close_ups
from geodamage.project.folder import CLOSE_UPS, PACK_CLOSE_UPS, PICTURES, Project
from geodamage.project.history import Adoption
from geodamage.project.packs import team_packs
from geodamage.project.saving import Outputs
from geodamage.project.summary import Summary, summarise

ACCURACY = "accuracy.json"
ESTIMATE = "estimate.json"


def publish(
    project: Project,
    results: DamageMap,
    imagery: Imagery | None,
    given: Log | None = None,
    exports: Sequence[str] = (),
    files: Mapping[str, bytes] | None = None,
    adoption: Adoption | None = None,
) -> DamageMap:
    """Write every output, and return the map with the folder's labels applied.

    Args:
        project: The folder, which must be locked.
        results: The model's.
        imagery: That of the results, if it is open. Else only new close-ups open any of it.
        given: Labels and questions to add to the folder's log.
        exports: Kinds of export to write, beside those that the folder has.
        files: Other files to write, by name.
        adoption: What else a merged folder takes from its towns.
    """
    about = replace(results.about, exports=_kinds_of_export(project, exports))
    files = dict(files or {})
    if results.cover:
        files |= cover_files(results.cover, results.blocks.crs.to_wkt(), about)

    def open_imagery(ground: shapely.Geometry) -> Imagery | None:
        return imagery or project.imagery(results, near=ground)

    draw = partial(_draw, project, open_imagery, files)
    return project.save(replace(results, about=about), draw, imagery, given, adoption)


def _kinds_of_export(project: Project, asked: Sequence[str]) -> list[Export]:
    """Add the exports that are still there from before, which would show yesterday's classes."""
    left = list(filter(project.exported, project.exports()))
    return [kind for kind in get_args(Export) if kind in asked or kind in left]


def _draw(
    project: Project, open_imagery: OpenImagery, others: Mapping[str, bytes], shown: DamageMap
) -> Outputs:
    about = shown.about
    summary = summarise(shown)
    pictures = load_pictures(project.kept_file(about, PICTURES))
    close = close_ups(summary, pictures, open_imagery, project.kept_file(about, CLOSE_UPS))
    on_the_map = [] if is_sharp(pictures) else list(close.values())
    basemap = project.memory(about).basemap
    files = {
        **web_map_files(WebMap(summary, shown.reference, pictures, on_the_map, basemap)),
        "report.html": briefing(summary, pictures, close).encode(),
        "summary.csv": summary_csv(shown),
        **others,
    }
    if summary.accuracy:
        stamped = summary.accuracy | {"image": about.provenance}
        files[ACCURACY] = json.dumps(stamped, indent=2).encode()
    if shown.estimate:
        files[ESTIMATE] = estimate_json(about, shown.estimate)
    for kind in about.exports:
        if kind == "packs":
            files |= _pack_files(project, shown, summary, pictures, open_imagery)
        else:
            files |= export_files(kind, summary, pictures)
    optional = {
        ACCURACY,
        ESTIMATE,
        *project.district_pages(),
        *(name for kind in about.exports for name in project.exported(kind)),
    }
    return Outputs(layer_styles(shown), files, outdated=optional - files.keys())


def _pack_files(
    project: Project,
    shown: DamageMap,
    summary: Summary,
    pictures: Sequence[Picture],
    open_imagery: OpenImagery,
) -> dict[str, bytes]:
    from geodamage.outputs.packs import pack_files  # Matplotlib is slow to import

    packs = team_packs(shown, summary)
    pictured = summary.sites.loc[[row for pack in packs for row in pack.pictured.index]]
    close = pack_close_ups(
        pictured, pictures, open_imagery, project.kept_file(shown.about, PACK_CLOSE_UPS)
    )
    return pack_files(packs, summary, pictures, close)

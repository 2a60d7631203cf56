"""First looks: a page for each finished district, while the rest of a province is still mapped."""

import time
from contextlib import suppress
from dataclasses import replace

import shapely

from geodamage.damage.assessment import grade, join_findings
from geodamage.damage.damage_map import DamageMap
from geodamage.errors import InputError
from geodamage.inference.cluster import Cluster
from geodamage.inference.windows import chunk_corners, place_of
from geodamage.models.folder import Model
from geodamage.notes import note
from geodamage.outputs import web_map
from geodamage.project.folder import Project
from geodamage.project.history import gather_history, next_edition
from geodamage.project.packs import folder_names
from geodamage.project.summary import summarise
from geodamage.vectors.layout import with_context
from geodamage.workflows.network_pass import (
    NetworkPass,
    Outcomes,
    check_not_swapped,
    find_damage,
    gather_pass,
)
from geodamage.workflows.results import describe_run, map_results
from geodamage.workflows.study_area import StudyArea

MOST_TIME = 0.1  # the share of a run, as each look repeats a district's assessment
NOTICE = "A first look, while the run goes on. Give teams positions: its site numbers do not last."


class FirstLooks:
    """Writes the pages of finished districts as time allows, the one with most rubble first."""

    def __init__(self, area: StudyArea, model: Model, cluster: Cluster, project: Project) -> None:
        self.area = area
        self.model = model
        self.cluster = cluster
        self.project = project
        # A town is soon done. A folder that has a map has pages to open, and labels that they show.
        is_large = area.layout.looked_at.area > web_map.LARGEST_TOWN_KM2 * 1e6
        self.waiting = _places_by_district(area) if is_large and not project.geopackages else {}
        self.folders = dict(zip(self.waiting, folder_names(self.waiting), strict=True))
        self.not_before = time.monotonic()

    def offer(self, outcomes: Outcomes) -> None:
        """Write one district's page, if it is time to."""
        start = time.monotonic()
        if start < self.not_before:
            return
        finished = {
            name: {place: outcomes[place] for place in places}
            for name, places in self.waiting.items()
            if places <= outcomes.keys()
        }
        if len(finished) in (0, len(self.waiting)):
            return
        name = max(finished, key=lambda name: _rubble_cells(finished[name]))
        del self.waiting[name]
        with suppress(InputError):  # only the whole map has the evidence to refuse an input
            self._write(name, finished[name])
        self.not_before = start + (time.monotonic() - start) / MOST_TIME

    def _write(self, name: str, outcomes: Outcomes) -> None:
        district = _district_of(self.area, name)
        seen = gather_pass(outcomes, district, self.project.cover_store)
        shown = _map_of(district, seen, self.model, self.cluster)
        title = f"{name}: a first look"
        about = replace(shown.about, title=title, notice=f"{NOTICE} {shown.about.notice}")
        summary = summarise(replace(shown, about=about))
        files = web_map.web_map_files(web_map.WebMap(summary, None, seen.pictures, [], None))
        folder = self.project.save_first_look(self.folders[name], files)
        note(name, f"is finished. For a first look, open {folder / web_map.FIRST_PAGE}")


def _places_by_district(area: StudyArea) -> dict[str, set[str]]:
    """Return the chunks that each district waits for."""
    places = {}
    for name, blocks in area.layout.blocks.groupby("unit"):
        ground = with_context(shapely.box(*blocks.total_bounds)) & area.layout.looked_at
        corners = chunk_corners(ground, area.request.settings.stride)
        places[str(name)] = set(map(place_of, corners.tolist()))
    return places


def _rubble_cells(outcomes: Outcomes) -> int:
    return sum(outcome.rubble_cells for outcome in outcomes.values() if outcome)


def _district_of(area: StudyArea, name: str) -> StudyArea:
    """Cut a district out, without the layers whose figures are of the whole map.

    It has no footprints either, as its own may be too few to show that they lie off their roofs.
    """
    blocks = area.layout.blocks[area.layout.blocks.unit == name].reset_index(drop=True)
    ground = blocks.union_all()
    roads = area.roads
    if roads is not None:
        near = roads[roads.intersects(ground)]
        roads = near if len(near) else None
    return replace(
        area,
        request=replace(area.request, base=None),
        layout=replace(area.layout, blocks=blocks, area=ground, footprints=None),
        units=area.units[area.units.unit == name].reset_index(drop=True),
        roads=roads,
        reference=None,
        sectors=None,
        population=None,
        facilities=None,
    )


def _map_of(district: StudyArea, seen: NetworkPass, model: Model, cluster: Cluster) -> DamageMap:
    """Take the steps of `map_damage`, and save nothing."""
    check_not_swapped(district, seen, model, cluster)
    layout = district.layout
    measured = join_findings(find_damage(seen, layout, model, cluster), layout)
    assessment = grade(measured, model, district.request.settings)
    # The whole map may give a site's id to its twin in another district, so these are plainly none.
    sites = assessment.collapses
    numbers = sites.index.map("look-{}".format).astype("str")
    assessment = replace(assessment, collapses=sites.assign(site_id=numbers))
    about = describe_run(district, seen, measured, model, notes=[])
    results = map_results(about, district, seen, measured, assessment)
    history = gather_history([], results, lambda: seen.imagery, given=None)
    return next_edition(results, history, maps=[]).shown

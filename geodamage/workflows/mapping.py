"""`map`: from imagery to graded blocks. `map_damage` is the whole method."""

from contextlib import ExitStack
from dataclasses import replace

from geodamage.damage.assessment import grade, join_findings
from geodamage.damage.damage_map import About, DamageMap
from geodamage.imagery.pictures import save_pictures
from geodamage.memory import release_freed_memory
from geodamage.models.folder import Model, load_damage_model
from geodamage.notes import Progress, collect_notes, silent
from geodamage.options import DEFAULT_MODEL, tile_url
from geodamage.project.folder import PICTURES, Project
from geodamage.project.inputs import Memory, scene_files, storable_options
from geodamage.validation.learned_ground import with_learned_blocks
from geodamage.vectors.layout import Layout
from geodamage.workflows.first_looks import FirstLooks
from geodamage.workflows.network_pass import (
    NetworkPass,
    check_not_swapped,
    cluster_for,
    find_damage,
    place_footprints,
    run_network,
)
from geodamage.workflows.publishing import publish
from geodamage.workflows.request import Request
from geodamage.workflows.results import describe_run, map_results
from geodamage.workflows.study_area import StudyArea, cut_into_blocks, read_inputs


def map_damage(request: Request, progress: Progress = silent) -> DamageMap:
    """Grade the blocks, write every output into the request's folder, and return the map.

    Args:
        request: The images, layers and options. The folder's last map fills in those left out.
        progress: Called with the chunks done and the chunks in all.

    Example::

        result = map_damage(Request(["ortho.tif"], roads="roads.shp", output="town"))
        first_sites = result.collapses.nsmallest(5, "rank")
    """
    project = Project(request.folder)
    inputs = read_inputs(request, project.last_map())
    request = inputs.request
    model = load_damage_model(request.model or DEFAULT_MODEL)
    with ExitStack() as held:
        with cluster_for(inputs.searched & inputs.imagery.outline, request) as cluster:
            # Roads and borders cut the ground into blocks, while the workers start.
            area = cut_into_blocks(inputs)
            held.enter_context(project.lock())
            held.callback(project.remove_first_looks)
            # The network gives a cover raster of the best view, and a vector for each tile.
            looks = FirstLooks(area, model, cluster, project)
            seen = run_network(area, model, cluster, project.cover_store, progress, looks.offer)
            with collect_notes() as notes:
                check_not_swapped(area, seen, model, cluster)
                layout = place_footprints(area, seen, model)
            # The calibration reads rubble, buildings and each tile's cover from the raster.
            findings = find_damage(seen, layout, model, cluster)
        # What crosses a partition's border is joined.
        measured = join_findings(findings, layout)
        del findings
        # The tiles get their classes, and vote on their blocks.
        assessment = grade(measured, model, request.settings)

        model = replace(model, card=with_learned_blocks(model.card, layout.blocks))
        about = describe_run(area, seen, measured, model, notes)
        results = map_results(about, area, seen, measured, assessment)
        _keep_run(project, about, area, seen, layout, model)
        imagery = seen.imagery
        del inputs, area, looks, seen, layout, measured, assessment  # to make room for the outputs
        release_freed_memory()
        # The folder's labels are applied, and every output is drawn.
        return publish(project, results, imagery, exports=request.export)


def _keep_run(
    project: Project, about: About, area: StudyArea, seen: NetworkPass, layout: Layout, model: Model
) -> None:
    """Keep in the folder what later commands need of the run."""
    request = area.request
    scenes = [*area.imagery.scenes, *(area.before.scenes if area.before else ())]
    memory = Memory(scene_files(scenes), storable_options(vars(request)), tile_url(request.basemap))
    project.remember(about, memory)
    project.run(about).save(model, layout, seen.index)
    save_pictures(seen.pictures, project.kept_file(about, PICTURES))

"""`map`: from imagery to graded blocks. `map_damage` is the whole method."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import UTC, datetime
from uuid import uuid4

from geodamage import __version__
from geodamage.damage.assessment import Assessment, Measurements, grade, join_findings
from geodamage.damage.damage_map import About, DamageMap
from geodamage.damage.roads import road_network, road_segments
from geodamage.damage.scenes import scene_table
from geodamage.imagery.discovery import image_name
from geodamage.imagery.pictures import save_pictures
from geodamage.imagery.scene import REMEMBERED, Scene
from geodamage.labels.images import image_id_of
from geodamage.labels.reference import compare_with_reference
from geodamage.memory import release_freed_memory
from geodamage.models.folder import Model, load_damage_model
from geodamage.notes import Progress, collect_notes, short_list, silent
from geodamage.options import DEFAULT_MODEL, Images, tile_url
from geodamage.project.folder import PICTURES, Project
from geodamage.project.inputs import Memory, scene_files, storable_options
from geodamage.validation.learned_ground import with_learned_blocks
from geodamage.vectors.layout import Layout
from geodamage.workflows.imprint import open_data_credits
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
            # The network gives a cover raster of the best view, and a vector for each tile.
            seen = run_network(area, model, cluster, project.cover_store, progress)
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
        about = _about(area, seen, measured, model, notes)
        results = _results(about, area, seen, measured, assessment)
        _keep_run(project, about, area, seen, layout, model)
        imagery = seen.imagery
        del inputs, area, seen, layout, measured, assessment  # to make room for the outputs
        release_freed_memory()
        # The folder's labels are applied, and every output is drawn.
        return publish(project, results, imagery, exports=request.export)


def _about(
    area: StudyArea, seen: NetworkPass, measured: Measurements, model: Model, notes: list[str]
) -> About:
    request = area.request
    used = [scene for scene in seen.imagery.scenes if scene.graded is None or scene.graded.area]
    names = request.names | {"image": _image_names(request.images, used)}
    if area.before and (earlier := _image_names(request.before, area.before.scenes)):
        names["before"] = earlier
    layers = {name: getattr(area, name) for name in ("roads", "admin", "footprints", "facilities")}
    return About(
        geodamage=__version__,
        run=uuid4().hex[:12],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=names,
        image_id=image_id_of(area.imagery.scenes, measured.thumbnails),
        model=model.card.name,
        settings=asdict(request.settings),
        chunks=len(seen.index.cover),
        reused_chunks=seen.reused_chunks,
        encoded_windows=seen.encoded_windows,
        unreadable_m2=round(seen.unreadable_m2),
        images=len(request.images),
        event_date=request.event_date,
        predating=short_list(area.predating) or None,
        notes=area.notes + notes,
        title=request.title,
        organisation=request.organisation,
        contact=request.contact,
        logo=area.imprint.logo,
        credits=open_data_credits(layers) | area.imprint.credits,
        model_terms=model.card.training.get("terms"),
        storeys=request.storeys,
        base=request.base,
        learned_blocks=model.card.learned_blocks,
    )


def _image_names(given: Images, scenes: Sequence[Scene]) -> str:
    remembered = dict.fromkeys(scene.name for scene in scenes if scene.position == REMEMBERED)
    return short_list([*map(image_name, given), *remembered])


def _results(
    about: About, area: StudyArea, seen: NetworkPass, measured: Measurements, found: Assessment
) -> DamageMap:
    """Add to an assessment the layers that come from the user's own."""
    roads = None
    if area.roads is not None:
        roads = road_segments(road_network(area.roads), area.layout.area, found.unseen)
    reference = None
    if area.reference is not None:
        reference = compare_with_reference(area.reference, found.blocks, about.learned_blocks)
    return DamageMap(
        about,
        **vars(found),
        admin=area.units,
        roads=roads,
        reference=reference,
        sectors=area.sectors,
        population=area.population,
        facilities=area.facilities,
        scenes=scene_table(seen.imagery),
        earlier_scenes=scene_table(area.before) if area.before else None,
        thumbnails=measured.thumbnails,
    )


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

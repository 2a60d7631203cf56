"""`map`: from an image to graded blocks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import UTC, datetime
from uuid import uuid4

import geopandas as gpd

from geodamage import __version__
from geodamage.damage.damage_map import About, DamageMap
from geodamage.damage.roads import Network, road_network, road_segments
from geodamage.inference.cluster import Encoding
from geodamage.labels.reference import compare_with_reference
from geodamage.memory import release_freed_memory
from geodamage.models.folder import Model, cover_of, load_damage_model
from geodamage.notes import Progress, short_list, silent
from geodamage.options import listed, tile_url
from geodamage.project.folder import OutputFolder, locked
from geodamage.project.geopackage import read_about
from geodamage.validation.learned_ground import with_learned_blocks
from geodamage.workflows.grading import Seen, cluster_for, grade_study_area, look_over
from geodamage.workflows.kept import keep_earlier, keep_run
from geodamage.workflows.measured import keep_for_refit
from geodamage.workflows.publishing import publish
from geodamage.workflows.request import Request
from geodamage.workflows.study_area import StudyArea, lay_out, read_inputs


def map_damage(request: Request, progress: Progress = silent) -> DamageMap:
    """Grade the blocks, write every output into the request's folder, and return the map.

    Args:
        request: The images, layers and options.
        progress: Called with the chunks done and the chunks in all.

    Example::

        result = map_damage(Request(["ortho.tif"], roads="roads.shp", output="town"))
        first_sites = result.collapses.nsmallest(5, "rank")
    """
    model = load_damage_model(request.model)
    inputs = read_inputs(request)
    with ExitStack() as held:
        with cluster_for(inputs.searched & inputs.imagery.outline, request) as cluster:
            town = lay_out(inputs, request)  # blocks from roads and borders, as the workers start
            model = replace(model, card=with_learned_blocks(model.card, town.layout.blocks))
            folder = held.enter_context(locked(request.folder))
            if folder.geopackage.exists():
                read_about(folder.geopackage)  # refuses now what could not be rewritten later
            seen = look_over(town, model, request, cluster, folder.chunks, progress)
        about = _about(request, town, model, seen.encoding)
        damage_map = _graded_map(about, town, seen, model, request, folder)  # tiles, and the vote
        imagery = town.imagery
        del inputs, town, seen  # to make room for the outputs
        release_freed_memory()
        return publish(folder, damage_map, request.export, imagery)


def _graded_map(
    about: About, town: StudyArea, seen: Seen, model: Model, request: Request, folder: OutputFolder
) -> DamageMap:
    """Make the map's layers, and keep in the folder what later commands need of the run."""
    reference = roads = None
    with ThreadPoolExecutor(1) as meanwhile:  # the workers have left a core free
        network = None if town.roads is None else meanwhile.submit(_network, town.roads)
        graded = grade_study_area(town, seen, model, request, folder.chunks)
        keep_run(folder, about, model, seen.encoding.pictures, request, town.imagery)
        if town.before:
            keep_earlier(folder, about, request, town.before)
        keep_for_refit(folder, about, graded.layout, cover_of(model))
    found = graded.assessment
    if town.reference is not None:
        reference = compare_with_reference(town.reference, found.blocks, about.learned_blocks)
    if network:
        roads = road_segments(network.result(), town.layout.area, found.unseen)
    layers = {"admin": town.units, "scenes": graded.scenes, "roads": roads, "reference": reference}
    return DamageMap(replace(about, notes=about.notes + graded.notes), **vars(found), **layers)


def _network(roads: gpd.GeoDataFrame) -> Network:
    network = road_network(roads.copy())
    release_freed_memory()  # which no other thread could use
    return network


def _about(request: Request, town: StudyArea, model: Model, encoding: Encoding) -> About:
    return About(
        geodamage=__version__,
        run=uuid4().hex[:12],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=request.names,
        image_id=town.imagery.fingerprint,
        model=model.card.name,
        settings=asdict(request.settings),
        chunks=encoding.keys,
        reused_chunks=encoding.reused,
        unreadable_m2=round(encoding.unreadable_m2),
        views=encoding.views,
        images=len(request.images),
        dates=listed(request.acquired),
        event_date=request.event_date,
        predating=short_list(list(dict.fromkeys(s.name for s in town.predating.scenes))) or None,
        notes=town.notes,
        credit=request.credit,
        title=request.title,
        basemap=tile_url(request.basemap),
        learned_blocks=model.card.learned_blocks,
    )

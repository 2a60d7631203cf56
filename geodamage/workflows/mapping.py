"""`map`: from an image to graded blocks."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import UTC, datetime
from uuid import uuid4

import geopandas as gpd
import numpy as np
import shapely

from geodamage import __version__
from geodamage.assess.assessment import assess
from geodamage.assess.damage_map import About, DamageMap
from geodamage.assess.reference import compare
from geodamage.assess.scenes import within_grounds
from geodamage.assess.settings import Settings
from geodamage.assess.stretches import road_stretches
from geodamage.classes import PIXEL_M
from geodamage.cover.cluster import Encoding, encode_chunks
from geodamage.cover.connection import connect
from geodamage.cover.store import ChunkStore
from geodamage.cover.windows import chunk_corners, chunks
from geodamage.cover.worker import Job
from geodamage.errors import InputError
from geodamage.imagery.folders import in_short
from geodamage.labels.learned import knowing
from geodamage.models.folder import Model, cover_of, load_damage_model, with_cover
from geodamage.notes import kept_notes
from geodamage.options import listed
from geodamage.outputs.basemap import tile_url
from geodamage.outputs.folder import locked
from geodamage.outputs.geopackage import read_about
from geodamage.workflows.footprints import on_their_roofs
from geodamage.workflows.kept import keep_earlier, keep_run
from geodamage.workflows.measured import keep_for_refit
from geodamage.workflows.publishing import publish
from geodamage.workflows.request import Request
from geodamage.workflows.survey import Survey, survey

Progress = Callable[[int, int], None]  # steps done, and steps in all
OVERVIEW_PIXELS = 14e6  # keeps the web map's pictures to a few megabytes, whatever the area


def silent(done: int, total: int) -> None:
    """Show no progress."""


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
    with kept_notes() as notes:
        town = survey(request)  # imagery, and blocks from roads and borders
    model = replace(model, card=knowing(model.card, town.layout.blocks))
    with locked(request.folder) as folder:
        if folder.geopackage.exists():
            read_about(folder.geopackage)  # refuses now what could not be rewritten later
        encoding = encode_survey(town, model, request, folder.chunks, progress)  # windows, tiles
        with kept_notes() as moves:
            town = on_their_roofs(town, request, map(folder.chunks.load, encoding.keys), model)
        about = replace(_about(request, town, model, encoding), notes=notes + moves)
        damage_map = _grade(town, folder.chunks, model, request.settings, about)  # classes, vote
        damage_map = replace(damage_map, scenes=graded_scenes(town, encoding))
        keep_run(folder, about, model, encoding.pictures, request, town.imagery)
        if town.before:
            keep_earlier(folder, about, request, town.before)
        keep_for_refit(folder, about, town.layout, cover_of(model))
        return publish(folder, damage_map, request.export, town.imagery)


def _grade(
    town: Survey, store: ChunkStore, model: Model, settings: Settings, about: About
) -> DamageMap:
    found = assess(map(store.load, about.chunks), town.layout, model, settings)
    reference = None
    if town.reference is not None:
        reference = compare(town.reference, found.blocks, about.learned_blocks)
    roads = None
    if town.roads is not None:
        roads = road_stretches(town.roads, town.layout.area, found.unseen)
    return DamageMap(about, **vars(found), admin=town.units, roads=roads, reference=reference)


def _about(request: Request, town: Survey, model: Model, encoding: Encoding) -> About:
    return About(
        geodamage=__version__,
        run=uuid4().hex[:12],
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=request.names,
        image_id=town.imagery.fingerprint,
        model=model.card.name,
        settings=asdict(request.settings),
        chunks=encoding.keys,
        rubble_scale=cover_of(model).rubble_scale,
        reused_chunks=encoding.reused,
        unreadable_m2=round(encoding.unreadable_m2),
        views=encoding.views,
        images=len(request.images),
        dates=listed(request.acquired),
        event_date=request.event_date,
        predating=in_short(list(dict.fromkeys(s.name for s in town.predating.scenes))) or None,
        credit=request.credit,
        title=request.title,
        basemap=tile_url(request.basemap),
        learned_blocks=model.card.learned_blocks,
    )


def encode_survey(
    town: Survey, model: Model, request: Request, store: ChunkStore, progress: Progress
) -> Encoding:
    """Make the costly pass on Dask, or as much of it as the store does not hold already."""
    stride = request.settings.stride
    corners, work = chunk_corners(town.layout, stride), chunks(town.layout, stride)
    job = Job(town.imagery, with_cover(model), overview_pixel_m(town), town.before, request.device)
    progress(0, len(corners))
    with connect(len(corners), request.workers, request.scheduler, request.device) as cluster:
        encoding = encode_chunks(
            cluster, job, work, store, lambda done: progress(done, len(corners))
        )
    if not encoding.has_tiles:
        raise InputError(
            f"{request.names['image']}: no block lies on a readable part of it. Check the file and "
            "the layers' extent."
        )
    return encoding


def graded_scenes(town: Survey, encoding: Encoding) -> gpd.GeoDataFrame:
    """Return the scenes, each with the ground of which it gave the clearest view."""
    deliveries = range(len(town.imagery.deliveries))
    if len(deliveries) == 1:
        return town.scenes
    grounds = [shapely.union_all(encoding.grounds.get(number, [])) for number in deliveries]
    return within_grounds(town.scenes, np.array(grounds))


def overview_pixel_m(town: Survey) -> float:
    area = min(town.imagery.outline.area, town.layout.blocks.area.sum())
    return max(PIXEL_M, math.sqrt(area / OVERVIEW_PIXELS))

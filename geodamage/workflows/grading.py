"""Grading a survey's ground: the costly pass on Dask, and the assessment of what it saw."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import shapely

from geodamage.assess.assessment import Assessment, grade, join_findings, measure
from geodamage.assess.findings import Findings, measure_chunk
from geodamage.assess.scenes import within_grounds
from geodamage.classes import PIXEL_M
from geodamage.cover.cluster import Encoding, encode_chunks
from geodamage.cover.connection import connect
from geodamage.cover.layout import Layout
from geodamage.cover.store import ChunkStore
from geodamage.cover.windows import chunk_corners, chunks
from geodamage.cover.worker import Job
from geodamage.errors import InputError
from geodamage.memory import release_freed_memory
from geodamage.models.folder import Model, cover_of, with_cover
from geodamage.notes import kept_notes
from geodamage.workflows.footprints import on_their_roofs
from geodamage.workflows.progress import Progress
from geodamage.workflows.request import Request
from geodamage.workflows.survey import Survey

OVERVIEW_PIXELS = 14e6  # keeps the web map's pictures to a few megabytes, whatever the area


@dataclass(frozen=True)
class Graded:
    """What the model made of a survey."""

    layout: Layout  # with its footprints on their roofs
    assessment: Assessment
    scenes: gpd.GeoDataFrame  # each with the ground of which it gave the clearest view
    encoding: Encoding
    notes: list[str]  # on any move of the footprints


def grade_survey(
    town: Survey, model: Model, request: Request, store: ChunkStore, progress: Progress
) -> Graded:
    """Run the network over a survey's ground, and measure each chunk while the workers go on."""
    calibration = cover_of(model)
    findings: dict[str, Findings] = {}

    def measure_stored(key: str) -> None:
        findings[key] = measure_chunk(store.load(key), town.layout, calibration)

    encoding = _encode_survey(town, model, request, store, progress, measure_stored)
    with kept_notes() as notes:
        layout = on_their_roofs(town.layout, request, map(store.load, encoding.keys), model)
    if layout is town.layout:
        bare = map(store.load_tiles, encoding.keys)
        measured = join_findings(
            [findings.pop(key) for key in encoding.keys], bare, layout, calibration
        )
    else:  # the footprints were moved
        measured = measure(map(store.load, encoding.keys), layout, calibration)
    assessment = grade(measured, model, request.settings)
    return Graded(layout, assessment, _graded_scenes(town, encoding), encoding, notes)


def _encode_survey(
    town: Survey,
    model: Model,
    request: Request,
    store: ChunkStore,
    progress: Progress,
    on_stored: Callable[[str], None],
) -> Encoding:
    """Make the costly pass on Dask, or as much of it as the store does not hold already."""
    stride = request.settings.stride
    corners, work = chunk_corners(town.layout, stride), chunks(town.layout, stride)
    job = Job(town.imagery, with_cover(model), _overview_pixel_m(town), town.before, request.device)
    progress(0, len(corners))
    release_freed_memory()  # for the workers
    with connect(len(corners), request.workers, request.scheduler, request.device) as cluster:
        encoding = encode_chunks(
            cluster, job, work, store, lambda done: progress(done, len(corners)), on_stored
        )
    if not encoding.has_tiles:
        raise InputError(
            f"{request.names['image']}: no block lies on a readable part of it. Check the file and "
            "the layers' extent."
        )
    return encoding


def _graded_scenes(town: Survey, encoding: Encoding) -> gpd.GeoDataFrame:
    """Return the scenes, each with the ground of which it gave the clearest view."""
    deliveries = range(len(town.imagery.deliveries))
    if len(deliveries) == 1:
        return town.scenes
    grounds = [shapely.union_all(encoding.grounds.get(number, [])) for number in deliveries]
    return within_grounds(town.scenes, np.array(grounds))


def _overview_pixel_m(town: Survey) -> float:
    area = min(town.imagery.outline.area, town.layout.blocks.area.sum())
    return max(PIXEL_M, math.sqrt(area / OVERVIEW_PIXELS))

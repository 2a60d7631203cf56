"""Grading a survey's ground: the costly pass on Dask, and the assessment of what it saw."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache

import geopandas as gpd
import numpy as np
import shapely

from geodamage.classes import PIXEL_M
from geodamage.damage.assessment import (
    Assessment,
    Findings,
    grade,
    join_findings,
    measure,
    measure_chunk,
)
from geodamage.damage.scenes import within_grounds
from geodamage.errors import InputError
from geodamage.inference.cluster import Cluster, Encoding, connect, encode_chunks
from geodamage.inference.layout import Layout
from geodamage.inference.margins import (
    HELD_CHUNKS,
    corners_around,
    stored_with_margins,
    with_margin,
)
from geodamage.inference.store import ChunkStore, corner_of
from geodamage.inference.windows import Corner, chunk_corners, chunks
from geodamage.inference.worker import Job
from geodamage.memory import release_freed_memory
from geodamage.models.folder import Model, cover_of, with_cover
from geodamage.notes import Progress, collect_notes
from geodamage.workflows.footprints import on_their_roofs
from geodamage.workflows.request import Request
from geodamage.workflows.study_area import StudyArea

OVERVIEW_PIXELS = 14e6  # keeps the web map's pictures to a few megabytes, whatever the area
RELEASE_EVERY = 8  # chunks, which would in time touch every page that cutting the blocks freed


@dataclass(frozen=True)
class Seen:
    """What the costly pass saw of a survey."""

    encoding: Encoding
    findings: list[Findings]  # of its chunks, in the order of their keys


@dataclass(frozen=True)
class Graded:
    """What the model made of a survey."""

    layout: Layout  # with its footprints on their roofs
    assessment: Assessment
    scenes: gpd.GeoDataFrame  # each with the ground of which it gave the clearest view
    notes: list[str]  # on any move of the footprints


def cluster_for(ground: shapely.Geometry, request: Request) -> AbstractContextManager[Cluster]:
    """Join the request's scheduler, or start as many workers as this ground is worth."""
    corners = chunk_corners(ground, request.settings.stride)
    return connect(len(corners), request.workers, request.scheduler, request.device)


def look_over(
    town: StudyArea,
    model: Model,
    request: Request,
    cluster: Cluster,
    store: ChunkStore,
    progress: Progress,
) -> Seen:
    """Encode what the store does not hold already, and measure each chunk as the workers go on."""
    layout = town.layout
    stride = request.settings.stride
    job = Job(town.imagery, with_cover(model), _overview_pixel_m(town), town.before, request.device)
    to_come = {(x, y) for x, y in chunk_corners(layout.looked_at, stride).tolist()}
    total = len(to_come)
    load = lru_cache(HELD_CHUNKS)(store.load)
    keys: dict[Corner, str] = {}
    findings: dict[str, Findings] = {}

    def measure_ready(corners: Iterable[Corner]) -> None:
        """Measure those of these chunks that have come, and wait for no neighbour."""
        for corner in corners:
            around = corners_around(corner, stride)
            if corner in keys and keys[corner] not in findings and to_come.isdisjoint(around):
                neighbours = [load(keys[near]) for near in around if near in keys]
                chunk = with_margin(load(keys[corner]), neighbours)
                findings[keys[corner]] = measure_chunk(chunk, layout, cover_of(model))

    def measure_stored(key: str) -> None:
        corner = corner_of(key)
        keys[corner] = key
        to_come.discard(corner)
        measure_ready([corner, *corners_around(corner, stride)])
        if len(keys) % RELEASE_EVERY == 0:
            release_freed_memory()

    progress(0, total)
    release_freed_memory()  # for the workers
    work = chunks(layout, stride)
    encoding = encode_chunks(
        cluster, job, work, store, lambda done: progress(done, total), measure_stored
    )
    if not encoding.has_tiles:
        raise InputError(
            f"{request.names['image']}: no block lies on a readable part of it. Check the file and "
            "the layers' extent."
        )
    to_come.clear()  # no scene reached those
    measure_ready(keys)
    return Seen(encoding, [findings.pop(key) for key in encoding.keys])


def grade_study_area(
    town: StudyArea, seen: Seen, model: Model, request: Request, store: ChunkStore
) -> Graded:
    """Join what the chunks show into layers, and grade the tiles and blocks."""
    keys = seen.encoding.keys
    with collect_notes() as notes:
        layout = on_their_roofs(town.layout, request, map(store.load, keys), model)
    if layout is town.layout:
        measured = join_findings(seen.findings, map(store.load_tiles, keys), layout)
    else:  # the footprints were moved
        measured = measure(stored_with_margins(store, keys), layout, cover_of(model))
    assessment = grade(measured, model, request.settings)
    return Graded(layout, assessment, _graded_scenes(town, seen.encoding), notes)


def _graded_scenes(town: StudyArea, encoding: Encoding) -> gpd.GeoDataFrame:
    """Return the scenes, each with the ground of which it gave the clearest view."""
    deliveries = range(len(town.imagery.deliveries))
    if len(deliveries) == 1:
        return town.scenes
    grounds = [shapely.union_all(encoding.grounds.get(number, [])) for number in deliveries]
    return within_grounds(town.scenes, np.array(grounds))


def _overview_pixel_m(town: StudyArea) -> float:
    area = min(town.imagery.outline.area, town.layout.blocks.area.sum())
    return max(PIXEL_M, math.sqrt(area / OVERVIEW_PIXELS))

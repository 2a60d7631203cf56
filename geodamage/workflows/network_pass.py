"""The costly steps of `map` and `dataset`, on Dask: running the network, and reading its raster."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import shapely

from geodamage.classes import PIXEL_M
from geodamage.damage.assessment import Findings, measure_partitions
from geodamage.damage.calibration import site_chances
from geodamage.damage.lost_roofs import own_cover, rubble_on_roofs_m2
from geodamage.damage.partitions import Reader, batch_of, ground_read, partitions
from geodamage.damage.registration import REACH_M, footprint_reach_m, on_their_roofs
from geodamage.damage.scenes import with_graded_ground
from geodamage.errors import InputError
from geodamage.imagery.pictures import Picture
from geodamage.imagery.reader import Imagery
from geodamage.imagery.views import in_doubtful_order, predates
from geodamage.inference.cluster import Cluster, connect, map_runs, run_job
from geodamage.inference.store import CoverIndex, CoverStore
from geodamage.inference.windows import Corner, chunk_corners, chunks
from geodamage.inference.worker import Job, Outcome
from geodamage.memory import release_freed_memory
from geodamage.models.folder import Model, cover_of, with_cover
from geodamage.models.screen import screen_of
from geodamage.notes import Progress, note
from geodamage.vectors.layout import Layout
from geodamage.workflows.request import Request
from geodamage.workflows.study_area import StudyArea

LEAST_RISEN_M2 = 400  # one building's worth
OVERVIEW_PIXELS = 14e6  # keeps the web map's pictures to a few megabytes, whatever the area
LONGEST_BATCH = 12  # partitions. Each batch reads the chunks around it too

T = TypeVar("T")
Outcomes = Mapping[str, Outcome | None]  # by place. None where no scene reaches the chunk


@dataclass(frozen=True)
class NetworkPass:
    """What the pass left in the store, and learned on the way."""

    store: CoverStore
    index: CoverIndex
    imagery: Imagery  # whose scenes now know which ground they graded
    pictures: list[Picture]
    reused_chunks: int
    encoded_windows: int
    unreadable_m2: float


def cluster_for(ground: shapely.Geometry, request: Request) -> AbstractContextManager[Cluster]:
    """Join the request's scheduler, or start as many workers as this ground is worth."""
    corners = chunk_corners(ground, request.settings.stride)
    return connect(len(corners), request.workers, request.scheduler, request.device)


def run_network(
    area: StudyArea,
    model: Model,
    cluster: Cluster,
    store: CoverStore,
    progress: Progress,
    meanwhile: Callable[[Outcomes], None] = lambda outcomes: None,
) -> NetworkPass:
    """Make the cover raster and the tiles' vectors, as far as the store lacks them.

    After each chunk, `meanwhile` is given the outcomes so far.
    """
    request = area.request
    stride = request.settings.stride
    job = Job(
        imagery=area.imagery,
        models=with_cover(model),
        site_chances=partial(site_chances, calibration=cover_of(model)),
        picture_m=_overview_pixel_m(area),
        before=area.before,
        device=request.device,
        screen=screen_of(with_cover(model)),
    )
    pieces = chunks(area.layout, stride, footprint_reach_m(request.footprint_shift))
    total = len(chunk_corners(area.layout.looked_at, stride))
    progress(0, total)
    release_freed_memory()  # for the workers

    outcomes: dict[str, Outcome | None] = {}
    faults: set[str | None] = {None}
    with closing(run_job(cluster, job, pieces, store)) as arriving:
        for place, outcome in arriving:
            outcomes[place] = outcome and outcome._replace(new_files={})
            if outcome and outcome.gpu_fault not in faults:
                faults.add(outcome.gpu_fault)
                note("--device cuda", f"{outcome.gpu_fault}. The processor does the work.")
            progress(len(outcomes), total)
            meanwhile(outcomes)
    return gather_pass(outcomes, area, store)


def find_damage(
    seen: NetworkPass, layout: Layout, model: Model, cluster: Cluster
) -> list[Findings]:
    """Have the workers measure every partition, for `join_findings`."""
    return _on_workers(measure_partitions, seen, layout, model, cluster)


def _on_workers(
    reader: Reader[T], seen: NetworkPass, layout: Layout, model: Model, cluster: Cluster
) -> list[T]:
    """Return what a function makes of each batch of partitions."""

    def task(corners: list[Corner]) -> Callable[[], T]:
        batch = batch_of(corners, seen.index, seen.store, layout, cluster.local)
        return partial(batch.read, reader, cover_of(model))

    return map_runs(cluster, task, seen.index.corners, LONGEST_BATCH)


def check_not_swapped(area: StudyArea, seen: NetworkPass, model: Model, cluster: Cluster) -> None:
    """Refuse a `--before` with the rubble that the image lacks, unless dates prove their order."""
    earlier = area.before.deliveries if area.before else ()
    named = [one for one in earlier if not predates(one, area.request.event_date)]
    if not (doubtful := in_doubtful_order(named, area.imagery.deliveries)):
        return
    areas = _on_workers(rubble_on_roofs_m2, seen, area.layout, model, cluster)
    fallen_m2, risen_m2 = np.sum(areas, axis=0)
    if risen_m2 > max(LEAST_RISEN_M2, 2 * fallen_m2):
        then, now = (delivery.scenes[0].name for delivery in doubtful[0])
        raise InputError(
            f"{then}: shows {risen_m2:,.0f} m² of rubble where {now} has roofs, so it seems to be "
            "the later image. Swap the two or, if the order is right, give --acquired and "
            "--before-acquired."
        )


def place_footprints(area: StudyArea, seen: NetworkPass, model: Model) -> Layout:
    """Return the layout with any footprints moved onto their roofs."""
    layout = area.layout
    if layout.footprints is None:
        return layout
    request = area.request
    inference = seen.store.inference(seen.index)
    # Few are read: the fit ends with enough footprints, and open country has none.
    has_any = partial(_has_footprints, layout, seen.index.stride)
    inference = replace(inference, corners=list(filter(has_any, inference.corners)))
    covers = (own_cover(part, cover_of(model)) for part in partitions(inference, layout))
    name = request.names["footprints"]
    footprints = on_their_roofs(layout.footprints, name, request.footprint_shift, covers)
    return replace(layout, footprints=footprints)


def _has_footprints(layout: Layout, stride: int, corner: Corner) -> bool:
    assert layout.footprints is not None
    ground = ground_read([corner], stride)
    return len(layout.footprints.sindex.query(ground, "dwithin", distance=REACH_M)) > 0


def gather_pass(by_place: Outcomes, area: StudyArea, store: CoverStore) -> NetworkPass:
    """Join the outcomes of the chunks that an area needs."""
    outcomes = list(filter(None, map(by_place.get, sorted(by_place))))
    if not any(outcome.has_tiles for outcome in outcomes):
        raise InputError(
            f"{area.request.names['image']}: no block lies on a readable part of it. Check the "
            "file and the layers' extent."
        )
    index = CoverIndex(
        stride=area.request.settings.stride,
        cover={outcome.place: outcome.cover for outcome in outcomes},
        before={outcome.place: outcome.before for outcome in outcomes if outcome.before},
        tiles={outcome.place: outcome.tiles for outcome in outcomes},
        of_scenes=[path for outcome in outcomes for path in outcome.of_scenes],
    )
    graded = defaultdict(list)
    for outcome in outcomes:
        for delivery, ground in outcome.graded.items():
            graded[delivery].append(ground)
    return NetworkPass(
        store=store,
        index=index,
        imagery=with_graded_ground(area.imagery, graded),
        pictures=sorted(item for outcome in outcomes for item in outcome.pictures),
        reused_chunks=sum(outcome.reused for outcome in outcomes),
        encoded_windows=sum(outcome.encoded_windows for outcome in outcomes),
        unreadable_m2=sum(outcome.unreadable_m2 for outcome in outcomes),
    )


def _overview_pixel_m(area: StudyArea) -> float:
    area_m2 = min(area.imagery.outline.area, area.layout.blocks.area.sum())
    return max(PIXEL_M, math.sqrt(area_m2 / OVERVIEW_PIXELS))

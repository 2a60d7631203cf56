"""`map --dry-run`: what would be done, and about how long it would take."""

import time
from collections.abc import Mapping, Sequence

import geopandas as gpd
import numpy as np
import shapely
from pyproj import CRS

from geodamage.classes import PIXEL_M, WINDOW_CELLS, WINDOW_M, WINDOW_PX
from geodamage.imagery.scene import Scene
from geodamage.inference.cluster import fitting_workers
from geodamage.inference.worker import job_encoder
from geodamage.models.folder import Model, load_damage_model, with_cover
from geodamage.notes import short_list
from geodamage.options import DEFAULT_MODEL
from geodamage.outputs.rendering import percent
from geodamage.project.folder import Project
from geodamage.urls import file_name
from geodamage.vectors.layout import with_context
from geodamage.workflows.request import Request
from geodamage.workflows.study_area import Inputs, cut_into_blocks, read_inputs

MOST_CUT_KM2 = 2000  # cutting the largest area into blocks would take minutes
TRIALS = 8  # windows that the encoder is timed on
START_S = 4
OVERHEAD = 2.5  # reading, tiles and outputs, over the encoder's own time


def plan_map(request: Request) -> dict[str, str]:
    """Check every input as `map` would, write nothing, and return the findings in words.

    Args:
        request: What `map_damage` would be given.

    Example::

        print(plan_map(Request(["ortho.tif"], roads="roads.shp"))["Expected time"])
    """
    inputs = read_inputs(request, Project(request.folder).last_map())
    request = inputs.request
    models = with_cover(load_damage_model(request.model or DEFAULT_MODEL))
    area = inputs.region.area
    layers = {"roads": inputs.roads, "admin": inputs.admin, "footprints": inputs.footprints}
    if request.blocks is None and area.area > MOST_CUT_KM2 * 1e6:
        read = with_context(inputs.searched) & inputs.imagery.outline
        about_blocks = f"not cut, nor a reference read, in a dry run of over {MOST_CUT_KM2:,} km²"
    else:
        town = cut_into_blocks(inputs)
        blocks = town.layout.blocks
        layers["reference"] = town.reference
        read = town.layout.looked_at
        mapped_m2 = blocks.intersection(area).area.sum()
        about_blocks = (
            f"{len(blocks):,}, of median {blocks.area.median():,.0f} m², covering "
            f"{_share(mapped_m2, area)} of the area"
        )
    return {
        **_image_facts(inputs),
        **_layer_facts(layers, area),
        "Blocks": about_blocks,
        **_work_facts(read, models, inputs, request),
        "Output": str(request.folder),
    }


def _image_facts(inputs: Inputs) -> dict[str, str]:
    facts = {}
    for number, delivery in enumerate(inputs.imagery.deliveries):
        scene = delivery.scenes[0]
        names = _file_names(delivery.scenes)
        colours = f"bands {','.join(map(str, scene.bands))} as red, green, blue"
        if len(set(scene.bands)) == 1:
            colours = f"band {scene.bands[0]} {'as grey' if scene.grey else 'by its palette'}"
        facts[f"Image {number + 1}"] = (
            f"{names}: {scene.pixel_m:.2f} m pixels, read at {PIXEL_M} m; "
            f"{colours}{'; stretched to 8 bits' if scene.stretch else ''}; "
            f"taken {scene.acquired or 'at an unknown date'}"
        )
    if inputs.before:
        facts["From before"] = _file_names(inputs.before.scenes)
    facts["CRS"] = CRS(inputs.region.crs).name
    facts["Area"] = f"{inputs.region.area.area / 1e6:,.2f} km²"
    return facts


def _layer_facts(
    layers: Mapping[str, gpd.GeoDataFrame | None], area: shapely.Geometry
) -> dict[str, str]:
    facts = {}
    for name, layer in layers.items():
        if layer is not None:
            shapes = layer.geometry[layer.intersects(area)].to_numpy()
            reach = (
                shapely.union_all(shapes)
                if name == "admin"
                else shapely.GeometryCollection(shapes.tolist()).convex_hull
            )
            spanned = _share(reach.intersection(area).area, area)
            facts[name.capitalize()] = f"{len(shapes):,} on the image, spanning {spanned} of it"
    return facts


def _work_facts(
    read: shapely.Geometry, models: tuple[Model, ...], inputs: Inputs, request: Request
) -> dict[str, str]:
    workers = request.workers or fitting_workers()
    windows = _windows_on(read, request.settings.stride)
    if inputs.before:
        windows += _windows_on(read & inputs.before.outline, request.settings.stride)
    cores = min(workers, fitting_workers())
    seconds = START_S + windows * _seconds_a_window(models) * OVERHEAD / cores
    expected = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    return {
        "Model": f"{models[0].card.name}, on about {windows:,.0f} windows",
        "Expected time": f"about {expected} on this machine's processor, with {workers} workers",
    }


def _windows_on(ground: shapely.Geometry, stride: int) -> float:
    """Estimate how many windows touch some ground. Each reaches half its width beyond it."""
    reach = ground.buffer(WINDOW_M / 2, join_style="mitre")
    return float(reach.area / (stride * PIXEL_M) ** 2)


def _share(square_metres: float, area: shapely.Geometry) -> str:
    return percent(round(square_metres / area.area, 3))


def _file_names(scenes: Sequence[Scene]) -> str:
    paths = dict.fromkeys(path for scene in scenes for path in scene.source.files)
    return short_list([file_name(path) for path in paths])


def _seconds_a_window(models: tuple[Model, ...]) -> float:
    encode = job_encoder(models, threads=1)
    window = np.zeros((WINDOW_PX, WINDOW_PX, 3), np.uint8)
    masks = np.ones((2, WINDOW_CELLS, WINDOW_CELLS), np.float32)
    encode([window], [masks])
    start = time.perf_counter()
    encode([window] * TRIALS, [masks] * TRIALS)
    return (time.perf_counter() - start) / TRIALS

"""`map --dry-run`: what would be done, and about how long it would take."""

import time
from collections.abc import Sequence

import numpy as np
import shapely
from pyproj import CRS

from geodamage.assess.scenes import dated
from geodamage.classes import PIXEL_M, WINDOW_CELLS, WINDOW_PX
from geodamage.cover.connection import fitting_workers
from geodamage.cover.worker import job_encoder
from geodamage.imagery.folders import in_short
from geodamage.imagery.raster import Scene
from geodamage.models.folder import Model, load_damage_model, with_cover
from geodamage.options import listed
from geodamage.outputs.rendering import percent
from geodamage.urls import file_name
from geodamage.workflows.request import Request
from geodamage.workflows.survey import survey

START_S = 6
OVERHEAD = 1.7  # reading, tiles and outputs, over the encoder's own time


def plan_map(request: Request) -> dict[str, str]:
    """Check every input as `map` would, write nothing, and return the findings in words."""
    models, town = with_cover(load_damage_model(request.model)), survey(request)
    area, blocks = town.site.area, town.layout.blocks

    def share(square_metres: float) -> str:
        return percent(round(square_metres / area.area, 3))

    facts = {}
    dates = dated(town.scenes, listed(request.acquired)).groupby("delivery").acquired.first()
    for number, delivery in enumerate(town.imagery.deliveries):
        scene, names = delivery.scenes[0], _file_names(delivery.scenes)
        colours = f"bands {','.join(map(str, scene.bands))} as red, green, blue"
        if len(set(scene.bands)) == 1:
            colours = f"band {scene.bands[0]} as grey, or by its palette"
        facts[f"Image {number + 1}"] = (
            f"{names}: {scene.pixel_m:.2f} m pixels, read at {PIXEL_M} m; "
            f"{colours}{'; stretched to 8 bits' if scene.stretch else ''}; "
            f"taken {dates[number] or 'at an unknown date'}"
        )
    if town.before:
        facts["From before"] = _file_names(town.before.scenes)
    facts["CRS"] = CRS(town.site.crs).name
    facts["Area"] = f"{area.area / 1e6:,.2f} km²"
    layers = {
        "roads": town.roads,
        "admin": town.units,
        "footprints": town.layout.footprints,
        "reference": town.reference,
    }
    for name, layer in layers.items():
        if layer is not None and name in request.names:
            shapes = layer.geometry[layer.intersects(area)].to_numpy()
            reach = (
                shapely.union_all(shapes)
                if name == "admin"
                else shapely.GeometryCollection(shapes.tolist()).convex_hull
            )
            facts[name.capitalize()] = (
                f"{len(shapes):,} on the image, spanning {share(reach.intersection(area).area)} of "
                "it"
            )
    mapped_m2 = blocks.intersection(area).area.sum()
    facts["Blocks"] = (
        f"{len(blocks):,}, of median {blocks.area.median():,.0f} m², covering {share(mapped_m2)} "
        "of the area"
    )
    windows, workers = (
        mapped_m2 / (request.settings.stride * PIXEL_M) ** 2,
        request.workers or fitting_workers(),
    )
    if town.before:
        windows *= 1 + (town.before.outline & area).area / area.area
    seconds = START_S + windows * _seconds_a_window(models) * OVERHEAD / min(
        workers, fitting_workers()
    )
    facts["Model"] = f"{models[0].card.name}, on about {windows:,.0f} windows"
    expected = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
    facts["Expected time"] = f"about {expected} on this machine's processor, with {workers} workers"
    facts["Output"] = str(request.folder)
    return facts


def _file_names(scenes: Sequence[Scene]) -> str:
    paths = dict.fromkeys(path for scene in scenes for path in scene.source.files)
    return in_short([file_name(path) for path in paths])


def _seconds_a_window(models: tuple[Model, ...], trials: int = 8) -> float:
    encode = job_encoder(models, threads=1)
    window, masks = (
        np.zeros((WINDOW_PX, WINDOW_PX, 3), np.uint8),
        np.ones((2, WINDOW_CELLS, WINDOW_CELLS), np.float32),
    )
    encode([window], [masks])
    start = time.perf_counter()
    encode([window] * trials, [masks] * trials)
    return (time.perf_counter() - start) / trials

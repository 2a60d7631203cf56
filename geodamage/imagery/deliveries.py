"""Deliveries: files that were cut from one picture, and so must be treated alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.classes import WINDOW_M
from geodamage.geometry import connected
from geodamage.imagery.detail import Detail, usual_detail
from geodamage.imagery.levelling import Tones, usual_tones
from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.raster import Bounds, Scene
from geodamage.imagery.stretch import fit_stretch
from geodamage.urls import is_remote

Sample = NDArray[np.float32]  # (3, n) values of ground, spread over a file
SAMPLED_WINDOWS = 48
SEAM_M = 2  # files this close are neighbours
MOST_OVERLAP = 0.5  # of the smaller of two neighbours; with more, they are two views


@dataclass(frozen=True)
class Delivery:
    scenes: tuple[Scene, ...]
    tones: Tones
    detail: Detail


def deliveries(samples: Mapping[Scene, Sample], crs: str) -> tuple[Delivery, ...]:
    """Group the scenes, in the order given, and learn each group's tones and detail."""
    found = []
    for scenes in _grouped(list(samples)):
        if scenes[0].dtype != "uint8":
            stretch = fit_stretch(_pooled(scenes, samples))
            scenes = [replace(scene, stretch=stretch) for scene in scenes]
        outline = shapely.union_all([scene.outline for scene in scenes])
        # A server's passing fault must not change the sample, and with it every pixel.
        patient = any(is_remote(scene.path) for scene in scenes)
        sampled = read_mosaics(scenes, crs, _sampled_windows(outline), patient=patient)
        windows = [mosaic.layers for mosaic in sampled]
        found.append(Delivery(tuple(scenes), usual_tones(windows), usual_detail(windows)))
    return tuple(found)


def _grouped(scenes: Sequence[Scene]) -> list[list[Scene]]:
    """Join neighbours that are stored alike, but never two views of one place."""
    outlines = np.array([scene.outline for scene in scenes])
    a, b = shapely.STRtree(outlines).query(outlines, "dwithin", SEAM_M)
    area = shapely.area(outlines)
    shared = shapely.area(shapely.intersection(outlines[a], outlines[b]))
    rivals = (a > b) & (shared > MOST_OVERLAP * np.minimum(area[a], area[b]))
    # A scene is of a later view than every earlier scene that shows the same ground.
    view = np.zeros(len(scenes), int)
    for later, earlier in sorted(zip(a[rivals], b[rivals], strict=True)):
        view[later] = max(view[later], view[earlier] + 1)
    alike = [_alike(scenes[i], scenes[j]) for i, j in zip(a, b, strict=True)]
    joined = (view[a] == view[b]) & alike
    group = connected(a[joined], b[joined], len(scenes))
    return [list(compress(scenes, group == number)) for number in dict.fromkeys(group)]


def _alike(a: Scene, b: Scene) -> bool:
    same_pixels = abs(a.pixel_m / b.pixel_m - 1) < 0.01
    return same_pixels and (a.crs, a.dtype, a.bands) == (b.crs, b.dtype, b.bands)


def _pooled(scenes: Sequence[Scene], samples: Mapping[Scene, Sample]) -> Sample:
    """Let each file count by its area, so that the cuts between them do not matter."""
    area = sum(scene.outline.area for scene in scenes)
    total = max(samples[scene].shape[1] for scene in scenes)
    parts = []
    for scene in scenes:
        count = round(total * scene.outline.area / area)
        chosen = np.linspace(0, samples[scene].shape[1] - 1, count).round().astype(int)
        parts.append(samples[scene][:, chosen])
    return np.concatenate(parts, axis=1)


def _sampled_windows(outline: shapely.Geometry) -> list[Bounds]:
    """Draw windows by a hash of their place, so that a crop draws most of the same ones.

    They come from north to south, as a JPEG or PNG can only be read that way.
    """
    west, south, east, north = (np.array(outline.bounds) // WINDOW_M).astype(int)
    rows, columns = np.mgrid[north : south - 1 : -1, west : east + 1].reshape(2, -1)
    reach = outline.buffer(WINDOW_M / 2, join_style="mitre")
    near = shapely.contains_xy(reach, (columns + 0.5) * WINDOW_M, (rows + 0.5) * WINDOW_M)
    rows, columns = rows[near], columns[near]
    lots = (rows * 0.7548776662 + columns * 0.5698402910) % 1  # spreads them evenly
    drawn = np.sort(lots.argsort()[:SAMPLED_WINDOWS])
    corners = (np.c_[columns, rows][drawn] * WINDOW_M).tolist()
    return [(x, y, x + WINDOW_M, y + WINDOW_M) for x, y in corners]

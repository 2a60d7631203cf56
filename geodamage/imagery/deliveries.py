"""Deliveries: files that were cut from one picture, and so must be treated alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.classes import WINDOW_M
from geodamage.geometry import Bounds, Shapes, connected
from geodamage.imagery.bands import check_bands_filled, fit_stretch
from geodamage.imagery.blur import Detail, usual_detail
from geodamage.imagery.levelling import Tones, usual_tones
from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.scene import REMEMBERED, Sample, Scene
from geodamage.urls import is_remote

SAMPLED_WINDOWS = 48
SEAM_M = 2  # files this close are neighbours
MOST_OVERLAP = 0.5  # of the smaller of two neighbours; with more, they are two views
WIDEST_OVERLAP_M = WINDOW_M  # and so they are with more than tiles are ever cut with


@dataclass(frozen=True)
class Delivery:
    """Scenes that are levelled and judged as one."""

    scenes: tuple[Scene, ...]
    tones: Tones
    detail: Detail

    @property
    def outline(self) -> shapely.Geometry:
        return shapely.union_all([scene.outline for scene in self.scenes])

    @cached_property
    def graded(self) -> shapely.Geometry:
        """The ground that it graded. It is empty until that is known."""
        return shapely.union_all([scene.graded for scene in self.scenes])

    @property
    def remembered(self) -> bool:
        """Whether it comes from an earlier map of the output folder, and so only fills gaps."""
        return all(scene.position == REMEMBERED for scene in self.scenes)

    def reaches(self, area: shapely.Geometry) -> bool:
        """Say whether any of its scenes lies on an area."""
        return any(scene.outline.intersects(area) for scene in self.scenes)


def deliveries(given: Sequence[Scene], crs: str) -> tuple[Delivery, ...]:
    """Group the scenes, in the order given, and learn each group's tones and detail."""
    found = []
    for scenes in _grouped(given):
        sample = _pooled(scenes)
        check_bands_filled(
            scenes[0].name, scenes[0].bands, sample
        )  # one tile of sea may have no red
        stretch = None if scenes[0].dtype == "uint8" else fit_stretch(sample)
        no_sample = np.zeros((3, 0), np.float32)  # scenes travel to every worker
        scenes = [replace(scene, stretch=stretch, sample=no_sample) for scene in scenes]
        outline = shapely.union_all([scene.outline for scene in scenes])
        # A server's passing fault must not change the sample, and with it every pixel.
        retry = any(is_remote(scene.path) for scene in scenes)
        sampled = read_mosaics(scenes, crs, _sampled_windows(outline), retry=retry)
        windows = [mosaic.layers for mosaic in sampled]
        tones = usual_tones(windows, glaring=scenes[0].stretch is not None)
        found.append(Delivery(tuple(scenes), tones, usual_detail(windows)))
    return tuple(found)


def first_grounds(scenes: Sequence[Scene]) -> Shapes:
    """Return the ground of each scene that none before it covers."""
    outlines = np.array([scene.outline - scene.collar for scene in scenes], object)
    tree = shapely.STRtree(outlines)
    grounds = []
    for number, outline in enumerate(outlines):
        near = tree.query(outline)
        grounds.append(outline.difference(shapely.union_all(outlines[near[near < number]])))
    return np.array(grounds, object)


def are_two_views(first: Shapes, second: Shapes) -> NDArray[np.bool_]:
    """Say for each pair of outlines whether they overlap by more than neighbours do."""
    shared = shapely.intersection(first, second)
    smaller_m2 = np.minimum(shapely.area(first), shapely.area(second))
    wide = ~shapely.is_empty(shapely.buffer(shared, -WIDEST_OVERLAP_M / 2))
    return np.asarray(wide | (shapely.area(shared) > MOST_OVERLAP * smaller_m2))


def _grouped(scenes: Sequence[Scene]) -> list[list[Scene]]:
    """Join neighbours that are stored alike and of one day, but never two views of one place."""
    outlines = np.array([scene.outline for scene in scenes])
    a, b = shapely.STRtree(outlines).query(outlines, "dwithin", SEAM_M)
    rivals = (a > b) & are_two_views(outlines[a], outlines[b])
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
    stored_alike = (a.crs, a.dtype, a.bands) == (b.crs, b.dtype, b.bands)
    return same_pixels and stored_alike and a.acquired == b.acquired


def _pooled(scenes: Sequence[Scene]) -> Sample:
    """Let each file count by its area, so that the cuts between them do not matter."""
    area = sum(scene.outline.area for scene in scenes)
    total = max(scene.sample.shape[1] for scene in scenes)
    parts = []
    for scene in scenes:
        count = round(total * scene.outline.area / area) if scene.sample.size else 0
        chosen = np.linspace(0, scene.sample.shape[1] - 1, count).round().astype(int)
        parts.append(scene.sample[:, chosen])
    return np.concatenate(parts, axis=1)


def _sampled_windows(outline: shapely.Geometry) -> list[Bounds]:
    """Draw windows by a hash of their place, so that a crop draws most of the same ones.

    They come from north to south, as a JPEG or PNG can only be read that way.
    """
    west, south, east, north = (np.array(outline.bounds) // WINDOW_M).astype(int)
    rows, columns = np.mgrid[north : south - 1 : -1, west : east + 1].reshape(2, -1)
    reach = outline.buffer(WINDOW_M / 2, join_style="mitre")
    near = shapely.contains_xy(reach, (columns + 0.5) * WINDOW_M, (rows + 0.5) * WINDOW_M)
    rows = rows[near]
    columns = columns[near]
    lots = (rows * 0.7548776662 + columns * 0.5698402910) % 1  # spreads them evenly
    drawn = np.sort(lots.argsort()[:SAMPLED_WINDOWS])
    corners = (np.c_[columns, rows][drawn] * WINDOW_M).tolist()
    return [(x, y, x + WINDOW_M, y + WINDOW_M) for x, y in corners]

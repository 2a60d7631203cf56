"""Deliveries: files that were cut from one picture, and so must be treated alike.

They touch, and share a CRS, pixel size, type, bands and date. A file that overlaps another widely,
and shows other pixels there, is a second view, and is levelled by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_PX, WINDOW_CELLS, WINDOW_M
from geodamage.geometry import Bounds, Shapes, connected
from geodamage.imagery.bands import check_bands_filled, fit_stretch
from geodamage.imagery.blur import Detail, usual_detail
from geodamage.imagery.dates import Moment
from geodamage.imagery.levelling import Tones, usual_tones
from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.scene import REMEMBERED, Sample, Scene
from geodamage.urls import is_remote

SAMPLED_WINDOWS = 48
COMPARED_WINDOWS = 24
MOST_ODD_CELLS = 0.001  # the share that may differ between two files of one picture
COMPRESSION_NOISE = 8  # grey levels, in a cell's mean difference of pixels
SAME_TONE = 0.5  # standard deviations, between a cell's two means
SEAM_M = 2  # files this close are neighbours
MOST_OVERLAP = 0.5  # of the smaller of two neighbours; with more, they are two views
WIDEST_OVERLAP_M = WINDOW_M  # and so they are with more than tiles are ever cut with


@dataclass(frozen=True)
class Delivery:
    """Scenes that are levelled and judged as one."""

    scenes: tuple[Scene, ...]
    tones: Tones
    detail: Detail

    @cached_property
    def outline(self) -> shapely.Geometry:
        """Around the ground that it shows."""
        return shapely.union_all([scene.outline for scene in self.scenes])

    @cached_property
    def graded(self) -> shapely.Geometry:
        """The ground that it graded. It is empty until that is known."""
        return shapely.union_all([scene.graded for scene in self.scenes])

    @property
    def remembered(self) -> bool:
        """Whether it comes from an earlier map of the output folder, and so only fills gaps."""
        return all(scene.position == REMEMBERED for scene in self.scenes)

    @property
    def moment(self) -> Moment | None:
        """When it was taken, if that is known."""
        return self.scenes[0].moment

    def reaches(self, area: shapely.Geometry) -> bool:
        """Say whether any of its scenes lies on an area."""
        return any(scene.outline.intersects(area) for scene in self.scenes)


def deliveries(given: Sequence[Scene], crs: str) -> tuple[Delivery, ...]:
    """Group the scenes, in the order given, and learn each group's tones and detail."""
    found = []
    for scenes in _grouped(given, crs):
        sample = _pooled(scenes)
        # The files are judged together, as one tile of sea may have no red.
        check_bands_filled(scenes[0].name, scenes[0].bands, sample)
        stretch = None if scenes[0].dtype == "uint8" else fit_stretch(sample)
        no_sample = np.zeros((3, 0), np.float32)  # scenes travel to every worker
        scenes = [replace(scene, stretch=stretch, sample=no_sample) for scene in scenes]
        outline = shapely.union_all([scene.outline for scene in scenes])
        # A server's passing fault must not change the sample, and with it every pixel.
        retry = any(is_remote(scene.path) for scene in scenes)
        sampled = read_mosaics(scenes, crs, _sampled_windows(outline, SAMPLED_WINDOWS), retry=retry)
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


def show_one_picture(a: Scene, b: Scene, crs: str) -> bool:
    """Say whether two scenes are one picture where they overlap, whatever their tones."""
    tones = _shared_cells(a, b, crs).mean(2)
    if not tones.size or not tones.std(1).all():
        return False
    first, second = (tones - tones.mean(1, keepdims=True)) / tones.std(1, keepdims=True)
    return bool((np.abs(first - second) > SAME_TONE).mean() < MOST_ODD_CELLS)


def _have_the_same_pixels(a: Scene, b: Scene, crs: str) -> bool:
    first, second = _shared_cells(a, b, crs)
    odd = np.abs(first - second).mean(1) > COMPRESSION_NOISE
    return bool(odd.size and odd.mean() < MOST_ODD_CELLS)


def _shared_cells(a: Scene, b: Scene, crs: str) -> NDArray[np.float32]:
    """Return the green of (2 scenes, cells, pixels), from a sample of the ground that both show."""
    shared = a.outline & b.outline
    windows = _sampled_windows(shared, COMPARED_WINDOWS) if shared.area else []
    layers = []
    for scene in (a, b):
        if scene.dtype != "uint8" and not scene.stretch:
            sample = a.sample if _stored_alike(a, b) else scene.sample
            scene = replace(scene, stretch=fit_stretch(sample))
        layers.append([mosaic.layers[1::2] for mosaic in read_mosaics([scene], crs, windows)])
    squares = np.reshape(layers, (2, -1, 2, WINDOW_CELLS, CELL_PX, WINDOW_CELLS, CELL_PX))
    green, shown = squares.transpose(2, 0, 1, 3, 5, 4, 6).reshape(2, 2, -1, CELL_PX**2)
    return np.asarray(green[:, shown.all((0, 2))], np.float32)


def _grouped(scenes: Sequence[Scene], crs: str) -> list[list[Scene]]:
    """Join neighbours that are stored alike and of one time, but never two views of one place."""
    outlines = np.array([scene.outline for scene in scenes])
    pairs = shapely.STRtree(outlines).query(outlines, "dwithin", SEAM_M)
    later, earlier = pairs[:, pairs[0] > pairs[1]]
    neighbours = [(scenes[i], scenes[j]) for i, j in zip(later, earlier, strict=True)]
    alike = np.array([_stored_alike(*pair) and _of_one_time(*pair) for pair in neighbours], bool)
    rivals = are_two_views(outlines[later], outlines[earlier])
    for number in np.flatnonzero(rivals & alike):  # tiles can be cut with a wide overlap
        rivals[number] = not _have_the_same_pixels(*neighbours[number], crs)
    # A scene is of a later view than every earlier scene that shows the same ground.
    view = np.zeros(len(scenes), int)
    for i, j in sorted(zip(later[rivals], earlier[rivals], strict=True)):
        view[i] = max(view[i], view[j] + 1)
    joined = (view[later] == view[earlier]) & alike
    group = connected(later[joined], earlier[joined], len(scenes))
    return [list(compress(scenes, group == number)) for number in dict.fromkeys(group)]


def _stored_alike(a: Scene, b: Scene) -> bool:
    same_pixels = abs(a.pixel_m / b.pixel_m - 1) < 0.01
    return same_pixels and (a.crs, a.dtype, a.bands) == (b.crs, b.dtype, b.bands)


def _of_one_time(a: Scene, b: Scene) -> bool:
    return a.moment.coincides(b.moment) if a.moment and b.moment else a.acquired == b.acquired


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


def _sampled_windows(outline: shapely.Geometry, count: int) -> list[Bounds]:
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
    drawn = np.sort(lots.argsort()[:count])
    corners = (np.c_[columns, rows][drawn] * WINDOW_M).tolist()
    return [(x, y, x + WINDOW_M, y + WINDOW_M) for x, y in corners]

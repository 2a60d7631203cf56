"""The best view: each cell comes from the first delivery that sees it clearly.

A later delivery is taken where the cell so far is unseen, lies in wide dark ground that the later
shows brighter, or lies near cloud, which thins out and dims the levels around it. It is also taken
over a hazy one if it is not hazy and has more fine detail. The network looks at it only in the
windows where it could do better.

It never replaces a likely site with less rubble. A poor view also shows faint rubble on sound
roofs. A later delivery overrules that, and haze, only if it shows some of the rubble on the same
ground, as it might otherwise be from before the earthquake. A tile's class comes from the delivery
that shows most of its buildings.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage

from geodamage.classes import CELL_PX, LIKELY_FROM, UNSEEN, WINDOW_CELLS
from geodamage.errors import ClusterError
from geodamage.geometry import Bounds, multipolygons
from geodamage.grid import cell_means, polygonize_cells
from geodamage.imagery.blur import cell_texture
from geodamage.imagery.deliveries import Delivery
from geodamage.imagery.mosaic import failure_to_open
from geodamage.imagery.read_errors import cause_of
from geodamage.imagery.reader import Imagery, Pixels, in_true_colours, overlaid, read_delivery
from geodamage.inference.cover_raster import UNREADABLE_CELL, CoverMap
from geodamage.inference.encoding import Tiles, View
from geodamage.inference.windows import Chunk, own_cells
from geodamage.models.head import Floats
from geodamage.urls import file_name, is_remote

NOT_SHOWN, OBSCURED, SEEN, HAZY, CLEAR = range(5)  # how well a view shows a cell
CLOUD_CELLS = 5  # narrower unseen ground is a building's shadow or a white roof, and has no fringe
SHADE_CELLS = 7  # narrower dark ground is a roof, or a building's shadow
FRINGE_CELLS = 14  # this near a cloud, a clearer view is taken if there is one
DIM = 140  # and so it is for wide ground darker than this, out of 255,
SHADE = 0.75  # which has under this share of its light in the other view
LEAST_TEXTURE = 2 / 3  # of another view's, for haze to have cost nothing that levelling restores
LEAST_CONFIRMED = 0.2  # of a view's rubble; an image from before the earthquake shows under 0.05


class Clarity(NamedTuple):
    """How well a view shows each cell."""

    level: Floats  # from NOT_SHOWN to CLEAR. A cell that is partly seen lies below SEEN
    light: Floats  # the brightness of the highlights around it
    texture: Floats  # the power of the fine detail around it, once levelled

    def betters(self, other: "Clarity") -> NDArray[np.bool_]:
        """Find where this view is the clearer."""
        sharper = self.texture * LEAST_TEXTURE > other.texture
        sees_more = (self.level > other.level) & ((other.level != HAZY) | sharper)
        # Woods are dim in every view, but a cloud's shadow is not.
        lit = (self.level > SEEN) & (self.light >= DIM)
        shaded = other.light < np.minimum(DIM, self.light * SHADE)
        return np.asarray(sees_more | lit & shaded)

    def poor(self) -> NDArray[np.bool_]:
        """Find where another view could be the clearer."""
        return np.asarray((self.level < CLEAR) | (self.light < DIM))


def best_clarity(pixels: Pixels, hazy: bool) -> Clarity:
    """Judge a view before the network has seen it, by the most that it could show."""
    green = pixels.rgb[..., 1]
    shown = cell_means(pixels.valid) > 0
    sharp = cell_means(pixels.valid & ~pixels.blurred)
    level = np.where(sharp == 1, HAZY if hazy else CLEAR, OBSCURED * shown + sharp)
    light = _highlights(np.ceil(cell_means(green)))
    return Clarity(level, light, cell_texture(green, pixels.valid))


def clarity(best: Clarity, cover_map: CoverMap) -> Clarity:
    """Lower that by what the network saw. A cloud's thin fringe passes for seen, yet misleads."""
    shown = cover_map.valid > 0
    seen = cover_map.seen
    obscured = shown & cover_map.encoded & (seen == 0)
    clouds = ndimage.grey_opening(obscured, CLOUD_CELLS)
    fringe = ndimage.maximum_filter(clouds, 2 * FRINGE_CELLS + 1)
    return best._replace(level=np.where((seen == 1) & ~fringe, best.level, OBSCURED * shown + seen))


def without_hiding(
    clearer: NDArray[np.bool_], levels: Floats, chances: Floats, later_chances: Floats
) -> NDArray[np.bool_]:
    """Return the cells in which a clearer view may replace the view so far, of these levels.

    A poor view shows faint rubble on sound roofs. But the clearer one may be from before they fell,
    so it overrules that only if it shows the same ruins, and never overrules a likely site.
    Each view comes as its `site_chances`.
    """
    marked = clearer & (chances > 0)
    less = later_chances < chances
    if later_chances[marked].sum() >= LEAST_CONFIRMED * chances[marked].sum():
        return np.asarray(clearer & ~(less & (chances >= LIKELY_FROM)))
    return np.asarray(clearer & ~(less & marked) & (levels != HAZY))


def _highlights(brightness: NDArray[np.generic]) -> Floats:
    return np.asarray(ndimage.grey_closing(brightness, SHADE_CELLS), np.float32)


def composite(views: Sequence[View], chosen: NDArray[np.int64]) -> View:
    """Join views of a chunk, given the number of the one that is chosen for each cell."""
    if len(views) == 1:
        return views[0]
    cover = _settled(views[0].cover)
    for number, view in enumerate(views[1:], 1):
        cover = cover.patched(_settled(view.cover), chosen == number)
    cover.bands[UNREADABLE_CELL] = np.any([view.cover.unreadable for view in views], axis=0)
    # Bare ground only breaks a tie.
    built_in = [
        (view.cover.built + view.cover.seen / 100) * (chosen == number)
        for number, view in enumerate(views)
    ]
    return View(cover, _best_tiles(views, built_in))


def _settled(cover_map: CoverMap) -> CoverMap:
    """Mark haze as unseen for good. It is known by its width, which patching takes away."""
    bands = cover_map.bands.copy()
    bands[UNSEEN][(cover_map.examined > 0) & (cover_map.seen == 0)] = 1
    return replace(cover_map, bands=bands)


def _best_tiles(views: Sequence[View], built_in: Sequence[Floats]) -> Tiles:
    """Give each tile the vector from the view that shows most of its buildings."""
    places: list[tuple[int, int, str]] = []  # each tile's window and block
    shown: list[float] = []
    parts = []
    for view, built in zip(views, built_in, strict=True):
        if not len(view.tiles.vectors):
            continue
        rows, columns = view.tiles.windows.T
        windows = np.lib.stride_tricks.sliding_window_view(built, (WINDOW_CELLS, WINDOW_CELLS))
        shown += np.einsum("tij,tij->t", view.tiles.masks, windows[rows, columns]).tolist()
        places += zip(rows.tolist(), columns.tolist(), view.tiles.block_ids.tolist(), strict=True)
        parts.append(view.tiles)
    if not parts:
        return views[0].tiles
    rivals = defaultdict(list)
    for number, place in enumerate(places):
        rivals[place].append(number)
    best = [max(rivals[place], key=shown.__getitem__) for place in sorted(rivals)]
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Tiles(*(np.concatenate(column)[best] for column in columns))


class BestView(NamedTuple):
    """The clearest view of a chunk."""

    view: View
    pixels: Pixels  # in their true colours, for the pages
    graded: dict[int, shapely.Geometry]  # the ground that each delivery gave, by its number


def best_view(
    imagery: Imagery,
    chunk: Chunk,
    encode: Callable[[Delivery, Chunk, Pixels], View],
    site_chances: Callable[[CoverMap], Floats],
) -> BestView | None:
    """Look through the deliveries in turn, each only where those before it saw poorly.

    Args:
        imagery: The deliveries, the preferred one first.
        chunk: The ground to look at. The result is None if no delivery reaches its area.
        encode: Runs the network on a delivery's pixels, in the area of a chunk.
        site_chances: Gives the chance of a collapse in each cell of a site, and 0 elsewhere.
    """
    reaching = {n: one for n, one in enumerate(imagery.deliveries) if one.reaches(chunk.area)}
    own = own_cells(chunk.stride)
    if len(reaching) == 1:  # judging a view that has no rival would add a tenth to the work
        ((number, delivery),) = reaching.items()
        pixels = read_chunk(delivery, imagery.crs, chunk.bounds)
        view = encode(delivery, chunk, pixels)
        ground = _outline(chunk, (view.cover.valid > 0) & own)
        return BestView(view, in_true_colours(pixels, delivery), {number: ground})

    best = Clarity(*np.zeros((3, *own.shape), np.float32))
    chosen = np.zeros(own.shape, np.int64)  # each cell's view so far
    chances = np.zeros(own.shape, np.float32)  # of a collapse, as that view shows it
    unseen_by_given = np.ones_like(own)
    views: dict[int, View] = {}
    joined: Pixels | None = None
    for number, delivery in reaching.items():
        allowed = unseen_by_given | (not delivery.remembered)
        if views and not delivery.reaches(_mapped(chunk, best.poor() & allowed)):
            continue
        pixels = read_chunk(delivery, imagery.crs, chunk.bounds)
        promised = best_clarity(pixels, delivery.tones.hazy)
        wanted = promised.betters(best) & allowed
        area = _mapped(chunk, wanted) if views else chunk.area
        if area.is_empty:
            continue
        view = encode(delivery, replace(chunk, area=area), pixels)
        shown = clarity(promised, view.cover)
        its_chances = site_chances(view.cover)
        better = without_hiding(wanted & shown.betters(best), best.level, chances, its_chances)

        best = Clarity(*np.where(better, shown, best))
        chances = np.where(better, its_chances, chances)
        chosen[better] = len(views)
        views[number] = view
        taken = better.repeat(CELL_PX, 1).repeat(CELL_PX, 0)
        pixels = in_true_colours(pixels, delivery)
        joined = overlaid(joined, pixels, taken) if joined else pixels
        if not delivery.remembered:
            unseen_by_given = best.level < SEEN
    if joined is None:
        return None
    counted = (best.level > NOT_SHOWN) & own
    graded = {n: _outline(chunk, counted & (chosen == i)) for i, n in enumerate(views)}
    return BestView(composite(list(views.values()), chosen), joined, graded)


def _outline(chunk: Chunk, cells: NDArray[np.bool_]) -> shapely.Geometry:
    outlines, _ = polygonize_cells(cells.view(np.uint8), chunk.west, chunk.north)
    return shapely.union_all(outlines)


def _mapped(chunk: Chunk, cells: NDArray[np.bool_]) -> shapely.Geometry:
    """Return the mapped ground in some cells."""
    return multipolygons(np.array([chunk.area & _outline(chunk, cells)]))[0]


def read_chunk(delivery: Delivery, crs: str, bounds: Bounds) -> Pixels:
    """Read a chunk. A damaged part of a file is only unseen, but a missing file stops the run."""
    pixels = read_delivery(delivery, crs, bounds, retry=True)
    if not pixels.unreadable.any():
        return pixels
    for scene in delivery.scenes:
        if scene.outline.intersects(shapely.box(*bounds)) and (error := failure_to_open(scene)):
            cause = "every worker needs the image under the same path"
            if is_remote(scene.path):
                cause = cause_of(scene.path, error)
            raise ClusterError(
                f"{file_name(scene.path)}: a worker cannot open it: {cause}. The work so far is "
                "kept, so run the command again to go on."
            )
    return pixels

"""The best view: each cell comes from the first delivery that sees it clearly."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from xxhash import xxh3_128

from geodamage.classes import CELL_M, CELL_PX, LIKELY_FROM, UNSEEN, WINDOW_CELLS
from geodamage.errors import ClusterError
from geodamage.geometry import multipolygons
from geodamage.grid import cell_means, polygonize_cells
from geodamage.imagery.blur import cell_texture
from geodamage.imagery.deliveries import Delivery
from geodamage.imagery.mosaic import failure_to_open
from geodamage.imagery.read_errors import cause_of
from geodamage.imagery.reader import Imagery, Pixels, overlaid, read_delivery
from geodamage.imagery.scene import Scene
from geodamage.inference.calibration import collapse_chance
from geodamage.inference.cover_map import Cover, CoverMap, read_cover, seen_share
from geodamage.inference.encoding import encode_chunk
from geodamage.inference.store import EncodedChunk, EncodedTiles, chunk_key, read_chunk
from geodamage.inference.windows import Chunk, own_cells
from geodamage.models.card import Calibration
from geodamage.models.head import Floats
from geodamage.models.runtime import Encoder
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


def clarity(best: Clarity, cover_map: CoverMap, seen: Floats) -> Clarity:
    """Lower that by what the network saw. A cloud's thin fringe passes for seen, yet misleads."""
    shown = cover_map.valid > 0
    obscured = shown & cover_map.probabilities.any(0) & (seen == 0)
    clouds = ndimage.grey_opening(obscured, CLOUD_CELLS)
    fringe = ndimage.maximum_filter(clouds, 2 * FRINGE_CELLS + 1)
    return best._replace(level=np.where((seen == 1) & ~fringe, best.level, OBSCURED * shown + seen))


def site_chances(cover: Cover, calibration: Calibration) -> Floats:
    """Return the chance of a collapse in each cell of a site, and 0 elsewhere."""
    return np.asarray(collapse_chance(cover.log_odds, calibration) * cover.in_site)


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


def clearest(
    views: Sequence[EncodedChunk], chosen: NDArray[np.int64], calibration: Calibration
) -> EncodedChunk:
    """Join views of a chunk, given the number of the one that is chosen for each cell."""
    if len(views) == 1:
        return views[0]
    cover_map = _settled(views[0].cover)
    built_in = []
    for number, view in enumerate(views):
        cover = read_cover(view.cover, calibration)
        # Bare ground only breaks a tie.
        built_in.append((cover.standing + cover.rubble + cover.seen / 100) * (chosen == number))
        if number:
            cover_map = _patched(cover_map, _settled(view.cover), chosen == number)
    return replace(views[0], cover=cover_map, tiles=_best_tiles(views, built_in))


def _settled(cover_map: CoverMap) -> CoverMap:
    """Mark haze as unseen for good. It is known by its width, which patching takes away."""
    hidden = (cover_map.examined > 0) & (seen_share(cover_map) == 0)
    probabilities = cover_map.probabilities.copy()
    probabilities[UNSEEN][hidden] = 1
    return replace(cover_map, probabilities=probabilities)


def _patched(under: CoverMap, over: CoverMap, cells: NDArray[np.bool_]) -> CoverMap:
    if not under.probabilities.any():  # no window was run, so it has no features to keep
        under = replace(under, feature_bytes=np.zeros_like(over.feature_bytes))
    if not over.probabilities.any():
        over = replace(over, feature_bytes=np.zeros_like(under.feature_bytes))
    layers: dict[str, Any] = {
        name: np.where(cells, layer, getattr(under, name))
        for name, layer in vars(over).items()
        if isinstance(layer, np.ndarray)
    }
    patched = replace(under, **layers)
    return replace(patched, unreadable=under.unreadable | over.unreadable)


def _best_tiles(views: Sequence[EncodedChunk], built_in: Sequence[Floats]) -> EncodedTiles:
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
    names = [field.name for field in fields(EncodedTiles) if field.name != "wkb"]
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    outlines = np.concatenate([part.outlines for part in parts])[best]
    wkb = np.frombuffer(shapely.GeometryCollection(outlines.tolist()).wkb, np.uint8)
    return EncodedTiles(**{name: array[best] for name, array in arrays.items()}, wkb=wkb)


class Sight(NamedTuple):
    """The clearest view of a chunk."""

    keys: list[str]  # of the views that it is made of
    encoded: EncodedChunk
    pixels: Pixels
    grounds: dict[int, shapely.Geometry]  # that each delivery shows, by its number


@dataclass(frozen=True)
class Views:
    """Encodes views of one chunk, unless the client has stored that very work.

    A key is made from the pixels themselves, so no changed file, URL or failed read can pass for
    an earlier one.
    """

    chunk: Chunk
    encoder: Callable[[], Encoder]
    facts: str  # all else that a result depends on
    stored: Mapping[str, bytes]
    fresh: dict[str, EncodedChunk] = field(default_factory=dict)

    def encoded(self, pixels: Pixels, area: shapely.Geometry) -> tuple[str, EncodedChunk]:
        """Return a view of at least this part of the chunk, with its key."""
        chunk = self.chunk
        digest = self._digest(pixels)
        whole = chunk_key(chunk.place, digest + chunk.area.wkb)
        part = chunk_key(chunk.place, digest + area.wkb)
        for key in (whole, part):
            if key in self.stored:
                return key, read_chunk(BytesIO(self.stored[key]))
        if part not in self.fresh:
            self.fresh[part] = encode_chunk(replace(chunk, area=area), pixels, self.encoder())
        return part, self.fresh[part]

    def _digest(self, pixels: Pixels) -> bytes:
        chunk = self.chunk
        digest = xxh3_128(f"{self.facts} {chunk.stride} {chunk.block_ids.tolist()}".encode())
        digest.update(b"".join(shapely.to_wkb([*chunk.blocks, *chunk.streets])))
        digest.update(np.ascontiguousarray(pixels.rgb).data)
        for mask in (pixels.valid, pixels.blurred, pixels.unreadable):
            digest.update(np.packbits(mask).data)
        return digest.digest()


def look(imagery: Imagery, views: Views, calibration: Calibration) -> Sight | None:
    """Return the clearest view of a chunk, or None if no delivery reaches its mapped ground."""
    area = views.chunk.area
    reaching = {n: one for n, one in enumerate(imagery.deliveries) if one.reaches(area)}
    if len(reaching) == 1:
        ((number, delivery),) = reaching.items()
        return _only_view(number, _read(delivery, imagery.crs, views.chunk), views)
    return _clearest_view(reaching, imagery.crs, views, calibration)


def _only_view(number: int, pixels: Pixels, views: Views) -> Sight:
    """Take a view that has no rival as it is. Judging it would add a tenth to the work."""
    key, encoded = views.encoded(pixels, views.chunk.area)
    counted = (encoded.cover.valid > 0) & own_cells(views.chunk.stride)
    return Sight([key], encoded, pixels, {number: _outline(views.chunk, counted)})


def _clearest_view(
    deliveries: Mapping[int, Delivery], crs: str, views: Views, calibration: Calibration
) -> Sight | None:
    chunk = views.chunk
    size = round((chunk.bounds[2] - chunk.west) / CELL_M)
    best = Clarity(*np.zeros((3, size, size), np.float32))
    chosen = np.zeros((size, size), np.int64)  # each cell's view so far, among the parts
    chances = np.zeros((size, size), np.float32)  # of a collapse, as that view shows it
    keys = []
    numbers = []
    parts: list[EncodedChunk] = []
    pixels: Pixels | None = None
    for number, delivery in deliveries.items():
        if parts and not delivery.reaches(_mapped(chunk, best.poor())):
            continue
        own = _read(delivery, crs, chunk)
        promised = best_clarity(own, delivery.tones.hazy)
        wanted = promised.betters(best)
        area = _mapped(chunk, wanted) if parts else chunk.area
        if area.is_empty:
            continue
        key, part = views.encoded(own, area)
        cover = read_cover(part.cover, calibration)
        shown = clarity(promised, part.cover, cover.seen)
        # Only what was wanted, so that a stored view of more ground gives the same map.
        clearer = wanted & shown.betters(best)
        later_chances = site_chances(cover, calibration)
        better = without_hiding(clearer, best.level, chances, later_chances)
        best = Clarity(*np.where(better, shown, best))
        chances = np.where(better, later_chances, chances)
        chosen[better] = len(parts)
        taken = better.repeat(CELL_PX, 1).repeat(CELL_PX, 0)
        pixels = overlaid(pixels, own, taken) if pixels else own
        keys.append(key)
        parts.append(part)
        numbers.append(number)
    if pixels is None:
        return None
    counted = (best.level > NOT_SHOWN) & own_cells(chunk.stride)
    grounds = {n: _outline(chunk, counted & (chosen == i)) for i, n in enumerate(numbers)}
    return Sight(keys, clearest(parts, chosen, calibration), pixels, grounds)


def _outline(chunk: Chunk, cells: NDArray[np.bool_]) -> shapely.Geometry:
    outlines, _ = polygonize_cells(cells.view(np.uint8), chunk.west, chunk.north)
    return shapely.union_all(outlines)


def _mapped(chunk: Chunk, cells: NDArray[np.bool_]) -> shapely.Geometry:
    """Return the mapped ground in some cells."""
    return multipolygons(np.array([chunk.area & _outline(chunk, cells)]))[0]


def _read(delivery: Delivery, crs: str, chunk: Chunk) -> Pixels:
    """Read a chunk. A spoilt part of a file is only unseen, but a missing file stops the run."""
    pixels = read_delivery(delivery, crs, chunk.bounds, retry=True)
    if pixels.unreadable.any():
        for scene in delivery.scenes:
            if scene.outline.intersects(shapely.box(*chunk.bounds)):
                _check_opens(scene)
    return pixels


def _check_opens(scene: Scene) -> None:
    if error := failure_to_open(scene):
        cause = "every worker needs the image under the same path"
        if is_remote(scene.path):
            cause = cause_of(scene.path, error)
        raise ClusterError(
            f"{file_name(scene.path)}: a worker cannot open it: {cause}. The work so far is kept, "
            "so run the command again to go on."
        )

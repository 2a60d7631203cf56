"""Looking through a chunk's deliveries in turn, each only where those before it did not see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from xxhash import xxh3_128

from geodamage.classes import CELL_M, CELL_PX
from geodamage.cover.cover_map import read_cover
from geodamage.cover.encoding import encode_chunk
from geodamage.cover.store import EncodedChunk, chunk_key, read_chunk
from geodamage.cover.views import (
    NOT_SHOWN,
    Clarity,
    best_clarity,
    clarity,
    clearest,
    site_chances,
    without_hiding,
)
from geodamage.cover.windows import Chunk, own_cells
from geodamage.errors import ClusterError
from geodamage.geometry import cell_outlines, multipolygons
from geodamage.imagery.deliveries import Delivery
from geodamage.imagery.failures import cause_of
from geodamage.imagery.mosaic import failure_to_open
from geodamage.imagery.raster import Scene
from geodamage.imagery.reader import Imagery, Pixels, overlaid, read_delivery
from geodamage.models.card import Calibration
from geodamage.models.encoder import Encoder
from geodamage.urls import file_name, is_remote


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
        chunk, digest = self.chunk, self._digest(pixels)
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
    keys, numbers = [], []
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
    outlines, _ = cell_outlines(cells.view(np.uint8), chunk.west, chunk.north)
    return shapely.union_all(outlines)


def _mapped(chunk: Chunk, cells: NDArray[np.bool_]) -> shapely.Geometry:
    """Return the mapped ground in some cells."""
    return multipolygons(np.array([chunk.area & _outline(chunk, cells)]))[0]


def _read(delivery: Delivery, crs: str, chunk: Chunk) -> Pixels:
    """Read a chunk. A spoilt part of a file is only unseen, but a missing file stops the run."""
    pixels = read_delivery(delivery, crs, chunk.bounds, patient=True)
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

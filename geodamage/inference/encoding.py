"""Running the network on one chunk of one scene, but only where that has not been done before.

The cover map depends on the pixels alone. A tile's vector also depends on its outline. So new
roads cost only the windows whose tiles have changed. Those that a screen finds empty are skipped.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from io import BytesIO
from itertools import chain
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from geodamage.classes import CELL_PX, COVER, WINDOW_CELLS
from geodamage.geometry import Shapes, packed, unpacked
from geodamage.grid import cell_means
from geodamage.imagery.nodata import faded_into_gaps
from geodamage.imagery.reader import Pixels
from geodamage.inference.cover_raster import CoverMap, cover_map_of
from geodamage.inference.windows import (
    Chunk,
    Start,
    Window,
    complete_cells,
    pixels_of,
    plot_shares,
    starts_with_pixels,
    windows,
)
from geodamage.models.head import Floats
from geodamage.models.runtime import Encoded, Encoder
from geodamage.models.screen import Screen

NO_TILE = np.zeros((1, WINDOW_CELLS, WINDOW_CELLS), np.float32)  # a network needs a mask
SAMPLE_STEP = 5  # windows. It spreads a sample over a chunk's rows and columns
SKIPPED_WEIGHT = 1e-6  # where windows overlap, a skipped one does not dilute one that was encoded


@dataclass(frozen=True)
class Tiles:
    """A chunk's tiles, one a row."""

    block_ids: NDArray[np.str_]
    windows: NDArray[np.int64]  # the row and column of its window's first cell in the chunk
    masks: NDArray[np.float32]  # (tiles, 28, 28): the share of each cell that is in the tile
    vectors: NDArray[np.float16]
    outlines: Shapes

    def to_bytes(self) -> bytes:
        """Return them as a file of plain arrays, so that nothing is ever unpickled."""
        outlines = np.frombuffer(packed(self.outlines), np.uint8)
        arrays = vars(self) | {"outlines": outlines}
        file = BytesIO()
        for array in arrays.values():
            np.save(file, array)
        return zlib.compress(file.getvalue(), level=1)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Tiles":
        """Read what `to_bytes` returned."""
        file = BytesIO(zlib.decompress(content))
        block_ids, windows, masks, vectors, outlines = (np.load(file) for _ in fields(cls))
        return cls(block_ids, windows, masks, vectors, unpacked([outlines.tobytes()]))


class View(NamedTuple):
    """What the network saw of a chunk."""

    cover: CoverMap
    tiles: Tiles


class Known(NamedTuple):
    """The network's answers so far for these very pixels."""

    cover: CoverMap | None = None
    vectors: Mapping[str, NDArray[np.float16]] = MappingProxyType({})  # by window and tile masks


NOTHING_KNOWN = Known()
Skipped = Mapping[Start, Encoded]  # the answers that stand in for the network's
NONE_SKIPPED: Skipped = MappingProxyType({})


def screen_chunk(chunk: Chunk, pixels: Pixels, screen: Screen) -> Skipped:
    """Find the empty windows, whatever the chunk's area, but for those that it requires.

    Where none of a sample is empty, as in a town, the screen would cost more than it saves.
    """
    allowed = [one for one in starts_with_pixels(chunk, pixels.valid) if one not in chunk.required]
    if not any(empty_windows(allowed[::SAMPLE_STEP], pixels, screen)):
        return NONE_SKIPPED
    return dict.fromkeys(empty_windows(allowed, pixels, screen), screen.answer)


def empty_windows(starts: Iterable[Start], pixels: Pixels, screen: Screen) -> Iterator[Start]:
    """Yield those of some windows in which the screen finds only bare ground."""
    return (start for start in starts if screen.is_empty(_image(pixels, start)))


def encode_chunk(
    chunk: Chunk,
    pixels: Pixels,
    encode: Encoder,
    known: Known = NOTHING_KNOWN,
    skipped: Skipped = NONE_SKIPPED,
) -> tuple[View, Known]:
    """Return the view of a chunk's area, and what is now known of its pixels.

    The view is the same whatever was known before, if the same windows were skipped then.
    """
    found = windows(chunk, pixels.valid)
    wanted = complete_cells(chunk, pixels.valid, found)
    missing = wanted & ~known.cover.encoded if known.cover else wanted
    counted = cell_means(pixels.valid)
    counted *= plot_shares(chunk.streets, chunk.west, chunk.north, len(wanted))
    by_key = {_tiles_key(window, counted): window for window in found}

    to_run = {
        key: window
        for key, window in by_key.items()
        if missing[window.cells].any() or (len(window.tiles) and key not in known.vectors)
    }
    answers = _run(list(to_run.values()), pixels, counted, encode, skipped)
    fresh = {key: answer.vectors for key, answer in zip(to_run, answers, strict=True)}
    vectors = {
        key: np.asarray(fresh[key] if key in fresh else known.vectors[key], np.float16)
        for key, window in by_key.items()
        if len(window.tiles)
    }

    means = _mean_answers(list(to_run.values()), answers, skipped, len(wanted))
    cover = cover_map_of(chunk.west, chunk.north, pixels, means * missing)
    shown = cover
    if known.cover:
        shown = cover.patched(known.cover, wanted & ~missing)
        cover = known.cover.patched(cover, missing)
    costly = {key: vector for key, vector in vectors.items() if by_key[key].start not in skipped}
    return View(shown, _tiles(chunk, found, vectors.values())), Known(cover, costly)


def _tiles_key(window: Window, counted: Floats) -> str:
    masks = window.masks * counted[window.cells]
    return f"{window.row}_{window.column}-{xxh3_64(masks.tobytes()).hexdigest()}"


def _image(pixels: Pixels, start: Start) -> NDArray[np.uint8]:
    return faded_into_gaps(pixels.rgb[pixels_of(start)], pixels.valid[pixels_of(start)])


def _run(
    found: Sequence[Window], pixels: Pixels, counted: Floats, encode: Encoder, skipped: Skipped
) -> list[Encoded]:
    needed = [one for one in found if one.start not in skipped]
    images = [_image(pixels, one.start) for one in needed]
    masks = [one.masks * counted[one.cells] if len(one.tiles) else NO_TILE for one in needed]
    encoded = iter(encode(images, masks) if needed else [])
    return [
        _for_each_tile(skipped[one.start], one) if one.start in skipped else next(encoded)
        for one in found
    ]


def _for_each_tile(answer: Encoded, window: Window) -> Encoded:
    return answer._replace(vectors=answer.vectors.repeat(len(window.tiles), axis=0))


def _mean_answers(
    found: Sequence[Window], answers: Sequence[Encoded], skipped: Skipped, size: int
) -> Floats:
    """Return each cell's probabilities and then its features, averaged where windows overlap."""
    features = len(answers[0].features) if answers else 0
    sums = np.zeros((len(COVER) + features, size, size), np.float32)
    count = np.zeros((size, size), np.float32)
    for window, answer in zip(found, answers, strict=True):
        assert answer.cover is not None
        weight = SKIPPED_WEIGHT if window.start in skipped else 1
        sums[:, *window.cells] += weight * np.concatenate([answer.cover, answer.features])
        count[window.cells] += weight
    return sums / np.maximum(count, SKIPPED_WEIGHT)


def _tiles(chunk: Chunk, found: Sequence[Window], vectors: Iterable[NDArray[np.float16]]) -> Tiles:
    corners = [window.start for window in found for _ in window.tiles]
    masks = [mask for window in found for mask in window.masks]
    return Tiles(
        block_ids=chunk.block_ids[[block for window in found for block in window.blocks]],
        windows=np.array(corners, int).reshape(-1, 2) // CELL_PX,
        masks=np.array(masks, np.float32).reshape(-1, WINDOW_CELLS, WINDOW_CELLS),
        vectors=np.array(list(chain.from_iterable(vectors)), np.float16),
        outlines=np.array([tile for window in found for tile in window.tiles], object),
    )

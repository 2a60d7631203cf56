"""The costly pass over one chunk: run the network on its windows, and keep what it saw."""

from collections.abc import Sequence

import numpy as np
import shapely

from geodamage.classes import CELL_M, CELL_PX, COVER, WINDOW_CELLS
from geodamage.grid import cell_means, dilated, rasterize_metres
from geodamage.imagery.nodata import faded_into_gaps
from geodamage.imagery.reader import Pixels
from geodamage.inference.cover_map import CoverMap, feature_bytes
from geodamage.inference.store import EncodedChunk, EncodedTiles
from geodamage.inference.windows import Chunk, Window, windows
from geodamage.models.head import Floats
from geodamage.models.runtime import Encoded, Encoder

STREET_M = 7
NO_TILE = np.zeros((1, WINDOW_CELLS, WINDOW_CELLS), np.float32)


def encode_chunk(chunk: Chunk, pixels: Pixels, encode: Encoder) -> EncodedChunk:
    """Return the chunk's cover map, and a vector for each of its tiles."""
    found = windows(chunk, pixels.valid)
    valid = cell_means(pixels.valid)
    plots = _plots(chunk)
    counted = valid * plots
    # A window in a gap between blocks has no tile, but a network needs a mask.
    masks = [one.masks * counted[one.cells] if len(one.masks) else NO_TILE for one in found]
    images = [faded_into_gaps(pixels.rgb[one.pixels], pixels.valid[one.pixels]) for one in found]
    answers = encode(images, masks)
    layers = _mosaic(found, answers, len(valid))
    cover = CoverMap(
        chunk.west,
        chunk.north,
        probabilities=layers[: len(COVER)].astype(np.float16),
        feature_bytes=feature_bytes(layers[len(COVER) :]),
        brightness=np.ceil(cell_means(pixels.rgb[..., 1])).astype(np.uint8),
        valid=valid.astype(np.float16),
        blurred=cell_means(pixels.blurred).astype(np.float16),
        unreadable=cell_means(pixels.unreadable) > 0,
    )
    tiles = _tiles(chunk, found, answers)
    return EncodedChunk(chunk.stride, cover, tiles, plots.astype(np.float16))


def _plots(chunk: Chunk) -> Floats:
    """Rubble in a street could have come from either side, so it counts for neither block."""
    lines = rasterize_metres(
        chunk.streets, chunk.west, chunk.north, round(chunk.bounds[2] - chunk.west)
    )
    return 1 - cell_means(dilated(lines, STREET_M), int(CELL_M))


def _mosaic(found: Sequence[Window], answers: Sequence[Encoded], size: int) -> Floats:
    """Return each cell's probabilities and then its features, averaged where windows overlap."""
    features = len(answers[0].features) if answers else 0
    sums = np.zeros((len(COVER) + features, size, size), np.float32)
    count = np.zeros((size, size), np.float32)
    for window, answer in zip(found, answers, strict=True):
        assert answer.cover is not None
        sums[:, *window.cells] += np.concatenate([answer.cover, answer.features])
        count[window.cells] += 1
    return sums / np.maximum(count, 1)


def _tiles(chunk: Chunk, found: Sequence[Window], answers: Sequence[Encoded]) -> EncodedTiles:
    outlines = shapely.GeometryCollection([tile for window in found for tile in window.tiles])
    corners = [(window.row, window.column) for window in found for _ in window.tiles]
    masks = [mask for window in found for mask in window.masks]
    vectors = [
        vector
        for window, answer in zip(found, answers, strict=True)
        for vector in answer.vectors[: len(window.tiles)]
    ]
    return EncodedTiles(
        block_ids=chunk.block_ids[[block for window in found for block in window.blocks]],
        windows=np.array(corners, int).reshape(-1, 2) // CELL_PX,
        masks=np.array(masks, np.float32).reshape(-1, WINDOW_CELLS, WINDOW_CELLS),
        vectors=np.array(vectors, np.float16),
        wkb=np.frombuffer(outlines.wkb, np.uint8),
    )

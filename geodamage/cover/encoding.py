"""The costly pass over one chunk: encode its tiles, and sum up its cover map under each."""

from itertools import product

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import rasterize
from rasterio.transform import from_origin
from scipy import ndimage

from geodamage.classes import BUILDING, CELL_M, CELL_PX, PIXEL_M, RUBBLE, UNSEEN
from geodamage.cover.store import EVIDENCE, FOOTPRINT_EVIDENCE, EncodedChunk
from geodamage.cover.windows import Chunk, core, overlap_weights, windows
from geodamage.geometry import Shapes, cell_shares
from geodamage.imagery.reader import Pixels
from geodamage.models.encoder import Encoder
from geodamage.models.head import Floats

UNSEEN_FROM, HINT_OF_CLOUD = 0.2, 0.002  # probabilities
PALE, VEIL_CELLS = 190, 7
FAINTEST_BUILDING = 0.2  # lower probabilities are noise, and would add up to houses over a field
GAP_CELLS = 5  # built-up ground is closed over gaps narrower than this
STREET_M = 7
LARGEST_OFFSET_CELLS = 3


def encode_chunk(chunk: Chunk, pixels: Pixels, encode: Encoder) -> EncodedChunk:
    found = windows(chunk, pixels.valid)
    valid = _cell_means(pixels.valid, CELL_PX)
    # Rubble in a street could have come from either side, so it counts for neither.
    plots = 1 - _cell_means(
        ndimage.maximum_filter(_burn(chunk.streets, chunk), STREET_M), int(CELL_M)
    )
    answers = encode(
        [pixels.rgb[w.pixels] for w in found], [w.masks * (valid * plots)[w.cells] for w in found]
    )

    # Seen, standing and rubble for the whole chunk. Where windows overlap, they are averaged.
    cover, count, mapped = (
        np.zeros((3, *valid.shape), np.float32),
        np.zeros_like(valid),
        np.zeros_like(valid),
    )
    for window, answer in zip(found, answers, strict=True):
        assert answer.cover is not None
        cover[:, *window.cells] += _read_cover(answer.cover, pixels.rgb[window.pixels])
        count[window.cells] += 1
        mapped[window.cells] += window.masks.sum(0)
    cover *= valid / np.maximum(count, 1)
    built = cover[1] + cover[2]
    footprints, offset = _footprint_cells(chunk, built)
    solid = np.maximum(built, footprints) > 0.4
    built_up = ndimage.grey_closing(solid, GAP_CELLS) * cover[0]
    layers = np.stack([np.ones_like(valid), *cover, built_up, footprints])
    on_plots = np.stack([*layers[:2], *layers[2:4] * plots, *layers[4:]])

    weights = overlap_weights(chunk.stride) * CELL_M**2
    evidence = [np.einsum("tij,kij->tk", w.masks * weights, on_plots[:, *w.cells]) for w in found]
    corners = [(chunk.west + w.column * PIXEL_M, chunk.north - w.row * PIXEL_M) for w in found]
    outlines = shapely.GeometryCollection([tile for window in found for tile in window.tiles])
    first, last = core(chunk.stride).start, chunk.starts[-1] // CELL_PX + core(chunk.stride).stop
    own = np.zeros_like(valid)
    own[first:last, first:last] = 1
    return EncodedChunk(
        block_ids=chunk.block_ids[[block for window in found for block in window.blocks]],
        windows=np.repeat(np.reshape(corners, (-1, 2)), [len(w.tiles) for w in found], axis=0),
        vectors=np.array([vector for answer in answers for vector in answer.vectors], np.float16),
        evidence=np.concatenate([np.zeros((0, len(EVIDENCE)), np.float32), *evidence]),
        tile_bytes=np.frombuffer(outlines.wkb, np.uint8),
        corner=np.array([chunk.west, chunk.north]),
        rubble=(cover[2] * own * (mapped > 0) * 255).round().astype(np.uint8),
        footprint_ids=chunk.footprint_ids,
        footprint_evidence=_under_footprints(
            chunk, layers[: len(FOOTPRINT_EVIDENCE)] * own, offset
        ),
    )


def _cell_means(pixels: NDArray[np.generic], size: int) -> Floats:
    rows = pixels.reshape(len(pixels) // size, size, -1).sum(1, dtype=np.uint16)
    means: Floats = rows.reshape(len(rows), -1, size).sum(2, dtype=np.float32) / size**2
    return means


def _burn(shapes: Shapes, chunk: Chunk) -> NDArray[np.uint8]:
    """Return 1 for each square metre of the chunk that a shape covers."""
    size = round(chunk.bounds[2] - chunk.west)
    return np.asarray(
        rasterize(
            shapes,
            (size, size),
            transform=from_origin(chunk.west, chunk.north, 1, 1),
            dtype="uint8",
        )
    )


def _read_cover(cover: Floats, window: NDArray[np.uint8]) -> Floats:
    """Turn the network's probabilities into seen, standing and rubble.

    Roofs still show through haze that has bleached rubble away, so the network trusts it too far.
    Wide pale ground without a shadow is unseen at any hint of cloud, which a white roof lacks.
    """
    pale = _cell_means(window[..., 1], CELL_PX) > PALE
    seen = cover[UNSEEN] < UNSEEN_FROM
    if pale.sum() >= VEIL_CELLS**2 / 4:
        hint = ndimage.maximum_filter(cover[UNSEEN], VEIL_CELLS) >= HINT_OF_CLOUD
        seen &= ~(ndimage.grey_opening(pale, VEIL_CELLS) & hint)
    built = cover[[BUILDING, RUBBLE]]
    return np.concatenate([seen[None], built * (seen & (built.sum(0) >= FAINTEST_BUILDING))])


def _footprint_cells(chunk: Chunk, built: Floats) -> tuple[Floats, tuple[int, int]]:
    """Return the footprints' share of each cell, and the cells that they were moved by.

    In an oblique or loosely placed image they sit metres off their roofs, all in one direction.
    """
    if not len(chunk.footprints):
        return np.zeros_like(built), (0, 0)
    cells = _cell_means(_burn(chunk.footprints, chunk), int(CELL_M))
    reach = range(-LARGEST_OFFSET_CELLS, LARGEST_OFFSET_CELLS + 1)
    fits = {o: (ndimage.shift(cells, o, order=0) * built).sum() for o in product(reach, reach)}
    best = max(fits, key=lambda offset: fits[offset])
    # A few footprints can always be moved onto some roof, which might be a collapse's neighbour.
    offset = best if len(chunk.footprints) >= 30 and fits[best] > 1.05 * fits[0, 0] else (0, 0)
    return ndimage.shift(cells, offset, order=0), offset


def _under_footprints(chunk: Chunk, layers: Floats, offset: tuple[int, int]) -> Floats:
    sums = np.zeros((len(chunk.footprints), len(layers)), np.float32)
    moved = shapely.transform(
        chunk.footprints, lambda xy: xy + np.array([offset[1], -offset[0]]) * CELL_M
    )
    for row, shape in zip(
        sums, shapely.intersection(moved, shapely.box(*chunk.bounds)), strict=True
    ):
        if shape.area > 0:
            cells, shares = cell_shares(shape, chunk.west, chunk.north, layers.shape[1])
            row[:] = (layers[:, *cells] * shares).sum((1, 2)) * CELL_M**2
    return sums

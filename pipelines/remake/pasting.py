"""Pasting pieces of one town into another, so that nothing but rubble itself tells of rubble.

Standing houses are pasted and recoloured just as ruins are, or the seam would give ruins away.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from geodamage.classes import BUILDING, CELL_PX, RUBBLE, WINDOW_CELLS
from geodamage.training.augment import enlarge
from geodamage.training.samples import Cells, Floats
from pipelines.remake.augment import feathered
from pipelines.remake.cuts import Cut, Spots, cut_at

HOUSE_CELLS = 7  # the side of the square that holds a pasted house
MOST_HOUSES = 6


def paste_quarter(cut: Cut, donors: Spots, rng: Generator) -> Cut:
    """Lay a piece of another window, up to a block in size, over standing buildings."""
    roofs = cut.cover[..., BUILDING] ** 3
    if roofs.sum() < 3:
        return cut
    centre = _draw_cell(roofs, rng)
    donor = cut_at(*donors.draw(rng), (centre + 0.5) * CELL_PX, rng)
    piece = _blob(WINDOW_CELLS, centre, np.exp(rng.uniform(np.log(3), np.log(13))), rng)
    piece &= donor.cover.sum(-1) > 0.2
    if donor.cover[*centre, RUBBLE] > 0.3:
        piece &= ndimage.maximum_filter(donor.cover[..., RUBBLE], 3) > 0.4
    if not piece.any():
        return cut
    rgb = _recoloured(donor.rgb, cut.rgb, piece, rng)
    if donor.cover[*centre, RUBBLE] > 0.3:
        rgb = _with_broken_roofs(rgb, cut.rgb, cut.cover[..., BUILDING], rng)
    return cut.under(donor._replace(rgb=rgb), piece)


def paste_houses(cut: Cut, donors: Spots, kind: int, rng: Generator) -> Cut:
    """Scatter single ruins or standing houses, as kind says, over what is built."""
    donor = cut_at(*donors.draw(rng), np.full(2, WINDOW_CELLS * CELL_PX / 2), rng)
    reach = HOUSE_CELLS // 2
    inner = np.s_[reach:-reach, reach:-reach]  # so a drawn cell is its square's corner
    sources = ndimage.uniform_filter(donor.cover[..., kind], 2)[inner].clip(0) ** 4
    targets = (cut.cover[..., BUILDING] + cut.cover[..., RUBBLE])[inner] ** 3
    if sources.sum() < 0.3 or targets.sum() < 3:
        return cut
    rgb, cover, features = (array.copy() for array in cut)
    for _ in range(rng.integers(1, MOST_HOUSES + 1)):
        (source, source_px), (target, target_px) = (
            _square(_draw_cell(worth, rng)) for worth in (sources, targets)
        )
        piece = _blob(HOUSE_CELLS, np.full(2, reach), rng.uniform(1.7, 3.2), rng)
        piece &= donor.cover[source].sum(-1) > 0.2
        if piece.any():
            house = _recoloured(donor.rgb[source_px], rgb[target_px], piece, rng)
            if kind == RUBBLE:
                house = _with_broken_roofs(house, rgb[target_px], cover[target][..., BUILDING], rng)
            rgb[target_px] += feathered(piece)[..., None] * (house - rgb[target_px])
            cover[target][piece] = donor.cover[source][piece]
            features[target][piece] = donor.features[source][piece]
    return Cut(rgb, cover, features)


def _with_broken_roofs(rubble: Floats, host: Floats, roofs: Cells, rng: Generator) -> Floats:
    """Leave slabs of the old roofs lying in the rubble, as houses of stone and timber do."""
    size = len(rubble)
    kept = rng.uniform(-0.2, 0.6)
    if kept <= 0:
        return rubble
    across = round(size / rng.uniform(6, 16))  # slabs of 3 to 8 m
    slabs = Image.fromarray((rng.random((2 * across, 2 * across)) < kept).astype(np.float32))
    slabs = slabs.resize((2 * size, 2 * size), Image.Resampling.NEAREST).rotate(rng.uniform(0, 90))
    middle = np.s_[size // 2 : size // 2 + size]
    alpha = np.asarray(slabs)[middle, middle] * enlarge(roofs, size).clip(0, 1) ** 0.5
    return np.asarray(rubble + alpha[..., None] * (host - rubble), np.float32)


def _draw_cell(worth: Cells, rng: Generator) -> NDArray[np.int64]:
    running = worth.cumsum(dtype=float)
    cell = np.searchsorted(running, rng.random() * running[-1])
    return np.array(np.unravel_index(cell, worth.shape))


def _square(corner: NDArray[np.int64]) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Return a house's square in cells, and in pixels."""
    first = corner
    last = corner + HOUSE_CELLS
    return tuple(map(slice, first, last)), tuple(map(slice, first * CELL_PX, last * CELL_PX))


def _blob(size: int, centre: NDArray[np.int64], radius: float, rng: Generator) -> NDArray[np.bool_]:
    """Return a ragged ellipse in a square of cells."""
    radii = radius * np.exp(rng.normal(0, 0.2, 2))
    rows, columns = np.indices((size, size))
    reach = np.hypot((rows - centre[0]) / radii[0], (columns - centre[1]) / radii[1])
    return np.asarray(reach + rng.normal(0, 0.1, reach.shape) < 1)


def _recoloured(donor: Floats, host: Floats, piece: NDArray[np.bool_], rng: Generator) -> Floats:
    """Give a piece much of the colour of what it covers: a house falls into its own materials."""
    sampled = piece.repeat(4, 0).repeat(4, 1)
    own, covered = (rgb[::2, ::2][sampled] for rgb in (donor, host))
    own_colour = own.mean(0)
    host_colour = covered.mean(0)
    light = (host_colour.mean() + 0.1) / (own_colour.mean() + 0.1)
    tint = (host_colour + 0.1) / (own_colour + 0.1) / light
    colour = own_colour * light ** rng.uniform(0, 0.9) * tint ** rng.uniform(0.4, 1)
    contrast = ((covered.std() + 0.03) / (own.std() + 0.03)) ** rng.uniform(0, 0.6)
    colour += rng.uniform(0, 0.5) ** 2 * 2 * (0.9 - colour)  # dust
    return np.asarray((donor - own_colour) * np.float32(contrast) + colour.astype(np.float32))

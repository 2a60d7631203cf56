"""How much detail an image really holds, whatever its pixel size says.

Rubble is told from a roof by its texture at about 3 m. An image that has lost that shows ruins as
smooth roofs, so it must count as unseen.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from rasterio import DatasetReader
from rasterio.windows import Window
from scipy import fft, ndimage

from geodamage.classes import CELL_PX, PIXEL_M, WINDOW_PX
from geodamage.geometry import Numbers
from geodamage.grid import cell_means, dilated, eroded
from geodamage.imagery.read_errors import skipping_damaged_parts
from geodamage.limits import COARSEST_PIXEL_M

Wavelengths = tuple[float, float]  # the shortest and the longest, in metres
SQUARE_PX = WINDOW_PX // 2
NOISE_M = (1, 1.15)
TEXTURE_M = (2.6, 3.4)
EDGES_M = (4.5, 6.5)
SHAPES_M = (8, 20)
# Power of texture over that of edges: towns at 0.5 m give 0.11 to 0.34, sharp pixels of 1.5 m give
# 0.05 to 0.10, those of 2 m give 0.03 to 0.045, and noise with nothing under it gives 1.
SOFTEST = 0.048
NOISIEST = 0.75
SOFTEST_PART = 0.5  # of its delivery's own figure, which keeps a soft delivery in one piece
# Texture over shapes. One square varies too much for the first measure, so this one is laxer.
SOFTEST_SQUARE = 0.001
SOFTEST_BESIDE_BLUR = 0.003
AROUND_CELLS = 41  # so wide that two views differ by their quality, and not by what fell
PLAIN = 0.03  # of a delivery's usual power of shapes; water and fields have no detail to lose

# How much the steps between pixels rise and fall on a lattice: near 1 for coarse pixels that were
# only repeated, and about 0.1 for JPEG's blocks.
MOST_LATTICE = 0.35
WIDEST_LATTICE_M = 11
# Enlarging smoothly, or compressing afterwards, leaves bends on a lattice instead: mostly 0.2 to
# 0.5 from 2 m, and under 0.15 from 1.5 m. They can make up all the texture of so soft an image.
MOST_BENT_LATTICE = 0.2
SOFTEST_WITH_BENDS = 0.09
# The order of their differences.
STEPS = 1
BENDS = 2

PATCH_PX = 192
JPEG_BLOCK_PX = 8
BLOCKIEST = 1.8  # steps at the borders of JPEG's blocks, over those inside them


@dataclass(frozen=True)
class Detail:
    """What a sample of a delivery's windows says of the whole."""

    lost: bool = False
    shapes: float = 0.0  # the mean power at the size of buildings
    sharpness: float = 0.0  # the power of texture over that of edges


def usual_detail(windows: list[NDArray[np.uint8]]) -> Detail:
    """Judge a delivery. Summing the power lets its buildings outweigh its sea and cloud."""
    if not windows:
        return Detail()
    powers = _powers(np.concatenate(windows, axis=1), [NOISE_M, TEXTURE_M, EDGES_M, SHAPES_M])
    shown = powers.any(0)
    if not shown.any():
        return Detail()
    noise, texture, edges, shapes = powers[:, shown].mean(1).tolist()
    # A sensor's noise has the same power at every wavelength, and is no detail.
    soft = texture - noise < max(SOFTEST * (edges - noise), SOFTEST_SQUARE * shapes)
    sharpness = texture / edges
    repeated = _lattice(windows, STEPS) > MOST_LATTICE
    enlarged = sharpness < SOFTEST_WITH_BENDS and _lattice(windows, BENDS) > MOST_BENT_LATTICE
    return Detail(soft or sharpness > NOISIEST or repeated or enlarged, shapes, sharpness)


def _lattice(windows: list[NDArray[np.uint8]], order: int) -> float:
    """Measure the grid, at any angle, of pixels that are too coarse. Its edges pass for texture."""
    greens = np.array([window[1] for window in windows if window[3].all()], np.float32)
    if not len(greens):
        return 0
    differences = np.abs(np.diff(greens, order, axis=2, prepend=greens[..., :order]))
    taper = np.hanning(WINDOW_PX).astype(np.float32)
    spectra = np.abs(fft.rfft2(differences * np.outer(taper, taper))).sum(0)
    lattices = _band(WINDOW_PX, COARSEST_PIXEL_M, WIDEST_LATTICE_M)
    return float(spectra[lattices].max() / max(spectra[0, 0], 1))


def _band(side: int, shortest_m: float, longest_m: float) -> NDArray[np.bool_]:
    """Mark these wavelengths in the spectrum of a square."""
    frequency = np.hypot(fft.fftfreq(side, PIXEL_M)[:, None], fft.rfftfreq(side, PIXEL_M))
    return np.asarray((frequency > 1 / longest_m) & (frequency < 1 / shortest_m))


def blurred_squares(layers: NDArray[np.uint8], usual: Detail) -> NDArray[np.bool_]:
    """Find the squares that show shapes but no texture. Each depends on two more to every side."""
    texture, edges, shapes = _powers(layers, [TEXTURE_M, EDGES_M, SHAPES_M])
    has_shapes = shapes > PLAIN * usual.shapes
    smooth = has_shapes & (texture < SOFTEST_SQUARE * shapes)
    amid_blur = (_sum_of_nine(smooth) >= 3) & (texture < SOFTEST_BESIDE_BLUR * shapes)
    # Nine squares are steady enough for the delivery's measure, which finds a coarse file in it.
    softest = min(SOFTEST, SOFTEST_PART * usual.sharpness)
    coarse = eroded(has_shapes, 3) & (_sum_of_nine(texture) < softest * _sum_of_nine(edges))
    return np.asarray(smooth | amid_blur | dilated(coarse, 3) | usual.lost)


def _sum_of_nine(squares: NDArray[np.generic]) -> NDArray[np.float32]:
    return np.asarray(ndimage.convolve(squares, np.ones((3, 3)), np.float32, mode="constant"))


def cell_texture(green: NDArray[np.uint8], valid: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return the power at wavelengths of a few metres, in the ground around each cell."""
    metres = cell_means(green, 2)
    whole = cell_means(valid, 2) == 1
    inside = eroded(whole, 3)  # a gap's edge would pass for texture
    fine = (metres - ndimage.uniform_filter(metres, 3)) * inside
    cells = len(green) // CELL_PX
    side = CELL_PX // 2
    power = (fine**2).reshape(cells, side, cells, side).mean((1, 3))
    return np.asarray(ndimage.uniform_filter(power, AROUND_CELLS), np.float32)


def _powers(layers: NDArray[np.uint8], bands: list[Wavelengths]) -> NDArray[np.float32]:
    """Return each square's mean power in some bands, as (bands, rows, columns).

    A gap's edge would pass for power in all of them, so a square with one gets 0.
    """
    _, green, _, valid = layers
    marks = np.array([_band(SQUARE_PX, *wavelengths) for wavelengths in bands])
    down, across = (np.flatnonzero(marks.any((0, axis))) for axis in (2, 1))
    weights = marks[:, down][:, :, across] / marks.sum((1, 2), np.float32, keepdims=True)
    rows = [
        np.tensordot(weights, np.abs(spectra) ** 2, ((1, 2), (0, 2)))
        for spectra in _spectra(green, down, across)
    ]
    return np.asarray(np.stack(rows, 1) * (cell_means(valid, SQUARE_PX) == 1))


def _spectra(
    green: NDArray[np.uint8], down: Numbers, across: Numbers
) -> Iterator[NDArray[np.complex64]]:
    """Yield each row of squares' spectra at some frequencies, as (down, squares, across).

    So few are needed that multiplying by their waves takes half the time of an FFT.
    """
    vertical = _tapered_waves(down)
    horizontal = _tapered_waves(across)
    for row in np.split(green, len(green) // SQUARE_PX):
        centred = row.astype(np.float32)
        centred -= cell_means(row, SQUARE_PX).repeat(SQUARE_PX)
        lines = centred.reshape(-1, SQUARE_PX)
        # As pairs of reals, or NumPy would make the pixels complex first.
        along = (lines @ horizontal.view(np.float32)).view(np.complex64)
        yield (vertical.T @ along.reshape(SQUARE_PX, -1)).reshape(len(down), -1, len(across))


def _tapered_waves(frequencies: Numbers) -> NDArray[np.complex64]:
    """Return (pixels, frequencies) waves, of so many cycles along a square's side."""
    cycles = np.outer(np.arange(SQUARE_PX) / SQUARE_PX, frequencies)
    return np.asarray(np.hanning(SQUARE_PX)[:, None] * np.exp(-2j * np.pi * cycles), np.complex64)


def is_spoilt(source: DatasetReader, band: int, pixel_m: float) -> bool:
    """Say whether JPEG's blocks stand out in a file's own pixels. They would pass for texture."""
    steps = _steps(source, band)
    if not steps.any():
        return False
    by_place = np.sort(steps.reshape(-1, JPEG_BLOCK_PX).mean(0))
    visible = JPEG_BLOCK_PX * pixel_m > COARSEST_PIXEL_M  # smaller blocks are averaged away
    return bool(visible and by_place[-1] > BLOCKIEST * by_place[-2])


def _steps(source: DatasetReader, band: int) -> NDArray[np.float64]:
    """Return the mean step between neighbouring columns, for the richer of some patches."""
    found = []
    overlooked = skipping_damaged_parts(source)
    room = np.subtract(source.shape, PATCH_PX + 1)
    if room.min() < 0:
        return np.zeros((0, PATCH_PX))
    for share in product((0.2, 0.5, 0.8), repeat=2):
        top, left = room * share // JPEG_BLOCK_PX * JPEG_BLOCK_PX
        with overlooked:
            values = source.read(band, window=Window(left, top, PATCH_PX + 1, PATCH_PX))
            found.append(np.abs(np.diff(values.astype(np.float64))).mean(0))
    steps = np.array(found).reshape(-1, PATCH_PX)
    # A patch that holds the edge of a gap, or is in part blank, is uneven from side to side.
    parts = steps.reshape(len(steps), 4, PATCH_PX // 4).mean(2)
    steps = steps[parts.min(1) > parts.max(1) / 3]
    richness = steps.mean(1)
    return np.asarray(steps[richness >= richness.max(initial=0) / 2])

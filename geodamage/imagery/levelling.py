"""Levelling: taking haze, exposure and colour cast out of an image, before anything sees it.

Each band has its own black point, which removes haze. All bands share one gain, which keeps the
ground's colours: with a gain a band, green forest would turn into grey texture, like rubble.

Both are set at the corners of the windows, from the four windows that meet there, and joined
smoothly. They depend on the ground alone, and not on how it is read.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from geodamage.classes import CELL_M, WINDOW_M, WINDOW_PX
from geodamage.geometry import Bounds
from geodamage.grid import dilated, eroded, wide_parts
from geodamage.imagery.bands import LEAST_CONTRAST
from geodamage.imagery.mosaic import Layers

Values = NDArray[np.float32]
# Shares of a window's pixels.
BLACK = 0.01
MIDDLE = 0.5
WHITE = 0.99
FEWEST_PIXELS = 100  # of those sampled in a window, for it to have tones of its own
SAMPLE_STEP = 4  # pixels
LEAST_SPAN = 0.6  # of the delivery's, or sea, snow and fields would be stretched into texture
BRIGHTEST = 0.9  # the quantile of its richer windows that gives a delivery's full span
CLEAR_CONTRAST = 0.8  # the span over white. Clear scenes have about 0.9
MIDDLE_GREY = 0.42
GAMMAS = (0.7, 1.6)
# Where black and white land, which leaves room for what lies beyond.
FOOT = 0.02
HEAD = 0.96
SMOOTH = 0.05  # of its brightness, by which cloud differs at most from the pixels 2 m around
# It is this many times as bright as this share of textured ground.
GLARE = 1.3
BRIGHT = 0.9
# At least this wide, and has a thin rim.
CLOUD_SAMPLES = 3
RIM_SAMPLES = 12
# A bank of cloud lies this far up a window's span, and is this wide.
PALE = 0.6
BANK_SAMPLES = 9
LAND_SPAN = 0.5  # the least that land has of the span from its shadows to a cloud
STEPS = 1024  # in the tone curve


@dataclass(frozen=True)
class Tones:
    """What is usual in the richer windows of a delivery. Triples are red, green and blue."""

    white: tuple[float, ...] = (255, 255, 255)
    span: tuple[float, ...] = (255, 255, 255)  # from black to white
    full_span: tuple[float, ...] = (255, 255, 255)  # to a neutral white, in its brightest windows
    gamma: float = 1.0  # brings the middle tones to a common grey
    glaring: bool = False  # cloud can be far brighter than ground, as it is in over 8 bits

    @property
    def hazy(self) -> bool:
        """Whether a veil of light lay over even the shadows."""
        return sum(self.span) < CLEAR_CONTRAST * sum(self.white)


def _window_tones(layers: Layers, glaring: bool) -> Values:
    """Return a window's black, middle and white for each band, or NaN if it shows too little."""
    sampled = np.ascontiguousarray(layers[:, ::SAMPLE_STEP, ::SAMPLE_STEP])
    counted = _without_glare(sampled) if glaring else sampled[3] > 0
    values = sampled[:3].reshape(3, -1).compress(counted.ravel(), axis=1)
    values.sort(axis=1, kind="stable")  # which for bytes is a radix sort
    if values.shape[1] < FEWEST_PIXELS:
        return np.full((3, 3), np.nan, np.float32)
    ranks = np.multiply([BLACK, MIDDLE, WHITE], values.shape[1]).astype(int)
    return values[:, ranks].T.astype(np.float32)


def _without_glare(layers: Layers) -> NDArray[np.bool_]:
    """Mark the ground but for cloud, which as the white point would dim all around it."""
    green = layers[1].astype(np.float32)
    shown = layers[3] > 0
    rough = _rough(green)
    textured = green[rough & eroded(shown, 3)]
    if len(textured) < FEWEST_PIXELS:
        return np.zeros(shown.shape, bool)
    bright = green > GLARE * np.quantile(textured, BRIGHT)
    cloud = wide_parts(bright & ~rough, CLOUD_SAMPLES)  # pale rubble is rough
    return np.asarray(shown & ~dilated(cloud, 2 * RIM_SAMPLES + 1))


def usual_tones(windows: list[Layers], glaring: bool) -> Tones:
    """Sum up a sample of a delivery's windows, leaving out those with cloud if others show land.

    Their pale middle tones would raise the gamma, and so darken the ground far from any cloud.
    """
    tones = np.array([_window_tones(window, glaring) for window in windows]).reshape(-1, 3, 3)
    shown = np.isfinite(tones).all((1, 2))
    if not shown.any():
        return Tones(glaring=glaring)
    clear = shown & ~np.fromiter(map(_holds_cloud, windows, tones), bool)
    with_cloud = _summed_up(tones[shown], glaring)
    if not clear.any():
        return with_cloud
    without_cloud = _summed_up(tones[clear], glaring)
    # What is left may be mostly sea, or cloud so thick that it is one flat white.
    shows_land = sum(without_cloud.span) >= LAND_SPAN * sum(with_cloud.span)
    return without_cloud if shows_land else with_cloud


def _summed_up(tones: Values, glaring: bool) -> Tones:
    contrast = (tones[:, 2] - tones[:, 0]).sum(1)
    # Buildings have more contrast than the land around them, and are what must look right.
    black, middle, white = tones[contrast >= np.median(contrast)].transpose(1, 0, 2)
    span = np.maximum(white - black, 1)
    red, green, blue = np.quantile(span, BRIGHTEST, axis=0).tolist()
    # Light is warm or cold, but never green. Green that stands out is the ground's own colour.
    full_span = red, min(green, (red * blue) ** 0.5), blue
    exposure = (span / full_span).max(-1, keepdims=True)
    grey = np.median((middle - black) / (exposure * full_span)).clip(0.01, 0.99)
    gamma = np.clip(np.log(MIDDLE_GREY) / np.log(grey), *GAMMAS)
    usual_white, usual_span = np.median([white, span], axis=1).tolist()
    return Tones(tuple(usual_white), tuple(usual_span), full_span, float(gamma), glaring)


def _holds_cloud(layers: Layers, tones: Values) -> bool:
    """Say whether a window has a pale, smooth patch that is wider than most roofs."""
    sampled = layers[:3, ::SAMPLE_STEP, ::SAMPLE_STEP].astype(np.float32)
    black, _, white = tones[..., None, None]
    pale = (sampled > black + PALE * (white - black)).all(0)
    cloud = ndimage.minimum_filter(pale & ~_rough(sampled[1]), BANK_SAMPLES, mode="constant")
    return bool(cloud.any())


def _rough(green: Values) -> NDArray[np.bool_]:
    return np.asarray(np.abs(green - ndimage.uniform_filter(green, 3)) > SMOOTH * green)


def surroundings(bounds: Bounds) -> Bounds:
    """Return the whole windows that set a rectangle's levels.

    >>> surroundings((0, 100, 112, 200))
    (-112.0, -112.0, 224.0, 336.0)
    """
    first, last = np.divide([bounds[:2], bounds[2:]], WINDOW_M)
    west, south = ((np.floor(first) - 1) * WINDOW_M).tolist()
    east, north = ((np.ceil(last) + 1) * WINDOW_M).tolist()
    return west, south, east, north


def _corner_levels(layers: Layers, usual: Tones) -> tuple[Values, Values]:
    """Return the black point and the span, (3, rows, columns), where four whole windows meet."""
    windows = sliding_window_view(layers, (4, WINDOW_PX, WINDOW_PX))[0, ::WINDOW_PX, ::WINDOW_PX]
    tones = np.array([[_window_tones(one, usual.glaring) for one in row] for row in windows])
    fours = sliding_window_view(tones, (2, 2), (0, 1))
    black = np.nan_to_num(np.fmin.reduce(fours[:, :, 0], axis=(3, 4)))
    white = np.nan_to_num(np.fmax.reduce(fours[:, :, 2], axis=(3, 4)), nan=255)

    # These three are in units of the delivery's full span.
    own = ((white - black) / usual.full_span).max(-1, keepdims=True)
    least = LEAST_CONTRAST * white.sum(-1, keepdims=True) / sum(usual.full_span)
    exposure = np.maximum(own, least.clip(min=LEAST_SPAN))
    # A span that was widened grows towards the usual white first, and then downwards. Thus dark
    # ground stays dark, and cloud stays white.
    headroom = ((usual.white - white) / usual.full_span).mean(-1, keepdims=True).clip(min=0)
    black = black - (exposure - own - headroom).clip(min=0) * usual.full_span
    span = exposure * usual.full_span
    return black.transpose(2, 0, 1).astype(np.float32), span.transpose(2, 0, 1).astype(np.float32)


def levelled(layers: Layers, bounds: Bounds, around: Layers, usual: Tones) -> NDArray[np.uint8]:
    """Return (rows, columns, 3) levelled pixels. `around` shows the surroundings of the bounds."""
    black, span = _corner_levels(around, usual)
    gain = (HEAD - FOOT) * STEPS / span
    offset = FOOT * STEPS - black * gain
    rows, columns = _places(bounds, layers.shape[1:])
    curve = (255 * np.linspace(0, 1, STEPS + 1) ** usual.gamma + 0.5).astype(np.uint8)

    # Levels are worked out once a cell, and a few rows at a time to stay in cache.
    cell_rows, heights = np.unique(rows, return_counts=True)
    cell_columns, widths = np.unique(columns, return_counts=True)
    down = _blending(cell_rows, corners=gain.shape[1])
    across = _blending(cell_columns, corners=gain.shape[2])
    gains, offsets = (down @ np.stack([gain, offset]) @ across.T).astype(np.float32)
    rgb = np.empty((*layers.shape[1:], 3), np.uint8)
    for row, (top, bottom) in enumerate(pairwise([0, *heights.cumsum()])):
        steps = layers[:3, top:bottom] * gains[:, row, None].repeat(widths, -1)
        steps += offsets[:, row, None].repeat(widths, -1)
        toned = curve.take(steps.astype(np.intp), mode="clip")
        toned *= layers[3, top:bottom]
        for band, values in enumerate(toned):
            rgb[top:bottom, :, band] = values
    return rgb


def _blending(places: NDArray[np.float64], corners: int) -> NDArray[np.float64]:
    """Return the (places, corners) weights of a straight line between neighbouring corners."""
    distances = np.abs(places.clip(0, corners - 1)[:, None] - np.arange(corners))
    return np.asarray(np.maximum(1 - distances, 0))


def _places(bounds: Bounds, shape: tuple[int, ...]) -> tuple[NDArray[np.float64], ...]:
    """Place the cell of each row and column among the corners, counted from the north-west one."""
    west, south, east, north = bounds
    outer_west, _, _, outer_north = surroundings(bounds)
    down = outer_north - north + (np.arange(shape[0]) + 0.5) * (north - south) / shape[0]
    across = west - outer_west + (np.arange(shape[1]) + 0.5) * (east - west) / shape[1]
    centres = ((metres // CELL_M + 0.5) * CELL_M for metres in (down, across))
    return tuple(metres / WINDOW_M - 1 for metres in centres)

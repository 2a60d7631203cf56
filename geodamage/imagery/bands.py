"""From a file's bands to 8-bit red, green and blue. False colours make damage look milder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rasterio import DatasetReader

from geodamage.errors import InputError

COLOURS = ("red", "green", "blue")
OTHER = "another part of the spectrum"
OTHERS = r"edge|infra|coastal|deep|thermal|yellow|^(v?nir|[sml]wir|tir|ir|re|ndvi|cyan|magenta)$"
LETTERS = {"r": "red", "g": "green", "b": "blue", "n": OTHER}
FALSE_COLOURS = "False colours make damage look milder, so use red, green and blue."
# Of the strongest band's spread, and of its highlights. JPEG leaks a fifth into an empty band.
FLATTEST = 0.1
DARKEST = 0.25

# Ground spans at least this share of its brightest value, even under haze. Cloud does not.
LEAST_CONTRAST = 0.25
MIDDLE_GREY = 0.3


def colour_in(words: str | None) -> str | None:
    """Return the part of the spectrum that a band's name or tag speaks of.

    >>> [colour_in(words) for words in ("Band 3 (Red)", "B", "B4", "green_i", "gray")]
    ['red', 'blue', None, 'green', None]
    >>> {colour_in(words) for words in ("RedEdge", "Coastal Blue", "NIR1", "near-infrared")}
    {'another part of the spectrum'}
    """
    name = (words or "").strip().lower()
    parts = re.findall("[a-z]+", name)
    if any(re.search(OTHERS, part) for part in parts):
        return OTHER
    named = [colour for colour in COLOURS if colour in parts]
    return named[0] if len(named) == 1 else LETTERS.get(name)


def band_colours(dataset: DatasetReader) -> list[str | None]:
    """Name each band. Its description comes first, as GDAL tags any three bands as colours."""
    pairs = zip(dataset.descriptions, dataset.colorinterp, strict=True)
    return [colour_in(description) or colour_in(tag.name) for description, tag in pairs]


def picture_bands(dataset: DatasetReader) -> list[int]:
    """Return the numbers of the bands that are not alpha."""
    return [number for number, tag in enumerate(dataset.colorinterp, 1) if tag.name != "alpha"]


def colour_bands(name: str, dataset: DatasetReader, given: Sequence[int] | None) -> tuple[int, ...]:
    """Return the numbers of red, green and blue. A grey or palette image has one for all three."""
    if given:
        _check_given(name, dataset, given)
        return tuple(given)
    colours = band_colours(dataset)
    plain = picture_bands(dataset)
    lacking = [colour for colour in COLOURS if colour not in colours]
    if not lacking:
        return tuple(_band_of(colour, dataset) for colour in COLOURS)
    if not any(colours) and len(plain) == 3:
        return tuple(plain)
    if not any(colours) and len(plain) == 1:
        return (plain[0],) * 3
    unnamed = [band for band in plain if not colours[band - 1]]
    if any(colours) and len(unnamed) < len(lacking):
        names = [dataset.descriptions[b - 1] or dataset.colorinterp[b - 1].name for b in plain]
        raise InputError(
            f"{name}: has no {' or '.join(lacking)} band, only {', '.join(names)}. {FALSE_COLOURS}"
        )
    raise InputError(
        f"{name}: nothing says which of its {dataset.count} bands are red, green and blue. Give "
        "--bands: 1,2,3 for Pléiades or SPOT, 3,2,1 for four bands of Maxar or Planet, 5,3,2 for "
        "WorldView's eight, 6,4,2 for SuperDove's."
    )


def _band_of(colour: str, dataset: DatasetReader) -> int:
    """Take the band with the plainest name for a colour: SuperDove has `green_i` and `green`."""
    names = [description or "" for description in dataset.descriptions]
    described = [band for band, name in enumerate(names) if colour_in(name) == colour]
    tagged = band_colours(dataset).index(colour)
    return min(described, key=lambda band: len(names[band]), default=tagged) + 1


def _check_given(name: str, dataset: DatasetReader, given: Sequence[int]) -> None:
    if len(given) != 3 or not set(given) <= set(dataset.indexes):
        raise InputError(
            f"{name}: has {dataset.count} bands. Give --bands three of them, as 3,2,1."
        )
    if len(set(given)) == 1:  # any one band may serve as a grey picture
        return
    for band in given:
        if colour_in(description := dataset.descriptions[band - 1]) == OTHER:
            raise InputError(f"{name}: band {band} of --bands is {description}. {FALSE_COLOURS}")


def check_bands_filled(name: str, bands: Sequence[int], sample: NDArray[np.float32]) -> None:
    """Refuse an image with a band that shows nothing, given (3, n) values of its ground."""
    if not sample.size:
        return
    low, high = np.percentile(sample, [1, 99], axis=1)
    spread = high - low
    if spread.min() < FLATTEST * spread.max() or 0 <= high.min() < DARKEST * high.max():
        empty = int(spread.argmin())
        raise InputError(
            f"{name}: its {COLOURS[empty]} band, number {bands[empty]}, is empty, so its colours "
            "are false. Export it again with all three."
        )


@dataclass(frozen=True)
class ContrastStretch:
    """Turns a scene's numbers into 8 bits, alike in every window."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    gamma: float = 1.0

    def __call__(self, bands: NDArray[np.number]) -> NDArray[np.uint8]:
        low, high = (np.array(ends, np.float32)[:, None, None] for ends in (self.low, self.high))
        scaled = np.nan_to_num((bands.astype(np.float32).clip(low, high) - low) / (high - low))
        stretched: NDArray[np.uint8] = (255 * scaled**self.gamma + 0.5).astype(np.uint8)
        return stretched

    def is_fill(self, bands: NDArray[np.number]) -> NDArray[np.bool_]:
        """Find untagged fill: one value in every band, far beyond what any ground or glare is."""
        low = min(self.low)
        high = max(self.high)
        beyond = (bands[0] < low - (high - low) / 5) | (bands[0] > high + (high - low) * 8)
        fill: NDArray[np.bool_] = beyond & (bands == bands[0]).all(0)
        return fill


def fit_stretch(sample: NDArray[np.float32]) -> ContrastStretch:
    """Stretch (3, n) values between each band's extremes, and lift a dark scene's middle tones.

    A scene with too little contrast to be ground keeps its zero, and so stays as pale as it is.
    """
    low, middle, high = np.percentile(_without_fill(sample), [0.01, 50, 99.8], axis=1)
    if (high - low).mean() < LEAST_CONTRAST * high.mean():
        low = np.zeros_like(low)
    high = np.maximum(high, low + 1e-6)
    grey = np.mean((middle - low) / (high - low)).clip(0.05, MIDDLE_GREY)
    gamma = float(np.log(MIDDLE_GREY) / np.log(grey))
    return ContrastStretch(tuple(low.tolist()), tuple(high.tolist()), gamma)


def _without_fill(sample: NDArray[np.float32]) -> NDArray[np.float32]:
    """Drop an extreme value that lies far from all others. Saturated roofs lie next to them."""
    inner = sample[(sample > sample.min()) & (sample < sample.max())]
    if not inner.size:
        return sample
    margin = np.ptp(inner) / 10
    ground = ((sample >= inner.min() - margin) & (sample <= inner.max() + margin)).all(0)
    return sample[:, ground] if ground.any() else sample

"""Bringing 16-bit and floating-point scenes to 8 bits, which levelling then works on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Ground spans at least this share of its brightest value, even under haze. Cloud does not.
LEAST_CONTRAST = 0.25
MIDDLE_GREY = 0.3


@dataclass(frozen=True)
class Stretch:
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
        low, high = min(self.low), max(self.high)
        beyond = (bands[0] < low - (high - low) / 5) | (bands[0] > high + (high - low) * 8)
        fill: NDArray[np.bool_] = beyond & (bands == bands[0]).all(0)
        return fill


def fit_stretch(sample: NDArray[np.float32]) -> Stretch:
    """Stretch (3, n) values between each band's extremes, and lift a dark scene's middle tones.

    A scene with too little contrast to be ground keeps its zero, and so stays as pale as it is.
    """
    low, middle, high = np.percentile(_without_fill(sample), [0.01, 50, 99.8], axis=1)
    if (high - low).mean() < LEAST_CONTRAST * high.mean():
        low = np.zeros_like(low)
    high = np.maximum(high, low + 1e-6)
    grey = np.mean((middle - low) / (high - low)).clip(0.05, MIDDLE_GREY)
    gamma = float(np.log(MIDDLE_GREY) / np.log(grey))
    return Stretch(tuple(low.tolist()), tuple(high.tolist()), gamma)


def _without_fill(sample: NDArray[np.float32]) -> NDArray[np.float32]:
    """Drop an extreme value that lies far from all others. Saturated roofs lie next to them."""
    inner = sample[(sample > sample.min()) & (sample < sample.max())]
    if not inner.size:
        return sample
    margin = np.ptp(inner) / 10
    ground = ((sample >= inner.min() - margin) & (sample <= inner.max() + margin)).all(0)
    return sample[:, ground] if ground.any() else sample

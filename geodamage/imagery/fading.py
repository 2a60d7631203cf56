"""Filling an image's gaps for the network, in training and mapping alike."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

GREY = 110  # about the mean of levelled ground
REACH = 7  # of the ground that is carried into a gap, in steps of two pixels
GREY_WEIGHT = 0.02


def faded_into_gaps(rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Let the ground fade to grey where there is none. A black edge would hide or feign rubble."""
    if valid.all():
        return rgb
    shown = valid[::2, ::2, None].astype(np.float32)
    near = ndimage.uniform_filter(rgb[::2, ::2] * shown, REACH, axes=(0, 1))
    weight = ndimage.uniform_filter(shown, REACH, axes=(0, 1))
    faded = ((near + GREY_WEIGHT * GREY) / (weight + GREY_WEIGHT)).astype(np.uint8)
    return np.where(valid[..., None], rgb, faded.repeat(2, 0).repeat(2, 1))

"""One window with its targets: what every source of training data hands to the loop."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Sample(NamedTuple):
    window: NDArray[np.uint8]  # (224, 224, 3)
    masks: NDArray[np.float32]  # (tiles, 28, 28)
    classes: NDArray[np.float32]  # (tiles, classes); a row's sum is its weight
    cover: NDArray[np.float32] | None = None  # (28, 28, 4); a cell's sum is its weight
    features: NDArray[np.float32] | None = None  # (14, 14, width), from a teacher; 0 if unknown


Sampler = Callable[[np.random.Generator], Sample]

"""The screen: a quick look that finds the windows in which an encoder would see only bare ground.

Each is taught by one encoder, in `pipelines/screen.py`, and speaks for that one alone. An encoder
that a user trained may see buildings that it does not, and so gets no screen.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from geodamage.classes import COVER, GROUND, WINDOW_CELLS
from geodamage.models.folder import BUNDLED, Model
from geodamage.models.runtime import Encoded, cpu_session


class Screen(NamedTuple):
    """A screen that is ready to run."""

    is_empty: Callable[[NDArray[np.uint8]], bool]  # a window has no roof, rubble, cloud or shadow
    answer: Encoded  # the encoder's usual one for such a window, with one tile


def screen_path(model: Model) -> Path:
    """Return where the screen of a model's encoder is, if it has one."""
    return BUNDLED / f"screen-{model.digest}.onnx"


def screen_of(models: Sequence[Model]) -> bytes | None:
    """Return the screen for the models of a run, or None if every window needs them."""
    path = screen_path(models[0])
    return path.read_bytes() if len(models) == 1 and path.exists() else None


def halved(window: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a window with pixels of 1 m, as a screen takes it."""
    return np.asarray(Image.fromarray(window).reduce(2))


def load_screen(graph: bytes) -> Screen:
    """Load a screen. It gives the log-odds that each cell is built, and that it is hidden."""
    session = cpu_session(graph, threads=1)
    stated = session.get_modelmeta().custom_metadata_map
    thresholds, vector, features = (
        np.array(json.loads(stated[name]), np.float32)
        for name in ("thresholds", "vector", "features")
    )

    def is_empty(window: NDArray[np.uint8]) -> bool:
        (log_odds,) = session.run(None, {"windows": halved(window)[None]})
        return bool((log_odds[0].max((1, 2)) < thresholds).all())

    cells = np.ones((WINDOW_CELLS, WINDOW_CELLS), np.float32)
    bare = np.eye(len(COVER), dtype=np.float32)[GROUND]
    answer = Encoded(vector[None], bare[:, None, None] * cells, features[:, None, None] * cells)
    return Screen(is_empty, answer)

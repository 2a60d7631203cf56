"""Hard negatives: ground that a model takes for rubble, to be shown to the next more often."""

from dataclasses import replace
from itertools import product

import numpy as np

from geodamage.classes import CELL_PX, RUBBLE, WINDOW_CELLS, WINDOW_PX
from geodamage.models.encoder import Encoder
from geodamage.training.teacher.completion import TaughtScene


def with_mistakes(scene: TaughtScene, encode: Encoder) -> TaughtScene:
    """Mark the false rubble in a scene. Only where nothing collapsed is it surely false."""
    if scene.ground.survey != "intact":
        return scene
    mistaken = np.zeros(scene.cover.shape[:2], np.float32)
    whole = np.ones((1, WINDOW_CELLS, WINDOW_CELLS), np.float32)
    height, width = len(mistaken), len(mistaken.T)
    starts = [range(0, size - WINDOW_CELLS + 1, WINDOW_CELLS) for size in (height, width)]
    for top, left in product(*starts):
        cells = np.s_[top : top + WINDOW_CELLS, left : left + WINDOW_CELLS]
        if scene.cover[cells].any():
            window = scene.rgb[top * CELL_PX :, left * CELL_PX :][:WINDOW_PX, :WINDOW_PX]
            cover = encode([window], [whole])[0].cover
            assert cover is not None
            mistaken[cells] = cover[RUBBLE] * scene.cover[cells].sum(-1)
    return replace(scene, mistaken=mistaken)

"""DINOv2's description of every cell of a training scene, computed once and cached."""

import hashlib
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from geodamage.classes import CELL_PX, WINDOW_CELLS, WINDOW_PX
from geodamage.files import replacing
from geodamage.models.card import MEAN, STD
from geodamage.training.data.scenes import LabelledScene
from geodamage.training.fit import mixed_precision

TEACHER = "facebook/dinov2-small"
TEACHER_WIDTH, TEACHER_PATCH_PX = 384, 14
PATCHES = 20  # across a window, which is enlarged so that a patch is smaller than a house


@cache
def _backbone() -> Any:
    from transformers import AutoModel  # an extra

    # On a CPU, plain attention is twice as quick as the fused kind in bfloat16.
    return AutoModel.from_pretrained(TEACHER, attn_implementation="eager").eval()


def describe(window: NDArray[np.uint8]) -> NDArray[np.float16]:
    """Return (cells, cells, width) features for a (224, 224, 3) window."""
    x = (torch.tensor(window[None]) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    x = F.interpolate(x.permute(0, 3, 1, 2), size=PATCHES * TEACHER_PATCH_PX, mode="bicubic")
    with torch.inference_mode(), mixed_precision(x.device):
        tokens = _backbone()(x).last_hidden_state[:, 1:].float()
    patches = tokens.unflatten(1, (PATCHES, PATCHES)).permute(0, 3, 1, 2)
    cells: torch.Tensor = F.interpolate(patches, size=WINDOW_CELLS, mode="bilinear")
    return cells[0].permute(1, 2, 0).half().numpy()


def scene_features(scene: LabelledScene, cache_folder: Path) -> NDArray[np.float16]:
    """Return (rows, columns, width) features, one a cell, memory-mapped from the cache."""
    cached = cache_folder / f"{hashlib.sha256(scene.rgb.data).hexdigest()[:16]}.npy"
    if not cached.exists():
        height, width = scene.rgb.shape[:2]
        features = np.zeros((height // CELL_PX, width // CELL_PX, TEACHER_WIDTH), np.float16)
        for row, column in product(_starts(height), _starts(width)):
            top, left = row // CELL_PX, column // CELL_PX
            cells = np.s_[top : top + WINDOW_CELLS, left : left + WINDOW_CELLS]
            if scene.usable[cells].any():
                window = scene.rgb[row : row + WINDOW_PX, column : column + WINDOW_PX]
                features[cells] = describe(window)
        with replacing(cached) as partial:
            np.save(partial, features)
    mapped: NDArray[np.float16] = np.load(cached, mmap_mode="r")
    return mapped


def _starts(size: int) -> NDArray[np.int64]:
    """Spread the fewest windows that cover size pixels evenly, on cell edges."""
    count = -(-size // WINDOW_PX)
    return np.linspace(0, (size - WINDOW_PX) // CELL_PX, count).round().astype(np.int64) * CELL_PX

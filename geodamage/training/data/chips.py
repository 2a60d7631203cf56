"""Pictures of single houses, laid side by side as a town, so that they train like any scene."""

from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from geodamage.classes import PIXEL_M, WINDOW_PX
from geodamage.imagery.raster import Bounds
from geodamage.training.data.grounds import STANDING, states_of

CHIP_PX = 40  # a house and its yard are about 20 m across


def chip_sheet(paths: Sequence[Path]) -> tuple[NDArray[np.uint8], gpd.GeoDataFrame, Bounds]:
    """Return the sheet, a point with a `state` on each house, and the sheet's bounds.

    Ruins are gathered into loose quarters, as they are in a real town.
    """
    rng = np.random.default_rng(0)
    side = max(int(len(paths) ** 0.5), -(-WINDOW_PX // CHIP_PX))
    order = np.resize(rng.permutation(len(paths)), side**2)
    chosen = [paths[int(index)] for index in order]
    states = states_of(pd.Series([path.parent.name for path in chosen]))
    lean_to_ruin = (states != STANDING).to_numpy() + rng.normal(0, 0.45, side**2)
    shaking = ndimage.gaussian_filter(rng.normal(size=(side, side)), 1.5).ravel()
    rows, columns = np.divmod(shaking.argsort()[lean_to_ruin.argsort().argsort()], side)

    sheet = Image.new("RGB", (side * CHIP_PX, side * CHIP_PX))
    for path, row, column in zip(chosen, rows, columns, strict=True):
        with Image.open(path) as chip:
            small = chip.convert("RGB").resize((CHIP_PX, CHIP_PX), Image.Resampling.LANCZOS)
        sheet.paste(small, (column * CHIP_PX, row * CHIP_PX))
    rgb = np.asarray(sheet)
    black, white = np.percentile(rgb[::4, ::4], [0.5, 99.5], axis=(0, 1))
    levelled = ((rgb - black) / np.maximum(white - black, 1) * 240 + 5).clip(0, 255)

    chip_m = CHIP_PX * PIXEL_M
    centres = gpd.points_from_xy((columns + 0.5) * chip_m, (side - rows - 0.5) * chip_m)
    houses = gpd.GeoDataFrame({"state": states}, geometry=centres)
    return levelled.astype(np.uint8), houses, (0, 0, side * chip_m, side * chip_m)

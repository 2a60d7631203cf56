"""Splitting samples by ground, so that no pixel and no block is in two splits."""

import numpy as np
import pandas as pd

from geodamage.classes import WINDOW_M

SPLITS = {"train": 0.7, "validation": 0.15, "test": 0.15}
ZONE_M = 2 * WINDOW_M


def split_by_ground(samples: pd.DataFrame, seed: int) -> pd.Series:
    """Return each sample's split, or nothing where it straddles two and must be dropped.

    Samples have `west` and `north` (of their window), `block_id` and `class`. Square zones are
    dealt out whole, each to the split that most lacks its classes.
    """

    def zone(east: float, south: float) -> pd.Series:
        column, row = (samples.west + east) // ZONE_M, (samples.north - south) // ZONE_M
        return column.astype("str") + " " + row.astype("str")

    home = zone(WINDOW_M / 2 - 0.1, WINDOW_M / 2 - 0.1)
    counts = pd.crosstab(home, samples["class"])
    shares = (counts / counts.sum()).sample(frac=1, random_state=seed)
    wanted = np.array(list(SPLITS.values()))[:, None]
    held, dealt = np.zeros((len(SPLITS), shares.shape[1])), {}
    for name in shares.max(axis=1).sort_values(ascending=False, kind="stable").index:
        own = shares.loc[name].to_numpy()
        best = int(((wanted - held) @ own).argmax())
        held[best] += own
        dealt[name] = list(SPLITS)[best]

    # A zone with no sample of its own is training ground, so that every pixel has one owner.
    edges = (0.1, WINDOW_M - 0.1)
    corners = pd.concat(
        [zone(x, y).map(dealt).fillna("train") for x in edges for y in edges], axis=1
    )
    split = home.map(dealt)
    split = split.where(corners.eq(split, axis=0).all(axis=1))
    main = split.dropna().groupby(samples.block_id).agg(lambda own: own.mode().iloc[0])
    return split.where(split == samples.block_id.map(main))

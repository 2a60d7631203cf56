"""Splitting samples by ground, so that no pixel and no block is in two splits."""

from itertools import product

import numpy as np
import pandas as pd

from geodamage.classes import WINDOW_M

SPLITS = {"train": 0.7, "validation": 0.15, "test": 0.15}
ZONE_M = 2 * WINDOW_M


def split_by_ground(samples: pd.DataFrame, seed: int) -> pd.Series:
    """Return each sample's split, or nothing where it straddles two and must be dropped.

    Samples have `west` and `north` (of their window), `block_id` and `class`. Dropping can leave
    a split with no damage in it, and validation would then favour the mildest model. So the zones
    are laid in several ways, and the one that leaves each split most of each class is taken.
    """

    def fullness(split: pd.Series) -> float:
        counts = samples.groupby("class").size()
        held = [samples[split == name].groupby("class").size() for name in SPLITS]
        shares = pd.DataFrame(held, columns=counts.index).fillna(0) / counts
        return float((np.log(shares + 0.001).T @ list(SPLITS.values())).sum())

    shifts = product(np.arange(0, ZONE_M, WINDOW_M / 2), repeat=2)
    moved = (samples.assign(west=samples.west + x, north=samples.north + y) for x, y in shifts)
    return max((_deal(layout, seed) for layout in moved), key=fullness)


def split_together(
    samples: pd.DataFrame, windows: pd.DataFrame, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split samples and cover windows alike, and return those of each that have a `split`."""
    unbound = windows.assign(block_id=windows.index.astype("str"))  # a window is of no one block
    columns = ["west", "north", "block_id", "class"]
    both = pd.concat([samples[columns], unbound[columns]], ignore_index=True)
    split = (split_by_ground(both, seed) if len(both) else both["class"]).astype("str").array
    return (
        samples.assign(split=split[: len(samples)]).dropna(subset="split"),
        windows.assign(split=split[len(samples) :]).dropna(subset="split"),
    )


def _deal(samples: pd.DataFrame, seed: int) -> pd.Series:
    """Deal out square zones whole, each to the split that most lacks its classes."""

    def zone(east: float, south: float) -> pd.Series:
        column = (samples.west + east) // ZONE_M
        row = (samples.north - south) // ZONE_M
        return column * 1e6 + row  # no two zones on Earth get the same number

    home = zone(WINDOW_M / 2 - 0.1, WINDOW_M / 2 - 0.1)
    counts = samples.groupby([home, "class"]).size().unstack(fill_value=0)
    shares = (counts / counts.sum()).sample(frac=1, random_state=seed)
    wanted = np.array(list(SPLITS.values()))[:, None]
    held = np.zeros((len(SPLITS), shares.shape[1]))
    dealt = {}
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
    # A block stays in the split that holds most of its samples.
    pairs = split.groupby([samples.block_id, split]).size().sort_values(kind="stable")
    return split.where(split == samples.block_id.map(dict(pairs.index.tolist())))

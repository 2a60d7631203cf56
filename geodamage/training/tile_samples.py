"""Choosing and cutting a dataset's samples: tiles that inherit their block's class."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from PIL import Image
from rasterio.features import geometry_mask
from rasterio.transform import from_origin

from geodamage.classes import BACKGROUND, GRADES, NO_BUILDINGS, PIXEL_M, WINDOW_M
from geodamage.errors import InputError
from geodamage.imagery.reader import Imagery, read_pixels

# A tile stands for its block only if it holds this share of it, or this much ground.
FAIR_SHARE = 0.4
FAIR_M2 = 3000


def choose_samples(
    tiles: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, seed: int
) -> gpd.GeoDataFrame:
    """Return graded tiles as samples with a class. Blocks may have a `reference`."""
    block = (
        blocks.assign(area_m2=blocks.area)
        .set_index("block_id")
        .loc[tiles.block_id]
        .set_axis(tiles.index)
    )
    fair = (tiles.area >= np.minimum(FAIR_SHARE * block.area_m2, FAIR_M2)) & (
        tiles.seen_m2 > 0.8 * tiles.ground_m2
    )
    built = block.reference.isin(GRADES) & (tiles.weight > 0)
    # Where the analyst said there is damage, the model's word that nothing is there is not taken.
    empty = (
        (tiles.building_m2 < 0.002 * tiles.ground_m2)
        & (tiles.footprint_m2 == 0)
        & ~block.reference.isin(GRADES[1:])
    )
    said_empty = block.reference == NO_BUILDINGS
    samples = tiles[["block_id", "building_share", "geometry"]].assign(
        west=tiles.window_west,
        north=tiles.window_north,
        labelled_by=np.where(built | said_empty, "labels", "model"),
        **{"class": block.reference.where(built & ~empty, BACKGROUND)},
    )
    samples.loc[empty & ~said_empty, "labelled_by"] = "model"
    samples = samples[fair & (built | empty | said_empty)].sample(frac=1, random_state=seed)

    # Empty ground is plentiful, and gets no more samples than the average grade.
    by_model = samples.labelled_by == "model"
    return samples[~by_model | (by_model.cumsum() <= (~by_model).sum() / len(GRADES))]


def no_samples(crs: str) -> gpd.GeoDataFrame:
    """Return the samples of a dataset that grades no block."""
    texts = {name: pd.array([], "str") for name in ("block_id", "labelled_by", "class")}
    numbers = {name: np.zeros(0) for name in ("building_share", "west", "north")}
    return gpd.GeoDataFrame(texts | numbers, geometry=[], crs=crs)


def filed(samples: gpd.GeoDataFrame, balance: bool) -> gpd.GeoDataFrame:
    """Give each sample that has a split its `file`. To balance, drop some of the larger classes."""
    if balance:
        train = samples[samples.split == "train"].groupby("class")
        samples = samples.drop(train.cumcount().loc[lambda rank: rank >= train.size().min()].index)
    samples = samples.sort_values(["north", "west", "block_id"], ignore_index=True)
    numbers = pd.Series(samples.index).map("{:06}".format).astype("str")
    return samples.assign(file=samples.split + "/" + samples["class"] + "/" + numbers + ".png")


def cut_sample(imagery: Imagery, west: float, north: float, tile: object) -> Image.Image:
    """Return the whole window, with the tile's mask as its alpha channel."""
    pixels = read_pixels(imagery, (west, north - WINDOW_M, west + WINDOW_M, north))
    if pixels.unreadable.any():
        raise InputError("This part of the imagery cannot be read. Copy the files again.")
    inside = geometry_mask(
        [tile], pixels.valid.shape, from_origin(west, north, PIXEL_M, PIXEL_M), invert=True
    )
    return Image.fromarray(np.dstack([pixels.rgb, (inside & pixels.valid) * np.uint8(255)]))


def write_samples(
    samples: gpd.GeoDataFrame, imagery: Imagery, folder: Path, advance: Callable[[int, int], None]
) -> gpd.GeoDataFrame:
    """Return the samples written. A window that reaches an unreadable part is left out."""
    written = []
    for done, sample in enumerate(samples.itertuples(), 1):
        with suppress(InputError):
            image = cut_sample(imagery, sample.west, sample.north, sample.geometry)
            (folder / sample.file).parent.mkdir(parents=True, exist_ok=True)
            image.save(folder / sample.file, compress_level=1)
            written.append(sample.Index)
        advance(done, len(samples))
    return samples.loc[written]

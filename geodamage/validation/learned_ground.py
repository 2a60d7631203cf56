"""The ground whose labels a model has learned from, which no reference may then score."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import shapely

from geodamage.models.card import Card
from geodamage.vectors.crs import boxes_around, in_degrees

DEGREES = "EPSG:4326"
DECIMALS = 6  # about 0.1 m
MARGIN_M = 1  # a neighbour that shares only a border, drawn a little apart, was not learned from
# Either of a block is enough to have been.
LEAST_SHARE = 0.1
LEAST_M2 = 400


def with_learned_ground(card: Card, blocks: gpd.GeoDataFrame) -> Card:
    """Return the card with these blocks, or parts of blocks, added to what it has learned from."""
    outlines = in_degrees(blocks.geometry.make_valid()).make_valid()
    earlier = shapely.from_wkt(card.learned_ground)
    ground = shapely.union_all([earlier, *outlines], grid_size=10**-DECIMALS)
    return replace(
        card,
        learned_blocks=sorted({*card.learned_blocks, *blocks.block_id.dropna()}),
        learned_ground=shapely.to_wkt(ground.simplify(10**-DECIMALS), DECIMALS),
    )


def with_learned_blocks(card: Card, blocks: gpd.GeoDataFrame) -> Card:
    """Return the card with the ids of the blocks on its learned ground, however they were cut."""
    if card.learned_ground is None:
        return card
    extent = boxes_around(blocks.envelope, DEGREES, (-180, -90, 180, 90))
    near = shapely.make_valid(shapely.from_wkt(card.learned_ground)) & extent
    ground = gpd.GeoSeries([near], crs=DEGREES).to_crs(blocks.crs).buffer(-MARGIN_M).iloc[0]
    shared_m2 = blocks.intersection(ground).area
    learned = blocks.block_id[shared_m2 > np.minimum(LEAST_SHARE * blocks.area, LEAST_M2)]
    return replace(card, learned_blocks=sorted({*card.learned_blocks, *learned}))

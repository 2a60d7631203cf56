"""The user's footprints, each with the state of the ground under it."""

from collections.abc import Iterable

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.assess.blocks import unit_of
from geodamage.cover.store import FOOTPRINT_EVIDENCE, EncodedChunk
from geodamage.geometry import multipolygons
from geodamage.layers.vectors import apart_from

COLLAPSED, STANDING, NOT_SEEN = "collapsed", "standing", "not_assessed"
COLUMNS = ["block_id", "state", "rubble_share"]


def grade_buildings(
    footprints: gpd.GeoDataFrame, chunks: Iterable[EncodedChunk], blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Return the footprints that lie in a block.

    One is standing only where a roof was seen: bare ground or trees over it say nothing.
    """
    sums = np.zeros((len(footprints), len(FOOTPRINT_EVIDENCE)))
    for chunk in chunks:
        sums[chunk.footprint_ids] += chunk.footprint_evidence
    shares = pd.DataFrame(sums, columns=FOOTPRINT_EVIDENCE).div(footprints.area.to_numpy(), axis=0)
    built = shares.standing_m2 + shares.rubble_m2
    rubble = (shares.rubble_m2 / built).where((shares.seen_m2 >= 0.5) & (built >= 0.15))
    shapes = multipolygons(footprints.geometry.to_numpy())
    block = unit_of(shapes, blocks.geometry.to_numpy())
    buildings = apart_from(footprints, COLUMNS).assign(
        block_id=blocks.block_id.array[block],
        state=np.select([rubble >= 0.4, rubble >= 0], [COLLAPSED, STANDING], NOT_SEEN),
        rubble_share=rubble.round(3),
        geometry=gpd.GeoSeries(shapes, crs=footprints.crs),
    )
    return buildings[block >= 0].reset_index(drop=True)

"""Ground that a model never saw, cut into blocks and encoded exactly as `map` would."""

from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import shapely

from geodamage.assess.blocks import named_blocks, unit_of
from geodamage.classes import WINDOW_PX
from geodamage.cover.encoding import encode_chunk
from geodamage.cover.layout import Layout
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import chunks
from geodamage.imagery.reader import read_pixels
from geodamage.imagery.scenes import open_imagery
from geodamage.models.encoder import Encoder
from geodamage.training.data.grounds import (
    DAMAGED,
    FALLEN,
    STANDING,
    Ground,
    read_buildings,
    scene_paths,
    strip,
)
from geodamage.training.data.scenes import REACHES

BLOCK_M = 48  # a small street block, and out of step with the windows
FEWEST_BUILDINGS = 3  # for a block to have a reference class
MOST_SCENES = 16


@dataclass(frozen=True)
class LeftOut:
    """Its blocks have a true `rate` where one is known, and its footprints their `truth`."""

    ground: Ground
    layout: Layout
    chunks: list[EncodedChunk]

    @property
    def is_counted(self) -> bool:
        """Say whether both fallen and standing buildings are known."""
        footprints = self.layout.footprints
        return footprints is not None and {FALLEN, STANDING} <= set(footprints.truth)


def encode_ground(ground: Ground, encode: Encoder) -> LeftOut:
    """Map the first scenes of a ground."""
    imagery = open_imagery(scene_paths(ground)[:MOST_SCENES])
    area = gpd.GeoSeries([strip(ground, imagery)], crs=imagery.crs)
    blocks = named_blocks(gpd.GeoDataFrame(geometry=_squares(area.iloc[0]), crs=imagery.crs))
    buildings = read_buildings(ground, area).rename(columns={"state": "truth"})
    buildings.geometry = buildings.buffer(REACHES[ground.survey][0])
    block = unit_of(buildings.geometry.to_numpy(), blocks.geometry.to_numpy())

    hit = buildings.truth.isin([FALLEN, DAMAGED]).groupby(block)
    all_known = (buildings.truth == STANDING).any()  # else only the damaged ones are listed
    blocks["rate"] = hit.mean()[all_known & (hit.size() >= FEWEST_BUILDINGS)]
    footprints = buildings[block >= 0].reset_index(drop=True)
    if ground.survey == "intact":
        blocks["rate"], footprints = 0.0, None
    if all_known:  # the rest is field, forest, or the gaps in stitched ground
        blocks = blocks.iloc[np.unique(block[block >= 0])].reset_index(drop=True)

    layout = Layout(blocks, blocks.union_all(), imagery.outline, footprints=footprints)
    work = chunks(layout, WINDOW_PX)
    encoded = [encode_chunk(chunk, read_pixels(imagery, chunk.bounds), encode) for chunk in work]
    return LeftOut(ground, layout, encoded)


def _squares(area: shapely.Geometry) -> list[shapely.Geometry]:
    """Return the squares of a grid that lie wholly in an area."""
    found: list[shapely.Geometry] = []
    for part in shapely.get_parts(area):
        west, south, east, north = part.bounds
        x, y = np.mgrid[west:east:BLOCK_M, south:north:BLOCK_M].reshape(2, -1) + 1
        squares = shapely.box(x, y, x + BLOCK_M, y + BLOCK_M)
        found += list(squares[shapely.contains(part, squares)])
    return found

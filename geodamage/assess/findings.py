"""What one chunk's cover map shows. It needs no more of the others than a margin."""

from typing import NamedTuple

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.assess.access import heaps_on
from geodamage.assess.buildings import measure_footprints
from geodamage.assess.earlier import compare_with_earlier, with_lost_roofs
from geodamage.assess.sites import rubble_pieces
from geodamage.assess.tiles import measure_tiles
from geodamage.assess.unseen import unseen_pieces
from geodamage.cover.cover_map import read_cover
from geodamage.cover.layout import Layout
from geodamage.cover.store import EncodedChunk
from geodamage.geometry import packed
from geodamage.models.card import Calibration

NO_FOOTPRINTS = gpd.GeoSeries()


class Findings(NamedTuple):
    """A chunk's part of each layer. Pieces that cross its border are still to be joined."""

    square: shapely.Geometry  # the ground that it speaks for
    tiles: pd.DataFrame  # without their outlines and vectors, which are large, and stored already
    under_footprints: pd.DataFrame
    rubble: pd.DataFrame  # of its pieces, without their outlines
    rubble_outlines: bytes  # packed, as the workers need the memory meanwhile
    heaps: bytes
    unseen: pd.DataFrame


def measure_chunk(chunk: EncodedChunk, layout: Layout, calibration: Calibration) -> Findings:
    """Read a chunk that has its margin. Nothing that is returned holds on to it."""
    cover = read_cover(chunk.cover, calibration)
    earlier = compare_with_earlier(cover, chunk.before, calibration)
    outlines = NO_FOOTPRINTS if layout.footprints is None else layout.footprints.geometry
    footprints = measure_footprints(outlines, chunk, with_lost_roofs(cover, earlier))
    rubble = rubble_pieces(chunk, cover, earlier, footprints.numbers, calibration)
    return Findings(
        square=chunk.own_square,
        tiles=measure_tiles(chunk, cover, earlier, footprints.cells),
        under_footprints=footprints.under,
        rubble=rubble.drop(columns="geometry"),
        rubble_outlines=packed(rubble.geometry.to_numpy()),
        heaps=packed(heaps_on(layout.street_tree, chunk, cover)),
        unseen=unseen_pieces(chunk, cover, layout.image),
    )

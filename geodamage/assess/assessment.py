"""From cover maps to a damage map's layers: the one path of mapping, refitting and calibration.

`assess` is `measure`, which reads the cover maps, and then `grade`, which needs only the head.
Nothing here reads or writes a file.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.assess.access import heaps_on
from geodamage.assess.buildings import grade_buildings, measure_footprints
from geodamage.assess.earlier import compare_with_earlier, with_lost_roofs
from geodamage.assess.settings import Settings
from geodamage.assess.sites import find_sites, rubble_pieces
from geodamage.assess.street_ground import without_buildings
from geodamage.assess.tiles import WINDOW, grade_tiles, measure_tiles, with_damaged_area
from geodamage.assess.unseen import find_unseen, unseen_pieces
from geodamage.assess.vote import count_on_blocks, vote
from geodamage.cover.cover_map import read_cover
from geodamage.cover.layout import Layout
from geodamage.cover.store import EncodedChunk
from geodamage.cover.windows import own_square
from geodamage.models.card import CoverCalibration
from geodamage.models.folder import Model, cover_of
from geodamage.models.head import Floats


@dataclass(frozen=True)
class Measurements:
    """What the cover maps show, before any tile or block has a class."""

    blocks: gpd.GeoDataFrame
    counts: pd.DataFrame  # of the sites and buildings on each block
    tiles: gpd.GeoDataFrame
    vectors: Floats  # one a tile
    collapses: gpd.GeoDataFrame
    buildings: gpd.GeoDataFrame | None
    unseen: gpd.GeoDataFrame | None  # None for a map whose chunks kept no cover map
    heaps: gpd.GeoDataFrame  # the thick rubble that lies on streets

    def of_blocks(self, block_ids: Collection[str]) -> "Measurements":
        """Return as much as it takes to grade these blocks: every tile of their windows."""
        windows = pd.MultiIndex.from_frame(self.tiles[WINDOW])
        needed = windows.isin(windows[self.tiles.block_id.isin(block_ids)])
        wanted = self.blocks.block_id.isin(block_ids)
        return replace(
            self,
            blocks=self.blocks[wanted],
            counts=self.counts[wanted],
            tiles=self.tiles[needed],
            vectors=self.vectors[needed],
        )


@dataclass(frozen=True)
class Assessment:
    """The layers of a damage map that come from the image."""

    blocks: gpd.GeoDataFrame
    tiles: gpd.GeoDataFrame
    collapses: gpd.GeoDataFrame
    buildings: gpd.GeoDataFrame | None
    unseen: gpd.GeoDataFrame | None  # None for a map whose chunks kept no cover map
    heaps: gpd.GeoDataFrame


def assess(
    chunks: Iterable[EncodedChunk], layout: Layout, model: Model, settings: Settings
) -> Assessment:
    """Grade a layout from its encoded chunks. Of the model, only the card and head are used."""
    return grade(measure(chunks, layout, cover_of(model)), model, settings)


def measure(
    chunks: Iterable[EncodedChunk], layout: Layout, calibration: CoverCalibration
) -> Measurements:
    """Read the cover maps. Each is let go before the next, so chunks can come from a generator."""
    blocks, footprints = layout.blocks, layout.footprints
    outlines = gpd.GeoSeries() if footprints is None else footprints.geometry
    tables, vectors, under, rubble, heaps, hidden, squares = [], [], [], [], [], [], []
    streets = shapely.STRtree(layout.streets)
    for chunk in chunks:
        cover = read_cover(chunk.cover, calibration)
        earlier = compare_with_earlier(cover, chunk.before, calibration)
        laid = measure_footprints(outlines, chunk, with_lost_roofs(cover, earlier))
        under.append(laid.under)
        rubble.append(rubble_pieces(chunk, cover, calibration, earlier))
        heaps.append(heaps_on(streets, chunk, cover))
        hidden.append(unseen_pieces(chunk, cover, layout.image, calibration))
        squares.append(own_square(chunk.cover.west, chunk.cover.north, chunk.stride))
        if len(chunk.tiles.vectors):
            tables.append(measure_tiles(chunk, cover, earlier, laid.cells, calibration))
            vectors.append(chunk.tiles.vectors)

    tiles = gpd.GeoDataFrame(pd.concat(tables, ignore_index=True), crs=blocks.crs)
    tiles = with_damaged_area(tiles, calibration.rubble_scale)
    sites = find_sites(pd.concat(rubble), layout, calibration)
    buildings = None
    if footprints is not None:
        buildings = grade_buildings(footprints, pd.concat(under), blocks, calibration)
    return Measurements(
        blocks=blocks,
        counts=count_on_blocks(blocks, sites, buildings, without_buildings(layout, tiles)),
        tiles=tiles,
        vectors=np.concatenate(vectors, dtype=np.float32),
        collapses=sites,
        buildings=buildings,
        unseen=find_unseen(pd.concat(hidden), shapely.union_all(squares), layout),
        heaps=gpd.GeoDataFrame(geometry=np.concatenate(heaps), crs=blocks.crs),
    )


def grade(measured: Measurements, model: Model, settings: Settings) -> Assessment:
    """Class each tile with the model's head, and let the tiles vote on their blocks."""
    tiles = grade_tiles(measured.tiles, measured.vectors, model, settings)
    blocks = vote(measured.blocks, measured.counts, tiles, model.card, settings)
    return Assessment(
        blocks, tiles, measured.collapses, measured.buildings, measured.unseen, measured.heaps
    )

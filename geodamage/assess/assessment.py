"""From cover maps to a damage map's layers: the one path of mapping, refitting and calibration.

`assess` is `measure`, which reads the cover maps, and then `grade`, which needs only the head.
Nothing here reads or writes a file.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.assess.buildings import grade_buildings
from geodamage.assess.findings import Findings, measure_chunk
from geodamage.assess.rates import damage_rates
from geodamage.assess.settings import Settings
from geodamage.assess.sites import find_sites
from geodamage.assess.street_ground import without_buildings
from geodamage.assess.tiles import WINDOW, grade_tiles
from geodamage.assess.unseen import find_unseen
from geodamage.assess.vote import count_on_blocks, vote
from geodamage.cover.layout import Layout
from geodamage.cover.store import BareTiles, EncodedChunk
from geodamage.geometry import unpacked
from geodamage.models.card import Calibration
from geodamage.models.folder import Model, cover_of


@dataclass(frozen=True)
class Measurements:
    """What the cover maps show, before any tile or block has a class."""

    blocks: gpd.GeoDataFrame
    counts: pd.DataFrame  # of the sites and buildings on each block
    tiles: gpd.GeoDataFrame
    vectors: NDArray[np.float16]  # one a tile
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
    """Grade a layout from chunks that have their margins. Only the card and head are used."""
    return grade(measure(chunks, layout, cover_of(model)), model, settings)


def measure(
    chunks: Iterable[EncodedChunk], layout: Layout, calibration: Calibration
) -> Measurements:
    """Read chunks that have their margins. None is held, so they can come from a generator."""
    findings, bare = [], []
    for chunk in chunks:
        findings.append(measure_chunk(chunk, layout, calibration))
        bare.append(BareTiles(chunk.tiles.outlines, chunk.tiles.vectors))
    return join_findings(findings, bare, layout)


def join_findings(
    findings: Sequence[Findings],
    bare: Iterable[BareTiles],
    layout: Layout,
) -> Measurements:
    """Make whole layers of what each chunk shows. `bare` has the same chunks' tiles, in order."""
    blocks = layout.blocks
    sites = find_sites(_rubble(findings), layout)
    outlines, vectors = _joined(bare)  # into the memory that the sites' overlays have freed
    table = pd.concat([found.tiles for found in findings if len(found.tiles)], ignore_index=True)
    tiles = gpd.GeoDataFrame(table, geometry=outlines, crs=blocks.crs)
    buildings = None
    if layout.footprints is not None:
        under = pd.concat(found.under_footprints for found in findings)
        buildings = grade_buildings(layout.footprints, under, blocks)
    ground = shapely.union_all([found.square for found in findings])
    heaps = unpacked(found.heaps for found in findings)
    return Measurements(
        blocks=blocks,
        counts=count_on_blocks(blocks, sites, buildings, without_buildings(layout, tiles)),
        tiles=tiles,
        vectors=vectors,
        collapses=sites,
        buildings=buildings,
        unseen=find_unseen(pd.concat(found.unseen for found in findings), ground, layout),
        heaps=gpd.GeoDataFrame(geometry=heaps, crs=blocks.crs),
    )


def _rubble(findings: Sequence[Findings]) -> pd.DataFrame:
    pieces = pd.concat(found.rubble for found in findings)
    return pieces.assign(geometry=unpacked(found.rubble_outlines for found in findings))


def _joined(bare: Iterable[BareTiles]) -> BareTiles:
    outlines, vectors = zip(*(tiles for tiles in bare if len(tiles.outlines)), strict=True)
    return BareTiles(np.concatenate(outlines), np.concatenate(vectors))


def grade(measured: Measurements, model: Model, settings: Settings) -> Assessment:
    """Class each tile, and let the tiles vote on their blocks."""
    rates = damage_rates(measured.blocks, measured.counts, measured.tiles)
    tiles = grade_tiles(measured.tiles, measured.vectors, rates.of_tiles, model, settings)
    blocks = vote(measured.blocks, measured.counts, tiles, rates.of_blocks, model, settings)
    return Assessment(
        blocks, tiles, measured.collapses, measured.buildings, measured.unseen, measured.heaps
    )

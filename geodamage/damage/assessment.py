"""From cover maps to a damage map's layers: the one path of mapping, refitting and calibration.

`assess` is `measure`, which reads the cover maps, and then `grade`, which needs only the head.
Nothing here reads or writes a file.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.damage.buildings import grade_buildings, measure_footprints
from geodamage.damage.damage_map import Settings
from geodamage.damage.lost_roofs import compare_with_earlier, with_lost_roofs
from geodamage.damage.roads import heaps_on
from geodamage.damage.sites import find_sites, rubble_pieces
from geodamage.damage.street_ground import without_buildings
from geodamage.damage.tiles import WINDOW, damage_rates, grade_tiles, measure_tiles
from geodamage.damage.unseen import find_unseen, unseen_pieces
from geodamage.damage.vote import count_on_blocks, vote
from geodamage.geometry import packed, unpacked
from geodamage.inference.cover_map import read_cover
from geodamage.inference.layout import Layout
from geodamage.inference.store import BareTiles, EncodedChunk
from geodamage.models.card import Calibration
from geodamage.models.folder import Model, cover_of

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
    findings = []
    bare = []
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

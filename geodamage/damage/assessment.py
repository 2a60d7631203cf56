"""From a cover raster to a map's layers: the one path of mapping, refitting and calibration.

`measure` reads the raster, a partition at a time. `map` has the workers take its first step, for
a batch of partitions each. `grade` then needs only the model's head.
"""

import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_M, WINDOW_CELLS, WINDOW_M
from geodamage.damage.buildings import grade_buildings, measure_footprints
from geodamage.damage.calibration import Cover, calibrate
from geodamage.damage.damage_map import NO_VALUE, CoverSquare, Settings
from geodamage.damage.lost_roofs import compare_with_earlier, with_lost_roofs
from geodamage.damage.partitions import Partition, Pieces, partitions
from geodamage.damage.sites import find_sites, heaps_on, rubble_pieces
from geodamage.damage.street_ground import without_buildings
from geodamage.damage.tiles import WINDOW, damage_rates, grade_tiles, measure_tiles, rubble_shares
from geodamage.damage.unseen import find_unseen, unseen_pieces
from geodamage.damage.vote import count_on_blocks, vote
from geodamage.grid import cell_means, whole_windows
from geodamage.inference.store import Inference
from geodamage.models.card import Calibration
from geodamage.models.folder import Model
from geodamage.vectors.layout import Layout

NO_FOOTPRINTS = gpd.GeoSeries()
THUMBNAIL_CELLS = 4  # along each side of a thumbnail's pixel, which is then 16 m


class Findings(NamedTuple):
    """Some partitions' part of each layer. Pieces that cross a border are still to be joined."""

    cover: list[CoverSquare]
    thumbnails: Pieces
    tiles: Pieces
    vectors: list[bytes]  # compressed, as those of empty ground are all alike
    under_footprints: pd.DataFrame
    rubble: Pieces
    heaps: Pieces
    unseen: Pieces


@dataclass(frozen=True)
class Measurements:
    """What the cover raster shows, before any tile or block has a class."""

    blocks: gpd.GeoDataFrame
    counts: pd.DataFrame  # of the sites and buildings on each block
    tiles: gpd.GeoDataFrame
    vectors: NDArray[np.float16]  # one a tile
    collapses: gpd.GeoDataFrame
    buildings: gpd.GeoDataFrame | None
    unseen: gpd.GeoDataFrame
    heaps: gpd.GeoDataFrame  # the thick rubble that lies on streets
    cover: Sequence[CoverSquare] = ()
    thumbnails: gpd.GeoDataFrame | None = None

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
    unseen: gpd.GeoDataFrame
    heaps: gpd.GeoDataFrame
    cover: Sequence[CoverSquare]


def measure(inference: Inference, layout: Layout, calibration: Calibration) -> Measurements:
    """Find the sites, the state of each footprint, the unseen ground and the cover in each tile."""
    findings = measure_partitions(partitions(inference, layout), layout, calibration)
    return join_findings([findings], layout)


def grade(measured: Measurements, model: Model, settings: Settings) -> Assessment:
    """Class each tile, and let the tiles vote on their blocks."""
    rates = damage_rates(measured.blocks, measured.counts, measured.tiles)
    of_tiles = rates.of_tiles if settings.rules == "default" else rubble_shares(measured.tiles)
    tiles = grade_tiles(measured.tiles, measured.vectors, of_tiles, model, settings)
    blocks = vote(measured.blocks, measured.counts, tiles, rates.of_blocks, model, settings)
    return Assessment(
        blocks=blocks,
        tiles=tiles,
        collapses=measured.collapses,
        buildings=measured.buildings,
        unseen=measured.unseen,
        heaps=measured.heaps,
        cover=measured.cover,
    )


def measure_partitions(
    parts: Iterable[Partition], layout: Layout, calibration: Calibration
) -> Findings:
    """Read some partitions, of which only a few are ever in memory."""
    return _appended([_measure_partition(part, layout, calibration) for part in parts])


def _measure_partition(part: Partition, layout: Layout, calibration: Calibration) -> Findings:
    """Read one partition. Nothing that is returned holds on to it."""
    cover = calibrate(part.cover, calibration)
    earlier = compare_with_earlier(cover, part.before, calibration)
    with_lost = with_lost_roofs(cover, earlier)
    outlines = NO_FOOTPRINTS if layout.footprints is None else layout.footprints.geometry
    footprints = measure_footprints(outlines, part, with_lost)
    return Findings(
        cover=[_cover_square(part, with_lost)],
        thumbnails=Pieces.of(_thumbnails(part)),
        tiles=Pieces.of(measure_tiles(part, cover, earlier, footprints.cells)),
        vectors=[zlib.compress(part.tiles.vectors.astype(np.float16).tobytes(), level=1)],
        under_footprints=footprints.under,
        rubble=Pieces.of(rubble_pieces(part, cover, earlier, footprints.numbers, calibration)),
        heaps=Pieces.of(pd.DataFrame({"geometry": heaps_on(layout.street_tree, part, cover)})),
        unseen=Pieces.of(unseen_pieces(part, cover, layout.image)),
    )


def _appended(findings: Sequence[Findings]) -> Findings:
    return Findings(
        cover=[square for found in findings for square in found.cover],
        thumbnails=Pieces.appended([found.thumbnails for found in findings]),
        tiles=Pieces.appended([found.tiles for found in findings]),
        vectors=[pack for found in findings for pack in found.vectors],
        under_footprints=pd.concat(found.under_footprints for found in findings),
        rubble=Pieces.appended([found.rubble for found in findings]),
        heaps=Pieces.appended([found.heaps for found in findings]),
        unseen=Pieces.appended([found.unseen for found in findings]),
    )


def join_findings(findings: Sequence[Findings], layout: Layout) -> Measurements:
    """Make whole layers of what all the partitions show, given in their order."""
    found = _appended(findings)
    blocks = layout.blocks
    sites = find_sites(found.rubble.layer(), layout)
    tiles = found.tiles.layer(blocks.crs)
    vectors = np.frombuffer(b"".join(map(zlib.decompress, found.vectors)), np.float16)
    buildings = None
    if layout.footprints is not None:
        buildings = grade_buildings(layout.footprints, found.under_footprints, blocks)
    ground = shapely.union_all([shapely.box(*square.bounds) for square in found.cover])
    thumbnails = found.thumbnails.layer(blocks.crs)
    shapely.prepare(layout.area)
    on_the_map = shapely.intersects(layout.area, thumbnails.geometry.to_numpy())
    return Measurements(
        blocks=blocks,
        counts=count_on_blocks(blocks, sites, buildings, without_buildings(layout, tiles)),
        tiles=tiles,
        vectors=vectors.reshape(len(tiles), -1),
        collapses=sites,
        buildings=buildings,
        unseen=find_unseen(found.unseen.layer(), ground, layout),
        heaps=found.heaps.layer(blocks.crs),
        cover=found.cover,
        thumbnails=thumbnails[on_the_map].reset_index(drop=True),
    )


def _cover_square(part: Partition, cover: Cover) -> CoverSquare:
    shares = np.stack([cover.standing, cover.rubble, 1 - cover.seen]).clip(0, 1)
    percentages = np.where(part.cover.encoded, (100 * shares).round(), NO_VALUE)
    own = percentages[:, part.own_span, part.own_span].astype(np.uint8)
    return CoverSquare(part.own_square.bounds, zlib.compress(own.tobytes(), level=1))


def _thumbnails(part: Partition) -> pd.DataFrame:
    """Return the image's mean tones in each window, by which a label is tied to what was seen."""
    grid = part.cover
    starts = [start for start in whole_windows(grid.west, grid.north, grid.size) if part.own[start]]
    windows = (grid.tone[top:, left:][:WINDOW_CELLS, :WINDOW_CELLS] for top, left in starts)
    tones = [cell_means(one, THUMBNAIL_CELLS).round().astype(np.uint8).tobytes() for one in windows]
    rows, columns = np.transpose(starts)
    west = grid.west + columns * CELL_M
    north = grid.north - rows * CELL_M
    squares = shapely.box(west, north - WINDOW_M, west + WINDOW_M, north)
    return pd.DataFrame({"tones": tones, "geometry": squares})

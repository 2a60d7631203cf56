"""Partitions: the pieces in which a map is assessed. Each needs only a margin of its neighbours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_M, WINDOW_CELLS
from geodamage.geometry import packed, unpacked
from geodamage.inference.cover_raster import CoverMap
from geodamage.inference.encoding import Tiles
from geodamage.inference.store import CoverIndex, CoverStore, Inference, read_inference
from geodamage.inference.windows import Corner, own_cells, plot_shares
from geodamage.models.card import Calibration
from geodamage.models.head import Floats
from geodamage.vectors.layout import MARGIN_CELLS, Layout

# An earlier image is fitted to the ground around each window, and so reaches further.
MARGIN_CELLS_WITH_EARLIER = 3 * WINDOW_CELLS

T = TypeVar("T")


@dataclass(frozen=True)
class Partition:
    """A chunk of the cover raster with a margin around it, and the chunk's tiles."""

    stride: int
    margin: int  # cells on each side
    cover: CoverMap
    before: CoverMap | None  # of an image from before the earthquake
    plots: Floats  # the share of each cell that is not street
    tiles: Tiles  # with their windows counted from the margin's corner

    @cached_property
    def own(self) -> NDArray[np.bool_]:
        """The cells that it speaks for. No other partition does."""
        return np.pad(own_cells(self.stride), self.margin)

    @property
    def own_span(self) -> slice:
        """Their rows, which are also their columns."""
        own = np.flatnonzero(self.own.any(0))
        return slice(own[0], own[-1] + 1)

    @property
    def own_square(self) -> shapely.Geometry:
        """Their outline."""
        near = self.own_span.start * CELL_M
        far = self.own_span.stop * CELL_M
        west = self.cover.west
        north = self.cover.north
        return shapely.box(west + near, north - far, west + far, north - near)


def partitions(inference: Inference, layout: Layout) -> Iterator[Partition]:
    """Yield a map's partitions one at a time, so that only a few are ever in memory."""
    margin = MARGIN_CELLS_WITH_EARLIER if inference.before else MARGIN_CELLS
    for corner in inference.corners:
        cover = inference.cover.read(corner, margin)
        streets = layout.streets[layout.street_tree.query(shapely.box(*cover.bounds))]
        tiles = inference.tiles(corner)
        yield Partition(
            stride=inference.cover.stride,
            margin=margin,
            cover=cover,
            before=inference.before.read(corner, margin) if inference.before else None,
            plots=plot_shares(streets, cover.west, cover.north, cover.size),
            tiles=replace(tiles, windows=tiles.windows + margin),
        )


class Pieces(NamedTuple):
    """Rows of a layer with their shapes packed, which then travel quickly and take little room."""

    table: pd.DataFrame
    shapes: list[bytes]

    @classmethod
    def of(cls, layer: pd.DataFrame) -> "Pieces":
        """Pack a table that has a column `geometry`."""
        return cls(layer.drop(columns="geometry"), [packed(layer.geometry.to_numpy())])

    @classmethod
    def appended(cls, many: Sequence["Pieces"]) -> "Pieces":
        """Put rows one after another."""
        table = pd.concat([pieces.table for pieces in many], ignore_index=True)
        return cls(table, [pack for pieces in many for pack in pieces.shapes])

    def layer(self, crs: object = None) -> gpd.GeoDataFrame:
        """Unpack them."""
        return gpd.GeoDataFrame(self.table, geometry=unpacked(self.shapes), crs=crs)


Reader = Callable[[Iterator[Partition], Layout, Calibration], T]


@dataclass(frozen=True)
class Batch:
    """Some neighbouring partitions, with all that a worker needs to read them."""

    index: CoverIndex
    load: Callable[[str], bytes]
    has_earlier: bool
    image: shapely.Geometry  # these three are its part of the layout. Reading needs no block
    streets: bytes
    footprints: Pieces | None

    def read(self, reader: Reader[T], calibration: Calibration) -> T:
        """Return what a function makes of the partitions."""
        features = bool(calibration.learned)
        inference = read_inference(self.index, self.load, self.has_earlier, features)
        footprints = self.footprints.layer() if self.footprints else None
        streets = unpacked([self.streets])
        layout = Layout(gpd.GeoDataFrame(), self.image, self.image, streets, footprints)
        return reader(partitions(inference, layout), layout, calibration)


def batch_of(
    corners: Sequence[Corner], index: CoverIndex, store: CoverStore, layout: Layout, local: bool
) -> Batch:
    """Cut some partitions out of a map. Unless the worker is local, their files go with them."""
    own = index.of_chunks(corners)
    load = store.load if local else {path: store.load(path) for path in own.files}.__getitem__
    ground = ground_read(corners, index.stride)
    streets = layout.streets[np.sort(layout.street_tree.query(ground, "intersects"))]
    footprints = None
    if layout.footprints is not None:
        near = layout.footprints.sindex.query(ground, "intersects", sort=True)
        footprints = Pieces.of(layout.footprints.geometry.iloc[near].to_frame("geometry"))
    return Batch(own, load, bool(index.before), layout.image & ground, packed(streets), footprints)


def ground_read(corners: Sequence[Corner], stride: int) -> shapely.Geometry:
    """Return the ground that some partitions hold, with the widest margin."""
    margin_m = MARGIN_CELLS_WITH_EARLIER * CELL_M
    far_m = len(own_cells(stride)) * CELL_M + margin_m
    west, north = np.transpose(corners)
    squares = shapely.box(west - margin_m, north - far_m, west + far_m, north + margin_m)
    return shapely.union_all(squares)

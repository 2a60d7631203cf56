"""The layout of a map: the shapes that it is about, whatever any image shows there."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely

from geodamage.classes import CELL_M, WINDOW_CELLS
from geodamage.geometry import Shapes
from geodamage.vectors.geoparquet import read_geoparquet

MARGIN_CELLS = WINDOW_CELLS  # more than the calibration reaches


@dataclass(frozen=True)
class Layout:
    """Everything is in the CRS of the blocks."""

    blocks: gpd.GeoDataFrame  # with `block_id`
    area: shapely.Geometry  # the mapped ground: the blocks, and any gaps that are searched too
    image: shapely.Geometry  # the imagery's outline
    streets: Shapes = field(default_factory=lambda: np.array([], object))  # centre lines
    footprints: gpd.GeoDataFrame | None = None
    street_names: gpd.GeoSeries = field(default_factory=gpd.GeoSeries)  # named roads, by name

    @cached_property
    def with_context(self) -> shapely.Geometry:
        """The mapped ground and its margin."""
        return with_context(self.area)

    @cached_property
    def looked_at(self) -> shapely.Geometry:
        """The part of that which the imagery covers."""
        return self.with_context & self.image

    @cached_property
    def street_tree(self) -> shapely.STRtree:
        """The spatial index of the streets."""
        return shapely.STRtree(self.streets)


def with_context(area: shapely.Geometry) -> shapely.Geometry:
    """Add a margin to some ground, so that no class depends on what else is mapped."""
    return shapely.buffer(area, MARGIN_CELLS * CELL_M, quad_segs=2)


def save_layout(layout: Layout, folder: Path) -> None:
    """Write a layout as GeoParquet files, which keep every coordinate and column exactly."""
    crs = layout.blocks.crs
    tables = {
        "blocks": layout.blocks,
        "extent": gpd.GeoDataFrame(geometry=[layout.area, layout.image], crs=crs),
        "streets": gpd.GeoDataFrame(geometry=layout.streets, crs=crs),
        "footprints": layout.footprints,
        "street_names": gpd.GeoDataFrame(geometry=layout.street_names),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        if table is not None:
            table.to_parquet(folder / f"{name}.parquet")


def load_layout(folder: Path) -> Layout:
    """Read what `save_layout` wrote."""
    tables = {path.stem: read_geoparquet(path) for path in folder.glob("*.parquet")}
    area, image = tables["extent"].geometry
    streets = tables["streets"].geometry.to_numpy()
    names = tables["street_names"].geometry
    return Layout(tables["blocks"], area, image, streets, tables.get("footprints"), names)

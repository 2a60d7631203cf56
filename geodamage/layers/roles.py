"""What a vector layer is wanted for, and where."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import geopandas as gpd
import shapely

from geodamage.errors import InputError
from geodamage.layers.antimeridian import boxes_around
from geodamage.layers.crs import check_datum

POINT, LINE, POLYGON = range(3)  # dimensions
KINDS = ("points", "lines", "polygons")
MARGIN_M = 1000  # roads this far off the image can still close a block on it


class Role(NamedTuple):
    """What a layer is wanted for."""

    option: str
    dimensions: tuple[int, ...]  # the preferred one first
    layer_names: tuple[str, ...]  # patterns that pick one layer among several, tried in turn
    whole: bool = False  # keep features far from the image too
    in_words: bool = False  # read codes by the file's own code lists
    cuts: bool = False  # its lines cut the ground into blocks

    @property
    def kinds(self) -> str:
        return " or ".join(KINDS[dimension] for dimension in self.dimensions)

    def lacking(self, name: str) -> InputError:
        return InputError(
            f"{name}: holds no {self.kinds}, which {self.option} needs. Check the file."
        )


ADMIN = Role(
    "--admin",
    (POLYGON,),
    ("admin|district|boundar|units|^multipolygons$", "area_?of_?interest|^aoi"),
    cuts=True,
)
BLOCKS = Role("--blocks", (POLYGON,), ("block|cell|parcel", "builtupa"), whole=True)
FOOTPRINTS = Role(
    "--footprints", (POLYGON,), ("building|builtupa|settlements_poly|multipolygons", "footprint")
)


@dataclass(frozen=True)
class Region:
    """Where the work is: layers come back in this CRS, and must touch this area."""

    crs: str
    area: shapely.Geometry
    assume_crs: str | None = None
    allow_ballpark: bool = False

    @property
    def place(self) -> gpd.GeoSeries:
        return gpd.GeoSeries([self.area.envelope], crs=self.crs)

    @property
    def near(self) -> shapely.Geometry:
        """The area with its margin."""
        return self.area.envelope.buffer(MARGIN_M)

    def surroundings(self, crs: str, extent: Sequence[float]) -> shapely.MultiPolygon:
        """Return where to look in a layer that has this CRS and extent."""
        near = gpd.GeoSeries([self.near], crs=self.crs).segmentize(MARGIN_M)
        return boxes_around(near, crs, extent)

    def check_datum(self, name: str, crs: str, onto: object = None) -> None:
        """Refuse a file that cannot be placed rightly in the region's CRS, or in another."""
        check_datum(name, crs, onto or self.crs, self.place, self.allow_ballpark)

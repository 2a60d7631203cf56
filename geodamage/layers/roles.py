"""What a vector layer is wanted for, and where."""

from dataclasses import dataclass
from typing import NamedTuple

import geopandas as gpd
import shapely

from geodamage.errors import InputError

POINT, LINE, POLYGON = range(3)  # dimensions
KINDS = ("points", "lines", "polygons")
MARGIN_M = 1000  # roads this far off the image can still close a block on it


class Role(NamedTuple):
    """What a layer is wanted for."""

    option: str
    dimensions: tuple[int, ...]  # the preferred one first
    layer_names: tuple[str, ...]  # patterns that pick one layer among several, tried in turn
    whole: bool = False  # keep features far from the image too

    def lacking(self, name: str) -> InputError:
        wanted = " or ".join(KINDS[dimension] for dimension in self.dimensions)
        return InputError(f"{name}: holds no {wanted}, which {self.option} needs. Check the file.")


ADMIN = Role("--admin", (POLYGON,), ("admin|district|boundar|units", "area_?of_?interest|^aoi"))
BLOCKS = Role("--blocks", (POLYGON,), ("block|cell|parcel", "builtupa"), whole=True)
FOOTPRINTS = Role(
    "--footprints", (POLYGON,), ("building|builtupa|settlements_poly|multipolygons", "footprint")
)


@dataclass(frozen=True)
class Site:
    """Where the work is: layers come back in this CRS, and must touch this area."""

    crs: str
    area: shapely.Geometry
    assume_crs: str | None = None

    def surroundings(self, crs: str) -> tuple[float, ...]:
        near = gpd.GeoSeries([self.area.envelope.buffer(MARGIN_M)], crs=self.crs)
        return tuple(near.segmentize(MARGIN_M).to_crs(crs).total_bounds)

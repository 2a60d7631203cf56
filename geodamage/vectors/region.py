"""What a vector layer is wanted for, where it is wanted, and how large it may be."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.errors import InputError
from geodamage.geometry import Shapes, boundary_lines, clip_to
from geodamage.limits import CROSSINGS, CROSSINGS_A_KM2, OVERLAPPING_POLYGONS, VERTICES
from geodamage.vectors.crs import boxes_around, check_datum, stated_crs

POINT, LINE, POLYGON = range(3)  # dimensions
KINDS = ("points", "lines", "polygons")
MARGIN_M = 1000  # roads this far off the image can still close a block on it

BATCH_ROWS = 1000
SAMPLED_SEGMENTS = 1500
SAMPLED_POLYGONS = 1500
FEWEST_SAMPLED_CROSSINGS = 20


class Role(NamedTuple):
    """What a layer is wanted for."""

    option: str
    dimensions: tuple[int, ...]  # the preferred one first
    layer_names: tuple[str, ...]  # patterns that pick one layer among several, tried in turn
    whole: bool = False  # keep features far from the image too
    in_words: bool = False  # read codes by the file's own code lists
    cuts: bool = False  # its lines cut the ground into blocks
    graded: bool = False  # each of its polygons is measured on the image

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
BLOCKS = Role("--blocks", (POLYGON,), ("block|cell|parcel", "builtupa"), whole=True, graded=True)
FOOTPRINTS = Role(
    "--footprints",
    (POLYGON,),
    ("building|builtupa|settlements_poly|multipolygons", "footprint"),
    graded=True,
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


def near_region(name: str, frame: gpd.GeoDataFrame, role: Role, region: Region) -> gpd.GeoDataFrame:
    """Return the features that the role wants, and those with no shape, to be counted."""
    extent = frame.total_bounds
    crs = stated_crs(name, frame.crs, region.assume_crs, extent)
    frame = frame.set_crs(crs, allow_override=True)
    if role.whole:
        return frame
    return frame[frame.envelope.intersects(region.surroundings(crs, extent)) | is_broken(frame)]


def is_broken(frame: gpd.GeoDataFrame) -> NDArray[np.bool_]:
    """Say which features have no shape, an empty one, or coordinates that are not numbers."""
    return np.asarray(~np.isfinite(shapely.bounds(frame.geometry.to_numpy())).all(1))


def check_vertices(name: str, vertices: int) -> None:
    if vertices > VERTICES:
        raise InputError(
            f"{name}: has over {VERTICES:,} vertices here. Simplify it, or use --bbox."
        )


def check_crossings(name: str, shapes: Shapes, role: Role, region: Region) -> None:
    """Refuse a tangle, such as GPS tracks, which would take hours to mend or to cut ground with.

    Crossings can grow as the square of the segments, so they are counted in a sample.
    """
    lines, _ = boundary_lines(shapely.get_parts(shapes))
    points, line = shapely.get_coordinates(lines, return_index=True)
    starts = np.flatnonzero(line[:-1] == line[1:])
    if len(starts) ** 2 / 2 <= CROSSINGS:
        return
    chosen = np.random.default_rng(0).choice(starts, min(len(starts), SAMPLED_SEGMENTS), False)
    segments = shapely.linestrings(np.stack([points[chosen], points[chosen + 1]], axis=1))
    first, second = shapely.STRtree(segments).query(segments, "crosses")
    if not role.cuts:  # such shapes may overlap each other freely
        first = first[line[chosen[first]] == line[chosen[second]]]
    if (sampled := len(first) / 2) < FEWEST_SAMPLED_CROSSINGS:
        return
    crossings = sampled * (len(starts) / len(chosen)) ** 2
    tangled_m2 = shapely.box(*shapely.total_bounds(segments[np.unique(first)])).area
    if crossings > CROSSINGS + CROSSINGS_A_KM2 * min(tangled_m2, region.near.area) / 1e6:
        raise InputError(
            f"{name}: its lines cross about {float(f'{crossings:.2g}'):,.0f} times, too many for "
            f"{role.option.removeprefix('--')}. Check that it is the right layer."
        )


def check_overlaps(name: str, polygons: Shapes, role: Role, region: Region) -> None:
    """Refuse polygons that are piled on one spot of the image. Some spots in them are tried."""
    tree = shapely.STRtree(polygons)
    on_image = tree.query(region.area, "intersects")
    chosen = np.random.default_rng(0).permutation(on_image)[:SAMPLED_POLYGONS]
    for spot in shapely.point_on_surface(clip_to(polygons[chosen], region.area)):
        near = polygons[tree.query(spot)]
        if len(near) <= OVERLAPPING_POLYGONS:
            continue
        if (depth := shapely.contains_xy(near, spot.x, spot.y).sum()) > OVERLAPPING_POLYGONS:
            raise InputError(
                f"{name}: {depth:,} of its polygons overlap on one spot, and the limit for "
                f"{role.option} is {OVERLAPPING_POLYGONS}. Delete the copies, or give fewer."
            )

"""Ground on both sides of 180°, where longitudes jump by a whole turn."""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import CRS
from shapely.affinity import translate

from geodamage.layers.crs import GPS_AXES_M, WGS84

TURN = 360
EASTWARD = CRS("+proj=longlat +datum=WGS84 +lon_wrap=180")  # longitudes from 0 to 360


def unbroken_degrees(place: gpd.GeoSeries | gpd.GeoDataFrame) -> CRS:
    """Return WGS 84, with longitudes that run on past 180° if the place lies at that meridian.

    >>> fiji = gpd.GeoSeries.from_xy([819_000, 821_000], [8_140_000] * 2, crs=32760)
    >>> fiji.to_crs(unbroken_degrees(fiji)).x.round(2).tolist()
    [179.99, 180.01]
    """
    longitudes = place.envelope.to_crs(WGS84).get_coordinates().x
    crosses = longitudes.max() - longitudes.min() > TURN / 2
    return EASTWARD if crosses or longitudes.abs().max() > 179.9 else WGS84


def in_degrees(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    """Return shapes in WGS 84, cut in two where they cross 180°, as GeoJSON and KML want them.

    >>> street = gpd.GeoSeries.from_wkt(["LINESTRING (179 0, -179 0)"], crs=4326).to_crs(3832)
    >>> in_degrees(street).to_wkt(rounding_precision=3).item()
    'MULTILINESTRING ((179 0, 180 0), (-180 0, -179 0))'
    """
    degrees = shapes.to_crs(WGS84)
    crossing = _is_crossing(degrees)
    degrees[crossing] = [_cut(shape) for shape in rejoined(degrees[crossing])]
    return degrees


def rejoined(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    """Make one piece of each shape that was cut at 180°, lest the cut pass for a border."""
    if not shapes.crs.is_geographic:
        return shapes
    crossing, whole = _is_crossing(shapes), shapes.copy()
    eastward = shapes[crossing].transform(lambda xy: np.c_[xy[:, 0] % TURN, xy[:, 1]])
    whole[crossing] = eastward.make_valid(method="structure").to_numpy()
    return whole


def _is_crossing(degrees: gpd.GeoSeries) -> NDArray[np.bool_]:
    west, _, east, _ = degrees.bounds.to_numpy().T
    return np.asarray((west < -90) & (east > 90))


def _cut(shape: shapely.Geometry) -> shapely.Geometry:
    western = shape & shapely.box(0, -90, 180, 90)
    eastern = translate(shape & shapely.box(180, -90, TURN, 90), -TURN)
    parts = shapely.get_parts([western, eastern])
    whole = shapely.get_dimensions(parts) == shapely.get_dimensions(shape)
    return shapely.union_all(parts[whole])


def boxes_around(place: gpd.GeoSeries, crs: str, extent: Sequence[float]) -> shapely.MultiPolygon:
    """Return the box around a place in another CRS, once for each turn that a layer reaches.

    A layer may count its longitudes from -180° or from 0°, and Mercator's metres jump as they do.
    """
    system = CRS(crs)
    radius = 1 if system.is_geographic else GPS_AXES_M[0]
    turn = 2 * np.pi * radius / system.axis_info[0].unit_conversion_factor
    x, y = place.to_crs(system).get_coordinates().to_numpy().T
    if not np.isfinite([x, y]).all():  # a grid for another part of the world
        return shapely.MultiPolygon()
    x = np.unwrap(x, period=turn)
    reach = np.nanmin([extent[0], -turn / 2]), np.nanmax([extent[2], turn / 2])
    shifts = [s for s in (-turn, turn) if x.max() + s >= reach[0] and x.min() + s <= reach[1]]
    return shapely.MultiPolygon(
        [shapely.box(x.min() + s, y.min(), x.max() + s, y.max()) for s in (0, *shifts)]
    )


def within_bbox(area: gpd.GeoSeries, bbox: Sequence[float]) -> gpd.GeoSeries:
    """Return the part of an area in a box of degrees, which may have its east beyond 180°."""
    west, south, east, north = bbox
    if west - east > TURN / 2:
        east += TURN
    boxes = [shapely.box(west + shift, south, east + shift, north) for shift in (0, TURN)]
    inside = area.to_crs(unbroken_degrees(area)).intersection(shapely.union_all(boxes))
    return inside.to_crs(area.crs)

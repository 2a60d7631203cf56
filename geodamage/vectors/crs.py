"""Coordinate systems: a file's own, its datum, the map's metric one, and the antimeridian."""

import warnings
from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import CRS, Proj, Transformer
from pyproj.exceptions import CRSError
from shapely.affinity import translate

from geodamage.errors import InputError
from geodamage.notes import note

SCALE_TOLERANCE = 0.005
WGS84 = CRS("EPSG:4326")
GPS_AXES_M = 6_378_137, 6_356_752.314
NEGLIGIBLE_DEGREES = 5e-5  # about 5 m

TURN = 360
EASTWARD = CRS("+proj=longlat +datum=WGS84 +lon_wrap=180")  # longitudes from 0 to 360


def stated_crs(name: str, crs: object, assume: str | None, bounds: Sequence[float]) -> str:
    """Return the file's CRS as text. A missing one is never guessed: datums differ by a block."""
    if not (crs or assume):
        degrees = bool(np.all(np.abs(bounds) <= 180))
        likely = (
            "EPSG:4326 if it is GPS longitude and latitude" if degrees else "with its EPSG code"
        )
        raise InputError(
            f"{name}: has no CRS. Restore its .prj file, or give --assume-crs {likely}."
        )
    try:
        system = CRS(crs or assume)
    except CRSError as error:
        raise InputError(
            f"--assume-crs {assume}: no such CRS. Give a code, as EPSG:4326."
        ) from error
    if not (system.is_geographic or system.is_projected):
        if assume and crs:
            return stated_crs(name, None, assume, bounds)
        raise InputError(f"{name}: its CRS is not tied to the Earth. Give --assume-crs.")
    authority = system.to_authority(min_confidence=90)
    return ":".join(authority) if authority else str(system.to_wkt())


def table_crs(name: str, assume: str | None, bounds: Sequence[float]) -> str:
    """Return the CRS of a table with no place to state one. Degrees there are WGS 84 by custom."""
    if np.any(np.abs(bounds) > [360, 90, 360, 90]):
        return stated_crs(name, None, assume, bounds)
    if assume and CRS(stated_crs(name, None, assume, bounds)).is_geographic:
        return assume
    return WGS84.srs


def check_datum(name: str, own: str, onto: object, place: gpd.GeoSeries, allowed: bool) -> None:
    """Refuse a CRS whose datum PROJ cannot shift onto another's at this place, unless allowed.

    PROJ then makes a "ballpark" shift, which is none at all, and says nothing.
    """
    source = CRS(own)
    target = CRS(onto)
    centre = place.centroid
    if not _is_ballpark(source, target, centre):
        return
    if _is_like_gps(source, centre) and _is_like_gps(target, centre):
        return
    assert source.datum and target.datum
    cause = (
        f"PROJ has only a ballpark shift from its datum ({source.datum.name}) to "
        f"{target.datum.name}, so it may lie hundreds of metres off."
    )
    if not allowed:
        raise InputError(
            f"{name}: {cause} Assign it a CRS with a known datum in QGIS, or give "
            "--allow-ballpark to use it as it is."
        )
    note(name, cause)


def _is_ballpark(source: CRS, target: CRS, point: gpd.GeoSeries) -> bool:
    operation = Transformer.from_crs(source, target, always_xy=True)
    if "unavailable" in operation.description:  # PROJ has several, and chooses one at each place
        operation.transform(*point.to_crs(source).get_coordinates().iloc[0])
        operation = operation.get_last_used_operation()
    return "ballpark" in operation.description.lower()


def _is_like_gps(crs: CRS, point: gpd.GeoSeries) -> bool:
    """Say whether a datum needs no shift: any on a sphere, and most on GPS's ellipsoid."""
    shape = crs.get_geod()
    assert shape
    if not np.allclose([shape.a, shape.b], GPS_AXES_M, 0, atol=0.01):
        return bool(shape.a == shape.b)
    gps = point.to_crs(WGS84).item()
    grids = [crs] if crs.to_epsg(min_confidence=90) else [crs, *_grids_like(crs, gps)]
    shifts = (point.to_crs(grid.geodetic_crs).item().distance(gps) for grid in grids)
    return bool(max(shifts) < NEGLIGIBLE_DEGREES)


def _grids_like(crs: CRS, place: shapely.Point) -> list[CRS]:
    """Return the local grids that a CRS could be. Greek files often lose their datum."""
    with warnings.catch_warnings(action="ignore"):  # that the datum is lost, which is the aim
        matches = CRS(crs.to_proj4()).list_authority("EPSG", min_confidence=70)
    grids = [CRS.from_epsg(match.code) for match in matches]
    return [g for g in grids if g.area_of_use and place.within(shapely.box(*g.area_of_use.bounds))]


def metric_crs(name: str, place: gpd.GeoSeries) -> str:
    """Return the place's own CRS if its metres are ground metres there, and else its UTM zone."""
    crs = place.crs
    longitude, latitude = place.to_crs(4326).total_bounds[:2]
    if not (abs(longitude) <= 360 and abs(latitude) <= 90):
        raise InputError(f"{name}: its coordinates do not fit its CRS. Assign the right one.")
    if crs.is_projected and crs.axis_info[0].unit_conversion_factor == 1:
        scale = Proj(crs).get_factors(longitude, latitude)
        errors = np.array([scale.meridional_scale, scale.parallel_scale]) - 1
        if np.abs(errors).max() < SCALE_TOLERANCE and "Pseudo-Mercator" not in crs.name:
            return str(crs.srs)
    zone = int((longitude + 180) % 360 // 6) + 1
    return f"EPSG:{(32600 if latitude >= 0 else 32700) + zone}"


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
    crossing = _is_crossing(shapes)
    whole = shapes.copy()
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

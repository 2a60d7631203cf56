"""Coordinate systems: the one a file states, and the metric one that the work is done in."""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
from pyproj import CRS, Proj
from pyproj.exceptions import CRSError

from geodamage.errors import InputError

SCALE_TOLERANCE = 0.005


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

"""The locator map: the land and borders around a place, from Natural Earth (public domain)."""

from importlib.resources import files

import numpy as np
import shapely
from pyproj import Proj

from geodamage.geometry import Shapes, multipolygons

REACH_M = 1_100_000  # from the middle to each side
FARTHEST_M = 15_000_000  # beyond, a country nears the antipode, where its outline turns inside out
CREDIT = "Locator: Natural Earth; its borders imply no endorsement"


def countries_around(latitude: float, longitude: float, half_side: float) -> Shapes:
    """Return the countries in a square, north up, that has the place at 0, 0.

    >>> [shapely.contains_xy(countries_around(*place, 1), 0, 0).any().item()
    ...  for place in [(27.7, 85.3), (-20, 179.9), (-27.7, -94.7)]]
    [True, False, False]
    """
    world = shapely.from_geojson((files("geodamage.outputs") / "countries.geojson").read_text())
    projection = Proj(proj="aeqd", lat_0=latitude, lon_0=longitude, R=6_371_000)
    placed = shapely.transform(shapely.get_parts(world), projection, interleaved=False)
    placed = placed[(np.abs(shapely.bounds(placed)) < FARTHEST_M).all(axis=1)]
    square = shapely.box(-REACH_M, -REACH_M, REACH_M, REACH_M)
    inside = multipolygons(shapely.intersection(shapely.make_valid(placed), square))
    inside = inside[~shapely.is_empty(inside)]
    return np.asarray(shapely.transform(inside, lambda points: points * half_side / REACH_M))

"""Footprints and districts, from files that may hold other areas too."""

import geopandas as gpd

from geodamage.layers.roles import ADMIN, FOOTPRINTS, Site
from geodamage.layers.tags import is_other_kind
from geodamage.layers.vectors import Source, read_layer, without


def read_footprints(source: Source, site: Site) -> gpd.GeoDataFrame:
    """Return the buildings, fallen ones included."""
    areas = read_layer(source, FOOTPRINTS, site)
    return without(source, areas, is_other_kind(areas, "building"), "buildings")


def read_districts(source: Source, site: Site) -> gpd.GeoDataFrame:
    """Return the administrative units."""
    areas = read_layer(source, ADMIN, site)
    if {"building", "admin_level"} <= set(areas.columns):  # all of OpenStreetMap's areas
        return without(source, areas, areas.admin_level.isna(), "districts")
    return areas

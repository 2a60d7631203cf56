"""Footprints and districts, from files that may hold other areas too."""

import geopandas as gpd

from geodamage.vectors.reading import Source, read_layer, without
from geodamage.vectors.region import ADMIN, FOOTPRINTS, Region
from geodamage.vectors.tags import DESTROYED_KEY, has_tag, is_other_kind, tag

NOT_DISTRICTS = f"building|highway|landuse|natural|leisure|amenity|boundary|{DESTROYED_KEY}"


def read_footprints(source: Source, region: Region) -> gpd.GeoDataFrame:
    """Return the buildings, fallen ones included."""
    areas = read_layer(source, FOOTPRINTS, region)
    other = is_other_kind(areas, "building")
    other |= has_tag(areas, "is_underground") | (tag(areas, "type") == "building_part")  # Overture
    if {"osm_id", "code", "fclass"} <= set(areas.columns):  # Geofabrik
        other |= areas.fclass != "building"
    return without(source, areas, other, "buildings")


def read_districts(source: Source, region: Region) -> gpd.GeoDataFrame:
    """Return the administrative units."""
    areas = read_layer(source, ADMIN, region)
    is_unit = has_tag(areas, "admin_level") | (tag(areas, "boundary") == "administrative")
    whole_map = "other_tags" in areas  # all of OpenStreetMap's areas
    other = whole_map | (has_tag(areas, NOT_DISTRICTS) & is_unit.any())
    return without(source, areas, other & ~is_unit, "districts")

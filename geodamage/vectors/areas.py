"""Footprints and districts, from files that may hold other areas too."""

import geopandas as gpd
import numpy as np
import shapely

from geodamage.geometry import Numbers, Shapes, connected, unions
from geodamage.notes import note
from geodamage.vectors.reading import Source, read_layer, source_name, without
from geodamage.vectors.region import ADMIN, FOOTPRINTS, Region
from geodamage.vectors.tags import DESTROYED_KEY, has_tag, is_other_kind, tag

NOT_DISTRICTS = f"building|highway|landuse|natural|leisure|amenity|boundary|{DESTROYED_KEY}"
# Of each outline's area. Two sources draw a house a few metres apart, and neighbours only graze.
TWIN_OVERLAP = 0.4


def read_footprints(source: Source, region: Region) -> gpd.GeoDataFrame:
    """Return each building once, fallen ones included."""
    areas = read_layer(source, FOOTPRINTS, region)
    other = is_other_kind(areas, "building")
    other |= has_tag(areas, "is_underground") | (tag(areas, "type") == "building_part")  # Overture
    if {"osm_id", "code", "fclass"} <= set(areas.columns):  # Geofabrik
        other |= areas.fclass != "building"
    name = source_name(source)
    buildings = _split_dissolved(name, without(source, areas, other, "buildings"), region)
    distinct = distinct_outlines(buildings.geometry.to_numpy())
    if twins := len(buildings) - len(distinct):
        note(
            name,
            f"{twins:,} of {len(buildings):,} outlines left out, as duplicates of a building "
            "that is drawn twice.",
        )
    return buildings.iloc[distinct].reset_index(drop=True)


def _split_dissolved(name: str, areas: gpd.GeoDataFrame, region: Region) -> gpd.GeoDataFrame:
    """Give a row to each separate part of a feature, with that feature's attributes."""
    parts, owner = shapely.get_parts(areas.geometry.to_numpy(), return_index=True)
    if len(parts) == len(areas):
        return areas
    # An outline that crossed itself was mended into parts that touch, and is still one building.
    first, second = shapely.STRtree(parts).query(parts, "intersects")
    same_feature = owner[first] == owner[second]
    building = connected(first[same_feature], second[same_feature], len(parts))
    _, first_part = np.unique(building, return_index=True)
    rows = owner[first_part]
    split = areas.iloc[rows].set_geometry(unions(parts, building), crs=areas.crs)
    counts = np.bincount(rows)
    if (dissolved := counts > 1).any():
        note(
            name,
            f"{dissolved.sum():,} of {len(areas):,} features have separate parts, which count as "
            f"{counts[dissolved].sum():,} buildings.",
        )
    far_part = dissolved[rows] & ~split.intersects(region.near)
    return split[~far_part].reset_index(drop=True)


def distinct_outlines(outlines: Shapes) -> Numbers:
    """Return the indices of one outline for each building.

    Of two twins, the larger stays, or else the first. An outline around several houses gives way
    to them. A small outline inside a much larger one could be a building of its own, and stays.
    """
    area = shapely.area(outlines)
    # From small to large. Rounding keeps a change of CRS from choosing between copies.
    order = np.argsort(-area.round(1), kind="stable")[::-1]
    outlines = outlines[order]
    area = area[order]
    pairs = shapely.STRtree(outlines).query(outlines, "intersects")
    large, small = pairs[:, pairs[0] > pairs[1]]  # sorted by the large one
    shared = shapely.area(shapely.intersection(outlines[large], outlines[small]))
    on_top = shared >= TWIN_OVERLAP * area[small]
    large, small, shared = (values[on_top] for values in (large, small, shared))

    counted = np.ones(len(outlines), bool)
    drawn_by = order.copy()
    for outline in np.unique(large):
        its_pairs = np.arange(*np.searchsorted(large, [outline, outline + 1]))
        its_pairs = its_pairs[counted[small[its_pairs]]]
        if shared[its_pairs].sum() >= TWIN_OVERLAP * area[outline]:
            counted[outline] = False
            if len(its_pairs) == 1:
                drawn_by[small[its_pairs]] = order[outline]
    return np.sort(drawn_by[counted])


def read_districts(source: Source, region: Region) -> gpd.GeoDataFrame:
    """Return the administrative units."""
    areas = read_layer(source, ADMIN, region)
    is_unit = has_tag(areas, "admin_level") | (tag(areas, "boundary") == "administrative")
    whole_map = "other_tags" in areas  # all of OpenStreetMap's areas
    other = whole_map | (has_tag(areas, NOT_DISTRICTS) & is_unit.any())
    return without(source, areas, other & ~is_unit, "districts")

"""Roads: which features are streets, which of those cut blocks, and their centre lines."""

import geopandas as gpd
import numpy as np
import pandas as pd
import scipy
import shapely

from geodamage.errors import InputError
from geodamage.layers.roles import LINE, POLYGON, Role, Site
from geodamage.layers.vectors import Shapes, Source, find_column, read_layer, source_name
from geodamage.limits import ROAD_KM_A_KM2

ROADS = Role(
    "--roads",
    (LINE, POLYGON),
    ("roads?$|roads?_|streets?$|transportation(l|_line)|^lines$|^edges$", "road|street|highway"),
)
# OpenStreetMap, Geofabrik, Overture and Copernicus classes that run through a block, not around it.
NOT_STREETS = (
    r"footway|^path$|steps|cycleway|bridleway|corridor|platform|proposed|sidewalk|rail|tunnel|"
    r"subway|trail"
)
TUNNEL = r"y(es)?|t(rue)?|-?1(\.0)?|tunnel|building_passage|avalanche_protector|evet|s[ií]|oui|ja"
WIDEST_ROAD_M = 28
SKELETON_STEP_M = 2.5


def read_roads(source: Source, site: Site) -> gpd.GeoDataFrame:
    """Return the roads with their attributes. Road surfaces stay polygons."""
    roads = read_layer(source, ROADS, site)
    if {"highway", "waterway", "barrier"} <= set(roads.columns):  # all of OpenStreetMap's lines
        roads = roads[roads.highway.notna()]
    surfaces = roads.geometry[roads.area > 0]
    if (
        len(surfaces) == len(roads)
        and (2 * surfaces.area / surfaces.length).median() > WIDEST_ROAD_M
    ):
        raise InputError(
            f"{source_name(source)}: its polygons are too wide for roads. Give blocks with "
            "--blocks."
        )
    on_image = shapely.clip_by_rect(roads.geometry[roads.area == 0].to_numpy(), *site.area.bounds)
    if shapely.length(on_image).sum() / 1e3 > ROAD_KM_A_KM2 * max(1, site.area.envelope.area / 1e6):
        raise InputError(
            f"{source_name(source)}: has over {ROAD_KM_A_KM2} km of lines a km², too many for "
            "roads. Give street centre lines, not tracks or contours."
        )
    return roads.reset_index(drop=True)


def streets(roads: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the roads that bound blocks: not footpaths, railways or tunnels."""

    def text(*patterns: str) -> pd.Series:
        column = find_column(roads, *patterns)
        values = roads[column] if column else pd.Series("", roads.index)
        return values.astype("str").fillna("").str.strip().str.lower()

    minor = text("highway", "fclass", "info", "class", "subtype").str.contains(NOT_STREETS)
    buried = text("tunnel").str.fullmatch(TUNNEL)
    buried |= text("other_tags").str.contains('"tunnel"=>"(?!no)')
    return roads[~(minor | buried)]


def road_names(roads: pd.DataFrame) -> pd.Series:
    """Return each road's name, or null where it has none."""
    column = find_column(roads, "name", "nam|street|street_?name|ad|adi|nombre")
    names = roads[column].astype("str") if column else pd.Series(index=roads.index, dtype="str")
    return names.mask(names.str.lower().isin(["unknown", "not applicable", ""]))


def centre_lines(roads: gpd.GeoDataFrame) -> Shapes:
    """Return the streets as lines. Road surfaces give their skeleton."""
    shapes = streets(roads).geometry.to_numpy()
    flat = shapely.get_dimensions(shapes) == LINE
    narrow = ~flat & (2 * shapely.area(shapes) <= WIDEST_ROAD_M * shapely.length(shapes))
    # A few polygons among lines are squares and car parks, which the lines already pass.
    if shapely.length(shapes[narrow]).sum() <= shapely.length(shapes[flat]).sum() / 5:
        return np.asarray(shapes[flat])
    surface = shapely.union_all(shapes[narrow])
    kerbs = shapely.get_coordinates(shapely.segmentize(surface, SKELETON_STEP_M)).round(2)
    # The skeleton is the part of the kerbs' Voronoi diagram that runs between opposite kerbs.
    origin = kerbs.min(0)
    diagram = scipy.spatial.Voronoi(np.unique(kerbs, axis=0) - origin)
    shapely.prepare(surface)
    points, ribs = diagram.vertices + origin, np.array(diagram.ridge_vertices)
    on_road = np.r_[shapely.contains_xy(surface, *points.T), False]  # -1 is a vertex at infinity
    across = (
        np.hypot(*np.diff(diagram.points[diagram.ridge_points], axis=1)[:, 0].T)
        > 1.2 * SKELETON_STEP_M
    )
    lines = shapely.linestrings(points[ribs[on_road[ribs].all(1) & across]])
    spine = shapely.line_merge(shapely.multilinestrings(lines))
    return np.concatenate([shapes[flat], shapely.get_parts(spine.simplify(0.3))])

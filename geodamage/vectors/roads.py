"""Roads: which features are streets, which of those cut blocks, and their centre lines."""

import re

import geopandas as gpd
import numpy as np
import pandas as pd
import scipy
import shapely
from shapely.ops import substring

from geodamage.errors import InputError
from geodamage.geometry import Shapes
from geodamage.limits import ROAD_KM_A_KM2
from geodamage.notes import note
from geodamage.vectors.reading import Source, find_column, read_layer, source_name, without
from geodamage.vectors.region import LINE, POLYGON, Region, Role
from geodamage.vectors.tags import NAME, is_other_kind, plain_names, tag, values_in

ROADS = Role(
    "--roads",
    (LINE, POLYGON),
    ("roads?$|roads?_|streets?$|transportation(l|_line)|^lines$|^edges$", "road|street|highway"),
    cuts=True,
)
ROAD_NAMES = (NAME, "nam|street|(street|road|full|st)_?name|ad|adi|nombre|nome?")
CLASS_COLUMNS = ("highway", "fclass", "info", "class", "subtype", "type")  # tried in turn
# OpenStreetMap, Geofabrik, Overture and Copernicus classes that run through a block, not around it.
NOT_STREETS = (
    r"footway|footpath|^path$|steps|cycleway|bridleway|corridor|platform|proposed|sidewalk|"
    r"planned|abandoned|razed|dismantled|via_ferrata|"
    r"elevator|rail|tunnel|subway|trail|funicular|_gauge|^(tram|ferry|river|stream|canal|drain)$"
)
TUNNEL = r"y(es)?|t(rue)?|-?1(\.0)?|tunnel|building_passage|avalanche_protector|evet|s[ií]|oui|ja"
WIDEST_ROAD_M = 28
SKELETON_STEP_M = 2.5


def read_roads(source: Source, region: Region) -> gpd.GeoDataFrame:
    """Return the roads with their attributes. Road surfaces stay polygons."""
    roads = read_layer(source, ROADS, region)
    other = is_other_kind(roads, "highway") | tag(roads, "subtype").isin(["rail", "water"])
    roads = without(source, roads, other, "roads")
    surfaces = roads.geometry[roads.area > 0]
    widths = 2 * surfaces.area / surfaces.length
    if len(surfaces) == len(roads) and widths.median() > WIDEST_ROAD_M:
        raise InputError(
            f"{source_name(source)}: its polygons are too wide for roads. Give blocks with "
            "--blocks."
        )
    on_image = shapely.clip_by_rect(roads.geometry[roads.area == 0].to_numpy(), *region.area.bounds)
    length_km = shapely.length(on_image).sum() / 1e3
    area_km2 = region.area.envelope.area / 1e6
    if length_km > ROAD_KM_A_KM2 * max(1, area_km2):
        raise InputError(
            f"{source_name(source)}: has over {ROAD_KM_A_KM2} km of lines a km², too many for "
            "roads. Give street centre lines, not tracks or contours."
        )
    if minor := len(roads) - len(streets(roads)):
        note(
            source_name(source),
            f"{minor:,} of {len(roads):,} roads cut no block, being paths, railways or tunnels.",
        )
    # One surface can be a whole country's, and its skeleton would take hours.
    sprawling = surfaces[~surfaces.within(region.near)]
    roads.loc[sprawling.index, "geometry"] = sprawling.intersection(region.near)
    return roads[~roads.is_empty].reset_index(drop=True)


def road_names(roads: pd.DataFrame) -> pd.Series:
    """Return each road's name, or null."""
    column = find_column(roads, *ROAD_NAMES)
    return plain_names(roads[column]) if column else pd.Series(index=roads.index, dtype="str")


def streets(roads: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the roads that bound blocks: not footpaths, railways, or segments in a tunnel."""
    classes = pd.Series("", roads.index, "str")
    for column in CLASS_COLUMNS:
        classes = classes.mask(classes == "", tag(roads, column))
    minor = _is_wholly(classes, NOT_STREETS) | _is_wholly(tag(roads, "tunnel"), f"^({TUNNEL})$")
    found = roads[~minor].copy()
    flags = tag(found, "road_flags")
    for row, rules in flags[flags.str.contains("is_tunnel")].items():
        found.loc[row, "geometry"] = _above_ground(found.geometry[row], rules)
    return found[~found.is_empty]


def _is_wholly(values: pd.Series, pattern: str) -> pd.Series:
    """A line that was merged from a street and a footway is still a street."""

    def fits(text: str) -> bool:
        return all(re.search(pattern, value) for value in values_in(text) or [""])

    return values.isin(list(filter(fits, values.unique())))


def _above_ground(road: shapely.Geometry, flags: str) -> shapely.Geometry:
    """Cut out the segments that Overture flags as a tunnel, between two shares of the length."""
    tunnels = []
    for rule in re.findall(r"\{[^{}]*is_tunnel[^{}]*\}", flags):
        shares = re.findall(r"\d+\.?\d*(?:e-?\d+)?", rule)
        tunnels.append(tuple(map(float, shares)) if len(shares) == 2 else (0.0, 1.0))
    ends = [0.0, *(share for tunnel in sorted(tunnels) for share in tunnel), 1.0]
    segments = [
        (start, end) for start, end in zip(ends[::2], ends[1::2], strict=True) if start < end
    ]
    line = shapely.line_merge(road)  # some formats wrap every line in a collection
    if segments and line.geom_type != "LineString":
        return road
    return shapely.MultiLineString([substring(line, *ends, normalized=True) for ends in segments])


def centre_lines(roads: gpd.GeoDataFrame) -> Shapes:
    """Return the streets as lines. Road surfaces give their skeleton."""
    shapes = streets(roads).geometry.to_numpy()
    shapes = shapes[~pd.Series(shapely.to_wkb(shapes)).duplicated()]  # copies make noding crawl
    flat = shapely.get_dimensions(shapes) == LINE
    narrow = ~flat & (2 * shapely.area(shapes) <= WIDEST_ROAD_M * shapely.length(shapes))
    # A few polygons among lines are squares and car parks, which the lines already pass.
    if shapely.length(shapes[narrow]).sum() <= shapely.length(shapes[flat]).sum() / 5:
        return np.asarray(shapes[flat])
    return np.concatenate([shapes[flat], _skeleton(shapely.union_all(shapes[narrow]))])


def _skeleton(surface: shapely.Geometry) -> Shapes:
    """Return the part of the kerbs' Voronoi diagram that runs between opposite kerbs."""
    kerbs = shapely.get_coordinates(shapely.segmentize(surface, SKELETON_STEP_M)).round(2)
    origin = kerbs.min(0)
    diagram = scipy.spatial.Voronoi(np.unique(kerbs, axis=0) - origin)
    points = diagram.vertices + origin
    ribs = np.array(diagram.ridge_vertices)
    shapely.prepare(surface)
    on_road = np.r_[shapely.contains_xy(surface, *points.T), False]  # -1 is a vertex at infinity
    # A rib parts two points of kerb. If they are neighbours, it runs across the road.
    first, second = diagram.points[diagram.ridge_points.T]
    along = np.linalg.norm(first - second, axis=1) > 1.2 * SKELETON_STEP_M
    lines = shapely.linestrings(points[ribs[on_road[ribs].all(1) & along]])
    spine = shapely.line_merge(shapely.multilinestrings(lines))
    return np.asarray(shapely.get_parts(spine.simplify(0.3)))

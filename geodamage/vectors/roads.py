"""Roads: which features are streets, which of those cut blocks, and their centre lines."""

import json
import re
from itertools import pairwise

import geopandas as gpd
import numpy as np
import pandas as pd
import scipy
import shapely
from numpy.typing import NDArray
from shapely.ops import substring

from geodamage.errors import InputError
from geodamage.geometry import Shapes
from geodamage.limits import ROAD_KM_A_KM2
from geodamage.notes import note
from geodamage.vectors.reading import Source, find_column, read_layer, source_name, without
from geodamage.vectors.region import LINE, POLYGON, Region, Role
from geodamage.vectors.tags import NAME, has_tag, is_other_kind, plain_names, tag, values_in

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
    r"planned|via_ferrata|"
    r"elevator|rail|tunnel|subway|trail|funicular|_gauge|^(tram|ferry|river|stream|canal|drain)$"
)
NOT_IN_USE = "construction|disused|abandoned|razed|dismantled"
DESTROYED_ROAD = "destroyed[:_]h(?:ighway)?"
TUNNEL = r"y(es)?|t(rue)?|-?1(\.0)?|tunnel|building_passage|avalanche_protector|evet|s[ií]|oui|ja"
# OpenStreetMap's kinds of bridge follow the words for yes.
BRIDGE = (
    r"y(es)?|t(rue)?|-?1(\.0)?|evet|s[ií]|oui|ja|bridge|viaduct|movable|cantilever|covered|trestle|"
    r"aqueduct|boardwalk|low_water_crossing|suspension|swing|bascule|lift|pontoon"
)
NO_STREET_FLAGS = "is_tunnel|is_abandoned|is_under_construction"  # in Overture's `road_flags`
BRIDGE_FLAG = "is_bridge"
WIDEST_ROAD_M = 28
SKELETON_STEP_M = 2.5


def read_roads(source: Source, region: Region) -> gpd.GeoDataFrame:
    """Return the roads with their attributes. Road surfaces stay polygons."""
    roads = read_layer(source, ROADS, region)
    other = is_other_kind(roads, "highway") | tag(roads, "subtype").isin(["rail", "water"])
    roads = _split_at_flags(without(source, roads, other, "roads"))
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
            f"{minor:,} of {len(roads):,} roads cut no block, being paths, railways, tunnels or "
            "not in use.",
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
    """Return the roads that bound blocks: not footpaths, railways, tunnels or those not in use."""
    classes = pd.Series("", roads.index, "str")
    for column in CLASS_COLUMNS:
        classes = classes.mask(classes == "", tag(roads, column))
    minor = _is_wholly(classes, NOT_STREETS) | _is_wholly(tag(roads, "tunnel"), f"^({TUNNEL})$")
    minor |= tag(roads, "road_flags").str.contains(NO_STREET_FLAGS)
    # A merged line is no way through if any part of it is not in use.
    minor |= classes.str.contains(NOT_IN_USE) | has_tag(roads, DESTROYED_ROAD)
    return roads[~minor & ~roads.is_empty]


def is_bridge(roads: pd.DataFrame) -> NDArray[np.bool_]:
    """Find the roads that a column, tag or flag marks as a bridge."""
    tagged = _is_wholly(tag(roads, "bridge"), f"^({BRIDGE})$")
    return np.asarray(tagged | tag(roads, "road_flags").str.contains(BRIDGE_FLAG), bool)


def _is_wholly(values: pd.Series, pattern: str) -> pd.Series:
    """A line that was merged from a street and a footway is still a street."""

    def fits(text: str) -> bool:
        return all(re.search(pattern, value) for value in values_in(text) or [""])

    return values.isin(list(filter(fits, values.unique())))


def _split_at_flags(roads: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Cut Overture's segments where a flag starts or ends, so that each holds for a whole row."""
    if not (column := find_column(roads, "road_flags")):
        return roads
    flags = tag(roads, "road_flags")
    flagged = flags[flags.str.contains(f"{NO_STREET_FLAGS}|{BRIDGE_FLAG}")]
    pieces = [
        (row, piece, its_flags)
        for row, rules in flagged.items()
        for piece, its_flags in _flagged_pieces(roads.geometry[row], rules)
    ]
    if not pieces:
        return roads
    rows, lines, texts = map(list, zip(*pieces, strict=True))
    cut = roads.loc[rows].assign(**{column: texts}).set_geometry(lines, crs=roads.crs)
    return pd.concat([roads.drop(rows), cut]).sort_index(kind="stable").reset_index(drop=True)


def _flagged_pieces(road: shapely.Geometry, flags: str) -> list[tuple[shapely.Geometry, str]]:
    """Return a line's pieces, each with its own flags, or none if it needs no cut.

    A rule holds between two shares of the length, or else for all of it.
    """
    rules = []
    for rule in re.findall(r"\{[^{}]*\}", flags):  # as JSON, or as Python prints it
        shares = [float(share) for share in re.findall(r"\d+\.?\d*(?:e-?\d+)?", rule)]
        start, end = shares if len(shares) == 2 else (0.0, 1.0)
        rules.append((start, end, re.findall(r"is_\w+", rule)))
    cuts = sorted({share for start, end, _ in rules for share in (start, end) if 0 < share < 1})
    line = shapely.line_merge(road, directed=True)  # some formats wrap every line in a collection
    if not cuts or line.geom_type != "LineString":
        return []
    pieces = []
    for start, end in pairwise([0.0, *cuts, 1.0]):
        own = [
            {"values": values, "between": None}
            for first, last, values in rules
            if first <= start < last
        ]
        pieces.append((substring(line, start, end, normalized=True), json.dumps(own)))
    return pieces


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

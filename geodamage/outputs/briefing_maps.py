"""The briefing's maps, as the shapes of an SVG in metres from its north-west corner."""

import io
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from PIL import ImageOps
from pyproj import Proj

from geodamage.classes import GRADES, NOT_ASSESSED, RUBBLE_ON_ROAD
from geodamage.geometry import Bounds, Shapes, boundary_lines
from geodamage.imagery.pictures import Picture, picture_mosaic, taken
from geodamage.project.close_ups import NUMBERED
from geodamage.project.summary import Area, Part, Summary, trimmed

# In millimetres on A4.
LARGEST_MM = (128, 96), (182, 66)  # with the legend beside the map, or under it
SMALLEST_MM = (70, 60)
INSET_MM = 88
LABEL_RADIUS_MM = 2.4
MARGIN_MM = 3
PIXEL_MM = 0.13
DETAIL_MM = 0.05  # by which a drawn outline may stray
# A site's dot is the smaller of these in radius.
DOT_MM = 0.6
DOT_M = 25
FAR_M_PER_MM = 22  # beyond which streets run together, and a dot hides its block
DARKEST = 120  # of the picture under the colours, which must still differ in grey

Points = NDArray[np.float64]

# Lengths are in radii of a label.
LEADERS = np.array([2.2, 3.2, 4.4, 6, 8, 10.5, 13.5, 17])
DIRECTIONS = np.linspace(0, 2 * np.pi, 24, endpoint=False) + np.pi / 4
OFFSETS = (LEADERS[:, None, None] * np.c_[np.cos(DIRECTIONS), np.sin(DIRECTIONS)]).reshape(-1, 2)
APART = 2.25
OFF_PLACES = 1.5
OFF_LEADERS = 1.15
# How much longer a leader may be, to avoid each fault.
OVERLAP = 1000
TANGLE = 30
HIDING = 5


class Frame(NamedTuple):
    """The ground on a sheet, and its scale."""

    bounds: Bounds
    mm: float  # the metres in one

    @classmethod
    def around(cls, bounds: Bounds, largest_mm: tuple[int, int]) -> "Frame":
        """Fit some ground to the paper, with room for labels however narrow it is."""
        extent = np.subtract(bounds[2:], bounds[:2])
        mm = max(extent / np.subtract(largest_mm, 2 * MARGIN_MM))
        half = np.maximum(extent / mm + 2 * MARGIN_MM, SMALLEST_MM) * mm / 2
        centre = np.add(bounds[:2], bounds[2:]) / 2
        return cls(tuple(np.r_[centre - half, centre + half].tolist()), float(mm))

    @classmethod
    def square(cls, bounds: Bounds, side_mm: int) -> "Frame":
        """Print some ground at a given width, with no margin."""
        return cls(bounds, (bounds[2] - bounds[0]) / side_mm)

    @property
    def width(self) -> float:
        return self.bounds[2] - self.bounds[0]

    @property
    def height(self) -> float:
        return self.bounds[3] - self.bounds[1]

    @property
    def far(self) -> bool:
        return self.mm > FAR_M_PER_MM

    def holding(self, layer: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        """Return the features that reach into the frame."""
        return layer.iloc[layer.sindex.query(shapely.box(*self.bounds), sort=True)]

    def placed(self, points: Points) -> list[list[int]]:
        """Return map coordinates as the SVG's."""
        corner = self.bounds[0], self.bounds[3]
        found: list[list[int]] = ((points - corner) * (1, -1)).round().astype(int).tolist()
        return found

    def path(self, shapes: Iterable[shapely.Geometry]) -> str:
        """Return the outlines of some shapes as one SVG path."""
        lines, _ = boundary_lines(np.asarray(shapes))
        lines = shapely.simplify(lines, self.mm * DETAIL_MM, preserve_topology=False)
        points, ring = shapely.get_coordinates(lines, return_index=True)
        steps = zip(np.diff(ring, prepend=-1).tolist(), self.placed(points), strict=True)
        return "".join(f"{'M' if starts else ' '}{x} {y}" for starts, (x, y) in steps)

    def paths(self, layer: gpd.GeoDataFrame, column: str = "final") -> dict[str, str]:
        """Return a path for each value of a column."""
        return {name: self.path(own.geometry) for name, own in self.holding(layer).groupby(column)}


def area_sheet(
    area: Area,
    parts: Sequence[Part],
    summary: Summary,
    pictures: Sequence[Picture],
) -> dict[str, Any]:
    """Return the map of an area, with insets of its worst parts if it is too large to show them."""
    graded = area.blocks[area.blocks.final != NOT_ASSESSED]
    work = pd.concat([summary.sites[["geometry"]], graded[["geometry"]]])
    bounds = trimmed(area.bounds, pictures, work)
    frame = min((Frame.around(bounds, room) for room in LARGEST_MM), key=lambda frame: frame.mm)
    own = [part for part in parts if frame.far and part.area is area]
    insets = [
        _sheet(Frame.square(part.bounds, INSET_MM), [], summary, pictures) | {"part": part}
        for part in own
    ]
    return _sheet(frame, own, summary, pictures) | {"name": area.name, "insets": insets}


def _sheet(
    frame: Frame,
    parts: Sequence[Part],
    summary: Summary,
    pictures: Sequence[Picture],
) -> dict[str, Any]:
    blocks = frame.holding(summary.blocks)
    sites = frame.holding(summary.sites)
    damaged = blocks[blocks.final.isin(GRADES[1:])]
    dotted = sites[~sites.block_id.isin(damaged.block_id)] if frame.far else sites
    beyond = shapely.box(*frame.bounds).buffer(frame.width / 10).bounds
    centre = gpd.GeoSeries([shapely.box(*frame.bounds).centroid], crs=blocks.crs).to_crs(4326)
    longitude = centre.x[0]
    latitude = centre.y[0]
    return {
        "frame": frame,
        "latitude": latitude,
        "longitude": longitude,
        "image": _backdrop(pictures, frame),
        "shades": frame.paths(blocks, "shade"),
        "unseen": frame.path(frame.holding(summary.unseen).geometry),
        "ruins": frame.paths(summary.ruins),
        "rubble_on_roads": "" if frame.far else frame.paths(summary.roads).get(RUBBLE_ON_ROAD, ""),
        "borders": frame.path(summary.borders.clip_by_rect(*beyond)),
        "sites": {kind: frame.placed(_spots(own)) for kind, own in dotted.groupby("final")},
        "dot_mm": min(DOT_MM, DOT_M / frame.mm),
        "parts": frame.path([shapely.box(*part.bounds) for part in parts]),
        "callouts": _callouts(frame, summary.sites[:NUMBERED], parts, damaged),
        "bar_m": _round_length(frame.width / 4),
        "turn": -Proj(blocks.crs).get_factors(longitude, latitude).meridian_convergence,
    }


def _spots(sites: gpd.GeoDataFrame) -> Points:
    return np.asarray(shapely.get_coordinates(sites.representative_point().to_numpy()))


def _callouts(
    frame: Frame, sites: gpd.GeoDataFrame, parts: Sequence[Part], damaged: gpd.GeoDataFrame
) -> list[tuple[int | str, list[int], list[int]]]:
    """Return the text, place and centre of each site's number, and each inset's letter."""
    spots = sites.representative_point()
    enlarged = shapely.union_all([shapely.box(*part.bounds) for part in parts])
    shown = sites[spots.within(shapely.box(*frame.bounds)) & ~spots.within(enlarged)]
    texts = [*shown["rank"], *(part.letter for part in parts)]
    # A letter leads to the middle of its square's lower edge, as squares can share a corner.
    edges = [(np.mean(part.bounds[::2]), max(part.bounds[1], frame.bounds[1])) for part in parts]
    places = np.r_[_spots(shown), np.reshape(edges, (-1, 2))]
    radius = LABEL_RADIUS_MM * frame.mm
    centres = place_labels(places, radius, frame.bounds, damaged.geometry.to_numpy())
    return list(zip(texts, frame.placed(places), frame.placed(centres), strict=True))


def _backdrop(pictures: Sequence[Picture], frame: Frame) -> bytes:
    """Return the image in pale grey, so that all colour on a sheet has a meaning."""
    picture = picture_mosaic(taken("after", pictures), frame.bounds, frame.mm * PIXEL_MM)
    pale = ImageOps.colorize(picture.convert("L"), (DARKEST,) * 3, "white", whitepoint=190)
    pale.convert("L").save(jpeg := io.BytesIO(), "JPEG", quality=70)
    return jpeg.getvalue()


def _round_length(metres: float) -> int:
    """Return the longest of 1, 2 or 5 times a power of ten that fits.

    >>> _round_length(380), _round_length(1000)
    (200, 1000)
    """
    power = 10 ** max(0, math.floor(math.log10(metres)))
    return int(max((step * power for step in (2, 5) if step * power <= metres), default=power))


def place_labels(places: Points, radius: float, frame: Bounds, worth_seeing: Shapes) -> Points:
    """Return the centre of a round label for each place, to be joined to it by a leader.

    Each in turn takes the nearest free spot. It avoids the frame's edge, the other labels and
    their places above all, then their leaders, and then what is `worth_seeing`.
    """
    inner = shapely.box(*frame).buffer(-radius * OFF_LEADERS)
    all_places = shapely.multipoints(places)
    sights = shapely.STRtree(worth_seeing)
    centres: list[shapely.Point] = []
    leaders: list[shapely.LineString] = []
    for place in places:
        spots = shapely.points(place + OFFSETS * radius)
        lines = shapely.shortest_line(shapely.Point(place), spots)
        labels = shapely.MultiPoint(centres)
        others = shapely.MultiLineString(leaders)
        overlaps = ~shapely.within(spots, inner) | shapely.dwithin(spots, labels, radius * APART)
        overlaps |= shapely.dwithin(spots, all_places, radius * OFF_PLACES)
        tangles = shapely.intersects(lines, others).astype(int)
        tangles += shapely.dwithin(lines, labels, radius * OFF_LEADERS)
        tangles += shapely.dwithin(spots, others, radius * OFF_LEADERS)
        hides = np.isin(np.arange(len(spots)), sights.query(spots, "dwithin", radius)[0])
        lengths = np.repeat(LEADERS, len(DIRECTIONS))
        best = np.argmin(lengths + OVERLAP * overlaps + TANGLE * tangles + HIDING * hides)
        centres.append(spots[best])
        leaders.append(lines[best])
    return np.asarray(shapely.get_coordinates(centres))

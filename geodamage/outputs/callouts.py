"""Room for the numbers on a printed map, each beside its place and clear of the others."""

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.geometry import Shapes
from geodamage.imagery.raster import Bounds

Points = NDArray[np.float64]

# Lengths are in radii of a label.
LEADERS = np.array([2.2, 3.2, 4.4, 6, 8, 10.5, 13.5, 17])
DIRECTIONS = np.linspace(0, 2 * np.pi, 24, endpoint=False) + np.pi / 4
OFFSETS = (LEADERS[:, None, None] * np.c_[np.cos(DIRECTIONS), np.sin(DIRECTIONS)]).reshape(-1, 2)
APART, OFF_PLACES, OFF_LEADERS = 2.25, 1.5, 1.15
# How much longer a leader may be, to avoid each fault.
OVERLAP, TANGLE, HIDING = 1000, 30, 5


def place_labels(places: Points, radius: float, frame: Bounds, worth_seeing: Shapes) -> Points:
    """Return the centre of a round label for each place, to be joined to it by a leader.

    Each in turn takes the nearest free spot. It avoids the frame's edge, the other labels and
    their places above all, then their leaders, and then what is `worth_seeing`.
    """
    inner = shapely.box(*frame).buffer(-radius * OFF_LEADERS)
    all_places, sights = shapely.multipoints(places), shapely.STRtree(worth_seeing)
    centres: list[shapely.Point] = []
    leaders: list[shapely.LineString] = []
    for place in places:
        spots = shapely.points(place + OFFSETS * radius)
        lines = shapely.shortest_line(shapely.Point(place), spots)
        labels, others = shapely.MultiPoint(centres), shapely.MultiLineString(leaders)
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

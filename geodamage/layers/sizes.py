"""Keeping a layer to a size that can be worked: its part near the image, and limits on that."""

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.errors import InputError
from geodamage.geometry import Shapes, strokes
from geodamage.layers.crs import stated_crs
from geodamage.layers.roles import Region, Role
from geodamage.limits import CROSSINGS, CROSSINGS_A_KM2, VERTICES

BATCH_ROWS = 1000
SAMPLED_SEGMENTS, FEWEST_SAMPLED_CROSSINGS = 1500, 20


def near_region(name: str, frame: gpd.GeoDataFrame, role: Role, region: Region) -> gpd.GeoDataFrame:
    """Return the features that the role wants, and those with no shape, to be counted."""
    extent = frame.total_bounds
    crs = stated_crs(name, frame.crs, region.assume_crs, extent)
    frame = frame.set_crs(crs, allow_override=True)
    if role.whole:
        return frame
    return frame[frame.envelope.intersects(region.surroundings(crs, extent)) | is_broken(frame)]


def is_broken(frame: gpd.GeoDataFrame) -> NDArray[np.bool_]:
    """Say which features have no shape, an empty one, or coordinates that are not numbers."""
    return np.asarray(~np.isfinite(shapely.bounds(frame.geometry.to_numpy())).all(1))


def check_vertices(name: str, vertices: int) -> None:
    if vertices > VERTICES:
        raise InputError(
            f"{name}: has over {VERTICES:,} vertices here. Simplify it, or use --bbox."
        )


def check_crossings(name: str, shapes: Shapes, role: Role, region: Region) -> None:
    """Refuse a tangle, such as GPS tracks, which would take hours to mend or to cut ground with.

    Crossings can grow as the square of the segments, so they are counted in a sample.
    """
    lines, _ = strokes(shapely.get_parts(shapes))
    points, line = shapely.get_coordinates(lines, return_index=True)
    starts = np.flatnonzero(line[:-1] == line[1:])
    if len(starts) ** 2 / 2 <= CROSSINGS:
        return
    chosen = np.random.default_rng(0).choice(starts, min(len(starts), SAMPLED_SEGMENTS), False)
    segments = shapely.linestrings(np.stack([points[chosen], points[chosen + 1]], axis=1))
    first, second = shapely.STRtree(segments).query(segments, "crosses")
    if not role.cuts:  # such shapes may overlap each other freely
        first = first[line[chosen[first]] == line[chosen[second]]]
    if (sampled := len(first) / 2) < FEWEST_SAMPLED_CROSSINGS:
        return
    crossings = sampled * (len(starts) / len(chosen)) ** 2
    tangled_m2 = shapely.box(*shapely.total_bounds(segments[np.unique(first)])).area
    if crossings > CROSSINGS + CROSSINGS_A_KM2 * min(tangled_m2, region.near.area) / 1e6:
        raise InputError(
            f"{name}: its lines cross about {float(f'{crossings:.2g}'):,.0f} times, too many for "
            f"{role.option.removeprefix('--')}. Check that it is the right layer."
        )

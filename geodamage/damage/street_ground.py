"""Ground that streets enclose like a block, but that holds no building of its own.

Rubble falls across a street, and a tall building leans over it in the image, so a river or the
strip between two carriageways can show some of either. Tents on a roundabout can pass for both.

So these hold no buildings: a narrow strip, unless a quarter of it is built on; one between the
carriageways of one street, unless a quarter of it is standing roof; a roundabout, unless half of it
is built on; and a river or verge, which is sparsely built on, and only near its streets.
"""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.geometry import Shapes, in_threads
from geodamage.vectors.blocks import rim_spots
from geodamage.vectors.layout import Layout

STRIP_M = 20  # between centre lines, at the widest
# Across; and area over a circle's with as long a rim.
ROUNDABOUT_M = 120
ROUNDNESS = 0.95
SPOTS = 16
ON_STREET_M = 2
MOST_OF_THE_RIM = 0.7
# Shares of a block's plots that are built on.
SPARSE = 0.1
A_ROW = 0.25
HALF = 0.5
FULL = 0.8


def without_buildings(layout: Layout, tiles: pd.DataFrame) -> pd.Series:
    """Say for each block whether all that looks built on it belongs to the streets around it."""
    blocks = layout.blocks
    areas = tiles.filter(like="_m2").groupby(tiles.block_id).sum()
    areas = areas.reindex(blocks.block_id).set_axis(blocks.index)
    plots_m2 = areas.seen_m2 - areas.street_seen_m2
    built_m2 = areas.building_m2 + areas.lost_m2
    built = built_m2 / plots_m2
    standing = areas.standing_m2 / plots_m2
    street_built = (areas.street_built_m2 / areas.street_seen_m2).fillna(0)

    # What lies thicker on the streets than on the plots came from across them.
    fringe_only = areas.inner_built_m2 < built_m2 / 4
    open_ground = (built < SPARSE) & (built < street_built / 2) & fringe_only

    kinds = _islands(layout)
    own_rubble = ((built > street_built) | (built >= FULL)) & ~kinds.carriageways
    row_of_houses = built.where(own_rubble, standing) >= A_ROW
    return open_ground | (kinds.strip & ~row_of_houses) | (kinds.roundabout & ~(built >= HALF))


def _islands(layout: Layout) -> pd.DataFrame:
    """Find by shape alone each `strip`, those between `carriageways`, and each `roundabout`."""
    blocks = layout.blocks
    kinds = pd.DataFrame(False, blocks.index, ["strip", "carriageways", "roundabout"])
    area = blocks.area
    rim = blocks.length
    circular = (4 * np.pi * area > ROUNDNESS * rim**2) & (rim < np.pi * ROUNDABOUT_M)
    # A block is at its widest no narrower than this, which spares most of them the slow test.
    slim = (area > 0) & (2 * area < STRIP_M * rim)
    shapes = blocks.geometry[circular | slim]
    if shapes.empty or not len(layout.streets):
        return kinds
    shapes = shapes[_along_one(shapes, gpd.GeoSeries(layout.streets, [""] * len(layout.streets)))]
    strips = shapes[in_threads(_widths, shapes.to_numpy()) < STRIP_M]
    kinds["roundabout"] = circular & blocks.index.isin(shapes.index)
    kinds["strip"] = blocks.index.isin(strips.index)
    kinds["carriageways"] = blocks.index.isin(strips.index[_along_one(strips, layout.street_names)])
    return kinds


def _widths(shapes: Shapes) -> NDArray[np.float64]:
    return np.asarray(2 * shapely.length(shapely.maximum_inscribed_circle(shapes, 0.5)))


def _along_one(shapes: gpd.GeoSeries, streets: gpd.GeoSeries) -> pd.Series:
    """Say which shapes have most of their rim on one street. The index holds the streets' names."""
    spots = rim_spots(shapes.to_numpy(), SPOTS).ravel()
    spot, street = streets.sindex.query(spots, "dwithin", distance=ON_STREET_M)
    hits = pd.DataFrame({"shape": spot // SPOTS, "name": streets.index[street], "spot": spot})
    most = hits.groupby(["shape", "name"]).spot.nunique().groupby("shape").max()
    on_it = most.reindex(range(len(shapes)), fill_value=0).set_axis(shapes.index)
    return on_it >= MOST_OF_THE_RIM * SPOTS

"""Layer `labels`: the log as people see it, with what became of each label."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import NOT_ASSESSED
from geodamage.geometry import as_areas, multipolygons
from geodamage.labels.log import SURVEY
from geodamage.labels.subjects import BLOCK, SITE

SWAPPED = "on no block: longitude and latitude look swapped"
AT_ZERO = "on no block: at 0, 0, which is no position"
OFF_THE_MAP = "on no block: outside the mapped area"
FITS_NOTHING = "on no feature: this map has none that they cover most of"
NO_GRADE = "of a building that was not assessed"
UNUSED = (SWAPPED, AT_ZERO, OFF_THE_MAP, FITS_NOTHING, NO_GRADE)
COUNTED = "counted into its block"
NOT_COUNTED = "in a block whose graded buildings settle no class"
ANSWER = "an answer that marks nothing on the map"
LISTED_COLUMNS = [
    "subject",
    "verified",
    "status",
    "author",
    "time",
    "purpose",
    "source",
    "block_id",
]
LISTED_COLUMNS += ["site_id", "question_id", "collapsed"]
LISTED_COLUMNS += ["image", "image_id", "longitude", "latitude", "label_id", "geometry"]
NEAR_M = 20_000


def listing(
    labels: gpd.GeoDataFrame, fates: pd.Series, blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Return every label, given the fates of those that speak of a feature.

    One that lies far off gets no outline, or QGIS would open on half the world.
    """
    swapped = gpd.GeoSeries.from_xy(labels.latitude, labels.longitude, crs=4326)
    of_blocks = labels[labels.index.isin(fates.index) & (labels.subject == BLOCK.name)]
    on_the_map = _touches(labels.geometry, blocks)
    surveyed = labels.purpose == SURVEY
    counted = pd.Series(False, labels.index)
    for source, own in labels[surveyed].groupby("source"):
        counted[own.index] = _touches(own.geometry, of_blocks[of_blocks.source == source])
    reasons = {
        ANSWER: labels.question_id.notna(),
        NO_GRADE: surveyed & (labels.verified == NOT_ASSESSED),
        COUNTED: counted,
        NOT_COUNTED: on_the_map & surveyed,
        FITS_NOTHING: on_the_map,
        AT_ZERO: (labels.longitude == 0) & (labels.latitude == 0),
        SWAPPED: _touches(swapped.to_crs(blocks.crs), blocks),
    }
    unplaced = pd.Series(np.select(list(reasons.values()), list(reasons), OFF_THE_MAP), dtype="str")
    near = labels.dwithin(shapely.box(*blocks.total_bounds), NEAR_M)
    areas = multipolygons(as_areas(labels.geometry.to_numpy()))
    return labels.assign(
        status=fates.reindex(labels.index).astype("str").fillna(unplaced),
        block_id=labels.feature_id.where(labels.subject == BLOCK.name),
        site_id=labels.feature_id.where(labels.subject == SITE.name),
        geometry=gpd.GeoSeries(areas, labels.index, labels.crs).where(near),
    )[LISTED_COLUMNS]


def _touches(shapes: gpd.GeoSeries, others: gpd.GeoDataFrame) -> pd.Series:
    placed = shapes.where(np.isfinite(shapes.bounds).all(axis=1))
    touching = others.sindex.query(placed, "intersects")[0]
    return pd.Series(np.isin(np.arange(len(shapes)), touching), shapes.index)

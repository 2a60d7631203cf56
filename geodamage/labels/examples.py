"""Examples to learn from: small outlines in which someone saw a collapse, or saw none."""

import geopandas as gpd
import pandas as pd

from geodamage.assess.damage_map import DamageMap
from geodamage.classes import COLLAPSED, CONFIRMED, FALSE, STANDING
from geodamage.labels.images import same_image
from geodamage.labels.log import Log, last_words, outline_ids
from geodamage.labels.subjects import BLOCK, BUILDING, ROAD
from geodamage.labels.surveys import HOUSE_RADIUS_M
from geodamage.layers.wording import DESTROYED, INTACT

# A building that is only damaged can look like either, so it teaches nothing.
HAS_COLLAPSED = {COLLAPSED: 1, CONFIRMED: 1, DESTROYED: 1, STANDING: 0, FALSE: 0, INTACT: 0}


def examples(results: DamageMap, log: Log) -> gpd.GeoDataFrame:
    """Return what was said of this image's buildings, sites and squares, where all agree.

    Each outline has `collapsed`, and says whether it is a `footprint`, which may sit off its roof.
    """
    labels, image_id = log.labels, results.about.image_id
    images = [one for one in labels.image_id.unique() if same_image(log.images, one, image_id)]
    labels = labels[labels.image_id.isin(images) & ~labels.subject.isin([BLOCK.name, ROAD.name])]
    labels = last_words(labels)
    said = gpd.GeoDataFrame(
        {
            "collapsed": labels.verified.map(HAS_COLLAPSED),
            "footprint": labels.subject == BUILDING.name,
        },
        geometry=_with_area(labels.geometry, results.buildings),
    )
    said = said[said.collapsed.notna() & said.is_valid & (said.area > 0)]
    on_the_map = results.blocks.sindex.query(said.geometry, "intersects")[0]
    said = said.iloc[pd.unique(on_the_map)].astype({"collapsed": bool})
    said = said[
        ~pd.DataFrame({"outline": outline_ids(said.geometry), "said": said.collapsed}).duplicated()
    ]

    # This finds a dispute, and a site that is false only as it was redrawn smaller.
    ruins = said.geometry[said.collapsed].representative_point()
    holds_one = said.index[said.sindex.query(ruins, "within")[1]]
    contradicted = said.index.isin(holds_one) & ~said.collapsed
    outlines = outline_ids(said.geometry)
    return said[~outlines.isin(outlines[contradicted])].reset_index(drop=True)


def _with_area(shapes: gpd.GeoSeries, footprints: gpd.GeoDataFrame | None) -> gpd.GeoSeries:
    """Give each point the footprint that it lies in, or else the ground of a house."""
    points = shapes[shapes.geom_type == "Point"]
    areas = points.buffer(HOUSE_RADIUS_M, 4)
    if footprints is not None:
        point, footprint = footprints.sindex.query(points, "intersects")
        areas.iloc[point] = footprints.geometry.to_numpy()[footprint]
    return shapes.mask(shapes.index.isin(points.index), areas)

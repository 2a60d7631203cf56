"""A reference, in whatever form it came, as graded polygons beside the map's answers."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.assess.blocks import unit_of
from geodamage.classes import BLOCK_CLASSES, GRADES, MODERATE, NOT_ASSESSED, SEVERE, SLIGHT, grade
from geodamage.layers.wording import BUILDING_STATES, DAMAGED, DESTROYED, INTACT, POSSIBLE

AS_A_WHOLE = {DESTROYED: SEVERE, DAMAGED: MODERATE, POSSIBLE: SLIGHT, INTACT: SLIGHT}
COLLAPSE, NO_COLLAPSE = "collapse", "no_collapse"
NOT_MAPPED = "not_mapped"


def reference_blocks(grades: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return polygons with their `reference` class, and whether it is `doubtful`.

    Graded areas stand as they are. Graded buildings are counted into the blocks. A layer of
    damaged buildings alone gives no rate, only whether each block holds a collapse.
    """
    grades = grades[grades.meaning != NOT_ASSESSED]
    of_buildings, areas = grades.meaning.isin(BUILDING_STATES), grades.whole
    own = grades[areas].assign(
        reference=grades.meaning.replace(AS_A_WHOLE), doubtful=grades.meaning == POSSIBLE
    )

    spots = grades[~areas].assign(
        block=unit_of(grades.geometry[~areas].to_numpy(), blocks.geometry.to_numpy())
    )
    spots = spots[spots.block >= 0]
    counts = pd.crosstab(spots.block, spots.meaning).reindex(
        columns=[*BUILDING_STATES, *BLOCK_CLASSES], fill_value=0
    )
    hit, standing = counts[DESTROYED] + counts[DAMAGED], counts[POSSIBLE] + counts[INTACT]
    if len(spots) and of_buildings.all() and not (grades.meaning == INTACT).any():
        counts = counts.reindex(range(len(blocks)), fill_value=0)
        fallen = counts[DESTROYED if counts[DESTROYED].any() else DAMAGED] > 0
        reference, doubtful = (
            fallen.map({True: COLLAPSE, False: NO_COLLAPSE}),
            ~fallen & counts.any(axis=1),
        )
    else:
        reference = (hit / (hit + standing)).map(grade)
        doubtful = ((hit + counts[POSSIBLE]) / (hit + standing)).map(grade) != reference
        # A point can also grade its whole block. The worst comes first, to win a tie.
        named = counts[[*GRADES[::-1], *BLOCK_CLASSES[len(GRADES) :]]]
        reference = reference.mask(named.any(axis=1), named.idxmax(axis=1))
        doubtful &= ~named.any(axis=1)
    graded = (
        counts[list(BUILDING_STATES)]
        .sum(axis=1)
        .mask(counts[list(BLOCK_CLASSES)].any(axis=1))
        .to_numpy(float)
    )
    counted = gpd.GeoDataFrame(
        {
            "reference": reference.to_numpy(),
            "doubtful": doubtful.to_numpy(),
            "graded_buildings": graded,
        },
        geometry=blocks.geometry.to_numpy()[counts.index.to_numpy(int)],
        crs=blocks.crs,
    )
    joined = pd.concat([own[["reference", "doubtful", "geometry"]], counted], ignore_index=True)
    return joined.astype({"reference": "str", "doubtful": bool})


def compare(
    reference: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, learned: list[str]
) -> gpd.GeoDataFrame:
    """Add the model's class that covers most of each polygon. `verified` plays no part.

    A polygon is `learned` where much of it was a label that the model learned from.
    """
    row, block = blocks.sindex.query(reference.geometry, "intersects")
    shapes = reference.geometry.to_numpy()[row]
    said = blocks.damage
    if reference.reference.isin([COLLAPSE, NO_COLLAPSE]).any():
        said = (blocks.collapses.fillna(0) > 0).map({True: COLLAPSE, False: NO_COLLAPSE})
        said = said.mask((said == NO_COLLAPSE) & (blocks.damage == NOT_ASSESSED), NOT_ASSESSED)
    parts = pd.DataFrame(
        {
            "row": row,
            "said": said.array[block],
            "learned": blocks.block_id.isin(learned).array[block],
        }
    )
    parts["cover"] = shapely.area(
        shapely.intersection(shapes, blocks.geometry.to_numpy()[block])
    ) / shapely.area(shapes)
    parts = parts[parts.groupby("row").cover.transform("sum") >= 0.5]
    widest = (
        parts.groupby(["row", "said"], as_index=False)
        .cover.sum()
        .sort_values("cover")
        .groupby("row")
        .said.last()
    )
    rows = np.arange(len(reference))
    mapped = widest.reindex(rows).fillna(NOT_MAPPED).astype("str").to_numpy()
    seen_before = (parts.cover * parts.learned).groupby(parts.row).sum().reindex(
        rows, fill_value=0
    ) > 0.1
    return reference.assign(
        mapped=mapped, agrees=mapped == reference.reference, learned=seen_before.to_numpy()
    )

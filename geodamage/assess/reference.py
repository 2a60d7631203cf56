"""A reference, in whatever form it came, as graded polygons beside the map's answers."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.assess.blocks import unit_of
from geodamage.classes import BLOCK_CLASSES, GRADES, MODERATE, NOT_ASSESSED, SEVERE, SLIGHT, grade
from geodamage.layers.wording import BUILDING_STATES, DAMAGED, DESTROYED, INTACT, POSSIBLY_DAMAGED

AS_A_WHOLE = {DESTROYED: SEVERE, DAMAGED: MODERATE, POSSIBLY_DAMAGED: SLIGHT, INTACT: SLIGHT}
COLLAPSE, NO_COLLAPSE = "collapse", "no_collapse"
NOT_MAPPED = "not_mapped"
LEAST_MAPPED, MUCH_LEARNED = 0.5, 0.1  # shares of a polygon


def reference_blocks(grades: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return polygons with their `reference` class, and whether it is `doubtful`.

    Graded areas stand as they are. Graded buildings are counted into the blocks. A layer of
    damaged buildings alone gives no rate, only whether each block holds a collapse.
    """
    grades = grades[grades.meaning != NOT_ASSESSED]
    areas, spots = grades[grades.whole], grades[~grades.whole]
    areas = areas.assign(
        reference=areas.meaning.replace(AS_A_WHOLE), doubtful=areas.meaning == POSSIBLY_DAMAGED
    )
    spots = spots.assign(block=unit_of(spots.geometry.to_numpy(), blocks.geometry.to_numpy()))
    spots = spots[spots.block >= 0]
    counts = pd.crosstab(spots.block, spots.meaning)
    counts = counts.reindex(columns=[*BUILDING_STATES, *BLOCK_CLASSES], fill_value=0)
    damage_only = grades.meaning.isin(BUILDING_STATES).all() and INTACT not in set(grades.meaning)
    if len(spots) and damage_only:
        counts = counts.reindex(range(len(blocks)), fill_value=0)
        classes = _by_collapses(counts)
    else:
        classes = _by_rate(counts)

    graded_whole = counts[list(BLOCK_CLASSES)].any(axis=1)
    buildings = counts[list(BUILDING_STATES)].sum(axis=1).mask(graded_whole).astype(float)
    outlines = blocks.geometry.to_numpy()[counts.index.to_numpy(int)]
    table = classes.assign(graded_buildings=buildings)
    counted = gpd.GeoDataFrame(table, geometry=outlines, crs=blocks.crs)
    joined = pd.concat([areas[["reference", "doubtful", "geometry"]], counted], ignore_index=True)
    return joined.astype({"reference": "str", "doubtful": bool})


def _by_collapses(counts: pd.DataFrame) -> pd.DataFrame:
    """Say which blocks hold a collapse. One with only lesser damage is in doubt."""
    fallen = counts[DESTROYED if counts[DESTROYED].any() else DAMAGED] > 0
    reference = fallen.map({True: COLLAPSE, False: NO_COLLAPSE})
    return pd.DataFrame({"reference": reference, "doubtful": ~fallen & counts.any(axis=1)})


def _by_rate(counts: pd.DataFrame) -> pd.DataFrame:
    """Class blocks by their buildings. One whose class hangs on the doubtful ones is in doubt."""
    hit = counts[DESTROYED] + counts[DAMAGED]
    buildings = hit + counts[POSSIBLY_DAMAGED] + counts[INTACT]
    reference = (hit / buildings).map(grade)
    at_worst = ((hit + counts[POSSIBLY_DAMAGED]) / buildings).map(grade)
    # A point can also grade its whole block. The worst comes first, to win a tie.
    named = counts[[*GRADES[::-1], *BLOCK_CLASSES[len(GRADES) :]]]
    is_named = named.any(axis=1)
    return pd.DataFrame(
        {
            "reference": reference.mask(is_named, named.idxmax(axis=1)),
            "doubtful": (at_worst != reference) & ~is_named,
        }
    )


def compare(
    reference: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, learned: list[str]
) -> gpd.GeoDataFrame:
    """Add the model's class that covers most of each polygon. `verified` plays no part.

    A polygon is `learned` where much of it was a label that the model learned from.
    """
    said = blocks.damage
    if reference.reference.isin([COLLAPSE, NO_COLLAPSE]).any():
        said = (blocks.collapses.fillna(0) > 0).map({True: COLLAPSE, False: NO_COLLAPSE})
        said = said.mask((said == NO_COLLAPSE) & (blocks.damage == NOT_ASSESSED), NOT_ASSESSED)
    row, block = blocks.sindex.query(reference.geometry, "intersects")
    shapes = reference.geometry.to_numpy()[row]
    shared = shapely.intersection(shapes, blocks.geometry.to_numpy()[block])
    parts = pd.DataFrame(
        {
            "row": row,
            "said": said.array[block],
            "learned": blocks.block_id.isin(learned).array[block],
            "share": shapely.area(shared) / shapely.area(shapes),
        }
    )
    parts = parts[parts.groupby("row").share.transform("sum") >= LEAST_MAPPED]

    rows = np.arange(len(reference))
    by_class = parts.groupby(["row", "said"], as_index=False).share.sum()
    widest = by_class.sort_values("share").groupby("row").said.last()
    mapped = widest.reindex(rows).fillna(NOT_MAPPED).astype("str").to_numpy()
    learned_share = np.bincount(parts.row, parts.share * parts.learned, len(rows))
    return reference.assign(
        mapped=mapped, agrees=mapped == reference.reference, learned=learned_share > MUCH_LEARNED
    )

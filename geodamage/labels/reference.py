"""References and labels from a file, in any form, as graded polygons beside the map's classes."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import (
    BLOCK_CLASSES,
    DAMAGED,
    GRADES,
    MODERATE,
    NOT_ASSESSED,
    NOT_MAPPED,
    SEVERE,
    SLIGHT,
    grade,
)
from geodamage.errors import InputError
from geodamage.geometry import containing_polygon
from geodamage.vectors.blocks import SLIVER_M2
from geodamage.vectors.reading import Source, source_name
from geodamage.vectors.references import read_grades
from geodamage.vectors.region import Region
from geodamage.vectors.vocabulary import (
    BUILDING_STATES,
    DESTROYED,
    INTACT,
    POSSIBLY_DAMAGED,
    Vocabulary,
)

AS_A_WHOLE = {DESTROYED: SEVERE, DAMAGED: MODERATE, POSSIBLY_DAMAGED: SLIGHT, INTACT: SLIGHT}
COLLAPSE = "collapse"
NO_COLLAPSE = "no_collapse"
# Shares of a polygon.
LEAST_MAPPED = 0.5
MUCH_LEARNED = 0.1

FEWEST_GRADED = 3


def reference_blocks(grades: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return polygons with their `reference` class, and whether it is `doubtful`.

    Graded areas stand as they are. Graded buildings are counted into the blocks. A layer of
    damaged buildings alone gives no rate, only whether each block holds a collapse.
    """
    grades = grades[grades.meaning != NOT_ASSESSED]
    areas = grades[grades.whole]
    spots = grades[~grades.whole]
    areas = areas.assign(
        reference=areas.meaning.replace(AS_A_WHOLE), doubtful=areas.meaning == POSSIBLY_DAMAGED
    )
    spots = spots.assign(
        block=containing_polygon(spots.geometry.to_numpy(), blocks.geometry.to_numpy())
    )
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


def compare_with_reference(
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


def read_reference(
    source: Source, option: str, region: Region, blocks: gpd.GeoDataFrame, vocabulary: Vocabulary
) -> gpd.GeoDataFrame:
    """Return the graded polygons that a file gives on the image."""
    grades = checked_grades(source, option, region, blocks, vocabulary)
    return graded_polygons(source_name(source), grades, region, blocks)


def checked_grades(
    source: Source,
    option: str,
    region: Region,
    blocks: gpd.GeoDataFrame,
    vocabulary: Vocabulary,
) -> gpd.GeoDataFrame:
    """Return a file's graded features, unless they grade houses in the words of blocks."""
    grades = read_grades(source, option, region, blocks, vocabulary)
    if grades_houses(grades[grades.meaning.isin(GRADES)], blocks):
        raise InputError(
            f"{source_name(source)}: gives one block several classes, so they seem to be of "
            "buildings. Say what each means, as --word LABEL=intact (or damaged, destroyed)."
        )
    return grades


def graded_polygons(
    name: str, grades: gpd.GeoDataFrame, region: Region, blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Return a file's grades as graded polygons on the image."""
    reference = reference_blocks(grades, blocks)
    reference = reference[reference.intersects(region.area)].reset_index(drop=True)
    if reference.empty:
        raise InputError(f"{name}: none of its graded features lies in a block. Check the file.")
    return reference


def grades_houses(classes: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> bool:
    """Spot a survey of houses in the words of blocks. Its commonest word would hide the damage."""
    if not classes.area.median() < SLIVER_M2:  # no street block is smaller
        return False
    block = containing_polygon(classes.geometry.to_numpy(), blocks.geometry.to_numpy())
    rows = classes.to_wkb().assign(block=block)[block >= 0]
    # Colleagues may disagree about a block, and someone may grade the same spot again.
    distinct = rows.groupby(["block", "author"], dropna=False)[["geometry", "meaning"]].nunique()
    return bool(((distinct.geometry >= FEWEST_GRADED) & (distinct.meaning > 1)).any())


def settled_blocks(
    name: str, grades: gpd.GeoDataFrame, region: Region, blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Return the polygons whose class a file's grades settle, and refuse it if they settle none."""
    labels = graded_polygons(name, grades, region, blocks)
    if not labels.reference.isin(BLOCK_CLASSES).all():
        raise InputError(
            f"{name}: lists damaged buildings only, which gives no share of a "
            "block. Add the undamaged ones, or label blocks."
        )
    if (found := sure_polygons(labels, blocks)).empty:
        raise InputError(
            f"{name}: no block has {FEWEST_GRADED} or more graded buildings that "
            "settle its class. Grade more of them, or label blocks."
        )
    return found


def sure_polygons(labels: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Keep the gathered polygons whose class is sure. One standing house makes no block slight."""
    known = blocks.get("buildings", pd.Series(0, blocks.index)).iloc[
        containing_polygon(labels.geometry.to_numpy(), blocks.geometry.to_numpy())
    ]
    thin = labels.graded_buildings < np.maximum(FEWEST_GRADED, known.to_numpy(float) / 2)
    return labels[labels.reference.isin(BLOCK_CLASSES) & ~(labels.doubtful | thin)]

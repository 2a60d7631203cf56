"""References and labels from a file, gathered into blocks."""

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.assess.blocks import SLIVER_M2, unit_of
from geodamage.assess.reference import reference_blocks
from geodamage.classes import BLOCK_CLASSES, GRADES
from geodamage.errors import InputError
from geodamage.layers.references import read_grades
from geodamage.layers.roles import Region
from geodamage.layers.vectors import Source, source_name
from geodamage.layers.wording import Wording

FEWEST_GRADED = 3


def read_reference(
    source: Source, option: str, region: Region, blocks: gpd.GeoDataFrame, wording: Wording
) -> gpd.GeoDataFrame:
    """Return the graded polygons that a file gives on the image."""
    grades = checked_grades(source, option, region, blocks, wording)
    return graded_polygons(source_name(source), grades, region, blocks)


def checked_grades(
    source: Source,
    option: str,
    region: Region,
    blocks: gpd.GeoDataFrame,
    wording: Wording,
    everywhere: bool = False,
) -> gpd.GeoDataFrame:
    """Return a file's graded features, unless they grade houses in the words of blocks."""
    grades = read_grades(source, option, region, blocks, wording, everywhere)
    if _grades_houses(grades[grades.meaning.isin(GRADES)], blocks):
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


def _grades_houses(classes: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> bool:
    """Spot a survey of houses in the words of blocks. Its commonest word would hide the damage."""
    if not classes.area.median() < SLIVER_M2:  # no street block is smaller
        return False
    block = unit_of(classes.geometry.to_numpy(), blocks.geometry.to_numpy())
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
        unit_of(labels.geometry.to_numpy(), blocks.geometry.to_numpy())
    ]
    thin = labels.graded_buildings < np.maximum(FEWEST_GRADED, known.to_numpy(float) / 2)
    return labels[labels.reference.isin(BLOCK_CLASSES) & ~(labels.doubtful | thin)]

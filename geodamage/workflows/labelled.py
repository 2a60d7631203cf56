"""References and labels from a file, gathered into blocks."""

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.assess.blocks import SLIVER_M2, unit_of
from geodamage.assess.reference import reference_blocks
from geodamage.classes import BLOCK_CLASSES, GRADES
from geodamage.errors import InputError
from geodamage.layers.references import Wording, read_grades
from geodamage.layers.roles import Site
from geodamage.layers.vectors import Source, source_name

FEWEST_GRADED = 3


def read_reference(
    source: Source, option: str, site: Site, blocks: gpd.GeoDataFrame, wording: Wording
) -> gpd.GeoDataFrame:
    grades = read_grades(source, option, site, blocks, wording)
    if _grades_houses(grades[grades.meaning.isin(GRADES)], blocks):
        raise InputError(
            f"{source_name(source)}: gives one block several classes, so they seem to be of "
            "buildings. Say what each means, as --word LABEL=intact (or damaged, destroyed)."
        )
    reference = reference_blocks(grades, blocks)
    reference = reference[reference.intersects(site.area)].reset_index(drop=True)
    if reference.empty:
        raise InputError(
            f"{source_name(source)}: none of its graded features lies in a block. Check the file."
        )
    return reference


def _grades_houses(classes: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> bool:
    """Spot a survey of houses in the words of blocks. Its commonest word would hide the damage."""
    if not classes.area.median() < SLIVER_M2:  # no street block is smaller
        return False
    block = unit_of(classes.geometry.to_numpy(), blocks.geometry.to_numpy())
    words = classes.meaning[block >= 0].groupby(block[block >= 0])
    return bool(((words.size() >= FEWEST_GRADED) & (words.nunique() > 1)).any())


def read_class_labels(
    source: Source, site: Site, blocks: gpd.GeoDataFrame, wording: Wording
) -> gpd.GeoDataFrame:
    """Return polygons whose class is sure enough to learn from."""
    labels = read_reference(source, "--labels", site, blocks, wording)
    if not labels.reference.isin(BLOCK_CLASSES).all():
        raise InputError(
            f"{source_name(source)}: lists damaged buildings only, which gives no share of a "
            "block. Add the undamaged ones, or label blocks."
        )
    # One standing house does not make its block slight.
    known = blocks.get("buildings", pd.Series(0, blocks.index)).iloc[
        unit_of(labels.geometry.to_numpy(), blocks.geometry.to_numpy())
    ]
    thin = labels.graded_buildings < np.maximum(FEWEST_GRADED, known.to_numpy(float) / 2)
    if (labels.doubtful | thin).all():
        raise InputError(
            f"{source_name(source)}: no block has {FEWEST_GRADED} or more graded buildings that "
            "settle its class. Grade more of them, or label blocks."
        )
    return labels[~(labels.doubtful | thin)]

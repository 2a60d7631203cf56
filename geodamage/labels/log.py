"""The analyst's labels, kept with the ground they were given for, whatever the blocks do."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.assess.damage_map import About
from geodamage.classes import BLOCK_CLASSES, SEVERE, SLIGHT
from geodamage.layers.wording import DESTROYED, INTACT, MEANINGS, fold

COLUMNS = ["verified", "block_id", "source", "image", "image_id"]
TYPED = "verified column"  # the source of labels that came from no file
NOT_A_CLASS, ANOTHER_IMAGE = "verified is not a class", "verified was given for another image"
SAME_GROUND = 0.8  # overlap over union, below which a label was given for another outline
CLASSES = {word: meaning for word, meaning in MEANINGS.items() if meaning in BLOCK_CLASSES}
CLASSES |= {DESTROYED: SEVERE, "collapsed": SEVERE, INTACT: SLIGHT}


def no_labels(crs: object) -> gpd.GeoDataFrame:
    return gpd.GeoDataFrame({name: pd.array([], "str") for name in COLUMNS}, geometry=[], crs=crs)


def add_labels(labels: gpd.GeoDataFrame, given: gpd.GeoDataFrame, about: About) -> gpd.GeoDataFrame:
    """Append polygons with `verified`. Each replaces its source's label for the same ground."""
    given = given.assign(image=about.inputs["image"], image_id=about.image_id).to_crs(labels.crs)
    old, new = given.sindex.query(labels.geometry, "intersects")
    same = shapely.equals(labels.geometry.to_numpy()[old], given.geometry.to_numpy()[new])
    same &= labels.image_id.to_numpy()[old] == about.image_id
    same &= labels.source.to_numpy()[old] == given.source.to_numpy()[new]
    kept = labels.drop(labels.index[old[same]])
    added = given.reindex(columns=[*COLUMNS, "geometry"]).astype(dict.fromkeys(COLUMNS, "str"))
    return pd.concat([kept, added], ignore_index=True)


def gather(labels: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame, about: About) -> gpd.GeoDataFrame:
    """Add what was typed into `verified` since the file was written.

    A cleared value is a label too, an empty one, so that an older label does not come back.
    Unticking `review` gives a doubted label again, for this block and image.
    """
    typed = blocks.verified.astype("str").fillna("").str.strip()
    confirmed = (typed != "") & blocks.review_reason.notna() & blocks.review.eq(False)
    edited = blocks.assign(verified=typed.where(typed != ""))[
        confirmed | (typed != blocks.verified_before.fillna(""))
    ]
    return add_labels(
        labels, edited[["verified", "block_id", "geometry"]].assign(source=TYPED), about
    )


def fill(
    blocks: gpd.GeoDataFrame, labels: gpd.GeoDataFrame, image_id: str
) -> tuple[gpd.GeoDataFrame, pd.Series]:
    """Give each block the newest label that covers most of it, a typed one before a file's.

    Also returns any doubt about that label.
    """
    outlines = shapely.make_valid(labels.geometry.to_numpy())
    label, block = blocks.sindex.query(outlines, "intersects")
    shapes = blocks.geometry.to_numpy()[block]
    shared = shapely.area(shapely.intersection(shapes, outlines[label]))
    found = pd.DataFrame(labels[COLUMNS].iloc[label]).set_axis(blocks.index[block])
    found["alike"] = shared / (shapely.area(shapes) + shapely.area(outlines[label]) - shared)
    found["age"] = label
    # The user's own blocks can overlap. A label whose block is still here is that block's alone.
    has_own = found.age.isin(found.age[found.alike > 0.999])
    found = found[(shared > shapely.area(shapes) / 2) & (~has_own | (found.alike > 0.999))]
    cleared = found.age.where(found.verified.isna(), -1).groupby(level=0).transform("max")
    found = found[found.age > cleared]
    scenes = set(image_id.split("+"))  # adding a scene to a map does not make it another image
    this_image = [bool(scenes.intersection(ids.split("+"))) for ids in found.image_id.fillna("")]
    found = found.assign(this_image=this_image, typed=found.source == TYPED).sort_values(
        ["this_image", "typed", "age"]
    )
    found = found.groupby(level=0).tail(1).reindex(blocks.index)

    known = found.verified.map(fold, na_action="ignore").map(CLASSES).astype("str")
    verified = known.fillna(found.verified).astype("str")
    doubts = np.select(
        [verified.isna(), known.isna(), found.this_image.eq(False), found.alike < SAME_GROUND],
        ["", NOT_A_CLASS, ANOTHER_IMAGE, "verified was given for another outline"],
        "",
    )
    return blocks.assign(verified=verified, verified_before=verified), pd.Series(
        doubts, blocks.index, "str"
    )

"""Damage that was verified on an outline which is no block of this map."""

from dataclasses import replace

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.assess.totals import final_class
from geodamage.classes import MODERATE, NO_BUILDINGS, SEVERE
from geodamage.labels.log import SURVEY, Log, outline_ids
from geodamage.labels.rule import SAME_FEATURE, as_areas, find_claims, resolve
from geodamage.labels.subjects import BLOCK

OVERLAP = 0.1  # of the smaller of a label and a block. Less is a border drawn a little differently


def flag_strays(blocks: gpd.GeoDataFrame, log: Log, image_id: str) -> gpd.GeoDataFrame:
    """Flag each block of which a part was verified worse, unless it has been verified since."""
    claims = find_claims(blocks.geometry, BLOCK, log.labels)
    labels = log.labels.drop(claims.label[claims.alike > SAME_FEATURE])
    labels = labels[(labels.subject == BLOCK.name) & (labels.purpose != SURVEY)]
    if not labels.verified.isin([MODERATE, SEVERE]).any():
        return blocks
    parts = _overlaps(blocks, _damaged_outlines(replace(log, labels=labels), image_id))

    sound = blocks.index[blocks.verified.notna() & ~blocks.review]
    verified_at = claims[claims.feature.isin(sound)].groupby("feature").time.max()
    verified_at = verified_at.reindex(parts.block).set_axis(parts.index)
    settled = verified_at.notna() & ~(verified_at <= parts.time)
    shown = BLOCK.rank(final_class(blocks))[parts.block].to_numpy()
    parts = parts[~settled & (BLOCK.rank(parts.verified) > shown)]

    worst = parts.sort_values("verified", key=BLOCK.rank).groupby("block").verified.last()
    found = ("part of it was verified as " + worst).reindex(blocks.index).fillna("")
    reason = (blocks.review_reason.fillna("") + "; " + found).str.strip("; ")
    return blocks.assign(review=reason != "", review_reason=reason.where(reason != ""))


def _damaged_outlines(log: Log, image_id: str) -> gpd.GeoDataFrame:
    """Apply the rule to the labels' own outlines, so that a corrected label counts no more."""
    labels = log.labels.sort_values("time", kind="stable", na_position="first")
    last = labels[~outline_ids(labels.geometry).duplicated(keep="last")]
    outlines = last.set_geometry(as_areas(last.geometry.to_numpy()), crs=last.crs)
    verdicts = resolve(outlines.assign(damage=NO_BUILDINGS), BLOCK, log, image_id).features
    return outlines.assign(verified=verdicts.verified)[verdicts.verified.isin([MODERATE, SEVERE])]


def _overlaps(blocks: gpd.GeoDataFrame, outlines: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return an outline's row for each `block` that shares some ground with it."""
    outline, block = blocks.sindex.query(outlines.geometry, "intersects")
    grounds, shapes = outlines.geometry.to_numpy()[outline], blocks.geometry.to_numpy()[block]
    shared_m2 = shapely.area(shapely.intersection(grounds, as_areas(shapes)))
    enough = shared_m2 > OVERLAP * shapely.area([grounds, shapes]).min(axis=0)
    parts = outlines[["verified", "time"]].iloc[outline].assign(block=blocks.index[block])
    return parts[enough].reset_index(drop=True)

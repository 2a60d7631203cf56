"""Turning what the analyst did to a layer of the GeoPackage into labels."""

from dataclasses import dataclass

import geopandas as gpd
import pandas as pd

from geodamage.assess.damage_map import About
from geodamage.classes import FALSE
from geodamage.labels.log import CORRECTION, DRAWING, RULING, as_labels, label_ids, outline_ids
from geodamage.labels.rule import find_claims
from geodamage.labels.subjects import LABEL_COLUMNS, OUTLINE, SITE, Subject

TYPED = "verified column"  # the source of labels that came from no file


@dataclass(frozen=True)
class Editor:
    """Who edited a GeoPackage, as far as can be told where QGIS did not note it."""

    name: str
    copy: str


def find_edits(view: gpd.GeoDataFrame, subject: Subject) -> gpd.GeoDataFrame:
    """Return the features that were drawn, or whose `verified` or `review` was changed.

    Clearing `verified` is an edit too. Unticking `review` confirms what the feature shows.
    """
    view = view[view.geometry.notna() & ~view.is_empty]
    wanted = {*LABEL_COLUMNS, subject.key, subject.answer or OUTLINE}
    view = view.reindex(columns=[*wanted, "geometry"])
    typed, before = (subject.understood(view[name]) for name in ("verified", "verified_before"))
    changed = typed.fillna("") != before.fillna("")
    said = typed.where(changed, typed.fillna(view.unconfirmed.astype("str")))
    unticked = view.review_reason.notna() & view.review.eq(False).fillna(False)
    ruled = unticked & (changed | said.notna())
    drawn = view[OUTLINE].isna() & (subject.if_drawn is not None)
    if subject is SITE:  # the other outlines are the user's own, and come from their files
        drawn |= view[OUTLINE] != outline_ids(view.geometry)
    edits = view.assign(
        verified=said.mask(drawn & said.isna(), subject.if_drawn),
        purpose=pd.Series(CORRECTION, view.index).mask(ruled, RULING).mask(drawn, DRAWING),
        feature_id=view[subject.key],
        mapped=subject.answers(view),
    )
    return edits[changed | ruled | drawn]


def removed_sites(view: gpd.GeoDataFrame, shown: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the sites that were deleted or redrawn: the model's as false, others cleared."""
    gone = shown[~outline_ids(shown.geometry).isin(outline_ids(view.geometry))]
    return gone.assign(
        verified=pd.Series(FALSE, gone.index, "str").mask(gone.drawn),
        purpose=CORRECTION,
        feature_id=gone.site_id,
        mapped=gone.certainty,
    )


def as_typed_labels(
    edits: gpd.GeoDataFrame, subject: Subject, seen: gpd.GeoDataFrame, about: About, editor: Editor
) -> gpd.GeoDataFrame:
    """Return edits as labels, given the labels that the editor could see."""
    stamps = edits.reindex(columns=["edited_by", "edited_at"]).astype("str")
    milliseconds = pd.to_numeric(stamps.edited_at, errors="coerce")
    labels = as_labels(
        edits.assign(
            subject=subject.name,
            author=stamps.edited_by.where(stamps.edited_by != "").fillna(editor.name),
            time=pd.to_datetime(milliseconds, errors="coerce", unit="ms", utc=True),
            source=TYPED,
            copy=editor.copy,
            image=about.image_name,
            image_id=about.image_id,
        )
    )
    # An edit must keep its id until it is logged, however often its file is read till then.
    unstamped_ids = label_ids(labels, editor.copy, about.run, len(seen))
    under = find_claims(labels.geometry, subject, seen)
    over = labels.loc[under.feature].set_axis(under.index)
    under = under[(over.purpose == RULING) | (over.author == under.author)]
    return as_labels(
        labels.assign(
            label_id=label_ids(labels).mask(labels.time.isna(), unstamped_ids),
            time=labels.time.fillna(pd.Timestamp.now("UTC")),
            replaces=under.label_id.astype(object).groupby(under.feature).agg(list),
        )
    )

"""Turning what the analyst did to a layer of the GeoPackage into labels."""

import getpass
import socket
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.classes import FALSE
from geodamage.damage.damage_map import About
from geodamage.labels.images import images_at
from geodamage.labels.log import (
    CORRECTION,
    DRAWING,
    RULING,
    TYPED,
    as_labels,
    digest,
    label_ids,
    outline_ids,
)
from geodamage.labels.rule import find_claims
from geodamage.labels.subjects import LABEL_COLUMNS, MODEL_STATE, OUTLINE, SITE, STAMPS, Subject
from geodamage.labels.surveys import collapses_in_squares, surveyed


@dataclass(frozen=True)
class Editor:
    """Who edited a GeoPackage, as far as can be told where QGIS did not note it."""

    name: str
    copy: str


def this_user(path: Path) -> Editor:
    """Return whoever runs the command, as the editor of their own GeoPackage."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user can have no name
        name = "analyst"
    return Editor(name, _place(path))


def someone_else(path: Path) -> Editor:
    """Return the unknown author of a file. Colleagues' files often have the same name."""
    return Editor(f"{path.name} {_place(path)[:4]}", _place(path))


def _place(path: Path) -> str:
    return digest(socket.gethostname(), path.resolve())


def find_edits(view: gpd.GeoDataFrame, subject: Subject) -> gpd.GeoDataFrame:
    """Return the features that were drawn, or whose `verified` or `review` was changed.

    Clearing `verified` is an edit too. Unticking `review` confirms what the feature shows, and
    never the milder label that is held back.
    """
    view = view[view.geometry.notna() & ~view.is_empty]
    wanted = {*LABEL_COLUMNS, "drawn", subject.key, subject.answer, MODEL_STATE}
    view = view.reindex(columns=[*wanted, "geometry"])
    typed, before = (subject.understood(view[name]) for name in ("verified", "verified_before"))
    changed = typed.fillna("") != before.fillna("")
    unticked = view.review_reason.notna() & view.review.eq(False).fillna(False)
    mapped = view[MODEL_STATE].astype("str").fillna(subject.answers(view).astype("str"))
    upheld = mapped.where(mapped.isin(subject.choices), subject.if_drawn)
    said = typed.fillna(upheld.where(unticked & ~changed & view.unconfirmed.notna()))
    ruled = unticked & (changed | said.notna())
    drawn = _newly_drawn(view, subject)
    edits = view.assign(
        verified=said.mask(drawn & said.isna(), subject.if_drawn),
        purpose=pd.Series(CORRECTION, view.index).mask(ruled, RULING).mask(drawn, DRAWING),
        feature_id=view[subject.key],
        mapped=mapped,
    )
    return edits[changed | ruled | drawn]


def _newly_drawn(view: gpd.GeoDataFrame, subject: Subject) -> pd.Series:
    """Find the outlines that were drawn, copied to another place, or reshaped.

    A building or road from the user's own file is not reshaped here, but in that file.
    """
    if subject.if_drawn is None:
        return pd.Series(False, view.index)
    known_as = view[OUTLINE].astype("str")
    moved = known_as != outline_ids(view.geometry)
    copied = (~moved).groupby(known_as, dropna=False).transform("any")
    may_move = view.drawn.eq(True).fillna(False) | (subject is SITE)
    return moved & (known_as.isna() | copied | may_move)


def find_removals(view: gpd.GeoDataFrame, shown: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return what was deleted or redrawn: the model's sites as false, and drawings cleared."""
    outlines = outline_ids(shown.geometry).astype(object)  # Arrow's strings are slow to look up
    gone = shown[~outlines.isin(outline_ids(view.geometry))]
    return gone.rename(columns={"site_id": "feature_id", "certainty": "mapped"}).assign(
        verified=pd.Series(FALSE, gone.index, "str").mask(gone.drawn), purpose=CORRECTION
    )


def as_typed_labels(
    edits: gpd.GeoDataFrame, subject: Subject, seen: gpd.GeoDataFrame, about: About, editor: Editor
) -> gpd.GeoDataFrame:
    """Return edits as labels, given the labels that the editor could see."""
    edits = edits.reset_index(drop=True)
    signed = signatures(edits, editor)
    # QGIS can hold an edit unsaved while another image is mapped.
    labels = as_labels(
        edits.assign(subject=subject.name, **signed, **images_at(signed.time, about))
    )
    derived = surveyed(seen, subject), collapses_in_squares(seen)
    under = find_claims(labels.geometry, subject, pd.concat([seen, *derived], ignore_index=True))
    over = labels.loc[under.feature].set_axis(under.index)
    under = under[(over.purpose == RULING) | (over.author == under.author)]
    replaces = under.label_id.astype(object).groupby(under.feature).agg(list)
    return with_ids(labels, replaces, seen, about, editor)


def signatures(edits: pd.DataFrame, editor: Editor) -> pd.DataFrame:
    """Return who made each edit, when and where, by the stamps that QGIS gave it."""
    stamps = edits.reindex(columns=STAMPS).astype("str")
    milliseconds = pd.to_numeric(stamps.edited_at, errors="coerce")
    return pd.DataFrame(
        {
            "author": stamps.edited_by.where(stamps.edited_by != "").fillna(editor.name),
            "time": pd.to_datetime(milliseconds, errors="coerce", unit="ms", utc=True),
            "source": TYPED,
            "copy": editor.copy,
        }
    )


def with_ids(
    labels: gpd.GeoDataFrame,
    replaces: pd.Series,
    seen: gpd.GeoDataFrame,
    about: About,
    editor: Editor,
) -> gpd.GeoDataFrame:
    """Give typed labels their ids, a time, and the ids of those that they were typed over."""
    # An edit must keep its id until it is logged, however often its file is read till then.
    unstamped_ids = label_ids(labels, editor.copy, about.run, len(seen))
    return as_labels(
        labels.assign(
            label_id=label_ids(labels).mask(labels.time.isna(), unstamped_ids),
            time=labels.time.fillna(earliest_time(seen, about)),
            replaces=replaces,
        )
    )


def earliest_time(seen: gpd.GeoDataFrame, about: About) -> pd.Timestamp:
    """Date an edit with no stamp just after what its editor saw, so that it outranks no other."""
    past = seen.time[seen.time < pd.Timestamp.now("UTC")]
    return max([pd.Timestamp(about.created).tz_convert("UTC"), *past]) + pd.Timedelta(1, "us")

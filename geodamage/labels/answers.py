"""Answers: counts of collapsed buildings, as labels in the log and as layer `questions`.

An answer about a footprint or a site is also a label of it, under the one rule.
"""

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.classes import COLLAPSED, CONFIRMED, FALSE, STANDING
from geodamage.damage.damage_map import About
from geodamage.errors import InputError
from geodamage.geometry import multipolygons
from geodamage.labels.edits import Editor, signatures, with_ids
from geodamage.labels.log import WITHDRAWN, Log, as_labels, last_answers
from geodamage.labels.subjects import BUILDING, SITE, STAMPS
from geodamage.notes import note
from geodamage.vectors.vocabulary import fold

QUESTIONS = "questions"  # the layer
CANNOT_TELL = -1  # in the layer, where null is no answer yet
CANNOT_TELL_WORDS = {fold(word) for word in ("", "-1", "?", "cannot tell", "unknown", "n/a", "na")}
BEFORE = "collapsed_before"  # hidden; from it, edits are found
LARGEST_COUNT = 999


def counts(typed: pd.Series, source: str) -> pd.Series:
    """Read answers as whole numbers, with null for "cannot tell". The index names their rows."""
    words = typed.astype("str").fillna("").str.strip().str.replace(r"[.,]0$", "", regex=True)
    untold = words.map(fold).isin(CANNOT_TELL_WORDS)
    numbers = pd.to_numeric(words.where(words.str.fullmatch("[0-9]{1,9}")))
    if len(wrong := typed[~untold & ~(numbers <= LARGEST_COUNT)]):
        raise InputError(
            f"{source} {wrong.index[0]}: {str(wrong.iloc[0])!r} is no count of collapsed "
            'buildings. Write 0, 1, 2 and so on, or "cannot tell".'
        )
    return numbers.astype("Int64")


def typed_in_a_file(
    typed: pd.Series, ids: pd.Series, questions: pd.DataFrame, name: str
) -> dict[str, pd.Series]:
    """Return `collapsed` and `purpose` for a file's rows, in which an answer can be withdrawn."""
    asked = questions.set_index("question_id").loc[ids].set_axis(ids.index)
    withdrawn = typed.astype("str").fillna("").map(fold) == WITHDRAWN
    collapsed = counts(typed.mask(withdrawn), f"{name}, row")
    if len(several := collapsed[(collapsed > 1).fillna(False) & (asked.subject == BUILDING.name)]):
        note(
            name,
            f"row {several.index[0]} has {several.iloc[0]} for one footprint. Such an answer "
            f"counts as 1 ({len(several):,} in all). If it was a slip for 0, answer again.",
        )
    return {"collapsed": collapsed, "purpose": asked.purpose.mask(withdrawn, WITHDRAWN)}


def as_answers(rows: pd.DataFrame, questions: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return rows with a known `question_id` and a count in `collapsed` as labels, without ids."""
    asked = questions.set_index("question_id").loc[rows.question_id].set_axis(rows.index)
    of_a_site = asked.subject == SITE.name
    found = (rows.collapsed > 0).fillna(False)
    words = np.where(
        of_a_site, np.where(found, CONFIRMED, FALSE), np.where(found, COLLAPSED, STANDING)
    )
    verified = pd.Series(words, rows.index, "str").where(rows.collapsed.notna())
    return as_labels(asked.assign(**rows, feature_id=asked.site_id, verified=verified))


def with_answers(questions: gpd.GeoDataFrame, labels: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Add whether each question is `answered`, and the `least`, `mean` and `most` count given.

    `opinions` is how many people gave a count. A footprint is one building, whatever was typed.
    """
    last = last_answers(labels)
    given = last.collapsed.astype(float)
    given = given.mask(last.subject == BUILDING.name, given.clip(upper=1))
    by_question = given.groupby(last.question_id)
    summed = by_question.agg(least="min", mean="mean", most="max", opinions="count")
    joined = questions.join(summed, on="question_id")
    return joined.assign(answered=joined.opinions.notna(), opinions=joined.opinions.fillna(0))


def question_layer(questions: gpd.GeoDataFrame, labels: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return some of the log's questions as a layer, without the model's opinion of any."""
    asked = with_answers(questions, labels)
    last = last_answers(labels)
    words = last.collapsed.astype("str").fillna("cannot tell") + " (" + last.author + ")"
    collapsed = asked.most.fillna(CANNOT_TELL).where(asked.answered).astype("Int64")
    nobody = pd.Series(index=asked.index, dtype="str")
    layer = asked[["question_id", "purpose"]].assign(
        collapsed=collapsed,
        answers=asked.question_id.map(words.groupby(last.question_id).agg(", ".join)).astype("str"),
        site_id=asked.site_id,
        image=asked.image,
        current=asked.current,
        **{BEFORE: collapsed, **dict.fromkeys(STAMPS, nobody)},
        fid=asked.index + 1,  # QGIS saves pending edits by number, so none may move
    )
    shapes = multipolygons(asked.geometry.to_numpy())
    return gpd.GeoDataFrame(layer, geometry=shapes, crs=asked.crs).reset_index(drop=True)


def typed_answers(
    view: gpd.GeoDataFrame, log: Log, about: About, editor: Editor
) -> gpd.GeoDataFrame:
    """Return the answers that were changed in the layer. Clearing one is "cannot tell"."""
    rows = pd.DataFrame(view).reindex(columns=["question_id", "collapsed", BEFORE, *STAMPS])
    typed, before = (rows[name].astype("str").fillna("") for name in ("collapsed", BEFORE))
    rows = rows[(typed != before) & rows.question_id.isin(log.questions.question_id)]
    rows = rows.reset_index(drop=True)
    said = counts(rows.collapsed.set_axis(rows.question_id), f"Layer {QUESTIONS}, question")
    labels = as_answers(
        rows.assign(collapsed=said.array, **signatures(rows, editor)), log.questions
    )
    earlier = log.labels.label_id.astype(object).groupby(
        [log.labels.question_id, log.labels.author]
    )
    own = earlier.agg(list).reindex(list(zip(labels.question_id, labels.author, strict=True)))
    return with_ids(labels, own.set_axis(labels.index), log.labels, about, editor)

"""The log: all that anyone has said of the ground, and the questions that they were asked.

Labels are added to it, and never changed. `rule.py` says what they add up to. Beside them lie the
field reports that they came from, which also give sites their status.
"""

import hashlib
from dataclasses import dataclass, field, replace
from itertools import pairwise

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.labels.images import Images

# Why a question is asked, and the purpose of its answers.
SAMPLE = "sample"
SITE_CHECK = "site"
SQUARE = "square"  # the subject of a question that is about no feature of the map

QUESTION_COLUMNS = {
    "question_id": "str",
    "purpose": "str",
    "subject": "str",
    "asked": "bool",
    "site_id": "str",
    "mapped": "str",  # what the model said there at the time; null for a square with no site
    "model": "str",
    "image": "str",
    "image_id": "str",
    # The design of the sample that it is in:
    "sample_id": "str",
    "seed": "Int64",
    "stratum": "Int64",
    "stratum_size": "Int64",
    "seen_m2": "float",
}

CORRECTION = "correction"  # of a feature of the map
DRAWING = "drawing"  # of a feature that the map lacked
RULING = "ruling"  # made knowing of a doubt or a disagreement, which it settles
SURVEY = "survey"  # of one building, in a file from which blocks are graded
WITHDRAWN = "withdrawn"  # takes its author's answer back, so that the question is open again
TYPED = "verified column"  # the source of labels that came from no file

COLUMNS = {
    "label_id": "str",  # the same in every file that the label reaches
    "subject": "str",
    "feature_id": "str",  # of the block or site at the time. The geometry is what counts
    "verified": "str",  # null takes a label back
    "question_id": "str",  # that it answers
    "collapsed": "Int64",  # the answer; null for "cannot tell"
    "mapped": "str",  # what the model said at the time
    "purpose": "str",
    "author": "str",
    "time": "datetime64[us, UTC]",
    "source": "str",
    "copy": "str",  # which copy of the GeoPackage it was typed into
    "replaces": "object",  # the ids of the labels that it was typed over
    "image": "str",
    "image_id": "str",
    "longitude": "float",  # of a label that was given as a point
    "latitude": "float",
}


REOPENED = "open"  # the status that takes the last one back
SITE_REACH_M = 4  # a cell. A report this near a site is of that site
REPORT_COLUMNS = {
    "report_id": "str",
    "source": "str",
    "row": "Int64",
    "received": "datetime64[us, UTC]",  # when its file was last given
    "time": "datetime64[us, UTC]",  # its own, or else when it was first given
    "subject": "str",
    "meaning": "str",
    "status": "str",
    "unknown": "boolean",  # whether it has a word that was not understood
    "site_id": "str",  # of the site that it named or lay on, at the time
    "site_m2": "float",
    "longitude": "float",  # of its own point. The geometry is what it speaks of
    "latitude": "float",
    "fields": "str",  # its file's own cells, as JSON
}
READ_AGAIN = ["received", "subject", "meaning", "status", "unknown"]  # as --word can change these


def as_reports(rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give rows the columns of reports, and no others."""
    reports = rows.reindex(columns=[*REPORT_COLUMNS, "geometry"]).reset_index(drop=True)
    times = {name: pd.to_datetime(reports[name], utc=True) for name in ("received", "time")}
    return reports.assign(**times).astype(REPORT_COLUMNS)


def no_reports() -> gpd.GeoDataFrame:
    """Return the table with no report in it."""
    return as_reports(gpd.GeoDataFrame(geometry=[], crs=4326))


def as_questions(rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give rows the columns of questions, and no others."""
    return (
        rows.reindex(columns=[*QUESTION_COLUMNS, "geometry"])
        .reset_index(drop=True)
        .astype(QUESTION_COLUMNS)
    )


def no_questions() -> gpd.GeoDataFrame:
    """Return the table with no question in it."""
    return as_questions(gpd.GeoDataFrame(geometry=[], crs=4326))


def joined_questions(old: gpd.GeoDataFrame, new: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Append the questions that are not there yet. One that was asked in either stays so."""
    both = pd.concat([old, new], ignore_index=True)
    both["asked"] = both.groupby("question_id").asked.transform("any")
    return both.drop_duplicates("question_id", ignore_index=True)


def stratum_sizes(sample: pd.DataFrame) -> pd.Series:
    """Return how many outlines each stratum of a sample's frame had."""
    return sample.groupby("stratum").stratum_size.first()


@dataclass(frozen=True)
class Log:
    """Labels, the images that they were given for, the questions and the field reports."""

    labels: gpd.GeoDataFrame
    images: Images
    questions: gpd.GeoDataFrame = field(default_factory=no_questions)
    reports: gpd.GeoDataFrame = field(default_factory=no_reports)

    @classmethod
    def empty(cls, crs: object) -> "Log":
        """Return a log with nothing in it."""
        nothing = gpd.GeoDataFrame(geometry=[], crs=crs)
        return cls(as_labels(nothing), Images.empty(crs), reports=as_reports(nothing))

    def to_crs(self, crs: object) -> "Log":
        """Return the log in another map's CRS."""
        return Log(**{name: part.to_crs(crs) for name, part in vars(self).items()})

    def with_labels(self, labels: gpd.GeoDataFrame) -> "Log":
        """Append the labels that are not there yet, so that taking a file in twice does nothing.

        One with no id stated no time. It is given now, unless it repeats its author's last word.
        """
        if labels.empty:
            return self
        labels = labels.to_crs(self.labels.crs)
        known = pd.concat([self.labels, labels[labels.label_id.notna()]], ignore_index=True)
        known = known.drop_duplicates("label_id")
        undated = labels[labels.label_id.isna()]
        new = as_labels(undated[~_repeats(known, undated)].assign(time=pd.Timestamp.now("UTC")))
        new = _for_their_first_images(new, known)
        both = pd.concat([known, new.assign(label_id=label_ids(new))], ignore_index=True)
        return replace(self, labels=both.drop_duplicates("label_id", ignore_index=True))

    def with_images(self, images: Images) -> "Log":
        """Append the images that are not there yet."""
        return replace(self, images=self.images.merged(images))

    def with_questions(self, questions: gpd.GeoDataFrame) -> "Log":
        """Append the questions that are not there yet."""
        if questions.empty:
            return self
        old, new = (table.to_crs(self.labels.crs) for table in (self.questions, questions))
        return replace(self, questions=joined_questions(old, new))

    def with_reports(self, reports: gpd.GeoDataFrame) -> "Log":
        """Append the reports that are not there yet. The others keep their place and time."""
        if reports.empty:
            return self
        old, new = (table.to_crs(self.labels.crs) for table in (self.reports, reports))
        # A row that had no place may have one now, as its id has since been given out.
        old = old[old.geometry.notna() | ~old.report_id.isin(new.report_id[new.geometry.notna()])]
        both = pd.concat([old, new], ignore_index=True)
        first = both.drop_duplicates("report_id", ignore_index=True)
        last = both.sort_values("received", kind="stable").drop_duplicates("report_id", keep="last")
        readings = last.set_index("report_id").loc[first.report_id, READ_AGAIN]
        return replace(self, reports=first.assign(**readings.set_axis(first.index)))

    def merged(self, other: "Log") -> "Log":
        """Return all that either log holds."""
        log = self.with_labels(other.labels).with_images(other.images)
        return log.with_questions(other.questions).with_reports(other.reports)


def as_labels(rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give rows the columns of the log, and no others."""
    labels = rows.reindex(columns=[*COLUMNS, "geometry"]).reset_index(drop=True)
    labels["time"] = pd.to_datetime(labels.time, utc=True)
    replaced = [list(ids) if np.ndim(ids) else [] for ids in labels.replaces]
    return labels.assign(replaces=pd.Series(replaced, dtype=object)).astype(COLUMNS)


def superseded(
    labels: pd.DataFrame, scope: pd.Series, voice: pd.Series, may_replace: pd.Series
) -> pd.Series:
    """Find the labels that a later one has replaced. This is the only rule for that.

    Two people can have the same login. So time decides only within one copy of the map. Across
    copies, a label must have been typed over.

    Args:
        labels: Rows of the log.
        scope: A label can be typed over only by one with the same value, such as its feature.
        voice: The same value for labels in which one author speaks of one thing.
        may_replace: Which labels can replace another.
    """
    named = labels.assign(scope=scope).loc[may_replace, ["scope", "replaces"]]
    named = named.explode("replaces").dropna()
    keys = pd.MultiIndex.from_arrays([scope, labels.label_id])
    typed_over = keys.isin(list(named.itertuples(index=False)))
    # What was typed over is the older, whatever the clocks say.
    times = labels.time.where(may_replace & ~typed_over)
    last = times.groupby([voice, labels["copy"].fillna("")]).transform("max")
    return (labels.time < last) | typed_over


def last_words(labels: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return what each person last said of each outline."""
    every = pd.Series(True, labels.index)
    return labels[~superseded(labels, every, voices(labels), every)]


def last_answers(labels: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return each person's last answer to each question, unless they withdrew it."""
    last = last_words(labels[labels.question_id.notna()])
    return last[last.purpose != WITHDRAWN]


def label_ids(labels: gpd.GeoDataFrame, *more: object) -> pd.Series:
    """Name labels by who said what of which ground, and when."""
    said = zip(voices(labels), _words(labels), labels.time, strict=True)
    return pd.Series([digest(*parts, *more) for parts in said], labels.index, "str")


def digest(*parts: object) -> str:
    """Return 16 characters that stand for some values, in any version of Python."""
    return hashlib.sha256("|".join(map(str, parts)).encode()).hexdigest()[:16]


def outline_ids(shapes: gpd.GeoSeries) -> pd.Series:
    """Name shapes by their vertices, so that a polygon and its multipolygon are the same."""
    points = shapely.get_coordinates(shapes.to_numpy())
    spans = pairwise([0, *shapes.count_coordinates().cumsum()])
    names = [hashlib.sha256(points[start:end]).hexdigest()[:16] for start, end in spans]
    return pd.Series(names, shapes.index, "str")


def voices(labels: gpd.GeoDataFrame) -> pd.Series:
    """Return a name for each pair of an author and the thing that they speak of."""
    about = labels.question_id.fillna(labels.subject)
    parts = labels.author, about, labels.longitude, labels.latitude
    pairs = zip(*parts, outline_ids(labels.geometry), strict=True)
    return pd.Series([digest(*pair) for pair in pairs], labels.index, "str")


def _words(labels: gpd.GeoDataFrame) -> pd.Series:
    """Return what each label says: its count if it is an answer, and else its class."""
    counts = labels.collapsed.astype("str").fillna("cannot tell")
    counts = counts.mask(labels.purpose == WITHDRAWN, WITHDRAWN)
    return labels.verified.mask(labels.question_id.notna(), counts)


def _for_their_first_images(new: gpd.GeoDataFrame, old: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give each row of a file the image of the last label that it repeats, whoever gave that.

    Files are renamed, moved and added to, and an old row in a new file is no new look.
    """
    rows = new[(new.source != TYPED) & new.question_id.isna()]  # a question knows its image
    if rows.empty or old.empty:
        return new
    old = old.sort_values("time", kind="stable", na_position="first")
    last = old[["image", "image_id", "mapped"]].groupby(_statements(old)).last()
    seen_on = last.reindex(_statements(rows)).set_axis(rows.index).reindex(new.index)
    return new.assign(**seen_on.where(seen_on.image_id.notna(), new[seen_on.columns], axis=0))


def _statements(labels: gpd.GeoDataFrame) -> pd.Series:
    """Return a name for what each label says of which point, block or outline."""
    point = labels.longitude.astype("str") + " " + labels.latitude.astype("str")
    place = point.fillna(labels.feature_id).fillna(outline_ids(labels.geometry))
    return labels.subject + " " + labels.verified + " " + place


def _repeats(old: gpd.GeoDataFrame, new: gpd.GeoDataFrame) -> pd.Series:
    """Find the new labels that say just what their author last said of the same ground."""
    if new.empty:
        return pd.Series(False, new.index)
    old_voices = voices(old)
    new_voices = voices(new)
    last = old.time == old.time.groupby(old_voices).transform("max")
    said, says = (
        {voice: set(words) for voice, words in _words(labels).groupby(names)}
        for labels, names in ((old[last], old_voices[last]), (new, new_voices))
    )
    return pd.Series([said.get(voice) == says[voice] for voice in new_voices], new.index, bool)

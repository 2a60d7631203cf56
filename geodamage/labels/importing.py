"""Label import: tables of answers and field reports, as labels for the log."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import pandas as pd

from geodamage.classes import CONFIRMED, NOT_ASSESSED, POSSIBLY_COLLAPSED
from geodamage.damage.damage_map import DamageMap
from geodamage.errors import InputError
from geodamage.geometry import containing_polygon
from geodamage.imagery.dates import moment_of
from geodamage.labels.answers import BEFORE, as_answers, typed_in_a_file
from geodamage.labels.edits import someone_else
from geodamage.labels.images import images_at
from geodamage.labels.log import CORRECTION, SURVEY, Log, as_labels, as_reports, label_ids
from geodamage.labels.reference import AS_A_WHOLE, reference_blocks, sure_polygons
from geodamage.labels.reports import SUBJECT_OF, Given, given_name, read_reports
from geodamage.labels.subjects import BLOCK, BUILDING, ROAD, SITE
from geodamage.notes import note
from geodamage.vectors.reading import find_column
from geodamage.vectors.references import authors_and_times, one_line
from geodamage.vectors.region import Region
from geodamage.vectors.spreadsheets import SUFFIXES, read_table
from geodamage.vectors.vocabulary import BUILDING_STATES, POSSIBLY_DAMAGED, Vocabulary

Sources: TypeAlias = Given | Sequence[Given] | None

QUESTION_ID = "question[ _]?id"


def import_labels(
    source: Given,
    results: DamageMap,
    known: Log,
    register: gpd.GeoDataFrame,
    region: Region,
    vocabulary: Vocabulary,
) -> Log:
    """Return the labels and reports in a file or table. A label with no id is to be given now.

    Args:
        source: Answers, or reports on sites, blocks, buildings and roads.
        results: The map that they are for.
        known: The questions that the map has drawn, and the reports that it has.
        register: Every site that the map has ever shown.
        region: Where the map is.
        vocabulary: How to read the source's words.
    """
    nothing = Log.empty(region.crs)
    if (table := answer_table(source)) is not None:
        return replace(nothing, labels=_answers(source, table, known.questions))
    name = given_name(source)
    rows = read_reports(source, results, register, region, vocabulary)
    rows = _as_first_given(rows, known.reports)
    rows = rows.assign(**_dates(name, rows[rows.meaning.notna() | rows.status.notna()]))

    graded = _grades(rows, results.blocks)
    labels = pd.concat([graded, _findings(rows, register)], ignore_index=True)
    images = images_at(labels.date, results.about)
    labels = as_labels(
        labels.assign(
            author=labels.author.fillna(_nameless(source)),
            source=name,
            image=images["image"],
            image_id=labels.image_id.fillna(images["image_id"]),
        )
    )
    labels = labels.assign(label_id=label_ids(labels).where(labels.time.notna()))
    now = pd.Timestamp.now("UTC")
    reports = rows.assign(
        subject=rows.subject.fillna(_subjects(rows)),
        time=rows.date.where(rows.date < now, now),  # a wrong clock must not outrank all later news
    )
    return replace(nothing, labels=labels, reports=as_reports(reports))


def _answers(source: Given, table: pd.DataFrame, questions: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a label for each row of a table of answers."""
    name = given_name(source)
    rows = read_answers(name, table, questions)
    rows = rows.assign(
        **_dates(name, rows), author=rows.author.fillna(_nameless(source)), source=name
    )
    labels = as_answers(rows, questions)
    return labels.assign(label_id=label_ids(labels).where(labels.time.notna()))


def _as_first_given(rows: gpd.GeoDataFrame, known: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Let a row that is given again speak of the site as it was then. It may since have grown."""
    of_sites = known[known.subject == SITE.name].to_crs(rows.crs).set_index("report_id")
    first = of_sites.reindex(rows.report_id).set_axis(rows.index)
    again = first.geometry.notna() & (rows.subject == SITE.name)
    return rows.assign(
        geometry=rows.geometry.mask(again, first.geometry),
        site_id=rows.site_id.mask(again, first.site_id),
    )


def _subjects(rows: gpd.GeoDataFrame) -> pd.Series:
    """Say whether each graded row is of a block or of one building."""
    grades = rows[rows.graded]
    of_one_building = grades.meaning.isin(BUILDING_STATES) & ~grades.whole
    # `not_assessed` fits a block and a building alike, so the rest of the file decides.
    of_one_building |= (grades.meaning == NOT_ASSESSED) & grades.by.isna() & of_one_building.any()
    return pd.Series(BLOCK.name, grades.index, "str").mask(of_one_building, BUILDING.name)


def _grades(reports: gpd.GeoDataFrame, blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a label for each graded row, and one for each block that a survey's rows settle."""
    grades = reports[reports.graded]
    subject = _subjects(reports)
    surveyed = (subject == BUILDING.name) | (grades.meaning == POSSIBLY_DAMAGED)
    rows = grades.assign(
        subject=subject,
        purpose=pd.Series(CORRECTION, grades.index).mask(surveyed, SURVEY),
        verified=grades.meaning.where(surveyed, grades.meaning.replace(AS_A_WHOLE)),
        longitude=grades.longitude.where(grades.by.isna()),
        latitude=grades.latitude.where(grades.by.isna()),
    )
    # Beside other kinds of row, the graded buildings are no fair share of a block's.
    others = reports.meaning.notna() & ~reports.graded & reports.geometry.notna()
    is_survey = not (others | reports.unknown | reports.status.notna()).any()
    if is_survey and (grades.meaning != NOT_ASSESSED).any():
        totals = _totals(sure_polygons(reference_blocks(grades, blocks), blocks), rows)
        rows = pd.concat([rows, totals], ignore_index=True)

    block = containing_polygon(rows.geometry.to_numpy(), blocks.geometry.to_numpy())
    at = blocks.reset_index(drop=True).reindex(block).set_axis(rows.index)
    at = at.where(rows.subject == BLOCK.name)
    points_at_it = rows.whole.eq(False) & at.block_id.notna()
    return rows.assign(
        geometry=rows.geometry.mask(points_at_it, at.geometry),
        feature_id=at.block_id,
        mapped=at.damage,
    )


def _findings(reports: gpd.GeoDataFrame, register: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a label for each row in the words of the field that fit what it is about."""
    rows = reports[(reports.meaning.map(SUBJECT_OF) == reports.subject) & reports.geometry.notna()]
    on_a_site = (rows.subject == SITE.name) & rows.site_id.notna()
    on_a_road = (rows.subject == ROAD.name) & (rows.length > 0)
    whole = on_a_site | on_a_road
    site = register.set_index("site_id").reindex(rows.site_id.where(on_a_site)).set_axis(rows.index)
    labels = rows.assign(
        verified=rows.meaning,
        purpose=pd.Series(SURVEY, rows.index).mask(whole, CORRECTION),
        feature_id=rows.site_id.where(on_a_site),
        mapped=site.certainty,
        image_id=site.image_id.where(site.shown.eq(False)),  # a former site is of an earlier image
        longitude=rows.longitude.mask(whole),
        latitude=rows.latitude.mask(whole),
    )
    return labels[whole | rows.meaning.isin([CONFIRMED, POSSIBLY_COLLAPSED])]


def _totals(classes: gpd.GeoDataFrame, rows: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the blocks that were graded by their buildings, each as old as its oldest row."""
    counted = classes[classes.graded_buildings.notna()].reset_index(drop=True)
    block = containing_polygon(rows.geometry.to_numpy(), counted.geometry.to_numpy())
    return counted.assign(
        subject=BLOCK.name,
        purpose=CORRECTION,
        verified=counted.reference,
        date=rows.date.groupby(block).min().reindex(counted.index),
    )


def _nameless(source: Given) -> str:
    """Return the author of the rows that name none."""
    return (
        given_name(source) if isinstance(source, pd.DataFrame) else someone_else(Path(source)).name
    )


def _dates(name: str, rows: pd.DataFrame) -> dict[str, pd.Series]:
    """Return each row's `date`, and the `time` by which it can correct another.

    Unless every row has an author and a date, none is taken for a correction.
    """
    dates = pd.Series(map(_time, rows.time.fillna("")), rows.index, "datetime64[us, UTC]")
    if len(unread := rows.time[dates.isna()].dropna()):
        note(
            name,
            f"{len(unread):,} of {len(rows):,} rows count as undated, and so for today's image: "
            f"{unread.iloc[0]!r} is not a time like 2023-02-08 14:30.",
        )
    signed = dates.notna().all() and rows.author.notna().all()
    undated = pd.Series(index=dates.index, dtype=dates.dtype)
    return {"date": dates, "time": dates if signed else undated}


def _time(typed: str) -> datetime | None:
    """Read a time, which is local unless it names a zone. 01/02/23 could be two days."""
    for text in (typed.strip(), _as_iso(typed)):
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromisoformat(text).astimezone(UTC)
    return None


def _as_iso(typed: str) -> str:
    """Rewrite a time that has its year first or its month in letters, or return "".

    >>> _as_iso("2023/2/8 14:30"), _as_iso("8 Feb 2023"), _as_iso("8 Feb 2023 14:30 EET")
    ('2023-02-08T14:30:00', '2023-02-08', '')
    """
    if not (moment := moment_of(typed)):
        return ""
    if moment.instant:
        return moment.instant.isoformat()
    if (as_utc := moment_of(f"{typed}Z")) and as_utc.instant:  # a clock is read only with a zone
        return as_utc.instant.replace(tzinfo=None).isoformat()
    has_clock = len(re.findall(r"\d+", typed)) > 3 or re.search(r"\d(:| ?[ap]m)", typed, re.I)
    return "" if has_clock else moment.day.isoformat()


def answer_table(source: str | Path | pd.DataFrame) -> pd.DataFrame | None:
    """Return a source's rows if it is a table of answers, and else None."""
    if isinstance(source, pd.DataFrame):
        return pd.DataFrame(source) if find_column(source, QUESTION_ID) else None
    path = Path(source)
    return read_table(path, QUESTION_ID) if path.suffix.lower() in SUFFIXES else None


def read_answers(name: str, table: pd.DataFrame, questions: pd.DataFrame) -> pd.DataFrame:
    """Return each row's `question_id`, count in `collapsed`, and `author` and `time` as typed."""
    named = {str(column).lower(): column for column in table.columns}
    if "collapsed" not in named:
        raise InputError(f"{name}: has no column `collapsed`. Give each question's count in one.")
    if BEFORE in named:  # exported from the layer, where a blank is no answer yet
        table = table[table[named["collapsed"]].notna()]
    if table.empty:
        raise InputError(f"{name}: holds no answer. Answer some questions, and save again.")
    ids = one_line(table, QUESTION_ID).str.upper()
    if len(unknown := ids[~ids.isin(questions.question_id)].fillna("")):
        raise InputError(
            f"{name}, row {unknown.index[0]}: {unknown.iloc[0]!r} is not a question of this map. "
            "Give the folder whose review.html was answered."
        )
    columns = {
        "question_id": ids,
        **typed_in_a_file(table[named["collapsed"]], ids, questions, name),
        **authors_and_times(table),
    }
    return pd.DataFrame(columns).reset_index(drop=True)

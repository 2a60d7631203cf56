"""Label import: tables of answers and files of graded features, as labels for the log."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeAlias

import geopandas as gpd
import pandas as pd

from geodamage.classes import NOT_ASSESSED
from geodamage.damage.damage_map import DamageMap
from geodamage.errors import InputError
from geodamage.geometry import containing_polygon
from geodamage.imagery.dates import moment_of
from geodamage.labels.answers import BEFORE, as_answers, typed_in_a_file
from geodamage.labels.edits import someone_else
from geodamage.labels.images import images_at
from geodamage.labels.log import CORRECTION, SURVEY, as_labels, label_ids
from geodamage.labels.reference import AS_A_WHOLE, checked_grades, graded_polygons, sure_polygons
from geodamage.labels.subjects import BLOCK, BUILDING
from geodamage.notes import note
from geodamage.vectors.reading import Source, find_column, source_name
from geodamage.vectors.references import authors_and_times, one_line
from geodamage.vectors.region import Region
from geodamage.vectors.spreadsheets import SUFFIXES, read_table
from geodamage.vectors.vocabulary import BUILDING_STATES, POSSIBLY_DAMAGED, Vocabulary

Given: TypeAlias = Source | pd.DataFrame  # a plain table can hold answers
Sources: TypeAlias = Given | Sequence[Given] | None

QUESTION_ID = "question[ _]?id"


def import_labels(
    source: Given,
    results: DamageMap,
    questions: gpd.GeoDataFrame,
    region: Region,
    vocabulary: Vocabulary,
) -> gpd.GeoDataFrame:
    """Return every row of a file or table as a label. One with no id is to be given now.

    Args:
        source: Answers, or graded blocks, buildings or points.
        results: The map that they are for.
        questions: Those that the map has drawn. An answer must be to one of them.
        region: Where the map is.
        vocabulary: How to read the source's words.
    """
    if (table := answer_table(source)) is not None:
        return _answers(source, table, questions)
    return _rows(source, results, region, vocabulary)


def _answers(source: Given, table: pd.DataFrame, questions: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return a label for each row of a table of answers."""
    name = _name(source)
    rows = read_answers(name, table, questions)
    rows = rows.assign(
        **_dates(name, rows), author=rows.author.fillna(_nameless(source)), source=name
    )
    labels = as_answers(rows, questions)
    return labels.assign(label_id=label_ids(labels).where(labels.time.notna()))


def _rows(
    source: Source, results: DamageMap, region: Region, vocabulary: Vocabulary
) -> gpd.GeoDataFrame:
    """Return a label for each row, and one for each block that graded buildings settle."""
    name = source_name(source)
    blocks = results.blocks
    grades = checked_grades(source, "--labels", region, blocks, vocabulary, everywhere=True)
    of_one_building = grades.meaning.isin(BUILDING_STATES) & ~grades.whole
    # `not_assessed` fits a block and a building alike, so the rest of the file decides.
    of_one_building |= (grades.meaning == NOT_ASSESSED) & of_one_building.any()
    surveyed = of_one_building | (grades.meaning == POSSIBLY_DAMAGED)
    rows = grades.assign(
        subject=pd.Series(BLOCK.name, grades.index).mask(of_one_building, BUILDING.name),
        purpose=pd.Series(CORRECTION, grades.index).mask(surveyed, SURVEY),
        verified=grades.meaning.where(surveyed, grades.meaning.replace(AS_A_WHOLE)),
        **_dates(name, grades),
    )
    if (grades.meaning != NOT_ASSESSED).any():
        totals = _totals(sure_polygons(graded_polygons(name, grades, region, blocks), blocks), rows)
        rows = pd.concat([rows, totals], ignore_index=True)

    block = containing_polygon(rows.geometry.to_numpy(), blocks.geometry.to_numpy())
    at = blocks.reset_index(drop=True).reindex(block).set_axis(rows.index)
    at = at.where(rows.subject == BLOCK.name)
    points_at_it = rows.whole.eq(False) & at.block_id.notna()
    labels = as_labels(
        rows.assign(
            geometry=rows.geometry.mask(points_at_it, at.geometry),
            feature_id=at.block_id,
            mapped=at.damage,
            author=rows.author.fillna(_nameless(source)),
            source=name,
            **images_at(rows.date, results.about),
        )
    )
    return labels.assign(label_id=label_ids(labels).where(labels.time.notna()))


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


def _name(source: Given) -> str:
    return "DataFrame" if type(source) is pd.DataFrame else source_name(source)


def _nameless(source: Given) -> str:
    """Return the author of the rows that name none."""
    return _name(source) if isinstance(source, pd.DataFrame) else someone_else(Path(source)).name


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

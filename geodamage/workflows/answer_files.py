"""Tables of answers, as the review page saves them or as people type them."""

from pathlib import Path

import pandas as pd

from geodamage.errors import InputError
from geodamage.labels.answers import BEFORE, counts
from geodamage.layers.references import AUTHOR, TIME, one_line
from geodamage.layers.spreadsheet import SUFFIXES, read_table
from geodamage.layers.vectors import find_column

QUESTION_ID = "question[ _]?id"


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
        "collapsed": counts(table[named["collapsed"]], f"{name}, row"),
        "author": one_line(table, AUTHOR),
        "time": one_line(table, TIME),
    }
    return pd.DataFrame(columns).reset_index(drop=True)

"""Tables as CSV files that a spreadsheet opens safely."""

import pandas as pd


def as_csv(table: pd.DataFrame) -> bytes:
    """Return a table as a file. The byte order mark tells Excel that the text is UTF-8."""
    inert = table.map(_inert).rename(columns=_inert)
    text = inert.to_csv(index=False, lineterminator="\r\n", float_format="%.10g")
    return str(text).encode("utf-8-sig")


def _inert(value: object) -> object:
    """Keep a spreadsheet from running text as a formula.

    >>> _inert("=1+1"), _inert(-1)
    ("'=1+1", -1)
    """
    runs = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if runs else value

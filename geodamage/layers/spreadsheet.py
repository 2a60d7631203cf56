"""A CSV of block ids or coordinates, as spreadsheets save it."""

import csv
import io
import re
from pathlib import Path

import geopandas as gpd
import pandas as pd
from ftfy import guess_bytes

from geodamage.errors import InputError
from geodamage.layers.crs import stated_crs
from geodamage.layers.vectors import find_column

SUFFIXES = (".csv", ".tsv", ".txt")
BLOCK_ID, EAST, NORTH = (
    "block[ _]?id",
    "lon|lng|long|longitude|x|easting",
    "lat|latitude|y|northing",
)


def read_spreadsheet(
    path: Path, blocks: gpd.GeoDataFrame, assume_crs: str | None
) -> gpd.GeoDataFrame:
    """Return the rows, each with its block's outline or its own point."""
    table = _read_table(path)
    if ids := find_column(table, BLOCK_ID):
        shapes = table[ids].str.upper().map(blocks.set_index("block_id").geometry)
        _refuse_gaps(
            path, table[ids], shapes, "is not a block of this map. Copy ids from layer blocks"
        )
        return gpd.GeoDataFrame(table, geometry=list(shapes), crs=blocks.crs)
    east, north = find_column(table, EAST), find_column(table, NORTH)
    if not (east and north):
        raise InputError(f"{path.name}: has no rows with a block id or coordinates. Fill some in.")
    x, y = (pd.to_numeric(table[c].str.replace(",", "."), errors="coerce") for c in (east, north))
    for column, numbers in ((east, x), (north, y)):
        _refuse_gaps(
            path,
            table[column],
            numbers.where(numbers.abs() < 1e8),
            f"is not a coordinate. Write {column} as 36.927",
        )
    points = gpd.GeoSeries.from_xy(x, y)
    named = "EPSG:4326" if north.lower().startswith("lat") else None
    crs = stated_crs(path.name, named, assume_crs, points.total_bounds)
    return gpd.GeoDataFrame(table, geometry=points, crs=crs)


def _refuse_gaps(path: Path, typed: pd.Series, read: pd.Series, cause: str) -> None:
    if read.isna().any():
        row = read.index[read.isna()][0]
        raise InputError(f"{path.name}, row {row}: {typed.fillna('')[row]!r} {cause}.")


def _read_table(path: Path) -> pd.DataFrame:
    """Find the header, under any title rows, and with it the separator. Rows keep their numbers."""
    try:
        text = guess_bytes(path.read_bytes())[0].removeprefix("\ufeff")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    for separator in ",;\t|":
        try:
            rows = list(
                csv.reader(
                    io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
                )
            )
        except csv.Error:
            continue
        rows = [[cell.strip() for cell in row] for row in rows]
        for number, header in enumerate(rows[:20], 1):
            if len(header) > 1 and any(
                re.fullmatch(f"{BLOCK_ID}|{NORTH}", cell, re.I) for cell in header
            ):
                body = {
                    n: row
                    for n, row in enumerate(rows[number:], number + 1)
                    if any(row) and row != header
                }
                for n, row in body.items():
                    if any(row[len(header) :]):
                        raise InputError(
                            f"{path.name}, row {n}: has more cells than the header. Save it again "
                            "as CSV."
                        )
                cells = [dict(zip(header, row, strict=False)) for row in body.values()]
                table = pd.DataFrame(cells, list(body), list(dict.fromkeys(header)), dtype="str")
                return table.where(table != "")
    raise InputError(
        f"{path.name}: no header found. Name a column block_id, or two longitude and latitude."
    )

"""A table of block ids or positions, as spreadsheets and survey apps save it."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import geopandas as gpd
import pandas as pd
import pyogrio
import shapely
from ftfy import guess_bytes
from pyogrio.errors import DataLayerError, DataSourceError

from geodamage.errors import InputError
from geodamage.notes import note
from geodamage.vectors.crs import WGS84, table_crs
from geodamage.vectors.read_errors import check_file, unreadable
from geodamage.vectors.reading import find_column

WORKBOOKS = (".xlsx", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS)
BLOCK_ID = "block[ _]?id"
QUESTION = r'[^;\t|"]*[-_/:. ]'  # KoboToolbox and ODK put its name first: _location_latitude
UNIT = r"(_dd| ?\(\w+\))?"
EAST = (f"(lon|lng|long|longitude){UNIT}|x|easting|point_x", f"{QUESTION}(lon|lng|longitude)")
NORTH = (f"(lat|latitude){UNIT}|y|northing|point_y", f"{QUESTION}(lat|latitude)")
PLACE = f"({QUESTION})?(location|gps|geopoint|coordinates|wkt|geom|geometry)"  # in one cell
GEOPOINT = r"^(-?\d+\.\d+)[ ,]+(-?\d+\.\d+)[-\d. ]*$"  # latitude, longitude, height, accuracy
LARGEST_COORDINATE = 1e8  # in any CRS


def read_spreadsheet(
    path: Path, blocks: gpd.GeoDataFrame, assume_crs: str | None
) -> gpd.GeoDataFrame:
    """Return the rows, each with its block's outline or its own shape. Count those with neither."""
    table = read_table(path, "|".join([BLOCK_ID, *NORTH]))
    if table is None and (table := read_table(path, PLACE)) is None:
        raise InputError(
            f"{path.name}: no header found. Name a column block_id, or two longitude and latitude."
        )
    if ids := find_column(table, BLOCK_ID):
        shapes = _of_blocks(path, table, ids, blocks)
    elif (shapes := row_positions(path, table, assume_crs)) is None:
        raise InputError(f"{path.name}: has no rows with a block id or coordinates. Fill some in.")
    if len(lacking := table.index.difference(shapes.index)):
        rows = ", ".join(map(str, lacking[:5])) + ", ..." * (len(lacking) > 5)
        note(
            path.name,
            f"{len(lacking):,} of {len(table):,} rows left out, for lack of a position: {rows}.",
        )
    attributes = table.loc[shapes.index].drop(columns="geometry", errors="ignore")
    return gpd.GeoDataFrame(attributes, geometry=shapes)


def row_positions(path: Path, table: pd.DataFrame, assume_crs: str | None) -> gpd.GeoSeries | None:
    """Return the shapes of the rows that give one, or None if no column is for that."""
    if (east := _axis(path, table, EAST)) and (north := _axis(path, table, NORTH)):
        return _of_coordinates(path, table[east], table[north], assume_crs)
    if place := find_column(table, PLACE):
        return _of_one_cell(path, table[place], assume_crs)
    return None


def _of_blocks(
    path: Path, table: pd.DataFrame, ids: str, blocks: gpd.GeoDataFrame
) -> gpd.GeoSeries:
    # A row with coordinates but no id has a position, so it must not be passed over.
    typed = table[ids] if find_column(table, *NORTH) else table[ids].dropna()
    shapes = typed.str.upper().map(blocks.set_index("block_id").geometry)
    _refuse_gaps(path, typed, shapes, "is not a block of this map. Copy ids from layer blocks")
    return gpd.GeoSeries(list(shapes), shapes.index, blocks.crs)


def _axis(path: Path, table: pd.DataFrame, patterns: tuple[str, str]) -> str | None:
    """Return the column of one coordinate. Where a form was opened is not where the damage is."""
    plain, of_a_question = patterns
    if column := find_column(table, plain):
        return column
    asked = [
        str(name)
        for name in table.dropna(axis=1, how="all")
        if re.fullmatch(of_a_question, name, re.I) and not re.search("start.geopoint", name, re.I)
    ]
    if len(asked) > 1:
        raise InputError(
            f"{path.name}: has several positions, in {' and '.join(asked)}. Name the columns of "
            "the right one longitude and latitude."
        )
    return next(iter(asked), None)


def _of_coordinates(
    path: Path, east: pd.Series, north: pd.Series, assume_crs: str | None
) -> gpd.GeoSeries:
    x, y = (pd.to_numeric(typed.str.replace(",", "."), errors="coerce") for typed in (east, north))
    # A blank or "n/a" is no position. A mistyped number is one, and can be put right.
    given = east.str.contains(r"\d") & north.str.contains(r"\d")
    for typed, numbers in ((east, x), (north, y)):
        read = numbers.where(given & (numbers.abs() < LARGEST_COORDINATE))
        checked = read[given] if given.any() else read  # with no position, the first row is named
        _refuse_gaps(path, typed, checked, f"is not a coordinate. Write {typed.name} as 36.927")
    points = gpd.GeoSeries.from_xy(x[given], y[given])
    if "lat" in str(north.name).lower():
        return points.set_crs(WGS84)
    return points.set_crs(table_crs(path.name, assume_crs, points.total_bounds))


def _of_one_cell(path: Path, typed: pd.Series, assume_crs: str | None) -> gpd.GeoSeries:
    """Read WKT, or ODK's "latitude longitude height accuracy"."""
    typed = typed[typed.str.contains(r"\d")]
    text = typed.str.replace(GEOPOINT, r"POINT (\2 \1)", regex=True).to_numpy(object)
    shapes = gpd.GeoSeries(shapely.from_wkt(text, on_invalid="fix"), typed.index)
    _refuse_gaps(path, typed, shapes, "is not a position. Give columns longitude and latitude")
    return shapes.set_crs(table_crs(path.name, assume_crs, shapes.total_bounds))


def _refuse_gaps(path: Path, typed: pd.Series, read: pd.Series, cause: str) -> None:
    if read.isna().any():
        row = read.index[read.isna()][0]
        raise InputError(f"{path.name}, row {row}: {typed.fillna('')[row]!r} {cause}.")


def read_table(path: Path, heading: str) -> pd.DataFrame | None:
    """Return the text under the first row that has a certain heading, or None if none has.

    That skips any title rows, and settles the separator. Rows keep their numbers.
    """
    for cells in _readings(check_file(str(path))):
        rows = [[cell.strip() for cell in row] for row in cells]
        for number, header in enumerate(rows[:20], 1):
            if len(header) > 1 and any(re.fullmatch(heading, cell, re.I) for cell in header):
                return _table(path, header, dict(enumerate(rows[number:], number + 1)))
    return None


def _readings(path: Path) -> Iterator[list[list[str]]]:
    """Yield the cells of each sheet of a workbook, or of a CSV under each separator."""
    try:
        if path.suffix.lower() in WORKBOOKS:
            for name, _ in pyogrio.list_layers(path):
                sheet = pyogrio.read_dataframe(path, name, HEADERS="DISABLE", FIELD_TYPES="STRING")
                yield sheet.fillna("").to_numpy().tolist()
            return
        text = guess_bytes(path.read_bytes())[0].removeprefix("\ufeff")
    except (OSError, DataSourceError, DataLayerError) as error:
        raise unreadable(str(path), error) from error
    for separator in ",;\t|":
        lines = io.StringIO(text, newline="")
        with suppress(csv.Error):
            yield list(csv.reader(lines, delimiter=separator, skipinitialspace=True))


def _table(path: Path, header: list[str], rows: dict[int, list[str]]) -> pd.DataFrame:
    body = {number: row for number, row in rows.items() if any(row) and row != header}
    for number, row in body.items():
        if any(row[len(header) :]):
            raise InputError(
                f"{path.name}, row {number}: has more cells than the header. Save it again as CSV."
            )
    names = _numbered(header)
    cells = [dict(zip(names, row, strict=False)) for row in body.values()]
    table = pd.DataFrame(cells, list(body), list(dict.fromkeys(names)), dtype="str")
    return table.where(table != "")


def _numbered(header: list[str]) -> list[str]:
    """Tell apart the columns that share a heading, so that none hides another.

    >>> _numbered(["damage", "note", "damage"])
    ['damage', 'note', 'damage_2']
    """
    repeats = (header[:place].count(name) for place, name in enumerate(header))
    return [f"{name}_{n + 1}" if n else name for name, n in zip(header, repeats, strict=True)]

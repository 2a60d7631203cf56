"""Tie each sheet to the ground, as ISO 32000 lays down, so that GIS and phone apps can place it."""

import io
from collections.abc import Iterable, Sequence

import numpy as np
from pypdf import PdfWriter
from pypdf.generic import ArrayObject, DictionaryObject, FloatObject, NameObject, TextStringObject
from pyproj import CRS, Transformer

from geodamage.outputs.wall_map.page import FRAME, POINT
from geodamage.outputs.wall_map.sheets import Sheet

CORNERS = np.array([(0, 1), (0, 0), (1, 0), (1, 1)])  # of the frame, as shares of its sides


def georeferenced(pdf: bytes, sheets: Sequence[Sheet], crs: CRS) -> bytes:
    """Return the PDF with a viewport on the frame of each page."""
    document = PdfWriter(clone_from=io.BytesIO(pdf))
    for page, sheet in zip(document.pages, sheets, strict=True):
        page[NameObject("/VP")] = ArrayObject([_viewport(sheet, crs)])
    document.write(file := io.BytesIO())
    return file.getvalue()


def _viewport(sheet: Sheet, crs: CRS) -> DictionaryObject:
    west, south, east, north = sheet.bounds
    x, y = (CORNERS * (east - west, north - south) + (west, south)).T
    # The corners are in degrees of the map's own datum, latitude first.
    longitudes, latitudes = Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True).transform(
        x, y
    )
    system = _dictionary(Type=NameObject("/PROJCS"), WKT=TextStringObject(crs.to_wkt("WKT1_GDAL")))
    measure = _dictionary(
        Type=NameObject("/Measure"),
        Subtype=NameObject("/GEO"),
        Bounds=_numbers(CORNERS.ravel()),
        LPTS=_numbers(CORNERS.ravel()),
        GPTS=_numbers(np.c_[latitudes, longitudes].ravel()),
        GCS=system,
    )
    box = _numbers(np.divide(FRAME, POINT))
    return _dictionary(Type=NameObject("/Viewport"), BBox=box, Measure=measure)


def _dictionary(**entries: object) -> DictionaryObject:
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def _numbers(values: Iterable[float]) -> ArrayObject:
    return ArrayObject(FloatObject(float(value)) for value in values)

"""Sectors: the areas by which a coordinator divides the work. They cut no block."""

from collections.abc import Iterator
from itertools import count, product

import geopandas as gpd
import pandas as pd

from geodamage.classes import LETTERS
from geodamage.geometry import multipolygons
from geodamage.notes import note, short_list
from geodamage.vectors.reading import Source, find_column, read_layer, source_name
from geodamage.vectors.region import POLYGON, Region, Role
from geodamage.vectors.tags import area_names, plain_names

# A sector off the image is kept, as a field report may lie in it.
SECTORS = Role("--sectors", (POLYGON,), ("se[ck]t[oöe]u?r", "admin|district"), whole=True)

NAME_COLUMNS = ("se[ck]t[oöe]u?r([_ ]?(name|letter|code|id|adi))?", "letter")


def read_sectors(source: Source, region: Region) -> gpd.GeoDataFrame:
    """Return a row for each `sector`. Polygons with one name are one sector."""
    areas = read_layer(source, SECTORS, region)
    areas = areas[areas.geometry.notna()]
    names = _given_names(areas)
    if (unnamed := names.isna()).any():
        taken = set(names.str.upper())
        free = (letters for letters in _letters() if letters not in taken)
        names[unnamed] = [next(free) for _ in range(unnamed.sum())]
        note(
            source_name(source),
            f"sectors with no name are called {short_list(names[unnamed].tolist())}. To name them "
            "yourself, fill a column `sector`.",
        )
    sectors = areas[["geometry"]].assign(sector=names).dissolve("sector", as_index=False)
    return sectors.set_geometry(multipolygons(sectors.geometry.to_numpy()), crs=region.crs)


def _given_names(areas: gpd.GeoDataFrame) -> pd.Series:
    if column := find_column(areas, *NAME_COLUMNS):
        return plain_names(areas[column].convert_dtypes())  # or sector 1 is 1.0 beside a gap
    return area_names(areas)


def _letters() -> Iterator[str]:
    """Yield A to Z, then AA, AB and so on."""
    for length in count(1):
        yield from map("".join, product(LETTERS, repeat=length))

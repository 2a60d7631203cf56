"""Hospitals, schools and other facilities: from the user's file, or the tags of the footprints."""

from pathlib import Path

import geopandas as gpd
import pandas as pd

from geodamage.vectors.reading import Source, find_column, read_layer
from geodamage.vectors.references import read_rows
from geodamage.vectors.region import POINT, POLYGON, Region, Role
from geodamage.vectors.spreadsheets import SUFFIXES
from geodamage.vectors.tags import ALL_TAGS, NAME, has_tag, plain_names, tag

FACILITIES = Role("--facilities", (POLYGON, POINT), ("facilit|health|hospital|school|poi",))
KINDS = (
    *("hospital", "clinic", "doctors", "school", "kindergarten", "college", "university"),
    *("fire_station", "police", "townhall", "nursing_home", "social_facility"),
)
KIND_KEYS = ("amenity", "healthcare", "building", "class", "fclass", "type")  # OSM's and Overture's
NAMES = (NAME, "name[:_]en", "facility|nombre|nome?|adi?", "(?!.*(adm|file|alt)).*name.*")
TYPES = ("kind|(facility|fac)_?type|type|category|tipo",)


def read_facilities(source: Source, region: Region) -> gpd.GeoDataFrame:
    """Return the points or outlines in a layer or a spreadsheet, with their own attributes."""
    if not isinstance(source, gpd.GeoDataFrame) and Path(source).suffix.lower() in SUFFIXES:
        no_blocks = gpd.GeoDataFrame({"block_id": []}, geometry=[], crs=region.crs)
        source = read_rows(Path(source), region, no_blocks)
    return read_layer(source, FACILITIES, region)


def tagged_kinds(features: pd.DataFrame) -> pd.Series:
    """Return the kind of facility that each feature is tagged as, or null.

    >>> tagged_kinds(pd.DataFrame({"building": ["school", "house"]})).tolist()
    ['school', nan]
    """
    kinds = pd.Series(index=features.index, dtype="str")
    for key in KIND_KEYS:
        values = tag(features, key)
        kinds = kinds.fillna(values.where(values.isin(KINDS)))
    return kinds.mask(kinds.isna() & has_tag(features, "healthcare"), "health_facility")


def facility_kinds(facilities: pd.DataFrame) -> pd.Series:
    """Return each facility's kind, by its tags or in the user's own words."""
    return tagged_kinds(facilities).fillna(_text(facilities, *TYPES))


def facility_names(facilities: pd.DataFrame) -> pd.Series:
    """Return each facility's name, or null."""
    names = _text(facilities, *NAMES)
    for _, tags in facilities.filter(ALL_TAGS).items():
        found = tags.astype("str").str.extract(r'"name"(?:=>|: ?)"([^"]*)"')[0]
        names = names.fillna(plain_names(found))
    return names


def _text(facilities: pd.DataFrame, *patterns: str) -> pd.Series:
    column = find_column(facilities, *patterns)
    return plain_names(facilities[column]) if column else pd.Series(None, facilities.index, "str")

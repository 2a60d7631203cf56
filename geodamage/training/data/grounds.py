"""Training ground: an event or a town, as a recipe names it, and its labels."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.errors import InputError
from geodamage.imagery.reader import Imagery
from geodamage.toml_file import Located, Table, checked, read_toml

FALLEN, DAMAGED, DOUBTFUL, STANDING = "fallen", "damaged", "doubtful", "standing"
# The words of xBD, Copernicus and the Yushu and Ludian sets. Any other building is standing.
STATES = {
    **dict.fromkeys(["destroyed", "collapsed"], FALLEN),
    **dict.fromkeys(["major-damage", "severe", "damaged"], DAMAGED),
    **dict.fromkeys(["un-classified", "possibly damaged"], DOUBTFUL),
}


@dataclass(frozen=True)
class Ground:
    """One [[ground]] of a recipe.

    survey says what the labels cover:
    buildings  every building is outlined, with its `damage` or else intact
    houses     every house has a point, with its `damage`
    outlines   some destroyed buildings are outlined, and perhaps some standing ones
    points     every damaged building has a Copernicus point
    chips      `images` are pictures of single houses, in folders named for their damage
    intact     nothing has collapsed
    """

    name: str
    images: Located  # a glob pattern
    survey: Literal["buildings", "houses", "outlines", "points", "chips", "intact"]
    labels: Located = ""
    share: float = 1.0  # of the training windows, relative to other grounds
    trust: float = 1.0  # how surely a destroyed building here shows as rubble
    validation: bool = False  # never trained or calibrated on, and scored by every recipe
    cloudy: bool = False
    marks: Located = ""  # a CSV of circles that surely show ground, building or rubble
    longitudes: tuple[float, float] = (-180.0, 180.0)  # splits a town by ground


class _GroundsFile(Table):
    ground: list[Ground]


def read_grounds(path: str) -> list[Ground]:
    return checked(_GroundsFile, read_toml(path), path).ground


def scene_paths(ground: Ground) -> list[Path]:
    paths = sorted(map(Path, glob.glob(ground.images)))  # noqa: PTH207 (the pattern is absolute)
    if not paths:
        raise InputError(f"{ground.images}: no such image. Set GEODAMAGE_DATA to the data folder.")
    return paths


def strip(ground: Ground, imagery: Imagery) -> shapely.Geometry:
    """Return the part of the imagery between the ground's longitudes."""
    west, east = ground.longitudes
    outline = gpd.GeoSeries([imagery.outline], crs=imagery.crs).to_crs(4326)
    return outline.intersection(shapely.box(west, -90, east, 90)).to_crs(imagery.crs).iloc[0]


def read_buildings(ground: Ground, area: gpd.GeoSeries) -> gpd.GeoDataFrame:
    """Return the ground's labelled buildings near an area, in its CRS, each with its `state`."""
    if not ground.labels:
        return gpd.GeoDataFrame({"state": pd.array([], "str")}, geometry=[], crs=area.crs)
    labels = gpd.read_file(ground.labels, bbox=area).to_crs(area.crs)
    stated = labels.filter(["damage_gra", "damage", "truth"])
    words = stated.iloc[:, 0] if stated.columns.size else pd.Series("", labels.index)
    return labels[["geometry"]].assign(state=states_of(words))


def states_of(words: pd.Series) -> pd.Series:
    """Turn a publisher's words for damage into ours."""
    return words.astype("str").str.lower().map(STATES).replace(np.nan, STANDING)

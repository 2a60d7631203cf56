"""Worksites: a site in a sector gets an id such as C-6, and keeps it for ever.

The id is tied to the site's own in the register, which forgets no site. So it outlasts new scenes
and redrawn sectors, and the number of a site that has vanished is not given out again.
"""

import re
import textwrap
import unicodedata

import geopandas as gpd
import pandas as pd

from geodamage.geometry import containing_polygon
from geodamage.labels.town_ids import bare_ids

LONGEST_PREFIX = 12  # letters, as an id is said by radio and shown on a handset
ITS_TOWN = re.compile(r"(?<=\S) \(.*\)$")  # by which a merged map tells two sectors apart
THE_WORD_SECTOR = re.compile(r"\bse[ck]t[oöe]u?r\b", re.I)


def with_worksites(
    sites: gpd.GeoDataFrame, sectors: gpd.GeoDataFrame | None, register: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Add `sector` and `worksite_id` to ranked sites. Open sites get new ids, in order of rank."""
    names = sector_names(sites, sectors)
    known = register.set_index("site_id").worksite_id.dropna()
    ids = sites.site_id.map(known.to_dict()).astype("str")
    if sectors is not None:
        names = _home_sectors(sites.geometry, ids, sectors).fillna(names)
    new = sites[ids.isna() & names.notna() & sites["rank"].notna()].sort_values("rank")
    if len(new):
        ids = ids.fillna(_next_ids(names[new.index], bare_ids(known)))
    sites = sites.copy()
    sites.insert(1, "worksite_id", ids)
    sites.insert(2, "sector", names)
    return sites


def radio_ids(sites: pd.DataFrame) -> pd.Series:
    """Return what teams call each site: its worksite id, or its own until it has one."""
    return sites.worksite_id.fillna(sites.site_id)


def sector_names(features: gpd.GeoDataFrame, sectors: gpd.GeoDataFrame | None) -> pd.Series:
    """Name the sector that holds each feature's position. Of two that overlap, the smaller does."""
    if sectors is None:
        return pd.Series(index=features.index, dtype="str")
    rows = containing_polygon(features.geometry.to_numpy(), sectors.geometry.to_numpy())
    return pd.Series(sectors.sector.array.take(rows, allow_fill=True), features.index, "str")


def _home_sectors(sites: gpd.GeoSeries, ids: pd.Series, sectors: gpd.GeoDataFrame) -> pd.Series:
    """Keep a site that lies across a border in the sector of its id.

    Its position moves a little with each scene, which must not take it from the team at work there.
    """
    sector, site = sites.sindex.query(sectors.boundary, "intersects")
    crossed = sectors.sector.iloc[sector].set_axis(sites.index[site])
    prefixes = bare_ids(ids).iloc[site].str.replace(r"-\d+$", "", regex=True)
    homes = crossed[crossed.map(id_prefix).astype("str") == prefixes]
    return homes[~homes.index.duplicated(keep=False)].reindex(sites.index)


def _next_ids(sectors: pd.Series, used: pd.Series) -> pd.Series:
    """Count on from the highest number of each prefix. On the radio, c and C are one."""
    parts = used.str.extract(r"(?P<prefix>.*)-(?P<number>\d+)")
    highest = parts.number.astype(int).groupby(parts.prefix.map(str.upper)).max()
    prefixes = sectors.map({name: id_prefix(name) for name in sectors.unique()})
    spoken = prefixes.map(str.upper)
    numbers = spoken.map(highest).fillna(0).astype(int) + spoken.groupby(spoken).cumcount() + 1
    return prefixes + "-" + numbers.astype("str")


def id_prefix(sector: str) -> str:
    """Return what a sector's ids begin with. A spreadsheet would take 3-6 for a date.

    >>> [id_prefix(name) for name in ("C", "Sector C", "3", "=North/East", "Şehit Mustafa Sevgi")]
    ['C', 'C', 'S3', 'NorthEast', 'Şehit']
    """
    name = THE_WORD_SECTOR.sub(" ", unicodedata.normalize("NFKC", sector))
    name = ITS_TOWN.sub("", name)
    words = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in name)
    lines = textwrap.wrap(" ".join(words.split()), LONGEST_PREFIX)
    prefix = "".join(lines[:1]).replace(" ", "")
    return prefix if prefix[:1].isalpha() else f"S{prefix}"

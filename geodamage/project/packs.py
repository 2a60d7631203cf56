"""Team packs: a map's work divided by sector, or else by district."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.classes import NOT_ASSESSED
from geodamage.damage.consequences import OUTSIDE_DISTRICTS
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.site_list import is_open
from geodamage.geometry import clip_to
from geodamage.labels.subjects import SITE
from geodamage.labels.worksites import THE_WORD_SECTOR, radio_ids, sector_names
from geodamage.notes import note, short_list
from geodamage.options import PACKS_FOLDER
from geodamage.project.summary import Summary

OUTSIDE_SECTORS = "Outside the sectors"
# Of the sites in a pack, so that each of its files is small enough to send by phone.
MOST_PICTURES = 300
MOST_SITES = 2000
LONGEST_FOLDER = 40  # letters. Windows allows 260 in a whole path, and a pack's has its name twice
WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.I)


@dataclass(frozen=True)
class Pack:
    """What one team is sent."""

    name: str
    title: str
    folder: str  # the name, made safe for a file
    outline: shapely.Geometry | None  # of its sector. The pack for all the rest has none
    sites: gpd.GeoDataFrame  # the open ones, by rank
    notes: pd.DataFrame  # the analyst's own columns of those
    routes: gpd.GeoDataFrame  # to the pictured sites
    reports: gpd.GeoDataFrame  # these can name people
    gone: gpd.GeoDataFrame  # sites that an earlier pack may have had, and that show no more
    cleared: int
    unseen_share: float  # of its sector

    @property
    def pictured(self) -> gpd.GeoDataFrame:
        """The sites that get a picture and a route. The others are only listed."""
        return self.sites[:MOST_PICTURES]

    @property
    def listed(self) -> gpd.GeoDataFrame:
        """The sites on the sheet and the page. The GPX has them all."""
        return self.sites[:MOST_SITES]


def team_packs(shown: DamageMap, summary: Summary) -> list[Pack]:
    """Return a pack for each sector that is on the map or has work, and one for work outside."""
    has_sectors = shown.sectors is not None
    sectors = shown.sectors if shown.sectors is not None else _districts(shown)
    outside = OUTSIDE_SECTORS if has_sectors else OUTSIDE_DISTRICTS
    outside = _unused_name(outside, sectors.sector)
    outlines = sectors.set_index("sector").geometry

    def by_position(layer: gpd.GeoDataFrame) -> pd.Series:
        return sector_names(layer, sectors).fillna(outside)

    # A site counts with the district of its block, as in every total.
    home = shown.collapses.set_index("site_id")["sector" if has_sectors else "unit"].fillna(outside)
    site_pack = summary.sites.site_id.map(home)
    cleared_pack = summary.cleared_sites.site_id.map(home)
    gone = _gone_sites(shown)
    gone_pack = by_position(gone)
    reports = _open_reports(shown, summary)
    report_pack = reports.now_site_id.map(home).astype("str").fillna(by_position(reports))

    on_the_map = outlines.iloc[summary.blocks.sindex.query(outlines, "intersects")[0]].index
    wanted = {*on_the_map, *site_pack, *gone_pack, *report_pack}
    names = [name for name in [*outlines.index, outside] if name in wanted]
    notes = summary.notes.get(SITE.layer, pd.DataFrame())
    packs = []
    for name, folder in zip(names, folder_names(names), strict=True):
        sites = summary.sites[site_pack == name]
        outline = outlines.get(name)
        pack = Pack(
            name=name,
            title=_sector_title(name) if has_sectors and name != outside else name,
            folder=folder,
            outline=outline,
            sites=sites,
            notes=notes.reindex(sites.index),
            routes=summary.routes[summary.routes.site_id.isin(sites.site_id[:MOST_PICTURES])],
            reports=reports[report_pack == name],
            gone=gone[gone_pack == name],
            cleared=int((cleared_pack == name).sum()),
            unseen_share=0 if outline is None else _unseen_share(outline, summary.blocks),
        )
        packs.append(pack)
    _note_shortfalls(packs, [name for name in outlines.index if name not in wanted])
    return packs


def _sector_title(name: str) -> str:
    return name if THE_WORD_SECTOR.search(name) else f"Sector {name}"


def _districts(shown: DamageMap) -> gpd.GeoDataFrame:
    """Return the districts as sectors, but for those that only hold others."""
    districts = shown.admin[shown.admin.unit.isin(shown.blocks.unit.unique())]
    return districts[["geometry"]].assign(sector=districts.unit).dissolve("sector", as_index=False)


def _gone_sites(shown: DamageMap) -> gpd.GeoDataFrame:
    """Return the sites that this issue or the last had, and that have merged or no longer show."""
    gone = shown.vanished_sites
    if gone is None:
        return shown.collapses[:0]
    gone = gone[gone.since_last_issue | gone.last_issue.eq(shown.about.issue).fillna(False)]
    now = radio_ids(shown.collapses).set_axis(shown.collapses.site_id)
    open_ids = shown.collapses.site_id[is_open(shown.collapses)]
    gone = gone.assign(
        radio_id=radio_ids(gone),
        now_radio_id=gone.now_site_id.map(now),
        now_open=gone.now_site_id.isin(open_ids),
    )
    return gone.sort_values("radio_id", key=lambda ids: ids.str.rjust(99))  # A-9 before A-10


def _open_reports(shown: DamageMap, summary: Summary) -> gpd.GeoDataFrame:
    """Return the field reports that have a place, but for those about sites that need no team.

    One that only lies on such a site stays, as it may tell of someone who is trapped. So do those
    of a site that later news has flagged.
    """
    reports = summary.reports
    if reports is None:
        return shown.collapses[:0].assign(now_site_id=pd.Series(dtype="str"))
    closed = reports.now_site_id.notna() & ~reports.now_site_id.isin(summary.sites.site_id)
    flagged = reports.now_site_id.isin(shown.collapses.site_id[shown.collapses.review])
    about_closed = closed & ~flagged & (reports.subject == SITE.name)
    return reports[~about_closed & reports.geometry.notna()]


def _unseen_share(outline: shapely.Geometry, blocks: gpd.GeoDataFrame) -> float:
    """Take each block to be seen evenly. Ground in no block was not seen."""
    near = blocks.iloc[blocks.sindex.query(outline, "intersects")]
    near = near[near.final != NOT_ASSESSED]
    seen_m2 = (shapely.area(clip_to(near.geometry.to_numpy(), outline)) * near.seen_share).sum()
    return float(max(0, round(1 - seen_m2 / outline.area, 2)))


def _note_shortfalls(packs: list[Pack], off_the_map: list[str]) -> None:
    if off_the_map:
        note(PACKS_FOLDER, f"no pack for what lies off the map: {short_list(off_the_map)}.")
    if large := [pack.name for pack in packs if len(pack.sites) > MOST_PICTURES]:
        note(
            PACKS_FOLDER,
            f"only the first {MOST_PICTURES} sites have a picture and a route in "
            f"{short_list(large)}. To give every site its own, draw smaller --sectors.",
        )
    if unlisted := sum(len(pack.sites) - len(pack.listed) for pack in packs):
        note(
            PACKS_FOLDER,
            f"{unlisted:,} open sites are only in their pack's GPX, as a sheet lists no more than "
            f"{MOST_SITES:,}.",
        )


def folder_names(names: Iterable[str]) -> list[str]:
    """Return names that every system takes for a file, and that differ in more than their case.

    >>> folder_names(["C", "c", "../Şehit: 1", "nul", "?"])
    ['C', 'c_2', 'Şehit_ 1', 'nul_', 'sector']
    """
    folders: list[str] = []
    for name in names:
        letters = unicodedata.normalize("NFKC", name)
        kept = (c if unicodedata.category(c)[0] in "LMN" or c in " -" else "_" for c in letters)
        safe = "".join(kept)[:LONGEST_FOLDER].strip(" -_") or "sector"
        if WINDOWS_DEVICES.fullmatch(safe):
            safe += "_"
        folders.append(_unused_name(safe, folders))
    return folders


def _unused_name(wanted: str, taken: Iterable[str]) -> str:
    folded = {name.upper().casefold() for name in taken}  # Windows compares in upper case
    names = chain([wanted], (f"{wanted}_{number}" for number in count(2)))
    return next(name for name in names if name.upper().casefold() not in folded)

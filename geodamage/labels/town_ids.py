"""The ids of a merged map's sites. One that two towns gave to different places becomes `town/ID`.

Each site lists in `town_ids` what every town calls it, so that it is found by any of those.
"""

from collections.abc import Mapping
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.damage.change import SAME_SITE_M
from geodamage.damage.damage_map import TOWN, TOWN_IDS
from geodamage.damage.overlaps import MAP, over_union, rivals
from geodamage.geometry import as_areas
from geodamage.labels.log import Log, outline_ids
from geodamage.labels.site_ids import REGISTER_COLUMNS, unused_id
from geodamage.labels.subjects import SITE

IDS = ["site_id", "worksite_id"]
OWN = ""  # the town of the rows that the merged folder has already
BETWEEN_IDS = ", "
BESIDE_M = 100  # from a site, for a report's position to say that it is the one meant


def bare_ids(ids: pd.Series) -> pd.Series:
    """Take their towns off ids.

    >>> bare_ids(pd.Series(["antakya/C-6", "C-7"])).tolist()
    ['C-6', 'C-7']
    """
    return ids.astype("str").str.replace(".*/", "", regex=True)


def merged_register(
    registers: Mapping[str, gpd.GeoDataFrame], own: gpd.GeoDataFrame, sites: gpd.GeoDataFrame
) -> tuple[gpd.GeoDataFrame, dict[str, dict[str, str]]]:
    """Return one register, and for each town its site ids with those that they have in it.

    Args:
        registers: The towns', by name.
        own: The merged folder's so far. No id in it changes.
        sites: The merged results', each with its `town`.
    """
    tables = [
        register.assign(**{TOWN: town, MAP: number})
        for number, (town, register) in enumerate({OWN: own, **registers}.items())
    ]
    rows = pd.concat(tables, ignore_index=True)
    outlines = (rows[TOWN] + outline_ids(rows.geometry)).astype(object)
    rows["kept"] = rows.shown & outlines.isin(sites[TOWN] + outline_ids(sites.geometry))
    rows = rows.sort_values("kept", ascending=False, kind="stable", ignore_index=True)
    rows["place"] = _places(rows)

    is_own = rows[TOWN] == OWN
    register = pd.concat([rows[~is_own], rows[is_own]]).drop_duplicates("place").set_index("place")
    register["shown"] &= register.kept | register.drawn | (register[TOWN] == OWN)
    own_first = pd.concat([rows[is_own], rows[~is_own]])
    for column in IDS:
        register[column] = _one_id_a_place(own_first.dropna(subset=column), column)
    register[TOWN_IDS] = _town_ids(rows)

    now = rows.place.map(register.site_id)
    renamed = {
        town: dict(zip(rows.site_id[rows[TOWN] == town], now[rows[TOWN] == town], strict=True))
        for town in registers
    }
    columns = REGISTER_COLUMNS | {TOWN_IDS: "str"}
    return register[[*columns, "geometry"]].astype(columns).reset_index(drop=True), renamed


def _places(rows: gpd.GeoDataFrame) -> np.ndarray:
    """Number the rows, so that a site has one number in every register.

    Two rows are one site if they have much the same outline, or one id and lie close together.
    """
    pairs = rivals(rows, rows, SAME_SITE_M).query("other < row")
    ids = bare_ids(rows.site_id).to_numpy()
    shapes = as_areas(rows.geometry.to_numpy())
    pairs = pairs.assign(
        same_id=ids[pairs.row] == ids[pairs.other],
        alike=over_union(shapes[pairs.row], shapes[pairs.other]),
    )
    pairs = pairs[pairs.same_id | (pairs.alike > 0.5)]
    pairs = pairs.sort_values(["same_id", "alike"], ascending=False, kind="stable")

    # A place has at most one row of each town, and one that the merged map shows.
    marks = [{town, "/kept"} if kept else {town} for town, kept in rows[[TOWN, "kept"]].to_numpy()]
    members = [[row] for row in range(len(rows))]
    places = np.arange(len(rows))
    for row, other in pairs[["row", "other"]].to_numpy():
        first, second = sorted(places[[row, other]])
        if not marks[first] & marks[second]:
            marks[first] |= marks[second]
            members[first] += members[second]
            places[members[second]] = first
    return places


def _one_id_a_place(rows: pd.DataFrame, column: str) -> pd.Series:
    """Return each place's first id. A new one that another place has too gets its town."""
    bare = bare_ids(rows[column])
    clashes = rows.place.groupby(bare.str.upper()).transform("nunique") > 1
    wanted = rows[column].mask(clashes & (rows[TOWN] != OWN), rows[TOWN] + "/" + bare)
    first = ~rows.place.duplicated()
    taken: set[str] = set()
    ids = []
    for name in wanted[first]:  # a town that was mapped afresh can have given one out again
        ids.append(unused_id(name, taken))
        taken.add(ids[-1])
    return pd.Series(ids, rows.place[first], "str")


def _town_ids(rows: pd.DataFrame) -> pd.Series:
    """List what the towns call each place now, and what they called it before."""
    towns = rows[rows[TOWN] != OWN].sort_values(MAP, kind="stable").set_index("place")
    names = [towns[TOWN] + "/" + bare_ids(towns[column]) for column in IDS]
    listed = pd.concat([*names, _listed(rows.set_index("place"))]).dropna().astype(object)
    return listed.groupby(level=0).agg(lambda ids: BETWEEN_IDS.join(dict.fromkeys(ids)))


def _listed(rows: pd.DataFrame) -> pd.Series:
    """Return a row for each id in `town_ids`, with the index of its site."""
    if TOWN_IDS not in rows:
        return pd.Series(dtype="str")
    return rows[TOWN_IDS].dropna().astype("str").str.split(BETWEEN_IDS).explode().astype("str")


def with_town_ids(sites: gpd.GeoDataFrame, register: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give the sites of a merged map their `town_ids`."""
    if TOWN_IDS not in register:
        return sites
    known = register.set_index("site_id")[TOWN_IDS]
    return sites.assign(**{TOWN_IDS: known.reindex(sites.site_id).array})


def as_id(typed: pd.Series) -> pd.Series:
    """Ids are said by radio, and typed in any case. A dash matters only between two numbers.

    >>> as_id(pd.Series(["C-6", "c6", "C – 6", "S1-16", "s11 6"])).tolist()
    ['C6', 'C6', 'C6', 'S1-16', 'S11-6']
    """
    dashed = typed.str.upper().str.replace("[-‐–— ]+", "-", regex=True)
    return dashed.str.replace(r"(\D)-", r"\1", regex=True).str.replace(r"-(\D)", r"\1", regex=True)


def named_sites(typed: pd.Series, places: gpd.GeoSeries, register: gpd.GeoDataFrame) -> pd.Series:
    """Return the sites that each row may mean, by the index of the row.

    An id without its town can be that of several. A position beside just one of them settles it.
    """
    sites = register.set_index("site_id", drop=False)
    names = pd.concat([*(sites[column] for column in sites.filter(IDS)), _listed(sites)]).dropna()
    names = as_id(pd.concat([names, bare_ids(names)]).astype("str"))
    known = pd.DataFrame({"name": names.array, "site_id": names.index}).drop_duplicates()
    asked = pd.DataFrame({"name": typed.astype("str"), "row": typed.index}).dropna()
    found = asked.merge(known, on="name")
    outlines = sites.geometry[found.site_id].to_numpy()
    beside = pd.Series(shapely.dwithin(places[found.row].to_numpy(), outlines, BESIDE_M))
    found = found[beside | ~beside.groupby(found.row).transform("any")]
    return found.set_index("row").site_id.astype("str")


def with_new_ids(log: Log, site_ids: Mapping[str, str]) -> Log:
    """Make a town's log name its sites as the merged map does."""

    def renamed(ids: pd.Series) -> pd.Series:
        return ids.map(site_ids).astype("str").fillna(ids)

    labels = log.labels
    feature_id = labels.feature_id.mask(labels.subject == SITE.name, renamed(labels.feature_id))
    return replace(
        log,
        labels=labels.assign(feature_id=feature_id),
        questions=log.questions.assign(site_id=renamed(log.questions.site_id)),
        reports=log.reports.assign(site_id=renamed(log.reports.site_id)),
    )


def report_ids(reports: gpd.GeoDataFrame, town: str, known: gpd.GeoDataFrame) -> pd.Series:
    """Give its town to the id of a report that is known at another place.

    Two towns can each have the row "C-6, cleared", in files of one name.
    """
    there = known.set_index("report_id").geometry.reindex(reports.report_id).to_numpy()
    elsewhere = shapely.distance(reports.geometry.to_numpy(), there) > SAME_SITE_M
    return reports.report_id.mask(elsewhere, town + "/" + reports.report_id)

"""A site keeps its id from run to run, as teams have it in their notes and say it by radio."""

from itertools import chain, count

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.labels.log import outline_ids

REGISTER_COLUMNS = {
    "site_id": "str",
    "worksite_id": "str",
    "certainty": "str",
    "drawn": bool,
    "shown": bool,
    "issue": "Int64",  # the last that showed it
    "image_id": "str",  # and its imagery
}
DRIFT_M = 4  # a cell, by which an outline can move between two images


def no_sites(crs: object) -> gpd.GeoDataFrame:
    """Return a register that is empty. One holds every site that a map has ever shown."""
    return gpd.GeoDataFrame(columns=list(REGISTER_COLUMNS), geometry=[], crs=crs).astype(
        REGISTER_COLUMNS
    )


def lasting_ids(sites: gpd.GeoDataFrame, register: gpd.GeoDataFrame) -> pd.Series:
    """Give each site the id of the known one that it overlaps best, or else one never used.

    When a site splits, the part most like it keeps the id. A site that the analyst drew has the
    first claim on the id that it was drawn with.
    """
    unchanged = _ids_of_unchanged(sites, register)
    ids: dict[int, str] = unchanged.to_dict()
    taken = set(unchanged)
    pairs = _overlaps(sites.drop(unchanged.index), register)
    for site, site_id in zip(pairs.site, pairs.site_id, strict=True):
        if site not in ids and site_id not in taken:
            ids[site] = site_id
            taken.add(site_id)
    taken |= set(register.site_id)
    for site, wanted in sites.site_id.drop(list(ids)).items():
        ids[site] = unused_id(wanted, taken)
        taken.add(ids[site])
    return pd.Series(ids, sites.index, "str")


def _ids_of_unchanged(sites: gpd.GeoDataFrame, register: gpd.GeoDataFrame) -> pd.Series:
    """Spare the slow overlay the model's sites that were shown just as they are, as most were."""
    shown = register[register.shown & ~register.site_id.isin(sites.site_id[sites.drawn])]
    by_outline = dict(zip(outline_ids(shown.geometry), shown.site_id, strict=True))
    return outline_ids(sites.geometry[~sites.drawn]).map(by_outline).dropna().drop_duplicates()


def _overlaps(sites: gpd.GeoDataFrame, register: gpd.GeoDataFrame) -> pd.DataFrame:
    """Pair each `site` with the `site_id` of each known one near it, the best claim first."""
    new, old = register.sindex.query(sites.geometry, "dwithin", distance=DRIFT_M)
    ours, known = (
        shapely.buffer(shapes, DRIFT_M / 2, quad_segs=2)
        for shapes in (sites.geometry.to_numpy()[new], register.geometry.to_numpy()[old])
    )
    shared_m2 = shapely.area(shapely.intersection(ours, known))
    pairs = pd.DataFrame(
        {
            "site": sites.index[new],
            "site_id": register.site_id.array[old],
            "alike": shared_m2 / (shapely.area(ours) + shapely.area(known) - shared_m2),
            "shown": register.shown.array[old],
        }
    )
    pairs["claimed"] = sites.drawn.array[new] & (pairs.site_id == sites.site_id.array[new])
    return pairs[pairs.alike > 0].sort_values(["claimed", "shown", "alike"], ascending=False)


def registered(
    register: gpd.GeoDataFrame, sites: gpd.GeoDataFrame, issue: int, image_id: str
) -> gpd.GeoDataFrame:
    """Return the register with the sites that are shown now."""
    gone = register[~register.site_id.astype(object).isin(sites.site_id)].assign(shown=False)
    shown = sites.assign(shown=True, issue=issue, image_id=image_id)
    return pd.concat([gone, shown[register.columns]], ignore_index=True).astype(REGISTER_COLUMNS)


def unused_id(wanted: str, taken: set[str]) -> str:
    """Return an id, with a number after it if it is taken."""
    numbered = (f"{wanted}-{number}" for number in count(2))
    return next(name for name in chain([wanted], numbered) if name not in taken)

"""What a survey or an answer reports of a building shows on the map, whatever its block's class."""

from dataclasses import replace

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.classes import COLLAPSED, CONFIRMED, DAMAGED, FALSE, POSSIBLY_COLLAPSED, STANDING
from geodamage.damage.damage_map import DamageMap
from geodamage.labels.log import (
    CORRECTION,
    SQUARE,
    SURVEY,
    Log,
    last_answers,
    last_words,
)
from geodamage.labels.rule import find_claims, resolve
from geodamage.labels.subjects import BUILDING, SITE, Subject
from geodamage.vectors.vocabulary import DESTROYED, INTACT

MARKED_M2 = 25  # of a square under a site: the smallest house

HOUSE_RADIUS_M = 5  # of the site around a point

AS_A_BUILDING = {
    DESTROYED: COLLAPSED,
    POSSIBLY_COLLAPSED: POSSIBLY_COLLAPSED,
    DAMAGED: DAMAGED,
    INTACT: STANDING,
}
AS_A_SITE = {DESTROYED: CONFIRMED, CONFIRMED: CONFIRMED}


def marks(squares: gpd.GeoSeries, sites: gpd.GeoDataFrame) -> pd.Series:
    """Return the certainty of the site that covers most of each square, if any marks it."""
    square, site = sites.sindex.query(squares, "intersects")
    shared = shapely.intersection(squares.to_numpy()[square], sites.geometry.to_numpy()[site])
    parts = pd.DataFrame({"m2": shapely.area(shared), "certainty": sites.certainty.array[site]})
    parts = parts.set_axis(squares.index[square]).sort_values("m2")
    return parts.certainty[parts.m2 >= MARKED_M2].groupby(level=0).last().reindex(squares.index)


def with_surveyed_buildings(log: Log, results: DamageMap) -> Log:
    """Read each surveyed building as a label of its footprint. A ruin with none is a site.

    This is done for each map anew, as footprints come and go between runs.
    """
    if SURVEY not in set(log.labels.purpose):
        return log
    housed = surveyed(log.labels, BUILDING)
    footprints = results.blocks[:0] if results.buildings is None else results.buildings
    housed = housed[housed.index.isin(find_claims(footprints.geometry, BUILDING, housed).label)]
    sites = surveyed(log.labels, SITE).drop(housed.index, errors="ignore")
    sites = sites.iloc[pd.unique(results.blocks.sindex.query(sites.geometry, "intersects")[0])]
    others = log.labels.drop([*housed.index, *sites.index])
    return replace(log, labels=pd.concat([others, housed, sites]).sort_index())


def surveyed(labels: gpd.GeoDataFrame, subject: Subject) -> gpd.GeoDataFrame:
    """Return what each surveyor last said of each building, as labels of buildings or sites."""
    rows = labels[(labels.purpose == SURVEY) & (subject in (BUILDING, SITE))]
    rows = last_words(rows)
    words = AS_A_SITE if subject is SITE else AS_A_BUILDING
    rows = rows[rows.verified.isin(words)]
    if subject is SITE:
        shapes = rows.geometry
        rows = rows.set_geometry(shapes.where(shapes.area > 0, shapes.buffer(HOUSE_RADIUS_M, 4)))
    return rows.assign(
        subject=subject.name, verified=rows.verified.replace(words), purpose=CORRECTION
    )


def with_unmarked_collapses(log: Log, results: DamageMap) -> Log:
    """Read a square in which someone saw a collapse as a site, unless a true site marks it."""
    found = collapses_in_squares(log.labels)
    if found.empty:
        return log
    sites = results.collapses.assign(drawn=False)
    verdicts = resolve(sites, SITE, log, results.about.image_id).features
    found = found[marks(found.geometry, sites[verdicts.verified != FALSE]).isna()]
    return replace(log, labels=pd.concat([log.labels.drop(found.index), found]).sort_index())


def collapses_in_squares(labels: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return the last answers that saw a collapse in a square, as labels of sites."""
    answers = last_answers(labels[labels.subject == SQUARE])
    return answers[answers.verified == COLLAPSED].assign(subject=SITE.name, verified=CONFIRMED)

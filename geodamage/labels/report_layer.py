"""Layer `reports`: every row of every field report, with its own columns and what became of it."""

import json

import geopandas as gpd
import numpy as np
import pandas as pd

from geodamage.classes import CONFIRMED, FALSE
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.site_list import is_open
from geodamage.labels.log import REOPENED, TYPED
from geodamage.labels.reference import AS_A_WHOLE
from geodamage.labels.reports import SUBJECT_OF, middles, nearest_feature
from geodamage.labels.status import questions_a_site, reported_sites
from geodamage.labels.subjects import BLOCK, BUILDING, ROAD, SITE, Subject
from geodamage.labels.surveys import AS_A_BUILDING
from geodamage.vectors.attributes import prefix_clashing_columns
from geodamage.vectors.blocks import positions
from geodamage.vectors.vocabulary import DESTROYED

# The columns of the reports' own files follow these.
REPORT_COLUMNS = [
    *("report_id", "source", "source_row", "received", "subject", "meaning", "outcome"),
    *("now_site_id", "latitude", "longitude"),
]
TOUCHING_M = 0.01


def report_layer(reports: gpd.GeoDataFrame, shown: DamageMap) -> gpd.GeoDataFrame | None:
    """Return the reports as points, given the map to which they have been applied."""
    reports = reports[reports.source != TYPED].reset_index(drop=True)
    if reports.empty:
        return None
    reports = reports.assign(now_site_id=reported_sites(reports, shown.collapses))
    place = reports[["latitude", "longitude"]]
    is_place = (place.latitude.abs() <= 90) & (place != 0).any(axis=1)
    outlines = reports.geometry[reports.area.gt(0) | reports.length.gt(0)]
    place = place.where(is_place).fillna(positions(middles(outlines)))
    points = gpd.GeoSeries.from_xy(place.longitude, place.latitude, crs=4326).to_crs(reports.crs)
    points = points.where(np.isfinite(points.bounds).all(axis=1))

    outcome = _of_labels(reports, shown) + "; " + _of_statuses(reports, shown.collapses)
    outcome = outcome.str.strip("; ").replace("", "shown only")
    closed = shown.collapses.site_id[~is_open(shown.collapses)]
    unheeded = reports.now_site_id.isin(closed) & reports.meaning.isna() & reports.status.isna()
    outcome = outcome.mask(unheeded, "shown at a site that is cleared or false")
    outcome = outcome.mask(reports.unknown, outcome + ", with a word that is not known")
    outcome = outcome.mask(place.latitude.isna(), "listed only, with no known id or position")
    ours = reports.assign(source_row=reports.row, outcome=outcome, **place, geometry=points)
    own = _own_columns(reports.fields).drop(columns=place.columns, errors="ignore")
    own = gpd.GeoDataFrame(own.rename(columns={"geometry": "input_geometry"}), geometry=points)
    return (
        ours[REPORT_COLUMNS]
        .join(prefix_clashing_columns(own, REPORT_COLUMNS))
        .pipe(gpd.GeoDataFrame)
    )


def _own_columns(fields: pd.Series) -> pd.DataFrame:
    """Spread the files' cells over columns. `Note` in one file is `note` in the next."""
    spellings: dict[str, str] = {}
    rows = []
    for text in fields:
        row: dict[str, str] = {}
        for key, cell in json.loads(text).items():
            name = spellings.setdefault(key.lower(), key or "unnamed")
            row[key if name in row else name] = cell
        rows.append(row)
    return pd.DataFrame(rows, fields.index, dtype="str")


def _of_labels(reports: gpd.GeoDataFrame, shown: DamageMap) -> pd.Series:
    """Say what each row's label did, by comparing it with what the map shows there now."""
    meaning = reports.meaning
    subject = reports.subject
    site = reports.now_site_id.map(shown.collapses.set_index("site_id").verified).astype("str")
    block, building, road = (_verified_at(reports, shown, kind) for kind in (BLOCK, BUILDING, ROAD))
    as_block = meaning.replace(AS_A_WHOLE)
    as_building = meaning.map(AS_A_BUILDING).astype("str")
    of_site = (subject == SITE.name) & meaning.isin(SITE.choices)
    of_block = (subject == BLOCK.name) & as_block.isin(BLOCK.choices) & block.notna()
    of_road = meaning.map(SUBJECT_OF).eq(ROAD.name) & (subject == ROAD.name) & (reports.length > 0)
    housed = (subject == BUILDING.name) & as_building.notna() & building.notna()
    confirms = meaning.isin([CONFIRMED, DESTROYED]) & (subject != BLOCK.name) & ~housed
    outweighed = (of_site & reports.now_site_id.notna()) | of_block | of_road | housed
    on_the_map = reports.index.isin(
        nearest_feature(reports.geometry, shown.blocks, TOUCHING_M).index
    )
    outcomes = [
        (confirms & (site == CONFIRMED), "confirmed a site"),
        (of_site & (meaning == FALSE) & (site == FALSE), "marked a site false"),
        (of_block & (block == as_block), "set a block to " + as_block),
        (housed & (building == as_building), "set a building to " + as_building),
        (of_road & (road == meaning), "set a road to " + meaning),
        (outweighed, "held back, replaced or outweighed by another label"),
        (meaning.isna(), ""),
        (reports.site_id.notna() & reports.now_site_id.isna(), "shown at a former site"),
        (~on_the_map & reports.now_site_id.isna(), "shown only, outside the mapped blocks"),
        (of_site, "shown only, as no site is there"),
        (subject == ROAD.name, "shown only, as no road is there"),
        ((subject == BUILDING.name) & as_building.notna(), "shown only, as no footprint is there"),
    ]
    said = pd.Series("", reports.index, "str").case_when(outcomes)
    return said.mask(questions_a_site(reports), (said + "; flagged its site").str.strip("; "))


def _verified_at(reports: gpd.GeoDataFrame, shown: DamageMap, subject: Subject) -> pd.Series:
    """Return `verified` of the feature that each report is on: "" if blank, and null if none."""
    features = shown.layers.get(subject.layer)
    if features is None:
        return pd.Series(index=reports.index, dtype="str")
    at = nearest_feature(reports.geometry[reports.subject == subject.name], features, TOUCHING_M)
    return at.map(features.verified.fillna("")).reindex(reports.index).astype("str")


def _of_statuses(reports: gpd.GeoDataFrame, sites: gpd.GeoDataFrame) -> pd.Series:
    status = reports.status
    now = reports.now_site_id.map(sites.set_index("site_id").status.fillna(REOPENED)).astype("str")
    outcomes = [
        (status.isna(), ""),
        (status == now, "set a site to " + status),
        (now.isna(), "status not used, as no site shows there"),
    ]
    return pd.Series("status replaced, or the site has changed", reports.index, "str").case_when(
        outcomes
    )

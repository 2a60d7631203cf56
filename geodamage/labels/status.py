"""What reports add to sites: how far the work at each has come, and reasons to look again.

Of labels the worst stands. Of statuses the latest does, whoever gave it.
"""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import CLEARED, CONFIRMED, FALSE
from geodamage.damage.change import SAME_SITE_M
from geodamage.damage.damage_map import About
from geodamage.damage.road_graph import Flags
from geodamage.labels.edits import Editor, earliest_time, signatures
from geodamage.labels.log import REOPENED, SITE_REACH_M, TYPED, Log, as_reports, digest, outline_ids
from geodamage.labels.reports import STATUS, WORK_WORDS, nearest_feature
from geodamage.labels.rule import GROWTH, find_claims, with_review_reason
from geodamage.labels.subjects import BLOCK, OUTLINE, ROAD, SITE, STATUS_BEFORE
from geodamage.vectors.vocabulary import DESTROYED, INTACT, fold

GROWN = "it has grown since it was cleared"
REPORTED_SINCE = "a field report came after it was cleared"
REPORTED_SINCE_FALSE = "a field report came after it was marked false"
QUESTIONED = "a field report puts it in doubt"


def reported_sites(reports: gpd.GeoDataFrame, sites: gpd.GeoDataFrame) -> pd.Series:
    """Return the id of the site that each report is of today: its own, or one in its place."""
    by_id = sites.set_index("site_id")
    own = reports.site_id.where(reports.site_id.astype(object).isin(sites.site_id))
    former = reports.geometry[own.isna() & reports.site_id.notna()]
    one, other = by_id.sindex.nearest(former, return_all=False, max_distance=SAME_SITE_M)
    successors = pd.Series(by_id.index[other], former.index[one])
    loose = reports.geometry[
        reports.site_id.isna() & ~reports.subject.isin([BLOCK.name, ROAD.name])
    ]
    return own.fillna(successors).fillna(nearest_feature(loose, by_id, SITE_REACH_M))


def with_status(sites: gpd.GeoDataFrame, log: Log, register: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Give each site its latest `status`, and flag those that reports call into question."""
    reports = log.reports.assign(now_site_id=reported_sites(log.reports, sites))
    said = reports[reports.status.notna() & reports.now_site_id.notna()]
    # A team clears the site that it was sent to, or one that it found. Never one that came later.
    found_it = said.meaning.isin([DESTROYED, CONFIRMED]) | (said.source == TYPED)
    found_it &= said.site_id.isna() & said.now_site_id.isin(sites.site_id[sites.drawn])
    said = said[(said.status != CLEARED) | (said.site_id == said.now_site_id) | found_it]

    last = said.sort_values("time", kind="stable").drop_duplicates("now_site_id", keep="last")
    last = last.set_index("now_site_id").reindex(sites.site_id).set_axis(sites.index)
    done = [*sites.site_id, *reports.site_id[reports.status == CLEARED]]
    unsearched = register.geometry[~register.site_id.astype(object).isin(done)]
    cleared = last.status == CLEARED
    took_in = _took_in(sites.geometry[cleared], last.geometry[cleared], unsearched)
    grown = cleared & ((sites.area > GROWTH * last.site_m2) | sites.index.isin(took_in))
    status = last.status.mask(grown | (last.status == REOPENED))
    sites = sites.assign(**{STATUS: status, STATUS_BEFORE: status})

    news = reports[reports.status.isna()].groupby("now_site_id").time.max()
    is_false = sites.verified == FALSE
    doubts = reports[questions_a_site(reports)]
    other_news = reports[reports.status.isna() & ~reports.meaning.isin([FALSE, INTACT])]
    reasons = {
        GROWN: grown,
        REPORTED_SINCE: (status == CLEARED) & (news.reindex(sites.site_id).array > last.time),
        REPORTED_SINCE_FALSE: _reported_since_verified(sites, is_false, other_news, log.labels),
        QUESTIONED: _reported_since_verified(sites, ~is_false, doubts, log.labels),
    }
    for reason, applies in reasons.items():
        sites = with_review_reason(sites, applies.map({True: reason, False: ""}))
    return sites


def _took_in(now: gpd.GeoSeries, then: gpd.GeoSeries, former: gpd.GeoSeries) -> pd.Index:
    """Find the sites that hold most of a former one now, and did not when they were cleared."""
    site, other = former.sindex.query(now, "intersects")
    others = former.to_numpy()[other]

    def holds(outlines: gpd.GeoSeries) -> Flags:
        shared = shapely.intersection(outlines.to_numpy()[site], others)
        return np.asarray(shapely.area(shared) > shapely.area(others) / 2)

    has_outline = then.area.to_numpy()[site] > 0  # a report by position may have only that
    return now.index[site[has_outline & holds(now) & ~holds(then)]]


def questions_a_site(reports: pd.DataFrame) -> pd.Series:
    """Find the reports that disagree with their site, but are not enough to strike it out."""
    undecided = reports.meaning.notna() & ~reports.meaning.isin(SITE.choices)
    of_one_building = reports.meaning == INTACT
    return (
        reports.now_site_id.notna() & undecided & ((reports.subject == SITE.name) | of_one_building)
    )


def _reported_since_verified(
    sites: gpd.GeoDataFrame, among: pd.Series, reports: gpd.GeoDataFrame, labels: gpd.GeoDataFrame
) -> pd.Series:
    """Find those of some sites that have had one of these reports since they were last verified."""
    reported_at = reports.groupby("now_site_id").time.max().reindex(sites.site_id)
    reported_at = reported_at.set_axis(sites.index)
    reported = among & reported_at.notna()
    if not reported.any():
        return reported
    claims = find_claims(sites.geometry[reported], SITE, labels)
    verified_at = claims.groupby("feature").time.max().reindex(sites.index)
    return reported & ~(verified_at > reported_at)


def typed_statuses(
    view: gpd.GeoDataFrame, seen: Log, about: About, editor: Editor
) -> gpd.GeoDataFrame:
    """Return the statuses that were changed in the layer of sites, as reports."""
    if STATUS not in view or STATUS_BEFORE not in view:  # in an earlier release, the analyst's own
        return seen.reports[:0]
    typed, before = (
        view[name].astype("str").fillna("").str.strip() for name in (STATUS, STATUS_BEFORE)
    )
    edits = view[typed != before].to_crs(seen.labels.crs)
    known = {word: word for word in WORK_WORDS} | {"": REOPENED}
    status = typed[edits.index].map(lambda word: known.get(fold(word), word))
    # A site that was copied to another place still carries the id of the first.
    site_id = edits.site_id.where(edits[OUTLINE] == outline_ids(edits.geometry))
    signed = signatures(edits, editor)
    parts = zip(outline_ids(edits.geometry), status, signed.time, strict=True)
    ids = [digest(*part, editor.copy, about.run, len(seen.reports)) for part in parts]
    return as_reports(
        edits[["geometry"]].assign(
            report_id=ids,
            source=TYPED,
            time=signed.time.fillna(earliest_time(seen.reports, about)),
            status=status,
            site_id=site_id,
            site_m2=edits.area,
        )
    )

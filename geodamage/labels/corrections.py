"""The map as it is shown: the model's results, with the log applied to every layer."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import CONFIRMED, FALSE, LIKELY, MODERATE, NO_BUILDINGS, NOT_ASSESSED, SEVERE
from geodamage.damage.damage_map import BLOCK_COLUMNS, DamageMap
from geodamage.damage.review_flags import flag_for_review
from geodamage.damage.roads import with_access
from geodamage.damage.scenes import scenes_of_blocks
from geodamage.damage.site_list import listed_sites, with_building_counts, with_site_ids
from geodamage.damage.sites import site_ids
from geodamage.damage.totals import final_class, final_state, recount, unit_totals
from geodamage.geometry import as_areas, containing_polygon, multipolygons
from geodamage.labels.listing import listing
from geodamage.labels.log import DRAWING, SURVEY, Log, outline_ids
from geodamage.labels.report_layer import report_layer
from geodamage.labels.rule import (
    SAME_FEATURE,
    Verdicts,
    find_claims,
    resolve,
    with_review_reason,
)
from geodamage.labels.site_ids import lasting_ids, registered
from geodamage.labels.status import with_status
from geodamage.labels.subjects import (
    BLOCK,
    BUILDING,
    LABEL_COLUMNS,
    MODEL_STATE,
    OUTLINE,
    ROAD,
    SITE,
    Subject,
)
from geodamage.labels.surveys import with_surveyed_buildings, with_unmarked_collapses
from geodamage.labels.town_ids import with_town_ids
from geodamage.labels.worksites import with_worksites
from geodamage.vectors.attributes import prefix_clashing_columns
from geodamage.vectors.blocks import positions

REDRAWN = 0.8  # a site with this much of it inside one that the analyst drew is that one

OVERLAP = 0.1  # of the smaller of a label and a block. Less is a border drawn a little differently


def corrected(
    results: DamageMap, log: Log, register: gpd.GeoDataFrame
) -> tuple[DamageMap, gpd.GeoDataFrame]:
    """Return the map to show, and the register of sites with those that it shows."""
    with_found = with_unmarked_collapses(with_surveyed_buildings(log, results), results)
    blocks = prefix_clashing_columns(results.blocks, LABEL_COLUMNS)
    layers, fates = _corrected_features(results, blocks, with_found)
    sites = _without_redrawn(layers[SITE.layer])
    sites = with_town_ids(sites.assign(site_id=lasting_ids(sites, register)), register)
    sites = with_status(sites, with_found, register)
    if BUILDING.layer in layers:
        layers[BUILDING.layer] = with_site_ids(layers[BUILDING.layer], sites)
    counted = with_building_counts(sites, _countable(layers.get(BUILDING.layer), results))
    ranked = listed_sites(counted, blocks, layers.get(ROAD.layer))
    layers[SITE.layer] = with_worksites(ranked, results.sectors, register)

    verdicts = resolve(blocks, BLOCK, with_found, results.about.image_id)
    blocks = flag_unmatched_labels(
        _with_verdicts(blocks, verdicts), with_found, results.about.image_id
    )
    blocks = _summed_up(blocks, sites, layers.get(BUILDING.layer), results)
    if (buildings := layers.get(BUILDING.layer)) is not None:
        states = {MODEL_STATE: buildings.state, "state": final_state(buildings)}
        layers[BUILDING.layer] = prefix_clashing_columns(buildings, [MODEL_STATE]).assign(**states)
    shown = replace(
        results,
        **{name: layer.reset_index(drop=True) for name, layer in layers.items()},
        blocks=blocks,
        scenes=None,
        earlier_scenes=None,
        thumbnails=None,
        cover=(),
        heaps=None,
        admin=unit_totals(results.admin, blocks, sites[sites.verified != FALSE]),
        labels=listing(log.labels, pd.concat([verdicts.labels, *fates]), blocks),
    )
    about = results.about
    shown = replace(shown, reports=report_layer(log.reports, shown))
    return shown, registered(register, shown.collapses, about.issue, about.image_id)


def _countable(buildings: gpd.GeoDataFrame | None, results: DamageMap) -> gpd.GeoDataFrame | None:
    """Without footprints, the few buildings that were verified are no count of anything."""
    return None if results.buildings is None else buildings


def _corrected_features(
    results: DamageMap, blocks: gpd.GeoDataFrame, log: Log
) -> tuple[dict[str, gpd.GeoDataFrame], list[pd.Series]]:
    """Return the layers of sites, buildings and roads by name, and what became of their labels."""
    layers: dict[str, gpd.GeoDataFrame] = {}
    fates = []
    for subject in (SITE, BUILDING, ROAD):
        mapped = results.layers.get(subject.layer)
        if subject is ROAD and mapped is not None:
            mapped = with_access(mapped, layers[SITE.layer], results.heaps)
        features = _with_drawn(_none(blocks) if mapped is None else mapped, subject, log, blocks)
        if mapped is None and features.empty:
            continue
        verdicts = resolve(features, subject, log, results.about.image_id)
        labelled = _with_verdicts(features, verdicts)
        labelled = labelled[~labelled.drawn | labelled.verified.notna()]
        if mapped is not None or len(labelled):
            layers[subject.layer] = labelled
        fates.append(verdicts.labels)
    return layers, fates


def _summed_up(
    blocks: gpd.GeoDataFrame,
    sites: gpd.GeoDataFrame,
    buildings: gpd.GeoDataFrame | None,
    results: DamageMap,
) -> gpd.GeoDataFrame:
    """Give corrected blocks their counts, their scene and the reasons to review them."""
    blocks = recount(blocks, sites[sites.verified != FALSE], _countable(buildings, results))
    views = scenes_of_blocks(blocks, results.scenes, results.about.event_date)
    blocks = blocks.assign(image=views.image, acquired=views.acquired)
    blocks = flag_for_review(blocks, sites, buildings, views.weakness)
    first = [column for column in BLOCK_COLUMNS if column in blocks]
    return blocks[first + blocks.columns.difference(first, sort=False).tolist()]


def _none(blocks: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Stand in for a layer that this run was not given. Its verified ruins still show."""
    return blocks[["geometry"]][:0]


def _with_drawn(
    mapped: gpd.GeoDataFrame, subject: Subject, log: Log, blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Add the features that the analyst drew, and the ruins that they saw and the map has lost."""
    labels = log.labels[(log.labels.subject == subject.name) & (log.labels.purpose != SURVEY)]
    placed = labels.index.isin(find_claims(mapped.geometry, subject, labels).label)
    lost = ~placed & (labels.verified == subject.scale[-1])
    own = _latest_outlines(labels[(labels.purpose == DRAWING) | lost])
    shapes = own.geometry.to_numpy()
    if subject is not ROAD:
        shapes = multipolygons(shapely.make_valid(shapes, method="structure"))
    drawn = gpd.GeoDataFrame({"drawn": True}, own.index, geometry=shapes, crs=mapped.crs)
    drawn = drawn[~drawn.is_empty]
    drawn = _described(drawn, own.feature_id, subject, blocks)
    features = prefix_clashing_columns(mapped, [*LABEL_COLUMNS, "drawn"]).assign(drawn=False)
    if drawn.empty:
        return features
    # The user's own whole numbers and flags must stay so, around the gaps in the new rows.
    exact = features.select_dtypes(["integer", "bool"]).convert_dtypes()
    features = features.assign(**exact)
    return pd.concat([features, drawn], ignore_index=True).astype({"drawn": bool})


def _described(
    drawn: gpd.GeoDataFrame, known_ids: pd.Series, subject: Subject, blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame:
    """Give drawn outlines the columns that the model gives its own."""
    if subject is ROAD:
        return drawn.assign(access=NOT_ASSESSED, length_m=drawn.length.round(1))
    block = containing_polygon(drawn.geometry.to_numpy(), blocks.geometry.to_numpy())
    drawn = drawn.assign(block_id=blocks.block_id.array.take(block, allow_fill=True))
    if subject is BUILDING:
        return drawn.assign(state=NOT_ASSESSED, reason="drawn by an analyst", p_collapsed=np.nan)
    return drawn.assign(
        site_id=known_ids.fillna(site_ids(drawn.geometry)),
        certainty=LIKELY,
        area_m2=drawn.area.round(),
        **positions(drawn.geometry),
    )


def _latest_outlines(labels: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Of outlines that are much alike, keep the last. They are one feature, drawn twice."""
    labels = labels.sort_values("time", kind="stable", na_position="first")
    areas = as_areas(labels.geometry.to_numpy())
    one, other = shapely.STRtree(areas).query(areas, "intersects")
    shared_m2 = shapely.area(shapely.intersection(areas[one], areas[other]))
    alike = shared_m2 > shapely.area(shapely.union(areas[one], areas[other])) / 2
    return labels.drop(labels.index[one[alike & (one < other)]])


def _with_verdicts(features: gpd.GeoDataFrame, verdicts: Verdicts) -> gpd.GeoDataFrame:
    said = verdicts.features
    return features.assign(
        verified=said.verified,
        unconfirmed=said.unconfirmed,
        review=said.reason != "",
        review_reason=said.reason.where(said.reason != ""),
        verified_before=said.verified,
        edited_by=pd.Series(index=features.index, dtype="str"),
        edited_at=pd.Series(index=features.index, dtype="str"),
        **{OUTLINE: outline_ids(features.geometry)},
    )


def _without_redrawn(sites: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Drop the model's sites that the analyst drew again, which would be counted twice."""
    drawn = sites.geometry[sites.drawn & (sites.verified == CONFIRMED)]
    near = sites.iloc[np.unique(sites.sindex.query(drawn, "intersects")[1])]
    covered = near.intersection(drawn.union_all()).area >= REDRAWN * near.area
    # One that was redrawn smaller is false only as an outline.
    shrunk = (near.verified == FALSE) & near.intersects(drawn.representative_point().union_all())
    return sites.drop(near.index[(covered | shrunk) & ~near.drawn])


def flag_unmatched_labels(blocks: gpd.GeoDataFrame, log: Log, image_id: str) -> gpd.GeoDataFrame:
    """Flag each block of which a part was verified worse, unless it has been verified since."""
    claims = find_claims(blocks.geometry, BLOCK, log.labels)
    labels = log.labels.drop(claims.label[claims.alike > SAME_FEATURE])
    labels = labels[(labels.subject == BLOCK.name) & (labels.purpose != SURVEY)]
    if not labels.verified.isin([MODERATE, SEVERE]).any():
        return blocks
    parts = _overlaps(blocks, _damaged_outlines(replace(log, labels=labels), image_id))

    sound = blocks.index[blocks.verified.notna() & ~blocks.review]
    verified_at = claims[claims.feature.isin(sound)].groupby("feature").time.max()
    verified_at = verified_at.reindex(parts.block).set_axis(parts.index)
    settled = verified_at.notna() & ~(verified_at <= parts.time)
    shown = BLOCK.rank(final_class(blocks))[parts.block].to_numpy()
    parts = parts[~settled & (BLOCK.rank(parts.verified) > shown)]

    worst = parts.sort_values("verified", key=BLOCK.rank).groupby("block").verified.last()
    found = ("part of it was verified as " + worst).reindex(blocks.index).fillna("")
    return with_review_reason(blocks, found)


def _damaged_outlines(log: Log, image_id: str) -> gpd.GeoDataFrame:
    """Apply the rule to the labels' own outlines, so that a corrected label counts no more."""
    labels = log.labels.sort_values("time", kind="stable", na_position="first")
    last = labels[~outline_ids(labels.geometry).duplicated(keep="last")]
    outlines = last.set_geometry(as_areas(last.geometry.to_numpy()), crs=last.crs)
    verdicts = resolve(outlines.assign(damage=NO_BUILDINGS), BLOCK, log, image_id).features
    return outlines.assign(verified=verdicts.verified)[verdicts.verified.isin([MODERATE, SEVERE])]


def _overlaps(blocks: gpd.GeoDataFrame, outlines: gpd.GeoDataFrame) -> pd.DataFrame:
    """Return an outline's row for each `block` that shares some ground with it."""
    outline, block = blocks.sindex.query(outlines.geometry, "intersects")
    grounds = outlines.geometry.to_numpy()[outline]
    shapes = blocks.geometry.to_numpy()[block]
    shared_m2 = shapely.area(shapely.intersection(grounds, as_areas(shapes)))
    enough = shared_m2 > OVERLAP * shapely.area([grounds, shapes]).min(axis=0)
    parts = outlines[["verified", "time"]].iloc[outline].assign(block=blocks.index[block])
    return parts[enough].reset_index(drop=True)

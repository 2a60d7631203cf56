"""The map as it is shown: the model's results, with the log applied to every layer."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.assess.access import with_access
from geodamage.assess.blocks import unit_of
from geodamage.assess.damage_map import BLOCK_COLUMNS, DamageMap
from geodamage.assess.places import positions
from geodamage.assess.review import review
from geodamage.assess.scenes import scenes_of_blocks
from geodamage.assess.site_list import listed_sites
from geodamage.assess.sites import site_ids
from geodamage.assess.totals import recount, unit_totals
from geodamage.classes import CONFIRMED, FALSE, LIKELY, NOT_ASSESSED
from geodamage.geometry import multipolygons
from geodamage.labels.listing import listing
from geodamage.labels.log import DRAWING, SURVEY, Log, outline_ids
from geodamage.labels.rule import Verdicts, as_areas, find_claims, resolve
from geodamage.labels.site_ids import lasting_ids, registered
from geodamage.labels.strays import flag_strays
from geodamage.labels.subjects import BLOCK, BUILDING, LABEL_COLUMNS, OUTLINE, ROAD, SITE, Subject
from geodamage.labels.surveys import with_surveyed_collapses, with_unmarked_collapses
from geodamage.layers.vectors import with_clashes_prefixed

REDRAWN = 0.8  # a site with this much of it inside one that the analyst drew is that one


def corrected(
    results: DamageMap, log: Log, register: gpd.GeoDataFrame
) -> tuple[DamageMap, gpd.GeoDataFrame]:
    """Return the map to show, and the register of sites with those that it shows."""
    with_found = with_unmarked_collapses(with_surveyed_collapses(log, results), results)
    blocks = with_clashes_prefixed(results.blocks, LABEL_COLUMNS)
    layers, fates = _corrected_features(results, blocks, with_found)
    sites = _without_redrawn(layers[SITE.layer])
    sites = sites.assign(site_id=lasting_ids(sites, register))
    layers[SITE.layer] = listed_sites(sites, blocks, layers.get(ROAD.layer))

    verdicts = resolve(blocks, BLOCK, with_found, results.about.image_id)
    blocks = flag_strays(_with_verdicts(blocks, verdicts), with_found, results.about.image_id)
    blocks = _summed_up(blocks, sites, layers.get(BUILDING.layer), results)
    shown = replace(
        results,
        **{name: layer.reset_index(drop=True) for name, layer in layers.items()},
        blocks=blocks,
        scenes=None,
        heaps=None,
        admin=unit_totals(results.admin, blocks, sites[sites.verified != FALSE]),
        labels=listing(log.labels, pd.concat([verdicts.labels, *fates]), blocks),
    )
    return shown, registered(register, sites)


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
    # Without footprints, the few buildings that were verified are no count of a block's.
    counted = None if results.buildings is None else buildings
    blocks = recount(blocks, sites[sites.verified != FALSE], counted)
    views = scenes_of_blocks(blocks, results.scenes, results.about)
    blocks = blocks.assign(image=views.image, acquired=views.acquired)
    blocks = review(blocks, sites, buildings, views.weakness)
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
    features = with_clashes_prefixed(mapped, [*LABEL_COLUMNS, "drawn"]).assign(drawn=False)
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
    block = unit_of(drawn.geometry.to_numpy(), blocks.geometry.to_numpy())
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

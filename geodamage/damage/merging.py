"""The model's results of several maps, as those of one. `overlaps.py` has the rules."""

from collections.abc import Mapping
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import LIKELY, NOT_ASSESSED
from geodamage.damage.change import SAME_SITE_M
from geodamage.damage.damage_map import MAPPED_AREA, TOWN, About, DamageMap
from geodamage.damage.overlaps import (
    CRUMB_M2,
    MAP,
    ORDER,
    SAME_OUTLINE,
    Ground,
    divide_ground,
    joined_blocks,
    moments_of,
    newest_first,
    not_seen_again,
    outside,
    outside_newer,
    over_smaller,
    over_union,
    rivals,
    with_order,
    without_repeats,
)
from geodamage.damage.roads import RIM_M, Network, road_segments
from geodamage.damage.scenes import MOSAIC, signatures
from geodamage.damage.sites import laid_on_blocks
from geodamage.geometry import connected, containing_polygon, multipolygons, unions
from geodamage.imagery.scene import REMEMBERED, matching_pairs
from geodamage.notes import note
from geodamage.vectors.admin_levels import pcodes, told_apart
from geodamage.vectors.attributes import prefix_clashing_columns
from geodamage.vectors.blocks import GAP_M, positions
from geodamage.vectors.roads import streets
from geodamage.vectors.stacking import stacked

NOTED_M2 = 5000  # of shared ground. Less is a seam


@dataclass(frozen=True)
class Merged:
    """The joined results, and what became of each town's part."""

    results: DamageMap
    block_ids: dict[str, dict[str, str]]  # by town: its own, each with the one that it has now
    ceded: dict[str, gpd.GeoSeries]  # by town: the ground beside and in it that others speak for


def merge_results(towns: Mapping[str, DamageMap], about: About) -> Merged:
    """Join maps of one CRS, given by name. Where dates do not tell, the first counts as newer."""
    names = pd.Series(list(towns), dtype="str")
    scenes = newest_first(_stacked_scenes(towns, "scenes"))
    layers = {
        name: with_order(layer, scenes)
        for name in ("blocks", "collapses", "unseen", "heaps", "buildings", "roads")
        if (layer := _stacked(towns, name)) is not None
    }
    ground = divide_ground(layers["blocks"], layers["unseen"])
    held = ground.held[ground.held.area > 0]
    unseen = _unseen(layers["unseen"], held)

    blocks, stands_for = joined_blocks(layers["blocks"], ground.held, unseen)
    admin = _districts(towns, held)
    blocks = _named_blocks(blocks, admin, names)
    given = layers["blocks"].loc[stands_for.index, [MAP, "block_id"]]
    given["now"] = blocks.block_id[stands_for].array
    block_ids = {
        name: dict(given[given[MAP] == number][["block_id", "now"]].to_numpy())
        for number, name in names.items()
    }

    found = {
        "blocks": blocks,
        "collapses": _sites(layers["collapses"], ground, blocks, names),
        "tiles": _tiles(_stacked(towns, "tiles"), held, given),
        "admin": admin,
        "unseen": unseen,
        "heaps": without_repeats(_newest(layers["heaps"], ground), over_smaller),
        "scenes": _scenes(scenes, held, names),
        "earlier_scenes": _earlier_scenes(towns),
        "thumbnails": _thumbnails(_stacked(towns, "thumbnails"), held),
        "buildings": _buildings(layers.get("buildings"), ground, blocks),
        "roads": _roads(layers.get("roads"), ground, blocks, unseen),
        "sectors": _sectors(_stacked(towns, "sectors"), names),
        "population": _population(_stacked(towns, "population")),
        "facilities": _once(_stacked(towns, "facilities")),
        "reference": _once(_stacked(towns, "reference")),
    }
    plain = {
        name: layer.drop(columns=[MAP, ORDER], errors="ignore").reset_index(drop=True)
        for name, layer in found.items()
        if layer is not None
    }
    ceded = {name: held.geometry[held[MAP] != number] for number, name in names.items()}
    return Merged(DamageMap(about, **plain), block_ids, ceded)


def _stacked(towns: Mapping[str, DamageMap], name: str) -> gpd.GeoDataFrame | None:
    """Return one layer of all the maps that have it."""
    layers = [
        town.layers[name].assign(**{MAP: number, ORDER: number})
        for number, town in enumerate(towns.values())
        if name in town.layers
    ]
    return stacked(layers) if layers else None


def _once(features: gpd.GeoDataFrame | None) -> gpd.GeoDataFrame | None:
    return None if features is None else without_repeats(features)


def _newest(features: gpd.GeoDataFrame, ground: Ground) -> gpd.GeoDataFrame:
    """Return the features that no newer scene has replaced, the newest first."""
    return not_seen_again(features, ground.seen).sort_values(ORDER, kind="stable")


def _cut(features: gpd.GeoDataFrame, outlines: gpd.GeoSeries) -> gpd.GeoDataFrame:
    return features.set_geometry(outlines)[outlines.area > 0]


def _named_blocks(
    blocks: gpd.GeoDataFrame, admin: gpd.GeoDataFrame, names: pd.Series
) -> gpd.GeoDataFrame:
    """Give each block its town, district and position, and an id of its own."""
    blocks = blocks[~(blocks.is_empty & blocks.block_id.duplicated())]
    towns = blocks[MAP].map(names)
    unit = containing_polygon(blocks.geometry.to_numpy(), admin.geometry.to_numpy())
    repeated = blocks.sort_values(ORDER, kind="stable").block_id.duplicated().sort_index()
    return prefix_clashing_columns(blocks, [TOWN]).assign(
        block_id=blocks.block_id.mask(repeated, towns + "/" + blocks.block_id),
        unit=admin.unit.array.take(unit, allow_fill=True),
        **positions(blocks.geometry),
        **{TOWN: towns},
    )


def _unseen(unseen: gpd.GeoDataFrame, held: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    unseen = _cut(unseen, outside(unseen, held))
    unseen = _cut(unseen, outside_newer(unseen, unseen))  # it reaches beyond a user's own blocks
    return unseen.assign(area_m2=unseen.area.round())


def _sites(
    sites: gpd.GeoDataFrame, ground: Ground, blocks: gpd.GeoDataFrame, names: pd.Series
) -> gpd.GeoDataFrame:
    """Of two sites on one heap, keep the graver. Neither scene then saw more than part of it."""
    given = sites
    sites = _newest(given, ground)
    gravity = sites.assign(likely=sites.certainty == LIKELY)[["likely", "area_m2"]]
    gravest = gravity.sort_values(list(gravity), ascending=False, kind="stable").index
    sites = without_repeats(sites.loc[gravest], over_smaller)
    gone = given.drop(sites.index)
    replaced, _ = sites.sindex.query(gone.geometry, "dwithin", distance=SAME_SITE_M)
    for number, count in gone.drop(gone.index[replaced]).groupby(MAP).size().items():
        note(
            names[number],
            f"a newer map shows nothing at {count:,} of its sites. Unless they were confirmed, "
            "they are now in layer vanished_sites. That is no reason to end a search.",
        )
    return laid_on_blocks(sites, blocks).assign(**{TOWN: sites[MAP].map(names)})


def _buildings(
    buildings: gpd.GeoDataFrame | None, ground: Ground, blocks: gpd.GeoDataFrame
) -> gpd.GeoDataFrame | None:
    if buildings is None:
        return None
    buildings = _newest(buildings, ground)
    seen_first = buildings.sort_values("state", key=lambda s: s == NOT_ASSESSED, kind="stable")
    buildings = without_repeats(seen_first, over_smaller)
    block = containing_polygon(buildings.geometry.to_numpy(), blocks.geometry.to_numpy())
    return buildings.assign(block_id=blocks.block_id.array.take(block, allow_fill=True))


def _roads(
    roads: gpd.GeoDataFrame | None,
    ground: Ground,
    blocks: gpd.GeoDataFrame,
    unseen: gpd.GeoDataFrame,
) -> gpd.GeoDataFrame | None:
    """A road that runs from one town into the next is no way in, and may be seen to its end."""
    if roads is None:
        return None
    with_roads = ground.seen[ground.seen[MAP].isin(roads[MAP])]
    roads = _newest(roads, ground._replace(seen=with_roads))
    roads = without_repeats(roads.sort_values("unseen_m", kind="stable"))
    crossing = streets(roads.iloc[np.unique(rivals(roads, ground.held, RIM_M).row)])
    if crossing.empty:
        return roads
    _, near = blocks.sindex.query(crossing.geometry, "dwithin", distance=2 * (GAP_M + RIM_M))
    area = blocks.geometry.iloc[np.unique(near)].make_valid().union_all()
    rows = crossing[["geometry"]].assign(row=crossing.index)
    now = road_segments(Network(rows, rows[:0]), area, unseen).set_index("row")
    roads.loc[now.index, "unseen_m"] = np.minimum(roads.unseen_m[now.index], now.unseen_m)
    roads.loc[now.index, "way_in"] &= now.way_in
    return roads


def _tiles(
    tiles: gpd.GeoDataFrame, held: gpd.GeoDataFrame, block_ids: pd.DataFrame
) -> gpd.GeoDataFrame:
    tiles = tiles.merge(block_ids, on=[MAP, "block_id"])
    tiles = tiles.assign(block_id=tiles.now).drop(columns="now")
    return _cut(tiles, outside(tiles, held))


def _thumbnails(
    windows: gpd.GeoDataFrame | None, held: gpd.GeoDataFrame
) -> gpd.GeoDataFrame | None:
    """Leave out the windows that towns share. There the scenes tell what a label was given for."""
    if windows is None:
        return None
    windows = windows.drop(windows.index[np.unique(rivals(windows, held).row)])
    return windows.drop(windows.index[np.unique(rivals(windows, windows).row)])


def _districts(towns: Mapping[str, DamageMap], held: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Return each district once. A town that has none is one, less the ground of any other."""
    units = _stacked(towns, "admin")
    assert units is not None
    names = units[MAP].map(dict(enumerate(towns))).astype("str")
    is_given = names.map(lambda name: "admin" in towns[name].about.inputs).astype(bool)
    given = without_repeats(units[is_given], over_union, SAME_OUTLINE)
    whole = units[~is_given].assign(unit=names)
    whole = _cut(whole, outside(whole, pd.concat([held, given])))
    if len(whole) == 1 and given.empty:
        return whole.assign(unit=MAPPED_AREA)
    units = pd.concat([given, whole]).sort_index()
    return units.assign(unit=told_apart(units.unit, pcodes(units).fillna(names)))


def _sectors(sectors: gpd.GeoDataFrame | None, names: pd.Series) -> gpd.GeoDataFrame | None:
    if sectors is None:
        return None
    sectors = without_repeats(sectors, over_union, SAME_OUTLINE)
    return sectors.assign(sector=told_apart(sectors.sector, sectors[MAP].map(names)))


def _population(zones: gpd.GeoDataFrame | None) -> gpd.GeoDataFrame | None:
    """Count the people of a place once, by the first town that has any figure for it."""
    if zones is None:
        return None
    left = outside_newer(zones, zones)
    return _cut(zones.assign(people=zones.people * left.area / zones.area), left)


def _stacked_scenes(towns: Mapping[str, DamageMap], name: str) -> gpd.GeoDataFrame:
    """Give each town's images numbers of their own, so that no two are levelled as one."""
    scenes = _stacked(towns, name)
    assert scenes is not None
    numbers = scenes.groupby([MAP, "position"], sort=False).ngroup()
    return scenes.assign(position=numbers.mask(scenes.position == REMEMBERED, REMEMBERED))


def _scenes(scenes: gpd.GeoDataFrame, held: gpd.GeoDataFrame, names: pd.Series) -> gpd.GeoDataFrame:
    """Cut each scene to the ground that it still grades, and say what was mapped twice."""
    pairs = rivals(scenes, held)
    pairs["m2"] = shapely.area(
        shapely.intersection(
            scenes.geometry.to_numpy()[pairs.row], held.geometry.to_numpy()[pairs.other]
        )
    )
    pairs["winner"] = held[ORDER].to_numpy()[pairs.other]
    pairs = pairs[pairs.m2 > CRUMB_M2]
    pictures = _picture_numbers(scenes)
    other_views = pairs[pictures[pairs.row] != pictures[pairs.winner]]
    _note_overlaps(other_views, scenes, names)

    maps = scenes[MAP].to_numpy()
    mosaics = connected(maps[other_views.row], maps[other_views.winner], len(names))
    behind = np.maximum(other_views.row, other_views.winner)
    scenes = scenes.assign(
        behind=scenes.behind | scenes.index.isin(behind),
        geometry=outside(scenes, held),
        **{MOSAIC: mosaics[maps]},
    )
    return _each_once(scenes)


def _earlier_scenes(towns: Mapping[str, DamageMap]) -> gpd.GeoDataFrame | None:
    if all(town.earlier_scenes is None for town in towns.values()):
        return None
    return _each_once(_stacked_scenes(towns, "earlier_scenes"))


def _picture_numbers(scenes: gpd.GeoDataFrame) -> np.ndarray:
    """Number the scenes, so that one which several towns were mapped from has one number."""
    firsts = matching_pairs(signatures(scenes), signatures(scenes))
    return np.asarray(pd.factorize(pd.Series(firsts).sort_index())[0])


def _each_once(scenes: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    numbers = _picture_numbers(scenes)
    grounds = multipolygons(unions(scenes.geometry.to_numpy(), numbers))
    return scenes[~pd.Series(numbers).duplicated()].set_geometry(grounds, crs=scenes.crs)


def _note_overlaps(pairs: pd.DataFrame, scenes: gpd.GeoDataFrame, names: pd.Series) -> None:
    moments = moments_of(scenes)
    for (loser, winner), m2 in pairs.groupby(["row", "winner"]).m2.sum().items():
        first = moments[winner]
        second = moments[loser]
        undecided = not (first and second and second.precedes(first))
        if winner < loser and undecided and m2 >= NOTED_M2:
            note(
                names[scenes[MAP][loser]],
                f"shares {m2 / 1e6:,.2f} km² with {names[scenes[MAP][winner]]}, and no date says "
                "which scene is newer, so it only fills the gaps there. Name the newest folder "
                "first, or date both with report --acquired.",
            )

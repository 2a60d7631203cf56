"""The layers as field teams get them: corrected, in degrees, and with the columns that matter."""

from collections.abc import Collection

import geopandas as gpd
import shapely

from geodamage.assess.places import positions
from geodamage.layers.antimeridian import in_degrees
from geodamage.outputs.overview import Overview

BLOCKS, SITES = "blocks", "collapses"
RUINS, ROADS, UNSEEN = "damaged_buildings", "road_access", "unseen_ground"
POSITION = ["latitude", "longitude"]
# The user's own attributes stay out, as one of them could pass for ours.
COLUMNS = {
    BLOCKS: [
        *("block_id", "damage", "model_damage", "verified", "damage_rate", "damaged_m2"),
        *("seen_share", "confidence", "collapses", "review_reason", "streets", "unit", *POSITION),
        *("acquired", "change"),
    ],
    SITES: [
        *("site_id", "rank", "certainty", "verified", "area_m2", *POSITION, "street", "unit"),
        *(
            "reached",
            "clear_road_m",
            "block_id",
            "streets",
            "review_reason",
            "change",
            "p_collapsed",
        ),
    ],
    RUINS: ["block_id", "state", "p_collapsed", "verified", "streets", "unit", *POSITION],
    ROADS: ["street", "access", "verified", "length_m", "rubble_m", "unseen_m", *POSITION],
    UNSEEN: ["cause", "area_m2", *POSITION],
}


def field_layers(summary: Overview, names: Collection[str]) -> dict[str, gpd.GeoDataFrame]:
    """Return those of the named layers that have something to show, and always blocks and sites.

    `damage`, `state` and `access` prefer `verified`. Each layer is indexed by how it is drawn.
    """
    blocks, roads = summary.blocks, summary.roads
    places = blocks.set_index("block_id")[["streets", "unit"]]
    ruins = summary.ruins.drop(columns=places.columns, errors="ignore").join(places, on="block_id")
    layers = {
        BLOCKS: blocks.assign(model_damage=blocks.damage, damage=blocks.final, final=blocks.shade),
        SITES: summary.sites.join(places.streets, on="block_id"),
        RUINS: _with_position(ruins.assign(state=ruins.final)),
        ROADS: _with_position(roads.assign(access=roads.final)),
        UNSEEN: _with_position(summary.unseen.assign(final="unseen")),
    }
    return {
        name: _for_the_field(layers[name], COLUMNS[name])
        for name in names
        if len(layers[name]) or name in (BLOCKS, SITES)
    }


def _with_position(layer: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    return layer.assign(**positions(layer.geometry))


def _for_the_field(layer: gpd.GeoDataFrame, columns: list[str]) -> gpd.GeoDataFrame:
    shapes = shapely.transform(in_degrees(layer.geometry).to_numpy(), lambda xy: xy.round(7))
    table = layer.set_index("final").reindex(columns=columns)
    return gpd.GeoDataFrame(table, geometry=shapely.orient_polygons(shapes), crs=4326)

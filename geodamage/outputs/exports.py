"""Files for other programs: totals for a spreadsheet, and layers for field teams."""

import geopandas as gpd
import shapely

from geodamage.assess.damage_map import DamageMap
from geodamage.classes import COLLAPSED, POSSIBLY_COLLAPSED
from geodamage.outputs.overview import Overview, records
from geodamage.outputs.rendering import render

FIELD_LAYERS = ("blocks", "collapses", "damaged_buildings", "verified_roads", "unseen_ground")
FIELD_COLUMNS = [
    *("site_id", "certainty", "block_id", "damage", "model_damage", "state", "p_collapsed"),
    *("cause", "verified", "damage_rate", "damaged_m2", "area_m2", "seen_share", "confidence"),
    *(
        "collapses",
        "review_reason",
        "streets",
        "unit",
        "latitude",
        "longitude",
        "acquired",
        "change",
    ),
]


def field_files(damage_map: DamageMap, summary: Overview, kind: str) -> dict[str, bytes]:
    """Return the layers as `geojson` or `kml`. There, `damage` and `state` prefer `verified`."""
    about, written = damage_map.about, {}
    for name, layer in _field_layers(summary).items():
        degrees = layer.filter([*FIELD_COLUMNS, "geometry"]).to_crs(4326)
        degrees.geometry = shapely.orient_polygons(
            shapely.transform(degrees.geometry.to_numpy(), lambda xy: xy.round(7))
        )
        if kind == "geojson":
            text = degrees.assign(image=about.provenance, notice=about.notice).to_json(
                drop_id=True, ensure_ascii=False
            )
        else:
            places = zip(layer.final, records(degrees), map(_parts, degrees.geometry), strict=True)
            text = render("field.kml", name=name, about=about, places=places)
        written[f"{name}.{kind}"] = text.encode()
    return written


def _field_layers(summary: Overview) -> dict[str, gpd.GeoDataFrame]:
    """Return blocks and sites, and those of the other layers that have something to show."""
    blocks, buildings = summary.blocks, summary.buildings
    places = blocks.set_index("block_id")[["streets", "unit"]]
    ruins = buildings[buildings.final.isin([COLLAPSED, POSSIBLY_COLLAPSED])]
    # The user's own attributes stay out, as one of them could pass for ours.
    ruins = ruins.filter(["block_id", "final", "p_collapsed", "verified", "geometry"])
    layers = (
        blocks.assign(model_damage=blocks.damage, damage=blocks.final),
        summary.sites.join(places.streets, on="block_id"),
        ruins.assign(state=ruins.final).join(places, on="block_id"),
        summary.roads.filter(["final", "verified", "geometry"]).dropna(),
        summary.unseen.assign(final="unseen"),
    )
    named = zip(FIELD_LAYERS, layers, strict=True)
    return {name: layer for name, layer in named if len(layer) or name in FIELD_LAYERS[:2]}


def _parts(shape: shapely.Geometry) -> list[tuple[str, list[str]]]:
    """Return the kind of each part of a shape, and the coordinates of its rings or its line."""
    return [
        (
            part.geom_type,
            [
                " ".join(f"{x},{y}" for x, y in line.coords)
                for line in ([part] if part.geom_type == "LineString" else shapely.get_rings(part))
            ],
        )
        for part in shapely.get_parts(shape)
    ]

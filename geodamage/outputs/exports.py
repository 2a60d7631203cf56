"""Files for other programs: totals for a spreadsheet, and blocks and collapses for field teams."""

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.assess.damage_map import DamageMap
from geodamage.outputs.overview import Overview, records
from geodamage.outputs.rendering import render

FIELD_COLUMNS = [
    *("block_id", "damage", "model_damage", "verified", "damage_rate", "damaged_m2", "area_m2"),
    *(
        "seen_share",
        "confidence",
        "collapses",
        "review_reason",
        "streets",
        "unit",
        "latitude",
        "longitude",
    ),
]


def summary_csv(damage_map: DamageMap) -> bytes:
    """Return the totals by unit. The byte order mark tells Excel that the text is UTF-8."""
    about = damage_map.about
    table = pd.DataFrame(damage_map.admin.drop(columns="geometry")).assign(
        image=about.provenance, notice=about.notice
    )
    text = (
        table.map(_inert)
        .rename(columns=_inert)
        .to_csv(index=False, lineterminator="\r\n", float_format="%.10g")
    )
    return str(text).encode("utf-8-sig")


def _inert(value: object) -> object:
    """Keep a spreadsheet from running text as a formula.

    >>> _inert("=1+1"), _inert(-1)
    ("'=1+1", -1)
    """
    runs = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if runs else value


def field_files(damage_map: DamageMap, summary: Overview, kind: str) -> dict[str, bytes]:
    """Return blocks and collapses as `geojson` or `kml`, where `damage` prefers `verified`."""
    about, blocks = damage_map.about, summary.blocks
    layers = {
        "blocks": blocks.assign(model_damage=blocks.damage, damage=blocks.final),
        "collapses": damage_map.collapses.join(
            blocks.set_index("block_id")[["streets", "unit"]], on="block_id"
        ),
    }
    written = {}
    for name, layer in layers.items():
        degrees = layer.filter([*FIELD_COLUMNS, "geometry"]).to_crs(4326)
        degrees.geometry = shapely.orient_polygons(
            shapely.transform(degrees.geometry.to_numpy(), lambda xy: xy.round(7))
        )
        if kind == "geojson":
            text = degrees.assign(image=about.provenance, notice=about.notice).to_json(
                drop_id=True, ensure_ascii=False
            )
        else:
            text = render(
                "field.kml",
                name=name,
                about=about,
                places=zip(records(degrees), _rings(degrees), strict=True),
            )
        written[f"{name}.{kind}"] = text.encode()
    return written


def _rings(layer: gpd.GeoDataFrame) -> list[list[list[str]]]:
    return [
        [
            [" ".join(f"{x},{y}" for x, y in ring.coords) for ring in shapely.get_rings(part)]
            for part in shapely.get_parts(shape)
        ]
        for shape in layer.geometry
    ]

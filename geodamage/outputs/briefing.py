"""`report.html`: a briefing for a rescue coordinator, laid out for A4."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from PIL import Image
from pyproj import Proj

from geodamage.assess.damage_map import DamageMap
from geodamage.classes import NOT_ASSESSED
from geodamage.imagery.pictures import Picture
from geodamage.imagery.raster import Bounds
from geodamage.outputs.overview import Overview, records
from geodamage.outputs.rendering import render

WORST, LISTED = 12, 10
SHEET_PX = 1600


def briefing(
    damage_map: DamageMap,
    summary: Overview,
    pictures: Sequence[Picture],
    close_ups: Mapping[str, Picture],
) -> str:
    blocks, collapses = summary.blocks, damage_map.collapses
    bounds = tuple(blocks.total_bounds)
    west, south, east, north = bounds
    size = max(east - west, north - south)
    longitude, latitude = blocks.longitude.median(), blocks.latitude.median()
    worst = summary.worst[:WORST]
    unseen = blocks[blocks.final == NOT_ASSESSED]
    cards = records(worst)
    for card, shape in zip(cards, worst.geometry, strict=True):
        own = collapses.geometry[collapses.block_id == card["block_id"]]
        card |= {
            "picture": close_ups.get(card["block_id"]),
            "outline": _path([shape], bounds, 0.3),
            "rubble": _path(own, bounds, 0.3),
        }
    sheet: dict[str, Any] = {
        "west": west,
        "north": north,
        "width": east - west,
        "height": north - south,
        "size": size,
        "image": _mosaic([item for item in pictures if item.when == "after"], bounds),
        "classes": {
            name: _path(part.geometry, bounds, size / 3000)
            for name, part in blocks.groupby("final")
        },
        "collapses": _spots(collapses.geometry, bounds),
        "numbers": _spots(worst.geometry, bounds),
        "units": _path(
            damage_map.admin.clip_by_rect(*np.add(bounds, np.array([-1, -1, 1, 1]) * size)),
            bounds,
            size / 3000,
        )
        if "admin" in damage_map.about.inputs
        else "",
        "bar_m": _round_length(size / 5),
        "turn": -Proj(blocks.crs).get_factors(longitude, latitude).meridian_convergence,
    }
    return render(
        "report.html",
        about=damage_map.about,
        summary=summary,
        sheet=sheet,
        units=records(damage_map.admin),
        cards=cards,
        to_review=records(summary.to_review[:LISTED]),
        unseen=records(unseen.assign(area_m2=unseen.area).nlargest(LISTED, "area_m2")),
        crs=blocks.crs.name,
    )


def _path(shapes: Any, bounds: Bounds, tolerance: float) -> str:
    """Return an SVG path in metres from the sheet's north-west corner."""
    rings = shapely.get_rings(shapely.get_parts(shapely.simplify(np.asarray(shapes), tolerance)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    placed = ((points - (bounds[0], bounds[3])) * (1, -1)).round().astype(int).tolist()
    starts = np.diff(ring, prepend=-1).tolist()
    return "".join(
        f"{' M'[start > 0]}{x} {y}" for start, (x, y) in zip(starts, placed, strict=True)
    )


def _spots(shapes: gpd.GeoSeries, bounds: Bounds) -> list[list[int]]:
    points = shapely.get_coordinates(shapes.representative_point().to_numpy())
    spots: list[list[int]] = (
        ((points - (bounds[0], bounds[3])) * (1, -1)).round().astype(int).tolist()
    )
    return spots


def _mosaic(pictures: Sequence[Picture], bounds: Bounds) -> bytes:
    west, south, east, north = bounds
    scale = SHEET_PX / max(east - west, north - south)
    sheet = Image.new(
        "RGB", (math.ceil((east - west) * scale), math.ceil((north - south) * scale)), "white"
    )
    for item in pictures:
        left, right = (round((x - west) * scale) for x in item.bounds[::2])
        bottom, top = (round((north - y) * scale) for y in item.bounds[1::2])
        size = max(1, right - left), max(1, bottom - top)
        image = (
            Image.open(io.BytesIO(item.content))
            .convert("RGBA")
            .resize(size, Image.Resampling.BILINEAR)
        )
        sheet.paste(image, (left, top), image)
    sheet.save(jpeg := io.BytesIO(), "JPEG", quality=75)
    return jpeg.getvalue()


def _round_length(metres: float) -> int:
    """Return the longest of 1, 2 or 5 times a power of ten that fits.

    >>> _round_length(380), _round_length(1000)
    (200, 1000)
    """
    power = 10 ** max(0, math.floor(math.log10(metres)))
    return int(max((step * power for step in (2, 5) if step * power <= metres), default=power))

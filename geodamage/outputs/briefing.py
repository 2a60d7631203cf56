"""`report.html`: a briefing for a rescue coordinator, laid out for A4."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from pyproj import Proj

from geodamage.assess.damage_map import DamageMap
from geodamage.classes import (
    COLLAPSED,
    GRADES,
    NEW,
    NEWLY_SEEN,
    NOT_ASSESSED,
    POSSIBLY_COLLAPSED,
    WORSE,
)
from geodamage.geometry import strokes
from geodamage.imagery.pictures import Picture
from geodamage.imagery.raster import Bounds
from geodamage.outputs import sentences
from geodamage.outputs.areas import Area, separate_areas
from geodamage.outputs.close_ups import mosaic
from geodamage.outputs.overview import Overview, records
from geodamage.outputs.rendering import render

WORST, LISTED = 12, 10
SHEET_PX = 1600
RUINS = (COLLAPSED, POSSIBLY_COLLAPSED)  # the buildings that are drawn on the sheet


def briefing(
    damage_map: DamageMap,
    summary: Overview,
    pictures: Sequence[Picture],
    close_ups: Mapping[str, Picture],
) -> str:
    """Return the page."""
    blocks, sites, buildings = summary.blocks, summary.sites, summary.buildings
    areas = separate_areas(summary)
    bounds = areas[0].bounds  # the close-ups are placed from its corner
    worst = summary.worst[:WORST]
    unseen = blocks[blocks.final == NOT_ASSESSED]
    cards = records(worst)
    for card, shape in zip(cards, worst.geometry, strict=True):
        card |= {
            "picture": close_ups.get(card["block_id"]),
            "outline": _path([shape], bounds, 0.3),
            "sites": _paths(sites.iloc[sites.sindex.query(shape, "intersects")], bounds, 0.3),
            "buildings": _paths(buildings[buildings.block_id == card["block_id"]], bounds, 0.3),
            "unseen": _path(summary.unseen.clip(shape, keep_geom_type=True).geometry, bounds, 1),
        }
    worse = blocks.change.isin([WORSE, NEWLY_SEEN]) & blocks.final.isin(GRADES[1:])
    new_sites = summary.changed_sites[summary.changed_sites.change == NEW]
    return render(
        "report.html",
        about=damage_map.about,
        summary=summary,
        says=sentences.of_map(summary),
        sheets=[_sheet(area, damage_map, summary, pictures) for area in areas],
        units=records(damage_map.admin),
        cards=cards,
        worse=records(blocks[worse].nlargest(LISTED, "damaged_m2")),
        new_sites=records(new_sites.nlargest(LISTED, "area_m2")),
        to_review=records(summary.to_review[:LISTED]),
        unseen=records(unseen.assign(area_m2=unseen.area).nlargest(LISTED, "area_m2")),
        crs=blocks.crs.name,
    )


def _sheet(
    area: Area, damage_map: DamageMap, summary: Overview, pictures: Sequence[Picture]
) -> dict[str, Any]:
    """Return all that is drawn on the map of one area."""
    blocks, bounds = area.blocks, area.bounds
    west, south, east, north = bounds
    size = max(east - west, north - south)
    fine = size / 3000
    sites, buildings, roads, unseen = (
        layer.cx[west:east, south:north]
        for layer in (summary.sites, summary.buildings, summary.roads, summary.unseen)
    )
    worst = summary.worst[:WORST].assign(number=lambda rows: np.arange(len(rows)) + 1)
    worst = worst[worst.index.isin(blocks.index)]
    units = damage_map.admin.clip_by_rect(west - size, south - size, east + size, north + size)
    longitude, latitude = blocks.longitude.median(), blocks.latitude.median()
    return {
        "name": area.name,
        "longitude": longitude,
        "latitude": latitude,
        "west": west,
        "north": north,
        "width": east - west,
        "height": north - south,
        "size": size,
        "image": _backdrop(pictures, bounds),
        "classes": _paths(blocks, bounds, fine),
        "unseen": _path(unseen.geometry, bounds, fine),
        "ruins": _paths(buildings[buildings.final.isin(RUINS)], bounds, fine),
        "roads": _paths(roads, bounds, fine),
        "sites": {kind: _spots(own.geometry, bounds) for kind, own in sites.groupby("final")},
        "numbers": dict(zip(worst.number, _spots(worst.geometry, bounds), strict=True)),
        "units": _path(units, bounds, fine) if "admin" in damage_map.about.inputs else "",
        "bar_m": _round_length(size / 5),
        "turn": -Proj(blocks.crs).get_factors(longitude, latitude).meridian_convergence,
    }


def _paths(layer: gpd.GeoDataFrame, bounds: Bounds, tolerance: float) -> dict[str, str]:
    """Return a path for each value of `final`."""
    return {name: _path(own.geometry, bounds, tolerance) for name, own in layer.groupby("final")}


def _path(shapes: Any, bounds: Bounds, tolerance: float) -> str:
    """Return an SVG path in metres from the sheet's north-west corner."""
    lines, _ = strokes(shapely.simplify(np.asarray(shapes), tolerance))
    points, ring = shapely.get_coordinates(lines, return_index=True)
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


def _backdrop(pictures: Sequence[Picture], bounds: Bounds) -> bytes:
    pixel_m = max(np.subtract(bounds[2:], bounds[:2])) / SHEET_PX
    mosaic(pictures, bounds, pixel_m).convert("RGB").save(jpeg := io.BytesIO(), "JPEG", quality=75)
    return jpeg.getvalue()


def _round_length(metres: float) -> int:
    """Return the longest of 1, 2 or 5 times a power of ten that fits.

    >>> _round_length(380), _round_length(1000)
    (200, 1000)
    """
    power = 10 ** max(0, math.floor(math.log10(metres)))
    return int(max((step * power for step in (2, 5) if step * power <= metres), default=power))

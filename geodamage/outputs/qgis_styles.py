"""The `layer_styles` table, from which QGIS styles each layer as it is dragged in."""

import pandas as pd

from geodamage.classes import BLOCK_CLASSES, DAMAGED, STATUSES
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.totals import MUCH_DAMAGE, RUINS
from geodamage.labels.subjects import HIDDEN, MODEL_STATE, STATUS_BEFORE, SUBJECTS
from geodamage.outputs.rendering import render_xml
from geodamage.project.geopackage import ABOUT, RECORD
from geodamage.vectors.reading import find_column
from geodamage.vectors.vocabulary import DESTROYED, MEANINGS, POSSIBLY_DAMAGED, fold

OWNER = "geodamage"
TABLES = (ABOUT, RECORD)  # a style makes them read-only
ALIASES = {
    "block_id": "Block",
    "damage": "Class (model)",
    "verified": "Verified by you",
    "unconfirmed": "Label held back",
    "site_id": "Site",
    "worksite_id": "Worksite",
    "buildings_m2": "Collapsed footprints (m²)",
    "reached": "A clear road reaches it",
    "clear_road_m": "On foot from a clear road (m)",
    "street_m": "To the nearest street (m)",
    "street_access": "Access on the nearest street",
    "last_street": "Last named street of the route",
    "route_m": "Route (m)",
    "route_from": "Route starts at",
    "clear_order": "Order of clearing",
    "opens_sites": "Cut-off sites that clearing opens",
    "access": "Access (model)",
    "length_m": "Length (m)",
    "rubble_m": "Under rubble (m)",
    "unseen_m": "Not seen (m)",
    "way_in": "Leads to the edge of the seen ground",
    "collapses": "Collapse sites",
    "p_collapsed": "Probability of collapse",
    "collapsed_buildings": "Collapsed buildings",
    "reported_damaged_buildings": "Buildings reported damaged",
    MODEL_STATE: "State (model)",
    "damage_rate": "Damaged share of the buildings",
    "building_m2": "Building area (m²)",
    "damaged_m2": "Damaged area (m²)",
    "lost_m2": "Roofs gone since the earlier image (m²)",
    "rejected_m2": "Rubble not taken for a collapse (m²)",
    "reason": "Why not assessed",
    "before": "Before the earthquake",
    "change": "Since the last issue",
    "damage_before": "Class in the last issue",
    "now_site_id": "Now part of",
    "last_issue": "Last shown in issue",
    "area_m2": "Area (m²)",
    "seen_share": "Share seen",
    "review": "Needs review",
    "review_reason": "Why review",
    "review_rank": "Review order",
    "unit": "District",
    "pcode": "P-code",
    "built_m2": "Built area in it (m²)",
    "people": "Residents on the mapped ground",
    "collapsed_floor_m2": "Collapsed floor area (m²)",
    "debris_t_low": "Debris, low (t)",
    "debris_t_high": "Debris, high (t)",
    "site_m": "To the site (m)",
    "unit_km2": "District area (km²)",
    "assessed_km2": "Area assessed (km²)",
    "assessed_share": "Share assessed",
    **{f"votes_{name}": f"Votes for {name}" for name in BLOCK_CLASSES},
    **{f"p_{name}": f"Probability of {name}" for name in (*BLOCK_CLASSES, "background")},
}
OWN_ALIASES = {
    "reports": {"now_site_id": "Its site", "outcome": "What became of it"},
    "blocks": {"verified": "Class (verified by you)"},
    "collapses": {"street": "Nearest street", "buildings": "Collapsed buildings"},
}
OTHER_STYLES = {"blocks": ["blocks by damage rate"], "buildings": ["buildings by probability"]}


def layer_styles(damage_map: DamageMap) -> pd.DataFrame:
    """Return a row for each style of each layer."""
    rows = []
    for name, layer in (damage_map.layers | dict.fromkeys(TABLES, pd.DataFrame())).items():
        known = ALIASES | OWN_ALIASES.get(name, {})
        columns = [str(column) for column in layer.columns if column != "geometry"]
        aliases = {c: known.get(c) or c.replace("_", " ").capitalize() for c in columns}
        for style in (name, *OTHER_STYLES.get(name, [])):
            qml = render_xml(
                "questions.qml" if name == "questions" else "layer.qml",
                layer=name,
                style=style,
                aliases=aliases,
                subject=SUBJECTS.get(name),
                ours=damage_map.about.columns.get(name, []),
                hidden=[*HIDDEN, STATUS_BEFORE],
                statuses=STATUSES,
                ruins=[column for column in RUINS if column in columns],
                much_damage=MUCH_DAMAGE,
                road_grades=_road_grades(layer) if name == "roads" else {},
            )
            rows.append(
                {
                    "f_table_catalog": "",
                    "f_table_schema": "",  # QGIS ignores the row if this is null
                    "f_table_name": name,
                    "f_geometry_column": "" if name in TABLES else "geom",
                    "styleName": style,
                    "styleQML": qml,
                    "styleSLD": "",
                    "useAsDefault": style == name,
                    "description": style,
                    "owner": OWNER,
                    "ui": "",
                    "update_time": pd.Timestamp(damage_map.about.created),
                }
            )
    return pd.DataFrame(rows)


def _road_grades(roads: pd.DataFrame) -> dict[str, str]:
    """Return a QGIS filter for each grade of damage that the roads' own attributes give."""
    column = find_column(roads, "damage_gra|grading|damage")
    words = roads[column].dropna().unique() if column else []
    filters = {}
    for meaning in (DESTROYED, DAMAGED, POSSIBLY_DAMAGED):
        if quoted := [_quoted(word) for word in words if MEANINGS.get(fold(word)) == meaning]:
            filters[meaning] = f'"{column}" IN ({", ".join(quoted)})'
    return filters


def _quoted(word: object) -> str:
    """Write a user's value as a string in a QGIS expression."""
    return "'" + str(word).replace("\\", "\\\\").replace("'", "''") + "'"

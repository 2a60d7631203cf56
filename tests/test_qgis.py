"""The GeoPackage in real QGIS, without a screen."""

import json

import geopandas as gpd
import numpy as np
import pytest
from helpers import (
    BUILDINGS,
    COMMAND,
    DISTRICTS,
    ORTHO,
    REFERENCE,
    ROADS,
    database,
    in_qgis,
    layer,
    run,
)
from PIL import Image, ImageColor

from geodamage.damage.totals import shade
from geodamage.outputs import palette


@pytest.fixture(scope="module")
def session(scheduler, clean, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qgis")
    roads = gpd.read_file(ROADS)
    roads.assign(damage_gra=["Destroyed", *["No visible damage"] * (len(roads) - 1)]).to_file(
        folder / "roads.gpkg"
    )
    town = ORTHO, "--roads", folder / "roads.gpkg", "--admin", DISTRICTS, "--reference", REFERENCE
    run("map", *town, "--footprints", BUILDINGS, "--scheduler", scheduler, "-o", folder)
    blocks = layer(folder).assign(shade=shade)  # as first drawn
    edited = clean.index[clean.damage == "slight"][:2]
    in_qgis("qgis_session.py", folder, *edited, *COMMAND, "report", folder, home=folder)
    return folder, json.loads((folder / "qgis.json").read_text()) | {"blocks": blocks}, edited


def patch(folder, name, spot):
    x, y = spot
    return np.asarray(Image.open(folder / f"{name}.png").convert("RGB"), float)[
        y - 12 : y + 12, x - 12 : x + 12
    ]


def on_white(swatch):
    return pytest.approx(
        255 + swatch.opacity * (np.array(ImageColor.getrgb(swatch.colour)) - 255), abs=3
    )


def test_every_layer_is_styled_and_verified_is_a_drop_down(session):
    _, found, _ = session
    assert set(found["renderers"].values()) == {"RuleRenderer"}
    assert found["legend"] == [
        swatch.label for swatch in (*palette.SHADES.values(), palette.REVIEW)
    ]
    assert found["road_legend"] == [
        palette.TO_CLEAR.label,
        "Road destroyed",
        *(swatch.label for swatch in palette.ROADS.values()),
        palette.REVIEW.label,
    ]
    assert found["site_legend"][:3] == [mark.label for mark in palette.SITES.values()]
    assert found["building_legend"][:6] == [swatch.label for swatch in palette.BUILDINGS.values()]
    assert found["alias"] == "Damaged share of the buildings"
    assert [value for choice in found["choices"]["map"] for value in choice.values()][1:] == list(
        palette.CLASSES
    )


def test_only_verified_review_and_status_can_be_edited(session):
    _, found, _ = session
    editable = {name: set(fields) - {"fid"} for name, fields in found["editable"].items()}
    names = ["blocks", "buildings", "collapses", "roads"]
    expected = {name: {"verified", "review"} for name in names}
    assert editable == expected | {"collapses": {"verified", "review", "status"}}
    assert found["about_is_read_only"]


def test_blocks_are_drawn_in_the_shared_scale(session):
    folder, found, _ = session
    blocks = found["blocks"]
    assert {"holds_collapse", "no_collapse_seen"} <= set(blocks["shade"])
    for block_id, block in blocks.iterrows():
        drawn, by_rate = (
            patch(folder, name, found["spots"][block_id]) for name in ("blocks", "rate")
        )
        if block.damage == "not_assessed":
            assert drawn.std() > 30 and by_rate.std() > 30  # hatched
        else:
            assert drawn.mean((0, 1)) == on_white(palette.SHADES[block["shade"]])
        if block.damage_rate > 0.7:
            assert by_rate.mean((0, 1)) == on_white(palette.RATES[-1][1])


@pytest.mark.parametrize(
    ("picture", "swatch"),
    [
        ("all", palette.COLLAPSE),
        ("far", palette.COLLAPSE),
        ("blocks", palette.REVIEW),
        ("corrected", palette.ROADS["rubble"]),
        ("corrected", palette.ROADS["no_rubble_seen"]),
    ],
)
def test_collapses_and_review_outlines_show(session, picture, swatch):
    pixels = np.asarray(Image.open(session[0] / f"{picture}.png").convert("RGB"))
    assert (pixels == ImageColor.getrgb(swatch.colour)).all(-1).sum() > 20


def test_sites_are_named_by_their_ids(session):
    folder, found, _ = session
    ids = set(layer(folder, "collapses").query("not drawn").site_id)
    assert set(found["site_labels"]) - {"."} <= ids and len(found["site_labels"]) > len(ids)


def test_edits_show_at_once_and_survive_a_rewrite(session):
    folder, found, (saved, pending) = session
    assert patch(folder, "edited", found["spots"][saved]).mean((0, 1)) == on_white(
        palette.CLASSES["severe"]
    )
    assert layer(folder).verified.dropna().to_dict() == {saved: "severe", pending: "moderate"}
    labels = layer(folder, "labels")
    assert sorted(labels.verified) == ["collapsed", "confirmed", "false", "rubble", "severe"]
    stamp = layer(folder).loc[pending]  # QGIS signs and dates an edit
    assert set(labels.author) == {stamp.edited_by} and labels.time.is_unique
    assert 0 < int(stamp.edited_at) / 1000 - labels.time.max().timestamp() < 60
    assert sorted(layer(folder, "collapses").verified.dropna()) == ["confirmed", "false"]


def test_unseen_ground_is_hatched_in_either_order(session):
    plain, over, under = (
        np.asarray(Image.open(session[0] / f"{name}.png").convert("L"), int)
        for name in ("blocks", "hatch_over", "hatch_under")
    )
    assert (over < plain - 80).sum() > 300 and (under < plain - 40).sum() > 300


def test_the_file_is_a_sound_geopackage_1_2(folder):
    run("report", folder)
    with database(folder) as connection:
        pragmas = [
            connection.execute(f"PRAGMA {name}").fetchall()
            for name in (
                "application_id",
                "user_version",
                "journal_mode",
                "integrity_check",
                "foreign_key_check",
            )
        ]
        assert pragmas == [[(0x47504B47,)], [(10200,)], [("delete",)], [("ok",)], []]
        assert connection.execute(
            "SELECT data_type FROM gpkg_contents WHERE table_name = 'layer_styles'"
        ).fetchone() == ("attributes",)
    # A copy by ogr2ogr has only the tables that are listed.
    assert "geodamage_record" in set(gpd.list_layers(folder / "damage.gpkg").name)

"""The plugin in real QGIS, running the installed command."""

import json
import os
import shutil
import sys
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import shapely
from catalogues import dead_server, item, item_list, outline, overture_release, serving
from helpers import (
    ORTHO,
    ROADS,
    SAMPLE,
    about,
    files_holding,
    in_qgis,
    layer,
    read_image,
    refusal,
    run,
    write_image,
)
from rasterio.transform import Affine

TOWN = gpd.GeoSeries([outline(ORTHO)], crs=4326)
PIXELS, PLACE = read_image()
GROUND = TOWN.to_crs(PLACE["crs"])
WRONG_CRS = "EPSG:32635"  # the next zone
WATCHED = """#!/bin/sh
echo "$@" >> "$HOME/arguments"
env >> "$HOME/environment"
exec "{command}" "$@"
"""


def write_inputs(folder):
    shutil.copy(ORTHO, folder / "şehir 1.tif")
    (folder / "site/bucket").mkdir(parents=True)
    for file in (ORTHO, ROADS):
        shutil.copy(file, folder / "site/bucket")
    scene = item("a", folder / "şehir 1.tif", TOWN[0], "2023-02-08T09:00:00Z")
    item_list(folder / "my items.json", scene)
    roads = gpd.read_file(ROADS)
    overture_release(folder / "release", segment=roads.assign(subtype="road"))
    gpd.GeoDataFrame({"sector": ["C"]}, geometry=TOWN).to_file(folder / "sectors.gpkg")
    gpd.GeoDataFrame({"people": [9000]}, geometry=TOWN).to_file(folder / "zones.gpkg")

    (wrong := folder / "wrong").mkdir()
    write_image(wrong / "2023-02-08.tif", PIXELS, **PLACE | {"crs": WRONG_CRS})
    cells = PLACE["transform"] * Affine.scale(224)
    people = np.full((1, 4, 6), 10, "float32")
    write_image(wrong / "people.tif", people, crs=WRONG_CRS, transform=cells)
    school = gpd.GeoDataFrame({"name": ["School"]}, geometry=GROUND.centroid)
    for name, features in {"roads": roads.to_crs(GROUND.crs), "school": school}.items():
        features.set_crs(WRONG_CRS, allow_override=True).to_file(wrong / f"{name}.gpkg")

    (folder / "watched").write_text(
        WATCHED.format(command=Path(sys.executable).parent / "geodamage")
    )
    (folder / "watched").chmod(0o755)


@pytest.fixture(scope="module")
def session(scheduler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    run("plugin", "-o", folder / "plugin.zip")
    write_inputs(folder)
    with serving(folder / "site", folder / "requests") as server, dead_server() as nowhere:
        # Without a layer's credentials, a request finds only a closed port on this machine.
        store = {
            "AWS_S3_ENDPOINT": nowhere.removeprefix("http://"),
            "AWS_HTTPS": "NO",
            "AWS_VIRTUAL_HOSTING": "FALSE",
            "AWS_EC2_METADATA_DISABLED": "true",
            "CPL_AWS_EC2_API_ROOT_URL": nowhere,
        }
        arguments = folder, SAMPLE, scheduler, server
        in_qgis("plugin_session.py", *arguments, home=folder, PATH=os.defpath, **store)
    return folder, json.loads((folder / "plugin.json").read_text())


def test_layers_a_selection_and_an_extent_make_a_styled_group_over_the_image(session, clean):
    folder, found = session
    output, mapped = folder / "şehir 1_damage", found["map"]
    assert (mapped["errors"], mapped["progress"], mapped["OUTPUT"]) == ([], 100, str(output))
    assert "Severe: over 70% damaged" in mapped["log"] and about(output)["credit"] == "-ğ"
    names, renderers = zip(*mapped["tree"], strict=True)
    assert names == ("collapses", "unseen", "roads", "blocks", "admin", "image")
    assert set(renderers[:-1]) == {"RuleRenderer"}

    blocks, north = layer(output), clean.total_bounds[[1, 3]].mean()
    expected = clean[(clean.unit == "Old Town") & (clean.bounds.miny > north + 10)]
    assert set(blocks.unit) == {"Old Town"} and blocks.bounds.maxy.min() > north
    assert clean[clean.unit == "Old Town"].bounds.maxy.min() < north  # so some were left out
    assert len(expected) > 5 and blocks.damage[expected.index].equals(expected.damage)


def test_labels_are_taken_in_and_shown_in_the_same_layers(session):
    folder, found = session
    assert found["unsaved"]["errors"] == ["Save your edits to blocks first."]
    assert found["verified"] == ["moderate", "severe"]
    assert found["report"]["tree"] == [["reports", "RuleRenderer"], *found["map"]["tree"]]
    assert (folder / "şehir 1_damage/blocks.geojson").exists()


def test_review_adds_its_questions_and_refit_runs(session):
    folder, found = session
    assert found["review"]["errors"] == found["refit"]["errors"] == []
    (top, _), *rest = found["review"]["tree"]
    assert top == "questions" and rest == found["report"]["tree"]
    assert Path(found["review"]["PAGE"]).exists()
    assert f'report "{folder}/şehir 1_damage" --labels' in found["review"]["log"]
    assert (layer(folder / "şehir 1_damage", "questions").purpose == "sample").sum() == 20
    assert (folder / "şehir 1_damage/refit.json").exists()


def test_a_layer_left_empty_is_reused_unless_that_is_turned_off(session):
    _, found = session
    assert found["again"]["errors"] == found["afresh"]["errors"] == []
    assert "reused --roads" in found["again"]["log"] and "reused" not in found["afresh"]["log"]


def test_an_image_in_a_geopackage_or_in_mbtiles_is_passed_as_its_file(session):
    folder, found = session
    assert found["paths"] == [
        str(folder / "şehir 1_damage/damage.gpkg"),
        str(folder / "plugin.zip"),
    ]


def test_failures_are_one_line_and_load_nothing(session):
    folder, found = session
    (refused,), (cancelled,), (missing,) = (
        found[name]["errors"] for name in ("refused", "cancelled", "missing")
    )
    assert f"Error: {refused}" == refusal("map", ORTHO, "--model", "çok ağır")
    (too_far,) = found["shifted"]["errors"]
    assert f"Error: {too_far}" == refusal("map", ORTHO, "--footprint-shift=-5000,0")
    assert "Cancelled" in cancelled and not (folder / "cancelled/damage.gpkg").exists()
    assert [name for name, _ in found["cancelled"]["tree"]] == ["image"]
    assert "Install it" in missing
    assert found["cover_as_image"]["errors"] == ["cover: is the result of a map. Choose an image."]


def test_a_fetched_folder_is_loaded_and_mapped(session):
    folder, found = session
    assert found["listed"]["errors"] == found["fetch"]["errors"] == found["run"]["errors"] == []
    assert "Nothing was downloaded" in found["listed"]["log"] and found["listed"]["tree"] == []
    assert [name for name, _ in found["fetch"]["tree"]] == ["20230208T090000"]
    assert [path.name for path in folder.glob("fetched/*.gpkg")] == ["roads.gpkg"]
    assert found["run"]["OUTPUT"] == str(folder / "fetched/day 1")
    assert found["run"]["tree"] == found["map"]["tree"][:-1] + found["fetch"]["tree"]
    assert "severe" in set(layer(folder / "fetched/day 1").damage)


def test_layers_are_mapped_in_the_crs_that_was_assigned_to_them(session, clean):
    folder, found = session
    output = folder / "assigned"
    assert found["assigned"]["errors"] == []
    assert layer(output).crs == clean.crs and layer(output).damage.equals(clean.damage)
    assert layer(output, "facilities").distance(GROUND.centroid[0]).max() < 0.01
    for people, in_town in (found["people"], 240), (layer(output, "admin").people.sum(), 9000):
        assert people == pytest.approx(in_town * clean.area.sum() / GROUND.area[0], rel=0.02)
    assert about(output)["acquired"] == "2023-02-08"  # from the file's name
    assert about(output)["organisation"] == "Civil Defence"
    assert list(output.glob("assigned_crs/*/2023-02-08.vrt"))  # for later commands


def test_packs_go_out_and_field_reports_come_in(session):
    folder, found = session
    output = folder / "assigned"
    assert found["packs"]["errors"] == found["radio"]["errors"] == []
    assert {path.name for path in output.glob("sectors/C/*")} == {"C.pdf", "C.gpx", "C.html"}
    assert found["searching"] == ["C-1"]
    assert shapely.Point(about(output)["base"][::-1]).distance(TOWN[0].centroid) < 1e-5


def test_every_layer_and_the_cover_raster_are_loaded_with_their_styles(session):
    folder, found = session
    in_file = set(gpd.list_layers(folder / "assigned/damage.gpkg").dropna().name)
    assert {"reports", "routes", "sectors", "facilities"} <= in_file
    styles = dict.fromkeys(in_file, "RuleRenderer") | {"cover": "singlebandpseudocolor"}
    assert found["styles"] == styles and found["cover_band"] == [2] and found["covers"] == 1
    order = list(found["styles"])
    assert order.index("collapses") < order.index("cover") < order.index("blocks")


def test_a_merged_map_is_loaded_over_its_towns(session):
    folder, found = session
    assert found["merge"]["errors"] == []
    assert found["merge"]["tree"] == 2 * found["radio"]["tree"]
    assert set(layer(folder / "province").town) == {"assigned", "day_1"}


def test_no_secret_is_in_an_argument_or_a_message(session):
    folder, found = session
    assert found["signed"]["errors"] == [] and "ortho.tif" in found["signed"]["log"]
    assert "cannot be opened" in found["unopened"]["errors"][0]
    assert "SECRET" not in json.dumps(found)
    assert set((folder / "arguments").read_text().split()) <= {"map", "review"}


def test_a_layers_credentials_reach_the_command_in_its_environment(session):
    folder, found = session
    if "private" not in found:
        pytest.skip("layers have credentials since QGIS 3.40: run scripts/test-qgis")
    assert found["private"]["errors"] == found["private_review"]["errors"] == []
    assert "severe" in set(layer(folder / "online").damage)
    variables = (folder / "environment").read_text().splitlines()
    assert "AWS_SECRET_ACCESS_KEY=SE/CRET+SECRET=" in variables
    assert "NOT_A_CREDENTIAL=1" not in variables
    assert not files_holding(folder / "online", "SECRET")
    assert "different credentials" in found["two_logins"]["errors"][0]


def test_the_zip_is_written_over_no_other_file(tmp_path):
    assert "ends in .zip" in refusal("plugin", "-o", tmp_path / "damage.gpkg")
    assert "Choose another -o" in refusal("plugin", "-o", tmp_path / "absent/plugin.zip")

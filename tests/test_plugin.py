"""The plugin in real QGIS, running the installed command."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ORTHO, SAMPLE, about, layer, refusal, require, run


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    require(Path("/usr/lib/python3/dist-packages/qgis").exists(), "python3-qgis")
    folder = tmp_path_factory.mktemp("plugin")
    run("plugin", "-o", folder / "plugin.zip")
    shutil.copy(ORTHO, folder / "şehir 1.tif")
    subprocess.run(
        ["/usr/bin/python3", Path(__file__).with_name("plugin_session.py"), folder, SAMPLE],
        check=True,
        env=os.environ | {"QT_QPA_PLATFORM": "offscreen", "HOME": str(folder), "PATH": "/usr/bin"},
    )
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
    assert found["report"]["tree"] == found["map"]["tree"]
    assert (folder / "şehir 1_damage/blocks.geojson").exists()


def test_review_adds_its_questions_and_refit_runs(session):
    folder, found = session
    assert found["review"]["errors"] == found["refit"]["errors"] == []
    (top, _), *rest = found["review"]["tree"]
    assert top == "questions" and rest == found["map"]["tree"]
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


def test_the_zip_is_written_over_no_other_file(tmp_path):
    assert "ends in .zip" in refusal("plugin", "-o", tmp_path / "damage.gpkg")
    assert "Choose another -o" in refusal("plugin", "-o", tmp_path / "absent/plugin.zip")

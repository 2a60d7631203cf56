"""A folder that release 0.2.0 wrote opens with all that the analyst put into it.

`formats/2.zip` is that release's map of the sample town with footprints, less its pages. A block, a
site and a building were verified, and a column `reason` was added to the buildings. The model's two
large files are emptied, with checksums to match.

`formats/2-issues.zip` is a folder in which that release mapped a cloudy scene and then the clear
one, with a title, a base map and a GPX. Thirty questions were answered, and a site has a note. Of
its work folder, only the path of the image is left.
"""

import json
import re
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import (
    BUILDINGS,
    ORTHO,
    ROOT,
    TOWN,
    about,
    layer,
    read_image,
    run,
    verified,
    verify,
    write_image,
)

from geodamage.migrations.settings import EARLIER_CALIBRATIONS
from geodamage.models.folder import load_model


@pytest.fixture
def old(tmp_path):
    with zipfile.ZipFile(ROOT / "tests/formats/2.zip") as archive:
        archive.extractall(tmp_path / "out")
    return tmp_path / "out"


def assert_all_is_there(folder):
    assert about(folder)["format"] == 3 and list(verified(folder).values()) == ["severe"]
    buildings = layer(folder, "buildings")
    assert buildings.dropna(subset="input_reason").verified.tolist() == ["standing"]
    assert "standing" not in set(buildings.model_state) and "no_collapse_seen" in set(
        buildings.model_state
    )
    assert buildings.reason.notna().equals(buildings.model_state == "not_assessed")
    assert len(layer(folder, "labels")) == 3


@pytest.mark.parametrize("command", [["report"], ["review", "--sample", 20], ["refit"]])
@pytest.mark.slow(but=["command0"])
def test_its_results_stay_as_they_are(old, command):
    blocks, sites = layer(old), layer(old, "collapses")
    for _ in range(2):
        run(*command, old)
        assert_all_is_there(old)
    results = ["damage", "damage_rate", "confidence", "collapses"]
    pd.testing.assert_frame_equal(layer(old)[results], blocks[results])
    kept = ["site_id", "area_m2", "certainty", "verified"]
    now = layer(old, "collapses")
    pd.testing.assert_frame_equal(now[kept], sites[kept])
    assert now["rank"].notna().equals(sites["rank"].notna())  # their order is by today's rule


def test_its_labels_hold_when_it_is_mapped_again(map_town, old):
    map_town(*TOWN, "--footprints", BUILDINGS)
    assert_all_is_there(old)
    assert layer(old, "collapses").p_collapsed.between(0.2, 1).all()


def test_refit_learns_from_the_cover_maps_that_it_kept(old):
    graded = layer(old).query("damage in ['slight', 'moderate', 'severe']")
    harsh = (graded.collapses > 0).map({True: "severe", False: "slight"})
    verify(old, harsh)
    run("refit", old)
    assert (layer(old).damage[harsh.index] == harsh).sum() > (graded.damage == harsh).sum()
    cover = load_model(old / "model").card.cover
    assert replace(cover, learned=None) == EARLIER_CALIBRATIONS[2]


@pytest.fixture
def two_issues(tmp_path):
    with zipfile.ZipFile(ROOT / "tests/formats/2-issues.zip") as archive:
        archive.extractall(tmp_path / "out")
    shutil.copy(ORTHO, tmp_path)
    return tmp_path / "out"


def test_issues_answers_ids_notes_and_pictures_are_all_kept(two_issues):
    def state():
        page = (two_issues / "map.html").read_text("utf-8")
        sites = layer(two_issues, "collapses").sort_values("site_id", ignore_index=True)
        facts = about(two_issues)
        return (
            sites[["site_id", "change", "team"]].to_dict("list"),
            layer(two_issues).change.dropna().to_dict(),
            json.loads((two_issues / "estimate.json").read_text())["interval_95"],
            [facts[name] for name in ("issue", "last_issue", "title", "acquired", "credit")],
            re.findall(r"data:image/(?:jpeg|webp)[^\"]*|https://tiles.example.org", page),
            (two_issues / "issues/1/damage.gpkg").read_bytes(),
        )

    before = state()
    assert before[1] and len(before[4]) > 1
    for command in (["report"], ["review", "--sample", 30], ["report"]):
        run(*command, two_issues)
        np.testing.assert_equal(state(), before)
    assert not list(two_issues.glob("own*")) and (two_issues / "collapses.gpx").exists()


def test_day_two_in_an_old_folder_reuses_its_layers_and_scene(two_issues, map_town, tmp_path):
    blocks, (pixels, place) = layer(two_issues), read_image()
    corner = write_image(tmp_path / "corner.tif", pixels[:, :200, :300] // 8 * 7, **place)
    now = layer(map_town(corner))
    assert now.index.equals(blocks.index) and now.unit.equals(blocks.unit)
    assert now.streets.equals(blocks.streets) and now.image.mode().item() == "ortho.tif"
    assert now.change[now.bounds.minx > 500_300].isna().all()
    assert (two_issues / "estimate.json").exists() and about(two_issues)["title"] == "Sample town"

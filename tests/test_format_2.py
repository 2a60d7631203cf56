"""A folder that release 0.2.0 wrote opens with all that the analyst put into it.

`formats/2.zip` is that release's map of the sample town with footprints, less its pages. A block, a
site and a building were verified, and a column `reason` was added to the buildings. The model's two
large files are emptied, with checksums to match.
"""

import zipfile
from dataclasses import replace

import pandas as pd
import pytest
from helpers import BUILDINGS, ROOT, TOWN, about, layer, run, verified, verify

from geodamage.models.card import EARLIER_CALIBRATIONS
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
    assert "standing" not in set(buildings.state) and "no_collapse_seen" in set(buildings.state)
    assert buildings.reason.notna().equals(buildings.state == "not_assessed")
    assert len(layer(folder, "labels")) == 3


@pytest.mark.parametrize("command", [["report"], ["review", "--sample", 20], ["refit"]])
def test_its_results_stay_as_they_are(old, command):
    blocks, sites = layer(old), layer(old, "collapses")
    for _ in range(2):
        run(*command, old)
        assert_all_is_there(old)
    results = ["damage", "damage_rate", "confidence", "collapses"]
    pd.testing.assert_frame_equal(layer(old)[results], blocks[results])
    kept = ["site_id", "rank", "certainty", "verified"]
    pd.testing.assert_frame_equal(layer(old, "collapses")[kept], sites[kept])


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

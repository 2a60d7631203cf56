"""`refit` on the sample town: for an analyst who is harsher than the model, and from buildings."""

import json
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from helpers import BUILDINGS, TOWN, about, database, edit, layer, refusal, run, verify
from scipy.special import logit

from geodamage.classes import POSSIBLY_COLLAPSED_FROM
from geodamage.damage.calibration import lowest_shift
from geodamage.labels.subjects import BLOCK
from geodamage.models.folder import load_model, save_model
from geodamage.validation.refit import Scores


@pytest.fixture
def harsh(clean):
    """Every block with a collapse is severe, and the rest are slight."""
    graded = clean[clean.damage.isin(["slight", "moderate", "severe"])]
    return (graded.collapses > 0).map({True: "severe", False: "slight"})


def test_it_learns_and_its_model_maps_the_same(map_town, folder, clean, harsh):
    taught, held = harsh[::2], harsh[1::2]
    verify(folder, taught)
    said = run("refit", folder)
    blocks, found = layer(folder), json.loads((folder / "refit.json").read_text())
    assert (blocks.damage[held.index] == held).sum() > (clean.damage[held.index] == held).sum()
    assert blocks.verified.dropna().to_dict() == taught.to_dict()
    assert found["before"]["overall_accuracy"] == pytest.approx(
        (clean.damage[taught.index] == taught).mean(), abs=0.06
    )
    assert found["after"]["overall_accuracy"] > found["before"]["overall_accuracy"]
    assert len(found["label_next"]) == 10 and set(found["label_next"]) <= set(held.index)
    assert "cross-validated" in said

    accuracy = json.loads((folder / "accuracy.json").read_text())
    assert accuracy["left_out_as_learned"] >= len(taught) - 2 and accuracy["blocks"] <= len(held)
    assert layer(map_town(*TOWN, "--model", folder / "model", name="next")).damage.equals(
        blocks.damage
    )
    run("refit", folder)
    assert layer(folder).confidence.equals(blocks.confidence)
    map_town(*TOWN)  # the folder remembers what it learned
    assert layer(folder).damage.equals(blocks.damage)
    assert about(folder)["reused_chunks"] == about(folder)["chunks"]
    assert layer(map_town(*TOWN, "--forget", "model")).damage.equals(clean.damage)


def test_noise_does_not_pass_cross_validation(folder, clean, harsh):
    """The map's own classes, shuffled, say nothing of any block nor of the town as a whole."""
    noise = np.random.default_rng(0).permutation(clean.damage[harsh.index])
    verify(folder, pd.Series(noise, harsh.index))
    run("refit", folder)
    found = json.loads((folder / "refit.json").read_text())
    assert not found["learned"] and found["after"]["kappa"] < 0.2
    assert layer(folder).damage.equals(clean.damage)


@pytest.mark.slow
def test_a_refit_that_fails_keeps_the_model_that_learned(folder, harsh, monkeypatch):
    def card():
        return (folder / "model/card.json").read_text()

    verify(folder, harsh)
    run("refit", folder)
    learned = card()
    assert "refitted" in learned
    verify(folder, dict.fromkeys(harsh.index[:10]))
    monkeypatch.setattr("geodamage.project.geopackage.LOCK_WAIT_S", 0.1)
    with database(folder) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert "locked" in refusal("refit", folder)
    assert card() == learned
    verify(folder, dict.fromkeys(harsh.index[13:]))
    assert "not refitted" in run("refit", folder) and card() == learned


@pytest.mark.parametrize(
    "choose",
    [lambda labels: labels[5:8], lambda labels: labels[labels == "severe"]],
    ids=["three", "one class"],
)
def test_few_or_one_sided_labels_do_no_harm(folder, clean, harsh, choose):
    verify(folder, choose(harsh))
    assert "keep their class" in run("refit", folder)
    assert layer(folder).damage.equals(clean.damage)


def test_two_near_misses_are_no_reason_to_regrade_the_rest(folder, clean):
    graded = clean[clean.damage.isin(["slight", "moderate", "severe"])]
    labels = graded.damage.copy()
    labels[graded.query("damage == 'moderate'").damage_rate.nlargest(2).index] = "severe"
    verify(folder, labels)
    assert "keep their class" in run("refit", folder)
    found = json.loads((folder / "refit.json").read_text())
    assert found["before"]["overall_accuracy"] < 1 and layer(folder).damage.equals(clean.damage)


def test_a_file_of_labels_never_lowers_a_typed_one(folder, harsh, tmp_path):
    assert "no block has a label" in refusal("refit", folder)
    typed = {harsh.index[harsh == "slight"][0]: "moderate"}
    verify(folder, typed)
    harsh.rename("damage").to_csv(tmp_path / "labels.csv")
    assert "1 conflict" in run("refit", folder, "--labels", tmp_path / "labels.csv")
    assert layer(folder).verified.dropna().to_dict() == harsh.to_dict() | typed


def test_mild_labels_hide_no_ruined_block_here_or_later(map_town, folder, clean, monkeypatch):
    # Cross-validation would reject this update, so the guard behind it is reached by force.
    monkeypatch.setattr(Scores, "betters", lambda self, other: True)
    graded = clean[clean.damage.isin(["slight", "moderate", "severe"])]
    worst = graded.index.isin(graded.damage_rate.nlargest(2).index)
    verify(folder, pd.Series("slight", graded.index).mask(worst, "moderate"))
    run("refit", folder)
    blocks, found = layer(folder), json.loads((folder / "refit.json").read_text())
    assert found["learned"]
    assert (BLOCK.rank(blocks.damage) < BLOCK.rank(clean.damage)).any()
    for one in blocks, layer(map_town(*TOWN, "--model", folder / "model", name="next")):
        assert "slight" not in set(one.damage[graded.index[graded.damage_rate > 0.7]])
        assert "slight" not in set(one.damage[one.damage_rate >= 0.5])


def test_a_refit_that_learns_nothing_leaves_every_result(map_town):
    folder = map_town(*TOWN, "--footprints", BUILDINGS, "--stride", 208)
    names, blocks = ["tiles", "collapses", "buildings"], layer(folder)
    before = [layer(folder, name) for name in names]
    verify(folder, {blocks.damage_rate.idxmax(): "severe"})
    run("refit", folder)
    for name, was in zip(names, before, strict=True):
        pd.testing.assert_frame_equal(layer(folder, name), was)
    results = ["damage", "damage_rate", "confidence", "collapses", "collapsed_buildings"]
    pd.testing.assert_frame_equal(layer(folder)[results], blocks[results])


@pytest.mark.slow
def test_a_few_graded_buildings_move_sites_rates_buildings_and_classes(map_town, folder, tmp_path):
    def found():
        blocks, buildings = layer(folder), layer(folder, "buildings")
        sites_m2, severe_m2 = layer(folder, "collapses").query("~drawn").area, blocks.votes_severe
        columns = sites_m2, blocks.damaged_m2, buildings.model_state == "collapsed", severe_m2
        return np.array([column.sum() for column in columns])

    card = (model := load_model()).card
    timid = [10 * lowest_shift(card.cover), *[0] * card.settings["cell_features"]]
    card = replace(card, cover=replace(card.cover, learned=timid))
    save_model(replace(model, card=card), tmp_path / "timid")
    likely = layer(folder, "collapses").query("certainty == 'likely'")
    fallen = layer(map_town(*TOWN, "--footprints", BUILDINGS), "buildings").state == "collapsed"
    map_town(*TOWN, "--footprints", BUILDINGS, "--model", tmp_path / "timid")
    assert set(layer(folder, "buildings").state[fallen]) == {"collapsed", "possibly_collapsed"}
    # No labels can make a model more timid than this, and it still shows the likely sites.
    assert likely.intersects(layer(folder, "collapses").union_all()).all()
    lowered = [logit(POSSIBLY_COLLAPSED_FROM), *timid[1:]]
    too_high = replace(card.cover, rubble_from=0.8, learned=lowered)  # for any ground
    strict = replace(card, cover=too_high)
    save_model(replace(model, card=strict), tmp_path / "strict")
    map_town(*TOWN, "--footprints", BUILDINGS, "--model", tmp_path / "strict")
    houses, before = gpd.read_file(BUILDINGS), found()
    points = houses.set_geometry(houses.representative_point())
    points.groupby("damage").sample(20, random_state=0).to_file(tmp_path / "points.gpkg")

    assert "F1 on" in run("refit", folder, "--labels", tmp_path / "points.gpkg")
    facts, after = json.loads((folder / "refit.json").read_text()), found()
    assert facts["learned"] and facts["f1_after"] > facts["f1_before"]
    assert (after > before).all(), (before, after)
    with rasterio.open(folder / "cover.tif") as cover:
        assert cover.read(2, masked=True).sum() * 0.16 == pytest.approx(after[1], rel=0.15)
    map_town(*TOWN, "--footprints", BUILDINGS, "--model", folder / "model")
    assert found() == pytest.approx(after)


def test_no_gain_in_likelihood_excuses_a_score_that_fell():
    blocks = {"overall_accuracy": 0.8, "kappa": 0.5}
    before = Scores(blocks, 0.7, -30)
    assert Scores(blocks, 0.7, -10).betters(before) and not Scores(blocks, 0.9, -29).betters(before)
    assert not Scores(blocks, 0.69, -10).betters(before)
    for name in blocks:
        assert not Scores(blocks | {name: 0.4}, 0.9, -10).betters(before)


def test_false_sites_alone_lower_the_others_and_hide_no_likely_one(folder):
    sites = layer(folder, "collapses").sort_values("p_collapsed")
    for site_id in sites.site_id[:16:2]:
        edit(folder, "UPDATE collapses SET verified = 'false' WHERE site_id = ?", site_id)
    assert "The model has learned" in run("refit", folder)
    after = layer(folder, "collapses")
    before, now = (one.set_index("site_id").p_collapsed for one in (sites, after))
    lowered = before - now.reindex(before.index, fill_value=0)
    assert lowered.iloc[1:16:2].mean() > 2 * lowered.iloc[16:].mean() and lowered.mean() > 0
    assert sites[sites.certainty == "likely"].intersects(after.union_all()).all()

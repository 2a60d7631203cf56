"""`refit` on the sample town, for an analyst who grades more harshly than the model."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import BUILDINGS, TOWN, about, layer, refusal, run, verify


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
    map_town(*TOWN, "--model", folder / "model")
    assert about(folder)["reused_chunks"] == len(about(folder)["chunks"])


def test_noise_does_not_pass_cross_validation(folder, harsh):
    noise = pd.Series(
        np.random.default_rng(0).choice(["slight", "moderate", "severe"], len(harsh)), harsh.index
    )
    verify(folder, noise)
    run("refit", folder)
    assert json.loads((folder / "refit.json").read_text())["after"]["overall_accuracy"] < 0.6


@pytest.mark.parametrize(
    "choose",
    [lambda labels: labels[5:8], lambda labels: labels[labels == "severe"]],
    ids=["three", "one class"],
)
def test_few_or_one_sided_labels_do_no_harm(folder, clean, harsh, choose):
    verify(folder, choose(harsh))
    assert "keep their class" in run("refit", folder)
    assert layer(folder).damage.equals(clean.damage)


def test_a_file_of_labels_never_lowers_a_typed_one(folder, harsh, tmp_path):
    assert "no block has a label" in refusal("refit", folder)
    typed = {harsh.index[harsh == "slight"][0]: "moderate"}
    verify(folder, typed)
    harsh.rename("damage").to_csv(tmp_path / "labels.csv")
    assert "1 conflict" in run("refit", folder, "--labels", tmp_path / "labels.csv")
    assert layer(folder).verified.dropna().to_dict() == harsh.to_dict() | typed


def test_mild_labels_hide_no_rubble_here_or_in_the_next_scene(map_town, folder, clean):
    graded = clean[clean.damage.isin(["slight", "moderate", "severe"])]
    worst = graded.damage_rate.nlargest(2).index
    mild = pd.Series("slight", graded.index).mask(graded.index.isin(worst), "moderate")
    verify(folder, mild)
    run("refit", folder)
    assert json.loads((folder / "refit.json").read_text())["learned"]
    for blocks in map(layer, [folder, map_town(*TOWN, "--model", folder / "model", name="next")]):
        assert blocks.votes_severe.sum() < clean.votes_severe.sum()
        assert blocks.damage_rate.equals(clean.damage_rate)
        assert set(blocks.damage[graded.index[graded.damage_rate > 0.7]]) == {"severe"}
        assert "slight" not in set(blocks.damage[blocks.damage_rate >= 0.5])


def test_a_refit_that_learns_nothing_leaves_every_result(map_town):
    folder = map_town(*TOWN, "--footprints", BUILDINGS, "--stride", 208)
    names, blocks = ["tiles", "collapses", "buildings"], layer(folder)
    before = [layer(folder, name) for name in names]
    verify(folder, {blocks.damage_rate.idxmax(): "severe"})
    run("refit", folder)
    for name, was in zip(names, before, strict=True):
        pd.testing.assert_frame_equal(layer(folder, name), was)
    results = ["damage", "damage_rate", "confidence", "collapses", "damaged_buildings"]
    pd.testing.assert_frame_equal(layer(folder)[results], blocks[results])

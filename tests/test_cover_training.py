"""Teaching the cover map from graded buildings, and what must survive it."""

import json
import shutil
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import torch
from helpers import BUILDINGS, ORTHO, TOWN, edit, layer, refusal, run
from painted import CALIBRATION
from PIL import Image

from geodamage.classes import BUILDING, GROUND, RUBBLE, UNSEEN
from geodamage.models.folder import load_model, save_model
from geodamage.models.runtime import Encoded
from geodamage.training.augment import Augmentation
from geodamage.training.class_folders import read_datasets
from geodamage.training.cover_targets import CoverWindow, draw_sample, read_window
from geodamage.training.cover_tuning import harm, score_cover
from geodamage.training.cover_windows import list_windows, load_claims
from geodamage.training.fit import cover_losses, resting_target


def answering(cover):
    """Return an encoder that sees this (28, 28) cover, but for cloud wherever it is bright."""

    def encode(windows, masks):
        said = np.where(windows[0][4::8, 4::8, 0] > 150, UNSEEN, cover)
        return [Encoded(None, np.moveaxis(np.eye(4, dtype="float32")[said], -1, 0))]

    return encode


def refitted(folder):
    """Save and return the bundled model, with a lesson such as `refit` leaves in its card."""
    card = (model := load_model()).card
    cover = replace(card.cover, learned=[0.1] * (1 + card.settings["cell_features"]))
    save_model(replace(model, card=replace(card, cover=cover)), folder)
    return load_model(folder)


def stored(path, claims, rgb=None):
    Image.fromarray(np.zeros((224, 224, 3), "uint8") if rgb is None else rgb).save(path)
    np.save(path.with_suffix(".npy"), claims)
    return path


@pytest.fixture(scope="module")
def ruins(scheduler, tmp_path_factory):
    """A dataset from a list of destroyed buildings alone, as points."""
    folder, buildings = tmp_path_factory.mktemp("ruins"), gpd.read_file(BUILDINGS).to_crs(32634)
    fallen = buildings[buildings.damage == "destroyed"]
    fallen.set_geometry(fallen.centroid).to_file(folder / "points.gpkg")
    labels = "--labels", folder / "points.gpkg"
    run("dataset", ORTHO, *labels, "--scheduler", scheduler, "-o", folder / "set")
    return folder / "set"


@pytest.mark.slow
def test_footprints_teach_a_model_that_maps(
    dataset, scheduler, map_town, sample, tmp_path, monkeypatch
):
    monkeypatch.setattr("geodamage.workflows.training.RANGE_SAMPLES", 8)
    # Every roof is said to have come down whole, which no bundled model can know already.
    gpd.read_file(BUILDINGS).assign(damage="destroyed").to_file(tmp_path / "all.gpkg")
    roofs, folder = tmp_path / "set", tmp_path / "model"
    run("dataset", ORTHO, "--labels", tmp_path / "all.gpkg", "--scheduler", scheduler, "-o", roofs)
    refitted(first := tmp_path / "first")  # its lesson is about features that are now to change
    (tmp_path / "fast.toml").write_text("[train.fit]\nlearning_rate = 7e-4\nbatch = 4\n")
    options = "--init", first, "--recipe", tmp_path / "fast.toml", "--epochs", 2
    said = run("train", roofs, dataset, *options, "-o", folder)
    assert "The new cover map is kept" in said and "before training" in said
    assert "Sites, buildings and damage rates will change" in said
    found = json.loads((folder / "metrics.json").read_text())["cover"]
    assert found["after"]["rubble_found"] > found["before"]["rubble_found"] + 0.1
    assert "Labelled rubble found" in (folder / "report.html").read_text("utf-8")
    card = load_model(folder).card
    assert card.cover == load_model().card.cover and card.training["started_from"] == "test model"
    taught = gpd.read_file(roofs / "manifest.gpkg", layer="cover").query("split != 'test'")
    assert taught.buffer(-1).to_crs(4326).within(shapely.from_wkt(card.learned_ground)).all()

    new = map_town(*TOWN, "--model", folder)
    assert layer(new).damage_rate.mean() > layer(sample).damage_rate.mean() + 0.05
    old_cloud, new_cloud = (layer(one, "unseen").union_all() for one in (sample, new))
    assert (old_cloud & new_cloud).area > 0.9 * old_cloud.area


def test_samples_and_cover_windows_share_their_splits(scheduler, tmp_path):
    run("dataset", ORTHO, "--labels", BUILDINGS, "--scheduler", scheduler, "-o", tmp_path / "set")
    manifest = tmp_path / "set/manifest.gpkg"
    windows, cover = (gpd.read_file(manifest, layer=name) for name in ("windows", "cover"))
    assert windows.split.nunique() == cover.split.nunique() == 3
    ground = pd.concat([windows, cover]).dissolve("split")
    assert ground.area.sum() == ground.union_all().area


def test_a_worse_cover_map_is_not_kept(ruins, tmp_path, monkeypatch):
    monkeypatch.setattr("geodamage.workflows.training.RANGE_SAMPLES", 8)
    # The labels to learn from now call every ruin a standing building.
    shutil.copytree(ruins, dataset := tmp_path / "set")
    for path in [*dataset.glob("cover/train/*.npy"), *dataset.glob("cover/validation/*.npy")]:
        np.save(path, np.load(path)[..., [1, 0, 2]])
    (tmp_path / "fast.toml").write_text("[train.fit]\nlearning_rate = 1e-2\nbatch = 4\n")
    first = refitted(tmp_path / "first")
    options = "--init", tmp_path / "first", "--recipe", tmp_path / "fast.toml", "--epochs", 1
    said = run("train", dataset, *options, "-o", tmp_path / "model")
    assert "The old cover map is kept" in said and "No block classes" in said
    assert "Sites, buildings and damage rates will not change" in said
    assert "old cover map is kept" in (tmp_path / "model/report.html").read_text("utf-8")
    model = load_model(tmp_path / "model")
    assert (model.onnx, model.card.cover) == (first.onnx, first.card.cover)
    assert model.card.learned_ground is None


def test_a_list_of_ruins_says_nothing_of_the_rest(ruins, tmp_path):
    windows = gpd.read_file(ruins / "manifest.gpkg", layer="cover")
    points = gpd.read_file(ruins.parent / "points.gpkg")
    assert set(windows.split) == {"train", "validation", "test"}
    for window in windows.itertuples():
        standing, fallen, not_rubble = np.moveaxis(load_claims(ruins / window.file), -1, 0)
        rows, columns = np.nonzero(fallen)
        cells = shapely.points(window.west + 4 * columns + 2, window.north - 4 * rows - 2)
        assert len(cells) > 0 and shapely.distance(cells, points.union_all()).max() < 7.5
        assert not standing.any() and not not_rubble.any()
    assert "--init cct" in refusal("train", ruins, "-o", tmp_path / "model")
    shutil.copytree(ruins, tmp_path / "set")
    list_windows([tmp_path / "set"])[0].with_suffix(".npy").write_text("no")
    assert "damaged" in refusal(
        "train", tmp_path / "set", "--init", "cct", "-o", tmp_path / "model"
    )
    assert not (tmp_path / "model").exists()
    points.head(3).to_file(tmp_path / "few.gpkg")
    few = "--labels", tmp_path / "few.gpkg", "-o", tmp_path / "few"
    assert "10 collapses on the image, not 3" in refusal("dataset", ORTHO, *few)


def test_a_maps_verified_sites_give_claims(scheduler, folder, tmp_path):
    first = layer(folder, "collapses").site_id[0]
    edit(folder, "UPDATE collapses SET verified = 'false' WHERE site_id = ?", first)
    false = layer(folder, "collapses").query("verified == 'false'")
    fallen = gpd.read_file(BUILDINGS).to_crs(false.crs).query("damage == 'destroyed'")
    drawn = fallen[fallen.disjoint(false.union_all())][["geometry"]].assign(verified="confirmed")
    drawn.to_file(folder / "damage.gpkg", layer="collapses", mode="a", promote_to_multi=True)
    labels = "--labels", folder / "damage.gpkg"
    run("dataset", ORTHO, *labels, "--scheduler", scheduler, "-o", tmp_path / "set")
    sites = layer(folder, "collapses").dissolve("verified").geometry
    for window in gpd.read_file(tmp_path / "set/manifest.gpkg", layer="cover").itertuples():
        claimed_m2 = 16 * load_claims(tmp_path / "set" / window.file).sum((0, 1))
        drawn_m2 = sites[["confirmed", "false"]].intersection(window.geometry).area
        assert claimed_m2 == pytest.approx([0, *drawn_m2], rel=0.1, abs=20)


def test_a_dataset_of_format_1_is_still_read(dataset, tmp_path):
    shutil.copytree(dataset, old := tmp_path / "set")
    (old / "dataset.json").write_text('{"format": 1, "geodamage": "0.1.0"}')
    assert read_datasets([old])[0].split.equals(read_datasets([dataset])[0].split)
    (old / "dataset.json").write_text('{"format": 3, "geodamage": "9"}')
    assert "later version" in refusal("train", old, "-o", tmp_path / "model")


def test_labels_leave_cloud_and_unlabelled_ground_to_the_model(tmp_path):
    seen, claims = np.full((28, 28), RUBBLE), np.zeros((28, 28, 3))
    rgb = np.zeros((224, 224, 3), "uint8")
    rgb[:56] = 255
    claims[:14, :, 0] = claims[14:21, :, 2] = 1
    window = read_window(stored(tmp_path / "a.png", claims, rgb), answering(seen), CALIBRATION)
    under_cloud, standing, false_site, unlabelled = window.target[::7, 0]
    assert under_cloud[UNSEEN] == standing[BUILDING] == unlabelled[RUBBLE] == 1
    assert false_site[RUBBLE] == 0 and false_site.sum() == pytest.approx(1)


def test_a_models_own_answer_teaches_it_nothing():
    logits = torch.randn(1, 5, 5, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    target = torch.tensor(resting_target(logits.softmax(-1).detach().numpy()))
    sum(cover_losses(logits, target).values()).backward()
    assert logits.grad.abs().max() < 1e-6


def test_targets_turn_with_their_window(tmp_path):
    rgb, cover = np.zeros((224, 224, 3), "uint8"), np.full((28, 28), GROUND)
    rgb[:56, :112], cover[:7, :14] = 255, RUBBLE
    path = stored(tmp_path / "a.png", np.zeros((28, 28, 3)), rgb)
    window, places = CoverWindow(path, None, np.eye(4, dtype="float32")[cover], None), set()
    for seed in range(30):
        sample = draw_sample([window], Augmentation(rotation=15), np.random.default_rng(seed))
        grey = sample.window[4::8, 4::8].mean(-1)
        rubble, ground = (sample.cover[..., kind] > 0.9 for kind in (RUBBLE, GROUND))
        if rubble.any() and ground.any():  # else drawn cloud hides one
            assert grey[rubble].mean() > grey[ground].mean() + 20
            places.add(tuple(np.argwhere(rubble).mean(0) // 14))
    assert len(places) == 4


def test_a_gain_on_the_labels_excuses_no_loss_elsewhere(crisp, tmp_path):
    old, claims = np.full((28, 28), GROUND), np.zeros((28, 28, 3))
    old[:3] = old[24:] = RUBBLE
    claims[:7, :, 1] = claims[10:20, :, 0] = 1
    windows = [read_window(stored(tmp_path / "a.png", claims), answering(old), CALIBRATION)]
    before = score_cover(windows, answering(old), CALIBRATION)

    def harm_of(rows, cover):
        new = old.copy()
        new[:7], new[10:20], new[rows] = RUBBLE, BUILDING, cover
        return harm(before, score_cover(windows, answering(new), CALIBRATION))

    assert harm_of(np.s_[:0], GROUND) is None
    assert "less of the labelled rubble" in harm_of(np.s_[1:7], BUILDING)
    assert "no label denies" in harm_of(np.s_[24:], BUILDING)
    assert "more false rubble" in harm_of(np.s_[10:20], RUBBLE)
    assert "cloud" in harm(before, replace(before, cloud_unseen=0.5, loss=0))
    assert "no better" in harm(before, before)
    assert "no held-out window" in harm(replace(before, rubble_found=None), before)

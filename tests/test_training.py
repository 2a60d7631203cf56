"""`train` on datasets and class folders, and mapping with the result."""

import json
import shutil
from dataclasses import replace
from itertools import product

import geopandas as gpd
import numpy as np
import pytest
from helpers import (
    ORTHO,
    REFERENCE,
    ROOT,
    TOWN,
    layer,
    refusal,
    run,
    write_image,
)
from PIL import Image

from geodamage.models.folder import load_model, save_model
from geodamage.options import DEFAULT_MODEL
from geodamage.training.augment import Augmentation
from geodamage.training.class_folders import load_image, read_datasets
from geodamage.training.classifier import Images, rates_hold

TINY = (
    '[train]\narch = "ms-slca-vit"\nsettings = { depth = 1, width = 32 }\n[train.fit]\n'
    "learning_rate = 2e-3\nbatch = 8\n"
)


def test_fine_tuning_gives_a_model_that_maps(dataset, map_town, clean, tmp_path, monkeypatch):
    monkeypatch.setattr("geodamage.workflows.training.RANGE_SAMPLES", 2)
    model = tmp_path / "model"
    assert "before training" in run(
        "train", dataset, "--init", DEFAULT_MODEL, "--epochs", 2, "-o", model
    )
    assert not np.array_equal(load_model(model).head.weight, load_model().head.weight)
    assert load_model(model).card.rate_floor
    blocks = layer(map_town(*TOWN, "--model", model))
    assert (blocks.damage == clean.damage).mean() > 0.8
    # The cover map is kept, however few samples the new ranges would have come from.
    assert (blocks.damage_rate - clean.damage_rate).abs().max() < 0.003
    assert blocks.collapses.equals(clean.collapses)

    # Its own labels do not score it, even where the blocks are not those that it learned from.
    samples = gpd.read_file(dataset / "manifest.gpkg", layer="samples").query(
        "labelled_by == 'labels'"
    )
    taught, tested = (samples[(samples.split == "test") == held] for held in (False, True))
    for blocks, name in [(TOWN, "streets"), ([ORTHO], "grid")]:
        folder = map_town(*blocks, "--model", model, "--reference", REFERENCE, name=name)
        reference = layer(folder, "reference")
        assert reference.learned[reference.intersects(taught.buffer(-2).union_all())].all()
    reference = layer(tmp_path / "streets", "reference")
    assert not reference.learned[reference.intersects(tested.buffer(-2).union_all())].any()
    assert "already holds a model" in refusal("train", dataset, "-o", model)


def test_only_labels_that_deny_the_rubble_lift_the_rate_floor(dataset):
    paths = sorted(dataset.glob("*/severe/*.png"))
    assert rates_hold(load_model(), Images(paths, [2] * len(paths), 4))
    assert not rates_hold(load_model(), Images(paths, [0] * len(paths), 4))
    assert rates_hold(load_model(), Images(paths[:3], [0] * 3, 4))


@pytest.mark.slow
def test_any_class_folders_train_but_do_not_map(chips, tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY)
    run("train", chips, "--recipe", tmp_path / "tiny.toml", "--epochs", 6, "-o", tmp_path / "model")
    found, page = (
        json.loads((tmp_path / "model/metrics.json").read_text()),
        (tmp_path / "model/report.html").read_text("utf-8"),
    )
    assert found["confusion"] == [[2, 0], [0, 2]] and len(found["history"]) == 6
    assert found["nll"] < 0.3 and found["brier"] < 0.2
    assert "&lt;b&gt;kırmızı" in page and "Brier" in page and "data:image/png" in page
    assert "its classes are $blue$" in refusal("map", ORTHO, "--model", tmp_path / "model")
    assert str(ROOT).encode() not in load_model(tmp_path / "model").onnx


def test_bad_datasets_are_refused_early(chips, tmp_path):
    assert "no class folders" in refusal("train", tmp_path, "-o", tmp_path / "model")
    assert "no architecture 'cnn'" in refusal(
        "train", chips, "--arch", "cnn", "-o", tmp_path / "model"
    )
    (shutil.copytree(chips, tmp_path / "set") / "$blue$/x.png").write_text("no")
    assert "x.png: not a readable image" in refusal(
        "train", tmp_path / "set", "-o", tmp_path / "model"
    )
    assert not (tmp_path / "model").exists()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_class_folders_as_people_have_them(tmp_path):
    def chip(name, pixels):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        return write_image(path, pixels, photometric="RGB", alpha="YES")

    def refused():
        return refusal("train", tmp_path / "set", "-o", tmp_path / "model")

    infrared = np.full((4, 8, 8), 90, "uint8")
    for split, name in product(["Training", "val", "test_set"], ["Slightly damaged", "SEVERE"]):
        path = chip(f"{split}/{name}/a.tif", infrared)
    (tmp_path / "set/dataset.json").write_text('{"name": "mine"}')
    table, classes = read_datasets([tmp_path / "set"])
    assert classes == ["slight", "severe"] and table.groupby("split").size().tolist() == [2, 2, 2]
    assert load_image(path)[1].getextrema() == (255, 255)
    chip("val/Collapsed/a.tif", infrared)
    assert "class Collapsed has no image to train on" in refused()
    chip("val/SEVERE/b.tif", infrared.astype("uint16"))
    assert "b.tif: has more than 8 bits" in refused()
    for stray in ("holdout/SEVERE/a.tif", "moderate/a.tif"):
        chip(stray, infrared)
        assert f"{stray.split('/')[0]}: lies beside Training" in refused()
        shutil.rmtree(tmp_path / "set" / stray.split("/")[0])
    chip("val/moderate/a.jp2", infrared)
    assert "moderate: holds no PNG" in refused()


@pytest.mark.slow
def test_slight_samples_alone_choose_no_epoch(dataset, tmp_path):
    shutil.copytree(dataset, tmp_path / "set")
    for image in tmp_path.glob("set/validation/*e/*.png"):  # moderate and severe
        image.unlink()
    (tmp_path / "tiny.toml").write_text(TINY)
    options = "--recipe", tmp_path / "tiny.toml", "--epochs", 1
    run("train", tmp_path / "set", *options, "-o", tmp_path / "model")
    (epoch,) = json.loads((tmp_path / "model/metrics.json").read_text())["history"]
    assert "loss" in epoch and "validation_loss" not in epoch


def test_a_dataset_without_its_manifest_is_refused(dataset, tmp_path):
    """Its model would else be scored on the ground that it learned from."""
    shutil.copytree(dataset, tmp_path / "set", ignore=shutil.ignore_patterns("manifest.gpkg"))
    (tmp_path / "tiny.toml").write_text(TINY)
    options = "--recipe", tmp_path / "tiny.toml", "-o", tmp_path / "model"
    assert "manifest.gpkg: is missing" in refusal("train", tmp_path / "set", *options)


def test_the_mask_turns_with_the_picture():
    corner = np.zeros((224, 224), "uint8")
    corner[:60, :120] = 255
    augment = Augmentation(rotation=15, brightness=0, contrast=0, gaussian_noise=0.02)
    for seed in range(8):
        window, mask = augment(
            Image.fromarray(corner).convert("RGB"),
            Image.fromarray(corner),
            np.random.default_rng(seed),
        )
        assert np.abs(np.asarray(window, int)[..., 0] - np.asarray(mask)).max() < 40


def test_a_model_without_a_cover_map_borrows_the_defaults(map_town, clean, tmp_path):
    model = load_model()
    mild = replace(model.head, weight=0 * model.head.weight, bias=np.float32([9, 0, 0, 0]))
    save_model(replace(model, head=mild, card=replace(model.card, cover=None)), tmp_path / "mild")
    blocks = layer(map_town(*TOWN, "--model", tmp_path / "mild"))
    assert blocks.damaged_m2.equals(clean.damaged_m2)
    assert set(blocks.damage[blocks.damage_rate > 0.7]) == {"severe"}


@pytest.mark.slow
def test_test_images_of_one_class_give_no_accuracy(chips, tmp_path):
    for split, names in {"train": ["<b>kırmızı", "$blue$"], "test": ["$blue$"]}.items():
        for name in names:
            shutil.copytree(chips / name, tmp_path / "set" / split / name)
    said = run(
        "train",
        tmp_path / "set",
        "--init",
        ROOT / "tests/model",
        "--epochs",
        1,
        "-o",
        tmp_path / "m",
    )
    page = (tmp_path / "m/report.html").read_text("utf-8")
    for text in (said, page):
        assert "all 14 test images are $blue$" in text and "cannot make a map" in text
        assert "kappa" not in text.lower()

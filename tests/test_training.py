"""`dataset`, `train`, `explain` and the comparison, as a user chains them."""

import json
import shutil
from itertools import combinations, product

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import (
    BUILDINGS,
    ORTHO,
    REFERENCE,
    ROADS,
    ROOT,
    TOWN,
    classes_at,
    layer,
    read_image,
    refusal,
    run,
    verify,
    write_image,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from geodamage.models.folder import load_model
from geodamage.training.class_folders import load_image, read_datasets
from geodamage.training.classifier import Images
from geodamage.training.grounds import read_grounds
from geodamage.training.paper_augment import Augmentation
from geodamage.training.rate_floor import rates_hold
from geodamage.training.recipe import Recipe
from geodamage.training.splitting import split_by_ground
from geodamage.workflows import Request, build_dataset, explaining
from geodamage.workflows.comparing import Comparison
from geodamage.workflows.pipelines import job_of, read_pipeline
from geodamage.workflows.training import Training

TINY = (
    '[train]\narch = "ms-slca-vit"\nsettings = { depth = 1, width = 32 }\n[train.fit]\n'
    "learning_rate = 2e-3\nbatch = 8\n"
)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset") / "set"
    run("dataset", ORTHO, "--labels", REFERENCE, "-o", folder)
    return folder


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("chips"), np.random.default_rng(0)
    for name, colour in {"<b>kırmızı": (200, 30, 30), "$blue$": (30, 30, 200)}.items():
        (folder / name).mkdir()
        for number in range(14):
            Image.fromarray((colour + rng.integers(0, 40, (60, 80, 3))).astype("uint8")).save(
                folder / name / f"{number}.JPG"
            )
    return folder


def test_samples_inherit_their_blocks_class_and_carry_its_mask(dataset):
    samples, (pixels, place) = (
        gpd.read_file(dataset / "manifest.gpkg", layer="samples"),
        read_image(),
    )
    assert sorted(samples.file) == sorted(
        path.relative_to(dataset).as_posix() for path in dataset.glob("*/*/*.png")
    )
    assert set(samples["class"]) == {"slight", "moderate", "severe", "background"}
    graded = samples[samples["class"] != "background"]
    assert graded["class"].tolist() == classes_at(gpd.read_file(REFERENCE), graded).tolist()
    assert set(samples.labelled_by[samples["class"] == "background"]) == {"model"}
    for sample in graded[
        graded.west.between(500_080, 500_600) & graded.north.between(3_899_750, 3_900_064)
    ].itertuples():
        image = np.asarray(Image.open(dataset / sample.file))
        column, row = map(round, ~place["transform"] * (sample.west, sample.north))
        source = np.moveaxis(pixels[:, row : row + 224, column : column + 224], 0, -1)
        ground = (source != 242).any(-1)  # the drawn cloud's core is flat, and reads as a gap
        assert np.array_equal(image[..., :3][ground], source[ground])
        assert (image[..., 3] > 0).sum() / 4 == pytest.approx(sample.geometry.area, rel=0.02)
    assert Image.open(dataset / "contact_sheet.jpg").width > 1000


def test_no_pixel_and_no_block_is_in_two_splits(dataset):
    windows = gpd.read_file(dataset / "manifest.gpkg", layer="windows")
    ground = windows.dissolve("split").geometry
    assert len(ground) == 3 and all((a & b).area == 0 for a, b in combinations(ground, 2))
    assert windows.groupby("block_id").split.nunique().max() == 1


@given(st.integers(0, 2**32 - 1), st.sampled_from([28, 56, 100, 112]))
def test_splits_never_overlap(seed, step):
    rng = np.random.default_rng(seed)
    west, north = rng.integers(0, 900 // step, (2, 60)) * float(step)
    samples = pd.DataFrame(
        {"west": west, "north": north, "block_id": range(60), "class": rng.choice(list("abc"), 60)}
    )
    split, boxes = split_by_ground(samples, seed), shapely.box(west, north - 112, west + 112, north)
    ground = [shapely.union_all(boxes[split == name]) for name in ("train", "validation", "test")]
    assert ground[0].area > 0 and all((a & b).area == 0 for a, b in combinations(ground, 2))


def test_a_few_damaged_blocks_reach_every_split():
    whole = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        # Twenty blocks, six of them severe, each seen by four windows.
        corners = rng.integers(0, 20, (20, 1, 2)) + list(product((0, 1), repeat=2))
        samples = pd.DataFrame(56.0 * corners.reshape(-1, 2), columns=["west", "north"])
        samples = samples.assign(block_id=samples.index // 4)
        samples["class"] = np.where(samples.block_id < 6, "severe", "slight")
        whole.append(samples.groupby([split_by_ground(samples, seed), "class"]).ngroups == 6)
    assert all(whole)


def test_other_labels_and_balancing(scheduler, folder, clean, tmp_path):
    def build(name, labels, **options):
        return build_dataset(
            Request([ORTHO], ROADS, output=tmp_path / name, stride=160, scheduler=scheduler),
            labels,
            **options,
        )

    points = gpd.read_file(BUILDINGS).to_crs(32634)
    samples = build("points", points.set_geometry(points.centroid), balance=True)
    assert samples[samples.split == "train"]["class"].value_counts().nunique() == 1
    verify(folder, dict.fromkeys(clean.index[clean.damage.isin(["slight", "severe"])], "moderate"))
    assert set(build("verified", folder / "damage.gpkg")["class"]) == {"moderate", "background"}
    assert "no severe sample" in refusal(
        "train", tmp_path / "verified", "--init", "cct", "-o", tmp_path / "model"
    )
    assert "not empty" in refusal(
        "dataset", ORTHO, "--labels", REFERENCE, "-o", tmp_path / "points"
    )


def test_a_truncated_image_gives_samples_of_the_rest(dataset, tmp_path):
    image, whole = tmp_path / "ortho.tif", ORTHO.read_bytes()
    image.write_bytes(whole[: len(whole) * 3 // 4])
    run("dataset", image, "--labels", REFERENCE, "-o", tmp_path / "set")
    files = gpd.read_file(tmp_path / "set/manifest.gpkg", layer="samples").file
    assert len(files) == len(list(tmp_path.glob("set/*/*/*.png")))
    assert 20 < len(files) < len(list(dataset.glob("*/*/*.png")))
    image.write_bytes(whole[: len(whole) // 4])
    assert "cannot be read" in refusal("explain", image, "-o", tmp_path / "a.png")


def test_fine_tuning_gives_a_model_that_maps(dataset, map_town, clean, tmp_path, monkeypatch):
    monkeypatch.setattr("geodamage.workflows.training.RANGE_SAMPLES", 2)
    model = tmp_path / "model"
    assert "before training" in run("train", dataset, "--init", "cct", "--epochs", 2, "-o", model)
    assert not np.array_equal(load_model(model).head.weight, load_model().head.weight)
    assert load_model(model).card.rate_floor
    blocks = layer(map_town(*TOWN, "--model", model))
    assert (blocks.damage == clean.damage).mean() > 0.8
    # The cover map is kept, however few samples the new ranges would have come from.
    assert (blocks.damage_rate - clean.damage_rate).abs().max() < 0.003
    assert blocks.collapses.equals(clean.collapses)
    assert "already holds a model" in refusal("train", dataset, "-o", model)


def test_only_labels_that_deny_the_rubble_lift_the_rate_floor(dataset):
    paths = sorted(dataset.glob("*/severe/*.png"))
    assert rates_hold(load_model(), Images(paths, [2] * len(paths), 4))
    assert not rates_hold(load_model(), Images(paths, [0] * len(paths), 4))
    assert rates_hold(load_model(), Images(paths[:3], [0] * 3, 4))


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


def test_slight_samples_alone_choose_no_epoch(dataset, tmp_path):
    shutil.copytree(dataset, tmp_path / "set")
    for image in tmp_path.glob("set/validation/*e/*.png"):  # moderate and severe
        image.unlink()
    (tmp_path / "tiny.toml").write_text(TINY)
    options = "--recipe", tmp_path / "tiny.toml", "--epochs", 1
    run("train", tmp_path / "set", *options, "-o", tmp_path / "model")
    (epoch,) = json.loads((tmp_path / "model/metrics.json").read_text())["history"]
    assert "loss" in epoch and "validation_loss" not in epoch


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


def test_the_bundled_vit_borrows_rates_but_tells_rubble_by_itself(map_town, clean):
    folder = map_town(*TOWN, "--model", "ms-slca-vit")
    blocks, votes = layer(folder), ["votes_slight", "votes_moderate", "votes_severe"]
    for grade in ("slight", "severe"):
        said_slight = blocks[votes][clean.damage == grade].idxmax(axis=1) == "votes_slight"
        assert (said_slight == (grade == "slight")).mean() > 0.8
    assert blocks.damaged_m2.equals(clean.damaged_m2)
    assert not blocks.confidence.equals(clean.confidence)


@pytest.mark.parametrize(("model", "rows"), [("cct", 1), ("ms-slca-vit", 2)])
def test_explanations(sample, clean, chips, tmp_path, model, rows):
    block = clean.damaged_m2.idxmax()
    for name, subject in {
        "block": [sample, "--block", block],
        "image": [next(chips.glob("*/1.JPG"))],
        "dataset": [chips],
    }.items():
        run("explain", *subject, "--model", model, "-o", tmp_path / f"{name}.png")
    assert (
        Image.open(tmp_path / "block.png").height // 440 == rows
    )  # attention maps and scale weights
    assert Image.open(tmp_path / "dataset.png").width // 715 == rows
    assert np.asarray(Image.open(tmp_path / "image.png")).std() > 10
    assert f"such as {block}" in refusal("explain", sample / "damage.gpkg")


def test_explain_gives_no_verdict_on_what_it_cannot_see(sample, clean, tmp_path, monkeypatch):
    titles = []
    monkeypatch.setattr(explaining, "heat_maps", lambda title, *_: titles.append(title) or b"")
    run("explain", ORTHO, "-o", tmp_path / "a.png")
    assert titles[0].startswith("The middle 112 m") and "background" not in titles[0]
    assert "that was seen" in refusal("explain", sample, "--block", clean.seen_share.idxmin())
    pixels, place = read_image()
    pixels[:, 200:-200, 400:-400] = 0
    image = write_image(tmp_path / "a.tif", np.r_[pixels, pixels], **place)
    assert "shows no ground" in refusal("explain", image, "--bands", "3,2,1")


def test_grad_cam_points_at_the_rubble():
    from geodamage.models.networks.loading import load_network
    from geodamage.training.explanation import gradient_maps
    from geodamage.training.sample import Sample

    pixels, model = np.moveaxis(read_image()[0], 0, -1), load_model()
    window = np.hstack([pixels[420:644, 385:497], pixels[330:554, 990:1102]])  # rubble, then roofs
    cam = gradient_maps(
        load_network(model), Sample(window, np.ones((1, 28, 28), "float32"), None), 2
    )["Grad-CAM"]
    assert cam[:, :7].sum() > 2 * cam[:, 7:].sum()


def test_a_comparison_prints_its_table(chips, tmp_path):
    (tmp_path / "compare.toml").write_text(
        f"[compare]\ndatasets = ['{chips}']\noutput = 'rows'\nfit = "
        f"{{ epochs = 1, epoch_windows = 96, batch = 8, learning_rate = 2e-3 }}\n"
        "[[compare.model]]\nname = 'small'\narch = 'ms-slca-vit'\nsettings = "
        "{ depth = 1, width = 32 }\n"
        "[[compare.model]]\nname = 'untrained'\narch = 'cct'\ntrain = false\n"
    )
    rows = [line.split() for line in run("run", tmp_path / "compare.toml").splitlines()]
    assert rows[2][:3] == ["small", "1.00", "1.00"]
    assert rows[3][:6] == ["untrained", *["n/a"] * 4, "3.4"]


def test_shipped_pipelines_are_valid_and_keep_off_the_benchmark():
    schemas = {"recipe": Recipe, "compare": Comparison, "train": Training}
    for path in set(ROOT.glob("pipelines/*.toml")) - {
        ROOT / "pipelines/grounds.toml",
        ROOT / "pipelines/paper.toml",
    }:
        kind, content = read_pipeline(path)
        job = job_of(schemas[kind], kind, content, path)
        if kind == "recipe":
            grounds = read_grounds(job.grounds)
            assert set(job.leave_out) < {ground.name for ground in grounds}
            assert not any("kahramanmaras" in ground.images + ground.labels for ground in grounds)


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """A small MS-SLCA-ViT from a recipe. Its teacher sees colours, as DINOv2 is a download."""
    tmp_path, monkeypatch = tmp_path_factory.mktemp("recipe"), pytest.MonkeyPatch()

    def describe(window):
        cells = window.reshape(28, 8, 28, 8, 3).transpose(0, 2, 1, 3, 4).reshape(28, 28, 192) / 255
        return np.dstack([np.sort(cells), np.abs(np.diff(cells, prepend=0))]).astype("float16")

    monkeypatch.setattr("geodamage.training.teacher_features.describe", describe)
    monkeypatch.setattr("geodamage.training.teacher.STEPS", 50)
    monkeypatch.setattr("geodamage.training.recipe.RANGE_SAMPLES", 2)
    ground = (
        f"[[ground]]\nimages = '{ORTHO}'\nlabels = '{BUILDINGS}'\nsurvey = 'buildings'\ncloudy = "
        "true\n"
    )
    (tmp_path / "grounds.toml").write_text(
        f"{ground}name = 'west'\nlongitudes = [0, 21.003]\n{ground}name = 'east'\nlongitudes = "
        "[21.003, 90]\n"
    )
    (tmp_path / "recipe.toml").write_text(
        "[recipe]\nname = 'toy'\narchitecture = 'ms-slca-vit'\nsettings = "
        "{ depth = 1, width = 32 }\n"
        "grounds = 'grounds.toml'\nleave_out = ['east']\nteacher_cache = 'cache'\noutput = 'toy'\n"
        "credit = 'drawn'\nterms = 'free'\nfit = { epochs = 1, epoch_windows = 32, batch = 8 }\n"
    )
    run("run", tmp_path / "recipe.toml")
    monkeypatch.undo()
    return tmp_path / "toy"


def test_a_recipe_runs_from_labelled_ground_to_a_calibrated_model(vit):
    card = load_model(vit).card
    assert card.training["grounds"] == ["west"] and card.confidence != (1.0, 0.0)
    assert card.accuracy["left_out"]["east"]["blocks"] > 15

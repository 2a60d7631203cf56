"""Pipeline files that train: the comparison, and the recipes of the bundled models."""

import numpy as np
import pytest
from helpers import (
    BUILDINGS,
    ORTHO,
    ROOT,
    TOWN,
    layer,
    refusal,
    run,
)
from PIL import Image

from geodamage.classes import BUILDING
from geodamage.grid import cell_means
from geodamage.models.folder import load_model
from geodamage.models.networks import load_network
from geodamage.options import DEFAULT_MODEL
from geodamage.toml_file import job_of, read_pipeline
from geodamage.training.job import Training
from pipelines.remake.comparing import Comparison
from pipelines.remake.cuts import interest
from pipelines.remake.recipe import Recipe
from pipelines.remake.teacher import TaughtScene
from pipelines.remake.training_areas import TrainingArea, read_scenes, read_training_areas
from pipelines.remake.windows import with_mistakes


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


def test_shipped_pipelines_are_valid_and_keep_off_the_validation_towns():
    schemas = {"recipe": Recipe, "compare": Comparison, "train": Training}
    for path in set(ROOT.glob("pipelines/*.toml")) - {
        ROOT / "pipelines/grounds.toml",
        ROOT / "pipelines/paper.toml",
    }:
        kind, content = read_pipeline(path)
        job = job_of(schemas[kind], kind, content, path)
        if kind == "recipe":
            grounds = read_training_areas(job.grounds)
            assert set(job.leave_out) < {ground.name for ground in grounds}
            files = " ".join(ground.images + ground.labels for ground in grounds)
            assert not any(town in files for town in ("kahramanmaras", "amatrice", "san_felipe"))


@pytest.fixture(scope="module")
def run_recipe(tmp_path_factory):
    """Run a short recipe on the sample town. Its teacher sees colours, as DINOv2 is a download."""
    folder = tmp_path_factory.mktemp("recipe")

    def describe(window):
        cells = window.reshape(28, 8, 28, 8, 3).transpose(0, 2, 1, 3, 4).reshape(28, 28, 192) / 255
        return np.dstack([np.sort(cells), np.abs(np.diff(cells, prepend=0))]).astype("float16")

    ground = (
        f"[[ground]]\nimages = '{ORTHO}'\nlabels = '{BUILDINGS}'\nsurvey = 'buildings'\ncloudy = "
        "true\n"
    )
    (folder / "grounds.toml").write_text(
        f"{ground}name = 'west'\nlongitudes = [0, 21.003]\n"
        f"{ground}name = 'east'\nlongitudes = [21.003, 90]\n"
        f"{ground}name = 'check'\nvalidation = true\n"
    )

    def run_named(name, keys, command=run):
        (folder / "recipe.toml").write_text(
            f"[recipe]\nname = '{name}'\noutput = '{name}'\n{keys}\ngrounds = 'grounds.toml'\n"
            "teacher_cache = 'cache'\ncredit = 'drawn'\nterms = 'free'\n"
            "fit = { epochs = 1, epoch_windows = 16, batch = 8, learning_rate = 1e-5 }\n"
        )
        return command("run", folder / "recipe.toml"), folder / name

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipelines.remake.teacher.describe", describe)
        patch.setattr("pipelines.remake.teacher.STEPS", 50)
        patch.setattr("pipelines.remake.recipe.RANGE_SAMPLES", 8)
        yield run_named


@pytest.mark.slow
def test_a_recipe_runs_from_labelled_ground_to_a_model(run_recipe):
    small = "architecture = 'ms-slca-vit'\nsettings = { depth = 1, width = 32 }\n"
    _, folder = run_recipe("toy", f"{small}init = '{DEFAULT_MODEL}'\nleave_out = ['east']")
    card = load_model(folder).card
    assert card.training["grounds"] == ["west"] and card.settings["cover"] and card.cover
    said, _ = run_recipe("leak", small + "init = 'toy'\nleave_out = ['west']", refusal)
    assert "has learned from west" in said


def test_a_recipe_of_format_1_goes_on_from_a_model(run_recipe, map_town, clean):
    keys = "architecture = 'cct'\nsettings = { cell_features = 4 }\ninit = 'cct'\n"
    said, folder = run_recipe("next", keys + "folds = ['toy']\ncover = { likely_from = 0.45 }")
    assert "`folds` is not used" in said and "`cover` is not used" in said
    assert (layer(map_town(*TOWN, "--model", folder)).damage == clean.damage).mean() > 0.8


def test_chips_become_a_town_with_each_house_under_its_point(tmp_path):
    for name, grey in {"intact": 200, "collapsed": 60}.items():
        (tmp_path / name).mkdir()
        for number in range(32):
            Image.new("RGB", (88, 88), (grey,) * 3).save(tmp_path / name / f"{number}.png")
    (scene,) = read_scenes(TrainingArea("chips", f"{tmp_path}/*/*.png", "chips"))
    light = cell_means(scene.rgb[..., 0])
    assert light[scene.destroyed > 0].max() < 50 < 200 < light[scene.standing > 0].min()
    assert scene.destroyed.sum() == pytest.approx(scene.standing.sum())


def test_what_the_network_takes_for_rubble_on_intact_ground_is_drawn_more_often():
    def taught(survey):
        (scene,) = read_scenes(TrainingArea("town", str(ORTHO), survey))
        cover = np.zeros((*scene.usable.shape, 4), np.float32)
        cover[..., BUILDING] = scene.usable
        return TaughtScene(scene.ground, scene.rgb, cover, cover.astype(np.float16))

    # The sample's ruins stand in for mistakes, as its ground is said to be intact.
    network, intact = load_network(load_model()).eval(), taught("intact")
    mined = with_mistakes(intact, network, rng := np.random.default_rng(0))
    wrong = mined.mistaken > 0.5
    before, after = (interest(one)[wrong].sum() / interest(one).sum() for one in (intact, mined))
    assert wrong.any() and after > 3 * before
    assert with_mistakes(taught("outlines"), network, rng).mistaken == 0

"""Pipeline files that train: the comparison, and the recipes of the bundled models."""

import numpy as np
import pytest
from helpers import (
    BUILDINGS,
    ORTHO,
    ROOT,
    run,
)

from geodamage.models.folder import load_model
from geodamage.training.data.grounds import read_grounds
from geodamage.training.recipe import Recipe
from geodamage.workflows.comparing import Comparison
from geodamage.workflows.pipelines import job_of, read_pipeline
from geodamage.workflows.training import Training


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

    monkeypatch.setattr("geodamage.training.teacher.features.describe", describe)
    monkeypatch.setattr("geodamage.training.teacher.completion.STEPS", 50)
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

"""Remake the small model that the workflow tests map with, in a few minutes.

    python tests/model/recipe/make.py

It needs runs/drawn and runs/0.2.0, as in pipelines/README.md. The tests depend on it, so do
this only if the format of a model changes.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from geodamage.models.card import Calibration
from geodamage.models.folder import save_model
from geodamage.models.networks import load_network
from geodamage.training.export import export
from geodamage.training.samples import Sample
from pipelines.remake.recipe import Recipe, run_recipe

HERE = Path(__file__).parent
RUNS = HERE.parents[2] / "runs"
SHARPENING = 2  # of its logits. So short a run leaves a hint of cloud over all the ground

recipe = Recipe(
    name="test model",
    architecture="ms-slca-vit",
    settings={"depth": 1, "width": 32, "patches": [16], "cell_features": 8},
    init=str(RUNS / "0.2.0/cct"),
    grounds=str(HERE / "grounds.toml"),
    teacher_cache=str(RUNS / "teacher"),
    output=str(RUNS / "test-model"),
    credit="One drawn town; Copernicus EMS imagery, © European Union; the default model of 0.2.0.",
    terms="For tests, and non-commercial use.",
    fit={
        "epochs": 1,
        "epoch_windows": 6400,
        "learning_rate": 3e-3,
        "averaging": 0.97,
        "frozen": ["stem"],
    },
)


def main():
    model = run_recipe(recipe, lambda done, total: None)
    network = load_network(model)
    with torch.no_grad():
        for weights in network.decoder.draw[-1].parameters():
            weights *= SHARPENING

    town = np.asarray(Image.open(RUNS / "drawn/ortho.tif").convert("RGB"))
    windows = [
        town[top : top + 224, left : left + 224] for top in (0, 336, 672) for left in (0, 560)
    ]
    samples = [Sample(window.copy(), np.ones((1, 28, 28), "float32"), None) for window in windows]
    cover = Calibration(rubble_from=0.3, built_weight=0, site_slope=1, site_bias=-1, class_slope=2)
    save_model(export(network, replace(model.card, cover=cover), samples), HERE.parent)


if __name__ == "__main__":
    main()

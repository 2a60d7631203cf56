"""A GPU that cannot be used is named, and the processor does its work."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TOWN, invoke, layer, run

from geodamage.errors import GpuError
from geodamage.models import runtime
from geodamage.models.folder import load_model
from geodamage.training.fit import best_device

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


def test_a_map_without_the_gpu_that_was_asked_for(scheduler, tmp_path, clean):
    folder = tmp_path / "out"
    said = run("map", *TOWN, "--device", "cuda", "--scheduler", scheduler, "-o", folder)
    assert said.count("--device cuda: ") == said.count("The processor does the work.") == 1
    pd.testing.assert_series_equal(layer(folder).damage_rate, clean.damage_rate)


def test_a_gpu_that_fails_only_once_it_is_given_windows(monkeypatch):
    monkeypatch.setattr(
        runtime, "working_gpu", lambda number: "meta"
    )  # it takes weights, gives nothing
    encode = runtime.gpu_encoder(load_model(), 0)
    with pytest.raises(GpuError, match="torch says"):
        encode([np.zeros((224, 224, 3), "uint8")], [np.ones((1, 28, 28), "float32")])


def test_training_does_without_a_gpu_that_only_counts_as_available(monkeypatch, tmp_path):
    assert "--device cuda: " in invoke("train", tmp_path, "--device", "cuda", "-o", tmp_path).stdout
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert best_device().type == "cpu"

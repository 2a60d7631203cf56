"""Datasets and pipeline files that 0.1.0 and 0.2.0 wrote or shipped still open.

In `formats/datasets-and-pipelines.zip`, all but three samples of each dataset were deleted.
"""

import zipfile

import pytest
from helpers import ROOT

from geodamage.models.folder import load_model
from geodamage.toml_file import job_of, read_pipeline
from geodamage.training.class_folders import read_datasets
from geodamage.training.job import Training
from geodamage.training.manifest import SAMPLES, with_taught_ground
from geodamage.workflows.batch import read_batch
from pipelines.remake.comparing import Comparison
from pipelines.remake.recipe import Recipe


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request, tmp_path):
    with zipfile.ZipFile(ROOT / "tests/formats/datasets-and-pipelines.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path / request.param


def test_a_dataset_gives_its_samples_and_the_ground_that_they_teach(release):
    table, classes = read_datasets([release / "dataset"])
    assert sorted(table.split) == ["test", "train", "train"] and set(classes) == {
        "slight",
        "severe",
    }
    card = with_taught_ground(load_model().card, [release / "dataset"], SAMPLES)
    assert len(card.learned_blocks) == 2 and card.learned_ground


def test_every_pipeline_file_is_read(release):
    schemas = {"train": Training, "recipe": Recipe, "compare": Comparison}
    kinds = set()
    for path in (release / "pipelines").iterdir():
        kind, content = read_pipeline(path)
        assert (
            read_batch(content, path)
            if kind == "map"
            else job_of(schemas[kind], kind, content, path)
        )
        kinds.add(kind)
    assert kinds == {"map", *schemas}

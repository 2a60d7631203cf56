"""The bundled weights, end to end. Their quality is measured by pipelines/model_report.py."""

import geopandas as gpd
import numpy as np
import pytest
from helpers import REFERENCE, TOWN, classes_at, layer, read_image

from geodamage.models.folder import load_model
from geodamage.models.runtime import onnx_encoder
from geodamage.training.augment import enlarge

BUNDLED = ["cct", "ms-slca-vit"]


@pytest.mark.parametrize("name", BUNDLED)
def test_it_draws_its_own_cover_map_and_no_ruin_or_cloud_as_safe(map_town, clean, name):
    assert load_model(name).card.cover
    blocks, reference = layer(map_town(*TOWN, "--model", name)), gpd.read_file(REFERENCE)
    said = classes_at(blocks, reference)
    assert set(said[reference.damage == "severe"]) == {"severe"}
    assert (said[reference.damage == "slight"] == "slight").mean() > 0.8
    assert set(blocks.damage[clean.seen_share < 0.1]) == {"not_assessed"}


@pytest.mark.parametrize("name", BUNDLED)
def test_it_never_trained_on_the_towns_that_calibrate_it(name):
    training = load_model(name).card.training
    towns = {"amatrice", "kahramanmaras", "san_felipe"}
    assert towns <= set(training["calibrated_on"]) and not towns & set(training["grounds"])


def test_the_early_exit_tells_a_town_from_a_field():
    town = np.moveaxis(read_image()[0], 0, -1)[330:554, :224]
    grass = enlarge(np.random.default_rng(0).normal(0, 8, (100, 100)))[..., None] + [80, 120, 60]
    windows = [np.ascontiguousarray(one, "uint8") for one in (town, grass)]
    answers = onnx_encoder(load_model("cct"), 1)(windows, [np.ones((1, 28, 28), "float32")] * 2)
    assert answers[0].built > 0.5 > answers[1].built


def test_a_forest_has_no_ruins(real_data, map_town):
    folder = map_town(real_data / "training/wild/forest.tif", "--model", "cct")
    assert not layer(folder).damage.isin(["moderate", "severe"]).any()
    assert "likely" not in set(layer(folder, "collapses").certainty)


def test_a_clouds_shadow_is_unseen_and_each_building_in_it_says_so(real_data, map_town):
    town = real_data / "towns/amatrice"
    folder = map_town(town / "hazy.tif", "--footprints", town / "footprints.gpkg", "--model", "cct")
    buildings, shadow = (
        layer(folder, "buildings"),
        layer(folder, "unseen").query("cause == 'shadow'"),
    )
    hidden = buildings[buildings.within(shadow.union_all())]
    assert len(hidden) >= 10 and set(hidden.state) == {"not_assessed"}
    assert buildings.reason.notna().equals(buildings.state == "not_assessed")

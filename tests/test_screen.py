"""The screen spares the default model the empty ground, and changes nothing that matters."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import onnx
import pandas as pd
import pytest
import rasterio
import shapely
from helpers import BUILDINGS, about, layer, read_image, run, write_image
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from painted import by_colour, laid_out, seeds, squares
from rasterio.features import geometry_mask
from scipy import ndimage

from geodamage.imagery.reader import Pixels
from geodamage.inference.encoding import NO_TILE, encode_chunk
from geodamage.inference.windows import cells_of, chunks, own_cells
from geodamage.models.folder import load_model, save_model
from geodamage.training.augment import enlarge

WEST, NORTH = 558 * 896, 4464 * 896
GRID = {"crs": "EPSG:32634", "transform": rasterio.Affine(0.5, 0, WEST, 0, -0.5, NORTH)}
SIDE = 6  # windows
HOUSE, RUIN, CLOUD, SHADOW, BARE = (1, 1), (1, 4), (4, 1), (4, 4), (2, 2)  # rows and columns


def window(place):
    row, column = place
    west, north = WEST + 112 * column, NORTH - 112 * row
    return shapely.box(west, north - 112, west + 112, north)


def lay_alone(pixels, place, damage):
    """Cut one building of middling size out of the sample town."""
    town, profile = read_image()
    buildings = gpd.read_file(BUILDINGS).to_crs(profile["crs"])
    alike = buildings[buildings.damage == damage]
    outline = alike.geometry.iloc[alike.area.argsort().iloc[len(alike) // 2]].buffer(1)
    rows, columns = np.nonzero(~geometry_mask([outline], town.shape[1:], profile["transform"]))
    top, left = np.multiply(place, 224) + 100
    pixels[:, rows - rows.min() + top, columns - columns.min() + left] = town[:, rows, columns]


def grass(seed):
    rng = np.random.default_rng(seed)
    size = SIDE * 224
    rough = sum(enlarge(rng.normal(0, 11, (size // n, size // n)), size) for n in (2, 5, 14))
    return (rough + np.reshape([100, 140, 80], (3, 1, 1))).clip(1, 255)


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    """Rough grass with one house, one ruin, a cloud and its shadow."""
    pixels = grass(seed=0)
    lay_alone(pixels, HOUSE, "no-damage")
    lay_alone(pixels, RUIN, "destroyed")
    for place, tone in (CLOUD, 245), (SHADOW, 8):
        distances = np.hypot(
            *np.indices(pixels[0].shape) - 224 * np.reshape(place, (2, 1, 1)) - 112
        )
        pixels += ndimage.uniform_filter(0.97 * (distances < 85), 15) * (tone - pixels)
    return write_image(tmp_path_factory.mktemp("fields") / "a.tif", pixels.astype("uint8"), **GRID)


@pytest.fixture(scope="module")
def screened(fields, scheduler):
    output = fields.with_name("screened")
    run("map", fields, "--model", "cct", "--scheduler", scheduler, "-o", output)
    return output


def test_it_keeps_a_lone_house_a_lone_ruin_cloud_and_shadow(fields, screened, map_town, tmp_path):
    model = load_model("cct")
    graph = onnx.load_from_string(model.onnx)
    graph.doc_string = "As after training, this is another encoder"
    save_model(replace(model, onnx=graph.SerializeToString()), tmp_path / "trained")
    whole = map_town(fields, "--model", tmp_path / "trained")
    assert about(screened)["encoded_windows"] < SIDE**2 / 2
    assert about(whole)["encoded_windows"] == SIDE**2 and about(screened)["reused_chunks"] == 0

    blocks = layer(screened)
    built = blocks[blocks.damage.isin(["slight", "moderate", "severe"])]
    assert built.intersects(window(HOUSE).centroid).any()
    assert layer(screened, "collapses").within(window(RUIN)).any()
    hidden, all_hidden = (layer(folder, "unseen").union_all() for folder in (screened, whole))
    for veiled in window(CLOUD), window(SHADOW):
        assert hidden.contains(veiled.centroid) and (hidden & veiled).equals(all_hidden & veiled)
    assert blocks.damage.equals(layer(whole).damage)
    assert blocks.confidence[blocks.damage == "no_buildings"].median() > 0.9


def test_a_footprint_or_road_is_never_skipped_whatever_was_stored(
    fields, screened, map_town, tmp_path
):
    def encoded(folder):
        return about(folder)["encoded_windows"]

    middle = window(BARE).centroid
    gpd.GeoSeries([middle.buffer(6)], crs=GRID["crs"]).to_file(tmp_path / "footprint.gpkg")
    lane = shapely.LineString([(middle.x - 20, middle.y), (middle.x + 20, middle.y)])
    gpd.GeoSeries([lane], crs=GRID["crs"]).to_file(tmp_path / "road.gpkg")
    plain = fields, "--model", "cct", "--forget", "all"
    footprint = "--footprints", tmp_path / "footprint.gpkg"

    assert encoded(map_town(*plain, *footprint)) == SIDE**2  # it could be moved onto any of them
    assert (
        encoded(map_town(*plain, *footprint, "--footprint-shift", "0,0")) == encoded(screened) + 1
    )
    pd.testing.assert_frame_equal(layer(map_town(*plain), "tiles"), layer(screened, "tiles"))
    with_road = map_town(*plain, "--roads", tmp_path / "road.gpkg", name="road")
    assert encoded(with_road) == encoded(screened) + 1


def test_a_roof_in_the_earlier_image_is_never_skipped(fields, screened, map_town, tmp_path):
    pixels = grass(seed=1).astype("uint8")
    lay_alone(pixels, BARE, "no-damage")
    before = write_image(tmp_path / "before.tif", pixels, **GRID)
    folder = map_town(fields, "--model", "cct", "--before", before)
    assert about(folder)["encoded_windows"] == SIDE**2 + about(screened)["encoded_windows"] + 1


@given(seeds, st.sampled_from([112, 200, 224]))
@settings(max_examples=6, phases=[Phase.generate])
def test_a_skipped_window_takes_nothing_from_one_that_overlaps_it(seed, stride):
    rng = np.random.default_rng(seed)
    chunk = next(chunks(laid_out(squares(56)), stride))
    size = len(own_cells(stride))
    rgb = rng.integers(1, 80, (size, size, 3), "uint8").repeat(8, 0).repeat(8, 1)
    valid = np.ones(rgb.shape[:2], bool)
    pixels = Pixels(rgb, valid, ~valid, ~valid)
    (bare,) = by_colour([0 * rgb[:224, :224]], [NO_TILE])
    skipped = {start: bare for start in chunk.starts if rng.random() < 0.6}
    whole, _ = encode_chunk(chunk, pixels, by_colour)
    view, _ = encode_chunk(chunk, pixels, by_colour, skipped=skipped)
    shown = np.zeros((size, size), bool)
    for start in set(chunk.starts) - set(skipped):
        shown[cells_of(start)] = True
    roofs = view.cover.probabilities[1]
    assert np.allclose(roofs, whole.cover.probabilities[1] * shown, atol=1e-3)
    assert np.array_equal(view.cover.encoded, whole.cover.encoded)
    assert view.tiles.vectors.shape == whole.tiles.vectors.shape

"""The cover raster: `cover.tif` for users, and what the store spares a later run."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from helpers import DISTRICTS, ORTHO, ROADS, about, layer
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from painted import by_colour, laid_out, seeds, squares
from rasterio.features import geometry_mask

from geodamage.imagery.reader import Pixels
from geodamage.inference.encoding import encode_chunk
from geodamage.inference.windows import chunks, own_cells


def test_cover_tif_agrees_with_the_map(sample, clean):
    with rasterio.open(sample / "cover.tif") as raster:
        assert raster.descriptions == ("building", "rubble", "unseen") and raster.crs == clean.crs
        building, rubble, unseen = raster.read(masked=True) * raster.scales[0]

        def under(shapes):
            return geometry_mask(shapes, raster.shape, raster.transform, invert=True)

        sites, hidden = (under(layer(sample, name).geometry) for name in ("collapses", "unseen"))
        town = under(clean.geometry)
    assert not building.mask[town].any() and (building + rubble + unseen).max() <= 1.02
    assert rubble[sites].mean() > 0.5 > rubble[town & ~sites].mean() * 10
    assert unseen[hidden].mean() > 0.9 and unseen[town & ~hidden].mean() < 0.02
    assert (building + rubble)[town].sum() * 16 == pytest.approx(clean.building_m2.sum(), rel=0.1)


def test_a_changed_road_costs_only_its_windows_and_gives_a_fresh_runs_map(
    map_town, folder, tmp_path
):
    def scene_rasters():
        return {path.name for path in folder.glob("geodamage_work/cover/*/*.tif")}

    every_window, rasters = about(folder)["encoded_windows"], scene_rasters()
    gpd.read_file(ROADS).drop(3).to_file(tmp_path / "fewer.gpkg")
    options = ORTHO, "--roads", tmp_path / "fewer.gpkg", "--admin", DISTRICTS
    map_town(*options)
    assert 0 < about(folder)["encoded_windows"] <= every_window / 2 and scene_rasters() == rasters
    fresh = map_town(*options, name="fresh")
    pd.testing.assert_frame_equal(layer(folder, "tiles"), layer(fresh, "tiles"))


@given(seeds, st.sampled_from([112, 200, 224]))
@settings(max_examples=6, phases=[Phase.generate])
def test_a_view_is_the_same_whatever_was_known_before(seed, stride):
    rng = np.random.default_rng(seed)
    chunk = next(chunks(laid_out(squares(56)), stride))
    size = len(own_cells(stride)) * 8
    rgb = rng.integers(0, 80, (size // 8, size // 8, 3), "uint8").repeat(8, 0).repeat(8, 1)
    valid = np.ones((size, size), bool)
    pixels = Pixels(rgb, valid, ~valid, ~valid)
    first, second = (
        replace(chunk, area=shapely.Point(chunk.bounds[2] - x, chunk.bounds[1] + y).buffer(120))
        for x, y in rng.uniform(0, 250, (2, 2))
    )
    _, known = encode_chunk(first, pixels, by_colour)
    resumed, fresh = (encode_chunk(second, pixels, by_colour, *more)[0] for more in ([known], []))
    assert np.array_equal(resumed.cover.bands, fresh.cover.bands) and fresh.cover.encoded.any()

"""Each building counts once, however often and in whatever company it was drawn."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import BUILDINGS, ORTHO, about, layer, refusal, run
from hypothesis import given
from hypothesis import strategies as st
from shapely import box

from geodamage.vectors.areas import distinct_outlines, read_footprints
from geodamage.vectors.region import Region

buildings = gpd.read_file(BUILDINGS).to_crs(32634)
REGION = Region("EPSG:32634", box(*buildings.total_bounds))
TERRACE = [box(x, 0, x + 8, 12) for x in range(0, 32, 8)]


def kept(*outlines):
    return distinct_outlines(np.array(outlines)).tolist()


def test_a_dissolved_copy_adds_no_building(map_town, tmp_path):
    pd.concat([buildings, buildings.dissolve()]).to_file(tmp_path / "twice.gpkg")
    folder = map_town(ORTHO, "--footprints", tmp_path / "twice.gpkg")
    assert sorted(layer(folder, "buildings").damage) == sorted(buildings.damage)
    split, twins = (line for line in about(folder)["notes"] if line.startswith("twice.gpkg"))
    assert "1 of 433 features have separate parts, which count as 432 buildings" in split
    assert "432 of 864 outlines left out, as duplicates" in twins


@given(st.integers(0, 1000))
def test_a_second_source_adds_only_what_the_first_lacks(seed):
    rng = np.random.default_rng(seed)
    first = buildings.sample(frac=0.8, random_state=seed)
    second = buildings.translate(*rng.uniform(-2, 2, 2)).buffer(rng.uniform(-0.7, 0.7), 1)
    both = pd.concat([first.geometry, second]).sample(frac=1, random_state=seed)
    assert sorted(both.index[kept(*both)]) == list(buildings.index)


def test_neighbours_stay_though_they_share_a_wall_or_overlap():
    assert kept(*TERRACE) == [0, 1, 2, 3]
    assert kept(*shapely.buffer(TERRACE, 1.5, join_style="mitre")) == [0, 1, 2, 3]
    assert kept(box(0, 0, 40, 40), box(5, 5, 12, 12)) == [0, 1]


def test_which_outline_stands_for_a_building():
    assert kept(box(0, 0, 10, 10), box(0, 0, 10, 10).reverse()) == [0]
    assert kept(box(0, 0, 10, 6), box(0, 0, 10, 10), box(0, 0, 10, 8)) == [1]
    assert kept(box(0, 0, 32, 12), *TERRACE) == [1, 2, 3, 4]
    assert kept(box(0, 0, 16, 12), *TERRACE) == [1, 2, 3, 4]


def test_parts_keep_their_attributes_and_a_mended_outline_stays_one():
    dissolved = buildings.dissolve("damage", as_index=False)
    far_off = dissolved.translate(50_000)
    found = read_footprints(dissolved.set_geometry(dissolved.union(far_off)), REGION)
    assert sorted(found.damage) == sorted(buildings.damage)
    corners = np.array([(0, 0), (9, 9), (9, 0), (0, 9)]) + buildings.total_bounds[:2]
    bow_tie = gpd.GeoDataFrame(geometry=[shapely.Polygon(corners)], crs=REGION.crs)
    assert len(read_footprints(bow_tie, REGION)) == 1


@pytest.mark.parametrize("option", ["--blocks", "--footprints"])
def test_a_pile_of_polygons_is_refused(tmp_path, option):
    pile = shapely.buffer(REGION.area.centroid, np.linspace(20, 150, 1500))
    gpd.GeoDataFrame(geometry=pile, crs=REGION.crs).to_file(path := tmp_path / "pile.gpkg")
    line = refusal("map", ORTHO, option, path, "-o", tmp_path / "out")
    assert f"1,500 of its polygons overlap on one spot, and the limit for {option} is 50" in line
    gpd.GeoDataFrame(geometry=pile[:50], crs=REGION.crs).to_file(path)
    run("map", ORTHO, option, path, "--dry-run")

"""Sites, unseen ground, footprints and blocks, assessed on painted cover maps."""

import weakref
from copy import deepcopy
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from painted import (
    CALIBRATION,
    CLOUD,
    CRS,
    ROOF,
    RUBBLE,
    TOWN,
    assessed,
    box,
    encoded,
    heaps,
    inferred,
    laid_out,
    placed,
    seeds,
    squares,
)

from geodamage.damage.assessment import measure
from geodamage.damage.calibration import calibrate, site_chances
from geodamage.damage.sites import count_sites
from geodamage.grid import cell_shares
from geodamage.inference.best_view import CLEAR, Clarity, clarity, composite, without_hiding
from geodamage.inference.cover_raster import CoverRaster, as_geotiff, from_geotiff
from geodamage.vectors.blocks import noded, street_blocks

pytestmark = pytest.mark.usefixtures("crisp")


@given(seeds, st.sampled_from([224, 200]))
@settings(max_examples=4, phases=[Phase.generate])
def test_sites_depend_neither_on_the_blocks_nor_on_the_chunks(seed, stride):
    painted = heaps(np.random.default_rng(seed))
    whole = assessed(laid_out([TOWN]), painted).collapses
    cut = assessed(laid_out(squares(28, gap=8)), painted, stride)
    sites = cut.collapses
    pd.testing.assert_frame_equal(
        *(layer[["site_id", "certainty"]] for layer in (sites, whole)), check_frame_type=False
    )
    assert sites.area_m2.to_numpy() == pytest.approx(whole.area_m2, rel=0.1)
    assert len(sites) and sites.site_id.is_unique
    for site in sites.itertuples():
        shared = cut.blocks.set_index("block_id").intersection(site.geometry).area
        assert shared.get(site.block_id, 0) == pytest.approx(shared.max())


def test_a_site_is_likely_by_its_peak_and_counts_on_each_block_that_it_buries():
    painted = [
        (box(96, 96, 128, 128), RUBBLE),  # on four blocks and four chunks
        (box(20, 20, 60, 60), (150, 0, 100)),  # much rubble, none of it sure
        (box(140, 20, 180, 60), (100, 0, 150)),  # too faint
        (box(160, 160, 172, 172), RUBBLE),
    ]
    found = assessed(laid_out(squares(112)), painted)
    sites = found.collapses.sort_values("area_m2")
    assert sites.area_m2.tolist() == [144, 1024, 1600]
    assert sites.certainty.tolist() == ["likely", "likely", "possible"]
    assert sites.p_collapsed.tolist() == [1, 1, 0.345]
    assert sorted(found.blocks.collapses) == [1, 1, 2, 2]


@given(seeds)
@settings(max_examples=3, phases=[Phase.generate])
def test_a_drawn_site_counts_on_the_blocks_that_a_found_one_does(seed):
    found = assessed(laid_out(squares(28, gap=8)), heaps(np.random.default_rng(seed)))
    sites, blocks = found.collapses, found.blocks
    drawn = sites[["geometry"]]
    for some in (drawn, pd.concat([sites[::2], drawn[1::2]])):
        assert count_sites(some, blocks).tolist() == blocks.collapses.tolist()
    assert blocks.collapses.any()


@given(seeds, st.sampled_from([224, 200]))
@settings(max_examples=4, phases=[Phase.generate])
def test_seen_and_unseen_ground_make_up_each_block(seed, stride):
    rng = np.random.default_rng(seed)
    east, top, soft = rng.integers(20, 50, 3) * 4
    image, cloud, blur = box(0, 0, east, 224), box(0, top, 60, 224), box(0, 0, soft, 40)
    layout = laid_out(squares(56), image=image)
    found = assessed(layout, [(TOWN, ROOF), (cloud, CLOUD)], stride, blurred=[blur & image])
    by_cause = found.unseen.dissolve("cause").geometry
    expected = {
        "outside the image": TOWN - image,
        "cloud or haze": cloud,
        "too blurred": blur & image,
    }
    assert by_cause.keys().tolist() == sorted(expected)
    assert all(by_cause[cause].equals(shape) for cause, shape in expected.items())
    blocks = found.blocks
    hidden = blocks.intersection(found.unseen.union_all()).area / blocks.area
    assert blocks.seen_share.to_numpy() == pytest.approx(1 - hidden, abs=1e-3)
    assert blocks.collapses.isna().tolist() == (hidden > 0.5 + 1e-6).tolist()


def test_a_footprint_has_no_collapse_seen_only_under_a_roof():
    plots = [box(x, 20, x + 20, 40) for x in range(0, 224, 32)]
    painted = [
        (plots[0], ROOF),
        (plots[1], RUBBLE),
        (plots[2], (105, 0, 150)),
        (box(96, 20, 104, 40), ROOF),  # on two fifths of it
        (plots[4], CLOUD),
        (plots[5], CLOUD),
        (box(160, 20, 168, 40), RUBBLE),  # through a gap in the cloud
    ]
    footprints = gpd.GeoDataFrame(geometry=plots, crs=CRS)
    buildings = assessed(laid_out([TOWN], footprints=footprints), painted).buildings
    assert buildings.state.tolist() == [
        *("no_collapse_seen", "collapsed", "possibly_collapsed", "not_assessed"),
        *("not_assessed", "collapsed", "not_assessed"),
    ]
    assert buildings.reason.dropna().to_dict() == {
        3: "under half of it shows a roof",
        4: "under half of it was seen",
        6: "no roof or rubble shows",
    }
    assert buildings.p_collapsed.isna().tolist() == [number == 4 for number in range(7)]
    assert buildings.p_collapsed[[0, 2, 1]].is_monotonic_increasing


def between(streets, painted, names=("North", "South"), footprints=None):
    """Return the middle block of a town, and the sites."""
    lines = noded(np.array(streets))
    named = gpd.GeoSeries(streets, names[: len(streets)])
    shapes = street_blocks(lines, TOWN, lines[:0])
    found = assessed(
        laid_out(shapes, streets=lines, street_names=named, footprints=footprints), painted
    )
    return found.blocks[found.blocks.contains(TOWN.centroid)].iloc[0], found.collapses


def two_streets(apart):
    return [placed(shapely.LineString([(-9, y), (233, y)])) for y in 112 + np.r_[apart, -apart] / 2]


def test_rubble_that_fell_across_a_street_grades_no_strip_or_river_but_is_a_site():
    fallen = [(box(0, 116, 224, 160), RUBBLE), (box(0, 60, 224, 108), RUBBLE)]
    strip, sites = between(two_streets(16), fallen)
    assert strip.damage == "no_buildings" and pd.isna(strip.damage_rate)
    assert sites.area.sum() == 224 * 92

    river, sites = between(two_streets(80), [(box(0, 144, 224, 200), RUBBLE)])
    assert river.damage == "no_buildings" and river.collapses == 1
    assert len(sites) == 2  # one on each side of the street


@pytest.mark.parametrize(("house", "rate"), [(ROOF, 0), (RUBBLE, 1)])
def test_a_narrow_row_of_houses_and_a_lone_house_are_graded(house, rate):
    row = [(box(x, 108, x + 12, 116), house) for x in range(12, 204, 20)]
    block, _ = between(two_streets(16), row)
    assert block.damage in ("slight", "moderate", "severe") and block.damage_rate == rate

    across = (box(0, 148, 224, 200), ROOF)
    block, _ = between(two_streets(80), [across, (box(100, 120, 112, 132), house)])
    assert block.damage in ("slight", "moderate", "severe")


def test_a_buried_strip_is_graded_unless_one_street_runs_on_both_sides():
    buried, streets, one = [(TOWN, RUBBLE)], two_streets(16), ("Boulevard",) * 2
    assert between(streets, buried)[0].damage == "severe"
    assert between(streets, buried, one)[0].damage == "no_buildings"
    kiosk = gpd.GeoDataFrame(geometry=[box(100, 110, 106, 114)], crs=CRS)
    assert between(streets, buried, one, kiosk)[0].damage == "severe"


def test_a_roundabout_is_graded_only_if_it_is_built_over():
    ring = [TOWN.centroid.buffer(32).exterior]
    assert between(ring, [(box(104, 104, 120, 120), RUBBLE)])[0].damage == "no_buildings"
    assert between(ring, [(TOWN.centroid.buffer(26), RUBBLE)])[0].damage == "severe"


def test_a_later_view_is_taken_for_cloud_its_fringe_and_its_shadow_but_never_over_rubble(
    monkeypatch,
):
    monkeypatch.setattr("geodamage.inference.best_view.FRINGE_CELLS", 2)
    layout, calibration = laid_out([TOWN]), CALIBRATION
    cloud, heap = box(20, 20, 60, 60), box(60, 20, 68, 28)
    painted = [(TOWN, ROOF), (cloud, CLOUD), (heap, RUBBLE)]
    first, second = (next(encoded(layout, shapes)) for shapes in (painted, [(TOWN, ROOF)]))
    shade, woods = box(0, 80, 40, 112), box(72, 72, 112, 112)

    def cells(shape):
        return (
            cell_shares(np.array([shape]), first.cover.west, first.cover.north, 224)
            .toarray()
            .reshape(224, 224)
            > 0
        )

    def lit(view, dark):
        light = np.where(cells(dark), 60, 170)
        best = Clarity(np.full(light.shape, CLEAR), light, np.ones(light.shape))
        return clarity(best, view.cover), site_chances(view.cover, calibration)

    (so_far, chances), (later, later_chances) = lit(first, shade | woods), lit(second, woods)
    clearer = later.betters(so_far)
    taken = without_hiding(clearer, so_far.level, chances, later_chances)
    assert np.array_equal(taken, cells((box(12, 12, 68, 68) - heap) | shade))
    joined = composite([first, second], taken.astype(int))
    cover = calibrate(joined.cover, calibration)
    assert cover.seen.sum() == 28**2 and cover.in_site.sum() == 4 and len(joined.tiles.masks) == 1


def test_the_raster_keeps_faint_rubble_and_the_cells_features():
    view = next(encoded(laid_out([TOWN]), [(TOWN, (2, 0, 200))]))
    cover = from_geotiff(as_geotiff(view.cover, f"EPSG:{CRS}"))
    assert np.array_equal(cover.bands, view.cover.bands) and cover.bounds == view.cover.bounds
    shown = cover.valid > 0
    assert cover.probabilities[2][shown] == pytest.approx(2 / 255, rel=1e-3)
    assert cover.features[:, shown].mean(1) == pytest.approx([-598 / 255, 20 / 255], abs=0.025)


def test_only_a_few_cover_maps_are_held_at_once_and_a_row_is_read_once():
    row_of_chunks = box(0, 0, 5000, 112)
    layout, maps = laid_out(squares(112), area=row_of_chunks, image=row_of_chunks), []
    inference = inferred(encoded(layout, [(TOWN, RUBBLE)]))

    def load(corner):
        assert sum(earlier() is not None for earlier in maps) <= 4
        if cover := deepcopy(stored.get(corner)):
            maps.append(weakref.ref(cover.bands))
        return cover

    stored = {corner: inference.cover.read(corner, 0) for corner in inference.corners}
    measure(replace(inference, cover=CoverRaster(load, 224)), layout, CALIBRATION)
    assert len(maps) == len(stored) == 7


@given(seeds)
def test_a_shapes_cell_shares_add_up_to_it_and_lie_on_it(seed):
    rng = np.random.default_rng(seed)
    shapes = shapely.buffer(shapely.points(rng.uniform(25, 87, (9, 2))), rng.uniform(0.1, 24, 9))
    shares = cell_shares(shapes, 0, 112, 28).toarray() * 16
    assert shares.sum(1) == pytest.approx(shapely.area(shapes), rel=1e-5)
    rows, columns = np.divmod(np.arange(28**2), 28)
    centres = shares @ np.c_[columns * 4 + 2, 110 - rows * 4] / shares.sum(1)[:, None]
    assert centres == pytest.approx(shapely.get_coordinates(shapely.centroid(shapes)), abs=2)


@given(seeds)
def test_cell_shares_follow_holes_and_parts_past_the_squares_edge(seed):
    rng = np.random.default_rng(seed)
    discs = shapely.buffer(shapely.points(rng.uniform(0, 112, (2, 6, 2))), [[25], [9]])
    shapes = shapely.symmetric_difference(*discs)
    x, y = np.meshgrid(np.arange(1, 112, 2), np.arange(111, 0, -2))
    for shape, shares in zip(shapes, cell_shares(shapes, 0, 112, 28).toarray(), strict=True):
        inside = shapely.intersects_xy(shape, x, y).reshape(28, 2, 28, 2).sum((1, 3)).ravel()
        assert shares * 16 == pytest.approx(inside / inside.sum() * shape.area, rel=1e-5)

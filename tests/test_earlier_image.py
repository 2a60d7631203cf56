"""What an earlier image adds, assessed on painted cover maps."""

from itertools import product

import geopandas as gpd
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from painted import (
    CLOUD,
    CRS,
    ROOF,
    RUBBLE,
    TOWN,
    assessed,
    box,
    heaps,
    laid_out,
    seeds,
    squares,
)

from geodamage.labels.subjects import BLOCK

pytestmark = pytest.mark.usefixtures("crisp")


def compared(layout, painted, before):
    """Assess an image beside an earlier one."""
    return assessed(layout, painted, before=before)


def houses(seed=0, east=0, north=0):
    """An uneven quarter, so that only one offset fits it. It lies within one chunk."""
    rng = np.random.default_rng(seed)
    corners = [
        np.array([x + east, y + north]) + rng.integers(0, 3, 2) * 4
        for x in (12, 44, 76)
        for y in (12, 44, 76)
    ]
    return [box(*corner, *(corner + 16)) for corner in corners]


@pytest.mark.parametrize("offset", [(0, 0), (8, -8), (-12, 4)])
def test_a_roof_that_is_gone_is_a_site_however_the_images_lie(offset):
    razed, *standing = houses()
    layout = laid_out(squares(112), footprints=gpd.GeoDataFrame(geometry=houses(), crs=CRS))
    before = [(house, ROOF) for house in houses(0, *offset)]
    found = compared(layout, [(house, ROOF) for house in standing], before)
    (site,) = found.collapses.itertuples()
    assert (site.certainty, site.before) == ("possible", "roofs") and site.geometry.equals(razed)
    assert found.buildings.state.tolist() == ["collapsed", *["no_collapse_seen"] * 8]
    assert found.blocks.damage_rate.max() == pytest.approx(1 / 9, abs=1e-3)


def test_a_razed_block_is_severe_and_one_whose_roofs_are_hidden_is_not_assessed():
    razed, hidden, lone = box(20, 20, 60, 60), box(140, 20, 180, 60), box(140, 140, 152, 152)
    after = [(hidden.buffer(8, join_style="mitre"), CLOUD), (box(144, 140, 156, 152), ROOF)]
    layout = laid_out(squares(112))
    found = compared(layout, after, [(house, ROOF) for house in (razed, hidden, lone)])
    classes = [found.blocks.damage[found.blocks.contains(s)].item() for s in (razed, hidden)]
    assert classes == ["severe", "not_assessed"] and len(found.collapses) == 1
    assert (assessed(layout, after).blocks.damage == "no_buildings").sum() == 3


def test_old_rubble_makes_a_site_possible_and_never_drops_it():
    quarry, heap, hidden = box(20, 20, 60, 60), box(140, 20, 160, 40), box(20, 140, 32, 152)
    before = [(box(24, 16, 64, 56), RUBBLE), (heap, ROOF), (box(0, 112, 112, 224), CLOUD)]
    found = compared(laid_out([TOWN]), [(s, RUBBLE) for s in (quarry, heap, hidden)], before)
    sites = found.collapses.sort_values("area_m2")
    assert sites.certainty.tolist() == ["likely", "likely", "possible"]
    assert sites.before.iloc[-1] == "rubble" and found.blocks.damage_rate.item() == 1


@given(seeds)
@settings(max_examples=4, phases=[Phase.generate])
def test_nothing_in_an_earlier_image_lowers_a_rate_or_a_class_or_loses_a_site(seed):
    rng, layout = np.random.default_rng(seed), laid_out(squares(56))
    after = heaps(rng)
    before = heaps(rng) + [(shape, ROOF) for shape, _ in heaps(rng)] + after[:4]
    alone, both = assessed(layout, after), compared(layout, after, before)
    assert (both.blocks.damage_rate.fillna(0) >= alone.blocks.damage_rate.fillna(0)).all()
    assert (BLOCK.rank(both.blocks.damage) >= BLOCK.rank(alone.blocks.damage)).all()
    assert alone.collapses.intersects(both.collapses.union_all()).all()
    assert both.blocks.lost_m2.sum() > 0


def test_lost_roofs_do_not_depend_on_where_chunks_meet():
    def lost(east):
        def estate(offset):
            origins = product(range(3), repeat=2)
            return [
                house
                for seed, (x, y) in enumerate(origins)
                for house in houses(seed, east + 100 * x + offset * (x - 1), 100 * y)
            ]

        ground = box(east, 0, east + 336, 336)
        layout = laid_out([ground], area=ground, image=ground)
        after = [(house, ROOF) for number, house in enumerate(estate(0)) if number % 7]
        found = compared(layout, after, [(house, ROOF) for house in estate(8)])
        return sorted(found.collapses.translate(-east).normalize().to_wkt())

    across_chunks, within_one = lost(0), lost(336)
    assert across_chunks == within_one and len(within_one) >= 12


def test_by_the_papers_rules_lost_roofs_raise_no_class():
    row = [box(x, y, x + 24, y + 24) for x in range(0, 112, 28) for y in range(0, 112, 28)]
    layout = laid_out(squares(112), footprints=gpd.GeoDataFrame(geometry=row, crs=CRS))
    after, before = ([(house, ROOF) for house in some] for some in (row[:4], row))
    classes = {
        rules: set(assessed(layout, after, before=before, rules=rules).blocks.damage)
        - {"no_buildings"}
        for rules in ("default", "paper")
    }
    assert classes == {"default": {"severe"}, "paper": {"slight"}}

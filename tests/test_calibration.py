"""What the calibration makes of cover maps painted by colour: rates, sites and classes."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from painted import (
    CALIBRATION,
    CLOUD,
    CRS,
    MODEL,
    ROOF,
    RUBBLE,
    TOWN,
    assessed,
    box,
    heaps,
    laid_out,
    placed,
    seeds,
    squares,
)

from geodamage.damage.review_flags import flag_for_review
from geodamage.damage.site_list import listed_sites
from geodamage.labels.subjects import BLOCK

# Like the bundled ones, it counts faint rubble, and less of it in the open.
KEEN = replace(CALIBRATION, rubble_from=0.1, built_weight=1, site_bias=-2)


def calibrated(calibration=KEEN, model=MODEL):
    return replace(model, card=replace(model.card, cover=calibration))


def rubble(chance):
    """Return the colour of a roof that has this chance of being rubble."""
    return (red := round(255 * chance), 0, 255 - red)


@given(seeds)
@settings(max_examples=8, phases=[Phase.generate])
def test_more_rubble_never_gives_a_milder_answer(seed):
    rng = np.random.default_rng(seed)
    layout = laid_out(squares(56))
    faint = sorted((rng.uniform(0, 0.6), n, shape) for n, (shape, _) in enumerate(heaps(rng)))
    town = [(TOWN, ROOF), *((shape, rubble(chance)) for chance, _, shape in faint)]
    plain = [(shape, rubble(0.9)) for shape, _ in heaps(rng)[:4]]
    less, more = (assessed(layout, one, model=calibrated()) for one in (town, town + plain))
    assert (more.blocks.damage_rate >= less.blocks.damage_rate).all()
    assert (BLOCK.rank(more.blocks.damage) >= BLOCK.rank(less.blocks.damage)).all()
    for site in less.collapses.itertuples():
        on_it = more.collapses[more.collapses.intersects(site.geometry)]
        assert on_it.p_collapsed.max() >= site.p_collapsed
    assert more.blocks.damage_rate.sum() > less.blocks.damage_rate.sum()


def faint_town(east, north, only=np.s_[:], stride=224, beyond=ROOF):
    """Assess a row of blocks with ever fainter rubble, in a town that ends 112 m from them."""

    def moved(x0, y0, x1, y1):
        return box(x0 + east, y0 + north, x1 + east, y1 + north)

    row = [moved(x, 0, x + 56, 56) for x in range(0, 560, 56)]
    image, mapped = moved(-560, -448, 1008, 448), row[only]
    layout = laid_out(mapped, area=shapely.union_all(mapped), image=image)
    painted = [(image, beyond), (moved(-112, -112, 672, 168), ROOF)]
    painted += [(block.buffer(-4), rubble(0.9 * 0.7**n)) for n, block in enumerate(row)]
    found = assessed(layout, painted, stride, calibrated())
    rates = found.blocks.damage_rate[np.argsort(found.blocks.centroid.x.to_numpy())]
    return rates.tolist(), sorted(found.collapses.p_collapsed)


@settings(max_examples=6)
@given(st.integers(0, 55), st.integers(0, 55), st.sampled_from([224, 168]))
def test_nothing_hangs_on_where_chunks_meet(east, north, stride):
    rates, chances = faint_town(0, 0)
    assert rates[0] > 0.7 and rates[-1] < 0.2 and len(chances) > 3
    moved_rates, moved_chances = faint_town(4 * east, 4 * north, stride=stride)
    assert moved_rates == pytest.approx(rates, abs=0.002)
    assert moved_chances == pytest.approx(chances, abs=0.002)


def test_a_block_depends_on_neither_distant_ground_nor_what_else_is_mapped():
    rates, _ = faint_town(0, 0)
    assert faint_town(0, 0, beyond=RUBBLE)[0] == rates
    assert faint_town(0, 0, np.s_[2:3])[0] == rates[2:3]


def test_the_same_faint_rubble_is_a_site_among_roofs_and_none_in_the_open():
    heap, layout = (box(40, 40, 60, 60), (70, 0, 0)), laid_out([TOWN])
    assert len(assessed(layout, [(TOWN, ROOF), heap], model=calibrated()).collapses) == 1
    assert assessed(layout, [heap], model=calibrated()).collapses.empty


def reasons(found):
    blocks = found.blocks.assign(verified=None, review_reason=None)
    sites = found.collapses.assign(verified=None, review=False)
    return flag_for_review(blocks, sites, None, blocks.verified).review_reason.fillna("")


def test_rejected_rubble_turns_no_block_red_and_among_buildings_asks_for_review():
    harsh = replace(MODEL, head=replace(MODEL.head, bias=np.float32([0, 0, 9, 0])))
    doubting = calibrated(replace(KEEN, site_bias=-20), harsh)
    alone, among_roofs = box(0, 0, 112, 112), box(112, 0, 224, 112)
    painted = [(alone.buffer(-40), RUBBLE), (among_roofs.buffer(-24), ROOF)]
    painted += [(among_roofs.buffer(-36), RUBBLE)]
    found = assessed(laid_out([alone, among_roofs]), painted, model=doubting)
    assert found.collapses.empty and found.blocks.damage.tolist() == ["slight", "slight"]
    assert reasons(found).str.contains("not taken for a collapse").tolist() == [False, True]


def test_the_edge_of_an_image_makes_no_site_but_cuts_none_short():
    image = box(0, 0, 200, 224)
    rim, heap = box(192, 0, 200, 100), box(168, 148, 200, 180)
    painted = [(image, ROOF), (rim, rubble(0.5)), (heap, rubble(0.5))]
    sites = assessed(laid_out([TOWN], image=image), painted, model=calibrated()).collapses
    assert len(sites) == 1 and sites.intersection(heap).area.item() > 0.95 * heap.area


def test_a_ruined_quarter_is_parted_between_its_heaps_and_none_of_it_is_lost():
    quarter = box(0, 32, 224, 84)
    piles = [box(x, 48, x + 20, 68) for x in (20, 64, 104, 184)]
    painted = [(TOWN, ROOF), (quarter, rubble(0.2)), *((pile, RUBBLE) for pile in piles)]
    sites = assessed(laid_out([TOWN]), painted, model=calibrated()).collapses
    assert sites.union_all().intersection(quarter).area > 0.9 * quarter.area
    likely = sites[sites.certainty == "likely"]
    assert [likely.contains(pile).sum() for pile in piles] == [1] * 4 == [1] * len(likely)


def test_an_even_heap_is_never_cut_but_by_a_street():
    heap, image = box(-200, 20, 400, 100), box(-300, 0, 500, 224)
    whole = assessed(laid_out([image], area=image, image=image), [(heap, RUBBLE)]).collapses
    assert len(whole) == 1 and whole.area.item() == pytest.approx(heap.area, rel=0.05)
    street = np.array([placed(shapely.LineString([(60, 0), (60, 224)]))])
    layout = laid_out([image], area=image, image=image, streets=street)
    parts = assessed(layout, [(heap, RUBBLE)]).collapses
    assert sorted(parts.area) == pytest.approx([260 * 80, 340 * 80], rel=0.05)


def test_no_footprint_is_parted_between_two_sites():
    house = box(44, 40, 80, 60)
    painted = [(box(24, 40, 100, 60), RUBBLE), (box(60, 40, 68, 60), rubble(0.7))]

    def sites_on_it(**others):
        sites = assessed(laid_out([TOWN], **others), painted).collapses
        assert len(sites) == 2
        return (sites.intersection(house).area > 50).sum()

    assert sites_on_it() == 2
    assert sites_on_it(footprints=gpd.GeoDataFrame(geometry=[house], crs=CRS)) == 1


def test_sites_are_ranked_by_certainty_and_then_by_chance_times_area():
    sites = gpd.GeoDataFrame(
        {"p_collapsed": [0.45, 0.55, 0.95, 0.3], "area_m2": [9000, 500, 400, 50]},
        geometry=squares(112),
    )
    sites = sites.assign(
        site_id=list("abcd"),
        certainty=["possible", "likely", "likely", "possible"],
        verified=[None, None, None, "confirmed"],
        block_id="one",
    )
    blocks = gpd.GeoDataFrame({"block_id": ["one"], "unit": ["all"]}, geometry=[TOWN])
    assert listed_sites(sites.assign(status=None), blocks, None)["rank"].tolist() == [4, 2, 1, 3]


def test_the_tiles_vote_as_their_rates_say():
    painted = [(TOWN, ROOF), (box(0, 0, 112, 112), RUBBLE), (box(112, 0, 180, 112), RUBBLE)]
    blocks = assessed(laid_out(squares(112)), painted).blocks
    assert sorted(blocks.damage) == ["moderate", "severe", "slight", "slight"]
    assert not blocks.raised_by_rate.any()


@pytest.mark.parametrize(("hall_known", "damage"), [(True, "severe"), (False, "slight")])
def test_footprints_that_cover_a_block_give_its_rate_by_their_count(hall_known, damage):
    hall, huts = box(8, 8, 100, 60), [box(x, 80, x + 16, 96) for x in (8, 44, 80)]
    footprints = gpd.GeoDataFrame(geometry=[*huts, *[hall] * hall_known], crs=CRS)
    layout = laid_out([box(0, 0, 112, 112)], footprints=footprints)
    block = assessed(layout, [(hall, ROOF), *((hut, RUBBLE) for hut in huts)]).blocks.iloc[0]
    assert block.damage == damage and (block.damage_rate == 0.75) == hall_known


def test_ruins_that_have_lost_their_footprints_still_count():
    hall, heap = box(8, 8, 68, 48), box(8, 64, 68, 104)
    layout = laid_out([box(0, 0, 112, 112)], footprints=gpd.GeoDataFrame(geometry=[hall], crs=CRS))
    model = calibrated()
    assert (
        assessed(layout, [(hall, ROOF), (heap, RUBBLE)], model=model).blocks.damage_rate[0] > 0.45
    )


def test_a_lone_house_of_faint_rubble_is_never_passed_over():
    house = box(48, 48, 60, 60)
    layout = laid_out([box(0, 0, 112, 112)], footprints=gpd.GeoDataFrame(geometry=[house], crs=CRS))
    found = assessed(layout, [(house, (150, 0, 25))], model=calibrated())
    assert found.collapses.empty and found.buildings.state.item() != "no_collapse_seen"
    assert found.blocks.damage.item() != "no_buildings"


def test_a_slight_block_with_a_razed_house_goes_to_review():
    found = assessed(laid_out([TOWN]), [(TOWN, ROOF), (box(40, 40, 72, 72), rubble(0.6))])
    assert found.collapses.p_collapsed.item() < 0.5 and "possible" not in reasons(found).item()
    razed = replace(found, collapses=found.collapses.assign(before="roofs"))
    assert "a possible collapse" in reasons(razed).item()


@pytest.mark.parametrize(("seen", "damage"), [(RUBBLE, "severe"), (ROOF, "not_assessed")])
def test_a_block_that_is_mostly_unseen_shows_its_ruin_and_is_never_safe(seen, damage):
    block = box(0, 0, 112, 112)
    found = assessed(laid_out([block]), [(block, CLOUD), (box(0, 0, 40, 112), seen)])
    assert found.blocks.damage.item() == damage and found.blocks.seen_share.item() < 0.5

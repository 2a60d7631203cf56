"""Stretches of road, the rubble on them, and the sites that they lead to."""

from itertools import pairwise
from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import ORTHO, ROADS, draw, edit, layer, run
from hypothesis import given
from hypothesis import strategies as st
from shapely import LineString, box

from geodamage.classes import WINDOW_PX
from geodamage.damage.roads import road_network, road_segments, with_access
from geodamage.damage.routes import find_routes
from geodamage.damage.site_list import listed_sites
from geodamage.damage.sites import heaps_on
from geodamage.inference.windows import own_cells
from geodamage.vectors.region import Region
from geodamage.vectors.roads import read_roads

AREA = box(0, 0, 300, 200)
# A main street that leaves the area at both ends, and a side street that ends in it.
TOWN = {"Main": [(-50, 100), (350, 100)], "Side": [(100, 100), (100, 20), (250, 20)]}
TOWN |= {"Upper": [(200, 100), (200, 180)], "Lane": [(170, 20), (170, 60)]}
GRID = [[(x, -10), (x, 210)] for x in (50, 150, 250)] + [[(-10, y), (310, y)] for y in (50, 150)]


def frame(shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=32634)


def named(lines=TOWN, **columns):
    return frame(map(LineString, lines.values()), name=list(lines), **columns)


def sites_at(*shapes, **columns):
    sites = frame(shapes, site_id=[f"S{number}" for number in range(len(shapes))])
    plain = {
        "certainty": "likely",
        "p_collapsed": 0.9,
        "verified": None,
        "drawn": False,
        "block_id": "B",
    }
    return sites.assign(area_m2=sites.area, **plain | columns).astype({"verified": "str"})


def graded(sites, heaps=None, roads=None, unseen=(), area=AREA):
    stretches = road_segments(
        road_network(named() if roads is None else roads), area, frame(unseen)
    )
    found = with_access(stretches, sites, sites if heaps is None else frame(heaps))
    return found.assign(verified=pd.Series(dtype="str"), drawn=False)


def listed(sites, roads):
    blocks = frame([AREA], block_id=["B"], unit=["Old town"])
    return find_routes(listed_sites(sites.assign(status=None), blocks, roads), roads).collapses


def reached_by(sites, roads):
    """False is cut off by rubble, and None is far from a clear road for another reason."""
    return listed(sites, roads).reached.to_numpy(object, na_value=None).tolist()


def at(roads, x, y):
    return roads.distance(shapely.Point(x, y)).idxmin()


def access_at(roads, *places):
    return [roads.access[at(roads, *place)] for place in places]


@given(st.integers(0, 1000))
def test_stretches_run_between_junctions_however_the_file_has_them(seed):
    rng, pieces = np.random.default_rng(seed), []
    for ends in GRID:
        points = shapely.segmentize(LineString(ends), rng.uniform(30, 400)).coords
        pieces += map(LineString, pairwise(points))
    pieces += [piece.reverse() for piece in pieces if rng.random() < 0.3]
    roads = frame(rng.permutation(pieces), lanes=[2] * len(pieces))
    found = road_segments(road_network(roads), AREA, frame([]))
    assert sorted(found.length_m) == [60] * 10 + [100] * 7 and set(found.lanes) == {2}
    assert found.way_in.sum() == 10


def test_a_gap_is_a_junction_and_the_users_columns_stay():
    lines = {"Main": [(10, 100), (290, 100)], "Short": [(100, 102), (100, 150)]}
    lines |= {"Onward": [(100, 150), (100, 180)], "Steps": [(200, 50), (200, 150)]}
    roads = named(lines, highway=["primary", "service", "service", "steps"], access=["no"] * 4)
    found = graded(sites_at(), roads=roads).sort_values(["name", "length_m"])
    assert found[["name", "length_m", "access"]].to_numpy().tolist() == [
        ["Main", 90, "no_rubble_seen"],
        ["Main", 190, "no_rubble_seen"],
        ["Onward", 30, "no_rubble_seen"],
        ["Short", 48, "no_rubble_seen"],
        ["Steps", 100, "not_assessed"],
    ]
    assert set(found.input_access) == {"no"}


def test_road_surfaces_give_their_centre_lines():
    surfaces = frame(shapely.buffer(list(map(LineString, GRID)), 4), name=list("abcde"))
    found = road_segments(road_network(surfaces), AREA, frame([]))
    assert found.length_m.sum() == pytest.approx(3 * 220 + 2 * 320, rel=0.1)
    assert found.name[at(found, 100, 50)] == "d"


def test_only_a_true_sites_heap_is_rubble():
    site, places = box(120, 80, 180, 130), [(150, 100), (100, 60)]
    across, beside, corner = box(140, 90, 152, 110), box(140, 104, 170, 120), box(140, 90, 144, 110)
    assert access_at(graded(sites_at(site), [across]), *places) == ["rubble", "no_rubble_seen"]
    assert graded(sites_at(site), [across]).rubble_m.sum() == 12
    for sites, heap in [
        (sites_at(site), beside),
        (sites_at(site), corner),
        (sites_at(site, verified="false"), across),
        (sites_at(site, certainty="possible"), across),
    ]:
        assert "rubble" not in set(graded(sites, [heap]).access)
    confirmed = sites_at(site, certainty="possible", verified="confirmed")
    assert access_at(graded(confirmed, [across]), *places) == ["rubble", "no_rubble_seen"]
    drawn = sites_at(corner, drawn=True, verified="confirmed")
    assert access_at(graded(drawn, []), *places) == ["rubble", "no_rubble_seen"]


def test_a_heap_on_a_junction_shuts_it_though_each_arm_has_little():
    sites = sites_at(box(190, 90, 210, 110), box(205, 160, 215, 170))
    arms = (150, 100), (250, 100), (200, 150)
    found = graded(sites, [box(194, 94, 206, 106)])
    assert access_at(found, *arms) == ["rubble"] * 3 and not listed(sites, found).reached[1]
    # The fringe of a side street's heap leaves the main street alone.
    found = graded(sites, [box(197, 98, 203, 110)])
    assert access_at(found, *arms[::2]) == ["no_rubble_seen", "rubble"]


@pytest.mark.parametrize(
    ("no", "yes"),
    [
        (None, "yes"),
        ("F", "T"),
        ("no", "viaduct"),
        (0, 1),
        ("no", "movable"),
        ("no", "['yes', 'viaduct']"),
    ],
)
def test_a_bridge_joins_roads_at_its_ends_and_not_those_under_it(no, yes):
    lines = {"West": [(-50, 100), (100, 100)], "Over": [(100, 100), (200, 100)]}
    lines |= {"East": [(200, 100), (280, 100)], "Under": [(150, 20), (150, 180)]}
    sites = sites_at(box(260, 105, 270, 115), box(155, 20, 165, 30))
    for word, reached in [(yes, [True, None]), (no, [True, True])]:
        roads = graded(sites, roads=named(lines, bridge=[no, word, no, no]))
        assert reached_by(sites, roads) == reached


@pytest.mark.parametrize(
    ("flag", "between", "reached"),
    [
        ("is_link", [0.4, 0.8], [True, True, True]),
        ("is_bridge", [0.4, 0.8], [True, True, None]),
        ("is_bridge", [0.1, 0.2], [True, True, True]),
        ("is_abandoned", [0.4, 0.5], [True, None, None]),
        ("is_under_construction", [0.7, 0.8], [True, None, True]),
        ("is_under_construction", None, [None, None, True]),
    ],
)
def test_overtures_flags_hold_for_their_part_of_a_road(flag, between, reached):
    lines = {"Main": [(-2, 100), (280, 100)], "Across": [(150, 20), (150, 180)]}
    rules = [{"values": ["is_covered"], "between": None}, {"values": [flag], "between": between}]
    roads = read_roads(named(lines, road_flags=[rules, None]), Region("EPSG:32634", AREA))
    assert roads.length.sum() == pytest.approx(442)
    sites = sites_at(box(40, 105, 50, 115), box(260, 105, 270, 115), box(155, 20, 165, 30))
    assert reached_by(sites, graded(sites, roads=roads)) == reached


def test_a_road_under_construction_reaches_nothing():
    sites = sites_at(box(205, 160, 215, 170))
    merged = "['residential', 'construction']"
    for kind, reached in [("residential", True), ("construction", None), (merged, None)]:
        roads = named(highway=["primary", "service", kind, "service"])
        assert reached_by(sites, graded(sites, roads=roads)) == [reached]
    roads = named(**{"destroyed:highway": [None, None, "residential", None]})
    assert reached_by(sites, graded(sites, roads=roads)) == [None]


@pytest.mark.parametrize("x", [103, 130, 152], ids=["by its end", "midway", "by its joint"])
def test_a_junction_under_a_bridge_is_not_joined_to_it(x):
    lines = {"Over": [(100, 100), (150, 100)], "Further": [(150, 100), (200, 100)]}
    lines |= {"West": [(-50, 100), (98, 100)], "East": [(200, 100), (280, 100)]}
    lines |= {"North": [(x, 100), (x, 180)], "South": [(x, 20), (x, 100)]}
    roads = named(lines, bridge=["yes"] * 2 + ["no"] * 4)
    sites = sites_at(box(260, 105, 270, 115), box(x + 5, 20, x + 15, 30))
    assert reached_by(sites, graded(sites, roads=roads)) == [True, None]


def test_a_way_in_under_a_bridge_does_not_lead_onto_it():
    lines = {"Over": [(100, 100), (200, 100)], "East": [(200, 100), (280, 100)]}
    roads = named(lines | {"Under": [(150, 0), (150, 180)]}, bridge=["yes", "no", "no"])
    sites = sites_at(box(260, 105, 270, 115), box(155, 20, 165, 30))
    assert reached_by(sites, graded(sites, roads=roads)) == [None, True]


def test_a_street_is_judged_by_its_own_rubble_and_not_by_that_beside_it():
    rubble = np.zeros(own_cells(WINDOW_PX).shape, np.float32)
    rubble[42] = 0.1
    rubble[42, 40:43] = 0.9
    cover = SimpleNamespace(rubble=rubble, in_site=rubble >= 0)
    chunk = SimpleNamespace(own=own_cells(WINDOW_PX), cover=SimpleNamespace(west=0, north=0))
    street = LineString([(0, -170), (336, -170)])
    (heap,) = heaps_on(shapely.STRtree([street]), chunk, cover)
    assert heap.intersection(street).length == 12


def test_a_road_that_was_not_seen_is_never_clear():
    cloud = box(140, 90, 160, 110)
    found = graded(sites_at(), unseen=[cloud])
    assert access_at(found, (150, 100), (20, 100)) == ["not_assessed"] * 2
    assert set(graded(sites_at(cloud), unseen=[cloud]).query("rubble_m > 0").access) == {"rubble"}
    # A street can be the very border of the area, and rounding puts it on either side.
    corners = np.array([(0.1, 0.3), (301.7, 77.7), (90.9, 203.3)])
    rim = frame([LineString(corners[[0, 1, 2, 0]])])
    for shift in (-1e-3, 0, 1e-3):
        area = shapely.Polygon(corners).buffer(shift, join_style="mitre")
        found = graded(sites_at(), roads=rim, unseen=[area], area=area)
        assert found.access.tolist() == ["not_assessed"]


def test_a_site_is_reached_only_along_clear_roads():
    by_lane, by_upper, far = box(175, 40, 185, 50), box(205, 160, 215, 170), box(20, 160, 30, 170)
    ends = box(40, 95, 60, 105), box(240, 95, 260, 105)

    def reached(*heaps, unseen=(), change=lambda roads: roads):
        sites = sites_at(by_lane, by_upper, far, *heaps)
        return reached_by(sites, change(graded(sites, unseen=unseen)))[:3]

    def verified(word):
        return lambda roads: roads.assign(verified=pd.Series({at(roads, 100, 60): word}))

    def with_a_drawn_line(roads):
        line = frame([LineString([(95, 60), (105, 60)])], verified=["rubble"], drawn=[True])
        return pd.concat([roads, line.assign(access="not_assessed")], ignore_index=True)

    on_side_street = box(95, 50, 105, 70)
    assert reached() == [True, True, None]
    assert reached(ends[0]) == [True, True, False]
    assert reached(*ends) == [False] * 3  # the streets between are clear, but cut off
    assert reached(on_side_street) == [False, True, None]
    assert reached(unseen=[on_side_street]) == [None, True, None]
    assert reached(on_side_street, change=verified("no_rubble_seen")) == [True, True, None]
    assert reached(change=verified("rubble")) == [False, True, None]
    assert reached(change=with_a_drawn_line) == [False, True, None]


def test_roads_that_end_short_of_the_edge_lead_from_their_longest_network():
    roads = named({"Long": [(20, 100), (280, 100)], "Apart": [(20, 20), (80, 20)]})
    sites = sites_at(box(100, 110, 110, 120), box(40, 25, 50, 30))
    found = listed(sites, graded(sites, roads=roads))
    assert found.reached.tolist() == [True, pd.NA] and found.clear_road_m.tolist() == [10, 70]
    assert found.street.tolist() == ["Long", "Apart"]


def test_a_confirmed_shed_goes_after_larger_likely_sites_and_false_ones_nowhere():
    sites = sites_at(
        *(box(0, 0, side, side) for side in (50, 10, 20, 5, 60)),
        certainty=["possible", "likely", "likely", "possible", "likely"],
        verified=[None, None, None, "confirmed", "false"],
        block_id=["B", "B", None, "B", "B"],
    )
    found = listed(sites, None)
    assert found["rank"].tolist() == [4, 2, 1, 3, pd.NA] and set(found.unit) == {"Old town"}
    assert found[["street", "reached"]].isna().all(axis=None)


def test_a_lane_through_a_ruin_has_rubble(tmp_path, clean, scheduler):
    ruin = clean[clean.damage == "severe"].nlargest(1, "damage_rate")
    x, y = ruin.centroid.get_coordinates().iloc[0]
    lane = gpd.GeoDataFrame({"name": ["Buried"]}, geometry=[LineString([(x - 15, y), (x + 15, y)])])
    roads = pd.concat([gpd.read_file(ROADS).to_crs(clean.crs), lane.set_crs(clean.crs)])
    roads.to_file(tmp_path / "roads.gpkg")
    ruin[["geometry"]].to_file(tmp_path / "ruin.gpkg", index=False)
    inputs = "--roads", tmp_path / "roads.gpkg", "--blocks", tmp_path / "ruin.gpkg"
    run("map", ORTHO, *inputs, "--scheduler", scheduler, "-o", tmp_path / "out")
    found = layer(tmp_path / "out", "roads")
    assert found.access[found.name == "Buried"].tolist() == ["rubble"]


def test_the_towns_roads_follow_the_analysts_corrections(folder):
    roads, sites = layer(folder, "roads"), layer(folder, "collapses")
    given = gpd.read_file(ROADS).to_crs(roads.crs)
    assert set(roads.name) == set(given.name)  # those along the districts' borders too
    assert len(roads) > 4 * len(given) and roads.length.max() < 250
    assert sites.street.isin(given.name).all() and sites.reached.notna().all()
    assert roads[roads.access == "rubble"].intersects(sites.union_all()).all()
    hidden = roads.intersection(layer(folder, "unseen").union_all()).length > 10
    assert hidden.any() and "no_rubble_seen" not in set(roads.access[hidden])

    first, second = roads[roads.access == "no_rubble_seen"][:2].itertuples()
    edit(folder, "UPDATE collapses SET verified = 'false'")
    edit(folder, "UPDATE roads SET verified = 'rubble' WHERE outline_id = ?", first.outline_id)
    draw(folder, "collapses", second.geometry.centroid.buffer(3))
    run("report", folder)
    roads, sites = layer(folder, "roads").set_index("outline_id"), layer(folder, "collapses")
    assert roads.index[roads.access == "rubble"].tolist() == [second.outline_id]
    assert roads.verified.dropna().to_dict() == {first.outline_id: "rubble"}
    (ranked,) = sites.dropna(subset="rank").itertuples()
    assert (ranked.rank, ranked.drawn, ranked.street) == (1, True, second.name)

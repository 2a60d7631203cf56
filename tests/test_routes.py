"""The way to each site, and the rubble to clear for those that are cut off."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import ORTHO, ROADS, about, edit, layer, refusal, run
from hypothesis import given, settings
from hypothesis import strategies as st
from pages import MAP
from shapely import LineString, Point, box
from test_access import GRID, at, frame, graded, named, sites_at

from geodamage.damage.routes import find_routes

# A ring that is entered from the west alone. Its top is the short way to its east side.
RING = {
    "Gate": [(0, 120), (50, 120)],
    "West": [(50, 40), (50, 150)],
    "Top": [(50, 150), (250, 150)],
    "Bottom": [(50, 40), (250, 40)],
    "East": [(250, 40), (250, 150)],
}
BY_EAST = box(260, 90, 270, 100), box(262, 135, 270, 135.5)


def routed(sites, roads, base=None):
    return find_routes(sites.assign(status=None), roads, base)


def with_rubble(roads, *places):
    rows = [at(roads, *place) for place in places]
    return roads.assign(verified=pd.Series("rubble", rows, "str"))


def test_a_route_goes_round_rubble_and_ends_nearest_to_its_site():
    sites = sites_at(BY_EAST[1])
    roads = graded(sites, roads=named(RING))
    for blocked, length_m, corner in [([], 295, (50, 150)), ([(150, 150)], 425, (50, 40))]:
        (route,) = routed(sites, with_rubble(roads, *blocked)).routes.itertuples()
        assert route.route_m == pytest.approx(length_m, abs=1)
        assert route.geometry.length == pytest.approx(length_m, abs=1)
        assert (route.last_street, route.clear_road_m, route.route_from) == ("East", 12, "way_in")
        assert route.geometry.coords[0] == pytest.approx((0, 120), abs=0.01)
        assert route.geometry.distance(Point(corner)) < 0.01


def test_the_last_street_is_the_last_with_a_name():
    sites = sites_at(BY_EAST[1])
    roads = graded(sites, roads=named(RING).replace({"name": {"East": None}}))
    assert routed(sites, roads).collapses.last_street.tolist() == ["Top"]


def test_a_way_in_serves_where_the_base_is_shut_off():
    sites = sites_at(BY_EAST[1], box(10, 125, 20, 130))
    roads = graded(sites, roads=named(RING))
    base = Point(255, 85)
    assert routed(sites, roads, base).routes.route_from.tolist() == ["base", "base"]
    routes = routed(sites, with_rubble(roads, (150, 150), (150, 40)), base).routes
    assert routes.route_from.tolist() == ["base", "way_in"]
    assert routes.route_m[0] == pytest.approx(50, abs=1)


def test_the_stretch_to_clear_opens_the_clear_streets_behind_it():
    sites = sites_at(*BY_EAST, box(140, 160, 150, 170))
    found = routed(sites, with_rubble(graded(sites, roads=named(RING)), (150, 150), (150, 40)))
    assert not found.collapses.reached.any() and found.routes.empty
    listed = found.roads.dropna(subset="clear_order")
    assert listed[["name", "clear_order", "opens_sites"]].to_numpy().tolist() == [["Top", 1, 3]]


def test_a_dead_end_a_little_short_of_a_drawn_road_leads_onto_it():
    sites = sites_at(box(200, 185, 210, 195))
    roads = graded(sites, roads=named({"Gate": [(0, 100), (197, 100)]}))
    track = frame([LineString([(200, 20), (200, 180)])], verified=["no_rubble_seen"], drawn=[True])
    roads = pd.concat([roads, track.assign(access="not_assessed")], ignore_index=True)
    assert routed(sites, roads).routes.route_m.tolist() == [280]


@pytest.mark.parametrize("lines", [RING, {"Apart": RING["Top"]}], ids=["way in", "none"])
def test_with_rubble_on_every_road_or_no_site_there_is_no_route(lines):
    sites = sites_at(BY_EAST[1])
    roads = graded(sites, roads=named(lines))
    found = routed(sites, roads.assign(verified="rubble"), Point(0, 0))
    assert found.routes.empty and found.collapses.reached.tolist() == [False]
    assert routed(sites[:0], roads).routes.empty
    unseen = routed(sites, roads.assign(verified="not_assessed"))
    assert unseen.routes.empty and unseen.collapses.reached.isna().all()


def random_town(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(0, [290, 190], (15, 2)).T
    sites = sites_at(*shapely.box(x, y, x + 8, y + 8))
    kept = [LineString(ends) for ends in GRID if rng.random() < 0.8] or [LineString(GRID[0])]
    return rng, sites, graded(sites, heaps=[], roads=frame(kept))


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_without_rubble_no_site_is_cut_off(seed):
    _, sites, roads = random_town(seed)
    found = routed(sites, roads)
    assert not found.collapses.reached.eq(False).any() and found.roads.clear_order.isna().all()


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_routes_keep_to_clear_roads_and_clearing_opens_what_was_promised(seed):
    rng, sites, roads = random_town(seed)
    roads["verified"] = np.where(rng.random(len(roads)) < 0.6, "rubble", "no_rubble_seen")
    found = routed(sites, roads)
    clear = roads[roads.verified != "rubble"].buffer(0.6).union_all()
    routes = found.routes
    assert routes.within(clear).all()
    assert np.allclose(routes.length, routes.route_m, atol=1)
    ends = routes.interpolate(1, normalized=True)
    assert np.allclose(ends.distance(sites.geometry[routes.index]), routes.clear_road_m, atol=0.6)

    cut_off = found.collapses.reached.eq(False).sum()
    listed = found.roads.dropna(subset="clear_order").sort_values("clear_order")
    for row, opens in listed.opens_sites[:3].items():
        roads.loc[row, "verified"] = "no_rubble_seen"
        cut_off -= opens
        assert routed(sites, roads).collapses.reached.eq(False).sum() == cut_off


def test_the_folder_remembers_its_base_and_exports_its_routes(folder, scheduler):
    first = layer(folder, "routes")
    assert len(first) and set(first.route_from) == {"way_in"}
    spot = first.interpolate(1, normalized=True)[[first.route_m.idxmax()]]
    longitude, latitude = spot.to_crs(4326).get_coordinates().iloc[0].round(6)
    base = f"{latitude},{longitude}"
    assert f"latitude first, as {base}" in refusal(
        "report", folder, f"--base={longitude},{latitude}"
    )
    for wrong in ("0,0", "nan,nan", "95,400"):
        assert "from the map" in refusal("report", folder, "--base", wrong)
    assert "routes need roads" in refusal("map", ORTHO, "--base", base, "-o", folder / "other")

    exports = "--export", "gpx", "--export", "geojson"
    assert "The base is the start of" in run("report", folder, "--base", base, *exports)
    said = run("map", ORTHO, "--roads", ROADS, "--scheduler", scheduler, "-o", folder)
    assert f"--base {base}" in said
    routes = layer(folder, "routes").set_index("site_id")
    starts = routes[routes.route_from == "base"].interpolate(0)
    assert starts.nunique() == 1 and starts.iloc[0].distance(spot.iloc[0]) < 0.2
    tracks = gpd.read_file(folder / "routes.gpx", layer="tracks").set_index("name")
    for found in (tracks, gpd.read_file(folder / "routes.geojson").set_index("site_id")):
        assert found.to_crs(routes.crs).hausdorff_distance(routes, align=True).lt(0.2).all()
    assert tracks.desc[starts.index].str.contains("m from the base").all()

    run("report", folder, "--forget", "base")
    assert about(folder)["base"] is None and set(layer(folder, "routes").route_from) == {"way_in"}


def test_the_page_draws_each_route_and_lists_the_rubble_to_clear(visit, folder):
    sites, roads = layer(folder, "collapses"), layer(folder, "roads")
    for outline in roads.outline_id[roads.dwithin(sites.geometry[sites["rank"].idxmin()], 45)]:
        edit(folder, "UPDATE roads SET verified = 'rubble' WHERE outline_id = ?", outline)
    run("report", folder)
    sites = layer(folder, "collapses").sort_values("rank")
    routes = layer(folder, "routes").set_index("site_id")
    page = visit(folder / "map.html")
    drawn = f"""Object.values({MAP}._layers).filter((one) => one.options.color === "#1f8fff")
        .map((one) => one.getLatLngs().map(({{ lat, lng }}) => [lng, lat]))"""
    assert 0 < len(routes) < len(sites)
    for site in sites[:10].itertuples():
        page.evaluate(f"location.hash = 'site={site.site_id}'")
        popup = page.locator(".leaflet-popup-content", has_text=site.site_id).inner_text()
        lines = gpd.GeoSeries(list(map(LineString, page.evaluate(drawn))), crs=4326)
        if site.reached == 0:
            assert lines.empty and "No clear road reaches it" in popup
        else:
            (line,) = lines.to_crs(routes.crs)
            assert line.hausdorff_distance(routes.geometry[site.site_id]) < 0.2
            assert f"{site.route_m:,.0f} m from a way in" in popup
        assert ("section of it has rubble" in popup) == (site.street_access == "rubble")

    (first,) = layer(folder, "roads").query("clear_order == 1").itertuples()
    page.click("#to-clear summary")
    page.click("#to-clear button")
    popup = page.locator(".leaflet-popup-content", has_text="Rubble to clear").inner_text()
    assert first.name in popup and f"{first.opens_sites:.0f} cut-off site" in popup
    assert first.name in visit(folder / "report.html").inner_text("#to-clear")

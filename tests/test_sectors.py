"""Sectors, worksite ids, the buildings in each site, and the packs that teams are sent."""

import re
from pathlib import PureWindowsPath

import geopandas as gpd
import pandas as pd
import pytest
import shapely
from helpers import (
    BUILDINGS,
    ORTHO,
    TOWN,
    edit,
    files_holding,
    layer,
    read_image,
    refusal,
    run,
    write_image,
)
from hypothesis import example, given
from hypothesis import strategies as st
from pypdf import PdfReader

from geodamage.damage.site_list import listed_sites, with_building_counts, with_site_ids
from geodamage.labels.site_ids import lasting_ids, no_sites, registered
from geodamage.labels.worksites import with_worksites
from geodamage.project.packs import folder_names
from geodamage.vectors.region import Region
from geodamage.vectors.sectors import read_sectors

SCRIPT = "<img src=x onerror=window.ran=1>{nb}$x$"
OUTSIDE = "Outside the sectors"


def strips(folder, names, column="sector"):
    """Save sectors that cut the town from west to east. None leaves a gap."""
    blocks = layer(folder)
    west, south, east, north = blocks.total_bounds
    step = (east - west) / len(names)
    boxes = [
        shapely.box(west + n * step, south, west + (n + 1) * step, north) for n in range(len(names))
    ]
    sectors = gpd.GeoDataFrame({column: names}, geometry=boxes, crs=blocks.crs).dropna()
    sectors.to_crs(4326).to_file(path := folder.parent / "sectors.geojson")
    return path


def sites(folder):
    return layer(folder, "collapses").set_index("site_id")


def packs(folder):
    return sorted(path.name for path in (folder / "sectors").iterdir())


def waypoints(folder, name):
    return gpd.read_file(folder / "sectors" / name / f"{name}.gpx", layer="waypoints")


def sheet(folder, name):
    pages = PdfReader(folder / "sectors" / name / f"{name}.pdf").pages
    text = " ".join(" ".join(page.extract_text() for page in pages).split())
    return text, sum(len(page.images) for page in pages)


def test_an_id_outlasts_redrawn_sectors_and_is_never_given_again(folder, clean):
    assert sites(folder)[["sector", "worksite_id", "buildings"]].isna().all(axis=None)
    run("report", folder, "--sectors", strips(folder, ["A", "Sector B", None], column="Name"))
    first = sites(folder).sort_values("rank")
    for name, letter in {"A": "A", "Sector B": "B"}.items():
        ids = first.worksite_id[first.sector == name].tolist()
        assert ids and ids == [f"{letter}-{n + 1}" for n in range(len(ids))]
    outside = first.sector.isna()
    assert outside.any() and first.worksite_id[outside].isna().all()
    assert layer(folder).geometry.equals(clean.geometry)

    in_a = (first.sector == "A").sum()
    edit(folder, "DELETE FROM collapses WHERE worksite_id = ?", f"A-{in_a}")
    run("report", folder, "--sectors", strips(folder, ["C", "C", "a"]))
    second = sites(folder).loc[first.index]
    assert second.worksite_id[~outside].equals(first.worksite_id[~outside])
    assert set(second.sector[~outside]) == {"C"}
    assert second.worksite_id[outside].iloc[0] == f"a-{in_a + 1}"

    run("report", folder, "--forget", "sectors")
    third = sites(folder).loc[first.index]
    assert third.sector.isna().all() and third.worksite_id.equals(second.worksite_id)


def test_a_new_scene_keeps_the_sectors_and_a_pack_tells_of_a_site_that_it_hides(folder, map_town):
    path = strips(folder, ["A"])
    run("report", folder, "--sectors", path)
    before = sites(folder)
    path.unlink()
    pixels, profile = read_image()
    hidden = before[before.worksite_id == "A-1"].buffer(15).total_bounds
    left, top = map(round, ~profile["transform"] * hidden[[0, 3]])
    right, bottom = map(round, ~profile["transform"] * hidden[[2, 1]])
    pixels[:, max(top, 0) : bottom, max(left, 0) : right] = 0
    scene = write_image(folder.parent / "day2.tif", pixels, nodata=0, **profile)
    map_town(scene, "--forget", "scenes", "--export", "packs")

    after = sites(folder)
    kept = after.index.intersection(before.index)
    assert len(kept) > 10 and after.worksite_id[kept].equals(before.worksite_id[kept])
    assert "A-1" in set(layer(folder, "vanished_sites").worksite_id) - set(after.worksite_id)
    assert "A-1" not in set(waypoints(folder, "A").name)
    assert re.search(r"A-1 · [\d., ]+ · The new image does not see this", sheet(folder, "A")[0])


def test_each_open_site_is_in_one_pack_and_outdated_packs_go(folder, visit):
    run("report", folder, "--export", "packs", "--export", "gpx")
    districts = sorted(layer(folder, "admin").unit)
    assert packs(folder) == districts
    (own := folder / "sectors" / districts[0] / "my notes.pdf").write_text("mine")

    edit(folder, "UPDATE collapses SET verified = 'false' WHERE rank = 1")
    run("report", folder, "--sectors", strips(folder, ["A", SCRIPT, None]))
    odd = folder_names([SCRIPT])[0]
    assert packs(folder) == sorted(["A", OUTSIDE, odd, districts[0]])
    assert list(own.parent.iterdir()) == [own]

    found = layer(folder, "collapses")
    (false,) = found.site_id[found.verified == "false"]
    found = found.dropna(subset="rank").sort_values("rank").fillna({"sector": OUTSIDE})
    found["called"] = found.worksite_id.fillna(found.site_id)
    assert (
        gpd.read_file(folder / "collapses.gpx", layer="waypoints").name.tolist()
        == found.called.tolist()
    )
    for name, sector in {"A": "A", OUTSIDE: OUTSIDE, odd: SCRIPT}.items():
        listed = found[found.sector == sector]
        points = waypoints(folder, name)
        assert points.name.tolist() == listed.called.tolist()
        assert points.geometry.y.tolist() == pytest.approx(listed.latitude.tolist(), abs=1e-6)
        gpx = folder / "sectors" / name / f"{name}.gpx"
        routed = listed.called[listed.route_m.notna()].tolist()
        assert routed and gpd.read_file(gpx, layer="tracks").name.tolist() == routed

        text, pictures = sheet(folder, name)
        assert sector in text and false not in text and "name victims" not in text
        assert pictures == 1 + len(listed) and "with no rubble seen" in text
        assert all(
            f"{one.latitude:.5f}, {one.longitude:.5f}" in text for one in listed.itertuples()
        )
        page = visit(gpx.with_suffix(".html"), width=360)
        assert sector in page.inner_text("h1") and page.locator("article img").count() == len(
            listed
        )
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.locator("svg a").last.click()
        assert page.inner_text("article:target h3").split()[0] == listed.called.iloc[0]

    page = visit(folder / "map.html")
    page.fill("#search", "a 2")
    page.press("#search", "Enter")
    assert "Worksite A-2," in page.inner_text(".leaflet-popup h2")


def test_a_pack_has_its_own_reports_and_notes_and_no_cleared_site(folder, visit, monkeypatch):
    monkeypatch.setattr("geodamage.outputs.wall_map.page._installed", list)
    run("report", folder, "--sectors", strips(folder, ["A", "B"]))
    cleared = sites(folder).set_index("worksite_id").loc["A-2"]
    edit(folder, "ALTER TABLE collapses ADD COLUMN hazard TEXT")
    edit(folder, "UPDATE collapses SET hazard = 'gas leak' WHERE worksite_id = 'B-1'")
    (radio := folder.parent / "radio.csv").write_text(
        "worksite_id,longitude,latitude,label,status,note\n"
        f"A-1,,,confirmed,searching,Zeynep {SCRIPT}\n"
        "A-2,,,,cleared,nobody inside\n"
        f",{cleared.longitude},{cleared.latitude},damaged,,knocking heard\n"
        f",{cleared.longitude},{cleared.latitude + 0.1},damaged,,far village 輪\n",
        encoding="utf-8",
    )
    run("report", folder, "--labels", radio, "--export", "packs")
    a, b, outside = (sheet(folder, name)[0] for name in ("A", "B", OUTSIDE))
    page = visit(folder / "sectors/A/A.html").inner_text("body")
    for text in (a, page):
        assert f"Zeynep {SCRIPT}" in text and "knocking heard" in text and "name victims" in text
        assert "confirmed, searching" in text and not re.search(r"A-2\b|nobody inside", text)
    assert "far village □" in outside and "gas leak" in b and "name victims" not in b
    assert sorted(files_holding(folder / "sectors", "Zeynep")) == ["A.html"]
    assert "A-2" not in set(waypoints(folder, "A").name)
    assert "gas leak" in waypoints(folder, "B").set_index("name").desc["B-1"]

    radio.write_text("worksite_id,label,note\nA-2,confirmed,a voice after all\n")
    run("report", folder, "--labels", radio)
    assert "a voice after all" in sheet(folder, "A")[0]


def test_a_site_on_a_border_stays_with_its_team():
    halves = [shapely.box(x, 0, x + 100, 100) for x in (0, 100)]
    sectors = gpd.GeoDataFrame({"sector": ["A", "B"]}, geometry=halves)
    register = pd.DataFrame({"site_id": ["S"], "worksite_id": ["A-1"]})
    for x, expected in {103: "A", 120: "B"}.items():
        site = gpd.GeoDataFrame({"site_id": ["S"]}, geometry=[shapely.Point(x, 50).buffer(9)])
        assert with_worksites(site.assign(rank=1), sectors, register).sector[0] == expected


def test_a_crowded_pack_says_what_it_leaves_out(folder, monkeypatch, caplog):
    monkeypatch.setattr("geodamage.project.packs.MOST_PICTURES", 3)
    monkeypatch.setattr("geodamage.project.packs.MOST_SITES", 10)
    monkeypatch.setattr("geodamage.outputs.packs.pictures.MOST_LEGIBLE_IDS", 3)
    monkeypatch.setattr("geodamage.outputs.packs.pictures.MOST_DETAILS", 1)
    run("report", folder, "--sectors", strips(folder, ["A"]), "--export", "packs")
    text, pictures = sheet(folder, "A")
    ids = sites(folder).sort_values("rank").index
    assert pictures == 2 + 3 and [one for one in ids if one in text] == list(ids[:10])
    assert f"{len(ids)} open sites" in text and "7 are listed without a picture" in text
    assert f"The last {len(ids) - 10} are only in the GPX" in text
    assert f"{len(ids) - 10} open sites are only in their pack's GPX" in caplog.text
    waypoints = gpd.read_file(folder / "sectors/A/A.gpx", layer="waypoints")
    assert waypoints.name.tolist() == sites(folder).worksite_id[ids].tolist()


def test_sectors_of_another_place_change_nothing(folder):
    before = (folder / "damage.gpkg").read_bytes()
    gpd.GeoSeries([shapely.box(0, 0, 1, 1)], crs=4326).to_file(far := folder.parent / "far.geojson")
    assert "does not overlap" in refusal("report", folder, "--sectors", far)
    assert "does not overlap" in refusal("map", ORTHO, "--sectors", far, "-o", folder)
    assert (folder / "damage.gpkg").read_bytes() == before


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({}, ["A", "B", "C"]),
        ({"id": [7, 8, 9]}, ["A", "B", "C"]),
        ({"Name": ["a", None, " North "]}, ["B", "North", "a"]),
        ({"Sektör": [1, 1, None], "name": ["x", "y", "z"]}, ["1", "A"]),
    ],
)
def test_sectors_are_named_as_their_file_says(columns, names):
    boxes = [shapely.box(x, 0, x + 100, 100) for x in (500_000, 500_200, 500_400)]
    region = Region("EPSG:32634", shapely.union_all(boxes))
    drawn = gpd.GeoDataFrame(columns, geometry=boxes, crs=region.crs)
    assert read_sectors(drawn, region).sector.tolist() == names


@given(st.lists(st.text(max_size=60), max_size=6))
@example(["A", "a", "a_2", "..", "CON", "com¹", "x. ", "ı", "I", "é", "e\u0301", "a/b", "山" * 99])
def test_any_names_make_folders_on_every_system(names):
    folders = folder_names(names)
    assert len({folder.upper() for folder in folders}) == len(names)
    for folder in folders:
        assert not re.search(r'[\x00-\x1f<>:"/\\|?*.]|^ | $|^$', folder)
        assert not PureWindowsPath(folder).is_reserved() and len(folder.encode()) < 240


places = st.lists(st.integers(0, 7), unique=True)
names = st.lists(st.sampled_from(["A", "a", "Sector A", "B", "1"]), min_size=2, max_size=2)


@given(st.lists(st.tuples(places, names), min_size=2, max_size=4))
def test_a_worksite_id_names_one_place_for_good(runs):
    register, named = no_sites(32634), {}
    halves = [shapely.box(x, -20, x + 150, 20) for x in (-25, 125)]
    for number, (spots, letters) in enumerate(runs):
        shapes = [shapely.Point(x * 50 + number, 0).buffer(9) for x in spots]
        found = gpd.GeoDataFrame(geometry=shapes, crs=32634).assign(certainty="likely", drawn=False)
        found = found.assign(site_id=pd.array([f"S{n}" for n in found.index], "str"), rank=1)
        found["site_id"] = lasting_ids(found, register)
        found = with_worksites(
            found, gpd.GeoDataFrame({"sector": letters}, geometry=halves), register
        )
        register = registered(register, found, number, "image")
        assert found.worksite_id.notna().tolist() == [spot < 6 for spot in spots]
        for spot, worksite in found.worksite_id.set_axis(spots).dropna().items():
            assert named.setdefault(spot, worksite) == worksite
    assert len({worksite.upper() for worksite in named.values()}) == len(named)


def test_a_site_counts_its_collapsed_buildings_as_corrected(map_town):
    folder = map_town(*TOWN, "--footprints", BUILDINGS)
    buildings, found = layer(folder, "buildings"), sites(folder)
    housed = buildings.dropna(subset="site_id")
    assert set(housed.state) == {"collapsed"}
    assert len(housed) > 0.9 * (buildings.state == "collapsed").sum()
    assert housed.intersects(found.geometry[housed.site_id], align=False).all()
    assert found.buildings[found.buildings > 0].to_dict() == housed.site_id.value_counts().to_dict()

    one = housed.iloc[0]
    edit(folder, "UPDATE buildings SET verified = 'standing' WHERE outline_id = ?", one.outline_id)
    run("report", folder)
    assert sites(folder).buildings[one.site_id] == found.buildings[one.site_id] - 1


def test_sites_rank_by_their_buildings_and_one_with_no_footprint_stays_in_sight():
    sides = {"shed": 5, "one": 30, "three": 30, "unmapped": 60, "faint": 25, "field": 90}
    shapes = [
        shapely.box(n * 200, 0, n * 200 + side, side) for n, side in enumerate(sides.values())
    ]
    found = gpd.GeoDataFrame({"site_id": list(sides)}, geometry=shapes).assign(
        certainty=["possible", "likely", "likely", "likely", "possible", "possible"],
        p_collapsed=[0.2, 0.8, 0.8, 0.8, 0.3, 0.3],
        verified=["confirmed", *[None] * 5],
        area_m2=shapely.area(shapes),
        status=None,
        block_id="B",
    )
    houses = [shapely.box(x, 0, x + 9, 9) for x in (0, 200, 400, 410, 420, 800)]
    buildings = gpd.GeoDataFrame(geometry=houses).assign(state="collapsed", verified=None)
    counted = with_building_counts(found, with_site_ids(buildings, found))
    blocks = gpd.GeoDataFrame({"block_id": ["B"], "unit": ["all"]}, geometry=shapes[:1])
    ranked = listed_sites(counted, blocks, None).sort_values("rank")
    assert ranked.site_id.tolist() == ["unmapped", "three", "one", "faint", "shed", "field"]

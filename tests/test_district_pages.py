"""A map that is too large for one page. The limits are lowered, so that the sample town is one."""

import json
import re
import shutil
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import ROADS, TOWN, files_holding, layer, read_image, run, verify, write_image
from pages import MAP, set_results

from geodamage.errors import InputError
from geodamage.workflows import Request, map_damage

LIMITS = "geodamage.outputs.web_map"


def data_of(page):
    return json.loads(re.search(r"const data = (.*);", page.read_text("utf-8"))[1])


def column(layer, name):
    return [row[layer["columns"].index(name)] for row in layer["rows"]]


def pages_of(folder):
    return sorted(folder.glob("districts/*.html"))


def check_all_is_on_one_page(folder):
    held = list(map(data_of, pages_of(folder)))
    blocks = [one for data in held for one in column(data["blocks"], "block_id")]
    sites = [one for data in held for one in column(data["sites"], "site_id")]
    assert sorted(blocks) == sorted(layer(folder).index)
    assert sorted(sites) == sorted(layer(folder, "collapses").site_id)
    assert sum(len(data["routes"]["ends"]) for data in held) == len(layer(folder, "routes"))


@pytest.fixture(scope="module")
def province(sample, tmp_path_factory):
    folder = shutil.copytree(sample, tmp_path_factory.mktemp("province") / "out")
    first = layer(folder, "collapses").sort_values("rank").site_id.iloc[0]
    (reports := folder.parent / "radio.csv").write_text(
        f"site_id,status,note\n{first},searching,Zeynep\nNOSUCH,searching,Nowhere Man\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"{LIMITS}.LARGEST_TOWN_KM2", 0.1)
        run("report", folder, "--labels", reports)
    return folder


def test_each_district_has_a_page_and_the_overview_no_report(sample, province):
    assert not (sample / "districts").exists()
    assert [page.stem for page in pages_of(province)] == ["Hillside", "Old Town"]
    check_all_is_on_one_page(province)
    worst = layer(province, "collapses").sort_values("rank").unit.iloc[0]
    assert sorted(files_holding(province, "Zeynep")) == [f"{worst}.html", "damage.gpkg"]
    assert len(files_holding(province, "Nowhere Man")) == 3
    assert all("can name victims" in page.read_text("utf-8") for page in pages_of(province))


def test_links_and_searches_reach_the_right_page(visit, province, clean):
    sites = layer(province, "collapses").sort_values("rank")
    one, other = sites.drop_duplicates("unit").itertuples()
    page = visit(province / "map.html")
    sure = sites[sites.certainty == "likely"].unit.value_counts()
    rows = page.locator("#pages li").all_text_contents()
    assert [re.search(r"(\d+) likely", row)[1] for row in rows] == list(map(str, sure))

    def shows(site):
        page.wait_for_selector(f".leaflet-popup h2:has-text('{site.site_id}')")
        assert page.inner_text("h1").startswith(site.unit)
        assert f"{site.rank:.0f} of {len(sites)}" in page.inner_text(".leaflet-popup")

    page.evaluate(f"location.hash = 'site={one.site_id.lower()}'")
    shows(one)
    page.evaluate(f"location.hash = 'site={other.site_id}'")
    page.click("#gone a")
    shows(other)
    page.fill("#search", one.site_id)
    page.click("#found a")
    page.click("#found a:has(small)")
    shows(one)

    page.click("text=All districts")
    page.wait_for_selector("[data-ready] #pages")
    block = clean[clean.unit == other.unit].iloc[0]
    page.locator("#search").press_sequentially(f"{block.latitude} {block.longitude}")
    page.keyboard.press("Enter")
    page.wait_for_selector(f".leaflet-popup :text('{block.streets}')")
    page.click("text=All districts")
    page.wait_for_selector("[data-ready] #pages")
    spot = page.evaluate(f"{MAP}.latLngToContainerPoint([{block.latitude}, {block.longitude}])")
    page.click(".folium-map", position=spot)
    page.wait_for_selector(f"h1:has-text('{other.unit}')")
    page.goto((province / "map.html").as_uri() + "#site=Z00Z00")
    assert page.inner_text("#gone") == "This map has no site Z00Z00."


def test_an_unseen_district_does_not_pass_for_a_quiet_one(folder, visit, monkeypatch):
    def clouded(results):
        blocks = results.blocks.copy()
        blocks.loc[blocks.unit == "Hillside", ["damage", "seen_share"]] = "not_assessed", 0.0
        hidden = blocks.geometry[blocks.unit == "Hillside"].union_all()
        return {
            "blocks": blocks,
            "collapses": results.collapses[results.collapses.disjoint(hidden)],
        }

    monkeypatch.setattr(f"{LIMITS}.LARGEST_TOWN_KM2", 0.1)
    set_results(folder, clouded)
    row = visit(folder / "map.html").locator("#pages li", has_text="Hillside")
    assert "damage is unknown" in row.inner_text() and row.locator(".not_assessed").count()
    hatched = data_of(folder / "map.html")["unseen"]
    assert len(hatched) >= (layer(folder).unit == "Hillside").sum()


def test_with_no_districts_a_heavy_page_is_halved_and_stale_pages_go(folder, monkeypatch):
    def undivided(results):
        inputs = {name: file for name, file in results.about.inputs.items() if name != "admin"}
        return {"about": replace(results.about, inputs=inputs)}

    limit = (folder / "map.html").stat().st_size - 6000
    with monkeypatch.context() as patch:
        patch.setattr(f"{LIMITS}.LARGEST_PAGE", limit)
        set_results(folder, undivided)
    pages = pages_of(folder)
    assert len(pages) > 1 and all(page.stem.startswith("Map part") for page in pages)
    assert max(page.stat().st_size for page in [*pages, folder / "map.html"]) <= limit
    check_all_is_on_one_page(folder)

    (own := folder / "districts/mine.html").write_text("mine")
    run("report", folder)
    assert pages_of(folder) == [own] and "blocks" in data_of(folder / "map.html")


def test_a_huge_district_is_cut_and_an_earlier_issue_keeps_its_pages(
    folder, map_town, monkeypatch, clean
):
    monkeypatch.setattr(f"{LIMITS}.MOST_BLOCKS", clean.unit.value_counts().max() - 1)
    run("report", folder)
    names = [page.name for page in pages_of(folder)]
    assert len(names) > 2 and any("part 2" in name for name in names)
    check_all_is_on_one_page(folder)
    west, south, _, north = clean.total_bounds
    map_town(*TOWN, "--bbox", f"{west},{south},{west + 150},{north}")
    assert [page.name for page in pages_of(folder / "issues/1")] == names
    assert not (folder / "districts").exists()


def test_a_label_rewrites_only_the_page_of_its_district(folder, clean, monkeypatch):
    def written():
        return {path.name: path.stat().st_ino for path in [*pages_of(folder), folder / "cover.tif"]}

    monkeypatch.setattr(f"{LIMITS}.LARGEST_TOWN_KM2", 0.1)
    run("report", folder)
    before = written()
    verify(folder, {clean.query("unit == 'Hillside' and damage == 'slight'").index[0]: "severe"})
    run("report", folder)
    assert [name for name, file in written().items() if file != before[name]] == ["Hillside.html"]


@pytest.fixture
def two_districts(scheduler, tmp_path, monkeypatch):
    """The request for a map whose small western district is finished long before the other."""
    pixels, place = read_image()
    image = write_image(tmp_path / "a.tif", np.tile(pixels[:, :448], (1, 1, 8)), **place)
    west, north = place["transform"] * (0, 0)
    halves = shapely.box([west, west + 400], north - 224, [west + 400, west + 9000], north)
    admin = gpd.GeoDataFrame({"name": ["West/1", "East"]}, geometry=halves, crs=place["crs"])
    monkeypatch.setattr(f"{LIMITS}.LARGEST_TOWN_KM2", 0.1)
    return Request([image], roads=ROADS, admin=admin, output=tmp_path / "out", scheduler=scheduler)


def test_a_finished_district_opens_while_the_rest_run(two_districts, tmp_path, visit):
    output = two_districts.folder
    looks = {}

    def look(done, total):
        for page in output.glob("geodamage_work/first_looks/*/map.html"):
            looks.setdefault(page.parent.name, (done < total, shutil.copy(page, tmp_path)))

    map_damage(two_districts, look)
    assert looks == {"West_1": (True, str(tmp_path / "map.html"))}
    assert not (output / "geodamage_work/first_looks").exists()

    early = data_of(tmp_path / "map.html")
    final = data_of(output / "districts/West_1.html")
    for name, columns in {"blocks": ["block_id", "final"], "sites": ["latitude", "final"]}.items():
        first, last = (
            pd.DataFrame(data[name]["rows"], columns=data[name]["columns"])[columns]
            for data in (early, final)
        )
        assert len(last) and sorted(first.values.tolist()) == sorted(last.values.tolist())
    assert not set(column(early["sites"], "site_id")) & set(layer(output, "collapses").site_id)
    assert "A first look" in visit(tmp_path / "map.html").inner_text("#panel")


@pytest.mark.slow
def test_each_part_of_a_first_look_warns_and_goes_when_the_run_fails(two_districts, monkeypatch):
    looks = two_districts.folder / "geodamage_work/first_looks"
    parts = []

    def fail_after_a_look(done, total):
        parts.extend(page.read_text("utf-8") for page in looks.glob("*/districts/*.html"))
        if parts:
            raise InputError("refused")

    monkeypatch.setattr(f"{LIMITS}.MOST_BLOCKS", 10)
    with pytest.raises(InputError, match="refused"):
        map_damage(two_districts, fail_after_a_look)
    assert len(parts) > 1 and all("its site numbers do not last" in part for part in parts)
    assert not looks.exists()

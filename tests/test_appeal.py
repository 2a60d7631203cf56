"""Figures for an appeal: the table of consequences, P-codes, and pages that are fit to publish."""

import gzip
import shutil
import subprocess
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from helpers import (
    BUILDINGS,
    DISTRICTS,
    ORTHO,
    about,
    edit,
    layer,
    refusal,
    require,
    run,
    verify,
    write_image,
)
from hypothesis import given
from hypothesis import strategies as st
from pages import PAGE_WIDTH, check_first_page, page_texts, set_results
from PIL import Image
from pypdfium2 import PdfDocument

from geodamage.damage.people import people_in_blocks
from geodamage.outputs.wall_map.page import FRAME, HEIGHT
from geodamage.vectors.admin_levels import higher_units, pcodes
from geodamage.vectors.population import read_population
from geodamage.vectors.region import Region

AGENCY = "Yardım <b>& Co"
CODES = ["XA0101", "XA0201"]


def population_raster(path, blocks, crs, cell):
    """Write uneven counts in the cells that lie well inside the blocks, and return their sum."""
    ground = gpd.GeoSeries([blocks.union_all().buffer(-30)], crs=blocks.crs).to_crs(crs)
    west, south, east, north = ground.total_bounds
    place = rasterio.transform.from_origin(west, north, cell, cell)
    shape = round((north - south) / cell), round((east - west) / cell)
    counts = np.random.default_rng(0).uniform(0, 40, shape).astype("float32")
    counts[rasterio.features.geometry_mask(ground, shape, place)] = -200
    write_image(path, counts[None], crs=crs, transform=place, nodata=-200)
    return counts[counts >= 0].sum()


@pytest.fixture(scope="module")
def town(sample, clean, scheduler, tmp_path_factory):
    """The sample with every input, two districts of one name, and a block set by an analyst."""
    inputs = tmp_path_factory.mktemp("appeal")
    folder = shutil.copytree(sample, inputs / "out")
    levels = {"ADM0_EN": "Land", "ADM1_EN": ["Coast", "Hills"], "ADM1_PCODE": ["XA01", "XA02"]}
    districts = gpd.read_file(DISTRICTS)[["geometry"]]
    districts.assign(**levels, ADM2_EN="Centre", ADM2_PCODE=CODES).to_file(inputs / "adm.shp")
    houses = gpd.read_file(BUILDINGS)[["geometry"]].assign(osm_id=1, pcode="mine")
    houses["building:levels"] = np.resize(["2", "5", None], len(houses))
    houses.to_file(inputs / "houses.gpkg")
    people = population_raster(inputs / "people.tif", clean, 4326, 0.0003)

    sites = layer(sample, "collapses")
    quiet = clean[clean.damage == "slight"].representative_point()
    spots = [
        sites.representative_point()[sites["rank"].idxmin()],
        quiet[quiet.distance(sites.union_all()).idxmax()],
    ]
    spots = gpd.GeoSeries(spots, crs=clean.crs).to_crs(4326)
    rows = {"Name": ["<i>Şifa", "Okul"], "Type": "clinic", "Lat": spots.y, "Lon": spots.x}
    pd.DataFrame(rows).to_csv(inputs / "facilities.csv", sep=";", decimal=",", index=False)
    Image.new("RGB", (900, 300), (10, 200, 90)).save(inputs / "logo.jpg")

    verify(folder, {quiet.index[0]: "severe"})
    edit(folder, "UPDATE roads SET verified = 'rubble' WHERE fid % 5 = 0")
    run(
        *("map", ORTHO, "--scheduler", scheduler, "-o", folder, "--forget", "reference"),
        *("--admin", inputs / "adm.shp", "--footprints", inputs / "houses.gpkg", "--storeys", 3),
        *("--population", inputs / "people.tif", "--facilities", inputs / "facilities.csv"),
        *("--organisation", AGENCY, "--contact", "a@example.org", "--logo", inputs / "logo.jpg"),
        *("--credit", "Sky, CC BY", "--credit-for", "population=Census, x=y"),
        *(f"--export={kind}" for kind in ("geojson", "shp", "kml", "gpx", "pdf")),
    )
    return folder, people


def test_every_number_on_the_first_page_agrees_with_the_summary_and_the_layers(visit, town):
    folder, people = town
    page = visit(folder / "report.html")
    check_first_page(page, folder)
    assert layer(folder, "admin").people.sum() == pytest.approx(people, rel=0.002)

    first, second, *_ = page_texts(page.pdf(prefer_css_page_size=True))
    for words in (AGENCY, "a@example.org", "not casualties", "<i>Şifa", "Severe: over 70%"):
        assert words in first
    for credit in ("Sky, CC BY", "Census, x=y", "OpenStreetMap", "roads.geojson, credit and terms"):
        assert credit in page.inner_text("#sources")
    assert "no endorsement" in first and "Findings in detail" in second
    assert "nchecked" not in page.inner_text("body") and "verified 1 of" in first
    assert page.evaluate("logo.naturalWidth") == 600 and page.is_visible("#locator path")
    assert visit(folder / "report.html", width=360).evaluate(PAGE_WIDTH) == 360


def test_debris_is_the_floor_of_collapsed_footprints_and_of_sites_without_one(town):
    houses, sites = layer(town[0], "buildings"), layer(town[0], "collapses")
    fallen = houses[houses.state == "collapsed"]
    bare = sites[(sites.certainty == "likely") & ~sites.intersects(houses.union_all())]
    floor_m2 = (fallen.area * fallen["building:levels"].astype(float).fillna(3)).sum()
    floor_m2 += 3 * bare.built_m2.sum()
    whole = layer(town[0], "totals").iloc[-1]
    assert [whole.debris_t_low, whole.debris_t_high] == pytest.approx(
        [0.5 * floor_m2, 1.1 * floor_m2], rel=0.005
    )
    assert 0 < sites.built_m2.sum() < sites.area_m2.sum()


def test_every_row_has_its_pcode_and_each_level_its_totals(town):
    folder, _ = town
    admin = layer(folder, "admin")
    assert list(admin.pcode) == CODES and admin.unit.is_unique
    for name, shape in pyogrio.list_layers(folder / "damage.gpkg"):
        if shape and name != "totals":
            rows = layer(folder, name).reset_index()
            assert rows.pcode.isin(CODES).all(), name
            for code, district in zip(CODES, admin.geometry, strict=True):
                inside = rows.within(district.buffer(-20)) & (name != "routes")
                assert (rows.pcode[inside] == code).all(), name
    assert set(layer(folder, "buildings").input_pcode) == {"mine"}
    for path in [*folder.glob("*.geojson"), *folder.glob("*.shp.zip")]:
        assert gpd.read_file(path).pcode.isin(CODES).all(), path.name
    assert CODES[0] in (folder / "collapses.gpx").read_text("utf-8")
    assert CODES[0] in (folder / "districts.kml").read_text("utf-8")
    exported = gpd.read_file(folder / "districts.geojson").to_crs(admin.crs)
    assert list(exported.area) == pytest.approx(list(admin.area), rel=1e-3)
    assert list(exported.people) == list(admin.people)

    table = pd.read_csv(folder / "summary.csv")
    assert list(table.unit[2:]) == ["Coast", "Hills", "Land"] and table.pcode[2:].isna().all()
    assert list(table.ADM1_PCODE[2:4]) == ["XA01", "XA02"]
    sums = table.groupby("level")[["blocks", "collapses", "collapsed_buildings"]].sum()
    assert len(sums) == 3 and len(sums.drop_duplicates()) == 1


@pytest.mark.parametrize(
    "code", ["adm2_pcode", "ADM2_PCODE", "admin2Pcode", "admin2Pcod", "P-code"]
)
def test_pcodes_are_found_under_each_name_and_provinces_join_their_districts(code):
    columns = {"admin1Name": ["A", "A", "B"], "admin2Name": list("xyz"), code: list("123")}
    districts = gpd.GeoDataFrame(columns, geometry=shapely.box([0, 1, 2], 0, [1, 2, 3], 1))
    assert list(pcodes(districts)) == list("123")
    (provinces,) = higher_units(districts)
    assert dict(zip(provinces.unit, provinces.area, strict=True)) == {"A": 2, "B": 1}


def test_the_wall_map_has_the_table_and_its_publisher(town):
    (text,) = page_texts(town[0] / "wall_map.pdf")
    whole = layer(town[0], "totals").iloc[-1]
    figures = [whole.people_in_damaged_blocks, whole.people, whole.debris_t_high]
    for words in (AGENCY, "a@example.org", "Census, x=y", "<i>Şifa", *CODES):
        assert words in text
    assert all(f" {figure:,.0f} " in text for figure in figures)


def test_gdal_finds_a_site_on_the_wall_map_by_its_position(town):
    require(shutil.which("gdaltransform"), "gdal-bin")
    path = town[0] / "wall_map.pdf"
    sites = layer(town[0], "collapses").query("certainty == 'likely'")
    spots = sites.representative_point().to_crs(4326)
    command = [
        "gdaltransform",
        "--config",
        "GDAL_PDF_DPI",
        "144",
        "-i",
        "-t_srs",
        "EPSG:4326",
        path,
    ]
    typed = "\n".join(f"{spot.x} {spot.y}" for spot in spots)
    said = subprocess.run(command, input=typed, text=True, capture_output=True, check=True).stdout
    x, y, _ = np.array(said.split(), float).reshape(-1, 3).astype(int).T
    assert (y * 25.4 / 144 < HEIGHT - FRAME[1]).all()
    red, green, blue = np.asarray(PdfDocument(path)[0].render(2).to_pil().convert("RGB"))[y, x].T
    assert ((red > 200) & (green < 60) & (blue < 60)).mean() > 0.8  # the red dots of the sites


def test_the_folder_remembers_it_all_follows_corrections_and_forgets(town, scheduler, tmp_path):
    folder = shutil.copytree(town[0], tmp_path / "moved")  # away from its inputs' files
    for path in folder.iterdir():
        if path.suffix in (".geojson", ".zip", ".kml", ".gpx", ".pdf"):
            path.unlink()
    before = layer(folder, "totals").iloc[-1]
    edit(folder, "UPDATE collapses SET verified = 'false'")
    edit(folder, "UPDATE roads SET verified = 'no_rubble_seen'")
    edit(folder, "UPDATE buildings SET verified = 'standing'")
    edit(folder, "UPDATE blocks SET verified = 'slight' WHERE damage != 'not_assessed'")
    run("map", ORTHO, "--scheduler", scheduler, "-o", folder)
    after = layer(folder, "totals").iloc[-1]
    found = ["people_in_damaged_blocks", "debris_t_high", "road_km_rubble", "facilities_at_sites"]
    assert before[found].all() and not after[found].any()
    assert after.people == before.people and after.facilities == 2
    kept = ["organisation", "contact", "logo", "credits", "storeys"]
    assert [about(folder)[name] for name in kept] == [about(town[0])[name] for name in kept]

    run("report", folder, *(f"--forget={name}" for name in ("population", "facilities", *kept)))
    assert not any(about(folder)[name] for name in kept)
    assert {"people", "facilities"}.isdisjoint(pd.read_csv(folder / "summary.csv"))
    assert about(folder)["usual_storeys"] in (2, 3.5, 5)  # most footprints state theirs


def test_a_figure_without_its_input_is_left_out(sample):
    assert {"people", "debris_t_low", "facilities"}.isdisjoint(layer(sample, "admin"))
    assert "Debris" not in (sample / "report.html").read_text("utf-8")


def test_a_nearly_intact_town_reads_so_and_ground_off_the_image_is_no_headline(visit, folder):
    def intact(results):
        site = results.collapses[:1]
        tags = {"other_tags": '"amenity"=>"school","name"=>"Okul"', "state": "no_collapse_seen"}
        school = site[["block_id", "geometry"]].assign(**tags, p_collapsed=0.0, reason=None)
        return {
            "blocks": results.blocks.assign(damage="slight"),
            "collapses": site,
            "buildings": school,
            "unseen": results.blocks[:9][["geometry"]].assign(cause="outside the image"),
        }

    set_results(folder, intact)
    page = visit(folder / "report.html")
    how_bad, _, not_seen, _ = page.locator("#lead dd").all_inner_texts()
    assert how_bad.startswith("No block is severely damaged") and not_seen.startswith("All of")
    assert "outside the image" in page.inner_text("body")
    assert layer(folder, "facilities")[["name", "kind", "state"]].values.tolist() == [
        ["Okul", "school", "at_site"]
    ]


def test_each_publishers_population_keeps_its_sum(clean, tmp_path):
    region = Region(clean.crs.to_wkt(), clean.union_all())
    people = population_raster(tmp_path / "ghs.tif", clean, "ESRI:54009", 25)
    with zipfile.ZipFile(tmp_path / "ghs.zip", "w") as archive:
        archive.write(tmp_path / "ghs.tif", "GHS_POP.tif")
    zones = read_population(tmp_path / "ghs.zip", region)
    zones.rename(columns={"people": "population"}).to_crs(3857).to_file(tmp_path / "k.gpkg")
    (tmp_path / "kontur.gpkg.gz").write_bytes(gzip.compress((tmp_path / "k.gpkg").read_bytes()))
    for found in (zones, read_population(tmp_path / "kontur.gpkg.gz", region)):
        assert people_in_blocks(found, clean).sum() == pytest.approx(people, rel=0.002)


@given(st.lists(st.tuples(st.floats(0, 5000), st.floats(0, 1)), min_size=2, max_size=6))
def test_people_are_kept_whatever_is_built_or_seen_and_follow_the_buildings(cover):
    west = np.arange(len(cover)) * 100
    blocks = gpd.GeoDataFrame(
        cover, columns=["building_m2", "seen_share"], geometry=shapely.box(west, 0, west + 100, 100)
    )
    half_off_the_map = shapely.box(0, -100, len(cover) * 100, 100)
    zones = gpd.GeoDataFrame({"people": [1000]}, geometry=[half_off_the_map])
    assert people_in_blocks(zones, blocks).sum() == pytest.approx(500)
    seen = people_in_blocks(zones, blocks.assign(seen_share=1, building_m2=blocks.building_m2 + 1))
    assert np.ptp(seen / (blocks.building_m2 + 1)) == pytest.approx(0, abs=0.01)


def test_a_block_under_cloud_keeps_its_people():
    cover = {"building_m2": [3000, 0], "seen_share": [1, 0]}
    blocks = gpd.GeoDataFrame(cover, geometry=shapely.box([0, 100], 0, [100, 200], 100))
    zones = gpd.GeoDataFrame({"people": [80]}, geometry=[shapely.box(0, 0, 200, 100)])
    assert list(people_in_blocks(zones, blocks)) == pytest.approx([40, 40])


def test_no_people_are_lost_in_the_streets_between_a_users_own_blocks():
    west, south = (np.mgrid[:3, :3] * 100).reshape(2, -1)
    plots = shapely.box(west, south, west + 80, south + 80)
    blocks = gpd.GeoDataFrame(geometry=plots).assign(building_m2=3000, seen_share=1)
    zones = gpd.GeoDataFrame({"people": [900]}, geometry=[shapely.box(0, 0, 560, 280)])
    assert people_in_blocks(zones, blocks, own_blocks=True).sum() == pytest.approx(450)


def test_bad_inputs_are_refused_with_their_cure_and_change_nothing(folder, clean, tmp_path):
    province = gpd.GeoDataFrame(geometry=[clean.union_all().buffer(9000)], crs=clean.crs)
    province.assign(population=500_000).to_file(tmp_path / "province.gpkg")
    clean[["geometry"]].assign(population="1,200").to_file(tmp_path / "text.gpkg")
    population_raster(tmp_path / "far.tif", clean.set_geometry(clean.translate(9000)), 4326, 0.001)
    (tmp_path / "broken.tif").write_text("half a download")
    before = (folder / "damage.gpkg").read_bytes()
    for option, value, cause in [
        ("--population", ORTHO, "has 3 bands"),
        ("--population", DISTRICTS, "no column of people"),
        ("--population", tmp_path / "province.gpkg", "reach far beyond the image"),
        ("--population", tmp_path / "text.gpkg", "'1,200' in column population"),
        ("--population", tmp_path / "far.tif", "no value on the image"),
        ("--population", tmp_path / "broken.tif", "cannot be read"),
        ("--facilities", tmp_path / "none.csv", "no such file"),
        ("--storeys", "nan", "from 1 to 200"),
        ("--logo", DISTRICTS, "Save it as a PNG"),
        ("--credit-for", "rivers=Us", "no such input"),
    ]:
        assert cause in refusal("report", folder, option, value)
    assert (folder / "damage.gpkg").read_bytes() == before

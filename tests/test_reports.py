"""Field reports: every row shows, changes only what it speaks of, and keeps its names private."""

import shutil

import geopandas as gpd
import pandas as pd
import pyogrio
import pytest
import shapely
from helpers import BUILDINGS, TOWN, edit, exported, files_holding, layer, refusal, run
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfReader

from geodamage.labels.log import Log, as_reports
from geodamage.labels.site_ids import no_sites
from geodamage.labels.status import with_status
from geodamage.workflows import report

VICTIM = "Zeynep Karabulut"
HEADER = "site_id,worksite_id,block_id,longitude,latitude,label,status,author,note"
EXPORTS = [f"--export={kind}" for kind in ("geojson", "kml", "gpx", "csv", "shp", "pdf", "packs")]


def sites_of(folder):
    return layer(folder, "collapses").sort_values("rank").set_index("site_id")


def give(folder, *lines, name="field.csv", options=()):
    path = folder.parent / name
    path.write_text("\n".join(lines), "utf-8")
    return run("report", folder, "--labels", path, *options)


def spot(shape, crs):
    point = gpd.GeoSeries([shape.representative_point()], crs=crs).to_crs(4326)[0]
    return f"{point.x:.7f},{point.y:.7f}"


@pytest.fixture(scope="module")
def day(scheduler, clean, tmp_path_factory):
    """A town with footprints and a sector, and one file with every kind of row."""
    folder = tmp_path_factory.mktemp("day") / "out"
    sector = folder.with_name("sectors.gpkg")
    everywhere = [shapely.box(*clean.total_bounds)]
    gpd.GeoDataFrame({"name": ["C"]}, geometry=everywhere, crs=clean.crs).to_file(sector)
    inputs = "--footprints", BUILDINGS, "--sectors", sector, "--scheduler", scheduler
    run("map", *TOWN, *inputs, "-o", folder)

    sites = sites_of(folder)
    houses = layer(folder, "buildings")
    roads = layer(folder, "roads")
    ids = sites.index
    ruin = houses[houses.representative_point().within(sites.geometry.iloc[2])].geometry.iloc[0]
    house = houses[houses.distance(sites.union_all()) > 20].geometry.iloc[0]
    road = (
        roads[roads.access == "no_rubble_seen"].geometry.iloc[0].interpolate(0.5, normalized=True)
    )
    block = clean.index[clean.damage == "slight"][0]
    beyond = shapely.Point(clean.total_bounds[:2] - 3000)
    ruin, house, road, beyond = (spot(shape, sites.crs) for shape in (ruin, house, road, beyond))
    worksite = sites.worksite_id.iloc[1]
    rows = {
        "marked a site false": f"{ids[0].lower()},,,,,Intact,,Can,",
        "confirmed a site; set a site to cleared": f",{worksite},,,,confirmed,cleared,Can,",
        "set a building to standing; flagged its site": f",,{block},{ruin},intact,,Can,",
        "set a building to damaged": f",,,{house},Major-damage,,Can,{VICTIM} is alive",
        "set a road to rubble": f",,,{road},rubble,,Can,<img src=x onerror=window.ran=1>",
        "set a block to severe": f",,{block},,,severe,,{VICTIM},",
        "held back, replaced or outweighed by another label": f",,{block},,,slight,,Can,",
        "shown only, outside the mapped blocks": f",,,{beyond},destroyed,,Can,{VICTIM} calls",
        "set a site to searching, with a word that is not known": (
            f"{ids[3]},,,,,{VICTIM} heard,searching,Can,"
        ),
        "listed only, with no known id or position": "Z99Z99,,,,,confirmed,,Can,two trapped",
    }
    edit(folder, "ALTER TABLE collapses ADD COLUMN team TEXT")
    edit(folder, "ALTER TABLE blocks ADD COLUMN Notice DATE")
    edit(folder, "UPDATE collapses SET team = 'Kestrel 4' WHERE site_id = ?", ids[3])
    edit(folder, "UPDATE blocks SET Notice = '2023-02-09' WHERE block_id = ?", block)
    said = give(folder, HEADER, *rows.values(), options=EXPORTS)
    return folder, ids, rows, said


def test_every_row_shows_and_the_command_says_what_it_did(day):
    folder, _, rows, said = day
    reports = layer(folder, "reports")
    assert reports.outcome.tolist() == list(rows)
    assert reports.note.count() == 4 and reports.geometry.notna().tolist() == [True] * 9 + [False]
    assert all(f"1 {outcome} (row {n})" in said for n, outcome in enumerate(rows, 2))


def test_each_row_changes_only_what_it_speaks_of(day):
    folder, ids, _, _ = day
    sites = sites_of(folder)
    assert sites.verified.dropna().to_dict() == {ids[0]: "false", ids[1]: "confirmed"}
    assert sites.status.dropna().to_dict() == {ids[1]: "cleared", ids[3]: "searching"}
    assert sites.index[sites.review].tolist() == [ids[2]]
    buildings = layer(folder, "buildings")
    assert sorted(buildings.state[buildings.state != buildings.model_state]) == [
        "damaged",
        "standing",
    ]
    assert layer(folder, "roads").verified.dropna().tolist() == ["rubble"]
    assert "damaged" in set(exported(folder, "damaged_buildings").state)
    totals = pd.read_csv(folder / "summary.csv")
    assert totals.reported_damaged_buildings.sum() == 1
    assert totals.collapses.sum() == len(ids) - 1  # the cleared one still counts
    assert set(exported(folder, "collapses").site_id) == set(ids[2:])
    assert sites["rank"].dropna().tolist() == list(range(1, len(ids) - 1))


def test_names_reach_only_the_files_that_say_so(day):
    folder = day[0]
    pages = list(folder.glob("sectors/*/*.html"))
    holding = [page for page in pages if VICTIM in page.read_text("utf-8")]
    assert holding and all("can name victims" in page.read_text("utf-8") for page in holding)
    allowed = ["damage.gpkg", "map.html", *(page.name for page in holding)]
    assert sorted(files_holding(folder, VICTIM)) == sorted(allowed)
    assert "Zeynep" not in PdfReader(folder / "wall_map.pdf").pages[0].extract_text()
    assert "can name victims" in (folder / "map.html").read_text("utf-8")
    about = pyogrio.read_info(folder / "damage.gpkg", "reports")["layer_metadata"]
    assert "can name victims" in about["DESCRIPTION"]


def test_the_analysts_columns_reach_the_exports(day):
    folder, ids, _, _ = day
    files = {f"collapses.{ending}" for ending in ("geojson", "kml", "gpx", "csv", "shp.zip")}
    assert files <= set(files_holding(folder, "Kestrel 4"))
    assert exported(folder, "collapses").set_index("site_id").team[ids[3]] == "Kestrel 4"
    assert pd.read_csv(folder / "blocks.csv").input_Notice.dropna().tolist() == ["2023-02-09"]


def test_the_web_map_shows_reports_as_text(day, visit):
    folder, ids, rows, _ = day
    page = visit(folder / "map.html")
    popup = page.locator(".leaflet-popup-content")
    page.click("#reports summary")
    for button, outcome in zip(range(len(rows)), reversed(rows), strict=True):
        page.click(f"#reports button[value='{button}']")
        assert outcome in popup.inner_text()
    page.fill("#search", "karabulut calls")
    page.press("#search", "Enter")
    assert "outside the mapped blocks" in popup.inner_text()
    for site, words in ((ids[3], ["Kestrel 4", "searching", VICTIM]), (ids[1], ["cleared"])):
        page.fill("#search", site)
        page.press("#search", "Enter")
        assert all(word in popup.inner_text() for word in words)
    assert page.locator(f"#sites [data-site='{ids[1]}']").count() == 0


def test_reports_outlast_a_new_map_and_a_file_given_again(day, map_town, tmp_path):
    folder = shutil.copytree(day[0], tmp_path / "out")
    (folder / "wall_map.pdf").unlink()  # or these are drawn again, which is slow
    shutil.rmtree(folder / "sectors")
    before = layer(folder, "reports").drop(columns="received")
    edit(folder, "UPDATE collapses SET status = 'Cleared' WHERE site_id = ?", day[1][3])
    map_town(*TOWN)
    give(folder, HEADER, *day[2].values())
    after = layer(folder, "reports")
    assert after.report_id.equals(before.report_id) and after.note.equals(before.note)
    assert sites_of(folder).status[day[1][3]] == "cleared"


def test_a_former_site_keeps_its_reports(map_town, folder):
    sites = sites_of(folder)
    gone = sites.bounds.minx.idxmax()
    west, south, _, north = layer(folder).total_bounds
    map_town(*TOWN, "--bbox", f"{west},{south},{sites.bounds.minx[gone] - 120},{north}")
    assert gone in set(layer(folder, "vanished_sites").site_id)
    said = give(folder, "Site ID;finding;status;victims", f"{gone};damaged;searching;2")
    assert "shown at a former site" in said
    assert layer(folder, "reports").within(sites.geometry[gone]).all()
    assert sites_of(map_town(*TOWN)).status.dropna().to_dict() == {gone: "searching"}


def test_words_of_ones_own_and_a_file_for_another_map(folder):
    first, second = sites_of(folder).index[:2]
    lines = "site_id,status", f"{first},temiz", f"{second},assigned"
    give(folder, *lines)
    assert sites_of(folder).status.dropna().to_dict() == {second: "assigned"}
    give(folder, *lines, options=["--word", "temiz=cleared"])
    assert sites_of(folder).status[first] == "cleared"

    late = report(folder, labels=pd.DataFrame({"site_id": [first], "note": ["Knocking heard"]}))
    assert late.reports.outcome.iloc[-1] == "shown at a site that is cleared or false"
    assert "after it was cleared" in sites_of(folder).review_reason[first]

    (folder.parent / "other.csv").write_text("site_id,label\nZ99Z99,intact")
    assert "no row names a site" in refusal(
        "report", folder, "--labels", folder.parent / "other.csv"
    )


def test_no_file_is_refused_for_its_words(folder):
    sites = sites_of(folder)
    first, second, third = (spot(shape, sites.crs) for shape in sites.geometry[:3])
    files = {
        "mixed.csv": f"lon,lat,label\n{first},destroyed\n{second},slight",
        "bare.csv": f"lon,lat,note\n{third},Voices heard",
        "described.csv": f"site_id,damage,label\n{sites.index[3]},Roof tiles off,intact",
    }
    for name, text in files.items():
        folder.with_name(name).write_text(text)
    said = run("report", folder, *(f"--labels={folder.with_name(name)}" for name in files))
    assert "'slight' would grade a whole block" in said and layer(folder).verified.isna().all()
    assert layer(folder, "reports").outcome.tolist() == [
        "confirmed a site",
        "shown only, with a word that is not known",
        "shown only",
        "marked a site false",
    ]
    assert not sites_of(folder).review[sites.index[3]]

    give(folder, "site_id,note", f"{sites.index[3]},Knocking heard")
    assert "after it was marked false" in sites_of(folder).review_reason[sites.index[3]]


@given(
    st.lists(st.sampled_from(["assigned", "searching", "cleared", "open"]), min_size=1),
    st.booleans(),
    st.randoms(),
)
def test_the_latest_status_stands_unless_a_cleared_site_has_grown(words, grown, random):
    square = shapely.box(0, 0, 10, 10)
    rows = gpd.GeoDataFrame({"status": words}, geometry=[square] * len(words), crs=32634)
    times = pd.to_datetime(rows.index, unit="s")
    reports = as_reports(rows.assign(report_id=rows.index, time=times, site_id="A", site_m2=100))
    log = Log.empty(32634)
    for row in random.sample([*rows.index] * 2, 2 * len(rows)):
        log = log.with_reports(reports.loc[[row]])
    sites = rows[:1].assign(
        site_id="A", drawn=False, verified=None, review_reason=pd.Series(dtype="str")
    )
    (site,) = with_status(
        sites.set_geometry(sites.buffer(2 * grown)), log, no_sites(32634)
    ).itertuples()

    reopened = grown and words[-1] == "cleared"
    assert len(log.reports) == len(words) and site.review == reopened
    assert pd.isna(site.status) if reopened or words[-1] == "open" else site.status == words[-1]


@pytest.mark.parametrize(("also_cleared", "west", "stays"), [(0, 40, 0), (1, 40, 1), (0, 30, 1)])
def test_a_cleared_site_that_takes_in_an_unsearched_one_is_open_again(also_cleared, west, stays):
    former = {"A": shapely.box(0, 0, 40, 40), "B": shapely.box(west, 0, west + 6, 40)}
    register = gpd.GeoDataFrame({"site_id": [*former]}, geometry=[*former.values()], crs=32634)
    rows = register[: 1 + also_cleared]
    rows = rows.assign(report_id=rows.site_id, status="cleared", site_m2=rows.area)
    log = Log.empty(32634).with_reports(as_reports(rows.assign(time=pd.Timestamp(0))))
    whole = register[:1].set_geometry([shapely.box(0, 0, 46, 40)], crs=32634)
    whole = whole.assign(drawn=False, verified=None, review_reason=pd.Series(dtype="str"))
    assert (with_status(whole, log, register).status == "cleared").tolist() == [bool(stays)]

"""The web map, the briefing and the exports, in a real browser with no network."""

import csv

import geopandas as gpd
import numpy as np
import pytest
from helpers import (
    DISTRICTS,
    ORTHO,
    REFERENCE,
    ROADS,
    files_holding,
    layer,
    read_image,
    run,
    write_image,
)
from pages import PAGE_WIDTH, VIEW, grey

NASTY = (
    "</script><script>window.ran=1</script><img src=x onerror=window.ran=1>"
    "{{7*7}}{% x %}`${ran=1}`\"'ğ"
)
FORMULA = "=1+1 Şehitkamil"


@pytest.fixture(scope="module")
def town(scheduler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    gpd.read_file(ROADS).assign(name=NASTY).to_file(folder / "roads.gpkg")
    gpd.read_file(DISTRICTS).assign(name=[NASTY, FORMULA], code=["0701", "@2"]).to_file(
        folder / "admin.gpkg"
    )
    gpd.read_file(REFERENCE).assign(damage="slight").to_file(folder / "reference.gpkg")
    pixels, place = read_image()
    write_image(folder / "before.tif", pixels[:, : pixels.shape[1] // 2] // 2, **place)
    layers = [
        part
        for name in ("roads", "admin", "reference")
        for part in (f"--{name}", folder / f"{name}.gpkg")
    ]
    extras = [
        "--before",
        folder / "before.tif",
        "--before-acquired",
        "2022-06-01",
        "--acquired",
        "8 February 2023",
        "--credit",
        NASTY,
        "--export",
        "kml",
        "--export",
        "geojson",
    ]
    run("map", ORTHO, *layers, *extras, "--scheduler", scheduler, "-o", folder / "out")
    return folder / "out"


def test_clicks_open_the_evidence_with_names_as_text(visit, town):
    page, blocks = visit(town / "map.html"), layer(town)
    assert page.inner_text("#class-legend li >> nth=0").split()[-1] == str(
        (blocks.damage == "severe").sum()
    )
    for part in ("header", "#districts", "#sites li >> nth=0"):
        assert NASTY in page.inner_text(part)
    scale = page.inner_text(".leaflet-control-scale-line >> nth=0")
    page.mouse.click(700, 420)
    assert NASTY in page.inner_text(".leaflet-popup-content")
    for name, first in [
        ("worst", blocks.damaged_m2[blocks.damage == "severe"].idxmax()),
        ("to-review", blocks.review_rank.idxmin()),
    ]:
        page.click(f"#{name} summary")
        page.click(f"#{name} button >> nth=0")
        popup = page.locator(".leaflet-popup-content", has_text=first).inner_text()
        assert f"{blocks.latitude[first]:.5f}, {blocks.longitude[first]:.5f}" in popup
    assert page.inner_text(".leaflet-control-scale-line >> nth=0") != scale
    page.fill("#search", NASTY)
    page.press("#search", "Enter")
    page.reload()
    assert page.inner_text(".leaflet-popup h2") == NASTY


def test_every_control_changes_the_picture(visit, town):
    page = visit(town / "map.html")
    seen = {page.locator(".folium-map").screenshot()}
    actions = [
        lambda: page.check("[value=rate]"),
        lambda: page.fill("#opacity", "0.2"),
        lambda: page.uncheck("#show-sites"),
        lambda: page.uncheck("#show-roads"),
        lambda: page.check("#show-review"),
        lambda: page.check("#show-wrong"),
        lambda: page.click("#compare"),
    ]
    for act in actions:
        act()
        page.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        seen.add(page.locator(".folium-map").screenshot())
    assert len(seen) == len(actions) + 1
    assert page.is_visible("#rate-legend") and not page.is_visible("#class-legend")


def test_the_swipe_is_dragged_and_never_passes_one_image_for_the_other(visit, town):
    """The earlier image is half as bright, and has only the town's north."""
    page = visit(town / "map.html")
    page.add_style_tag(content="canvas, .site-label { display: none }")
    box = page.locator(".leaflet-after-pane img").bounding_box()
    x = int(box["x"] + box["width"] * 0.6)
    north, south = (int(box["y"] + box["height"] * share) for share in (0.25, 0.6))

    def patches():
        shot = grey(page.screenshot())
        return [shot[y : y + 30, x : x + 30] for y in (north, south)]

    after = patches()
    page.click("#compare")
    assert np.array_equal(patches(), after)
    slider = page.locator("#swipe").bounding_box()
    y = slider["y"] + slider["height"] / 2
    page.mouse.move(slider["x"] + slider["width"] / 2, y)
    page.mouse.down()
    page.mouse.move(1299, y)
    page.mouse.up()
    before, gap = patches()
    assert not np.array_equal(before, after[0]) and before.std() > 1
    assert gap.std() == 0 < after[1].std()
    labels = page.locator("#sides span")
    assert labels.all_inner_texts() == ["Before\nthe earthquake", "After\n8 February 2023"]
    left, right = (label.bounding_box() for label in labels.all())
    assert x < left["x"] < right["x"] < 1300

    # A finger that flicks, leaves the handle and lifts takes the line along, and lets it go.
    view, touch = page.evaluate(VIEW), page.context.new_cdp_session(page)
    handle = page.locator("#swipe").bounding_box()
    for kind, points in [("Start", [(handle["x"] + 20, y)]), ("Move", [(600, 700)]), ("End", [])]:
        points = [{"x": x, "y": y} for x, y in points]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    page.wait_for_url("**compare=0.24")
    page.mouse.move(900, y)
    page.reload()
    assert page.locator("#swipe").bounding_box()["x"] == pytest.approx(578, abs=5)
    page.press("#swipe", "ArrowRight")
    assert page.url.endswith("compare=0.29")
    assert page.evaluate(VIEW) == pytest.approx(view, abs=1e-5)


def test_the_picture_lies_under_its_blocks(visit, town):
    page = visit(town / "map.html")
    name = page.get_attribute(".folium-map", "id")
    corners = gpd.GeoSeries.from_xy([500_080, 500_752], [3_900_064, 3_899_616], crs=32634).to_crs(
        4326
    )
    (left, top), (right, bottom) = (
        page.evaluate(f"Object.values({name}.latLngToContainerPoint([{p.y}, {p.x}]))")
        for p in corners
    )
    box, panel = (
        page.locator(".leaflet-after-pane img").bounding_box(),
        page.locator("#panel").bounding_box()["width"],
    )
    assert [box["x"] - panel, box["y"], box["width"], box["height"]] == pytest.approx(
        [left, top, right - left, bottom - top], abs=2
    )


def test_a_large_area_gets_close_ups(visit, map_town, monkeypatch):
    monkeypatch.setattr("geodamage.workflows.network_pass.OVERVIEW_PIXELS", 5e4)
    page = visit(map_town(ORTHO, "--roads", ROADS) / "map.html")
    assert page.evaluate("document.querySelector('.leaflet-after-pane img').naturalWidth") < 300
    page.click("#worst summary")
    page.click("#worst button >> nth=0")
    assert page.locator(".leaflet-close-pane img").count() >= 1


def test_the_map_fits_a_phone(visit, town):
    page = visit(town / "map.html", width=360)
    box = page.locator(".folium-map").bounding_box()
    assert box["width"] == 360 and box["height"] > 400
    assert page.evaluate(PAGE_WIDTH) == 360


def test_the_briefing_holds_everything_and_prints_on_a4(visit, town, sample):
    page = visit(town / "report.html")
    text = page.inner_text("body")
    for part in (
        NASTY,
        FORMULA,
        "8 February 2023",
        "Not field validated",
        "What was not seen",
        "that the reference calls slight, the map agreed on",
        "Kappa",
        "Model test model",
    ):
        assert part in text
    assert (
        page.is_visible(".scale-bar")
        and page.is_visible(".north-arrow")
        and page.locator(".cards image").count() == min(12, len(layer(town, "collapses")))
    )
    pdf = page.pdf(prefer_css_page_size=True)
    assert b"/MediaBox [0 0 594" in pdf or b"/MediaBox [0 0 595" in pdf
    assert visit(town / "report.html", width=390).evaluate(PAGE_WIDTH) == 390
    assert "image date unknown" in visit(sample / "report.html").inner_text("body")


def test_the_summary_is_safe_in_excel(town):
    assert (town / "summary.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (town / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["unit"], row["code"]) for row in rows] == [(NASTY, "0701"), (f"'{FORMULA}", "'@2")]
    assert sum(int(row["blocks"]) for row in rows) == 48 and "8 February 2023" in rows[0]["image"]


@pytest.mark.parametrize("name", ["blocks", "collapses"])
@pytest.mark.parametrize("kind", ["geojson", "kml"])
def test_field_files_hold_the_layers(town, name, kind):
    found, source = gpd.read_file(town / f"{name}.{kind}", layer=0), layer(town, name)
    assert found.crs == 4326 and len(found) == len(source)
    pinned = (name, kind) == ("collapses", "kml")
    outlines = gpd.read_file(town / f"{name}.{kind}", layer="outlines") if pinned else found
    assert outlines.to_crs(source.crs).area.sum() == pytest.approx(source.area.sum(), rel=1e-3)
    assert "8 February 2023" in (town / f"{name}.{kind}").read_text("utf-8")
    if kind == "kml":
        assert not found.filter(regex="(?i)description").iloc[:, 0].str.contains("<script>").any()


def test_outputs_name_no_folder_of_the_analyst(town):
    assert not files_holding(town, town.parent.name)

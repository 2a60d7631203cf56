"""A rescue coordinator's jobs on the web map."""

import geopandas as gpd
import pytest
import shapely
from helpers import TOWN, layer, refusal, run
from pages import MAP, VIEW, colours_on, page_texts, set_results
from PIL import Image, ImageColor

from geodamage.outputs import palette

# Step through the open list, and return each popup's text, its tip, and the ground left in view.
WALK = f"""() => {{
  const map = {MAP}, frame = map.getContainer().getBoundingClientRect(), found = [];
  const box = (query) => document.querySelector(query).getBoundingClientRect();
  const ground = (x, y) => {{
    const {{ lng, lat }} = map.containerPointToLatLng([x - frame.x, y - frame.y]);
    return [lng, lat];
  }};
  for (const next = document.getElementById("next"); ; next.click()) {{
    const popup = box(".leaflet-popup-content-wrapper"), tip = box(".leaflet-popup-tip");
    found.push({{
      text: document.querySelector(".leaflet-popup-content").innerText,
      whole: popup.top >= frame.top && popup.left >= frame.left && popup.right <= frame.right,
      tip: ground(tip.x + tip.width / 2, tip.bottom),
      view: [...ground(frame.left, frame.bottom), ...ground(frame.right, popup.bottom)],
    }});
    if (next.disabled) return found;
  }}
}}"""
DRAWN = """(pane) => [...document.querySelectorAll(`.leaflet-${pane}-pane canvas`)].some((canvas) =>
  canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean))"""


@pytest.fixture(scope="module")
def sites(sample):
    return layer(sample, "collapses").sort_values("rank").set_index("site_id")


def test_on_a_phone_next_shows_every_site_and_block_under_its_popup(visit, sample, clean, sites):
    page = visit(sample / "map.html", width=390)
    damaged = clean[clean.damage.isin(["severe", "moderate"]) | (clean.collapses > 0)]
    damaged = damaged[damaged.damage.isin(["severe", "moderate", "slight"])]
    for name, kind, places in [("sites", "site", sites), ("worst", "block", damaged)]:
        assert not page.is_visible("#search")
        page.click("#fold")
        page.eval_on_selector(f"#{name}", "list => list.open = true")
        page.click(f"#{name} button >> nth=0")
        ids = page.eval_on_selector_all(f"#{name} button", f"all => all.map(b => b.dataset.{kind})")
        assert sorted(ids) == sorted(places.index) and (kind == "block" or ids == list(sites.index))
        assert page.text_content(f"#{name} b >> nth=-1") == str(len(ids))
        for own_id, step in zip(ids, page.evaluate(WALK), strict=True):
            shapes = [shapely.Point(step["tip"]), shapely.box(*step["view"])]
            tip, view = gpd.GeoSeries(shapes, crs=4326).to_crs(places.crs)
            place = places.geometry[own_id]
            assert own_id in step["text"] and step["whole"]
            assert place.distance(tip) < 2 and (place & view).area > 0.85 * place.area
        assert page.inner_text("#step").endswith(f"{len(ids)} of {len(ids)}")
    page.wait_for_function(DRAWN, arg="chosen")
    page.click(".leaflet-popup-close-button")
    page.wait_for_function(f"!({DRAWN})('chosen')")


def test_a_click_on_a_site_gives_its_own_place(visit, sample, sites):
    site = sites.iloc[0]
    page = visit(sample / "map.html")
    page.wait_for_function(DRAWN, arg="roads")
    x, y = page.evaluate(
        f"Object.values({MAP}.latLngToContainerPoint([{site.latitude}, {site.longitude}]))"
    )
    page.click(".folium-map", position={"x": x, "y": y})
    popup = page.inner_text(".leaflet-popup-content")
    position = f"{site.latitude:.5f}, {site.longitude:.5f}"
    for fact in (site.name, position, site.street, site.unit, f"{site.area_m2:,.0f} m²"):
        assert fact in popup
    assert ("No clear road" in popup) == (site.reached == 0)
    assert page.locator("#unreached").count() == sites.reached.eq(False).any()


def test_search_finds_what_a_caller_says(visit, sample, clean, sites):
    site_id, block_id = sites.index[3], clean.index[5]
    here = "35.24200, 21.00400"
    found_as = {
        site_id: f"Site {site_id}",
        f"site {site_id[:3].lower()} {site_id[3:]}": f"Site {site_id}",
        block_id: block_id,
        block_id.lower(): block_id,
        "harbour": "Harbour Street",
        "  STREET, mıll ": "Mill Street",
        "Çédar aven": "Cedar Avenue",
        "35.242, 21.004": here,
        "21.004 35.242": here,
        "35,242; 21,004": here,
        "35.242N 21.004E": here,
        "E 21.004 N 35.242": here,
        "35°14'31.2\"N 21°00'14.4\"E": here,
        "35 14.52 21 0.24": here,
        "https://maps.example/@35.242,21.004,17z": here,
        "35.242 S, 21.004 W": "-35.24200, -21.00400\nBlock\tOutside the mapped blocks",
        "-0.5, −3": "-0.50000, -3.00000",
    }
    page = visit(sample / "map.html")
    search = """(text) => {
      const box = Object.assign(document.getElementById("search"), { value: text });
      box.dispatchEvent(new Event("input"));
      document.querySelector("#found button")?.click();
      return document.querySelector("#found button") ? document.querySelector(".leaflet-popup").innerText : null;
    }"""  # noqa: E501
    for typed, shown in found_as.items():
        assert shown in (page.evaluate(search, typed) or ""), typed
    for typed in ("Nowhere Lane", "95, 200", "35 70 21 10"):
        assert page.evaluate(search, typed) is None
        assert page.inner_text("#found") == "Nothing found"


def test_a_link_or_a_reload_comes_back_to_the_view_and_its_list(visit, sample, sites):
    page = visit(sample / "map.html")
    whole = page.evaluate(VIEW)
    page.click(f"#sites button >> nth={len(sites) - 3}")
    page.click("#next")
    page.evaluate(f"void {MAP}.panBy([90, 40], {{animate: false}})")
    view, link = page.evaluate(VIEW), page.url
    page.reload()
    assert page.evaluate(VIEW) == pytest.approx(view, abs=1e-5) and page.url == link
    assert page.inner_text(".leaflet-popup h2") == f"Site {sites.index[-2]}"
    row, rows = (page.locator(f"#sites {part}").bounding_box() for part in ("[aria-current]", "ol"))
    assert rows["y"] <= row["y"] < rows["y"] + rows["height"]
    page.click("#next")
    assert page.inner_text(".leaflet-popup h2") == f"Site {sites.index[-1]}"
    page.click("#whole-map")
    assert page.evaluate(VIEW) == pytest.approx(whole, abs=1e-5)

    page.evaluate(f"location.hash = 'view=x/1/2&site={sites.index[0]}&list=constructor'")
    page.wait_for_selector(f".leaflet-popup :text('Site {sites.index[0]}')")
    page.evaluate("location.hash = 'site=<b>Z00Z00'")
    page.wait_for_selector(":text('This map has no site <b>Z00Z00.')")
    assert not page.locator(".leaflet-popup").count()


def test_printing_keeps_the_view_the_colours_and_the_title(visit, sample, sites):
    page = visit(sample / "map.html", width=1800)
    page.click("#sites button >> nth=0")
    view, labels = page.evaluate(VIEW), page.locator(".site-label").all_inner_texts()
    pdf = page.pdf(prefer_css_page_size=True)
    (text,) = page_texts(pdf)
    for part in ("Earthquake damage in ortho.tif", "Not field validated", *labels):
        assert part in text
    assert labels and page.evaluate(VIEW) == view
    wanted = {ImageColor.getrgb(palette.SHADES[name].colour) for name in ("severe", "moderate")}
    assert wanted <= colours_on(pdf)


def test_without_scripts_it_says_so(browser, sample):
    with browser.new_context(java_script_enabled=False, offline=True) as context:
        page = context.new_page()
        page.goto((sample / "map.html").as_uri())
        assert "scripts are off" in page.inner_text("body") and not page.is_visible("#search")
        assert page.is_visible("a[href='report.html']")


def test_a_base_map_is_the_users_own_and_stays_until_it_is_taken_out(visit, folder):
    assert "arcgis" not in (folder / "map.html").read_text("utf-8")
    assert not visit(folder / "map.html").locator("#basemap").count()
    for command in (("report", folder), ("map", *TOWN, "--dry-run")):
        assert "{z}, {x} and {y}" in refusal(*command, "--basemap", "tiles/{zoom}/{x}/{y}.png")

    Image.new("RGB", (256, 256)).save(folder / "tile.png")
    run("report", folder, "--basemap", "tile.png?%7Bz%7D/{x}/{y}&key=hush-hush")
    run("report", folder)
    files = [path for path in folder.rglob("*") if path.is_file()]
    holding = {path.name for path in files if b"hush-hush" in path.read_bytes()}
    assert holding == {"map.html", "inputs.json"}
    page = visit(folder / "map.html")
    assert not page.locator(".leaflet-tile").count()
    page.check("#basemap")
    page.wait_for_selector(".leaflet-tile-loaded")
    run("report", folder, "--basemap", "")
    assert not [path for path in files if b"hush-hush" in path.read_bytes()]


def test_the_classes_show_in_the_first_view_however_near_it_is(visit, sample):
    page = visit(sample / "map.html")
    page.set_viewport_size({"width": 3000, "height": 2400})
    page.reload()
    page.click("#whole-map")
    opacities = f"""() => {{
      const found = [];
      {MAP}.eachLayer(({{ options }}) =>
        options.feature?.shade === "severe" && found.push(options.fillOpacity));
      return found;
    }}"""
    assert page.evaluate(f"{MAP}.getZoom()") > 17
    assert set(page.evaluate(opacities)) == {palette.SHADES["severe"].opacity}


def test_a_class_that_its_share_contradicts_says_why(visit, folder, clean):
    cases = {
        ("severe", 0.41): "look worse than the measured share",
        ("moderate", 0.9): "look milder than the measured share",
        ("slight", 0.42): "measured some damage, but no site is marked",
        ("moderate", 0.697): "69.7% of its",
        ("severe", 0.703): "70.3% of its",
    }
    ids = clean.index[(clean.damage == "slight") & (clean.collapses == 0)][: len(cases)]

    def regraded(results):
        blocks = results.blocks.set_index("block_id")
        blocks.loc[ids, ["damage", "damage_rate"]] = list(cases)
        return {"blocks": blocks.reset_index()}

    set_results(folder, regraded)
    assert "much of it looks damaged" in layer(folder).review_reason[ids[2]]
    page = visit(folder / "map.html")
    for block_id, words, contradicted in zip(ids, cases.values(), [1, 1, 1, 0, 0], strict=True):
        page.evaluate(f"location.hash = 'block={block_id}'")
        popup = page.locator(".leaflet-popup-content", has_text=block_id).inner_text()
        assert words in popup and ("Why this class" in popup) == contradicted
        assert "no collapse seen" not in popup

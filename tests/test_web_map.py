"""A rescue coordinator's jobs on the web map."""

import io

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import ROADS, TOWN, layer, read_image, refusal, run, write_image
from pages import MAP, PAGE_WIDTH, VIEW, colours_on, grey, page_texts, set_results
from PIL import Image, ImageColor
from skimage.color import deltaE_ciede2000, rgb2lab

from geodamage.damage.totals import shade
from geodamage.imagery.pictures import load_pictures
from geodamage.outputs import palette

# Step through the open list, and return each card's text, and the ground that it leaves in view.
WALK = f"""() => {{
  const map = {MAP}, frame = map.getContainer().getBoundingClientRect(), found = [];
  const ground = (x, y) => {{
    const {{ lng, lat }} = map.containerPointToLatLng([x - frame.x, y - frame.y]);
    return [lng, lat];
  }};
  for (const next = document.getElementById("next"); ; next.click()) {{
    const content = document.querySelector(".leaflet-popup-content");
    const card = content.getBoundingClientRect(), upright = frame.height > frame.width;
    const doubt = content.querySelector(".notice")?.getBoundingClientRect() ?? card;
    const [left, bottom] = upright ? [frame.left, card.top] : [card.right, frame.bottom];
    found.push({{
      text: content.innerText,
      whole: card.top >= frame.top && card.bottom <= frame.bottom && doubt.bottom <= card.bottom,
      view: [...ground(left, bottom), ...ground(frame.right, frame.top)],
    }});
    if (next.disabled) return found;
  }}
}}"""
PHONES = {"upright": (360, 640), "on its side": (740, 340)}
DRAWN = """(pane) => [...document.querySelectorAll(`.leaflet-${pane}-pane canvas`)].some((canvas) =>
  canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean))"""


@pytest.fixture(scope="module")
def sites(sample):
    return layer(sample, "collapses").sort_values("rank").set_index("site_id")


def spot_of(page, place):
    """Return where on the screen a site or a block is."""
    spot = page.evaluate(f"{MAP}.latLngToContainerPoint([{place.latitude}, {place.longitude}])")
    frame = page.locator(".folium-map").bounding_box()
    return spot["x"] + frame["x"], spot["y"] + frame["y"]


def is_in_sight(page, place):
    x, y = spot_of(page, place)
    return page.evaluate(f"document.elementFromPoint({x}, {y})?.matches('.folium-map')")


@pytest.mark.parametrize("size", PHONES.values(), ids=PHONES)
@pytest.mark.slow(but=["upright"])
def test_on_a_phone_next_shows_every_place_and_its_reason_for_review(
    visit, sample, clean, sites, size
):
    page = visit(sample / "map.html", *size)
    damaged = clean[clean.damage.isin(["severe", "moderate"]) | (clean.collapses > 0)]
    damaged = damaged[damaged.damage.isin(["severe", "moderate", "slight"])]
    doubtful = clean[clean.review]
    lists = [
        ("sites", "site", sites),
        ("worst", "block", damaged),
        ("to-review", "block", doubtful),
    ]
    for name, kind, places in lists:
        assert not page.is_visible("#search")
        page.tap("#fold")
        page.eval_on_selector(f"#{name}", "list => list.open = true")
        page.tap(f"#{name} button >> nth=0")
        ids = page.eval_on_selector_all(f"#{name} button", f"all => all.map(b => b.dataset.{kind})")
        assert sorted(ids) == sorted(places.index) and (kind == "block" or ids == list(sites.index))
        assert page.text_content(f"#{name} b >> nth=-1") == str(len(ids))
        for own_id, step in zip(ids, page.evaluate(WALK), strict=True):
            (view,) = gpd.GeoSeries([shapely.box(*step["view"])], crs=4326).to_crs(places.crs)
            assert own_id in step["text"] and step["whole"]
            assert view.contains(places.geometry[own_id])
            assert name != "to-review" or doubtful.review_reason[own_id] in step["text"]
        assert page.inner_text("#step").endswith(f"{len(ids)} of {len(ids)}")
    page.tap("#previous")
    page.wait_for_function(DRAWN, arg="chosen")
    page.tap(".leaflet-popup-close-button")
    page.wait_for_function(f"!({DRAWN})('chosen')")

    page.tap("#whole-map")
    page.touchscreen.tap(*spot_of(page, sites.iloc[0]))
    assert page.inner_text(".leaflet-popup h2") == f"Site {sites.index[0]}"
    page.tap("#fold")
    page.tap("#search")
    page.keyboard.type("harbor st\n")
    assert page.inner_text(".leaflet-popup h2") == "Harbour Street"
    assert page.evaluate(PAGE_WIDTH) == size[0]


@pytest.mark.parametrize("size", PHONES.values(), ids=PHONES)
def test_a_laptops_link_shows_its_subject_on_a_phone(visit, sample, sites, size):
    page = visit(sample / "map.html")
    site = sites.loc[sites.longitude.idxmax()]
    page.mouse.click(*spot_of(page, site))
    page.uncheck("#show-sites")
    link = page.url
    page.goto("about:blank")
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.goto(link.replace(site.name, site.name.lower()))
    assert page.inner_text(".leaflet-popup h2") == f"Site {site.name}"
    assert is_in_sight(page, site)


def test_a_block_leads_to_its_sites_and_streets_are_named(visit, sample, clean, sites):
    page = visit(sample / "map.html")
    names = page.locator(".street-label").all_inner_texts()
    assert len(names) == len(set(names)) > 8 and set(names) <= set(layer(sample, "roads").name)
    assert page.is_visible("#legend :text('District border')")
    for block_id, block in clean[clean.collapses > 0][:4].iterrows():
        page.evaluate(f"location.hash = 'block={block_id}'")
        links = page.locator(f".leaflet-popup:has-text('{block_id}') .links button")
        links.first.wait_for()
        assert links.all_inner_texts() == list(sites.index[sites.intersects(block.geometry)])
    site = sites.loc[links.last.inner_text()]
    links.last.click()
    roads = layer(sample, "roads")
    away_m = roads[roads.name == site.street].distance(site.geometry.representative_point()).min()
    assert f"{site.street}, {away_m:.0f} m" in page.inner_text(".leaflet-popup")


def test_no_damaged_or_unseen_block_looks_like_a_quiet_one_at_any_zoom(visit, long_town):
    """Each is seen over plain grey with its sites hidden, and must differ by more than a tint."""
    page = visit(long_town / "map.html", 800, 600)
    page.add_style_tag(
        content=".picture { display: none } .folium-map { background: #888 !important }"
    )
    page.uncheck("#show-sites")
    page.uncheck("#show-roads")
    blocks = layer(long_town).assign(shade=shade)
    examples = blocks[~blocks.intersects(layer(long_town, "unseen").union_all())]
    examples = pd.concat([examples, blocks[blocks.damage == "not_assessed"]])
    examples = (
        examples.drop_duplicates("shade").set_index("shade").drop("no_buildings", errors="ignore")
    )
    assert len(examples) == 5
    for zoom in (13.75, 16, 19):
        looks = {}
        for name, block in examples.iterrows():
            middle = [block.latitude, block.longitude]
            page.evaluate(f"void {MAP}.setView({middle}, {zoom}, {{animate: false}})")
            x, y = spot_of(page, block)
            shot = page.screenshot(clip={"x": x - 2, "y": y - 2, "width": 4, "height": 4})
            looks[name] = rgb2lab(Image.open(io.BytesIO(shot)).convert("RGB"))
        quiet = looks.pop("no_collapse_seen")
        for name, look in looks.items():
            assert deltaE_ciede2000(look, quiet).max() > 5, (zoom, name)


def test_the_image_has_its_own_colours_and_no_hatching_beyond_it(visit, map_town, tmp_path):
    pixels, place = read_image()
    hazy = (pixels[:, :, :600] * [[[0.5]], [[0.4]], [[0.5]]] + 100).astype("uint8")
    roads = gpd.read_file(ROADS)
    roads["name"] = roads.name.replace(
        {"Mill Street": "Şehit Sokağı".encode().decode("cp1252"), "Kiln Avenue": "33004. Sk."}
    )
    roads.loc[roads.name == "Well Avenue", "name"] = "33004 Sokak"
    roads.to_file(tmp_path / "roads.gpkg")
    image = write_image(tmp_path / "hazy.tif", hazy, **place)
    folder = map_town(image, "--roads", tmp_path / "roads.gpkg")
    assert "Şehit Sokağı" in set(layer(folder, "roads").name)
    for name in ("pictures", "close_ups"):
        (kept,) = folder.glob(f"geodamage_project/*/{name}.zip")
        for item in load_pictures(kept):
            rgba = np.asarray(Image.open(io.BytesIO(item.content)).convert("RGBA"))
            shown = rgba[rgba[..., 3] == 255][:, :3].mean(0)
            assert shown == pytest.approx(hazy.mean((1, 2)), abs=15)

    page = visit(folder / "map.html")
    for typed, street in {"33004 sokak": "33004", "sehit sk": "Şehit Sokağı"}.items():
        page.fill("#search", typed)
        rows = page.locator("#found [data-street]").all_text_contents()
        assert len(rows) == 1 and street in rows[0]
    page.uncheck("#show-roads")
    unseen = layer(folder, "unseen").query("cause == 'outside the image'")
    blocks = layer(folder).query("damage == 'not_assessed'")
    (spot,) = (
        blocks.clip(unseen)
        .buffer(-8)
        .representative_point()
        .to_crs(4326)
        .loc[lambda s: ~s.is_empty][:1]
    )
    page.evaluate(f"void {MAP}.setView([{spot.y}, {spot.x}], 19, {{animate: false}})")
    assert grey(page.screenshot(clip={"x": 830, "y": 390, "width": 20, "height": 20})).std() < 1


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
        "cedar av.": "Cedar Avenue",
        "harbour road": "Harbour Street",
        "habrour": "Harbour Street",
        "schol stret": "School Street",
        "35.242, 21.004": here,
        "21.004 35.242": here,
        "35,242; 21,004": here,
        "35.242N 21.004E": here,
        "E 21.004 N 35.242": here,
        "35°14'31.2\"N 21°00'14.4\"E": here,
        "35 14.52 21 0.24": here,
        "https://maps.example/@35.242,21.004,17z": here,
        "https://g.example/maps/place/X/@35.24,21.0,17z/data=!3m1!8m2!3d35.242!4d21.004!16s": here,
        "https://g.example/place/35%C2%B014'31.2%22N+21%C2%B000'14.4%22E/@35.24,21.0,17z": here,
        "https://g.example/maps/search/?api=1&query=35.242%2C21.004": here,
        "https://osm.example/?mlat=35.242&mlon=21.004#map=17/35.24/21.0": here,
        "https://osm.example/#map=17/35.242/21.004": here,
        "https://m.example/?ll=35.24,21.0&q=35.242,21.004": here,
        "geo:35.242,21.004?z=17": here,
        "35.14.31.2 21.00.14.4": here,
        "35.14.31 21.00.14": "35.24194, 21.00389",
        "N35°14.520' E021°00.240'": here,
        "35d14m31.2s 21d0m14.4s": here,
        "35 deg 14.52 min north, 21 deg 0.24 min east": here,
        "35-14-31.2N 021-00-14.4E": here,
        "3514.52N 02100.24E": here,
        "351431.2N 0210014.4E": here,
        "lat: 35.242 lon: 21.004": here,
        "35.242 S, 21.004 W": f"A sign may be missing or wrong.\nDid you mean\t{here}",
        "21.004N 35.242E": f"may be swapped.\nDid you mean\t{here}",
        "35.342, 21.004": "It is 11 km off this map.",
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
    for typed in ("Nowhere Lane", "harbour kiln", "95, 200", "35 70 21 10"):
        assert page.evaluate(search, typed) is None
        assert page.inner_text("#found") == "Nothing found"


def test_a_link_or_a_reload_comes_back_to_the_view_and_its_list(visit, sample, sites):
    page = visit(sample / "map.html")
    whole = page.evaluate(VIEW)
    page.click(f"#sites button >> nth={len(sites) - 3}")
    page.click("#next")
    page.evaluate(f"void {MAP}.panBy([90, 40], {{animate: false}})")
    page.uncheck("#show-roads")
    page.check("[value=rate]")
    page.fill("#opacity", "0.5")
    view, link = page.evaluate(VIEW), page.url
    page.goto("about:blank")
    page.goto(link)
    page.reload()
    assert page.is_visible("#rate-legend") and not page.is_checked("#show-roads")
    assert page.input_value("#opacity") == "0.5"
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
    emptied = clean.collapses.idxmax()

    def regraded(results):
        blocks = results.blocks.set_index("block_id")
        blocks.loc[emptied, "damage"] = "no_buildings"
        blocks.loc[ids, ["damage", "damage_rate"]] = list(cases)
        return {"blocks": blocks.reset_index()}

    set_results(folder, regraded)
    assert "much of it looks damaged" in layer(folder).review_reason[ids[2]]
    page = visit(folder / "map.html")
    page.evaluate(f"location.hash = 'block={emptied}'")
    page.wait_for_selector("h2:text('A collapse, though no buildings were found')")
    for block_id, words, contradicted in zip(ids, cases.values(), [1, 1, 1, 0, 0], strict=True):
        page.evaluate(f"location.hash = 'block={block_id}'")
        popup = page.locator(".leaflet-popup-content", has_text=block_id).inner_text()
        assert words in popup and ("Why this class" in popup) == contradicted
        assert "no collapse seen" not in popup

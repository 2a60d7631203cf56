"""An emergency director's jobs with the briefing and its totals, on screen and on paper."""

import re
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import shapely
from helpers import edit, layer, run
from hypothesis import given
from hypothesis import strategies as st
from pages import PAGE_WIDTH, check_pages, grey, page_texts

from geodamage.outputs.briefing_maps import place_labels

DARK_TO_LIGHT = ["severe", "moderate", "holds_collapse", "no_collapse_seen"]
# For points all over a sheet: where each is on screen, the block's shade, and whether that shows.
SHADES_ON = """(sheet) => {
  const box = sheet.getBoundingClientRect(), found = [];
  const paths = [...sheet.querySelectorAll("path[class]")], toPath = paths[0].getScreenCTM().inverse();
  for (let x = box.left; x < box.right; x += box.width / 150) {
    for (let y = box.top; y < box.bottom; y += box.width / 150) {
      const path = paths.find((one) => one.isPointInFill(new DOMPoint(x, y).matrixTransform(toPath)));
      if (path) found.push([x, y, path.classList[0], document.elementFromPoint(x, y) === path]);
    }
  }
  return found;
}"""  # noqa: E501
CALLOUTS = """(sheet) => [...sheet.querySelectorAll(".callout")].map((callout) => {
  const [line, disc] = callout.children, at = (part, name) => part[name].baseVal.value;
  return [callout.textContent.trim(), ...["x1", "y1", "x2", "y2"].map((name) => at(line, name)), at(disc, "r")];
})"""  # noqa: E501


def test_the_first_screen_of_a_phone_answers_the_first_questions(visit, sample, clean):
    page, sites = visit(sample / "report.html", width=390), layer(sample, "collapses")
    topics, answers = (page.locator(f"#lead {tag}").all_inner_texts() for tag in ("dt", "dd"))
    lead = dict(zip(topics, answers, strict=True))
    assert "Old Town" in lead["Where"] and "Hillside" in lead["Where"]
    assert list(lead) == ["How bad", "Where", "Not seen", "Trust"]
    assert f"a likely collapse at {(sites.certainty == 'likely').sum()} sites" in lead["How bad"]
    assert f"{(clean.damage == 'severe').sum()} severely damaged" in lead["How bad"]
    assert any(site_id in lead["Where"] for site_id in sites.site_id)
    assert "of the mapped ground was not seen" in lead["Not seen"]
    assert (
        "Unchecked on this town" in lead["Trust"] and "calls severe, the map found" in lead["Trust"]
    )
    box = page.locator("#lead").bounding_box()
    assert box["y"] + box["height"] < 664  # what a browser leaves of a small phone
    assert page.evaluate(PAGE_WIDTH) == 390

    text = page.inner_text("body")
    assert "it can miss most collapses" in text
    assert not re.search(r"%.of.it\b|close vote|\b1 \w+s are|\b0 (are )?severely", text)
    slight = clean[clean.damage == "slight"]
    damaged = (slight.collapses > 0) | (slight.damage_rate >= 0.25)
    whole_map = page.locator("#districts .total")
    for heading, count in {"with damage": damaged.sum(), "none seen": (~damaged).sum()}.items():
        cell = whole_map.locator(f"[data-heading='Slight, {heading}']")
        assert cell.inner_text() == str(count)
        assert heading in cell.evaluate("cell => getComputedStyle(cell, '::before').content")


def test_rubble_on_roads_is_drawn_and_the_sites_behind_it_are_listed(visit, folder):
    edit(folder, "UPDATE roads SET verified = 'rubble' WHERE fid % 5")
    run("report", folder)
    page, sites = visit(folder / "report.html", width=390), layer(folder, "collapses")
    unreached = sites[sites.reached.eq(False)].sort_values("rank").site_id.tolist()
    assert unreached and page.locator("#unreached b").all_inner_texts() == unreached[:24]
    assert page.evaluate(PAGE_WIDTH) == 390
    assert page.locator(".roads .rubble").bounding_box()["width"] > 10


def test_each_number_leads_to_its_site_and_covers_no_other(visit, sample, long_town):
    for folder in (sample, long_town):
        page, sites = visit(folder / "report.html"), layer(folder, "collapses").set_index("rank")
        spots, numbered = sites.representative_point(), set()
        for sheet in page.locator(".sheet").all():
            found = pd.DataFrame(sheet.evaluate(CALLOUTS), columns=["text", *"xyXYr"])
            for one, other in combinations(found.itertuples(), 2):
                assert np.hypot(one.X - other.X, one.Y - other.Y) > 2 * one.r
            # Each leader starts at its site, measured from the same corner.
            found = found[found.text.str.isdigit()]
            own = spots[found.text.astype(int)]
            corners = np.c_[own.x - found.x.to_numpy(), own.y + found.y.to_numpy()]
            assert found.empty or np.ptp(corners, axis=0).max() < 1.5
            numbered |= set(own.index)
        assert numbered == set(sites.index[sites.index <= 12])
        assert bool(page.locator(".insets .sheet").count()) == (folder == long_town)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), max_size=16), st.floats(0, 1))
def test_labels_find_room_on_the_smallest_sheet_however_crowded(shares, spread):
    places, radius = np.reshape(shares, (-1, 2)) * (70, 60) * spread, 2.4
    centres = place_labels(places, radius, (0, 0, 70, 60), np.array([shapely.box(0, 0, 30, 30)]))
    assert (centres >= radius).all() and (centres <= (70 - radius, 60 - radius)).all()
    assert all(np.hypot(*(one - other)) > 2 * radius for one, other in combinations(centres, 2))
    assert all(np.hypot(*(centre - place)) > radius for centre in centres for place in places)


def test_the_classes_differ_in_grey_and_the_red_shows(visit, long_town):
    page = visit(long_town / "report.html")

    def shades_on(sheet):
        sheet.scroll_into_view_if_needed()
        points = pd.DataFrame(sheet.evaluate(SHADES_ON), columns=["x", "y", "shade", "shows"])
        return points.assign(
            grey=grey(page.screenshot())[points.y.astype(int), points.x.astype(int)]
        )

    whole, *insets = map(shades_on, page.locator(".sheet").all())
    assert whole.shows[whole.shade == "severe"].mean() > 0.8
    near = pd.concat(insets).query("shows").groupby("shade").grey
    for darker, lighter in pairwise(DARK_TO_LIGHT):
        assert near.median()[lighter] - near.median()[darker] > 20
        assert near.quantile(0.9)[darker] < near.quantile(0.1)[lighter]


def test_on_a4_every_page_has_its_title_and_every_table_its_heading(visit, long_town):
    page = visit(long_town / "report.html", width=390)
    assert page.evaluate(PAGE_WIDTH) == 390
    check_pages(page_texts(page.pdf(prefer_css_page_size=True)))


def test_district_rows_add_up_and_a_corrected_block_is_not_the_worst(visit, long_town, clean):
    page = visit(long_town / "report.html")
    cells = page.eval_on_selector_all(
        "#districts tbody tr", "all => all.map(row => [...row.cells].map(c => c.innerText))"
    )
    table = pd.DataFrame(cells).set_index(0).replace("unknown", "0").astype(int)
    *shades, blocks, _ = table.columns
    assert table[shades].sum(axis=1).equals(table[blocks].rename(None))
    assert table[:-1].sum().tolist() == table.iloc[-1].tolist()
    assert table.iloc[-1].tolist()[-2:] == [len(clean), len(layer(long_town, "collapses"))]
    assert table.index[-2].startswith("Outside the districts")

    corrected = clean.loc[clean.damaged_m2.idxmax()]
    assert f"{corrected.latitude:.5f}, {corrected.longitude:.5f}" not in page.inner_text("#worst")
    assert "severe" in page.inner_text("#worst tbody tr >> nth=0")

    first, second = pd.read_csv(long_town / "summary.csv")[:2].itertuples()
    assert first.input_people == 80_000 and first.results_cover.startswith("Only 0.")
    assert "population" in first.results_cover and "unknown" in second.results_cover
    assert first.holds_collapse + first.no_collapse_seen == first.slight

"""Both pages in Firefox, which Playwright cannot drive as Debian builds it."""

import base64

import pytest
from helpers import layer
from marionette_driver import By, Keys
from pages import PAGE_WIDTH, VIEW, check_pages, page_texts


def test_firefox_finds_steps_reloads_and_prints(firefox, long_town):
    def find(query):
        return firefox.find_element(By.CSS_SELECTOR, query)

    def value(expression):
        return firefox.execute_script(f"return {expression}", sandbox=None)

    def printed(orientation):
        paper = {"page": {"width": 21, "height": 29.7}, "orientation": orientation}
        return page_texts(
            base64.b64decode(firefox._send_message("WebDriver:Print", paper)["value"])
        )

    ids = layer(long_town, "collapses").sort_values("rank").site_id.tolist()
    firefox.navigate((long_town / "map.html").as_uri())
    find("#search").send_keys(ids[4] + Keys.ENTER)
    assert find(".leaflet-popup h2").text == f"Site {ids[4]}"
    find("#sites button").click()
    find("#next").click()
    view = value(VIEW)
    firefox.refresh()
    assert find(".leaflet-popup h2").text == f"Site {ids[1]}"
    assert value(VIEW) == pytest.approx(view, abs=1e-5)
    (text,) = printed("landscape")
    assert all(part in text for part in ("Gölcük earthquake", f"Site {ids[1]}", "Severe: over"))

    def painted():
        firefox.execute_async_script(
            "requestAnimationFrame(() => requestAnimationFrame(() => arguments[0]()))"
        )

    def tap(query):
        finger = firefox.actions.sequence("pointer", "finger", {"pointerType": "touch"})
        firefox.execute_script("arguments[0].scrollIntoView({block: 'center'})", [find(query)])
        painted()  # Firefox aims a touch by the last frame that it drew
        finger.pointer_move(0, 0, origin=find(query)).pointer_down().pointer_up().perform()
        painted()

    laptop = firefox.window_rect
    for width, height in [(450, 800), (780, 440)]:
        firefox.set_window_rect(width=width, height=height)
        assert not find("#search").is_displayed()
        tap("#fold")
        find("#search").clear()
        find("#search").send_keys("harbor st" + Keys.ENTER)
        assert find(".leaflet-popup h2").text == "Harbour Street"
        tap("#fold")
        tap("#sites button")
        tap("#next")
        assert find(".leaflet-popup h2").text == f"Site {ids[1]}"
        card = find(".leaflet-popup").rect
        assert 0 <= card["y"] < card["y"] + card["height"] < find("#panel").rect["y"]
    firefox.set_window_rect(width=laptop["width"], height=laptop["height"])

    firefox.navigate((long_town / "report.html").as_uri())
    assert value(PAGE_WIDTH) <= value("innerWidth")
    check_pages(printed("portrait"))

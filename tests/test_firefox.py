"""Both pages in Firefox, which Playwright cannot drive as Debian builds it."""

import base64
import shutil
import subprocess

import pytest
from helpers import layer, require, started, wait_for
from marionette_driver import By, Keys
from marionette_driver.marionette import Marionette
from pages import PAGE_WIDTH, VIEW, check_pages, page_texts

PREFERENCES = """
user_pref("marionette.port", 0);
user_pref("network.dns.disabled", true);
user_pref("fission.autostart", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
"""


@pytest.fixture
def firefox(tmp_path):
    require(program := shutil.which("firefox-esr"), "firefox-esr")
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(PREFERENCES)
    command = [program, "--headless", "--marionette", "--profile", profile, "about:blank"]
    with started(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        record = profile / "MarionetteActivePort"
        driver = Marionette(port=int(wait_for(lambda: record.exists() and record.read_text())))
        driver.start_session()
        yield driver
        driver.delete_session()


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

    firefox.navigate((long_town / "report.html").as_uri())
    assert value(PAGE_WIDTH) <= value("innerWidth")
    check_pages(printed("portrait"))

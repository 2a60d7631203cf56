"""Real parts, started once: a Dask scheduler and worker, and the sample town mapped on them."""

import logging
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    ORTHO,
    REFERENCE,
    TOWN,
    dask_cluster,
    layer,
    require,
    run,
    started,
    verify,
    wait_for,
)
from hypothesis import settings
from marionette_driver.marionette import Marionette
from pages import stretch
from PIL import Image
from playwright.sync_api import sync_playwright

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def logging_on():
    """A command that is interrupted turns logging off for the rest of its process."""
    logging.disable(logging.NOTSET)


@pytest.fixture(scope="module")
def crisp():
    """Read each cell by itself, so that painted shapes keep their outlines."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("geodamage.damage.calibration.RUBBLE_SPREAD_M", 0)
        yield


@pytest.fixture(scope="session")
def scheduler(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as (address, _):
        yield address


@pytest.fixture
def map_town(scheduler, tmp_path):
    """Run `geodamage map` with these arguments, and return its output folder."""

    def map_into(*arguments, name="out"):
        run("map", *arguments, "--scheduler", scheduler, "-o", tmp_path / name)
        return tmp_path / name

    return map_into


@pytest.fixture(scope="session")
def sample(scheduler, tmp_path_factory):
    """The sample town's outputs. Tests that change them use `folder`."""
    output = tmp_path_factory.mktemp("sample") / "out"
    run("map", *TOWN, "--reference", REFERENCE, "--scheduler", scheduler, "-o", output)
    return output


@pytest.fixture(scope="session")
def clean(sample):
    return layer(sample)


@pytest.fixture
def folder(sample, tmp_path):
    return Path(shutil.copytree(sample, tmp_path / "out"))


@pytest.fixture
def labels(folder, clean):
    """Two corrections, typed into `folder`."""
    given = {
        clean.index[clean.damage == "slight"][0]: "severe",
        clean.index[clean.damage == "severe"][0]: "moderate",
    }
    verify(folder, given)
    return given


@pytest.fixture(scope="session")
def long_town(sample, clean, tmp_path_factory):
    stretch(output := shutil.copytree(sample, tmp_path_factory.mktemp("long") / "out"), clean)
    return output


@pytest.fixture(scope="session")
def real_data():
    if "GEODAMAGE_DATA" not in os.environ:
        pytest.skip("GEODAMAGE_DATA does not name the real data")
    return Path(os.environ["GEODAMAGE_DATA"]).resolve()


@pytest.fixture(scope="session")
def dataset(scheduler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dataset") / "set"
    run("dataset", ORTHO, "--labels", REFERENCE, "--scheduler", scheduler, "-o", folder)
    return folder


@pytest.fixture(scope="session")
def chips(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("chips"), np.random.default_rng(0)
    for name, colour in {"<b>kırmızı": (200, 30, 30), "$blue$": (30, 30, 200)}.items():
        (folder / name).mkdir()
        for number in range(14):
            Image.fromarray((colour + rng.integers(0, 40, (60, 80, 3))).astype("uint8")).save(
                folder / name / f"{number}.JPG"
            )
    return folder


@pytest.fixture(scope="module")
def browser():
    require(chromium := shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )


@pytest.fixture
def visit(browser):
    """Open a page. No request may leave it, no error be logged, and no user's text run."""
    context, trouble = browser.new_context(offline=True, has_touch=True), []
    page = context.new_page()
    page.on(
        "request",
        lambda request: request.url.startswith(("data:", "file:")) or trouble.append(request.url),
    )
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)

    def open_page(path, width=1300, height=800):
        page.set_viewport_size({"width": width, "height": height})
        page.goto(path.as_uri())
        return page

    yield open_page
    assert page.evaluate("window.ran") is None
    assert trouble == []
    context.close()


FIREFOX_PREFERENCES = """
user_pref("marionette.port", 0);
user_pref("network.dns.disabled", true);
user_pref("fission.autostart", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
"""


@pytest.fixture
def firefox(tmp_path):
    require(program := shutil.which("firefox-esr"), "firefox-esr")
    (profile := tmp_path / "profile").mkdir()
    (profile / "user.js").write_text(FIREFOX_PREFERENCES)
    command = [program, "--headless", "--marionette", "--profile", profile, "about:blank"]
    with started(*command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        record = profile / "MarionetteActivePort"
        driver = Marionette(port=int(wait_for(lambda: record.exists() and record.read_text())))
        driver.start_session()
        yield driver
        driver.delete_session()

"""`review.html` on phones, with real touches and key presses, in Chromium and Firefox."""

import json
import shutil

import pandas as pd
import pytest
from helpers import layer, run
from marionette_driver import By

PHONES = [(360, 640), (667, 340)]
CONTROLS = "#after, #counts button, #tools button, #undo, #save"
# The ids or values of those that are off the screen, covered, or too small for a finger.
OUT_OF_REACH = f"""[...document.querySelectorAll("{CONTROLS}")].filter((one) => {{
  const {{ left, top, right, bottom, width, height }} = one.getBoundingClientRect();
  const there = document.elementFromPoint(left + width / 2, top + height / 2);
  return right > innerWidth || bottom > innerHeight || Math.min(width, height) < 40 || !one.contains(there);
}}).map((one) => one.id || one.value)"""  # noqa: E501
PAUSE_MS = 450  # between taps that are meant as two


@pytest.fixture(scope="module")
def reviewed(sample, tmp_path_factory):
    folder = shutil.copytree(sample, tmp_path_factory.mktemp("phones") / "out")
    run("review", folder, "--sample", 45)
    return folder


@pytest.fixture
def phone(browser, reviewed):
    """Open the page on another person's phone."""
    contexts, trouble = [], []

    def open_page(width=360, height=640):
        screen = {"width": width, "height": height}
        contexts.append(browser.new_context(viewport=screen, has_touch=True, is_mobile=True))
        page = contexts[-1].new_page()
        page.on("pageerror", trouble.append)
        page.goto((reviewed / "review.html").as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []


def saved(page, folder):
    with page.expect_download() as download:
        page.tap("#save")
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def left(text):
    return int(text.split()[0])


@pytest.mark.parametrize("size", PHONES)
def test_a_double_tap_answers_once_and_all_is_in_reach(phone, size):
    page = phone(*size)
    page.tap("#close")
    page.wait_for_timeout(PAUSE_MS)
    assert page.evaluate(OUT_OF_REACH) == []
    box = page.locator("#counts button").first.bounding_box()
    for expected in (44, 43):
        for _ in range(2):
            page.touchscreen.tap(box["x"] + 9, box["y"] + 9)
        assert left(page.inner_text("#left")) == expected
        page.wait_for_timeout(PAUSE_MS)
    page.keyboard.press("9")  # its question is dismissed
    assert left(page.inner_text("#left")) == 43
    page.once("dialog", lambda dialog: dialog.accept())
    page.keyboard.press("9")
    assert "9" in page.inner_text("#undo")


def test_shares_overlap_merge_in_any_order_and_can_be_undone(phone, reviewed, tmp_path):
    def take_in(folder, *files):
        run("report", folder, *(part for file in files for part in ("--labels", file)))
        return layer(folder, "questions").set_index("question_id").collapsed

    files = []
    for share, name in enumerate(["Ayşe 1", "", "Hüsnü C"], 1):
        page = phone()
        page.select_option("#people", "3")
        page.select_option("#share", str(share))
        page.tap("#close")
        page.tap("#author")
        page.keyboard.type(f"{name}\n")
        page.reload()
        assert page.input_value("#author") == name and page.is_disabled("#undo")
        assert page.inner_text("#help") == f"Share {share} of 3"
        for _ in range(page.evaluate("document.getElementById('progress').max")):
            page.keyboard.press("1" if share == 3 else "0")
        assert page.is_visible("#done")
        files.append(saved(page, tmp_path))
    assert files[1].name == "answers-2-of-3.csv"
    times = pd.concat(map(pd.read_csv, files)).question_id.value_counts()
    assert set(times.index) == set(layer(reviewed, "questions").question_id)
    assert times.max() == 2 and 0.15 < (times == 2).mean() < 0.3

    one, other = (shutil.copytree(reviewed, tmp_path / name) for name in ("one", "other"))
    assert take_in(one, *files).notna().all()
    first = shutil.copy(files[2], tmp_path / "first.csv")
    page.tap("#author")
    page.keyboard.type(" renamed\n")
    for _ in range(5):
        page.keyboard.press("u")
    assert page.is_visible("#resend")
    undone = pd.read_csv(saved(page, tmp_path)).query("collapsed == 'withdrawn'").question_id
    answers = take_in(one, files[2])
    assert len(undone) == 5 and answers[undone].isna().equals(times[undone] == 1)
    assert not (answers[undone] == 1).any()
    assert take_in(other, *files[::-1], first).equals(answers)
    found = [json.loads((folder / "estimate.json").read_text()) for folder in (one, other)]
    assert found[0] == found[1] and found[0]["second_opinions"] > 0


@pytest.mark.slow
def test_firefox_takes_touches_and_keys_both_ways_up(firefox, reviewed):
    def find(query):
        return firefox.find_element(By.CSS_SELECTOR, query)

    def tap(query, times=1):
        firefox.execute_script("arguments[0].scrollIntoView({block: 'nearest'})", [find(query)])
        finger = firefox.actions.sequence("pointer", "finger", {"pointerType": "touch"})
        finger.pause(PAUSE_MS).pointer_move(0, 0, origin=find(query))
        for _ in range(times):
            finger.pointer_down().pointer_up()
        finger.pause(100).perform()

    # A window has a least width, so a frame stands in for the phone's screen.
    frames = "".join(f"<iframe src=review.html width={w} height={h}></iframe>" for w, h in PHONES)
    (reviewed / "phones.html").write_text(frames)
    firefox.set_window_rect(width=1200, height=900)
    firefox.navigate((reviewed / "phones.html").as_uri())
    for number in range(len(PHONES)):
        firefox.switch_to_frame(number)
        tap("#close")
        assert firefox.execute_script(f"return {OUT_OF_REACH}") == []
        before = left(find("#left").text)
        tap("#counts button", times=2)
        assert left(find("#left").text) == before - 1
        find("#author").clear()
        find("#author").send_keys("Suc 1\ue007")
        assert find("#author").get_property("value") == "Suc 1"
        firefox.actions.sequence("key", "keys").send_keys("10u").perform()
        assert left(find("#left").text) == before - 2 and "1" in find("#undo").text
        firefox.switch_to_frame()

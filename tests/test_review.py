"""`review`, and its answers through `report`: by a file, in the layer, and in a real browser."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import (
    BUILDINGS,
    ORTHO,
    TOWN,
    about,
    edit,
    layer,
    read_image,
    refusal,
    require,
    run,
    write_image,
)

from geodamage.project.folder import Project
from geodamage.validation.sampling import seen_ground

HOUSES = gpd.read_file(BUILDINGS)
WEST = "--bbox", "500080,3899616,500400,3900064"
OUTPUTS = ("map.html", "report.html", "summary.csv")
NASTY = '=</script><script>window.ran=1</script>"ğ, Ş'


@pytest.fixture(scope="module")
def reviewed(sample, tmp_path_factory):
    folder = shutil.copytree(sample, tmp_path_factory.mktemp("review") / "out")
    assert "A random sample of 100" in run("review", folder)
    return folder


@pytest.fixture
def asked(reviewed, tmp_path):
    return shutil.copytree(reviewed, tmp_path / "out")


def ruins(crs):
    return HOUSES[HOUSES.damage == "destroyed"].to_crs(crs).centroid


def true_answers(folder, purpose="sample"):
    questions = layer(folder, "questions").query("purpose == @purpose")
    inside = questions.sindex.query(ruins(questions.crs), "within")[1]
    counts = np.bincount(inside, minlength=len(questions))
    return pd.DataFrame({"question_id": questions.question_id.array, "collapsed": counts})


def take_in(folder, **files):
    paths = [folder.parent / f"{name}.csv" for name in files]
    for path, table in zip(paths, files.values(), strict=True):
        table.to_csv(path, index=False)
    return run("report", folder, *(part for path in paths for part in ("--labels", path)))


def estimate(folder):
    return json.loads((folder / "estimate.json").read_text())


def everything_said(folder):
    return [(folder / name).read_text("utf-8") for name in OUTPUTS]


def test_answers_give_a_count_in_every_output_until_the_ground_changes(map_town, asked):
    for text in [*everything_said(asked), about(asked)["notice"]]:
        assert "Unchecked on this town" in text and "review FOLDER" not in text
    answers = true_answers(asked)
    said = take_in(asked, answers=answers)
    found = estimate(asked)
    low, high = found["interval_95"]
    assert answers.collapsed.sum() <= low < found["collapsed_buildings"] < high < len(HOUSES)
    assert found["collapsed_buildings"] == pytest.approx(
        (HOUSES.damage == "destroyed").sum(), rel=0.4
    )
    assert found["answers"] == 100 and found["footprints"] is None and found["recall"] > 0.5
    for text in [said, *everything_said(asked)]:
        assert f"(95% interval {low} to {high})" in text and "visible from above" in text
        assert "Of the collapses you saw, the map had marked" in text and "Unchecked" not in text
    assert 0 < found["most_missed"] < high and not found["map_changed"]
    districts = pd.read_csv(asked / "summary.csv")
    assert districts.sample_answers.sum() == 100 and districts.estimated_collapsed.notna().all()
    assert abs(districts.estimated_collapsed.sum() - found["collapsed_buildings"]) <= 1

    # The design is frozen: a longer sample begins as the first did, even after a refit.
    run("refit", asked)
    assert "100 answered" in run("review", asked, "--sample", 110)
    longer = true_answers(asked)
    assert len(longer) == 110 and longer[:100].equals(answers)
    map_town(*TOWN)
    assert estimate(asked)["interval_95"] == [low, high] and estimate(asked)["asked"] == 110

    map_town(*TOWN, *WEST)
    assert not (asked / "estimate.json").exists() and "Unchecked" in about(asked)["notice"]
    assert layer(asked, "labels").question_id.nunique() == 100
    # The ten that are open would be answered in vain.
    assert true_answers(asked).question_id.equals(answers.question_id)
    said = run("report", asked)
    assert "The last sample was of other" in said and "answers so far" not in said


def test_doubts_widen_the_interval_and_a_later_answer_settles_them(asked):
    answers = true_answers(asked).assign(author="Ayşe", time="2023-02-08T10:00Z")
    assert "10 answers so far" in take_in(asked, few=answers[:10])
    picked = answers[60:].query("collapsed > 0")  # no part of a random sample
    take_in(asked, half=answers[:50], picked=picked)
    half = estimate(asked)
    assert len(picked) and (half["answers"], half["asked"], half["cannot_tell"]) == (50, 100, 0)

    empty = answers[:50].query("collapsed == 0")[:3]
    other = empty.assign(collapsed=1, author="Mehmet")
    unsure = answers[52:54].assign(collapsed=None)  # and two are passed over
    said = take_in(asked, other=other, unsure=unsure)
    doubted = estimate(asked)
    assert (doubted["answers"], doubted["cannot_tell"], doubted["disputed"]) == (54, 4, 3)
    assert "4 were passed over or could not be told" in said and "of 3 disagreements" in said
    assert "sampling error alone" in said and not doubted["allows_for_mistakes"]
    assert doubted["interval_95"][0] <= half["interval_95"][0]
    assert doubted["interval_95"][1] > half["interval_95"][1]
    shown = layer(asked, "questions").set_index("question_id")
    assert set(shown.answers[other.question_id]) == {"0 (Ayşe), 1 (Mehmet)"}

    later = {"time": "2023-02-08T11:00Z"}
    take_in(asked, a=answers.assign(**later), b=other.assign(collapsed=0, **later), old=other)
    assert (estimate(asked)["cannot_tell"], estimate(asked)["disputed"]) == (0, 0)

    alone = estimate(asked)["interval_95"]
    said = take_in(asked, second=answers[:30].assign(author="Zeynep"))
    low, high = estimate(asked)["interval_95"]
    assert "allows for mistaken answers" in said and low <= alone[0] and high > alone[1]


def test_no_count_is_under_what_people_have_confirmed(asked):
    said = take_in(asked, answers=true_answers(asked).assign(collapsed=0))
    assert "Checked: the sample held no collapsed building" in said
    edit(asked, "UPDATE collapses SET verified = 'confirmed'")
    said, sites = run("report", asked), len(layer(asked, "collapses"))
    found = estimate(asked)
    assert found["collapsed_buildings"] == found["interval_95"][0] == found["confirmed"] == sites
    assert f"Checked: an estimated {sites} buildings" in said
    assert layer(asked, "admin").estimated_low.sum() == sites


def test_squares_hold_all_seen_ground_and_no_other(sample):
    results = Project(sample).results()
    blocks = results.blocks.set_geometry(results.blocks.rotate(17, results.blocks.centroid[0]))
    west, south, east, north = blocks.total_bounds
    half = shapely.box(west, south, (west + east) / 2, north)
    unseen = gpd.GeoDataFrame(geometry=[blocks.union_all() & half], crs=blocks.crs)
    ground = seen_ground(replace(results, blocks=blocks, unseen=unseen))
    assert ground.area.sum() == pytest.approx(blocks.area.sum() - unseen.area.sum(), rel=1e-3)
    assert not ground.intersects(half.buffer(-1)).any()


def test_a_collapse_seen_in_an_unmarked_square_becomes_a_site(asked):
    questions, sites = layer(asked, "questions"), layer(asked, "collapses")
    square = questions[~questions.dwithin(sites.union_all(), 5)].iloc[0]
    answer = "UPDATE questions SET collapsed = ? WHERE question_id = ?"
    edit(asked, answer, 2, square.question_id)
    run("report", asked)
    (added,) = layer(asked, "collapses").query("drawn").itertuples()
    assert added.verified == "confirmed" and added.geometry.equals(square.geometry)
    assert len(added.site_id) == 6

    edit(asked, answer, -1, square.question_id)
    run("report", asked)
    assert set(layer(asked, "collapses").site_id) == set(sites.site_id)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("question_id,collapsed\n{0},1\nQ000000-0001,0", "row 3: 'Q000000-0001' is not a question"),
        ("question_id,collapsed\n{0},1.5", "row 2: '1.5' is no count"),
        ("question_id,collapsed\n{0},-2", "row 2: '-2' is no count"),
        ("question_id,fallen\n{0},1", "has no column `collapsed`"),
        ("question_id,collapsed\n", "holds no answer"),
    ],
)
def test_bad_answers_are_refused(reviewed, tmp_path, text, cause):
    (path := tmp_path / "answers.csv").write_text(text.format(*true_answers(reviewed).question_id))
    assert cause in refusal("report", reviewed, "--labels", path)


@pytest.mark.slow
def test_footprints_are_answered_in_a_browser(map_town, visit, tmp_path):
    pixels, place = read_image()
    before = write_image(tmp_path / "before.tif", np.flip(pixels, 1), **place)
    folder = map_town(
        ORTHO, *WEST, "--footprints", BUILDINGS, "--before", before, "--credit", NASTY
    )
    assert "--sample 5: give 20" in refusal("review", folder, "--sample", 5)
    run("review", folder, "--sample", 24)
    answers = true_answers(folder).astype({"collapsed": "Int64"})
    answers.loc[3, "collapsed"] = None
    keys = answers.collapsed.astype("str").fillna("c")

    page = visit(folder / "review.html", width=390)
    cards = json.loads(page.text_content("#questions"))
    assert [card["id"] for card in cards[:24]] == answers.question_id.tolist()
    assert not {"mapped", "stratum", "chance"} & {*cards[0], *layer(folder, "questions")}
    assert page.inner_text("#left").startswith("24 left") and page.is_visible("#guide dl")
    page.click("#author")
    page.keyboard.type(NASTY)
    page.keyboard.press("Enter")
    page.keyboard.press("9")  # a footprint is one building
    assert page.locator("#counts button:visible").count() == 2 and page.is_disabled("#undo")
    page.click("#counts button >> nth=1")
    assert "1" in page.inner_text("#undo")
    assert page.is_visible("#before image") and page.is_visible("#after path >> nth=1")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("#unsure").bounding_box()["y"] < 760  # no scrolling on a phone
    close = page.get_attribute("#after svg", "viewBox")
    for key in "hw":
        page.keyboard.press(key)
    assert page.is_hidden("#after path >> nth=1")
    assert page.get_attribute("#after svg", "viewBox") != close
    for key in ["u", *keys[:10]]:
        page.keyboard.press(key)
    page.reload()
    assert page.inner_text("#left").startswith("14 left")
    for key in keys[10:]:
        page.keyboard.press(key)
    # Another sample takes the page's place before anything is saved, and with the image moved.
    assert "not the image" in refusal("review", folder, "--image", before)
    run("review", folder, "--sample", 20, "--seed", 1, "--image", shutil.copy(ORTHO, tmp_path))
    page.reload()
    assert page.inner_text("#left").startswith("20 left")
    with page.expect_download() as saved:
        page.keyboard.press("s")
    saved.value.save_as(tmp_path / "answers.csv")

    for _ in range(2):
        run("report", folder, "--labels", tmp_path / "answers.csv")
    labels = layer(folder, "labels").set_index("question_id")
    assert labels.collapsed.astype("Int64").tolist() == answers.collapsed.tolist()
    assert set(labels.author) == {f"'{NASTY}"} and set(labels.purpose) == {"sample"}
    buildings = layer(folder, "buildings")
    assert (buildings.verified == "collapsed").sum() == (answers.collapsed > 0).sum()
    assert (buildings.verified == "standing").sum() == (answers.collapsed == 0).sum()
    found = estimate(folder)
    assert found["cannot_tell"] == 1 and "only among the" in found["in_words"]["scope"]
    assert found["footprints"] == pytest.approx(len(buildings), rel=0.05)
    assert found["footprints"] + found["unseen_footprints"] == len(buildings)
    slip = answers.query("collapsed == 1")[:1].assign(collapsed=9)
    assert "9 for one footprint" in take_in(folder, slip=slip)
    assert estimate(folder)["collapsed_buildings"] == found["collapsed_buildings"]

    # Footprints of a part of the town do not stand for all of it.
    houses = HOUSES.to_crs(buildings.crs)
    houses[houses.centroid.y < buildings.centroid.y.quantile(0.25)].to_file(tmp_path / "few.gpkg")
    map_town(ORTHO, *WEST, "--footprints", tmp_path / "few.gpkg", name="few")
    said = (tmp_path / "few/report.html").read_text("utf-8")
    assert "Unchecked: the map shows" in said and re.search(r"which span [23]\d% of the", said)

    HOUSES.set_geometry(HOUSES.to_crs(buildings.crs).translate(3)).to_file(tmp_path / "other.gpkg")
    map_town(ORTHO, *WEST, "--footprints", tmp_path / "other.gpkg")
    assert not (folder / "estimate.json").exists()


def test_a_qgis_user_answers_without_seeing_the_possible_sites(asked):
    require(Path("/usr/lib/python3/dist-packages/qgis").exists(), "python3-qgis")
    script = Path(__file__).with_name("answers_session.py")
    headless = os.environ | {"QT_QPA_PLATFORM": "offscreen", "HOME": str(asked)}
    said = subprocess.check_output(["/usr/bin/python3", script, asked], env=headless)
    assert json.loads(said) == {
        "drawn": ["Sample, to answer", "Answered"],
        "editable": ["collapsed"],
    }
    run("report", asked)
    assert layer(asked, "questions").collapsed.dropna().tolist() == [0, 2, -1]
    labels = layer(asked, "labels")
    assert len(labels) == 3 and labels.collapsed.isna().sum() == 1 and labels.time.notna().all()


def test_a_sample_that_nobody_answered_leaves_with_its_ground(map_town, asked):
    map_town(*TOWN, *WEST)
    assert "sample" not in set(layer(asked, "questions").purpose)

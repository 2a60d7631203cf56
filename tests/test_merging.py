"""`--labels`: every row is kept, and where people disagree the worse stands."""

import os
import shutil
import subprocess

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from helpers import BUILDINGS, COMMAND, TOWN, draw, edit, layer, refusal, run, verified, verify
from hypothesis import given
from hypothesis import strategies as st

from geodamage.classes import GRADES
from geodamage.labels.log import Log, as_labels, label_ids
from geodamage.labels.rule import resolve
from geodamage.labels.subjects import BLOCK
from geodamage.project.folder import Project
from geodamage.workflows import report
from geodamage.workflows.refitting import block_labels


@pytest.fixture
def block(clean):
    return clean.reset_index()[clean.damage.to_numpy() == "slight"].iloc[0]


@pytest.fixture
def sheet(tmp_path):
    def write(*lines, name="field.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
        return "--labels", tmp_path / name

    return write


def test_rows_on_no_block_are_kept_and_explained(folder, block, sheet):
    x, y = block.longitude, block.latitude
    places = [(x, y), (y, x), (0, 0), (x + 0.05, y), (35, 139)]
    said = run("refit", folder, *sheet("lon,lat,damage", *(f"{a},{b},severe" for a, b in places)))
    assert "Of all its rows: 1 on no block: longitude and latitude look swapped" in said
    assert "2 listed only, with no known id or position (row 4" in said
    assert "2 shown only, outside the mapped blocks" in said and "not used" not in said
    run("report", folder)
    labels = layer(folder, "labels")
    assert np.allclose(labels[["longitude", "latitude"]], places, rtol=0)
    assert verified(folder) == {block.block_id: "severe"}
    assert labels.total_bounds[2] - labels.total_bounds[0] < 20_000


def test_a_row_off_the_map_counts_once_it_is_mapped(map_town, clean, sheet):
    west, east = clean.loc[[clean.longitude.idxmin(), clean.longitude.idxmax()]].itertuples()
    folder = map_town(*TOWN, "--bbox", "500080,3899616,500400,3900064")
    rows = [f"{at.longitude},{at.latitude},severe" for at in (west, east)]
    run("report", folder, *sheet("lon,lat,damage", *rows))
    assert len(verified(folder)) == 1
    assert verified(map_town(*TOWN)) == {west.Index: "severe", east.Index: "severe"}


@pytest.mark.parametrize("words", [("severe", "slight", "slight"), ("slight", "slight", "severe")])
@pytest.mark.parametrize("key", ["block_id", "longitude,latitude"])
def test_of_rows_that_disagree_the_worse_stands(folder, clean, block, sheet, words, key):
    place = ",".join(str(block[name]) for name in key.split(","))
    said = run("report", folder, *sheet(f"{key},damage", *(f"{place},{word}" for word in words)))
    blocks = layer(folder)
    assert verified(folder) == {block.block_id: "severe"} and blocks.damage.equals(clean.damage)
    assert f"block {block.block_id}: labels disagree: severe (field.csv" in said
    assert blocks.review_rank[block.block_id] == 1


def test_an_author_replaces_only_their_own_label(folder, block, sheet):
    said = []

    def after(*rows):
        lines = (f"{block.block_id},{row}" for row in rows)
        said.append(run("report", folder, *sheet("block_id,damage,author,time", *lines)))
        return layer(folder).loc[block.block_id, ["verified", "review"]].tolist()

    corrected = "moderate,Ayşe,2023-02-09T08:00Z", "severe,Ayşe,2023-02-09T10:00+03:00"
    assert after(*corrected) == ["moderate", False]
    assert after("severe,Ayşe,2023-02-08T08:00Z") == ["moderate", False]  # an older file
    assert after("slight,Can,2023-02-10T08:00Z") == ["moderate", True]
    assert "moderate (Ayşe), slight (Can)" in layer(folder).review_reason[block.block_id]
    assert after("slight,Ayşe\t,") == ["slight", False]
    assert after("severe,Can,01/02/2023", "slight,Can,02/01/2023") == ["severe", True]
    assert ["count as undated" in text for text in said] == [False] * 4 + [True]
    assert layer(folder, "labels").time.notna().all()


def test_authors_and_times_as_apps_and_people_write_them(folder, block):
    forms = {
        "Kobo": ("_submitted_by,_submission_time", "2023-02-08T11:30:00"),
        "ODK": ("SubmitterName,SubmissionDate", "2023-02-08T11:30:00.000Z"),
        "Survey123": ("Creator,CreationDate", "2/8/2023 11:30:00 AM"),
        "slashes": ("author,time", "2023/02/08 14:30"),
        "short": ("author,time", "2023/2/8 14:30:00"),
        "letters": ("author,time", "8 Feb 2023 14:30"),
        "zoned": ("author,time", "Feb 8 2023 12:30 pm UTC+1"),
        "own": ("author,time,Creator,CreationDate", "2023-02-08 14:30,office,3/3/2023 1:00:00 PM"),
    }
    files = []
    for author, (header, when) in forms.items():
        path = folder.parent / f"{author}.csv"
        path.write_text(f"block_id,damage,{header}\n{block.block_id},severe,{author},{when}")
        files += ["--labels", path]
    in_turkey = os.environ | {"TZ": "TRT-3"}
    subprocess.run([*COMMAND, "report", folder, *files], env=in_turkey, check=True)
    labels = layer(folder, "labels")
    assert sorted(labels.author) == sorted(forms)
    assert set(pd.to_datetime(labels.time, utc=True)) == {pd.Timestamp("2023-02-08T11:30Z")}


def test_two_houses_of_a_block_do_not_correct_each_other(folder, block, sheet):
    x, y = block.longitude, block.latitude
    rows = f"{x},{y},severe,Can,2023-02-09T08:00", f"{x + 1e-4},{y},slight,Can,2023-02-09T08:05"
    assert "1 conflict" in run("report", folder, *sheet("lon,lat,damage,author,time", *rows))
    assert verified(folder) == {block.block_id: "severe"}


def test_rows_that_name_no_author_do_not_correct_each_other(folder, block, sheet):
    rows = f"{block.block_id},severe,2023-02-08", f"{block.block_id},slight,2023-02-09"
    assert "1 conflict" in run("report", folder, *sheet("block_id,damage,time", *rows))
    assert verified(folder) == {block.block_id: "severe"}


@pytest.mark.slow
def test_a_file_corrects_itself_but_not_its_namesake(folder, block, sheet):
    def after(word, name):
        run("report", folder, *sheet("block_id,damage", f"{block.block_id},{word}", name=name))
        return verified(folder)[block.block_id], len(layer(folder, "labels"))

    words = ["severe", "severe", "slight", "severe"]
    found = [after(word, "a/field.csv") for word in words]
    assert found == [("severe", 1), ("severe", 1), ("slight", 2), ("severe", 3)]
    assert after("slight", "b/field.csv") == ("severe", 4)


@pytest.mark.parametrize("reported", [False, True])
@pytest.mark.slow(but=["True"])
def test_colleagues_maps_are_merged_and_a_conflict_settled(folder, block, tmp_path, reported):
    """Both have the same login, and the milder label is the later."""
    first, second = (shutil.copytree(folder, tmp_path / name) for name in "ab")
    draw(first, "collapses", block.geometry.representative_point().buffer(5))
    for theirs, word in [(first, "severe"), (second, "slight")]:
        verify(theirs, {block.block_id: word})
        if reported:
            run("report", theirs)
    both = "--labels", first / "damage.gpkg", "--labels", second / "damage.gpkg"
    assert "1 conflict" in run("report", folder, *both)
    assert verified(folder) == {block.block_id: "severe"}
    assert layer(folder, "collapses").verified.dropna().tolist() == ["confirmed"]

    verify(folder, {block.block_id: "slight"})
    edit(folder, "UPDATE blocks SET review = 0 WHERE verified = 'slight'")
    assert "conflict" not in run("report", folder, *both)
    assert verified(folder) == {block.block_id: "slight"} and len(layer(folder, "labels")) == 4


def test_typing_over_anothers_label_does_not_lower_it(folder, block, sheet):
    run("report", folder, *sheet("block_id,damage,author", f"{block.block_id},severe,Ayşe"))
    for word in ("slight", None):
        verify(folder, {block.block_id: word})
        assert f"severe (Ayşe), {word or 'cleared'} (" in run("report", folder)
        assert verified(folder) == {block.block_id: "severe"}


def test_graded_buildings_that_settle_no_block_are_kept(folder, clean, tmp_path):
    houses = gpd.read_file(BUILDINGS).to_crs(clean.crs)
    graded = clean[clean.damage.isin(GRADES)].sort_values("damage_rate").geometry
    whole, one = houses[houses.within(graded.iloc[-1])], houses[houses.within(graded.iloc[0])][:1]
    pd.concat([whole, one]).to_file(tmp_path / "survey.gpkg")
    said = run("report", folder, "--labels", tmp_path / "survey.gpkg")
    assert "Of all its rows: 1 in a block whose graded buildings" in said
    assert list(verified(folder)) == [graded.index[-1]]
    assert (layer(folder, "labels").subject == "building").sum() == len(whole) + 1


def test_a_surveyed_collapse_shows_with_or_without_footprints(map_town, folder, clean, sheet):
    houses = gpd.read_file(BUILDINGS).to_crs(clean.crs).representative_point()
    quiet = clean[(clean.damage == "slight") & (clean.collapses == 0)]
    name = quiet.building_m2.idxmax()
    spots = houses[houses.within(quiet.geometry[name])].to_crs(4326)
    words = ["destroyed", "unknown", *["intact"] * (len(spots) - 2)]
    rows = (f"{spot.x},{spot.y},{word}" for spot, word in zip(spots, words, strict=True))
    said = run("report", folder, *sheet("lon,lat,damage", *rows, "0,0,destroyed"))
    assert "1 shown only (row 3)" in said
    assert "of a building that was not assessed" in set(layer(folder, "labels").status)
    site = layer(folder, "collapses").dropna(subset="verified")
    assert site[["verified", "block_id"]].to_numpy().tolist() == [["confirmed", name]]

    map_town(*TOWN, "--footprints", BUILDINGS)
    states = layer(folder, "buildings").verified.value_counts().to_dict()
    assert states == {"collapsed": 1, "standing": len(spots) - 2}
    assert layer(folder, "collapses").verified.isna().all()
    ruling = "verified = 'standing', review = 0, review_reason = 'labels disagree'"
    edit(folder, f"UPDATE buildings SET {ruling} WHERE verified = 'collapsed'")
    run("report", folder)
    assert layer(folder, "buildings").verified.dropna().tolist() == ["standing"] * (len(spots) - 1)


def test_not_assessed_in_a_file_is_kept_and_hides_no_damage(folder, clean, block, sheet):
    ruin = clean.damage_rate.idxmax()
    rows = (f"{name},not_assessed" for name in (block.block_id, ruin))
    assert "1 label held back" in run("report", folder, *sheet("block_id,verified", *rows))
    assert verified(folder) == {block.block_id: "not_assessed"}


def test_labels_on_other_outlines_flag_damage_and_teach_nothing_milder(folder, clean, block):
    ruin = clean.damage_rate.idxmax()
    shapes = [block.geometry.representative_point().buffer(12), clean.geometry[ruin].buffer(9)]
    labels = gpd.GeoDataFrame({"verified": ["severe", "slight"]}, geometry=shapes, crs=clean.crs)
    blocks = report(folder, labels=labels).blocks.set_index("block_id")
    assert "part of it was verified as severe" in blocks.review_reason[block.block_id]
    assert blocks.unconfirmed[ruin] == "slight"
    results = Project(folder).results()
    assert ruin not in block_labels(results, Project(folder).history(results, None).log)

    verify(folder, {block.block_id: "slight"})
    assert not report(folder).blocks.set_index("block_id").review[block.block_id]


def test_layers_exported_from_a_map_still_give_their_labels(folder, block, tmp_path):
    for name in ("about", "tiles", "blocks"):
        part = layer(folder, name).reset_index()
        if name == "blocks":
            part.loc[part.block_id == block.block_id, "verified"] = "severe"
        pyogrio.write_dataframe(part, tmp_path / "exported.gpkg", layer=name)
    run("report", folder, "--labels", tmp_path / "exported.gpkg")
    assert verified(folder) == {block.block_id: "severe"}


def test_a_correction_stands_though_its_clock_is_behind(folder, block):
    verify(folder, {block.block_id: "slight"})
    run("report", folder)
    edit(
        folder,
        "UPDATE blocks SET verified = 'severe', edited_at = '1000' WHERE verified = 'slight'",
    )
    assert "conflict" not in run("report", folder)
    assert verified(folder) == {block.block_id: "severe"}


def test_a_bad_file_among_good_ones_changes_nothing(folder, sample, block, sheet):
    good = sheet("block_id,damage", f"{block.block_id},severe")
    assert "holds no label" in refusal("report", folder, *good, "--labels", sample / "damage.gpkg")
    assert not verified(folder)


SQUARE = gpd.GeoDataFrame({"damage": ["moderate"]}, geometry=[shapely.box(0, 0, 50, 50)], crs=32634)
opinions = st.lists(
    st.tuples(st.sampled_from("ABC"), st.sampled_from(GRADES), st.sampled_from(["this", "other"])),
    min_size=1,
    max_size=7,
)


@given(opinions, st.randoms())
def test_the_rule_for_any_labels_in_any_order(said, random):
    rows = pd.DataFrame(said, columns=["author", "verified", "image_id"])
    rows = rows.assign(subject="block", time=pd.to_datetime(rows.index, unit="s"))
    labels = as_labels(gpd.GeoDataFrame(rows, geometry=[SQUARE.geometry[0]] * len(rows), crs=32634))
    labels["label_id"], log = label_ids(labels), Log.empty(32634)
    for row in random.sample([*labels.index] * 2, 2 * len(labels)):
        log = log.with_labels(labels.loc[[row]])
    found = resolve(SQUARE, BLOCK, log, "this").features.iloc[0]

    sound = {author: word for author, word, image in said if image == "this"}
    shown = GRADES.index(found.verified) if pd.notna(found.verified) else GRADES.index("moderate")
    assert len(log.labels) == len(said)
    assert shown >= max(map(GRADES.index, sound.values() or ["moderate"]))
    if all(image == "this" for _, _, image in said):
        assert found.verified in sound.values()
        assert bool(found.reason) == (len(set(sound.values())) > 1)

"""Rewriting an output folder loses nothing, though it is open, locked or partly gone."""

import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import suppress

import geopandas as gpd
import pandas as pd
import pytest
from helpers import (
    BUILDINGS,
    ORTHO,
    ROADS,
    ROOT,
    TOWN,
    about,
    database,
    edit,
    invoke,
    layer,
    read_image,
    refusal,
    require,
    run,
    started,
    verified,
    verify,
    write_image,
)
from rasterio import Affine

from geodamage.files import atomic_write
from geodamage.imagery.reader import read_close_up
from geodamage.project.folder import Project
from geodamage.project.safe_replace import WatchedGeoPackage
from geodamage.workflows import publishing


def test_own_columns_layers_and_styles_survive(map_town, folder, clean):
    gpd.read_file(ROADS).to_file(folder / "damage.gpkg", layer="my routes")
    with database(folder) as connection:
        connection.execute("ALTER TABLE blocks ADD COLUMN team TEXT")
        connection.execute("UPDATE blocks SET team = 'Ş1' WHERE block_id = ?", [clean.index[3]])
        connection.execute(
            "INSERT INTO layer_styles (f_table_name, styleName, useAsDefault, owner) VALUES "
            "('blocks', 'mine', 1, '')"
        )
    run("report", folder)
    map_town(*TOWN)
    assert layer(folder).team.dropna().to_dict() == {clean.index[3]: "Ş1"}
    map_town(ORTHO, "--forget", "all")
    assert layer(folder, "notes_without_block").team.tolist() == ["Ş1"]
    assert len(layer(folder, "my routes")) == len(gpd.read_file(ROADS))
    assert layer(folder, "layer_styles").query(
        "f_table_name == 'blocks' and useAsDefault"
    ).styleName.tolist() == ["mine"]


def test_a_program_with_the_file_open_goes_on_editing(map_town, folder, labels, clean):
    with database(folder) as connection:
        connection.execute("PRAGMA journal_mode = WAL")  # as QGIS does
        number = connection.execute(
            "SELECT fid FROM blocks WHERE block_id = ?", [clean.index[5]]
        ).fetchone()
        map_town(ORTHO, "--roads", ROADS)  # more blocks, in other rows
        connection.execute("UPDATE blocks SET verified = 'slight' WHERE fid = ?", number)
    assert verified(folder) == labels | {clean.index[5]: "slight"}


def test_an_edit_saved_during_a_rewrite_is_kept(folder, labels, clean, monkeypatch):
    render, late = publishing.briefing, {clean.index[7]: "severe"}

    def edit_meanwhile(*arguments):
        monkeypatch.undo()
        verify(folder, late)
        return render(*arguments)

    monkeypatch.setattr(publishing, "briefing", edit_meanwhile)
    run("report", folder)
    assert verified(folder) == labels | late


EDITOR = """
import sys
from helpers import ROOT, started
from helpers import database, verify

with database(sys.argv[1]) as connection:
    connection.executescript("PRAGMA journal_mode = WAL; SELECT * FROM about")
    print(flush=True)
    input()
verify(sys.argv[1], {sys.argv[2]: "severe"})
"""


def test_an_edit_is_kept_when_its_program_reopens_the_file(folder, labels, clean, monkeypatch):
    """Closing the last connection deletes the write-ahead log, unless our lock on it holds."""
    render, pipes = publishing.briefing, dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    command = sys.executable, "-c", EDITOR, folder, clean.index[7]
    with started(*command, cwd=ROOT / "tests", **pipes) as editor:
        editor.stdout.readline()

        def edit_meanwhile(*arguments):
            monkeypatch.undo()
            editor.communicate(b"\n")
            return render(*arguments)

        monkeypatch.setattr(publishing, "briefing", edit_meanwhile)
        run("report", folder)
    assert verified(folder) == labels | {clean.index[7]: "severe"}


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_locked_file_is_left_alone(scheduler, folder, labels, monkeypatch, lock):
    monkeypatch.setattr("geodamage.project.geopackage.LOCK_WAIT_S", 0.1)
    with database(folder) as connection:
        connection.execute(f"BEGIN {lock}")
        assert "locked by another program" in refusal(
            "map", ORTHO, "--forget", "all", "--scheduler", scheduler, "-o", folder
        )
    assert verified(folder) == labels
    if lock == "IMMEDIATE":  # an exclusive lock is met before any work
        assert len(gpd.read_file(folder / "damage.new.gpkg", layer="blocks")) == 24
        stand_in = gpd.read_file(folder / "damage.new.gpkg", layer="blocks")
        stand_in.assign(verified=["slight", *[None] * 23]).to_file(
            folder / "damage.new.gpkg", layer="blocks"
        )
        run("report", folder)
        assert len(layer(folder, "labels")) == 3 and not (folder / "damage.new.gpkg").exists()


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_no_edit_slips_in_between_the_check_and_the_copy(folder, clean, monkeypatch, journal):
    """Each time that the check passes, another program tries to save. It must wait, or be kept."""
    check, saved, tries = WatchedGeoPackage._stop_if_changed, {}, iter(clean.index[:3])

    def check_and_edit(watched):
        check(watched)
        if block := next(tries, None):
            with database(folder) as connection, suppress(sqlite3.OperationalError):
                connection.execute("PRAGMA busy_timeout = 0")
                connection.execute(
                    "UPDATE blocks SET verified = 'severe' WHERE block_id = ?", [block]
                )
                saved[block] = "severe"

    edit(folder, f"PRAGMA journal_mode = {journal}")
    monkeypatch.setattr(WatchedGeoPackage, "_stop_if_changed", check_and_edit)
    run("report", folder)
    assert next(tries, None) != clean.index[0] and verified(folder) == saved


@pytest.mark.parametrize("command", ["refit", "report"])
@pytest.mark.slow(but=["report"])
def test_labels_given_while_the_file_is_locked_are_kept(
    folder, clean, monkeypatch, tmp_path, command
):
    monkeypatch.setattr("geodamage.project.geopackage.LOCK_WAIT_S", 0.1)
    given = dict.fromkeys(clean.index[clean.damage == "slight"][:2], "severe")
    with database(folder) as connection:
        connection.execute("BEGIN IMMEDIATE")
        for block in given:
            (tmp_path / "field.csv").write_text(f"block_id,damage\n{block},severe\n")
            assert "damage.new" in refusal(command, folder, "--labels", tmp_path / "field.csv")
    run("report", folder)
    assert verified(folder) == given and len(layer(folder, "labels")) == 2
    assert not list(folder.glob("damage.new*"))


def test_of_a_file_and_its_stand_in_the_newer_edit_stands(folder, clean, monkeypatch, tmp_path):
    monkeypatch.setattr("geodamage.project.geopackage.LOCK_WAIT_S", 0.1)
    first, second = clean.index[:2]
    edit(folder, "ALTER TABLE blocks ADD COLUMN note TEXT")
    edit(folder, "UPDATE blocks SET note = 'clear' WHERE block_id IN (?, ?)", first, second)
    with database(folder) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert "damage.new" in refusal("report", folder)
    statement = "UPDATE blocks SET note = ? WHERE block_id = ?"
    edit(folder, statement, "people trapped", first)
    verify(folder, {second: "slight"})  # with no stamp

    (folder / "damage.new.gpkg").rename(tmp_path / "damage.gpkg")
    edit(tmp_path, statement, "gas leak", second)
    statement = "UPDATE blocks SET verified = 'severe', edited_at = ? WHERE block_id = ?"
    edit(tmp_path, statement, int(time.time() * 1000), second)
    (tmp_path / "damage.gpkg").rename(folder / "damage.new.gpkg")
    run("report", folder)
    assert layer(folder).note.dropna().to_dict() == {first: "people trapped", second: "gas leak"}
    assert verified(folder) == {second: "severe"}


@pytest.mark.slow
def test_a_refit_that_dies_leaves_no_half_of_a_model(folder, labels, monkeypatch):
    def die_at_the_card(path):
        if path.name == "card.json":
            raise KeyboardInterrupt
        return atomic_write(path)

    for _ in ("with no model there", "with one"):
        before = {path.name: path.read_bytes() for path in folder.glob("model*/*")}
        with monkeypatch.context() as patch:
            patch.setattr("geodamage.models.folder.atomic_write", die_at_the_card)
            assert invoke("refit", folder).exit_code == 130
        assert {path.name: path.read_bytes() for path in folder.glob("model*/*")} == before
        run("refit", folder)
    assert [path.name for path in folder.glob("model*")] == ["model"]


def test_a_model_that_refit_did_not_write_is_kept(folder, labels):
    (folder / "model").mkdir()
    (folder / "model/card.json").write_text('{"name": "for refit", "training": {}}')
    run("refit", folder)
    assert "for refit" in (folder / "model.kept1/card.json").read_text()


def test_results_are_never_read_from_the_layers(folder, labels):
    run("report", folder)
    names = ["blocks", "collapses", "tiles", "admin", "labels", "unseen", "reference"]
    before = [layer(folder, name) for name in names]
    with database(folder) as connection:
        connection.executescript(
            "UPDATE blocks SET damage = 'slight', damage_rate = 0, collapses = 0;"
            "DELETE FROM blocks WHERE verified IS NULL AND fid % 2;"
            "UPDATE collapses SET certainty = 'possible', area_m2 = 1, site_id = 'x';"
            "UPDATE admin SET severe = 0, unit = 'x'; UPDATE reference SET mapped = reference;"
            "DELETE FROM tiles; DELETE FROM labels; DELETE FROM unseen"
        )
    shutil.rmtree(folder / "geodamage_work")
    run("report", folder)
    for name, was in zip(names, before, strict=True):
        pd.testing.assert_frame_equal(layer(folder, name), was)


@pytest.mark.parametrize("overview_pixels", [14e6, 5e4], ids=["a town", "a large area"])
@pytest.mark.slow(but=["a town"])
def test_the_pages_keep_their_pictures_without_the_work_folder(
    map_town, monkeypatch, tmp_path, overview_pixels
):
    monkeypatch.setattr("geodamage.workflows.network_pass.OVERVIEW_PIXELS", overview_pixels)
    pixels, place = read_image()
    before = write_image(tmp_path / "before.tif", pixels[:, ::-1], **place)
    dates = "--acquired", "2023-02-07", "--before-acquired", "2022-06-01"
    folder = map_town(*TOWN, "--before", before, *dates)
    pages = [folder / "map.html", folder / "report.html"]

    def pictures():
        return [re.findall(r"data:image/(?:jpeg|webp)[^\"]*", page.read_text()) for page in pages]

    in_map, in_report = pictures()
    shutil.rmtree(folder / "geodamage_work")
    run("report", folder)
    assert pictures()[0] == in_map and pictures()[1][0] == in_report[0]
    assert len(pictures()[1]) == len(in_report) > 1


def test_a_rewrite_reads_no_close_up_twice(folder, monkeypatch):
    def pictures():
        return re.findall(r"data:image/[^\"]*", (folder / "report.html").read_text())

    before = pictures()
    monkeypatch.delattr("geodamage.imagery.pictures.read_close_up")
    monkeypatch.delattr("geodamage.imagery.opening._open_scene")
    run("report", folder)
    assert pictures() == before and len(before) > 1
    assert "on_blocks" not in layer(folder, "collapses")


def test_a_close_up_needs_only_the_scenes_under_it(map_town, tmp_path):
    pixels, place = read_image()
    west = write_image(tmp_path / "west.tif", pixels, **place)
    place["transform"] *= Affine.translation(pixels.shape[2], 0)
    east = write_image(tmp_path / "east.tif", pixels, **place)
    project = Project(map_town(west, east))
    results = project.results()
    in_west, in_east = results.scenes.centroid.buffer(40)
    (scene,) = project.imagery(results, near=in_east).scenes
    assert scene.name == "east.tif"
    write_image(east, pixels[:, ::-1], **place)
    assert project.imagery(results, near=in_east) is None
    assert project.imagery(results, near=in_west) and project.imagery(results) is None


def test_a_close_up_with_a_read_hole_is_read_again(folder, monkeypatch):
    def pictures():
        run("report", folder)
        return re.findall(r"data:image/[^\"]*", (folder / "report.html").read_text())

    def half_failed(imagery, *view):
        pixels = read_close_up(imagery, *view)
        pixels.valid[:50], pixels.unreadable[:50] = False, True
        return pixels

    (kept,) = folder.glob("geodamage_project/run-*/close_ups.zip")
    whole = re.findall(r"data:image/[^\"]*", (folder / "report.html").read_text())
    kept.unlink()
    with monkeypatch.context() as failing:
        failing.setattr("geodamage.imagery.pictures.read_close_up", half_failed)
        assert pictures() != whole
    assert pictures() == whole


def test_an_image_keeps_its_date_and_credit(map_town, tmp_path):
    def provenance(image, *options):
        facts = about(map_town(image, *options))
        return facts["acquired"], facts["credit"]

    provenance(ORTHO, "--acquired", "8 Feb", "--credit", "Us")
    assert provenance(shutil.copy(ORTHO, tmp_path), "--credit", "Them") == ("8 Feb", "Them")
    pixels, place = read_image()
    later = write_image(tmp_path / "later.tif", pixels // 8 * 7, **place)
    assert provenance(later, "--forget", "scenes") == (None, None)


def test_a_geopackage_handed_over_alone_still_reports(folder, labels, tmp_path):
    shutil.rmtree(folder / "geodamage_work")
    run("report", folder / "damage.gpkg")
    assert verified(folder) == labels
    assert "Run map again" in refusal("refit", folder)


def test_projects_rasters_and_column_types_survive(map_town, folder, clean):
    pixels, place = read_image()
    write_image(
        folder / "damage.gpkg",
        pixels[:, :64, :64],
        "GPKG",
        raster_table="photo",
        append_subdataset="YES",
        **place,
    )
    gpd.read_file(ROADS).to_file(folder / "damage.gpkg", layer="buildings")
    kinds = {
        "visited": "BOOLEAN",
        "day": "DATE",
        "crew": "SMALLINT",
        "photo": "BLOB",
        "buildings": "TEXT",
    }
    values = (1, "2023-02-08", 3, b"\xff\xd8", "four")
    with database(folder) as connection:
        connection.execute("CREATE TABLE qgis_projects AS SELECT 'mine' AS name")
        for (name, kind), value in zip(kinds.items(), values, strict=True):
            connection.execute(f"ALTER TABLE blocks ADD COLUMN {name} {kind}")
            connection.execute(
                f"UPDATE blocks SET {name} = ? WHERE block_id = ?", [value, clean.index[0]]
            )
    run("report", folder)
    map_town(ORTHO, "--forget", "all")  # the notes' block goes, and then comes back
    map_town(*TOWN, "--footprints", BUILDINGS)
    with database(folder) as connection:
        assert connection.execute("SELECT * FROM qgis_projects").fetchall() == [("mine",)]
        query = "SELECT visited, day, crew, photo, input_buildings FROM blocks WHERE visited"
        assert connection.execute(query).fetchall() == [values]
    assert read_image(f"GPKG:{folder / 'damage.gpkg'}:photo")[0].shape[1:] == (64, 64)
    (theirs,) = gpd.list_layers(folder / "damage.gpkg").name.loc[
        lambda names: names.str.startswith("own_")
    ]
    assert len(layer(folder, theirs)) == len(gpd.read_file(ROADS))


@pytest.mark.parametrize("name", ["blocks", "collapses"])
@pytest.mark.slow(but=["blocks"])
def test_labels_and_notes_in_a_renamed_layer_are_taken_in(folder, name):
    word = "severe" if name == "blocks" else "false"
    edit(folder, f"ALTER TABLE {name} ADD COLUMN team TEXT")
    edit(
        folder,
        f"UPDATE {name} SET verified = ?, team = 'A' WHERE fid = (SELECT min(fid) FROM {name})",
        word,
    )
    rename = f"ALTER TABLE {name} RENAME TO day_one"
    require(ogrinfo := shutil.which("ogrinfo"), "gdal-bin")
    subprocess.run(
        [ogrinfo, folder / "damage.gpkg", "-sql", rename], check=True, capture_output=True
    )
    assert "took in the edits to `day_one`" in run("report", folder)
    run("report", folder)
    assert layer(folder, name).dropna(subset="team").verified.tolist() == [word]
    assert len(layer(folder, "labels")) == 1 and len(layer(folder, "day_one"))


def test_notes_outlive_their_deleted_feature(folder, clean):
    edit(folder, "ALTER TABLE blocks ADD COLUMN crew SMALLINT")
    edit(folder, "UPDATE blocks SET crew = 3 WHERE block_id IN (?, ?)", *clean.index[:2])
    run("report", folder)
    edit(folder, "DELETE FROM blocks WHERE block_id = ?", clean.index[0])
    edit(folder, "UPDATE blocks SET crew = NULL")
    run("report", folder)
    assert layer(folder).crew.dropna().to_dict() == {clean.index[0]: 3}


def test_a_column_added_to_any_layer_is_kept(map_town, folder, labels):
    run("report", folder)
    names = ["admin", "tiles", "unseen", "reference", "labels"]
    for name in names:
        edit(folder, f"ALTER TABLE {name} ADD COLUMN contact TEXT")
        edit(folder, f"UPDATE {name} SET contact = 'Ayşe' WHERE fid = 1")
    map_town(*TOWN)
    for name in names:
        assert layer(folder, name).contact.dropna().to_dict() == {0: "Ayşe"}
    assert "Ayşe" in (folder / "summary.csv").read_text("utf-8-sig")


def test_the_analysts_own_files_are_never_written_over(map_town, tmp_path):
    (folder := tmp_path / "out").mkdir()
    for name in ("summary.csv", "report.html", "estimate.json"):
        (folder / name).write_text("mine")
    map_town(*TOWN)
    with (folder / "summary.csv").open("a") as ours:
        ours.write("my total")
    for _ in range(2):
        run("report", folder)
    kept = {path.name: path.read_text("utf-8")[-5:] for path in folder.glob("own*")}
    assert kept == {
        "own1_summary.csv": "mine",
        "own1_report.html": "mine",
        "own2_summary.csv": "total",
    }
    assert (folder / "estimate.json").read_text() == "mine"


def test_a_copy_by_ogr2ogr_is_a_whole_map(folder, labels, tmp_path):
    require(ogr2ogr := shutil.which("ogr2ogr"), "gdal-bin")
    (copy := tmp_path / "copy").mkdir()
    subprocess.run([ogr2ogr, copy / "damage.gpkg", folder / "damage.gpkg"], check=True)
    run("report", copy)
    assert verified(copy) == labels and len(layer(copy, "labels")) == 2

    edit(copy, "DROP TABLE geodamage_record")
    assert f"{copy / 'damage.gpkg'}: is a copy of a map's layers" in refusal("report", copy)

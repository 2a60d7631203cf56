"""Nothing that the analyst types is ever lost."""

import shutil
import subprocess
import sys

import geopandas as gpd
import pandas as pd
import pytest
from helpers import (
    BUILDINGS,
    ORTHO,
    ROADS,
    ROOT,
    TOWN,
    database,
    layer,
    read_image,
    refusal,
    run,
    started,
    verify,
    write_image,
)

from geodamage.workflows import publishing


@pytest.fixture
def labels(folder, clean):
    given = {
        clean.index[clean.damage == "slight"][0]: "severe",
        clean.index[clean.damage == "severe"][0]: "moderate",
    }
    verify(folder, given)
    return given


def verified(folder):
    return layer(folder).verified.dropna().to_dict()


def test_report_prefers_corrections_and_learns_nothing(folder, labels, clean):
    run("report", folder, "--export", "geojson")
    blocks = layer(folder)
    assert verified(folder) == labels and blocks.damage.equals(clean.damage)
    assert not blocks.review[list(labels)].any()
    assert layer(folder, "admin").moderate.sum() == (clean.damage == "moderate").sum() + 1
    assert (
        gpd.read_file(folder / "blocks.geojson")
        .set_index("block_id")
        .damage[list(labels)]
        .to_dict()
        == labels
    )


def test_labels_outlive_other_blocks_and_come_back(map_town, folder, labels):
    map_town(ORTHO)
    assert sorted(layer(folder, "labels").verified) == sorted(labels.values())
    assert (
        layer(folder).dropna(subset="verified").review_reason.str.contains("another outline").all()
    )
    map_town(*TOWN)
    assert verified(folder) == labels and len(layer(folder, "labels")) == 2


def test_a_label_passes_to_the_halves_of_its_block(map_town, folder, labels, clean, tmp_path):
    block = clean.loc[[next(iter(labels))]]
    west, south, east, north = block.total_bounds
    halves = pd.concat(
        [
            block.clip((west, south, (west + east) / 2, north)),
            block.clip(((west + east) / 2, south, east, north)),
        ]
    )
    halves[["geometry"]].to_file(tmp_path / "halves.gpkg", index=False)
    assert (
        layer(map_town(ORTHO, "--blocks", tmp_path / "halves.gpkg")).verified.tolist()
        == ["severe"] * 2
    )


def test_a_label_for_another_image_is_kept_and_flagged(map_town, folder, labels, tmp_path):
    pixels, place = read_image()
    map_town(write_image(tmp_path / "later.tif", pixels // 8 * 7, **place), *TOWN[1:])
    assert verified(folder) == labels
    assert layer(folder).review_reason[list(labels)].str.contains("another image").all()
    with database(folder) as connection:
        connection.execute("UPDATE blocks SET review = 0")
    map_town(tmp_path / "later.tif", ORTHO, *TOWN[1:])
    assert verified(folder) == labels and not layer(folder).review[list(labels)].any()


def test_changed_cleared_and_misspelt_labels(folder, labels, clean):
    first, second = labels
    third = clean.index.difference(list(labels))[0]
    run("report", folder)
    verify(folder, {first: None, second: " SEVERE ", third: "sever"})
    run("report", folder)
    run("report", folder)
    assert verified(folder) == {second: "severe", third: "sever"}
    assert "not a class" in layer(folder).review_reason[third]
    assert "'sever'" in refusal("refit", folder)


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
    map_town(ORTHO)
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
    monkeypatch.setattr("geodamage.outputs.geopackage.LOCK_WAIT_S", 0.1)
    with database(folder) as connection:
        connection.execute(f"BEGIN {lock}")
        assert "locked by another program" in refusal(
            "map", ORTHO, "--scheduler", scheduler, "-o", folder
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
    map_town(ORTHO)  # the notes' block goes, and then comes back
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


def test_a_drawn_or_split_polygon_is_a_label_and_no_block(folder, clean):
    drawn = clean[:2].reset_index().assign(verified="severe")
    drawn.loc[0, ["block_id", "damage"]] = None
    drawn.to_file(folder / "damage.gpkg", layer="blocks", mode="a")
    run("report", folder)
    assert layer(folder).index.equals(clean.index)
    assert verified(folder) == dict.fromkeys(clean.index[:2], "severe")


def test_a_cleared_label_does_not_block_a_later_one_from_a_file(folder, labels, tmp_path):
    block = next(iter(labels))
    run("report", folder)
    verify(folder, {block: None})
    (tmp_path / "field.csv").write_text(f"block_id,damage\n{block},moderate\n")
    run("refit", folder, "--labels", tmp_path / "field.csv")
    assert verified(folder)[block] == "moderate"


def test_one_standing_house_does_not_label_its_block(folder, clean, tmp_path):
    block = clean[clean.damage == "severe"].iloc[0]
    (tmp_path / "field.csv").write_text(
        f"lon,lat,damage\n{block.longitude},{block.latitude},No visible damage\n"
    )
    assert "3 or more graded buildings" in refusal(
        "refit", folder, "--labels", tmp_path / "field.csv"
    )

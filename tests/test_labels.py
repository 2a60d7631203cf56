"""Nothing that the analyst types is ever lost."""

import shutil

import geopandas as gpd
import pandas as pd
import pytest
from helpers import (
    ORTHO,
    ROADS,
    TOWN,
    database,
    layer,
    read_image,
    refusal,
    run,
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


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_locked_file_is_left_alone(scheduler, folder, labels, monkeypatch, lock):
    monkeypatch.setattr("geodamage.store.geopackage.LOCK_WAIT_S", 0.1)
    with database(folder) as connection:
        connection.execute(f"BEGIN {lock}")
        assert "locked by another program" in refusal(
            "map", ORTHO, "--scheduler", scheduler, "-o", folder
        )
    assert verified(folder) == labels
    if lock == "IMMEDIATE":  # an exclusive lock is met before any work
        assert len(gpd.read_file(folder / "damage.new.gpkg", layer="blocks")) == 24


def test_a_geopackage_handed_over_alone_still_reports(folder, labels, tmp_path):
    shutil.rmtree(folder / "geodamage_work")
    run("report", folder / "damage.gpkg")
    assert verified(folder) == labels
    assert "Run map again" in refusal("refit", folder)

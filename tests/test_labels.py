"""Nothing that the analyst types is ever lost."""

import geopandas as gpd
import pandas as pd
from helpers import (
    ORTHO,
    TOWN,
    layer,
    refusal,
    run,
    verified,
    verify,
)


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
    map_town(ORTHO, "--forget", "all")
    assert sorted(layer(folder, "labels").verified) == sorted(labels.values())
    labelled = layer(folder).dropna(subset=["verified", "unconfirmed"], how="all")
    assert labelled.review_reason.str.contains("another outline").all()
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
    said = run("report", folder, "--labels", tmp_path / "field.csv")
    assert "graded buildings settle no class" in said and not verified(folder)

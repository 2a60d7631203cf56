"""A label given for other pixels is kept, and lowers no class until it is confirmed."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import rasterio
from helpers import (
    ORTHO,
    TOWN,
    edit,
    exported,
    layer,
    read_image,
    refusal,
    run,
    verified,
    verify,
    write_image,
)
from rasterio.transform import Affine

from geodamage.damage.change import MapVersion, with_changes
from geodamage.project.folder import Project

LAYERS = TOWN[1:]


@pytest.fixture
def ruin(clean):
    """The worst block in the west of the sample town."""
    return clean.damage_rate[clean.bounds.maxx < 500_400].idxmax()


@pytest.fixture
def later(tmp_path):
    pixels, place = read_image()
    return write_image(tmp_path / "later.tif", pixels // 8 * 7, **place)


@pytest.mark.parametrize("behind", [[], [ORTHO]], ids=["alone", "over the first"])
@pytest.mark.slow(but=["over the first"])
def test_a_milder_label_waits_and_a_worse_one_stands(map_town, folder, clean, ruin, later, behind):
    intact = clean.index[clean.damage == "slight"][0]
    verify(folder, {ruin: "slight", intact: "severe"})
    map_town(later, *behind, *LAYERS, "--export", "geojson")
    blocks = layer(folder)
    assert verified(folder) == {intact: "severe"} and blocks.unconfirmed[ruin] == "slight"
    assert exported(folder).damage[[ruin, intact]].tolist() == ["severe", "severe"]
    assert blocks.review_reason[[ruin, intact]].str.contains("another image").all()
    assert layer(folder, "admin").severe.sum() == (blocks.damage == "severe").sum() + 1
    assert "1 label held back" in run("report", folder)
    assert blocks.damage_before[ruin] == "slight" and blocks.change.isna()[ruin]
    assert "no label is a grade for this image" in refusal("refit", folder)

    verify(folder, {ruin: "slight"})
    edit(folder, "UPDATE blocks SET review = 0")
    map_town(later, ORTHO, *LAYERS)
    assert verified(folder) == {ruin: "slight", intact: "severe"}
    assert not layer(folder).review[[ruin, intact]].any()


def test_what_was_said_of_the_last_image_does_not_pass_for_the_new(
    map_town, folder, clean, later, tmp_path
):
    def report(name, text):
        (tmp_path / name).write_text(text)
        run("report", folder, "--labels", tmp_path / name)

    ruins = clean[clean.damage == "severe"].damage_rate.nlargest(3).index
    repeated, dated, pending = ruins
    report("first.csv", f"block_id,damage\n{repeated},slight")
    typed_at = int(time.time() * 1000)
    map_town(later, *LAYERS)
    statement = "UPDATE blocks SET verified = 'slight', edited_at = ? WHERE block_id = ?"
    edit(folder, statement, typed_at, pending)
    report("next.csv", f"block_id,damage,date\n{repeated},slight,\n{dated},slight,2020-01-01")
    blocks = layer(folder)
    assert not verified(folder) and blocks.unconfirmed[ruins].tolist() == ["slight"] * 3

    edit(folder, "UPDATE blocks SET review = 0 WHERE block_id = ?", pending)
    now = datetime.now(UTC).isoformat()
    report("new.csv", f"block_id,damage,author,time\n{dated},slight,Can,{now}")
    assert verified(folder) == {pending: blocks.damage[pending], dated: "slight"}
    assert not layer(folder).review[pending]


def test_only_labels_on_the_new_scene_are_doubted(map_town, folder, clean, ruin, tmp_path):
    pixels, place = read_image()
    west = write_image(tmp_path / "west.tif", pixels[..., :672] // 8 * 7, **place)
    eastern = clean.building_m2[clean.bounds.minx > 500_430].idxmax()
    verify(folder, dict.fromkeys([ruin, eastern], "no_buildings"))
    map_town(west, ORTHO, *LAYERS)
    assert verified(folder) == {eastern: "no_buildings"}
    map_town(ORTHO, west, *LAYERS)
    assert verified(folder) == dict.fromkeys([ruin, eastern], "no_buildings")


def test_a_scene_that_shows_through_a_gap_is_other_pixels(map_town, clean, ruin, tmp_path):
    pixels, place = read_image()
    shown = rasterio.features.geometry_mask(
        [clean.geometry[ruin]], pixels.shape[1:], place["transform"]
    )
    holed = write_image(tmp_path / "holed.tif", pixels, mask=shown, **place)
    verify(folder := map_town(holed, *LAYERS), {ruin: "slight"})
    assert layer(map_town(holed, ORTHO, *LAYERS)).unconfirmed[ruin] == "slight"
    assert not verified(folder)


def test_another_decoder_and_overviews_make_no_other_image(map_town, folder, ruin, tmp_path):
    pixels, place = read_image()
    noise = np.random.default_rng(0).integers(-2, 4, pixels.shape)
    copy = write_image(
        tmp_path / "copy.tif", (pixels + noise).clip(0, 255).astype("uint8"), **place
    )
    with rasterio.open(copy, "r+") as image:
        image.build_overviews([2, 4])
    verify(folder, {ruin: "slight"})
    assert not layer(map_town(copy, *LAYERS)).review[ruin]
    assert verified(folder) == {ruin: "slight"}


def test_a_changed_house_puts_only_its_own_block_in_doubt(map_town, folder, clean, ruin, tmp_path):
    pixels, place = read_image()
    house = clean.geometry[ruin].representative_point()
    row, column = rasterio.transform.rowcol(place["transform"], house.x, house.y)
    pixels[:, row - 12 : row + 12, column - 12 : column + 12] //= 2
    furthest = clean.distance(house).idxmax()
    verify(folder, {ruin: "slight", furthest: "no_buildings"})
    map_town(write_image(tmp_path / "ortho.tif", pixels, **place), *LAYERS)
    assert verified(folder) == {furthest: "no_buildings"} and len(layer(folder, "labels")) == 2


def test_an_image_that_has_moved_is_another_image(map_town, folder, ruin, tmp_path):
    pixels, place = read_image()
    place["transform"] *= Affine.translation(8, 0)
    verify(folder, {ruin: "slight"})
    map_town(write_image(tmp_path / "ortho.tif", pixels, **place), *LAYERS)
    assert not verified(folder) and len(layer(folder, "labels")) == 1


@pytest.mark.parametrize(
    ("then", "label", "now", "change"),
    [
        ("severe", "slight", "severe", None),
        ("severe", "slight", "moderate", None),
        ("severe", "not_assessed", "severe", None),
        ("slight", "slight", "severe", "worse"),
        ("moderate", "slight", "severe", "worse"),
        ("not_assessed", "slight", "severe", "worse"),
    ],
)
def test_a_held_back_label_hides_no_new_damage_and_makes_none(sample, then, label, now, change):
    results = Project(sample).results()

    def shown(**classes):
        blocks, sites = results.blocks[:1].assign(**classes), results.collapses[:0]
        return replace(results, blocks=blocks, collapses=sites.assign(verified=None))

    last = MapVersion.of(shown(damage=then, verified=label))
    blocks = with_changes(
        shown(damage=now, verified=None, unconfirmed=label), last, pd.notna
    ).blocks
    assert blocks.change.dropna().tolist() == ([change] if change else [])

"""A folder remembers its layers, options and scenes. Only other imagery makes a change."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from helpers import (
    BUILDINGS,
    DISTRICTS,
    ORTHO,
    REFERENCE,
    ROADS,
    TOWN,
    about,
    layer,
    read_image,
    refusal,
    run,
    verified,
    verify,
    write_image,
)
from rasterio.features import geometry_mask
from rasterio.transform import Affine
from scipy import ndimage

from geodamage.damage.change import vanished_sites
from geodamage.imagery.opening import open_imagery
from geodamage.project.folder import Project

WEST = "--bbox", "500080,3899616,500400,3900064"
CORNER = np.s_[:, :260, :260]


@pytest.fixture
def corner(tmp_path):
    """A small, later scene of the town's north-west, which shows the ruins of its centre."""
    pixels, place = read_image()
    return write_image(tmp_path / "corner.tif", pixels[:, 320:580, 560:820], **place)


@pytest.fixture
def map_again(scheduler, folder):
    return lambda *arguments: run("map", *arguments, "--scheduler", scheduler, "-o", folder)


def outline_of(image):
    with rasterio.open(image) as opened:
        return shapely.box(*opened.bounds)


def test_a_new_scene_is_laid_over_day_one(map_again, folder, clean, corner):
    run("report", folder, "--export", "geojson", "--acquired", "2023-02-07", "--credit", "Us")
    said = map_again(corner, "--acquired", "2023-02-09", "--credit", "Them")
    for reused in ("--roads roads.geojson", "--admin districts.geojson", "ortho.tif where"):
        assert reused in said
    blocks, facts = layer(folder), about(folder)
    assert blocks.index.equals(clean.index) and (folder / "road_access.geojson").exists()
    assert (folder / "accuracy.json").exists() and facts["credit"] == "Them; Us"
    far = blocks.distance(outline_of(corner)) > 112
    assert blocks.damage[far].equals(clean.damage[far]) and set(blocks.acquired[far]) == {
        "2023-02-07"
    }
    assert (
        blocks.change.notna().any()
        and blocks.change[blocks.distance(outline_of(corner)) > 16].isna().all()
    )
    assert facts["issue"] == 2 and facts["encoded_windows"] <= 9

    map_again(corner)
    pd.testing.assert_frame_equal(layer(folder), blocks)
    assert about(folder)["issue"] == 2 and about(folder)["encoded_windows"] == 0


@pytest.mark.slow
def test_each_thing_can_be_forgotten(map_again, folder, clean, corner):
    map_again(ORTHO, "--threshold", 0.4, "--title", "Day one", "--event-date", "2023-02-06")
    said = map_again(ORTHO, "--forget", "admin", "--forget", "title")
    assert "--threshold 0.4" in said and "--admin" not in said
    facts = about(folder)
    assert (facts["settings"]["threshold"], facts["event_date"], facts["title"]) == (
        0.4,
        "2023-02-06",
        None,
    )
    assert set(layer(folder).unit) == {"Mapped area"} and layer(folder).streets.notna().any()
    assert "reused" not in map_again(corner, "--forget", "all")
    assert (
        layer(folder).area.sum() == pytest.approx(130**2) and "roads" not in about(folder)["layers"]
    )


def test_a_bbox_is_not_remembered_and_the_whole_map_is_kept(map_again, folder, clean):
    ids = set(layer(folder, "collapses").site_id)
    assert "no change" in map_again(ORTHO, *WEST)
    assert len(layer(folder)) < len(clean) and layer(folder / "issues/1").index.equals(clean.index)
    gone = layer(folder, "vanished_sites")
    assert set(gone.site_id) == ids - set(layer(folder, "collapses").site_id)
    assert "not_mapped" in set(gone.change) <= {"not_mapped", "merged"}
    map_again(ORTHO)
    assert layer(folder).damage.equals(clean.damage) and layer(folder).change.isna().all()
    assert set(layer(folder, "collapses").site_id) == ids


def test_layers_whose_files_are_gone_come_from_the_map(map_town, clean, tmp_path):
    (inputs := tmp_path / "inputs").mkdir()
    files = {"roads": ROADS, "admin": DISTRICTS, "footprints": BUILDINGS, "reference": REFERENCE}
    options = [
        part for name, path in files.items() for part in (f"--{name}", shutil.copy(path, inputs))
    ]
    folder = map_town(ORTHO, *options)
    blocks, accuracy = layer(folder), (folder / "accuracy.json").read_text()
    shutil.rmtree(inputs)
    shutil.rmtree(folder / "geodamage_work")
    map_town(ORTHO)
    same = ["damage", "streets", "unit", "buildings"]
    pd.testing.assert_frame_equal(layer(folder)[same], blocks[same])
    assert (folder / "accuracy.json").read_text() == accuracy
    assert about(folder)["inputs"]["roads"] == "roads.geojson" and about(folder)["issue"] == 1


def test_a_scene_that_is_gone_is_named_and_its_map_kept(scheduler, map_town, corner, tmp_path):
    folder = map_town(first := shutil.copy(ORTHO, tmp_path / "first.tif"))
    Path(first).unlink()
    assert "cannot reuse first.tif" in run("map", corner, "--scheduler", scheduler, "-o", folder)
    assert len(layer(folder / "issues/1")) > len(layer(folder))


@pytest.mark.parametrize(
    ("east_m", "cause"), [(5000, "lies outside the districts"), (None, "far from")]
)
def test_a_scene_of_another_place_is_refused(folder, tmp_path, east_m, cause):
    pixels, place = read_image()
    if east_m:
        place["transform"] = Affine.translation(east_m, 0) * place["transform"]
    else:
        place["crs"] = "EPSG:32619"
    image = write_image(tmp_path / "other.tif", pixels[CORNER], **place)
    assert cause in refusal("map", image, "-o", folder)


def test_a_partly_replaced_large_scene_doubts_only_the_labels_on_that_part(
    map_town, clean, tmp_path
):
    """The replaced block lies between the patches by which a scene is recognised."""
    town, place = read_image()
    pixels = np.zeros((3, 8000, 1344), "uint8")
    pixels[:, :896] = town
    ruin = clean[(clean.damage == "severe") & (clean.bounds.maxy < 3900064 - 140)].iloc[0]
    other = clean[clean.damage == "severe"].distance(ruin.geometry).idxmax()
    inside = geometry_mask([ruin.geometry], pixels.shape[1:], place["transform"], invert=True)
    image = tmp_path / "large.tif"
    options = {"tiled": True, "compress": "deflate", **place}
    write_image(image, np.where(inside, pixels // 2 + 40, pixels), **options)
    first = open_imagery([image]).scenes[0].signature
    verify(folder := map_town(image, *TOWN[1:]), dict.fromkeys([ruin.name, other], "slight"))

    write_image(image, pixels, **options)
    assert open_imagery([image]).scenes[0].signature.matches(first)
    blocks = layer(map_town(image))
    assert verified(folder) == {other: "slight"} and blocks.unconfirmed[ruin.name] == "slight"
    assert blocks.review[ruin.name] and about(folder)["issue"] == 2


def test_answers_on_unchanged_ground_go_on_counting(map_again, folder, corner, tmp_path):
    def answer(questions):
        questions[["question_id"]].assign(collapsed=0).to_csv(tmp_path / "a.csv", index=False)
        run("report", folder, "--labels", tmp_path / "a.csv")
        return json.loads((folder / "estimate.json").read_text())

    run("review", folder, "--sample", 60)
    first = layer(folder, "questions").query("purpose == 'sample'")
    assert answer(first)["cannot_tell"] == 0
    map_again(corner)
    found = json.loads((folder / "estimate.json").read_text())
    changed = first.intersects(outline_of(corner).buffer(-1)).sum()
    assert 0 < changed <= 60 - (found["answers"] - found["cannot_tell"]) <= changed + 4

    run("review", folder, "--sample", 60)
    open_again = layer(folder, "questions").query("purpose == 'sample' and collapsed.isna()")
    assert open_again.dwithin(outline_of(corner), 16).all() and open_again.current.all()
    found = answer(open_again)
    assert (found["answers"], found["cannot_tell"]) == (60, 0)


@pytest.mark.slow
def test_every_id_ever_given_can_be_looked_up(map_again, folder, corner, tmp_path):
    pixels, place = read_image()
    blurred = write_image(tmp_path / "b.tif", ndimage.gaussian_filter(pixels, (0, 1, 1)), **place)
    given = set(layer(folder, "collapses").site_id)
    for image in (corner, blurred, ORTHO):
        map_again(image)
        shown, gone = (layer(folder, name) for name in ("collapses", "vanished_sites"))
        given |= set(shown.site_id)
        assert sorted([*shown.site_id, *gone.site_id]) == sorted(given)
        assert gone.now_site_id.isin(shown.site_id).equals(gone.change == "merged")
    assert "vanished" in set(gone.change) and set(gone.last_issue) == {2}


def test_a_former_site_beside_a_present_one_names_it(sample):
    results = Project(sample).results()
    present = results.collapses[:1]
    former = present.assign(site_id="OLD", worksite_id="A-1", issue=1)
    grazing = present.assign(site_id="EDGE", geometry=present.boundary.buffer(0.1))
    results = replace(results, collapses=pd.concat([grazing, present, grazing], ignore_index=True))
    fate = vanished_sites(former, pd.Series([True]), results, None).iloc[0]
    assert (fate.change, fate.now_site_id) == ("merged", present.site_id.item())

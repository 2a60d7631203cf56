"""`geodamage map` on the sample town, against the contract."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import psutil
import pytest
import shapely
from helpers import (
    BUILDINGS,
    COMMAND,
    ORTHO,
    REFERENCE,
    ROADS,
    TOWN,
    about,
    classes_at,
    layer,
    read_image,
    run,
    started,
    write_image,
)
from rasterio.features import geometry_mask

from geodamage.classes import BLOCK_CLASSES
from geodamage.migrations.settings import EARLIER_CALIBRATIONS
from geodamage.models.folder import load_model
from geodamage.options import DEFAULT_MODEL

GRADES = ["slight", "moderate", "severe"]


def test_outputs_follow_the_contract(sample, clean):
    assert {"blocks", "collapses", "tiles", "admin", "roads", "labels"} <= set(
        gpd.list_layers(sample / "damage.gpkg").name
    )
    assert clean.crs == "EPSG:32634"
    assert len(clean) == 48 and clean.index.is_unique
    assert set(clean.damage) <= set(BLOCK_CLASSES)
    graded = clean[clean.damage.isin(GRADES)]
    assert graded.damage_rate.to_numpy() == pytest.approx(
        graded.damaged_m2 / graded.building_m2, abs=2e-3
    )
    assert (graded.building_m2 <= graded.area * graded.seen_share).all()
    assert graded.confidence.between(0, 1).all()
    assert clean.damage_rate[clean.damage == "no_buildings"].isna().all()
    assert ((clean.seen_share < 0.5) == (clean.damage == "not_assessed")).all()
    assert (clean.review == clean.review_reason.notna()).all()
    assert clean.verified.isna().all()
    assert set(clean.unit) == {"Old Town", "Hillside"}
    assert (clean.streets.str.count(",") == 3).all()
    facts = about(sample)
    assert (facts["format"], facts["model"], facts["inputs"]["roads"]) == (
        3,
        "test model",
        "roads.geojson",
    )
    assert "Not field validated" in facts["notice"]


def test_the_sample_shows_every_class(clean):
    assert set(clean.damage) == {*GRADES, "no_buildings", "not_assessed"}


def test_the_sample_map_is_sensible(sample, clean):
    reference = gpd.read_file(REFERENCE)
    said = classes_at(clean, reference)
    assert (said[reference.damage == "severe"] == "severe").all()
    assert (said[reference.damage == "slight"] == "slight").all()
    assert set(said[reference.damage == "moderate"]) <= {"moderate", "severe"}
    assert json.loads((sample / "accuracy.json").read_text())["overall_accuracy"] == pytest.approx(
        (said == reference.damage).mean(), abs=1e-4
    )


def test_a_lone_collapse_in_a_slight_block_is_shown_and_flagged(sample, clean):
    fallen = gpd.read_file(BUILDINGS).query("damage == 'destroyed'").to_crs(clean.crs)
    lone = fallen[classes_at(clean, fallen) == "slight"]
    assert len(lone) >= 5
    assert lone.intersects(layer(sample, "collapses").union_all()).all()
    reasons = clean.review_reason[clean.intersects(lone.centroid.union_all())]
    assert reasons.str.contains("collapse inside").all()


def test_votes_are_the_tiles_and_totals_are_the_blocks(sample, clean):
    tiles, units = layer(sample, "tiles"), layer(sample, "admin").set_index("unit")
    assert tiles.area.groupby(tiles.block_id).sum().to_numpy() == pytest.approx(
        clean.area, rel=1e-4
    )
    assert (tiles.kept == (tiles.building_share > 0.5)).all()
    graded = clean[clean.damage.isin(GRADES)]
    by_rate = (graded.damage_rate >= 0.5) * 1 + (graded.damage_rate > 0.7)
    by_vote = graded.filter(like="votes_").to_numpy().argmax(1)
    assert graded.damage.map(GRADES.index).tolist() == np.maximum(by_vote, by_rate).tolist()
    assert graded.raised_by_rate.tolist() == (by_rate > by_vote).tolist()
    assert units.severe.to_dict() == (clean.damage == "severe").groupby(clean.unit).sum().to_dict()
    assert units.assessed_share["Hillside"] < 0.95 < units.assessed_share["Old Town"]  # the cloud


def test_a_local_cluster_gives_the_same_map_and_stays_on_loopback(clean, tmp_path):
    for workers in (1, 2):
        addresses = set()
        with started(
            *COMMAND, "map", *TOWN, "--workers", workers, cwd=tmp_path, stdout=subprocess.PIPE
        ) as process:
            while process.poll() is None:
                try:
                    for member in [
                        own := psutil.Process(process.pid),
                        *own.children(recursive=True),
                    ]:
                        addresses |= {
                            end.ip
                            for c in member.net_connections()
                            for end in (c.laddr, c.raddr)
                            if end
                        }
                    process.wait(0.2)
                except (psutil.Error, subprocess.TimeoutExpired):
                    pass
            assert process.returncode == 0
            assert b"Severe: over 70% damaged" in process.stdout.read()
        assert addresses == {"127.0.0.1"}
        pd.testing.assert_frame_equal(layer(tmp_path / "ortho_damage"), clean)
        (tmp_path / "ortho_damage").rename(tmp_path / str(workers))


def test_without_roads_a_grid_covers_the_image(map_town):
    blocks = layer(map_town(ORTHO))
    assert blocks.area.sum() == pytest.approx(672 * 448)
    assert blocks.area.median() == pytest.approx(112**2)


def test_every_given_block_comes_back_with_its_attributes(map_town, tmp_path):
    given = gpd.read_file(REFERENCE).to_crs(32634)[:6].assign(FID=7, verified="mine")
    odd = [shapely.box(0, 0, 50, 50), None, given.geometry[0], given.centroid[1].buffer(0.5)]
    given = pd.concat(
        [given, gpd.GeoDataFrame(geometry=odd, crs=given.crs)], ignore_index=True
    ).assign(row=range(10))
    given.to_parquet(tmp_path / "mine.parquet")
    blocks = layer(map_town(ORTHO, "--blocks", tmp_path / "mine.parquet")).sort_values("row")
    assert blocks.row.tolist() == list(range(10)) and blocks.index.is_unique
    assert blocks.input_damage[:6].tolist() == given.damage[:6].tolist()
    assert blocks.input_FID.iloc[0] == 7 and blocks.verified.isna().all()
    assert blocks.damage.iloc[6:8].tolist() == ["not_assessed"] * 2
    assert blocks.damage.iloc[8] == blocks.damage.iloc[0]


def test_overlapping_windows_count_ground_once(map_town, sample, clean):
    folder = map_town(*TOWN, "--stride", 112)
    blocks = layer(folder)
    assert len(layer(folder, "tiles")) > 3 * len(layer(sample, "tiles"))
    assert blocks.seen_share.to_numpy() == pytest.approx(clean.seen_share, abs=0.1)
    assert blocks.building_m2.sum() == pytest.approx(clean.building_m2.sum(), rel=0.05)
    assert layer(folder, "collapses").area.sum() == pytest.approx(
        layer(sample, "collapses").area.sum(), rel=0.1
    )


def test_a_block_with_no_kept_tile_still_votes_and_says_so(map_town, clean):
    blocks = layer(map_town(*TOWN, "--threshold", 0.999))
    short = blocks[(blocks.kept_tiles == 0) & (clean.damage == "severe")]
    assert len(short) and (short.damage == "severe").all()
    assert short.review_reason.str.contains("rests on scattered buildings").all()


@pytest.mark.parametrize("offset", [0, 7])
def test_footprints_are_counted_even_off_their_roofs(map_town, clean, tmp_path, offset):
    footprints = gpd.read_file(BUILDINGS).to_crs(32634)
    park = clean[clean.damage == "no_buildings"].iloc[0]
    footprints.loc[len(footprints)] = {
        "damage": "gone",
        "geometry": park.geometry.centroid.buffer(6),
    }
    footprints.set_geometry(footprints.translate(offset, 0), crs=32634).to_file(tmp_path / "f.gpkg")
    folder = map_town(*TOWN, "--footprints", tmp_path / "f.gpkg")
    blocks, buildings = layer(folder), layer(folder, "buildings")
    seen = buildings[buildings.state != "not_assessed"]
    assert ((seen.state == "collapsed") == (seen.damage == "destroyed")).mean() > 0.95
    assert (
        blocks.buildings.sum() == len(buildings)
        and blocks.collapsed_buildings.sum() == (seen.state == "collapsed").sum()
    )
    assert (
        blocks.damage[park.name] == "not_assessed"
    )  # a footprint with no roof is never `no_buildings`


@pytest.mark.parametrize("value", [0, 255])
def test_a_blank_patch_inside_the_image_is_not_graded(map_town, clean, tmp_path, value):
    pixels, place = read_image()
    pixels[:, 300:620, 400:760] = value
    blocks = layer(map_town(write_image(tmp_path / "hole.tif", pixels, **place), *TOWN[1:]))
    hole = shapely.box(*(place["transform"] * (400, 620)), *(place["transform"] * (760, 300)))
    inside = blocks[blocks.intersection(hole).area > 0.7 * blocks.area]
    # What is left of a block may still show its ruin.
    ruined = inside.damage.isin(GRADES[1:]) & clean.damage[inside.index].isin(GRADES[1:])
    assert (inside.damage[~ruined] == "not_assessed").all() and (~ruined).sum() >= 3
    assert inside.review[ruined].all()


def test_bbox_maps_whole_blocks_as_the_full_run_does(map_town, clean):
    middle = clean[clean.damage == "severe"].iloc[0]
    box = np.add([middle.longitude, middle.latitude] * 2, [-4e-4, -4e-4, 4e-4, 4e-4])
    blocks = layer(map_town(*TOWN, "--bbox", ",".join(map(str, box))))
    assert 2 <= len(blocks) <= 9
    assert blocks.damage.to_dict() == clean.damage[blocks.index].to_dict()


def test_dry_run_tells_and_writes_nothing(tmp_path):
    said = run("map", *TOWN, "--dry-run", "-o", tmp_path / "out")
    for fact in ("0.50 m pixels", "bands 1,2,3", "0.30 km²", "48, of median", "Expected time"):
        assert fact in said
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], "numpy"),
        (["map", "--help"], "numpy"),
        (["map", ORTHO, "--roads", ROADS, "--dry-run"], "torch"),
    ],
)
def test_heavy_libraries_stay_unloaded(arguments, absent):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "click" in imported and absent not in imported


def test_a_block_whose_roofs_are_gone_is_not_slight(map_town, clean, tmp_path):
    block, (pixels, place) = (
        clean[(clean.damage == "slight") & (clean.collapses == 0)].iloc[3],
        read_image(),
    )
    footprints = gpd.read_file(BUILDINGS).to_crs(clean.crs)
    gone = footprints[footprints.within(block.geometry)][2:].buffer(4)
    bare = pixels[:, 10:11, 500:501] + np.random.default_rng(0).integers(
        0, 3, pixels.shape, "uint8"
    )
    pixels = np.where(geometry_mask(gone, pixels.shape[1:], place["transform"]), pixels, bare)
    blocks = layer(
        map_town(
            write_image(tmp_path / "a.tif", pixels, **place), *TOWN[1:], "--footprints", BUILDINGS
        )
    )
    assert blocks.damage[block.name] == "not_assessed" and blocks.review[block.name]


def test_sites_are_the_same_whatever_the_blocks(map_town, sample, clean, tmp_path):
    """Every other block, and only its middle, leaves most of the rubble in the gaps."""
    gpd.GeoDataFrame(geometry=clean.buffer(-15).iloc[::2].array).to_file(tmp_path / "few.gpkg")
    by_street = layer(sample, "collapses").set_index("site_id")
    by_grid = layer(map_town(ORTHO), "collapses").set_index("site_id")
    assert by_street.index.is_unique and by_street.index.str.fullmatch(r"([A-Z]\d\d){2}").all()
    # Streets decide where two sites meet, and nothing else.
    apart = by_grid[by_grid.intersects(clean.union_all())].union_all() ^ by_street.union_all()
    assert apart.area < 0.05 * by_street.area.sum()

    few = map_town(ORTHO, "--blocks", tmp_path / "few.gpkg", name="few")
    sites = layer(few, "collapses").set_index("site_id")
    near = by_grid.index[by_grid.within(layer(few).buffer(54).union_all())]
    assert sites.geometry[near].geom_equals(by_grid.geometry[near]).all()
    assert 0 < sites.block_id.isna().sum() == (~sites.intersects(layer(few).union_all())).sum()


def test_unseen_ground_is_outlined_with_its_cause(map_town, tmp_path):
    pixels, place = read_image()
    pixels[:, 400:640, 400:640] = 0
    image = write_image(tmp_path / "a.tif", pixels[:, :700], **place)
    folder = map_town(image, *TOWN[1:])
    blocks, unseen = layer(folder), layer(folder, "unseen")
    spots = {"no data": (520, 520), "cloud or haze": (1110, 230), "outside the image": (700, 720)}
    for cause, pixel in spots.items():
        assert unseen.cause[
            unseen.contains(shapely.Point(place["transform"] * pixel))
        ].tolist() == [cause]
    hidden = blocks.intersection(unseen.union_all()).area / blocks.area
    assert blocks.seen_share.to_numpy() == pytest.approx(1 - hidden, abs=0.04)
    unknown = blocks.collapses.isna()
    assert unknown.any() and (blocks.damage[unknown] == "not_assessed").all()
    assert not blocks.collapses[blocks.damage == "not_assessed"].eq(0).any()


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_folder_of_an_earlier_format_maps(map_town, clean, tmp_path, version):
    model = shutil.copytree(DEFAULT_MODEL, tmp_path / "model")
    card = json.loads((model / "card.json").read_text("utf-8")) | {"confidence": [0.3, 0.1]}
    earlier = {
        # As the first release's refit left a card, after labels a little milder than the model.
        1: {"cover": {"patch_edge": 0.3}, "rate_floor": False, "training": {"refit": {}}},
        2: {"cover": {"rubble_rise": 0.85, "learned": [0.5] + [0] * 8}, "lean": 3.3},
    }[version]
    (model / "card.json").write_text(json.dumps(card | earlier | {"format": version}))
    migrated = load_model(model).card
    learned = earlier["cover"].get("learned")
    assert migrated.cover == replace(EARLIER_CALIBRATIONS[version], learned=learned)
    assert migrated.rate_floor
    blocks = layer(map_town(*TOWN, "--model", model))
    assert set(blocks.damage[clean.damage == "severe"]) == {"severe"}


def test_a_dry_run_counts_the_margin_that_is_read(map_town):
    box = "--bbox", "500300,3899800,500360,3899860"
    planned = int(re.search(r"about (\d+) windows", run("map", ORTHO, *box, "--dry-run"))[1])
    assert planned == pytest.approx(about(map_town(ORTHO, *box))["encoded_windows"], rel=0.4)

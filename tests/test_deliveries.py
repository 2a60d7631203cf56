"""Deliveries as they come: several views and products in one folder, and the time of each."""

import json
import shutil
from datetime import UTC, datetime, timedelta, timezone

import geopandas as gpd
import numpy as np
import pytest
import rasterio
from corner import PLACE, WHOLE, cause
from helpers import BUILDINGS, ORTHO, about, layer, refusal, run, write_image
from hypothesis import given
from hypothesis import strategies as st
from rasterio.features import geometry_mask
from rasterio.transform import Affine
from scipy import ndimage

from geodamage.imagery.dates import moment_of, named_time
from geodamage.imagery.headers import kind_of
from geodamage.imagery.mosaic import read_mosaics
from geodamage.imagery.opening import open_imagery

AFTER = WHOLE[:, 224:672, 448:896]
GRID = PLACE["transform"] * Affine.translation(448, 224)
BOUNDS = rasterio.transform.array_bounds(448, 448, GRID)
OTHER = AFTER[:, ::-1]
PAN = AFTER.mean(0, keepdims=True).round().astype("uint8")


def save(path, pixels=AFTER, grid=GRID, taken=None, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_image(path, pixels, **{"crs": PLACE["crs"], "transform": grid} | profile)
    if taken:
        with rasterio.open(path, "r+") as image:
            image.update_tags(ns="IMAGERY", ACQUISITIONDATETIME=taken)
    return path


def plan(*arguments):
    return run("map", *arguments, "--dry-run")


def read(*images):
    imagery = open_imagery(images)
    (delivery,) = imagery.deliveries
    return read_mosaics(delivery.scenes, imagery.crs, [BOUNDS])[0].layers[:3]


def stac_item(image, time, **asset):
    item = {"properties": {"datetime": time}, "assets": {"a": {"href": f"./{image.name}", **asset}}}
    image.with_name(f"item-{image.stem}.json").write_text(json.dumps(item))


@pytest.mark.parametrize("dated_by", ["name", "folder", "tag", "item"])
def test_the_newest_view_in_a_folder_grades_first(tmp_path, dated_by):
    for name, pixels, day in [("a", OTHER, "2023-02-07"), ("b", AFTER, "2023-02-09")]:
        names = {"name": f"{name}_{day}.tif", "folder": f"{name}/{day}/{name}.tif"}
        path = tmp_path / "in" / names.get(dated_by, f"{name}.tif")
        save(path, pixels, taken=f"{day} 08:00:00" if dated_by == "tag" else None)
        if dated_by == "item":
            stac_item(path, f"{day}T08:00:00Z")
    first, second = plan(tmp_path / "in").splitlines()[:2]
    assert " b" in first and first.endswith("2023-02-09") and second.endswith("2023-02-07")


def test_a_view_from_the_archive_grades_nothing(map_town, scheduler, tmp_path):
    save(tmp_path / "in/2022-07-26_visual.tif", OTHER)
    later = save(tmp_path / "in/2023-02-08_visual.tif")
    said = run("map", tmp_path / "in", "--scheduler", scheduler, "-o", tmp_path / "both")
    assert "2022-07-26_visual.tif: left out" in said
    assert "Blocks by scene: 4 from 2023-02-08_visual.tif (2023-02-08)" in said
    assert layer(tmp_path / "both").damage_rate.equals(layer(map_town(later)).damage_rate)
    assert "From before    2022-07-26" in plan(tmp_path / "in", "--event-date", "2023-02-06")


@pytest.mark.parametrize("options", [[], ["--acquired", "2023-02-08"]])
def test_views_in_an_unknown_order_are_listed(tmp_path, options):
    save(tmp_path / "in/a.tif", OTHER)
    save(tmp_path / "in/b.tif")
    said = refusal("map", tmp_path / "in", *options, "--dry-run")
    assert "several views" in said and "a.tif (" in said and "b.tif (" in said


@pytest.mark.parametrize(
    ("earlier", "later", "pixels"),
    [
        ("до_ortho.tif", "после_ortho.tif", AFTER),
        ("a/ortho.tif", "b/ortho_rgb.tif", AFTER),
        ("pre_event.tif", "post_event.tif", PAN),
    ],
    ids=["script", "folders", "grey"],
)
def test_two_views_never_pass_for_products_of_one(tmp_path, earlier, later, pixels):
    save(tmp_path / "in" / earlier, OTHER)
    save(tmp_path / "in" / later, pixels)
    assert "several views" in refusal("map", tmp_path / "in", "--dry-run")


@pytest.mark.parametrize("name", ["no_clouds.tif", "golan_heights.tif"])
def test_a_photograph_is_no_mask_by_its_name_alone(tmp_path, name):
    pixels = np.concatenate([AFTER, PAN]).astype("uint16") * 8
    with rasterio.open(save(tmp_path / name, pixels, photometric="minisblack")) as image:
        assert kind_of(image.name, image) == "multispectral"


def test_tiles_with_a_wide_overlap_are_one_view(tmp_path):
    save(tmp_path / "in/a.tif", AFTER[..., :400])
    save(tmp_path / "in/b.tif", AFTER[..., 48:], GRID * Affine.translation(48, 0))
    assert np.array_equal(read(tmp_path / "in"), AFTER)


@pytest.mark.parametrize(
    "names", [("x-visual", "x-pan", "x-clouds", "x-cir", "dsm"), ("e", "a", "b", "x_nrg", "c")]
)
def test_the_colour_file_grades_among_its_products(tmp_path, names):
    colour, pan, mask, false, heights = (tmp_path / "in" / f"{name}.tif" for name in names)
    save(colour)
    save(pan, PAN)
    save(mask, PAN[:, ::4, ::4] // 128 + 1, GRID * Affine.scale(4))
    save(false, AFTER[[1, 0, 2]])
    save(heights, 120 + 7 * (ndimage.uniform_filter(PAN, 15) > 120).astype("float32"))
    assert np.array_equal(read(tmp_path / "in"), AFTER)
    assert "holds heights" in cause(heights) and "is a mask" in cause(mask)
    assert "false colours" in cause(false)


def test_a_pair_is_pansharpened_and_can_be_opened_again(map_town, tmp_path):
    coarse = AFTER.reshape(3, 112, 4, 112, 4).mean((2, 4)).astype("uint16") * 8
    bands = save(tmp_path / "in/ms.tif", coarse[[2, 1, 0, 1]], GRID * Affine.scale(4))
    pan = save(tmp_path / "in/p.tif", PAN.astype("uint16") * 8)
    assert "1,2,3 for Pléiades" in cause(tmp_path / "in")
    names = [{"common_name": name} for name in ("blue", "green", "red", "nir")]
    stac_item(bands, "2023-02-08T08:00:00Z", **{"eo:bands": names})
    for images in ([tmp_path / "in"], [pan, bands]):
        for band, true in zip(read(*images), AFTER, strict=True):
            assert np.corrcoef(band.ravel(), true.ravel())[0, 1] > 0.95
    folder = map_town(tmp_path / "in")
    assert about(folder)["grey"] is None
    assert "reused in where" in plan(save(tmp_path / "next.tif", OTHER), "-o", folder)


def test_a_grey_scene_is_said_to_be_grey(scheduler, tmp_path):
    image = save(tmp_path / "a.tif", PAN.repeat(3, 0))
    said = run("map", image, "--scheduler", scheduler, "-o", tmp_path / "out")
    for text in said, (tmp_path / "out/report.html").read_text("utf-8"):
        assert "Grey, and so graded less surely than colour: a.tif" in text


@pytest.mark.parametrize("beside", [True, False])
def test_a_stale_overview_is_never_graded(tmp_path, beside):
    fine = np.repeat(np.repeat([OTHER, AFTER], 2, 2), 2, 3)
    path = save(tmp_path / "a.tif", fine[0], GRID * Affine.scale(0.5))
    with rasterio.Env(TIFF_USE_OVR=beside), rasterio.open(path, "r+") as image:
        image.build_overviews([2, 4])
    with rasterio.open(path, "r+") as image:
        image.write(fine[1])
    assert path.with_suffix(".tif.ovr").exists() == beside
    assert np.abs(read(path).astype(int) - AFTER).mean() < 1


@pytest.mark.parametrize(("crs", "west"), [("EPSG:32630", 0), ("EPSG:32631", 166_021)])
def test_an_image_made_without_gps_is_refused(tmp_path, crs, west):
    image = save(tmp_path / "a.tif", grid=Affine(0.1, 0, west, 0, -0.1, 0), crs=crs)
    assert "no real position" in cause(image)


def test_too_many_small_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("geodamage.imagery.discovery.SMALL_FILES", 2)
    for number in range(3):
        save(tmp_path / f"in/{number}.tif", grid=GRID * Affine.translation(448 * number, 0))
    assert "gdalbuildvrt" in cause(tmp_path / "in")


def test_hours_decide_what_is_from_before(map_town, tmp_path):
    image = save(tmp_path / "a.tif", taken="2025-03-28 04:02:00")
    for event in ("2025-03-28T06:20Z", "28 March 2025 12:50 +06:30"):
        assert "dated before" in refusal("map", image, "--event-date", event, "--dry-run")
    assert about(map_town(image, "--event-date", "2025-03-28T04:00Z"))["same_day"] is None
    folder = map_town(image, "--event-date", "2025-03-28", "--export", "gpx")
    for name in ("report.html", "map.html", "summary.csv", "collapses.gpx"):
        assert "the day of the earthquake, perhaps before it" in (folder / name).read_text("utf-8")
    assert "perhaps before" not in run("report", folder, "--acquired", "2025-03-29")


def test_the_next_morning_in_new_zealand_is_after(tmp_path):
    grid = Affine(0.5, 0, 555_000, 0, -0.5, 5_305_000)
    image = save(tmp_path / "a.tif", grid=grid, taken="2016-11-13 22:10:00", crs="EPSG:32759")
    assert "taken 2016-11-14" in plan(image, "--event-date", "2016-11-14")


@given(st.datetimes(datetime(2001, 1, 1), datetime(2040, 1, 1)), st.integers(-48, 56))
def test_an_instant_is_read_in_any_zone(time, quarters):
    instant = time.replace(microsecond=0, tzinfo=UTC)
    local = instant.astimezone(timezone(timedelta(minutes=15 * quarters)))
    for words in (local.isoformat(), str(local), f"{local:%d %b %Y %H:%M:%S UTC%z}"):
        assert moment_of(words).instant == instant
    assert named_time(f"{instant:%Y%m%d_%H%M%S}_ssc1_u0001.tif") == instant.isoformat()


def test_a_before_that_is_the_image_or_later_is_refused(tmp_path):
    image = save(tmp_path / "a.tif")
    paler = save(tmp_path / "b.tif", AFTER[..., :300] // 2 + 60, compress="jpeg")
    for before in (image, shutil.copy(image, tmp_path / "copy.tif"), paler):
        assert "is the same picture" in refusal("map", image, "--before", before, "--dry-run")
    days = "--acquired", "2023-02-07", "--before-acquired", "2023-02-09"
    before = save(tmp_path / "c.tif", OTHER)
    assert "Swap the two" in refusal("map", image, "--before", before, *days, "--dry-run")


def test_a_before_with_the_rubble_is_refused_unless_dates_prove_it(map_town, scheduler, tmp_path):
    ruins = gpd.read_file(BUILDINGS).to_crs(PLACE["crs"]).query("damage == 'destroyed'")
    rubble = geometry_mask(ruins.buffer(5), AFTER.shape[1:], GRID, invert=True)
    roofs = geometry_mask(ruins.geometry, AFTER.shape[1:], GRID, invert=True)
    pixels = AFTER.copy()
    pixels[:, rubble] = np.array([[150], [140], [115]]) + np.random.default_rng(0).integers(
        0, 9, rubble.sum()
    )
    pixels[:, roofs] = np.array([[170], [80], [60]]) + np.random.default_rng(0).integers(
        0, 9, roofs.sum()
    )
    intact = save(tmp_path / "intact.tif", pixels)
    swapped = intact, "--before", ORTHO
    said = refusal("map", *swapped, "--scheduler", scheduler, "-o", tmp_path / "out")
    assert "seems to be the later image" in said and not (tmp_path / "out/damage.gpkg").exists()
    assert len(
        layer(map_town(*swapped, "--acquired", "2023-02-08", "--before-acquired", "2020-01-01"))
    )

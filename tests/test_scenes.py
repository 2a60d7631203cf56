"""Several scenes: the clearest view, their dates, what changed, and folders of tiles."""

import io
import shutil
import tomllib
from urllib.request import urlopen

import numpy as np
import pytest
import rasterio
from helpers import (
    ORTHO,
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
from PIL import Image
from rasterio.features import geometry_mask
from rasterio.transform import Affine
from scipy import ndimage

from geodamage.damage.scenes import scene_table, scenes_of_blocks
from geodamage.imagery.opening import open_imagery
from geodamage.imagery.pictures import load_pictures
from geodamage.inference.best_view import CLEAR, HAZY, SEEN, Clarity, clarity, without_hiding
from geodamage.inference.cover_raster import from_geotiff
from geodamage.workflows.batch import read_batch

LAYERS = TOWN[1:]
CLOUD_PX = 560  # the west of the sample town
CLOUD_EDGE, _ = read_image()[1]["transform"] * (CLOUD_PX, 0)


def dated(path, day):
    with rasterio.open(path, "r+") as image:
        image.update_tags(ns="IMAGERY", ACQUISITIONDATETIME=f"{day} 08:30:00")
    return path


@pytest.fixture(scope="module")
def cloudy(tmp_path_factory):
    pixels, place = read_image()
    pixels[..., :CLOUD_PX] = np.random.default_rng(0).integers(
        240, 244, pixels[0, :, :CLOUD_PX].shape
    )
    path = tmp_path_factory.mktemp("scenes") / "cloudy.tif"
    return dated(write_image(path, pixels, **place), "2023-02-09")


@pytest.fixture(scope="module")
def west(clean):
    """The blocks that lie wholly under the cloud."""
    return clean.index[(clean.bounds.maxx < CLOUD_EDGE) & (clean.damage != "not_assessed")]


@pytest.fixture(scope="module")
def issues(scheduler, cloudy, west, tmp_path_factory):
    """A folder that mapped the cloudy scene, and then the clear one behind it."""
    folder = tmp_path_factory.mktemp("issues") / "out"
    options = *LAYERS, "--scheduler", scheduler, "-o", folder
    run("map", cloudy, *options)
    run("map", cloudy, ORTHO, "--acquired", "", "--acquired", "7 Feb 2023", *options)
    return folder


def test_ground_under_cloud_is_graded_from_the_next_scene(issues, clean, west):
    blocks = layer(issues)
    assert set(layer(issues / "issues/1").damage[west]) == {"not_assessed"}
    assert blocks.damage[west].equals(clean.damage[west]) and "severe" in set(clean.damage[west])
    assert set(zip(blocks.image[west], blocks.acquired[west], strict=True)) == {
        ("ortho.tif", "7 Feb 2023")
    }
    east = blocks[blocks.bounds.minx > 500_430]
    assert set(zip(east.image, east.acquired, strict=True)) == {("cloudy.tif", "2023-02-09")}
    flagged = blocks.review_reason.str.contains("slight only by an older scene", na=False)
    assert flagged[west].equals(blocks.damage[west] == "slight") and flagged.any()
    assert not flagged[east.index].any()


def test_only_the_gap_is_encoded_again(issues):
    files = (
        path for path in issues.glob("geodamage_work/cover/*/*.tif") if path.parent.name != "map"
    )
    covers = (from_geotiff(path.read_bytes()) for path in files)
    clear, cloudy = sorted(covers, key=lambda cover: cover.encoded.sum())
    levels = clarity(Clarity(*np.full((3, 224, 224), CLEAR)), cloudy).level
    obscured = (levels < CLEAR) & (cloudy.valid > 0)
    shown, needed, encoded = (
        cells.reshape(8, 28, 8, 28).any((1, 3))
        for cells in (cloudy.valid > 0, obscured, clear.probabilities.any(0))
    )
    assert np.array_equal(encoded, needed) and 0 < encoded.sum() < shown.sum()
    assert about(issues)["encoded_windows"] == encoded.sum()


@pytest.mark.parametrize(("blur_px", "graded_from"), [(0, "hazy.tif"), (1.2, "clear.tif")])
def test_haze_falls_through_only_where_it_cost_detail(map_town, tmp_path, blur_px, graded_from):
    pixels, place = read_image()
    pixels = pixels[:, :448, :448]
    hazy = ndimage.gaussian_filter(pixels * 0.6 + 90, (0, blur_px, blur_px)).astype("uint8")
    images = {"hazy.tif": hazy, "clear.tif": pixels}
    folder = map_town(*(write_image(tmp_path / name, images[name], **place) for name in images))
    assert layer(folder).image.mode().item() == graded_from
    if not blur_px:  # and so it cost no second pass
        assert len(list(folder.glob("geodamage_work/cover/*/*.tif"))) == 1


def test_a_clearer_view_overrules_only_faint_rubble_and_only_if_it_shows_the_ruins():
    levels, everywhere = np.array([SEEN, SEEN, SEEN, HAZY, SEEN]), np.ones(5, bool)
    chances = np.array([0.9, 0.9, 0.2, 0, 0])

    def replaced(later):
        return without_hiding(everywhere, levels, chances, np.array(later)).tolist()

    assert replaced([1, 0, 0, 0, 0]) == [True, False, True, True, True]
    assert replaced([0, 0, 0, 0, 0]) == [False, False, False, False, True]


def test_an_undated_scene_beside_a_dated_one_is_weaker(tmp_path):
    pixels, place = read_image()
    east = place | {"transform": place["transform"] * Affine.translation(224, 0)}
    first = dated(write_image(tmp_path / "a.tif", pixels[:, :224, :224], **place), "2023-02-09")
    scenes = scene_table(
        open_imagery([first, write_image(tmp_path / "b.tif", pixels[:, :224, 224:448], **east)])
    )
    found = scenes_of_blocks(scenes[["geometry"]], scenes, None)
    assert found.weakness.fillna("").tolist() == ["", "a scene of unknown date"]


def test_the_pages_show_the_pixels_that_graded_and_what_changed(issues, visit, clean, west):
    ruin = clean.damaged_m2[west].idxmax()
    (pictures,) = map(load_pictures, issues.glob("geodamage_project/*/pictures.zip"))
    assert all(np.mean(Image.open(io.BytesIO(p.content)).convert("L")) < 170 for p in pictures)

    page = visit(issues / "map.html")
    by_class = page.locator(".folium-map").screenshot()
    page.check("[value=change]")
    page.click("#worst summary")
    page.wait_for_selector("#change-legend")
    assert page.locator(".folium-map").screenshot() != by_class
    page.click(f'#worst [data-block="{ruin}"]')
    popup = page.inner_text(".leaflet-popup")
    assert "ortho.tif, 7 Feb 2023" in popup and "Newly seen" in popup

    page = visit(issues / "report.html")
    assert "Since issue 1 (cloudy.tif, 2023-02-09)" in page.inner_text("#changes")
    for url in page.eval_on_selector_all("figure image", "all => all.map(i => i.href.baseVal)"):
        assert np.mean(Image.open(urlopen(url)).convert("L")) < 170


def test_a_later_issue_tells_what_is_out_of_sight_from_what_is_gone(
    issues, map_town, cloudy, west, tmp_path
):
    folder = shutil.copytree(issues, tmp_path / "out")
    blocks, sites = layer(folder), layer(folder, "collapses")
    assert set(blocks.change[west]) == {"newly_seen"}
    hidden = sites[sites.bounds.maxx < CLOUD_EDGE - 20]
    assert set(hidden.change) == {"new"} and sites.change.isna().any()
    run("report", folder)
    assert about(folder)["issue"] == 2 and layer(folder).change.equals(blocks.change)

    pixels, place = read_image(cloudy)
    cleared = sites[sites.bounds.minx > 500_400].nlargest(1, "area_m2")
    lot = geometry_mask(cleared.buffer(20), pixels.shape[1:], place["transform"], invert=True)
    park = blocks[(blocks.damage == "no_buildings") & (blocks.seen_share > 0.99)].iloc[0].geometry
    column, row = map(int, ~place["transform"] * park.centroid.coords[0])
    grass = read_image()[0][:, row - 32 : row + 32, column - 32 : column + 32]
    pixels[:, lot] = np.tile(grass, (1, 14, 21))[:, lot]
    verify(folder, {(quiet := west[0]): "severe"})
    map_town(write_image(tmp_path / "third.tif", pixels, **place), "--forget", "scenes")
    fates = layer(folder, "vanished_sites").set_index("site_id").change
    assert fates[cleared.site_id.item()] == "vanished"
    assert set(fates[hidden.site_id]) == {"no_longer_seen"}
    assert set(layer(folder).change[west.drop(quiet)]) == {"no_longer_seen"}
    assert about(folder)["issue"] == 3 and verified(folder / "issues/2") == {quiet: "severe"}

    map_town(cloudy, *LAYERS)
    assert set(hidden.site_id) <= set(layer(folder, "vanished_sites").site_id)


def test_the_same_image_again_is_no_change(map_town, folder):
    map_town(*TOWN)
    assert about(folder)["issue"] == 1 and not (folder / "issues").exists()
    assert layer(folder).change.isna().all() and layer(folder, "collapses").change.isna().all()


def test_a_scene_from_before_the_earthquake_never_grades(map_town, cloudy, west):
    days = "--acquired", "", "--acquired", "2023-01-20", "--event-date", "6 Feb 2023"
    folder = map_town(cloudy, ORTHO, *LAYERS, *days)
    blocks = layer(folder)
    assert set(blocks.damage[west]) == {"not_assessed"} and set(blocks.image.dropna()) == {
        "cloudy.tif"
    }
    # It serves as the earlier image, in which this rubble already lay.
    assert "rubble" in set(layer(folder, "collapses").before)
    assert "used only for comparison: ortho.tif" in run("report", folder)
    assert "before the earthquake" in refusal("report", folder, "--acquired", "2023-01-01")


def test_a_lone_date_does_not_speak_for_a_scene_behind(map_town, cloudy, west):
    folder = map_town(cloudy, ORTHO, *LAYERS)
    assert "10 Feb 2023, and in part at an unknown date" in run(
        "report", folder, "--acquired", "10 Feb 2023"
    )
    slight = layer(folder).loc[west].query("damage == 'slight'")
    assert len(slight) and slight.review_reason.str.contains("a scene of unknown date").all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--acquired", "a", "--acquired", "b"], "given 2 times"),
        (["--event-date", "06/02/2023"], "names no one day"),
        (["--event-date", "2023-02-06", "--acquired", "Monday"], "names no one day"),
        (["--event-date", "2023-03-01"], "dated before --event-date"),
    ],
)
def test_dates_that_cannot_be_used_are_refused(cloudy, tmp_path, options, cause):
    assert cause in refusal("map", cloudy, *options, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_of_tiles_is_one_image(map_town, clean, tmp_path):
    pixels, place = read_image()
    (tiles := tmp_path / "tiles").mkdir()
    assert "holds no image file" in refusal("map", tiles)
    Image.new("RGB", (9, 9)).save(tiles / "preview.png")
    for left in range(0, pixels.shape[2], 200):
        grid = place["transform"] * Affine.translation(left, 0)
        write_image(
            tiles / f"{left}.tif", pixels[..., left : left + 200], **place | {"transform": grid}
        )
    blocks = layer(map_town(tiles, *LAYERS))
    assert blocks.damage.equals(clean.damage) and set(blocks.image.dropna()) == {"tiles"}
    assert not blocks.review_reason.str.contains("scene").any()

    files = sorted(tiles.glob("*.tif"))
    verify(folder := map_town(*files, *LAYERS), {clean.index[0]: "severe"})
    run("report", folder)
    assert about(folder)["issue"] == 1
    assert layer(folder, "labels").image.item().endswith(f"and {len(files) - 3} more")


def test_scenes_far_apart_get_a_map_each(map_town, visit, tmp_path):
    pixels, place = read_image()
    images = [
        write_image(
            tmp_path / name,
            pixels[:, :448, :448],
            **place | {"transform": Affine.translation(0, north) * place["transform"]},
        )
        for name, north in {"south.tif": 0, "north.tif": 300_000}.items()
    ]
    folder = map_town(*images)
    page = visit(folder / "report.html")
    heights = page.eval_on_selector_all(
        ".sheet image", "all => all.map(i => i.height.baseVal.value)"
    )
    assert len(heights) == 2 and max(heights) < 400
    page = visit(folder / "map.html")
    assert page.inner_text(".leaflet-control-scale-line >> nth=0").endswith(" m")
    first = page.locator(".folium-map").screenshot()
    page.select_option("#area", "1")
    assert page.locator(".folium-map").screenshot() != first


def test_a_pipeline_takes_a_date_for_each_image():
    table = tomllib.loads('[[map]]\nimages = ["a", "b"]\nacquired = [2023-02-09, "8 Feb 2023"]')
    (request,) = read_batch(table, "maps.toml")
    assert request.acquired == ("2023-02-09", "8 Feb 2023")

"""`fetch`, from catalogues and servers on this machine. No test names a public one."""

import json
import shutil
import subprocess
import tomllib
from unittest.mock import create_autospec

import geopandas as gpd
import numpy as np
import overturemaps
import pandas as pd
import pyarrow.parquet as pq
import pytest
import rasterio
import shapely
from catalogues import (
    dead_server,
    item,
    item_list,
    outline,
    overture_release,
    requests_in,
    serving,
    stac_api,
    static_catalogue,
)
from helpers import (
    BUILDINGS,
    COMMAND,
    DISTRICTS,
    ORTHO,
    ROADS,
    about,
    classes_at,
    files_holding,
    invoke,
    layer,
    read_image,
    refusal,
    require,
    run,
    write_image,
)
from hypothesis import given
from hypothesis import strategies as st
from rasterio.transform import Affine

from geodamage.catalogues import download, links, overture
from geodamage.catalogues.choice import Event, choose
from geodamage.catalogues.items import Item, Terms
from geodamage.imagery import read_errors
from geodamage.imagery.dates import moment_of, tagged_time

TOWN = outline(ORTHO)
PIXELS, PLACE = read_image()
QUAKE = "2023-02-06T01:17Z"
AFTER = "2023-02-08T09:02:04Z"
LATER = "2023-02-10T09:00:00Z"
BEFORE = "2022-07-26T08:19:46Z"
CORNER = shapely.affinity.scale(TOWN.envelope, 0.1, 0.1, origin=TOWN.envelope.exterior.coords[0])


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    for module, name in (links, "WAITS_S"), (overture, "WAITS_S"), (read_errors, "REMOTE_WAITS_S"):
        monkeypatch.setattr(module, name, (0, 0))


@pytest.fixture
def site(tmp_path):
    """A folder to serve, which holds the sample town as a.tif and b.tif."""
    (folder := tmp_path / "site").mkdir()
    for name in ("a.tif", "b.tif"):
        shutil.copy(ORTHO, folder / name)
    return folder


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    roads = gpd.read_file(ROADS).assign(subtype="road")
    rail = gpd.GeoDataFrame(
        {"name": "Line", "subtype": "rail"}, [0], geometry=[TOWN.boundary], crs=4326
    )
    wards = gpd.read_file(DISTRICTS).assign(subtype="neighborhood")
    country = gpd.GeoDataFrame(
        {"name": "Land", "subtype": "country"}, [0], geometry=[TOWN.buffer(1)], crs=4326
    )
    buildings = gpd.read_file(BUILDINGS)[["geometry"]]
    buildings["is_underground"] = np.resize([False, None], len(buildings))
    buildings.loc[0, "is_underground"] = True
    bridge = [{"values": ["is_bridge"], "between": [0.25, 0.5]}]
    roads["road_flags"] = [bridge, *[None] * (len(roads) - 1)]
    far = buildings.set_geometry(buildings.translate(1, 1))
    return overture_release(
        tmp_path_factory.mktemp("release"),
        segment=pd.concat([roads, rail], ignore_index=True),
        building=pd.concat([buildings, far], ignore_index=True),
        division_area=pd.concat([wards, country], ignore_index=True),
    )


def asking(catalogue, out, area=TOWN, when=QUAKE, overture=None):
    """Return the arguments of a fetch: of imagery alone, unless a release is given."""
    layers = ["--overture", overture] if overture else ["--what", "imagery"]
    box = ",".join(map(str, area.bounds))
    return [
        "fetch",
        f"--bbox={box}",
        "--event-date",
        when,
        "--catalog",
        catalogue,
        *layers,
        "-o",
        out,
    ]


def failure(*arguments):
    """Return what a fetch that fails printed, and its lines of errors."""
    result = invoke(*arguments)
    assert result.exit_code == 1, result.output
    return result.stdout, [line for line in result.stderr.splitlines() if "Error" in line]


def planned(out):
    return tomllib.loads((out / "map.toml").read_text("utf-8"))["map"][0]


def assert_is_the_town(path):
    with rasterio.open(path) as scene:
        assert scene.transform == PLACE["transform"] and scene.read_masks(1).all()
        assert np.array_equal(scene.read(), PIXELS)


def mapped(out, scheduler):
    with (out / "map.toml").open("a") as file:
        file.write(f'\n[defaults]\nscheduler = "{scheduler}"\n')
    run("run", out / "map.toml")
    return out / "damage"


def test_two_commands_lead_from_a_box_to_the_map(site, log, out, release, scheduler, clean):
    shutil.copytree(release, site / "overture")
    far = shapely.affinity.translate(TOWN, 5, 5)
    with serving(site, log) as url:
        here = [
            item("after", "../../a.tif?token=SECRET", TOWN, AFTER, gsd=0.5),
            item("cloudy", "../../b.tif?1", TOWN, LATER, **{"eo:cloud_cover": 100}),
            item("coarse", "../../c.tif", TOWN, LATER, gsd=10),
        ]
        static_catalogue(site, here=here, elsewhere=[item("far", "far.tif", far, AFTER)])
        said = run(*asking(f"{url}/catalog.json", out, overture=f"{url}/overture"))
    assert "© Sky Survey, CC-BY-4.0" in said and "cover 99% of the area" in said
    assert "1 of 3 items are too coarse" in said
    assert not [path for path, _ in requests_in(log) if "far" in path or "b.tif" in path]
    (image,) = planned(out)["images"]
    assert_is_the_town(out / image)
    with rasterio.open(out / image) as scene:
        assert tagged_time(scene) == "2023-02-08T09:02:04+00:00" and scene.profile["tiled"]
    assert len(gpd.read_file(out / "footprints.gpkg")) == len(gpd.read_file(BUILDINGS))
    assert gpd.read_file(out / "roads.gpkg").name.tolist() == gpd.read_file(ROADS).name.tolist()

    folder = mapped(out, scheduler)
    assert len(layer(folder, "buildings")) == len(gpd.read_file(BUILDINGS)) - 1
    assert layer(folder, "roads").road_flags.str.contains("is_bridge").any()
    ruined = clean[clean.damage == "severe"]
    assert set(classes_at(layer(folder), ruined)) == {"severe"}
    assert set(clean.unit) <= set(layer(folder).unit) and "Land" not in set(layer(folder).unit)
    assert "Sky Survey" in about(folder)["credit"] and "2023-02-08" in about(folder)["acquired"]
    assert files_holding(out, "SECRET") == files_holding(out, url) == []


@pytest.mark.parametrize("path", ["", "/collections/quake"])
def test_a_real_stac_api_is_read_to_its_last_page(site, log, out, path):
    with serving(site, log) as url:
        old = [
            item(f"old{n}", f"{url}/{n}.tif", TOWN, "2010-01-01T09:00Z", gsd=9) for n in range(205)
        ]
        far = item("far", f"{url}/far.tif", shapely.affinity.translate(TOWN, 5), AFTER)
        good = [item("x", f"{url}/b.tif", TOWN, BEFORE), item("y", f"{url}/a.tif", TOWN, AFTER)]
        with stac_api(site, [*old, far, *good]) as api:
            said = run(*asking(api + path, out))
    assert "207 items over the area, in 3 pages" in said
    assert planned(out)["credit"] == "© Sky Survey, CC-BY-4.0"
    assert planned(out)["before"] == ["imagery/20220726T081946.tif"]
    assert_is_the_town(out / planned(out)["images"][0])


@pytest.mark.parametrize(("second", "cause"), [("gone.json", "HTTP 404"), ("1.json", "do not end")])
def test_a_page_that_fails_loses_none_before_it(site, log, out, second, cause):
    with serving(site, log) as url:
        (site / "api.json").write_text(json.dumps({"links": [{"rel": "search", "href": "1.json"}]}))
        page = json.loads(item_list(site / "1.json", item("a", "a.tif", TOWN, AFTER)).read_text())
        page["links"] = [{"rel": "next", "href": f"{url}/{second}"}]
        (site / "1.json").write_text(json.dumps(page))
        _, (error,) = failure(*asking(f"{url}/api.json", out, CORNER))
    assert "stopped at page 2" in error and cause in error
    assert len(planned(out)["images"]) == 1


def test_overlapping_tiles_become_one_scene_with_their_masks(site, out):
    half = PIXELS.shape[2] // 2
    mask = np.ones((PIXELS.shape[1], half + 150), bool)
    mask[100:200, 100:200] = mask[300:400, half:] = False  # the second is filled by the neighbour
    west = write_image(site / "w.tif", PIXELS[..., : half + 150], mask=mask, **PLACE)
    moved = PLACE | {"transform": PLACE["transform"] * Affine.translation(half - 150, 0)}
    east = write_image(site / "e.tif", PIXELS[..., half - 150 :], **moved)
    tiles = [
        item(path.stem, path.name, outline(path), taken, catalog_id="strip")
        for path, taken in [(west, AFTER), (east, "2023-02-08T09:02:06Z")]
    ]
    run(*asking(item_list(site / "items.json", *tiles, tiles[0]), out))
    (image,) = planned(out)["images"]
    with rasterio.open(out / image) as scene:
        shown = scene.read_masks(1) > 0
        assert not shown[100:200, 100:200].any() and (~shown).sum() == 100**2
        assert np.array_equal(scene.read()[:, shown], PIXELS[:, shown])


def test_a_drones_pixels_are_thinned_and_a_tile_in_another_crs_is_warped(site, out):
    fine = PLACE | {"transform": PLACE["transform"] * Affine.scale(1 / 4)}
    drone = write_image(site / "d.tif", PIXELS[:, :200, :200].repeat(4, 1).repeat(4, 2), **fine)
    with rasterio.open(ORTHO) as source, rasterio.vrt.WarpedVRT(source, crs=3857) as warped:
        other = write_image(site / "m.tif", warped.read(), crs=3857, transform=warped.transform)
    tiles = [item(path.stem, path.name, outline(path), AFTER) for path in (drone, other)]
    run(*asking(item_list(site / "items.json", *tiles), out, outline(drone).buffer(1e-4)))
    with rasterio.open(out / planned(out)["images"][0]) as scene:
        assert scene.res == (0.25, 0.25)
        row, column = scene.index(*PLACE["transform"] * (0.25, 0.25))
        pixels = scene.read()[:, row::2, column::2]
    assert np.array_equal(pixels[:, :200, :200], PIXELS[:, :200, :200])
    beyond = np.s_[1, 210:400, 10:400]
    assert np.corrcoef(pixels[beyond].ravel(), PIXELS[beyond].ravel())[0, 1] > 0.8


def test_only_the_area_is_downloaded_and_a_broken_download_goes_on(site, log, out, monkeypatch):
    monkeypatch.setattr(download, "PART_PX", 256)
    size = write_image(site / "a.tif", PIXELS, tiled=True, **PLACE).stat().st_size
    item_list(site / "items.json", item("a", "a.tif", TOWN, AFTER))

    def sent():
        return sum(size for _, size in requests_in(log))

    with serving(site, log) as url:
        run(*asking(f"{url}/items.json", out.with_name("corner"), CORNER))
    assert sent() < size / 3
    with serving(site, log, lambda path, _: "cut" if sent() > size / 2 else None) as url:
        _, (error,) = failure(*asking(f"{url}/items.json", out))
    assert "breaking off" in error and not list(out.glob("imagery/*"))
    # The connection breaks once more, which a retry mends.
    with serving(site, log, lambda path, requests: "cut" if len(requests) == 3 else None) as url:
        result = invoke(*asking(f"{url}/items.json", out))
    assert result.exit_code == 0 and "Downloading" in result.stderr and sent() < size * 0.7
    assert_is_the_town(out / planned(out)["images"][0])
    assert not list(out.glob(".downloads/*/*"))


def test_another_fetch_adds_only_what_is_new_and_keeps_edits(site, log, out, release):
    first = item("a", "a.tif", TOWN, AFTER)
    item_list(site / "items.json", first)
    with serving(site, log) as url:
        arguments = asking(f"{url}/items.json", out, CORNER.buffer(1e-3), overture=release)
        run(*arguments)
        written = (out / "map.toml").read_text("utf-8")
        log.write_text("")
        assert "Fetched nothing new" in run(*arguments)
        assert (out / "map.toml").read_text("utf-8") == written

        edited = written.replace('images = ["', '# Ours\nimages = ["own.tif", "')
        edited = edited.replace('acquired = ["', 'acquired = [2023-02-07, "')
        edited = edited.replace('roads = "roads.gpkg"', 'title = "Town"')
        (out / "map.toml").write_text(edited.replace('credit = "', 'credit = "Us; '), "utf-8")
        newer = item("b", "b.tif", TOWN, LATER, license="CC0-1.0")
        item_list(site / "items.json", first, newer)
        said = run(*arguments)
    assert {path for path, _ in requests_in(log)} == {"/items.json", "/b.tif"}
    table = planned(out)
    assert list(zip(table["images"], map(str, table["acquired"]), strict=True)) == [
        ("imagery/20230210T090000.tif", "2023-02-10T09:00:00+00:00"),
        ("own.tif", "2023-02-07"),
        ("imagery/20230208T090204.tif", "2023-02-08T09:02:04+00:00"),
    ]
    assert table["title"] == "Town" and "roads" not in table and table["credit"].startswith("Us")
    assert "kept your edit of `credit`" in said and "CC0-1.0" in said
    assert "# Ours" in (out / "map.toml").read_text("utf-8")


def test_a_wider_box_adds_the_rest_of_the_scene_and_maps_whole(
    site, out, release, scheduler, map_town
):
    catalogue = item_list(site / "items.json", item("a", "a.tif", TOWN, AFTER))
    run(*asking(catalogue, out, CORNER.buffer(2e-3) & TOWN, overture=release))
    run(*asking(catalogue, out, overture=release))
    assert len(planned(out)["images"]) == 2 and planned(out)["roads"] == "roads_2.gpkg"
    blocks = layer(mapped(out, scheduler))
    whole = layer(map_town(ORTHO, "--roads", ROADS, name="whole"))
    assert blocks.area @ blocks.seen_share == pytest.approx(whole.area @ whole.seen_share, rel=0.02)


def test_a_scene_of_the_same_day_is_a_last_resort_until_a_time_rules_it_out(site, out):
    early = item("early", "a.tif", TOWN, "2023-02-06T08:00:00Z")
    later = item("later", "b.tif", TOWN, LATER, gsd=1.2)
    both = item_list(site / "both.json", early, later)
    said = run(*asking(both, out, CORNER, "2023-02-06"), "--dry-run")
    assert "early: passed over" in said and "2023-02-10 09:00" in said and not out.exists()
    only = item_list(site / "only.json", early)
    assert "may be from before it" in run(*asking(only, out, CORNER, "2023-02-06"))
    images = planned(out)["images"]
    _, (error,) = failure(*asking(only, out, CORNER, "2023-02-06T13:24+03:00"))
    assert "No clear scene" in error and "images" not in planned(out)
    assert planned(out)["before"] == images


def test_an_empty_result_and_a_dead_server_lose_nothing(site, out, release):
    catalogue = item_list(site / "items.json", item("a", "a.tif", TOWN, AFTER))
    with dead_server() as dead:
        _, (error,) = failure(*asking(dead, out, CORNER), "--catalog", catalogue)
        assert "does not answer" in error
        written = (out / "map.toml").read_bytes()
        _, errors = failure(*asking(catalogue, out, CORNER, overture=dead))
        assert len(errors) == 3 and all("Overture's" in error for error in errors)
    assert "holds no release" in failure(*asking(catalogue, out, CORNER, overture=site))[1][0]
    elsewhere = shapely.affinity.translate(CORNER, 3)
    said, (error,) = failure(*asking(catalogue, out, elsewhere, overture=release))
    assert "has nothing over the area" in said and "has no roads in the area" in said
    assert "No usable scene" in error and (out / "map.toml").read_bytes() == written


@pytest.mark.parametrize("room", [20_000, 1_000_000])
def test_a_full_disk_leaves_no_broken_file(site, out, release, room):
    require(shutil.which("prlimit"), "util-linux")
    catalogue = item_list(site / "items.json", item("a", "a.tif", TOWN, AFTER))
    arguments = asking(catalogue, out, overture=release)
    command = ["prlimit", f"--fsize={room}", *COMMAND, *map(str, arguments)]
    full = subprocess.run(command, capture_output=True, text=True)
    assert full.returncode == 1 and "has room" in full.stderr and "Traceback" not in full.stderr
    run(*arguments)
    assert_is_the_town(out / planned(out)["images"][0])


def test_a_throttled_server_is_waited_for_but_not_for_ever(site, log, out):
    item_list(site / "items.json", item("a", "a.tif", TOWN, AFTER))
    with serving(site, log, lambda path, requests: 429 if len(requests) < 2 else None) as url:
        said = run(*asking(f"{url}/items.json", out), "--dry-run")
    assert said.count("the server is busy") == 1 and "cover 99%" in said
    with serving(site, log, lambda path, requests: 429) as url:
        _, errors = failure(*asking(f"{url}/items.json", out))
    assert "stays too busy (HTTP 429)" in errors[0]


def test_a_missing_or_blank_picture_gives_way_to_the_next_best(site, log, out):
    write_image(site / "b.tif", np.zeros_like(PIXELS), **PLACE)
    bare = item("bare", "", TOWN, LATER).to_dict(False, False) | {"assets": {}}
    blank = item("blank", "b.tif", TOWN, "2023-02-09T09:00:00Z")
    good = item("good", "a.tif", TOWN, AFTER)
    item_list(site / "items.json", bare, {}, item("gone", "c.tif", TOWN, LATER), blank, good)
    with serving(site, log) as url:
        said = run(*asking(f"{url}/items.json", out, CORNER))
    assert "left out 2, such as bare: has no `visual` asset" in said
    assert "gone: left out. c.tif: cannot be read: the server has no such file" in said
    assert "blank: left out. Its picture is blank" in said
    assert [path.name for path in out.glob("imagery/*")] == ["20230208T090204.tif"]


@pytest.mark.parametrize("href", [ORTHO.as_uri(), str(ORTHO), f"/vsisubfile/0,{ORTHO}", "a.vrt"])
def test_a_remote_catalogue_cannot_name_a_local_file(site, log, out, href):
    rasterio.shutil.copy(ORTHO, site / "a.vrt", driver="VRT")
    item_list(site / "items.json", item("a", href, TOWN, AFTER))
    local = item_list(out.with_name("local.json"), item("a", ORTHO, TOWN, AFTER))
    children = ["items.json", "catalog.json", local.as_uri(), str(local)]
    root = {"links": [{"rel": "child", "href": child} for child in children]}
    (site / "catalog.json").write_text(json.dumps(root))
    with serving(site, log) as url:
        said, (error,) = failure(*asking(f"{url}/catalog.json", out))
    assert "left out" in said and "No usable scene" in error and not list(out.rglob("*.tif"))


def test_a_catalogues_words_stay_words(site, out):
    words = '../../x"\noutput = "y\x1b[2J'
    odd = item(words, "a.tif", TOWN, AFTER, catalog_id=words, providers=[{"name": words}])
    catalogue = item_list(site / "items.json", odd)
    before = set(out.parent.rglob("*"))
    assert "\x1b" not in run(*asking(catalogue, out, CORNER))
    made = {path.name for path in set(out.parent.rglob("*")) - before if path.is_file()}
    assert made - {"lock"} == {"map.toml", "fetched.json", "20230208T090204.tif"}
    assert planned(out)["output"] == "damage" and '../../x"' in planned(out)["credit"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--bbox=500000,3900000,501000,3901000", "in degrees"),
        ("--bbox=20,30,25,35", "one run takes"),
        ("--event-date=02/06/2023", "names no one day"),
        ("--catalog=maxxar", "Give maxar, vantor, openaerialmap"),
        ("--overture=nowhere", "no such folder"),
        ("--what=imagery", "has no [[map]]"),
    ],
)
def test_bad_input_is_refused_before_any_work(site, out, option, cause):
    out.mkdir()
    (out / "map.toml").write_text("[train]")
    arguments = asking(item_list(site / "items.json"), out)
    name = option.partition("=")[0]
    if name in ("--bbox", "--event-date"):  # these are given once
        at = next(n for n, word in enumerate(arguments) if str(word).startswith(name))
        del arguments[at : at + 1 + (name == "--event-date")]
    assert cause in refusal(*arguments, option)
    assert [path.read_text() for path in out.iterdir()] == ["[train]"]


def test_no_ground_is_left_outside_the_districts():
    area = shapely.box(0, 0, 1, 1)
    shapes = [shapely.box(0, 0, 0.1, 0.1), shapely.box(0, 0, 0.9, 1), area.buffer(1)]
    levels = ["neighborhood", "locality", "country"]
    divisions = gpd.GeoDataFrame({"name": levels, "subtype": levels}, geometry=shapes, crs=4326)
    units = overture.districts(divisions, area)
    assert units.name.tolist() == ["locality", overture.REST] and units.union_all().covers(area)


def test_overtures_own_library_is_called_as_it_declares(release, monkeypatch):
    table = pq.read_table(next(release.glob("*/type=segment/*")))
    reader = create_autospec(overturemaps.record_batch_reader, return_value=table.to_reader())
    monkeypatch.setattr(overturemaps, "record_batch_reader", reader)
    assert len(overture.read_overture("roads", TOWN.bounds, None)) == len(gpd.read_file(ROADS))
    assert reader.call_args.args == ("segment", TOWN.bounds, None)
    assert {
        layer: (overturemaps.core.type_theme_map[kind], kind)
        for layer, (_, kind) in overture.TYPES.items()
    } == overture.TYPES


SQUARE = shapely.box(0, 0, 1, 1)
EVENT = Event(moment_of(QUAKE), 0)


def strip(west, east, hours, cloud=0):
    taken = (EVENT.moment.instant + pd.Timedelta(hours=hours)).isoformat()
    name = f"{west} {east} {hours} {cloud}"
    ground = shapely.box(west, 0, east, 1)
    return Item(name, name, name, ground, taken, taken, cloud, 0.5, 20, Terms())


def test_a_late_view_is_cut_to_the_ground_that_no_fresh_one_shows():
    late, fresh = choose([strip(0, 1, 24 * 40), strip(0, 0.4, 30, 0.2)], SQUARE, EVENT).after
    assert fresh.ground.bounds == (0, 0, 0.4, 1) and late.ground.bounds == (0.4, 0, 1, 1)


STRIPS = st.builds(
    lambda west, width, *rest: strip(west / 10, (west + width) / 10, *rest),
    st.integers(0, 9),
    st.integers(1, 10),
    st.integers(-100, 1000).filter(bool),
    st.sampled_from([0, 0, 0.3, 0.7]),
)


@given(st.lists(STRIPS, max_size=8))
def test_the_choice_covers_all_that_can_be_and_takes_nothing_too_early(items):
    choice = choose(items, SQUARE, EVENT)
    quake = EVENT.moment.instant.isoformat()
    offered = shapely.union_all([one.footprint for one in items if one.start > quake])
    assert choice.covered == pytest.approx((offered & SQUARE).area)
    assert all(view.start > quake for view in choice.after)
    assert bool(choice.before) == any(one.start < quake for one in items)


def test_the_choice_on_maxars_real_indexes(real_data, out):
    indexes = real_data / "formats/catalogues"
    town = shapely.box(36.919, 37.572, 36.933, 37.580)
    said = run(*asking(indexes / "maxar_turkiye_2023.geojson.gz", out, town), "--dry-run")
    uses = [line.split()[:2] for line in said.splitlines() if line.startswith(("after", "before"))]
    assert uses == [["after", "2023-02-11"], ["before", "2022-07-26"]]
    assert "2 of 5 views" in said and "© Maxar, CC-BY-NC-4.0" in said
    myanmar = indexes / "maxar_myanmar_2025.geojson.gz"
    too_early = shapely.box(95.95, 21.65, 96.05, 21.75)
    said, (error,) = failure(*asking(myanmar, out, too_early, "2025-03-28T06:20Z"), "--dry-run")
    assert "cover 0%" in said and "The newest is from 2025-03-28" in error


def test_maxars_real_item_is_read(real_data, out):
    hills = shapely.box(-118.64, 34.30, -118.63, 34.31)
    arguments = asking(real_data / "formats/catalogues/maxar_item.json", out, hills, "2024-12-13")
    said = " ".join(run(*arguments, "--dry-run").split())
    assert "after 2024-12-14 18:53 103001010A705C00 0.58 m 28° 0% 100%" in said


@pytest.mark.slow
def test_kahramanmaras_from_a_box_and_a_time(real_data, site, out, scheduler, map_town):
    town = real_data / "towns/kahramanmaras"
    ground = outline(town / "ortho.tif")
    scenes = [
        item(name, town / f"{name}.tif", ground, taken, gsd=0.5)
        for name, taken in [("ortho", AFTER), ("before", BEFORE)]
    ]
    roads = gpd.read_file(town / "roads.shp")[["geometry"]].assign(subtype="road")
    release = overture_release(site / "overture", segment=roads)
    arguments = asking(static_catalogue(site, quake=scenes), out, ground, overture=release)
    assert "has no footprints in the area" in run(*arguments)
    fetched = layer(mapped(out, scheduler))
    roads.to_file(site / "roads.gpkg")
    given = [town / "ortho.tif", "--before", town / "before.tif", "--roads", site / "roads.gpkg"]
    by_hand = layer(map_town(*given, arguments[1], name="by_hand"))
    assert by_hand.collapses.any()
    assert fetched.damage.equals(by_hand.damage)

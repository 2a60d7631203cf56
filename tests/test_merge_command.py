"""`geodamage merge`: towns, analysts' copies, and ground that was mapped twice."""

import shutil
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import (
    BUILDINGS,
    DISTRICTS,
    ORTHO,
    ROADS,
    ROOT,
    about,
    draw,
    edit,
    invoke,
    layer,
    read_image,
    refusal,
    run,
    verified,
    verify,
    write_image,
)
from hypothesis import given
from hypothesis import strategies as st

from geodamage.damage.overlaps import MAP, ORDER, divide_ground, joined_blocks
from geodamage.files import file_digest
from geodamage.imagery.pictures import load_pictures, picture_mosaic
from geodamage.workflows import merge

ZONE = 6  # degrees, after which site ids have come round again


@pytest.fixture(scope="module")
def next_zone(scheduler, clean, tmp_path_factory):
    """The sample town once more, in the next UTM zone. Its sites have the same ids."""
    place = tmp_path_factory.mktemp("next_zone")
    pixels, grid = read_image()
    write_image(place / "east.tif", pixels, **grid | {"crs": f"EPSG:{clean.crs.to_epsg() + 1}"})
    roads = gpd.read_file(ROADS).to_crs(4326)
    roads.set_geometry(roads.translate(ZONE)).to_file(place / "roads.gpkg")
    options = "--roads", place / "roads.gpkg", "--acquired", "2023-02-09", "--scheduler", scheduler
    run("map", place / "east.tif", *options, "-o", place / "east")
    return place / "east"


@pytest.fixture(scope="module")
def later(scheduler, clean, tmp_path_factory):
    """A later scene on a grid of blocks. The west is under cloud, and nothing else has fallen."""
    place = tmp_path_factory.mktemp("later")
    pixels, grid = read_image()
    spot = clean.query("damage == 'slight' and collapses == 0").nlargest(1, "building_m2").centroid
    column, row = map(int, ~grid["transform"] * spot.iloc[0].coords[0])
    intact = pixels[:, row - 40 : row + 40, column - 40 : column + 40]
    pixels[:] = np.tile(intact, (20, 20))[:, : pixels.shape[1], : pixels.shape[2]]
    pixels[:, :, :450] = np.random.default_rng(0).integers(240, 244, pixels[0, :, :450].shape)
    write_image(place / "later.tif", pixels, **grid)
    options = "--acquired", "2023-02-11", "--scheduler", scheduler
    run("map", place / "later.tif", *options, "-o", place / "later")
    return place / "later"


def copy_of(folder, path):
    return shutil.copytree(folder, path)


def sites(folder):
    return layer(folder, "collapses").set_index("site_id").sort_index()


def digests(*folders):
    return {path: path.is_dir() or file_digest(path) for one in folders for path in one.rglob("*")}


def add_note(folder, column, block_id, text):
    if column not in layer(folder):
        edit(folder, f"ALTER TABLE blocks ADD COLUMN {column} TEXT")
    edit(folder, f"UPDATE blocks SET {column} = ? WHERE block_id = ?", text, block_id)


def one_sector(folder):
    area = gpd.GeoSeries([shapely.box(*layer(folder).total_bounds)], crs=layer(folder).crs)
    gpd.GeoDataFrame({"sector": ["C"]}, geometry=area).to_file(path := folder.with_suffix(".gpkg"))
    return path


def test_towns_in_two_crss_make_one_list_and_one_table(folder, clean, next_zone, tmp_path, visit):
    east = copy_of(next_zone, tmp_path / "east")
    (reports := tmp_path / "reports.csv").write_text("worksite_id,status\nC-1,assigned\n")
    for town in folder, east:
        run("report", town, "--sectors", one_sector(town))
        run("report", town, "--labels", reports)
    ruin = layer(east).query("damage == 'severe'").index[0]
    verify(east, {ruin: "slight"})
    before = digests(folder, east)
    run("merge", folder, east, "-o", both := tmp_path / "both", "--export", "gpx")
    assert digests(folder, east) == before

    blocks = layer(both)
    assert blocks.damage.equals(pd.concat([clean.damage, layer(east).damage]).sort_index())
    assert verified(both) == {ruin: "slight"} and not blocks.review[ruin]
    assert blocks.review_reason[clean.index].equals(layer(folder).review_reason)
    table = pd.read_csv(both / "summary.csv").set_index("unit")
    assert set(table.index) >= {*layer(folder, "admin").unit, "east"}
    assert table.blocks["east"] == len(layer(east)) and table.blocks.sum() == len(blocks)
    found = sites(both)
    assert sorted(found["rank"]) == list(range(1, len(sites(folder)) + len(sites(east)) + 1))
    assert len(layer(both, "routes")) == len(layer(folder, "routes")) + len(layer(east, "routes"))
    shared = sites(folder).index.intersection(sites(east).index)
    assert len(shared) and {f"{t}/{i}" for i in shared for t in ("out", "east")} <= set(found.index)
    assigned = found.worksite_id[found.status == "assigned"]
    assert sorted(assigned) == ["east/C-1", "out/C-1"] and len(layer(both, "reports")) == 2
    pictures = load_pictures(next(both.glob("geodamage_project/*/pictures.zip")))
    for site in found.geometry[assigned.index]:
        assert np.asarray(picture_mosaic(pictures, site.centroid.buffer(4).bounds, 1))[..., 3].all()

    page = visit(both / "map.html")
    page.fill("#search", "east c-2")
    page.press("#search", "Enter")
    assert "east/C-2" in page.inner_text(".leaflet-popup-content")

    third = found.set_index("worksite_id").loc["out/C-3"]
    reports.write_text(
        "worksite_id,status,latitude,longitude\nEast/c-2,cleared,,\nC-4,cleared,,\n"
        f"C-3,searching,{third.latitude},{third.longitude}\n"
    )
    assert "several towns have this id" in run("report", both, "--labels", reports)
    run("merge", east, folder, "-o", both)
    assert sites(both).worksite_id.equals(found.worksite_id) and about(both)["issue"] == 1
    assert sites(both).set_index("worksite_id").status.dropna().to_dict() == {
        "east/C-1": "assigned",
        "out/C-1": "assigned",
        "east/C-2": "cleared",
        "out/C-3": "searching",
    }
    assert len(layer(both, "reports")) == 5 and (both / "collapses.gpx").exists()


@pytest.mark.slow
def test_a_town_gets_no_figure_from_another_towns_inputs(
    scheduler, folder, next_zone, tmp_path, visit
):
    houses = gpd.read_file(BUILDINGS)[["geometry"]].assign(amenity="school")
    houses.to_file(footprints := tmp_path / "houses.gpkg")
    inputs = "--footprints", footprints, "--storeys", 4, "--credit-for", "roads=The city"
    run("map", ORTHO, *inputs, "--scheduler", scheduler, "-o", folder)
    run("merge", folder, "-o", both := tmp_path / "both")
    run("report", both, "--forget", "storeys")
    east = copy_of(next_zone, tmp_path / "east")
    run("report", east, "--credit-for", "roads=The province")
    run("merge", folder, east, "-o", both)

    table = pd.read_csv(both / "summary.csv").set_index("unit")
    assert table.likely_sites["east"] and "debris_t_low" not in table
    counts = table[["collapsed_buildings", "facilities_at_sites"]]
    assert counts.loc["east"].isna().all() and counts.drop("east").notna().all(axis=None)
    row = visit(both / "report.html").inner_text("#consequences tr:has-text('east')")
    assert row.count("none mapped") == 2
    assert about(both)["credits"]["roads"] == "The city; The province"


@pytest.mark.slow
def test_copies_count_once_and_a_new_merge_keeps_what_was_typed(sample, clean, tmp_path):
    ali, eva = (copy_of(sample, tmp_path / name / "town") for name in ("ali", "eva"))
    first, second, third = clean.index[clean.damage == "slight"][:3]
    ruin = clean.index[clean.damage == "severe"][0]
    verify(ali, {first: "moderate", ruin: "slight"})
    verify(eva, {first: "severe"})
    false = sites(eva).index[0]
    edit(eva, "UPDATE collapses SET verified = 'false' WHERE site_id = ?", false)
    draw(eva, "collapses", clean.geometry[second].representative_point().buffer(5))
    for town, column, block_id, text in [
        (ali, "team", first, "A"),
        (eva, "Team", first, "B"),
        (eva, "Team", second, "old"),
        (eva, "Team", third, "old"),
        (eva, "remark", first, "gas"),
    ]:
        add_note(town, column, block_id, text)

    run("merge", ali, eva, "-o", both := tmp_path / "both")
    blocks = layer(both)
    same = ["damage", "building_m2", "seen_share", "unit", "geometry"]
    assert blocks[same].equals(clean[same]) and about(both)["towns"] == ["ali_town", "eva_town"]
    assert verified(both) == {first: "severe", ruin: "slight"}
    assert "labels disagree" in blocks.review_reason[first]
    assert blocks.team.dropna().to_dict() == {first: "A | B", second: "old", third: "old"}
    found = sites(both)
    assert found[~found.drawn].index.equals(sites(sample).index) and found.drawn.sum() == 1
    assert found.verified[false] == "false"
    for name in "roads", "tiles", "admin", "unseen", "reference":
        assert len(layer(both, name)) == len(layer(sample, name)), name
    for column in "way_in", "unseen_m":
        assert layer(both, "roads")[column].equals(layer(sample, "roads")[column])

    verify(both, {second: "moderate"})
    add_note(both, "team", second, "typed here")
    add_note(eva, "Team", third, "new")
    verify(eva, {third: "severe"})
    run("report", eva)
    run("report", both, "--sectors", one_sector(both), "--title", "Province")
    worksites = sites(both).worksite_id
    result = merge([ali, eva], both)
    assert verified(both) == {first: "severe", ruin: "slight", second: "moderate", third: "severe"}
    notes = layer(both)[["team", "remark"]].dropna(how="all")
    assert notes.team.to_dict() == {first: "A | B", second: "typed here", third: "new"}
    assert notes.remark[first] == "gas" and len(result.labels) == 7
    assert sites(both).worksite_id.equals(worksites) and result.about.title == "Province"
    assert sites(both).sector.notna().all()

    assert "is merged from ali_town, eva_town" in refusal("refit", both)
    assert "Choose another -o" in refusal("map", ORTHO, "-o", both)
    assert "--acquired" in refusal("report", both, "--acquired", "2023-02-08")
    assert "is itself merged" in refusal("merge", both, "-o", tmp_path / "more")
    run("review", both, "--sample", 20)
    assert len(layer(both, "questions").query("purpose == 'sample'")) == 20


def test_the_newer_scene_counts_where_it_saw_the_ground(folder, clean, later, tmp_path):
    old = sites(folder)
    cloud = layer(later).query("damage == 'not_assessed'").union_all()
    clear = layer(later).query("seen_share == 1").union_all()
    hidden = old.index[old.within(cloud)]
    replaced = old.index[old.within(clear)]
    assert len(hidden) and len(replaced) and sites(later).empty

    said = run("merge", folder, later, "-o", tmp_path / "undated")
    assert "no date says which scene is newer" in said
    graded = clean.damage[clean.damage != "not_assessed"]
    assert layer(tmp_path / "undated").damage[graded.index].equals(graded)

    run("report", folder, "--acquired", "2023-02-07")
    both = tmp_path / "both"
    said = run("merge", folder, later, "-o", both)
    assert "no date says" not in said and "out: a newer map shows nothing at" in said
    blocks = layer(both)
    assert set(hidden) <= set(sites(both).index) and not set(replaced) & set(sites(both).index)
    assert set(replaced) <= set(layer(both, "vanished_sites").site_id)
    under_cloud = clean.index[clean.within(cloud)]
    assert len(under_cloud) and blocks.damage[under_cloud].equals(clean.damage[under_cloud])
    assert set(blocks.acquired[blocks.representative_point().within(clear)]) == {"2023-02-11"}
    assert "slight only by an older scene" in " ".join(blocks.review_reason[under_cloud].dropna())
    ground_m2 = pd.concat([clean, layer(later)]).union_all().area
    assert blocks.area.sum() == pytest.approx(ground_m2, rel=0.002)
    assert not layer(both, "unseen").intersects(old.geometry[hidden].union_all()).any()
    pictures = load_pictures(next(both.glob("geodamage_project/*/pictures.zip")))
    assert (
        np.asarray(picture_mosaic(pictures, old.geometry[hidden[0]].bounds, 1))[..., 0].mean() < 220
    )


def test_folders_of_earlier_releases_bring_all_that_was_typed(tmp_path):
    olds = [tmp_path / name for name in ("1", "2", "2-issues")]
    for old in olds:
        with zipfile.ZipFile(ROOT / f"tests/formats/{old.name}.zip") as archive:
            archive.extractall(old)
    before = digests(*olds)
    run("merge", olds[0], "-o", first := tmp_path / "first")
    assert verified(first) == verified(olds[0]) and layer(first).team.dropna().tolist() == ["Ş1"]
    assert sites(first).query("verified == 'confirmed'").area_m2.tolist() == [144]

    for folders in olds[1:2], olds[1:]:
        run("merge", *folders, "-o", second := tmp_path / "second")
        assert verified(second) == verified(olds[1]) and len(layer(second)) == len(layer(olds[1]))
        assert layer(second, "buildings").filter(like="input_").count().tolist() == [1]
    assert layer(second, "labels").question_id.notna().sum() == 30
    assert digests(*olds) == before


@pytest.mark.slow
def test_a_batch_ends_with_the_merge_of_two_districts(scheduler, sample, clean, tmp_path):
    districts = gpd.read_file(DISTRICTS)
    for number in range(2):
        districts[number : number + 1].to_file(tmp_path / f"{number}.gpkg")
    (pipeline := tmp_path / "batch.toml").write_text(f"""
        [defaults]
        roads = '{ROADS}'
        scheduler = "{scheduler}"
        [[map]]
        images = '{ORTHO}'
        admin = "0.gpkg"
        output = "west"
        [[map]]
        images = "lost.tif"
        [[map]]
        images = '{ORTHO}'
        admin = "1.gpkg"
        footprints = '{BUILDINGS}'
        output = "east"
        [merge]
        output = "all"
        title = "Both districts"
    """)
    result = invoke("run", pipeline)
    assert result.exit_code == 1 and result.stdout.count("done") == 3
    assert "west: mapped without --footprints" in result.stdout
    both = tmp_path / "all"
    assert layer(both).index.equals(clean.index) and sites(both).index.equals(sites(sample).index)
    for column in "way_in", "access":
        assert layer(both, "roads")[column].equals(layer(sample, "roads")[column])
    assert sites(both).route_m.equals(sites(sample).route_m)
    # Both towns were mapped from one scene, and a label in either still fits it.
    for town in "west", "east":
        verify(tmp_path / town, dict.fromkeys(layer(tmp_path / town).index, "no_buildings"))
    merge([tmp_path / "west", tmp_path / "east"], both)
    assert len(verified(both)) == len(clean) and about(both)["title"] == "Both districts"


def test_what_cannot_be_merged_is_refused_and_nothing_is_written(folder, sample, tmp_path):
    before = digests(folder)
    assert "no such file" in refusal("merge", folder, tmp_path / "typo", "-o", tmp_path / "new")
    assert "among the folders" in refusal("merge", sample, folder, "-o", folder)
    assert "holds a map of its own" in refusal("merge", sample, "-o", folder)
    assert digests(folder) == before and not (tmp_path / "new").exists()


def test_what_is_left_of_a_block_is_not_called_slight_if_nobody_saw_it():
    columns = {MAP: [0, 1], ORDER: [0, 1], "damage": "slight", "seen_share": [1, 0.6]}
    shapes = [shapely.box(0, 0, 60, 50), shapely.box(0, 0, 100, 50)]
    blocks = gpd.GeoDataFrame(columns | {"confidence": 0.9}, geometry=shapes)
    cloud = gpd.GeoDataFrame({MAP: [1]}, geometry=[shapely.box(60, 0, 100, 50)])
    joined, _ = joined_blocks(blocks, divide_ground(blocks, cloud).held, cloud)
    assert joined.damage.tolist() == ["slight", "not_assessed"]
    assert joined.area.tolist() == [3000, 2000]


BOXES = st.tuples(
    st.integers(0, 3), st.integers(1, 3), st.sampled_from(["slight", "severe", "not_assessed"])
)


@given(st.lists(BOXES, min_size=2, max_size=4))
def test_each_spot_has_the_class_of_the_newest_map_that_saw_it(maps):
    shapes = [shapely.box(50 * west, 0, 50 * (west + width), 50) for west, width, _ in maps]
    columns = {MAP: range(len(maps)), ORDER: range(len(maps)), "damage": [m[2] for m in maps]}
    blocks = gpd.GeoDataFrame(columns, geometry=shapes).assign(seen_share=1.0, building_m2=9.0)
    held = divide_ground(blocks, blocks[:0]).held
    joined, _ = joined_blocks(blocks, held, blocks[:0])
    for spot in shapely.points(np.arange(25, 300, 50), 25):
        there = blocks.damage[blocks.contains(spot)].tolist()
        expected = [damage for damage in there if damage != "not_assessed"] or there
        assert joined.damage[joined.contains(spot)].tolist() == expected[:1]

"""Corrections to sites, buildings and roads survive every command, and count in every output."""

import time

import geopandas as gpd
import pandas as pd
import pytest
import shapely
from helpers import (
    BUILDINGS,
    ORTHO,
    TOWN,
    draw,
    edit,
    exported,
    layer,
    read_image,
    run,
    verify,
    write_image,
)
from hypothesis import given
from hypothesis import strategies as st
from rasterio.transform import Affine

from geodamage.damage.sites import site_ids
from geodamage.labels.site_ids import lasting_ids, no_sites, registered


def sites(folder):
    return layer(folder, "collapses").set_index("site_id").sort_values("area_m2")


def mark(folder, site_id, word):
    edit(folder, "UPDATE collapses SET verified = ? WHERE site_id = ?", word, site_id)


@pytest.fixture
def quiet(clean):
    """A slight block with no site."""
    return clean[(clean.damage == "slight") & (clean.collapses == 0)].iloc[0]


@pytest.fixture
def heap(quiet):
    return quiet.geometry.representative_point().buffer(6, cap_style="square")


def test_drawn_confirmed_and_false_sites(map_town, folder, clean, quiet, heap):
    mapped = sites(folder)
    false, confirmed = mapped.index[-2:]
    mark(folder, false, "False")
    mark(folder, confirmed, "confirmed")
    edit(folder, "ALTER TABLE collapses ADD COLUMN team TEXT")
    draw(folder, "collapses", heap, team="Ş1")
    verify(folder, {clean.damage_rate.idxmax(): "severe"})
    for command in (
        lambda: run("report", folder, "--export", "geojson", "--export", "kml"),
        lambda: run("refit", folder),
        lambda: map_town(*TOWN),
    ):
        command()
        found, blocks = sites(folder), layer(folder)
        (drawn,) = found.index.difference(mapped.index)
        wanted = {false: "false", confirmed: "confirmed", drawn: "confirmed"}
        assert found.verified.dropna().to_dict() == wanted and len(found) == len(mapped) + 1
        assert found.geometry[drawn].equals(heap)
        assert found.loc[drawn, ["block_id", "area_m2", "team"]].tolist() == [quiet.name, 144, "Ş1"]
        assert blocks.collapses[quiet.name] == 1
        assert "a collapse inside" in blocks.review_reason[quiet.name]
        its_block = mapped.block_id[false]
        assert blocks.collapses[its_block] == clean.collapses[its_block] - 1

    assert set(exported(folder, "collapses").site_id) == set(found.index) - {false}
    assert f"confirmed {drawn}" in set(gpd.read_file(folder / "collapses.kml", layer=0).Name)
    totals = pd.read_csv(folder / "summary.csv")[["collapses", "confirmed_sites"]].sum()
    assert totals.tolist() == [len(mapped), 2]
    sentence = f"{len(mapped)} collapse sites found: 2 confirmed"
    assert sentence in run("report", folder) and sentence in (folder / "report.html").read_text()
    assert f'"{drawn}","confirmed"' in (folder / "map.html").read_text()


def test_deleted_and_redrawn_sites(folder, heap):
    mapped = sites(folder)
    deleted, redrawn = mapped.index[-2:]
    wider = mapped.geometry[redrawn].buffer(1)
    edit(folder, "DELETE FROM collapses WHERE site_id IN (?, ?)", deleted, redrawn)
    draw(folder, "collapses", wider, site_id=redrawn)
    draw(folder, "collapses", heap)
    run("report", folder)
    found = sites(folder)
    assert found.verified.dropna().to_dict() == {
        deleted: "false",
        redrawn: "confirmed",
        found.area_m2.eq(144).idxmax(): "confirmed",
    }
    assert found.geometry[redrawn].equals(wider) and len(found) == len(mapped) + 1

    edit(folder, "DELETE FROM collapses WHERE drawn")
    mark(folder, deleted, None)
    run("report", folder)
    assert sites(folder).geometry.sort_index().equals(mapped.geometry.sort_index())
    assert pd.isna(sites(folder).verified[deleted])


def test_reshaping_never_loses_a_site(map_town, folder, heap, tmp_path):
    def reshape(site_id, shape):
        edit(folder, "DELETE FROM collapses WHERE site_id = ?", site_id)
        draw(folder, "collapses", shape, site_id=site_id, edited_at=str(int(time.time() * 1000)))

    mapped = sites(folder)
    draw(folder, "collapses", heap)
    run("report", folder)
    (own,) = sites(folder).index.difference(mapped.index)
    grown, shrunk = mapped.index[-2:]
    shapes = {
        own: heap.buffer(1),
        grown: mapped.geometry[grown].buffer(0.7),
        shrunk: mapped.geometry[shrunk].buffer(-3),
    }
    for site_id, shape in shapes.items():
        reshape(site_id, shape)
    run("report", folder)
    assert sites(folder).verified.dropna().to_dict() == dict.fromkeys(shapes, "confirmed")
    pixels, place = read_image()
    place["transform"] *= Affine.translation(3, 0)
    found = sites(map_town(write_image(tmp_path / "next.tif", pixels, **place), *TOWN[1:]))
    for site_id, shape in shapes.items():
        assert found.verified[site_id] == "confirmed" and found.geometry[site_id].equals(shape)


def test_a_drawn_road_can_be_copied_reshaped_and_deleted(folder, heap):
    def after(*shapes):
        """Leave these in the place of the drawn roads, each with the first one's attributes."""
        first = layer(folder, "roads").query("drawn").iloc[0]
        edit(folder, "DELETE FROM roads WHERE drawn")
        for shape in shapes:
            draw(
                folder,
                "roads",
                shape,
                **first[["verified", "verified_before", "outline_id", "drawn"]],
            )
        run("report", folder)
        return sorted(layer(folder, "roads").query("drawn and verified == 'rubble'").length.round())

    x, y = heap.centroid.coords[0]
    road, longer, copy = (
        shapely.LineString([(x, y + north), (x + length, y + north)])
        for north, length in [(0, 20), (0, 24), (15, 20)]
    )
    draw(folder, "roads", road, verified="rubble")
    run("report", folder)
    assert after(road, copy) == [20, 20]
    assert after(longer) == [24]


def test_a_crossed_outline_and_one_off_the_blocks_are_sites(folder, heap):
    west, south, east, north = heap.bounds
    crossed = shapely.Polygon([(west, south), (east, north), (east, south), (west, north)])
    draw(folder, "collapses", crossed)
    draw(folder, "collapses", shapely.affinity.translate(heap, 900))
    run("report", folder, "--export", "kml")
    drawn = sites(folder).query("drawn")
    assert drawn.area_m2.tolist() == [72, 144] and drawn.block_id.isna().tolist() == [False, True]
    assert layer(folder, "admin").confirmed_sites.sum() == 2


def test_a_false_site_reopens_only_if_more_shows(map_town, folder, tmp_path):
    """In the first image, half of the largest site is under cloud."""
    largest = sites(folder).geometry.iloc[-1]
    pixels, place = read_image()
    west, south, east, north = largest.buffer(12).bounds
    left, top = map(int, ~place["transform"] * ((west + east) / 2 - 5, north))
    right, bottom = map(int, ~place["transform"] * (east, south))
    covered = pixels.copy()
    covered[:, max(top, 0) : bottom, left:right] = 0
    first = map_town(write_image(tmp_path / "first.tif", covered, **place), *TOWN[1:], name="new")
    mapped = sites(first)
    grows = mapped.intersection(largest).area.idxmax()
    stays = mapped[mapped.certainty == "likely"].distance(largest).idxmax()
    mark(first, grows, "false")
    mark(first, stays, "false")
    found = sites(map_town(*TOWN, name="new"))
    assert found.verified.dropna().to_dict() == {stays: "false"}
    assert found.unconfirmed[grows] == "false" and "more shows here" in found.review_reason[grows]
    assert "in doubt" in layer(first).review_reason[found.block_id[grows]]


def test_sites_keep_their_ids_and_a_confirmed_one_its_place(map_town, folder, tmp_path):
    mapped = sites(folder)
    eastern = mapped.longitude.idxmax()
    mark(folder, eastern, "confirmed")
    pixels, place = read_image()
    place["transform"] *= Affine.translation(8, 8)
    map_town(write_image(tmp_path / "west.tif", pixels[..., :672], **place), "--forget", "all")
    found = sites(folder)
    large = mapped[(mapped.bounds.maxx < 500_400) & (mapped.area_m2 > 800)]
    known = found[found.index.isin(mapped.index)]  # two that grow together keep one of their ids
    assert known.intersects(mapped.geometry[known.index].buffer(4)).all()
    assert len(large) and large.intersects(known.union_all()).all()
    assert (site_ids(known.geometry) != known.index).any()  # afresh, they would be named otherwise
    assert found.geometry[eastern].equals(mapped.geometry[eastern])
    again = sites(map_town(*TOWN))
    assert again.geometry[mapped.index].equals(mapped.geometry)


squares = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), unique=True, max_size=8)


@given(st.lists(squares, min_size=2, max_size=4))
def test_an_id_names_one_place_for_good(runs):
    register, named = no_sites(32634), {}
    for number, places in enumerate(runs):
        shapes = [shapely.Point(x * 50 + number, y * 50).buffer(9) for x, y in places]
        found = gpd.GeoDataFrame(geometry=shapes, crs=32634).assign(certainty="likely", drawn=False)
        found["site_id"] = pd.array([f"S{n}" for n in found.index], "str")
        found["site_id"] = lasting_ids(found, register)
        register = registered(register, found.assign(worksite_id=None), number, "image")
        for place, site_id in zip(places, found.site_id, strict=True):
            assert named.setdefault(place, site_id) == site_id
    assert len(set(named.values())) == len(named)


def test_corrected_buildings_and_roads(map_town, quiet, heap, tmp_path):
    gpd.read_file(BUILDINGS).assign(verified="by us", floors=2).to_file(tmp_path / "houses.gpkg")
    town = *TOWN, "--footprints", tmp_path / "houses.gpkg"
    folder = map_town(*town, "--export", "geojson", "--export", "kml")
    mapped, blocks = layer(folder, "buildings"), layer(folder)
    fell = mapped[(mapped.block_id == quiet.name) & (mapped.state == "no_collapse_seen")].iloc[0]
    stands = mapped[mapped.state == "collapsed"].iloc[0]
    for building, word in [(fell, "collapsed"), (stands, "standing")]:
        edit(
            folder,
            "UPDATE buildings SET verified = ? WHERE outline_id = ?",
            word,
            building.outline_id,
        )
    draw(folder, "buildings", heap, verified="collapsed")
    edit(folder, "UPDATE roads SET verified = 'rubble' WHERE fid = (SELECT min(fid) FROM roads)")
    draw(folder, "roads", heap.exterior, verified="no_rubble_seen")
    said = run("report", folder)
    map_town(ORTHO, "--forget", "all")  # which has neither layer
    assert exported(folder, "damaged_buildings").state.tolist() == ["collapsed"] * 2
    assert sorted(exported(folder, "road_access").access) == ["no_rubble_seen", "rubble"]
    assert "buildings" not in layer(folder)
    map_town(*town)

    found, collapsed = layer(folder, "buildings"), (mapped.state == "collapsed").sum() + 1
    assert sorted(found.verified.dropna()) == ["collapsed", "collapsed", "standing"]
    assert (found.input_verified == "by us").sum() == found.floors.count() == len(mapped)
    assert (
        layer(folder).collapsed_buildings[quiet.name] == blocks.collapsed_buildings[quiet.name] + 2
    )
    assert "a collapse inside" in layer(folder).review_reason[quiet.name]
    assert pd.read_csv(folder / "summary.csv").collapsed_buildings.sum() == collapsed
    assert (exported(folder, "damaged_buildings").state == "collapsed").sum() == collapsed
    roads = exported(folder, "road_access")
    assert sorted(roads.verified.dropna()) == ["no_rubble_seen", "rubble"]
    assert len(gpd.read_file(folder / "road_access.kml")) == len(roads) > 2
    shut = (roads.access == "rubble").sum()
    for text in (said, (folder / "report.html").read_text()):
        assert f"map, of {len(mapped) + 1} known buildings: {collapsed} collapsed" in text
        assert f"Rubble is seen on {shut} of {len(layer(folder, 'roads'))} road sections" in text


def test_a_site_on_empty_ground_is_to_be_reviewed(folder, clean):
    empty = clean[clean.damage == "no_buildings"].iloc[0]
    draw(folder, "collapses", empty.geometry.representative_point().buffer(4))
    run("report", folder)
    assert "a collapse where no building was found" in layer(folder).review_reason[empty.name]

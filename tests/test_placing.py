"""Layers land where they belong, or the run stops: datums, the antimeridian, shifted footprints."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import (
    BUILDINGS,
    DISTRICTS,
    ORTHO,
    REFERENCE,
    ROADS,
    layer,
    read_image,
    refusal,
    run,
    write_image,
)
from pyproj import CRS, Transformer
from rasterio.transform import Affine

from geodamage.damage.calibration import Cover
from geodamage.damage.registration import Verdict, footprint_shift
from geodamage.errors import InputError
from geodamage.grid import cell_means, rasterize_metres
from geodamage.models.folder import load_model
from geodamage.validation.learned_ground import with_learned_blocks, with_learned_ground
from geodamage.vectors.blocks import named_blocks
from geodamage.vectors.crs import EASTWARD, check_datum, in_degrees
from geodamage.workflows import Request
from geodamage.workflows.study_area import read_study_area

EVEREST = "+proj=tmerc +lon_0=21 +k=0.9999 +x_0=500000 +ellps=evrst30"
FIJI = 32760


def block_ids(**layers):
    return read_study_area(Request([ORTHO], **layers)).layout.blocks.block_id.tolist()


def test_a_datum_with_only_a_ballpark_shift_is_refused_until_allowed(folder, tmp_path):
    gpd.read_file(ROADS).to_crs(EVEREST).to_file(roads := tmp_path / "roads.shp")
    gpd.read_file(REFERENCE).to_crs(EVEREST).to_file(reference := tmp_path / "reference.shp")
    pixels, place = read_image()
    image = write_image(tmp_path / "a.tif", pixels[:, :99, :99], **place | {"crs": EVEREST})
    for name, command in {
        "roads.shp": ("map", ORTHO, "--roads", roads, "--dry-run"),
        "a.tif": ("map", image, "--dry-run"),
        "reference.shp": ("evaluate", folder, "--reference", reference),
    }.items():
        cause = f"{name}: PROJ has only a ballpark shift"
        assert cause in (line := refusal(*command)) and "--allow-ballpark" in line
        assert cause in run(*command, "--allow-ballpark")


@pytest.mark.parametrize(
    "crs", [f"{EVEREST} +towgs84=293,726,245", 2100, 23034, "+proj=utm +zone=34 +ellps=GRS80"]
)
def test_a_datum_whose_shift_is_known_or_needless(clean, tmp_path, crs):
    gpd.read_file(ROADS).to_crs(crs).to_file(roads := tmp_path / "roads.gpkg")
    assert block_ids(roads=roads, admin=DISTRICTS) == clean.index.tolist()


def test_a_datum_on_gpss_ellipsoid_can_need_a_shift_too():
    def is_refused(own, onto, longitude, latitude):
        place = gpd.GeoSeries.from_xy([longitude], [latitude], crs=4326).to_crs(3857)
        try:
            check_datum("a.shp", own, onto, place, allowed=False)
        except InputError:
            return True
        return False

    greek = CRS("+proj=tmerc +lon_0=24 +k=0.9996 +x_0=500000 +ellps=GRS80")  # with no datum
    israeli = (
        "+proj=tmerc +lat_0=31.7343936111111 +lon_0=35.2045169444444 +k=1.0000067 "
        "+x_0=219529.584 +y_0=626907.39 +ellps=GRS80"
    )
    assert is_refused(greek.to_wkt("WKT1_ESRI"), 32634, 23.7, 38)
    assert is_refused(israeli, 32636, 35, 32)
    assert is_refused(2100, "+proj=utm +zone=34 +ellps=GRS80", 23.7, 38)
    assert is_refused("+proj=longlat +ellps=evrst30", 4326, 85, 27.7)
    assert not is_refused(greek, 32635, 24, 57)  # in Latvia it is a grid that needs none
    assert not is_refused(2039, 32636, 35, 32) and not is_refused(4490, 4326, 103, 27)


@pytest.fixture(scope="module")
def fiji(tmp_path_factory):
    """The sample town's image, and a function that moves its layers, with 180° through both."""
    pixels, place = read_image()
    centre = Transformer.from_crs(4326, FIJI, always_xy=True).transform(180, -16.8)
    step = np.subtract(centre, place["transform"] * (600, 448)) // 112 * 112
    moved = {"crs": FIJI, "transform": Affine.translation(*step) * place["transform"]}

    def move(path):
        frame = gpd.read_file(path).to_crs(place["crs"])
        return frame.set_geometry(frame.translate(*step)).set_crs(FIJI, allow_override=True)

    return write_image(tmp_path_factory.mktemp("fiji") / "ortho.tif", pixels, **moved), move


AT_180 = {
    "cut": lambda frame: frame.set_geometry(in_degrees(frame.geometry)),
    "uncut": lambda frame: frame.to_crs(4326),
    "to 360": lambda frame: frame.to_crs(EASTWARD).set_crs(4326, allow_override=True),
    "Mercator": lambda frame: frame.to_crs(3857),
}


@pytest.mark.parametrize("form", AT_180)
def test_layers_across_the_antimeridian(fiji, clean, tmp_path, form):
    image, move = fiji
    layers = {"roads": tmp_path / "roads.gpkg", "admin": tmp_path / "admin.parquet"}
    AT_180[form](move(ROADS)).to_file(layers["roads"])
    AT_180[form](move(DISTRICTS)).to_parquet(layers["admin"])
    blocks = read_study_area(Request([image], **layers)).layout.blocks
    assert {"E", "W"} == {name[8] for name in blocks.block_id}
    assert sorted(blocks.area) == pytest.approx(sorted(clean.area), rel=2e-3)


def test_no_export_wraps_round_the_world(fiji, map_town, tmp_path):
    image, move = fiji
    AT_180["cut"](move(ROADS)).to_file(roads := tmp_path / "roads.geojson")
    folder = map_town(image, "--roads", roads, "--export", "geojson")
    parts = pd.concat(map(gpd.read_file, folder.glob("*.geojson"))).geometry.explode().bounds
    assert (parts.maxx - parts.minx).max() < 0.01
    assert (parts.minx.min(), parts.maxx.max()) == (-180, 180)


def test_learned_ground_across_the_antimeridian(fiji):
    blocks = named_blocks(fiji[1](REFERENCE))
    across = blocks[in_degrees(blocks.geometry).count_geometries() > 1]
    card = replace(with_learned_ground(load_model().card, across), learned_blocks=[])
    assert with_learned_blocks(card, blocks).learned_blocks == across.block_id.tolist() != []


def test_a_bbox_across_the_antimeridian(fiji):
    bbox = 179.999, -16.8005, -179.9995, -16.7995
    area = read_study_area(Request([fiji[0]], bbox=bbox)).region.area
    degrees = gpd.GeoSeries([area], crs=FIJI).to_crs(EASTWARD).item()
    assert degrees.bounds == pytest.approx((179.999, -16.8005, 180.0005, -16.7995), abs=1e-7)
    assert shapely.get_num_geometries(area) == 1


def test_footprints_far_off_are_moved_onto_their_roofs_or_refused(scheduler, tmp_path):
    buildings = gpd.read_file(BUILDINGS).to_crs(32634)
    command = "map", ORTHO, "--scheduler", scheduler, "-o", tmp_path, "--footprints"
    buildings.set_geometry(buildings.translate(20, -44)).to_file(shifted := tmp_path / "a.gpkg")
    assert "--footprint-shift -20,44" in run(*command, shifted)
    assert "--footprint-shift -20,44" in (tmp_path / "report.html").read_text("utf-8")
    found = layer(tmp_path, "buildings")
    assert found.total_bounds == pytest.approx(buildings.total_bounds, abs=0.001)
    assert ((found.state == "collapsed") == (found.damage == "destroyed")).mean() > 0.9

    turned = buildings.rotate(50, buildings.union_all().centroid)
    buildings.set_geometry(turned).to_file(wrong := tmp_path / "b.gpkg")
    assert "nowhere within 300 m" in refusal(*command, wrong)
    assert "moved" not in run(*command, wrong, "--footprint-shift", "0,0")


def houses(count, seed=0):
    """Return houses of 12 m, strewn over a square with 600 m² for each."""
    corners = np.random.default_rng(seed).uniform(0, (600 * count) ** 0.5, (2, count)) + 100
    return gpd.GeoSeries(shapely.box(*corners, *(corners + 12)))


def judged(footprints, roofs, rubble=()):
    def cells(shapes):
        drawn = np.array([shapely.box(0, 0, 1, 1), *shapes])
        return cell_means(rasterize_metres(drawn, 0, 800, 800), 4).astype(np.float32)

    cover = Cover(*np.zeros((len(Cover._fields), 200, 200), np.float32))
    cover = cover._replace(standing=cells(roofs), rubble=cells(rubble), seen=cover.seen + 1)
    return footprint_shift(footprints, [(shapely.box(0, 0, 800, 800), cover)])


def test_footprints_are_moved_or_refused_only_on_evidence():
    estate, hamlet, twin = houses(120), houses(45), houses(120).translate(280, 0)
    whole = [estate.union_all().envelope.buffer(30)]
    assert judged(estate, [*estate, *twin])[0] is Verdict.RIGHT
    assert judged(hamlet.translate(20, -8), hamlet) == (Verdict.SHIFTED, (-20, 8))
    assert judged(estate, houses(120, seed=1))[0] is Verdict.WRONG
    for rubble in ([], whole):  # swept away, or fallen, beside an estate that is built alike
        assert judged(estate, twin, rubble) == (Verdict.SHIFTED_OR_RAZED, (280, 0))
        assert judged(estate, houses(120, seed=1).translate(280, 0), rubble)[0] is Verdict.UNKNOWN
    assert judged(estate, whole)[0] is Verdict.UNKNOWN  # roofs with no gaps
    assert judged(hamlet[:9].translate(20, 0), hamlet)[0] is Verdict.UNKNOWN

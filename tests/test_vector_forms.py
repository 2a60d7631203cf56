"""Each form of the roads and districts gives the clean files' blocks."""

import shutil
import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import BUILDINGS, DISTRICTS, ORTHO, ROADS, layer, refusal

from geodamage.workflows import Request
from geodamage.workflows.study_area import read_study_area

roads, districts = gpd.read_file(ROADS), gpd.read_file(DISTRICTS)


def blocks_of(**layers):
    return read_study_area(
        Request([ORTHO], **{"roads": ROADS, "admin": DISTRICTS} | layers)
    ).layout.blocks.set_index("block_id")


def assert_same(blocks, clean):
    assert blocks.index.tolist() == clean.index.tolist()
    assert blocks.area.to_numpy() == pytest.approx(clean.area, rel=2e-3)


def with_rows(frame, shapes, **columns):
    return pd.concat(
        [frame, gpd.GeoDataFrame(columns, geometry=list(shapes), crs=frame.crs)], ignore_index=True
    )


DIAGONAL = shapely.LineString(np.reshape(districts.total_bounds, (2, 2)))


@pytest.mark.parametrize("suffix", ["shp", "shp.zip", "gpkg", "kml", "fgb", "parquet"])
@pytest.mark.parametrize("crs", [4326, 3857])
def test_file_formats(tmp_path, clean, suffix, crs):
    paths = {name: tmp_path / f"{name} ğ 路.{suffix}" for name in ("roads", "admin")}
    for path, frame in zip(paths.values(), (roads, districts), strict=True):
        frame.to_crs(crs).to_parquet(path) if suffix == "parquet" else frame.to_crs(crs).to_file(
            path
        )
    blocks = blocks_of(**paths)
    assert_same(blocks, clean)
    assert (
        blocks.unit.tolist() == clean.unit.tolist()
        and blocks.streets.tolist() == clean.streets.tolist()
    )


def test_an_upper_case_turkish_shapefile_loose_and_zipped(tmp_path, clean):
    districts.assign(name=["Onikişubat", "Dulkadiroğlu"]).to_file(
        tmp_path / "ilce.shp", encoding="cp1254"
    )
    (folder := tmp_path / "pack/VERI").mkdir(parents=True)
    for part in tmp_path.glob("ilce.*"):
        part.rename(folder / part.name.upper())
    for path in (folder / "ILCE.SHP", shutil.make_archive(tmp_path / "ilce", "zip", folder.parent)):
        blocks = blocks_of(admin=path)
        assert_same(blocks, clean)
        assert set(blocks.unit) == {"Onikişubat", "Dulkadiroğlu"}


def test_a_missing_prj_is_settled_by_assume_crs(tmp_path, clean):
    roads.to_file(tmp_path / "roads.shp")
    (tmp_path / "roads.prj").unlink()
    assert_same(blocks_of(roads=tmp_path / "roads.shp", assume_crs="EPSG:4326"), clean)


def test_layers_are_chosen_by_kind_and_name_or_else_by_the_user(tmp_path, clean):
    path = tmp_path / "all.gpkg"
    for name, frame in {
        "rivers": with_rows(roads[:0], [DIAGONAL]),
        "yollar": roads,
        "ilçeler": districts,
    }.items():
        frame.to_file(path, layer=name)
    assert "--roads all.gpkg::LAYER, from rivers, yollar" in refusal(
        "map", ORTHO, "--roads", path, "--dry-run"
    )
    assert_same(blocks_of(roads=f"{path}::yollar", admin=path), clean)
    roads.to_file(path, layer="main_roads")
    assert_same(blocks_of(roads=path), clean)


def test_a_whole_copernicus_zip(tmp_path, clean):
    layers = {
        "transportationL": with_rows(
            roads.assign(info="21122-Local Road"), [DIAGONAL], info=["2121-Long-distance railways"]
        ),
        "hydrographyL": with_rows(roads[:0], [DIAGONAL]),
        "areaOfInterestA": districts,
        "imageFootprintA": districts[:1],
    }
    for name, frame in layers.items():
        frame.to_file(tmp_path / f"EMSR1_GRA_{name}_v1.shp")
        frame.to_file(tmp_path / f"EMSR1_GRA_{name}_v1.json", driver="GeoJSON")
    with zipfile.ZipFile(tmp_path / "product.zip", "w") as archive:
        for part in tmp_path.glob("EMSR1*"):
            archive.write(part, part.name)
    assert_same(blocks_of(roads=tmp_path / "product.zip", admin=tmp_path / "product.zip"), clean)


def test_zips_with_metadata_twin_names_or_a_geodatabase(tmp_path, clean):
    def zipped():
        return shutil.make_archive(tmp_path / "pack", "zip", pack)

    (pack := tmp_path / "pack").mkdir()
    (pack / "metadata.json").write_text('{"licence": "ODbL"}')
    roads.to_file(pack / "data.gdb", layer="roads", driver="OpenFileGDB")
    assert_same(blocks_of(roads=zipped()), clean)
    (pack / "old").mkdir()
    roads[:3].to_file(pack / "old/roads.shp")
    assert "old/roads.shp/roads" in refusal("map", ORTHO, "--roads", zipped(), "--dry-run")
    assert len(blocks_of(roads=f"{zipped()}::old/roads.shp/roads")) < len(clean)


UNTIDY = {
    "not tunnels, in other words": roads.assign(
        tunnel=np.resize(["N", "Hayır", "n/a"], len(roads))
    ),
    "3D": roads.set_geometry(roads.force_3d(40)),
    "one multi-part": with_rows(roads[:0], [shapely.MultiLineString(list(roads.geometry))]),
    "duplicated both ways": pd.concat([roads, roads.set_geometry(roads.reverse())]),
    "empty, missing and mixed": with_rows(
        roads,
        [
            None,
            shapely.LineString(),
            DIAGONAL.centroid,
            shapely.LineString([DIAGONAL.centroid] * 2),
        ],
    ),
    "in collections": roads.set_geometry(
        [shapely.GeometryCollection([s, s.centroid]) for s in roads.geometry], crs=4326
    ),
    "footpaths and tunnels": with_rows(
        roads, [DIAGONAL] * 2, highway=["footway", "primary"], tunnel=[None, "yes"]
    ),
    "a whole country": with_rows(
        roads, [shapely.LineString([(x, 38), (x, 39)]) for x in np.linspace(20, 26, 500)]
    ),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_roads(tmp_path, clean, form):
    UNTIDY[form].to_file(tmp_path / "roads.gpkg")
    assert_same(blocks_of(roads=tmp_path / "roads.gpkg"), clean)


def test_roads_as_polygons(clean):
    metric = roads.to_crs(32634)
    blocks = blocks_of(roads=metric.set_geometry(metric.buffer(4)))
    assert len(blocks) == len(clean)
    overlap = gpd.overlay(
        blocks[["geometry"]], clean[["geometry"]], keep_geom_type=True
    ).area.nlargest(len(clean))
    assert overlap.sum() > 0.98 * clean.area.sum()


def test_roads_over_part_of_the_image_leave_no_ground_out():
    blocks = blocks_of(roads=roads.clip(districts[:1].total_bounds), admin=None)
    assert blocks.area.sum() == pytest.approx(672 * 448, rel=1e-6)
    assert blocks.area.max() < 2 * 112**2


def test_nested_invalid_and_repeated_units_with_columns_like_ours(map_town, clean, tmp_path):
    town = districts.union_all().convex_hull
    bow_tie = shapely.Polygon([(30, 30), (31, 31), (31, 30), (30, 31)])
    units = with_rows(
        districts, [town, bow_tie, districts.geometry[0]], name=["Town", "Far", "Again"]
    )
    units.assign(fid=5, Severe="mine", code=["01", "02", "00", "09", "01"]).to_parquet(
        tmp_path / "units.parquet"
    )
    folder = map_town(ORTHO, "--roads", ROADS, "--admin", tmp_path / "units.parquet")
    assert layer(folder).unit.to_dict() == clean.unit.to_dict()
    totals = layer(folder, "admin").set_index("unit")
    assert totals.blocks.to_dict() == {"Old Town": 24, "Hillside": 24, "Town": 48}
    assert totals.code.tolist() == ["01", "02", "00"] and set(totals.input_Severe) == {"mine"}


def test_names_encoded_twice_are_mended():
    blocks = blocks_of(roads=roads.assign(name="Atatürk Bulvarı".encode().decode("latin-1")))
    assert set(blocks.streets) == {"Atatürk Bulvarı"}


def test_geojson_in_metres_without_a_crs_is_settled_by_assume_crs(tmp_path, clean):
    (path := tmp_path / "roads.geojson").write_text(
        roads.to_crs(32634).set_crs(None, allow_override=True).to_json()
    )
    assert "--assume-crs" in refusal("map", ORTHO, "--roads", path, "--dry-run")
    assert_same(blocks_of(roads=path, assume_crs="EPSG:32634"), clean)


def test_a_shapefile_whose_last_record_was_deleted(tmp_path, clean):
    with_rows(roads, [DIAGONAL]).to_file(tmp_path / "roads.shp")
    table = bytearray((tmp_path / "roads.dbf").read_bytes())
    header, record = np.frombuffer(table, "<u2", 2, offset=8).tolist()
    table[header + record * len(roads)] = ord("*")
    (tmp_path / "roads.dbf").write_bytes(table)
    assert_same(blocks_of(roads=tmp_path / "roads.shp"), clean)


@pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
def test_geoparquet_in_many_batches(tmp_path, clean, monkeypatch, encoding):
    monkeypatch.setattr("geodamage.vectors.formats.BATCH_ROWS", 50)
    monkeypatch.setattr("geodamage.vectors.formats.PART_BYTES", 6000)
    UNTIDY["a whole country"].sample(frac=1, random_state=0).to_parquet(
        tmp_path / "roads.parquet", geometry_encoding=encoding, write_covering_bbox=True
    )
    assert_same(blocks_of(roads=tmp_path / "roads.parquet"), clean)


def test_of_openstreetmaps_areas_only_buildings_are_footprints():
    areas = gpd.read_file(BUILDINGS).assign(building="yes", natural=None)
    areas = with_rows(areas, districts.geometry, landuse=["residential", "grass"])
    assert (
        len(read_study_area(Request([ORTHO], footprints=areas)).layout.footprints) == len(areas) - 2
    )

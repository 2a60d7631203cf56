"""Layers as their publishers ship them give the clean files' streets, buildings and grades."""

import gzip
import json
import os
import shutil
import sqlite3
import zipfile
from contextlib import closing

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely
from helpers import BUILDINGS, DISTRICTS, ORTHO, ROADS, layer, run
from hypothesis import given
from hypothesis import strategies as st

from geodamage.errors import InputError
from geodamage.vectors.areas import read_districts, read_footprints
from geodamage.vectors.references import read_grades
from geodamage.vectors.region import Region
from geodamage.vectors.roads import centre_lines, read_roads, road_names
from geodamage.vectors.tags import unit_names, values_in
from geodamage.vectors.vocabulary import Vocabulary

roads, districts, buildings = map(gpd.read_file, (ROADS, DISTRICTS, BUILDINGS))
REGION = Region("EPSG:32634", districts.to_crs(32634).union_all().buffer(100))
DIAGONAL = shapely.LineString(np.reshape(districts.total_bounds, (2, 2)))
fallen = buildings.damage == "destroyed"
GRADES = np.where(fallen, "destroyed", "intact").tolist()
words = pd.Series(np.where(fallen, "Destroyed", "No Visible Damage"))
spots = buildings.representative_point()


def with_rows(frame, shapes, **columns):
    added = gpd.GeoDataFrame(columns, geometry=list(shapes), crs=frame.crs)
    return pd.concat([frame, added], ignore_index=True)


def saved(frame, path, **options):
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_file(path, **options)
    return path


def street_m(source):
    return shapely.length(centre_lines(read_roads(source, REGION))).sum()


def grades_in(path, option="--reference"):
    return read_grades(path, option, REGION, gpd.GeoDataFrame(), Vocabulary()).meaning.tolist()


def osm_file(path):
    """Write the town as OpenStreetMap holds it after an earthquake, with a park and a stream."""
    ruins = np.resize(
        ["destroyed:building=yes", "building=collapsed", "destroyed:building=house"], len(buildings)
    )
    ways = [
        *zip(buildings.exterior, np.where(fallen, ruins, "building=yes"), strict=True),
        *((road, "highway=residential") for road in roads.geometry),
        (districts.exterior[0], "leisure=park"),
        (DIAGONAL, "waterway=stream"),
    ]
    ids = {xy: 1 for way, _ in ways for xy in way.coords}
    ids = {xy: number for number, xy in enumerate(ids, 1)}
    lines = [f'<node id="{n}" lon="{x}" lat="{y}"/>' for (x, y), n in ids.items()]
    for number, (way, tag) in enumerate(ways, 1):
        nodes = "".join(f'<nd ref="{ids[xy]}"/>' for xy in way.coords)
        lines.append(
            '<way id="{}">{}<tag k="{}" v="{}"/></way>'.format(number, nodes, *tag.split("="))
        )
    path.write_text("\n".join(['<osm version="0.6">', *lines, "</osm>"]))
    return path


@pytest.mark.parametrize("suffix", ["parquet", "geojson", "gpkg"])
def test_overtures_segments(tmp_path, caplog, suffix):
    def flags(*between):
        return [{"values": ["is_tunnel"], "between": list(between) or None}]

    segments = with_rows(
        roads[["geometry"]].assign(subtype="road", names=[{"primary": n} for n in roads.name]),
        [DIAGONAL] * 4,
        subtype=["rail", "water", "road", "road"],
        road_flags=[None, None, flags(), flags(0.25, 0.5)],
    ).assign(**{"class": "unknown"})
    if suffix == "geojson":
        (path := tmp_path / "a.geojson").write_text(segments.to_json())
    else:
        path = saved(segments, tmp_path / f"a.{suffix}")
    open_air_m = 0.75 * gpd.GeoSeries([DIAGONAL], crs=4326).to_crs(REGION.crs).length.item()
    assert street_m(path) == pytest.approx(street_m(ROADS) + open_air_m)
    assert road_names(read_roads(path, REGION)).dropna().tolist() == roads.name.tolist()
    assert "2 of 20 features left out, for not being roads" in caplog.text
    assert "2 of 20 roads cut no block" in caplog.text


@pytest.mark.parametrize("written", [list, str, json.dumps, ";".join])
def test_osmnxs_lists(written):
    edges = with_rows(roads, [DIAGONAL]).assign(
        highway=[*[written(["residential", "footway"])] * 16, written(["steps", "footway"])],
        name=[written(["Şeyh's Yolu ", "Oven Lane"])] * 17,
        tunnel=[written(["yes", "no"])] * 17,
    )
    assert street_m(edges) == pytest.approx(street_m(ROADS))
    assert set(road_names(read_roads(edges, REGION))) == {"Şeyh's Yolu / Oven Lane"}


@given(st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1), min_size=1))
def test_any_list_is_split_into_its_values(values):
    assert values_in(str(values)) == values_in(json.dumps(values, ensure_ascii=False)) == values


def test_hots_exports_mix_kinds_of_feature(caplog):
    lines = with_rows(
        roads.assign(highway="residential", railway=["tram", *[None] * 15]),
        [DIAGONAL, DIAGONAL, districts.geometry[0]],
        waterway=["river", None, None],
        railway=[None, "rail", None],
        landuse=[None, None, "residential"],
    )
    assert len(read_roads(lines, REGION)) == len(roads) and "3 of 19 features" in caplog.text
    tagged = {"building": np.where(fallen, "", "yes"), "destroyed_": np.where(fallen, "yes", "")}
    areas = with_rows(buildings.assign(**tagged), districts.geometry, landuse=["farm", "grass"])
    assert len(read_footprints(areas, REGION)) == len(buildings)


def test_other_mixtures_of_kinds():
    river = with_rows(roads.assign(highway="['track', 'path']"), [DIAGONAL], waterway=["river"])
    untagged = with_rows(roads.assign(osm_id=1, highway="trunk"), [DIAGONAL], osm_id=[2])
    assert street_m(river) == street_m(untagged) == street_m(ROADS)
    houses = buildings.assign(building="yes")
    for key in ("building:part", "is_underground"):
        mixed = with_rows(houses, districts.geometry, **{key: [True, True]})
        assert len(read_footprints(mixed, REGION)) == len(buildings)
    units = pd.concat([districts.assign(boundary="administrative"), houses])
    assert read_districts(units, REGION).name.tolist() == districts.name.tolist()
    for read, wrong in (
        (read_roads, roads.assign(osm_id=1, waterway="drain")),
        (read_footprints, districts.assign(osm_id=1, code=7203, fclass="residential")),
    ):
        with pytest.raises(InputError, match=r"holds no \w+ here"):
            read(wrong, REGION)


def test_a_users_own_column_is_no_tag():
    assert len(read_roads(roads.assign(highway="no", route="D400"), REGION)) == len(roads)
    numbered = buildings.assign(building=range(len(buildings)), landuse="housing")
    assert len(read_footprints(numbered, REGION)) == len(buildings)


def test_openstreetmap_keeps_its_collapsed_buildings(tmp_path):
    town, converted = osm_file(tmp_path / "town.osm"), tmp_path / "town.gpkg"
    for name in ("lines", "multipolygons"):
        gpd.read_file(town, layer=name).to_file(converted, layer=name)
    for path in (town, converted):
        assert street_m(path) == pytest.approx(street_m(ROADS), rel=1e-4)
        assert len(read_footprints(path, REGION)) == len(buildings)
        assert sorted(grades_in(path)) == sorted(GRADES)
    assert grades_in(town, "--labels") == ["destroyed"] * fallen.sum()


def test_ruins_are_footprints_but_graded_only_if_they_are_the_earthquakes(tmp_path, caplog):
    text = osm_file(path := tmp_path / "town.osm").read_text()
    text = text.replace('"destroyed:building" v="yes"', '"demolished:building" v="yes"')
    dated = '"ruins:building" v="yes"/><tag k="damage:event" v="quake"'
    text = text.replace('"destroyed:building" v="house"', dated)
    path.write_text(text.replace(' id="', ' id="-').replace('ref="', 'ref="-'))  # as JOSM saves it
    old = text.count("demolished")
    assert len(read_footprints(path, REGION)) == len(buildings)
    assert grades_in(path).count("destroyed") == fallen.sum() - old
    assert f"{old} ruined or demolished buildings have no grade" in caplog.text
    told = Vocabulary(words={"ruins": "destroyed"})
    assert sorted(read_grades(path, "--reference", REGION, None, told).meaning) == sorted(GRADES)

    both = {"damage": words.mask(fallen), "destroyed:building": np.where(fallen, "yes", None)}
    assert grades_in(buildings.assign(**both)) == GRADES
    first, *rest, last = text.splitlines()
    path.write_text("\n".join([first, *rest[::-1], last]))
    with pytest.raises(InputError, match="nodes do not all come before its ways"):
        read_footprints(path, REGION)


def test_footprints_as_downloaded(tmp_path):
    google = pd.DataFrame(
        {"latitude": spots.y, "longitude": spots.x, "area": 99, "confidence": 0.8}
    )
    google = google.assign(geometry=buildings.geometry.to_wkt(rounding_precision=-1), code="007")
    google.to_csv(tmp_path / "google.csv", index=False)
    google.to_csv(tmp_path / "headless.csv.gz", index=False, header=False)
    google.to_parquet(tmp_path / "wkt.parquet")
    google.assign(geometry=buildings.geometry.to_wkb()).to_parquet(tmp_path / "wkb.parquet")
    (parts := tmp_path / "type=building").mkdir()
    for start in (0, 250):
        buildings[start : start + 250].to_parquet(parts / f"part-{start:05}.zstd.parquet")
    engine = pd.DataFrame({"system:index": 1, ".geo": shapely.to_geojson(buildings.geometry)})
    engine.to_csv(tmp_path / "earth_engine.csv", index=False)
    lines = "\n".join(map(json.dumps, buildings.iterfeatures(drop_id=True))).encode()
    (tmp_path / "microsoft.csv").write_bytes(lines)
    for name in ("microsoft.csv.gz", "microsoft.geojsonl.gz"):
        (tmp_path / name).write_bytes(gzip.compress(lines))
    with zipfile.ZipFile(tmp_path / "microsoft.zip", "w") as archive:
        archive.writestr("Country.geojsonl", lines)
    with zipfile.ZipFile(tmp_path / "google.zip", "w") as archive:
        archive.write(tmp_path / "google.csv", "google.csv")
    for path in tmp_path.iterdir():
        found = read_footprints(path, REGION).to_crs(4326)
        assert found.geom_equals_exact(buildings, 1e-8).all(), path.name


def test_a_large_file_is_read_only_near_the_image(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("geodamage.vectors.formats.SMALL_FILE_BYTES", 0)
    monkeypatch.setattr("geodamage.vectors.region.VERTICES", 3000)
    country = with_rows(buildings, [*buildings.translate(1, 0), None, shapely.Polygon()])
    country.to_wkt().to_csv(tmp_path / "a.csv.gz")
    for path in (tmp_path / "a.csv.gz", saved(country, tmp_path / "a.gpkg")):
        assert len(read_footprints(path, REGION)) == len(buildings)
        assert f"{path.name}: 2 of 866 features left out, for a missing geometry" in caplog.text


def test_broken_geometries_are_counted(tmp_path, caplog):
    flat = shapely.Polygon([spots[0], spots[0], spots[0]])
    spoilt = with_rows(buildings, [None, shapely.Polygon(), flat, spots[0]])
    table = spoilt.to_wkb()
    table.loc[len(buildings), "geometry"] = b"\x01\x03 not a polygon"
    table.to_parquet(tmp_path / "plain.parquet")
    files = [saved(spoilt, tmp_path / f"a.{suffix}") for suffix in ("gpkg", "geojson", "parquet")]
    for path in [*files, tmp_path / "plain.parquet"]:
        assert len(read_footprints(path, REGION)) == len(buildings)
        assert f"{path.name}: 3 of 436 features left out, for a broken or missing" in caplog.text
        assert f"{path.name}: 1 of 436 features left out, for not being polygons" in caplog.text


def test_surveys_from_apps(tmp_path, caplog):
    geopoint = [f"{spot.y} {spot.x} 12.5 4.0" for spot in spots]
    kobo = {"_start-geopoint_latitude": 35.24, "_start-geopoint_longitude": 21.0}
    kobo |= {"home": geopoint, "_home_latitude": spots.y, "_home_longitude": spots.x}
    forms = {
        "kobo": kobo,
        "central": {"site-gps-Latitude": spots.y, "site-gps-Longitude": spots.x},
        "survey123": {"x": spots.x, "y": spots.y},
        "odk": {"group/location": geopoint},
        "qgis": {"WKT": buildings.geometry.to_wkt(rounding_precision=-1)},
    }
    for name, columns in forms.items():
        table = pd.DataFrame(columns | {"What, if any, is the damage?": words})
        table.loc[len(table), table.columns[-1]] = "Destroyed"  # the GPS found no position
        table.to_csv(tmp_path / f"{name}.csv", sep=";", index=False, quoting=1)
        if name == "kobo":
            pyogrio.write_dataframe(table, tmp_path / "kobo.xlsx")
    for path in tmp_path.iterdir():
        assert grades_in(path) == GRADES, path.name
        assert f"{path.name}: 1 of 433 rows left out, for lack of a position: 434." in caplog.text


def test_no_position_is_passed_over_but_a_mistyped_one_is_named(tmp_path, caplog):
    rows = f"lon,lat,damage\n{spots.x[0]},{spots.y[0]},destroyed\n0,0,intact\nn/a,n/a,intact\n"
    (path := tmp_path / "a.csv").write_text(rows)
    assert grades_in(path) == ["destroyed"]
    assert "for lack of a position: 4." in caplog.text and "for lying at 0, 0" in caplog.text
    path.write_text(rows + "21.0.1,35.24,destroyed\n")
    with pytest.raises(InputError, match=r"row 5: '21\.0\.1' is not a coordinate"):
        grades_in(path)


def test_arcgis_kmz_holds_its_table_in_the_description(tmp_path):
    placemarks = [
        f"<Placemark><description><![CDATA[<table><tr><td>{word}</td></tr><tr><td><table>\n"
        f'<tr class="odd">\n<td>Note</td>\n<td>&lt;Null&gt;</td>\n</tr><tr><td><b>Hasar</b></td>'
        f"<td>{word}</td></tr></table></td></tr></table>]]></description>"
        f"<Point><coordinates>{spot.x},{spot.y},0</coordinates></Point></Placemark>"
        for spot, word in zip(spots, words, strict=True)
    ]
    with zipfile.ZipFile(tmp_path / "a.kmz", "w") as archive:
        archive.writestr("doc.kml", f"<kml><Document>{''.join(placemarks)}</Document></kml>")
    assert grades_in(tmp_path / "a.kmz") == GRADES
    lines = gpd.GeoDataFrame({"description": "No: 3<br>Hasar: " + words}, geometry=spots)
    assert grades_in(saved(lines, tmp_path / "a.kml", driver="KML")) == GRADES


def test_codes_are_read_by_the_files_own_list(tmp_path):
    coded = gpd.GeoDataFrame({"Main_Dmg": np.where(fallen, 6, 1).astype("int32")}, geometry=spots)
    with closing(sqlite3.connect(path := saved(coded, tmp_path / "sites.gpkg"))) as database:
        database.executescript("""
            CREATE TABLE gpkg_data_columns (table_name, column_name, name, title, description,
                mime_type, constraint_name);
            CREATE TABLE gpkg_data_column_constraints (constraint_name, constraint_type, value, min,
                min_is_inclusive, max, max_is_inclusive, description);
            INSERT INTO gpkg_data_columns (table_name, column_name, constraint_name)
                VALUES ('sites', 'Main_Dmg', 'classes');
            INSERT INTO gpkg_data_column_constraints (constraint_name, constraint_type, value,
                description) VALUES ('classes', 'enum', '6', 'Destroyed'),
                ('classes', 'enum', '1', 'No Visible Damage');
        """)
    assert grades_in(path) == GRADES


@pytest.mark.filterwarnings("ignore:Column names longer", "ignore:Normalized/laundered")
@pytest.mark.parametrize("suffix", ["gpkg", "shp"])
def test_each_of_unosats_sites_has_its_latest_grade(tmp_path, suffix):
    third = spots.index % 3
    dates = {
        "Main_Damage_Site_Class": words.where(third == 0, "Possible Damage"),
        "Main_Damage_Site_Class_2": words.where(third == 1, "Moderate Damage").mask(third == 0),
        "Main_Damage_Site_Class_3": words.where(third == 2, " "),
        "Main_Damage_Site_Class_4": "Not Analysed",  # under cloud
    }
    sites = gpd.GeoDataFrame(dates, geometry=spots)
    assert grades_in(saved(sites, tmp_path / f"sites.{suffix}")) == GRADES


@pytest.mark.parametrize(
    "columns",
    [
        "admin0Name admin1Name admin2Pcode admin2Name*",
        "ADM0_EN ADM1_EN ADM2_AR ADM2_EN* ADM2_PCODE",
        "adm0_name adm1_name adm3_ref_name adm3_name*",
        "COUNTRY NAME_0 NAME_1 NAME_2*",
        "COUNTRY_NAME PROVINCE_NAME DISTRICT_NAME*",
        "name shapeName*",
        "ulke ilçe*",
        "il_adi ilce_adi*",
        "ADMIN0 ADMIN1 ADMIN2*",
        "admin0name admin1name admin2na_1*",
    ],
)
def test_districts_are_named_by_their_own_level(columns):
    names = districts.name.tolist()
    table = {column.rstrip("*"): names if "*" in column else "Land" for column in columns.split()}
    units = gpd.GeoDataFrame(table, geometry=districts.geometry)
    assert unit_names(units).tolist() == names
    if "2" in columns:
        assert unit_names(units[:1]).tolist() == names[:1]


def test_a_shapefile_that_states_no_encoding(tmp_path, caplog):
    names = ["旧市街", "山手町"]
    for encoding in ("UTF-8", "CP932"):
        path = saved(districts.assign(name=names), tmp_path / "a.shp", encoding=encoding)
        assert read_districts(path, REGION).name.tolist() == names
        path.with_suffix(".cpg").unlink()
        is_right = read_districts(path, REGION).name.tolist() == names
        assert is_right == (encoding == "UTF-8") != ("encoding is not stated" in caplog.text)


def test_attributes_keep_their_types_names_are_mended_and_notes_are_printed(scheduler, tmp_path):
    twice = "Atatürk".encode().decode("latin-1")
    own = {"name": twice, "people": pd.array([7, None]), "coastal": pd.array([None, True])}
    admin = saved(districts.assign(**own), tmp_path / "admin.gpkg")
    lines = saved(with_rows(roads.assign(name=twice), [None]), tmp_path / "roads.gpkg")
    layers = "--roads", lines, "--admin", admin
    said = run("map", ORTHO, *layers, "--scheduler", scheduler, "-o", tmp_path / "out")
    assert "roads.gpkg: 1 of 17 features left out" in said
    blocks, units = layer(tmp_path / "out"), layer(tmp_path / "out", "admin")
    assert set(blocks.streets) == {"Atatürk"} and set(blocks.unit) == {"Atatürk", "Atatürk (2)"}
    assert set(layer(tmp_path / "out", "roads").name) == set(units.name) == {"Atatürk"}
    info = pyogrio.read_info(tmp_path / "out/damage.gpkg", layer="admin")
    types = dict(zip(info["fields"], info["dtypes"], strict=True))
    assert (types["input_people"], types["coastal"]) == ("int64", "bool")


def test_a_refusal_names_the_real_cause(tmp_path):
    def refusal(path):
        with pytest.raises(InputError) as refused:
            read_footprints(path, REGION)
        return str(refused.value)

    def written(name, content):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    saved(buildings, tmp_path / "lone.shp").with_suffix(".shx").unlink()
    with zipfile.ZipFile(tmp_path / "maps.zip", "w") as archive:
        archive.writestr("read me.md", "Maps to follow.")
    swapped = buildings.set_geometry(buildings.affine_transform([0, 1, 1, 0, 0, 0]))
    metres = buildings.to_crs(32634).set_crs(4326, allow_override=True)
    whole = {
        "a web page": written("login.geojson", b"\n<!DOCTYPE html><html>Sign in</html>"),
        "Git LFS pointer": written("a.gpkg", b"version https://git-lfs.github.com/spec/v1\n"),
        "it is a picture": shutil.copy(ORTHO, tmp_path),
        "RAR or 7z": written("a.rar", b"Rar!\x1a\x07\x00"),
        "only describes a layer": tmp_path / "lone.prj",
        ".shx file is missing": tmp_path / "lone.shp",
        "nothing in it is in a format": tmp_path / "maps.zip",
        "holds no polygons": written("a.csv", b"id,height\n1,3\n"),
        "none of its features has a geometry": written("b.csv", b"id,WKT\n1,POLYGON\n"),
        "holds no features": saved(buildings[:0], tmp_path / "empty.gpkg"),
        "the layer that it names": written(
            "a.vrt",
            b'<OGRVRTDataSource><OGRVRTLayer name="a"><SrcDataSource>gone.shp</SrcDataSource>'
            b"</OGRVRTLayer></OGRVRTDataSource>",
        ),
        "already unpacked": written("b.csv.gz", b"id,WKT\n"),
        "x and y swapped": saved(swapped, tmp_path / "swapped.gpkg"),
        "are not degrees": saved(metres, tmp_path / "metres.gpkg"),
    }
    if hasattr(os, "mkfifo"):
        os.mkfifo(whole.setdefault("a pipe", tmp_path / "pipe.geojson"))
    for cause, path in whole.items():
        assert cause in (line := refusal(path)) and "cut short" not in line, line
    buildings.to_wkt().to_csv(tmp_path / "a.csv.gz")
    files = [saved(buildings, tmp_path / name) for name in ("a.parquet", "a.shp", "a.shp.zip")]
    for path in [*files, tmp_path / "a.csv.gz"]:
        assert "it is cut short" in refusal(written(path.name, path.read_bytes()[:-999]))


def test_layers_that_would_take_hours_are_refused_or_cut_down():
    west, south = REGION.area.bounds[:2]
    scribble = np.random.default_rng(0).uniform(0, 300, (500, 2)) + np.array([west, south])
    with pytest.raises(InputError, match="too many for admin"):
        read_districts(
            gpd.GeoDataFrame(geometry=[shapely.Polygon(scribble)], crs=REGION.crs), REGION
        )
    highway = shapely.box(west - 4e5, south + 200, west + 4e5, south + 208)
    surface = gpd.GeoDataFrame(geometry=[highway], crs=REGION.crs)
    assert 2000 < street_m(surface) < 4000
    assert street_m(pd.concat([roads] * 3)) == pytest.approx(street_m(ROADS))
    copies = pd.concat([buildings.translate(shift, shift) for shift in np.arange(5) * 1e-5])
    found = read_footprints(gpd.GeoDataFrame(geometry=copies), REGION)
    assert len(found) == pytest.approx(len(buildings), rel=0.01)  # the outer copies are 6 m apart

"""`evaluate` with references in every form and wording."""

import json

import geopandas as gpd
import pandas as pd
import pytest
from helpers import BUILDINGS, ORTHO, REFERENCE, layer, refusal, run, verify

from geodamage.errors import InputError
from geodamage.vectors.references import read_grades
from geodamage.vectors.region import Region
from geodamage.vectors.vocabulary import Vocabulary

reference, buildings = gpd.read_file(REFERENCE), gpd.read_file(BUILDINGS).to_crs(32634)
buildings = buildings[buildings.within(reference.to_crs(32634).union_all())]
points = buildings.set_geometry(buildings.centroid)


@pytest.fixture
def evaluated(folder, tmp_path):
    def evaluate(given, *options):
        if isinstance(given, gpd.GeoDataFrame):
            given.to_parquet(given := tmp_path / "reference.parquet")
        run("evaluate", folder, "--reference", given, *options)
        return json.loads((folder / "accuracy.json").read_text())

    return evaluate


@pytest.fixture(scope="module")
def expected(sample):
    return json.loads((sample / "accuracy.json").read_text())["confusion"]


@pytest.mark.parametrize(
    ("shapes", "column", "destroyed", "intact"),
    [
        (buildings, "damage", "destroyed", "no-damage"),
        (points, "subtype", "major-damage", "minor-damage"),
        (points, "damage_gra", "DESTROYED", "no visible damage "),
        (buildings, "grading", "Highly Damaged", "Negligible to slight damage"),
        (points, "Main_Damag", "Modurate damaged", "No Visible Damage"),
        (buildings, "destroyed:building", "yes", "no"),
    ],
)
@pytest.mark.slow(but=["shapes0", "shapes5"])
def test_graded_buildings_are_counted_into_blocks(
    evaluated, expected, shapes, column, destroyed, intact
):
    words = shapes.damage.map({"destroyed": destroyed, "no-damage": intact})
    assert evaluated(shapes[["geometry"]].assign(**{column: words}))["confusion"] == expected


def test_own_words_are_named_until_they_are_mapped(evaluated, expected, folder, tmp_path):
    words = reference.damage.map({"slight": "az", "moderate": "orta", "severe": "AĞIR"})
    reference[["geometry"]].assign(hasar=words).to_file(path := tmp_path / "own.gpkg")
    assert "--label-column one of: hasar" in refusal("evaluate", folder, "--reference", path)
    options = ["--label-column", "hasar", "--word", "az=slight", "--word", "orta=moderate"]
    assert "unknown label 'AĞIR'" in refusal("evaluate", folder, "--reference", path, *options)
    assert evaluated(path, *options, "--word", "ağır=severe")["confusion"] == expected


@pytest.mark.parametrize(
    "header", ["damage,damage_2", "damage,damage", "label,New label", "damage_gra,grading"]
)
def test_a_second_column_of_grades_is_never_passed_over(tmp_path, header):
    region = Region("EPSG:32634", points.union_all().envelope)
    spot = points.to_crs(4326).geometry.iloc[0]

    def read(grades, column=None):
        (path := tmp_path / "visits.csv").write_text(
            f"lon,lat,{header}\n{spot.x},{spot.y},intact,\n{spot.x},{spot.y},{grades}\n"
        )
        return read_grades(path, "--labels", region, reference, Vocabulary(column)).meaning.tolist()

    for differing in ("intact,destroyed", ",destroyed"):
        with pytest.raises(InputError, match="grade 1 of its features differently"):
            read(differing)
    for same in ("destroyed,Collapsed", "destroyed,", "destroyed,Not Analysed", "destroyed,3 May"):
        assert read(same) == ["intact", "destroyed"]
    assert read("intact,destroyed", header.split(",")[0]) == ["intact", "intact"]


@pytest.mark.parametrize("words", [("<50%", "50%", ">50%"), ("-", "0", "+"), ("-1", "1.1", "11")])
def test_own_words_that_differ_only_in_signs(evaluated, expected, words):
    own = dict(zip(("slight", "moderate", "severe"), words, strict=True))
    options = [f"--word={word}={meaning}" for meaning, word in own.items()]
    assert evaluated(reference.replace({"damage": own}), *options)["confusion"] == expected


@pytest.mark.parametrize("ending", ["ly damaged", " damage"])
@pytest.mark.slow(but=["ly damaged"])
def test_the_papers_words_grade_blocks(evaluated, expected, ending):
    said = reference.assign(damage=reference.damage.str.title() + ending)
    assert evaluated(said.set_geometry(said.representative_point()))["confusion"] == expected
    assert evaluated(said.replace(f"Slight{ending}", "Undamaged"))["confusion"] == expected


@pytest.mark.parametrize("shapes", [points, buildings])
@pytest.mark.slow(but=["shapes0"])
def test_one_slightly_damaged_house_grades_no_block(evaluated, expected, folder, tmp_path, shapes):
    words = shapes.damage.map({"destroyed": "Collapsed", "no-damage": "Slightly damaged"})
    shapes.assign(damage=words).to_parquet(path := tmp_path / "survey.parquet")
    assert "'Slightly damaged' grades a block" in refusal("evaluate", folder, "--reference", path)
    as_classes = "--word", "Collapsed=severe"
    assert "several classes" in refusal("evaluate", folder, "--reference", path, *as_classes)
    assert "would grade a whole block" in run("report", folder, "--labels", path, *as_classes)
    assert layer(folder).verified.isna().all() and len(layer(folder, "reports")) == len(shapes)
    assert evaluated(path, "--word", "Slightly damaged=intact")["confusion"] == expected


def test_the_crs_of_one_reference_is_not_remembered_for_the_map(
    evaluated, expected, folder, tmp_path
):
    reference.to_crs(3857).to_file(bare := tmp_path / "bare.shp")
    bare.with_suffix(".prj").unlink()
    assert evaluated(bare, "--assume-crs", "EPSG:3857")["confusion"] == expected
    said = run("map", ORTHO, "-o", folder, "--dry-run")
    assert "bare.shp (the part that damage.gpkg holds" in said and "--assume-crs" not in said


def test_graded_blocks_may_stand_beside_graded_buildings(evaluated, expected):
    slight = reference[reference.damage == "slight"].to_crs(buildings.crs)
    rest = buildings[~buildings.intersects(slight.union_all())]
    assert evaluated(pd.concat([slight, rest], ignore_index=True))["confusion"] == expected


@pytest.mark.parametrize("word", ["Severe damage", "destroyed"])
def test_an_id_names_a_whole_block_however_small(map_town, tmp_path, word):
    buildings[["geometry"]][:3].to_file(tmp_path / "small.gpkg")
    folder = map_town(ORTHO, "--blocks", tmp_path / "small.gpkg")
    (tmp_path / "one.csv").write_text(f"block_id,damage\n{layer(folder).index[0]},{word}\n")
    run("evaluate", folder, "--reference", tmp_path / "one.csv")
    found = json.loads((folder / "accuracy.json").read_text())
    assert found["blocks"] == sum(found["confusion"]["severe"].values()) == 1


@pytest.mark.parametrize(
    ("separator", "decimal", "encoding"),
    [(",", ".", "utf-8-sig"), (";", ",", "cp1254"), ("\t", ",", "utf-16")],
)
@pytest.mark.parametrize("key", [["block_id"], ["longitude", "latitude"]])
@pytest.mark.slow(but=["key0-;", "key1-,"])
def test_csv_as_excel_saves_it(
    evaluated, expected, clean, tmp_path, key, separator, decimal, encoding
):
    labelled = clean.reset_index().sjoin(
        reference.set_geometry(reference.representative_point()).to_crs(clean.crs)
    )
    table = pd.DataFrame(labelled[key]).assign(
        Damage=labelled.damage_right.str.title(), note="çöktü, değil"
    )
    text = table.to_csv(sep=separator, decimal=decimal, index=False, lineterminator="\r\n")
    (tmp_path / "labels.csv").write_bytes(
        f"Hasar tespiti\r\n\r\n{text}{separator * 2}\r\n".encode(encoding)
    )
    assert evaluated(tmp_path / "labels.csv")["confusion"] == expected


def test_a_wrong_csv_row_is_named(folder, tmp_path):
    for rows, cause in [
        ("inf,35.24,severe", "row 2: 'inf' is not"),
        ("21.003,35.241,ağır", "label 'ağır'"),
    ]:
        (tmp_path / "labels.csv").write_text(f"lon,lat,damage\n{rows}\n", "utf-8")
        assert cause in refusal("evaluate", folder, "--reference", tmp_path / "labels.csv")
    (tmp_path / "labels.csv").write_text("block_id,damage\nN1,severe\n")
    assert "row 2: 'N1' is not a block" in refusal(
        "evaluate", folder, "--reference", tmp_path / "labels.csv"
    )


def test_damaged_buildings_alone_are_scored_by_collapses(evaluated, folder, tmp_path):
    found = evaluated(points[points.damage == "destroyed"])
    assert found["scored"] == "collapses" and found["producers_accuracy"]["collapse"] == 1
    assert "one-sided" in run("refit", folder, "--labels", tmp_path / "reference.parquet")
    assert layer(folder).verified.isna().all()


def test_doubt_counts_as_undamaged_and_is_also_left_out(evaluated, clean):
    block = clean[clean.damage == "severe"].geometry.iloc[0]
    found = evaluated(
        points.assign(damage=points.damage.mask(points.within(block), "Possibly damaged"))
    )
    assert found["confusion"]["slight"]["severe"] == 1
    assert found["without_doubtful"]["blocks"] == found["blocks"] - 1


def test_blocks_without_a_class_count_as_wrong(evaluated, clean):
    found = evaluated(clean[["geometry"]].assign(damage="severe").reset_index(drop=True))
    ungraded = clean.damage.isin(["no_buildings", "not_assessed"]).sum()
    assert (found["blocks"], found["without_class"]) == (48, ungraded)
    assert found["overall_accuracy"] == pytest.approx((clean.damage == "severe").mean(), abs=1e-4)


def test_unseen_blocks_are_also_scored_apart(folder, clean, tmp_path):
    seen = clean.damage[clean.damage.isin(["slight", "moderate", "severe"])]
    unseen = clean.index[clean.damage == "not_assessed"]
    truth = pd.concat([seen, pd.Series("severe", unseen, name="damage")])
    truth.to_csv(tmp_path / "truth.csv")
    said = run("evaluate", folder, "--reference", tmp_path / "truth.csv")
    found = json.loads((folder / "accuracy.json").read_text())
    assert found["kappa"] < found["seen"]["kappa"] == 1
    assert found["coverage"] == pytest.approx(len(seen) / len(truth), abs=1e-4)
    for text in (said, *((folder / page).read_text() for page in ("map.html", "report.html"))):
        assert f"On those {len(seen)}, kappa is 1.00" in text


def test_corrections_never_raise_accuracy(evaluated, expected, folder):
    verify(folder, dict.fromkeys(layer(folder).index, "moderate"))
    assert evaluated(REFERENCE)["confusion"] == expected


@pytest.mark.parametrize("values", [["house", "No"], [True, False], [1, 0]])
def test_a_named_column_of_destroyed_buildings_is_read_as_yes_or_no(values):
    given = points[["geometry"]][:2].assign(destroyed_building=values)
    region = Region("EPSG:32634", points.union_all().envelope)
    found = read_grades(given, "--labels", region, None, Vocabulary("destroyed_building"))
    assert found.meaning.tolist() == ["destroyed", "intact"]

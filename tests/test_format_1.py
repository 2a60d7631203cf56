"""A folder that release 0.1.0 wrote opens with all that the analyst put into it.

`formats/1.zip` is that release's map of the sample town, without its features and models. Two
labels were typed and two came from a file, of which one was then cleared. After the last command
a third was typed, a site was drawn, and a layer was added. One block has a note.

`formats/1-features.zip` adds that run's chunk file and model. The model's two large files are
emptied there, with checksums to match, since refitting runs no network.
"""

import hashlib
import json
import re
import shutil
import zipfile

import pytest
from helpers import (
    BUILDINGS,
    ROOT,
    TOWN,
    about,
    edit,
    files_holding,
    layer,
    read_image,
    run,
    verified,
    verify,
    write_image,
)

DECODED = "b9578138da23"  # how the sample's JPEG was decoded when the folder was made


@pytest.fixture
def old(tmp_path):
    with zipfile.ZipFile(ROOT / "tests/formats/1.zip") as archive:
        archive.extractall(tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def labels(old):
    assert sorted(verified(old).values()) == ["moderate", "no_buildings", "severe", "slight"]
    return verified(old)


def name_the_image(folder, path):
    (opening,) = folder.glob("geodamage_work/*/images.json")
    opening.write_text(json.dumps(json.loads(opening.read_text()) | {"paths": [str(path)]}))


def assert_all_is_there(folder, labels):
    assert about(folder)["format"] == 3 and verified(folder) == labels
    assert not layer(folder).review[list(labels)].any()
    assert layer(folder).team.dropna().tolist() == ["Ş1"] and len(layer(folder, "my routes")) == 2
    assert layer(folder, "collapses").query("verified == 'confirmed'").area_m2.tolist() == [144]
    assert len(layer(folder, "labels")) == 7
    assert (about(folder)["acquired"], about(folder)["credit"]) == ("8 Feb 2023", "Drawn")


@pytest.mark.parametrize("work", ["kept", "deleted"])
@pytest.mark.slow(but=["kept"])
def test_report_keeps_the_results_labels_and_pictures(old, labels, work):
    def pictures():
        return re.findall(r"data:image/(?:jpeg|webp)[^\"]*", (old / "map.html").read_text())

    blocks, accuracy, shown = (
        layer(old),
        json.loads((old / "accuracy.json").read_text()),
        pictures(),
    )
    if work == "deleted":
        shutil.rmtree(old / "geodamage_work")
    for _ in range(2):
        run("report", old)
        assert_all_is_there(old, labels)
    assert layer(old).damage.equals(blocks.damage) and pictures() == shown
    assert json.loads((old / "accuracy.json").read_text())["confusion"] == accuracy["confusion"]
    assert layer(old).collapses[blocks.damage == "not_assessed"].isna().all()
    verify(old, dict.fromkeys([block for block in labels if labels[block] == "severe"], "slight"))
    assert "conflict" not in run("report", old) and "severe" not in verified(old).values()


@pytest.mark.parametrize("reported", [False, True])
@pytest.mark.slow(but=["False"])
def test_labels_hold_when_the_same_image_is_mapped_again(map_town, old, labels, reported):
    if hashlib.sha256(read_image()[0]).hexdigest()[:12] != DECODED:
        pytest.skip("this GDAL decodes JPEG otherwise; the next test covers that")
    shutil.rmtree(old / "geodamage_work")
    if reported:
        run("report", old)
    assert_all_is_there(map_town(*TOWN, "--footprints", BUILDINGS), labels)


@pytest.mark.parametrize(("made", "holds"), [("2100", True), ("2000", False)])
def test_with_another_decoder_an_untouched_file_is_the_same(
    map_town, old, labels, tmp_path, made, holds
):
    pixels, place = read_image()
    image = write_image(tmp_path / "ortho.tif", pixels ^ 1, **place)
    name_the_image(old, image)
    edit(old, "UPDATE about SET value = ? WHERE key = 'created'", f'"{made}-01-01T00:00:00+00:00"')
    map_town(image, *TOWN[1:])
    assert ("slight" in verified(old).values()) == holds and len(layer(old, "labels")) == 7


def test_a_token_that_it_kept_is_forgotten(old):
    name_the_image(old, "http://127.0.0.1:1/ortho.tif?token=SECRET")
    run("report", old)
    assert not files_holding(old, "SECRET")


def test_it_serves_as_a_colleagues_file(old, labels, map_town):
    theirs = (old / "damage.gpkg").read_bytes()
    ours = map_town(*TOWN, name="ours")
    for _ in range(2):
        run("report", ours, "--labels", old / "damage.gpkg")
    blocks = layer(ours)
    assert blocks.verified.fillna(blocks.unconfirmed).dropna().to_dict() == labels
    assert len(layer(ours, "labels")) == 7 and (old / "damage.gpkg").read_bytes() == theirs


def test_refit_and_explain_use_the_features_that_it_kept(old, labels, tmp_path):
    with zipfile.ZipFile(ROOT / "tests/formats/1-features.zip") as archive:
        archive.extractall(old)
    name_the_image(old, TOWN[0])

    def states():
        buildings = layer(old, "buildings")
        state = buildings.state.replace("standing", "no_collapse_seen")
        return dict(zip(buildings.centroid.to_wkt(rounding_precision=2), state, strict=True))

    blocks, first_states = layer(old), states()
    explain = ["explain", old, "--block", blocks.damaged_m2.idxmax(), "--model", "cct"]
    run(*explain, "-o", tmp_path / "before.png")

    assert "keep their class" in run("refit", old)  # four labels are too few
    assert_all_is_there(old, labels)
    results = ["damage", "damage_rate", "confidence", "building_m2", "votes_severe"]
    assert layer(old)[results].equals(blocks[results])

    graded = blocks[blocks.damage.isin(["slight", "severe"])].drop(list(labels), errors="ignore")
    harsh = (graded.damage_rate > 0.1).map({True: "severe", False: "slight"})
    verify(old, harsh[::2])
    run("refit", old)
    agree = [(found.damage[harsh.index] == harsh)[1::2].sum() for found in (blocks, layer(old))]
    assert agree[1] > agree[0]
    assert layer(old).damaged_m2.equals(blocks.damaged_m2)
    assert states() == first_states
    run(*explain, "-o", tmp_path / "after.png")
    assert (tmp_path / "after.png").stat().st_size > 50_000


@pytest.mark.parametrize("footprints", [True, False])
def test_review_needs_no_new_map(old, labels, footprints):
    if not footprints:
        edit(
            old,
            "UPDATE about SET value = replace(value, '\"buildings\", ', '') WHERE key = 'layers'",
        )
    assert "A random sample of 20" in run("review", old, "--sample", 20)
    assert verified(old) == labels and (old / "review.html").stat().st_size > 50_000
    assert (layer(old, "questions").area.max() == 24**2) != footprints

"""`dataset`: samples, their masks, and splits that share no ground."""

from itertools import combinations, product

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import (
    BUILDINGS,
    ORTHO,
    REFERENCE,
    ROADS,
    classes_at,
    edit,
    read_image,
    refusal,
    run,
    verify,
)
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import read_pixels
from geodamage.training.splitting import split_by_ground
from geodamage.workflows import Request, build_dataset


def test_samples_inherit_their_blocks_class_and_carry_its_mask(dataset):
    samples, (pixels, place) = (
        gpd.read_file(dataset / "manifest.gpkg", layer="samples"),
        read_image(),
    )
    assert sorted(samples.file) == sorted(
        path.relative_to(dataset).as_posix() for path in dataset.glob("*/*/*.png")
    )
    assert set(samples["class"]) == {"slight", "moderate", "severe", "background"}
    graded = samples[samples["class"] != "background"]
    assert graded["class"].tolist() == classes_at(gpd.read_file(REFERENCE), graded).tolist()
    assert set(samples.labelled_by[samples["class"] == "background"]) == {"model"}
    imagery = open_imagery([ORTHO])
    for sample in graded[
        graded.west.between(500_080, 500_600) & graded.north.between(3_899_750, 3_900_064)
    ].itertuples():
        image = np.asarray(Image.open(dataset / sample.file))
        column, row = map(round, ~place["transform"] * (sample.west, sample.north))
        source = np.moveaxis(pixels[:, row : row + 224, column : column + 224], 0, -1)
        ground = (source != 242).any(-1)  # the drawn cloud's core is flat, and reads as a gap
        bounds = sample.west, sample.north - 112, sample.west + 112, sample.north
        assert np.array_equal(image[..., :3], read_pixels(imagery, bounds).rgb)  # as map levels it
        assert np.corrcoef(image[..., 1][ground], source[..., 1][ground])[0, 1] > 0.95
        assert (image[..., 3] > 0).sum() / 4 == pytest.approx(sample.geometry.area, rel=0.02)
    assert Image.open(dataset / "contact_sheet.jpg").width > 1000


def test_no_pixel_and_no_block_is_in_two_splits(dataset):
    windows = gpd.read_file(dataset / "manifest.gpkg", layer="windows")
    ground = windows.dissolve("split").geometry
    assert len(ground) == 3 and all((a & b).area == 0 for a, b in combinations(ground, 2))
    assert windows.groupby("block_id").split.nunique().max() == 1


@given(st.integers(0, 2**32 - 1), st.sampled_from([28, 56, 100, 112]))
def test_splits_never_overlap(seed, step):
    rng = np.random.default_rng(seed)
    west, north = rng.integers(0, 900 // step, (2, 60)) * float(step)
    samples = pd.DataFrame(
        {"west": west, "north": north, "block_id": range(60), "class": rng.choice(list("abc"), 60)}
    )
    split, boxes = split_by_ground(samples, seed), shapely.box(west, north - 112, west + 112, north)
    ground = [shapely.union_all(boxes[split == name]) for name in ("train", "validation", "test")]
    assert ground[0].area > 0 and all((a & b).area == 0 for a, b in combinations(ground, 2))


def test_a_few_damaged_blocks_reach_every_split():
    whole = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        # Twenty blocks, six of them severe, each seen by four windows.
        corners = rng.integers(0, 20, (20, 1, 2)) + list(product((0, 1), repeat=2))
        samples = pd.DataFrame(56.0 * corners.reshape(-1, 2), columns=["west", "north"])
        samples = samples.assign(block_id=samples.index // 4)
        samples["class"] = np.where(samples.block_id < 6, "severe", "slight")
        whole.append(samples.groupby([split_by_ground(samples, seed), "class"]).ngroups == 6)
    assert all(whole)


@pytest.mark.slow
def test_other_labels_and_balancing(scheduler, folder, clean, tmp_path):
    def build(name, labels, **options):
        return build_dataset(
            Request([ORTHO], ROADS, output=tmp_path / name, stride=160, scheduler=scheduler),
            labels,
            **options,
        )

    points = gpd.read_file(BUILDINGS).to_crs(32634)
    samples = build("points", points.set_geometry(points.centroid), balance=True)
    assert samples[samples.split == "train"]["class"].value_counts().nunique() == 1
    verify(folder, dict.fromkeys(clean.index[clean.damage.isin(["slight", "severe"])], "moderate"))
    assert set(build("verified", folder / "damage.gpkg")["class"]) == {"moderate", "background"}
    assert "no severe sample" in refusal(
        "train", tmp_path / "verified", "--init", "cct", "-o", tmp_path / "model"
    )
    assert "not empty" in refusal(
        "dataset", ORTHO, "--labels", REFERENCE, "-o", tmp_path / "points"
    )


def test_a_truncated_image_gives_samples_of_the_rest(dataset, tmp_path):
    image, whole = tmp_path / "ortho.tif", ORTHO.read_bytes()
    image.write_bytes(whole[: len(whole) * 3 // 4])
    run("dataset", image, "--labels", REFERENCE, "-o", tmp_path / "set")
    files = gpd.read_file(tmp_path / "set/manifest.gpkg", layer="samples").file
    assert len(files) == len(list(tmp_path.glob("set/*/*/*.png")))
    assert 20 < len(files) < len(list(dataset.glob("*/*/*.png")))
    image.write_bytes(whole[: len(whole) // 4])
    assert "cannot be read" in refusal("explain", image, "-o", tmp_path / "a.png")


@pytest.mark.slow
def test_python_and_the_command_line_cut_the_same_samples(dataset, scheduler, tmp_path):
    request = Request([ORTHO], output=tmp_path / "set", scheduler=scheduler)
    by_command = gpd.read_file(dataset / "manifest.gpkg", layer="samples")
    assert build_dataset(request, REFERENCE).geometry.geom_equals(by_command.geometry).all()


def test_a_misspelt_label_of_a_site_is_refused(folder, labels, tmp_path):
    edit(folder, "UPDATE collapses SET verified = 'confrimed' WHERE rank = 1")
    command = "dataset", ORTHO, "--labels", folder / "damage.gpkg", "-o", tmp_path / "set"
    assert "a site is verified as 'confrimed'" in refusal(*command)

"""`explain` for a block, an image and a dataset."""

import numpy as np
import pytest
from helpers import (
    ORTHO,
    read_image,
    refusal,
    run,
    write_image,
)
from PIL import Image

from geodamage.models.folder import load_model
from geodamage.workflows import explaining


@pytest.mark.parametrize(("model", "rows"), [("cct", 1), ("ms-slca-vit", 2)])
def test_explanations(sample, clean, chips, tmp_path, model, rows):
    block = clean.damaged_m2.idxmax()
    for name, subject in {
        "block": [sample, "--block", block],
        "image": [next(chips.glob("*/1.JPG"))],
        "dataset": [chips],
    }.items():
        run("explain", *subject, "--model", model, "-o", tmp_path / f"{name}.png")
    assert (
        Image.open(tmp_path / "block.png").height // 440 == rows
    )  # attention maps and scale weights
    assert Image.open(tmp_path / "dataset.png").width // 715 == rows
    assert np.asarray(Image.open(tmp_path / "image.png")).std() > 10
    assert f"such as {block}" in refusal("explain", sample / "damage.gpkg")


def test_explain_gives_no_verdict_on_what_it_cannot_see(sample, clean, tmp_path, monkeypatch):
    titles = []
    monkeypatch.setattr(explaining, "heat_maps", lambda title, *_: titles.append(title) or b"")
    run("explain", ORTHO, "-o", tmp_path / "a.png")
    assert titles[0].startswith("The middle 112 m") and "background" not in titles[0]
    assert "that was seen" in refusal("explain", sample, "--block", clean.seen_share.idxmin())
    pixels, place = read_image()
    pixels[:, 200:-200, 400:-400] = 0
    image = write_image(tmp_path / "a.tif", np.r_[pixels, pixels], **place)
    assert "shows no ground" in refusal("explain", image, "--bands", "3,2,1")


def test_grad_cam_points_at_the_rubble():
    from geodamage.models.networks import load_network
    from geodamage.training.explanation import gradient_maps
    from geodamage.training.samples import Sample

    pixels, model = np.moveaxis(read_image()[0], 0, -1), load_model()
    window = np.hstack([pixels[420:644, 385:497], pixels[330:554, 990:1102]])  # rubble, then roofs
    cam = gradient_maps(
        load_network(model), Sample(window, np.ones((1, 28, 28), "float32"), None), 2
    )["Grad-CAM"]
    rubble, roofs = np.split(cam, 2, axis=1)
    assert rubble.sum() > 2 * roofs.sum()

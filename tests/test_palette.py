"""The colours differ in grey print, and to each kind of colour blindness."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from PIL import ImageColor
from skimage.color import deltaE_ciede2000, rgb2lab

from geodamage.damage.totals import shade
from geodamage.outputs import palette

# For linear RGB. The dichromats' are from Machado, Oliveira and Fernandes (2009).
EYES = {
    "usual": np.eye(3),
    "no red": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "no green": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "no blue": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    "grey": [[0.2126, 0.7152, 0.0722]] * 3,
}
GRADES = ["severe", "moderate", "holds_collapse", "no_collapse_seen"]
BUILDINGS = ["collapsed", "possibly_collapsed", "damaged", "no_collapse_seen", "not_assessed"]
PLAIN = 8  # a difference in CIEDE2000, where about 2 can just be seen


def seen(colour, eye, opacity=1, ground=255):
    rgb = (np.array(ImageColor.getrgb(colour)) * opacity + ground * (1 - opacity)) / 255
    return rgb2lab((EYES[eye] @ rgb**2.2).clip(0, 1) ** (1 / 2.2))


def colours(swatches, names=None):
    return [swatches[name].colour for name in names or swatches]


SETS = {
    "blocks": colours(palette.SHADES, GRADES),
    "buildings": colours(palette.BUILDINGS, BUILDINGS),
    "roads": colours(palette.ROADS),
    "a route and rubble": [palette.ROUTE.colour, palette.ROADS["rubble"].colour],
    "rubble on a block": [palette.ROAD_CASINGS["rubble"], *colours(palette.SHADES, GRADES[:3])],
    "a site on its block": [palette.COLLAPSE.colour, *colours(palette.SHADES, GRADES)],
    "sites": [palette.SITES[kind].fill for kind in ("likely", "possible")],
    "changes": colours(palette.CHANGES),
    "changed sites": colours(palette.SITE_CHANGES),
}


@pytest.mark.parametrize("eye", EYES)
def test_what_is_drawn_together_differs(eye):
    alike = [
        (name, a, b)
        for name, own in SETS.items()
        for a, b in combinations(own, 2)
        if deltaE_ciede2000(seen(a, eye), seen(b, eye)) < PLAIN
    ]
    assert alike == []


@pytest.mark.parametrize("eye", EYES)
def test_worse_is_darker_on_paper(eye):
    rates = [swatch for _, swatch in reversed(palette.RATES)]
    for scale in ([palette.SHADES[name] for name in GRADES], rates):
        lightness = [seen(swatch.colour, eye, swatch.opacity)[0] for swatch in scale]
        assert (np.diff(lightness) > 2).all()


def test_a_block_with_a_ruin_never_looks_empty():
    classes = {"damage": "no_buildings", "verified": None, "damage_rate": None}
    blocks = pd.DataFrame({"collapses": [0, 2], **classes}).astype({"damage_rate": float})
    assert shade(blocks).tolist() == ["no_buildings", "holds_collapse"]

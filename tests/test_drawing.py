"""How sites, buildings and unseen ground are drawn and counted, from results that are set here."""

import io

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from helpers import exported, layer
from pages import republish
from PIL import Image, ImageColor

from geodamage.outputs import palette

STATES = [
    state for state in palette.BUILDINGS if state not in ("damaged", "standing")
]  # which no model says


@pytest.fixture
def quiet(clean):
    """The ids of three slight blocks that nothing puts on the review list."""
    return clean.index[(clean.damage == "slight") & ~clean.review][:3]


@pytest.fixture
def said(folder, clean, quiet):
    """Put a likely site, a possible one and shadow on those blocks, and buildings in the last."""
    spots = clean.representative_point()[quiet].to_numpy()
    places = gpd.GeoSeries(spots[:2], crs=clean.crs).to_crs(4326)
    sites = {"site_id": ["A", "B"], "certainty": ["likely", "possible"], "block_id": quiet[:2]}
    sites |= {
        "p_collapsed": [0.9, 0.3],
        "area_m2": 100.0,
        "latitude": places.y,
        "longitude": places.x,
    }
    houses = [shapely.affinity.translate(spots[2], x, -18).buffer(4) for x in (-15, -5, 5, 15)]
    buildings = {"block_id": quiet[2], "state": STATES, "p_collapsed": [0.9, 0.3, 0.01, None]}
    layers = {
        "collapses": gpd.GeoDataFrame(sites, geometry=shapely.buffer(spots[:2], 6)),
        "buildings": gpd.GeoDataFrame(buildings, geometry=houses),
        "unseen": gpd.GeoDataFrame(
            {"cause": ["shadow"]}, geometry=[spots[2].buffer(10, cap_style="square")]
        ),
    }
    return republish(folder, lambda _: {k: v.set_crs(clean.crs) for k, v in layers.items()})


def test_they_are_counted_reviewed_and_exported(folder, said, clean, quiet):
    for text in (said, (folder / "report.html").read_text()):
        assert "2 collapse sites found: 1 likely, 1 possible." in text
        assert (
            "4 known buildings: 1 collapsed, 1 possibly collapsed, 1 with no collapse seen, 1 not"
            in text
        )
        assert "was not seen: shadow (400 m²)" in text
    reasons = layer(folder).review_reason
    assert reasons[quiet[0]] == "a collapse inside a slight block"
    assert not layer(folder).review[quiet[1]]  # its possible site has a question of its own
    assert exported(folder, "collapses").certainty.tolist() == ["likely", "possible"]
    assert set(gpd.read_file(folder / "collapses.kml", layer=0).Name) == {"likely A", "possible B"}
    assert sorted(exported(folder, "damaged_buildings").p_collapsed) == [0.3, 0.9]
    assert exported(folder, "unseen_ground").cause.tolist() == ["shadow"]

    unseen = clean.index[clean.damage == "not_assessed"]
    assert len(unseen) and layer(folder).loc[
        unseen, ["collapses", "collapsed_buildings"]
    ].isna().all(axis=None)
    assert exported(folder).collapses[unseen].isna().all()
    assert (folder / "blocks.kml").read_text().count("collapses: unknown") == len(unseen)


def test_the_web_map_tells_them_apart(visit, folder, said, clean, quiet):
    page = visit(folder / "map.html")
    name = page.get_attribute(".folium-map", "id")
    page.add_style_tag(
        content=".picture, .site-label { display: none }.folium-map { background: #000 !important }"
    )

    box = page.locator(".folium-map").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def pixels_at(place, zoom=17):
        (place,) = gpd.GeoSeries([place], crs=clean.crs).to_crs(4326)
        page.evaluate(
            f"void {name}.closePopup().setView([{place.y}, {place.x}], {zoom}, {{animate: false}})"
        )
        page.evaluate(
            "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        shot = page.screenshot(clip={"x": x - 6, "y": y - 6, "width": 12, "height": 12})
        return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"))

    def look_at(place, zoom=17):
        """Return the pixels around a place, and what a click on it says."""
        pixels = pixels_at(place, zoom)
        page.mouse.click(x, y)
        return pixels, page.inner_text(".leaflet-popup-content")

    likely, possible, clouded = clean.representative_point()[quiet]
    for place, site_id, kind in [(likely, "A", "likely"), (possible, "B", "possible")]:
        pixels, popup = look_at(place)
        assert tuple(pixels[6, 6]) == ImageColor.getrgb(palette.SITES[kind].fill)
        assert all(part in popup for part in (f"Site {site_id}", kind.capitalize(), "100 m²"))
    assert (
        look_at(clouded)[0][..., 0].std()
        > 30
        > look_at(shapely.affinity.translate(clouded, 19))[0][..., 0].std()
    )
    beyond = shapely.Point(clean.total_bounds[:2] - 30)
    assert pixels_at(beyond).min() > 100 > pixels_at(shapely.affinity.translate(clouded, 19)).mean()
    seen = [look_at(house, 19) for house in layer(folder, "buildings").centroid]
    assert len({tuple(pixels[6, 6]) for pixels, _ in seen}) == len(STATES)
    _, boldest = max(seen, key=lambda look: np.ptp(look[0][6, 6]))
    assert "collapsed; the model gives collapse 90%" in boldest
    unseen = clean[clean.damage == "not_assessed"].representative_point().iloc[0]
    assert "Collapse sites\tunknown" in look_at(unseen)[1]

    page = visit(folder / "report.html")
    marks = [page.locator(f".sheet .{kind}-sites > *") for kind in palette.SITES]
    shapes = [mark.evaluate_all("all => all.map(one => one.tagName)") for mark in marks]
    assert shapes == [[], ["polygon"], ["circle"]]  # so that they differ in grey
    assert page.locator(".sheet .unseen").bounding_box()["width"] > 10


def test_a_map_that_saw_nothing_counts_no_zero(folder):
    def all_cloud(results):
        blocks = results.blocks.assign(damage="not_assessed", seen_share=0.0)
        unseen = blocks[["geometry"]].assign(cause="cloud or haze")
        return {"blocks": blocks, "collapses": results.collapses[:0], "unseen": unseen}

    said = republish(folder, all_cloud)
    for text in (said, (folder / "report.html").read_text()):
        assert "collapse sites is unknown" in text and "100% of the mapped ground was not" in text
    assert pd.read_csv(folder / "summary.csv").collapses.isna().all()

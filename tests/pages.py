"""What the tests of the two pages share."""

import io
import re
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pypdfium2
import shapely
from helpers import run, verify
from PIL import Image

from geodamage.project.folder import Project
from geodamage.workflows.publishing import publish

PAGE_WIDTH = "document.documentElement.scrollWidth"
MAP = "window[document.querySelector('.folium-map').id]"
VIEW = f"[{MAP}.getZoom(), {MAP}.getCenter().lat, {MAP}.getCenter().lng]"


def set_results(folder, change, exports=()):
    """Write a folder's outputs as if the model had found something else."""
    with Project.open(folder) as (output, results):
        publish(output, replace(results, **change(results)), None, exports=exports)


def republish(folder, change):
    """Do that, and return what the terminal then says."""
    set_results(folder, change, ["geojson", "kml"])
    return run("report", folder)


def grey(screenshot):
    return np.asarray(Image.open(io.BytesIO(screenshot)).convert("L"))


def page_texts(pdf):
    """Return the words on each printed page."""
    pages = pypdfium2.PdfDocument(pdf)
    return [" ".join(page.get_textpage().get_text_range().split()) for page in pages]


def colours_on(pdf):
    """Return the colours on the first printed page."""
    picture = pypdfium2.PdfDocument(pdf)[0].render().to_pil().convert("RGB")
    return {colour for _, colour in picture.getcolors(picture.width * picture.height)}


def check_pages(texts):
    """Check the printed briefing of the long town."""
    assert len(texts) > 3 and "Severe: over 70% damaged" in texts[0]
    for text in texts:
        assert "Gölcük earthquake · Image taken 2023-02-08" in text
        assert ("All blocks" in text) == bool(re.search(r"Ward \d+ \S+ k?m² of", text))
        assert ("Size (m²)" in text) == bool(re.search(r"\d \S+ (likely|possible) 35\.", text))
        assert ("Size (m²)" in text) == ("The next sites" in text or "Sites that no" in text)
        assert ("Worst blocks" in text) == ("m² damaged" in text)
    assert sum("All blocks" in text for text in texts) > 1


def stretch(folder, clean):
    """Put the sample town in every shade, string a few blocks out for 4 km, and add 45 districts.

    One holds half of the town and much else. The analyst sets the worst block to slight.
    """

    def stretched(results):
        blocks = results.blocks.copy()
        hit = (blocks.collapses > 0) & (blocks.damage != "not_assessed")
        blocks.loc[hit, "damage"] = np.resize(["severe", "moderate", "slight"], hit.sum())
        moved = blocks.index[~hit & (blocks.damage == "slight")][:3]
        for index, east in zip(moved, (1400, 2800, 4200), strict=True):
            blocks.loc[index, "geometry"] = shapely.affinity.translate(blocks.geometry[index], east)
        west, south, east, north = clean.total_bounds
        shapes = [shapely.box(west - 9000, south - 99, (west + east) / 2, north + 99)]
        shapes += [shapely.Point(west, north + 500 * n).buffer(99) for n in range(1, 45)]
        names = [f"Ward {n}" for n in range(45)]
        admin = gpd.GeoDataFrame({"unit": names, "people": 80_000}, geometry=shapes, crs=clean.crs)
        blocks["unit"] = np.where(blocks.representative_point().within(shapes[0]), names[0], None)
        about = replace(results.about, title="Gölcük earthquake")
        scenes = results.scenes.assign(acquired="2023-02-08")
        return {"blocks": blocks, "admin": admin, "about": about, "scenes": scenes}

    verify(folder, {clean.damaged_m2.idxmax(): "slight"})
    set_results(folder, stretched)

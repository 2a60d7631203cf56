"""What the tests of the two pages share."""

import io
import re
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import pypdfium2
import pytest
import shapely
from helpers import about, layer, run, verify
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


def numbers_in(text):
    return [float(found.replace(",", "")) for found in re.findall(r"\d(?:[\d,.]*\d)?", text)]


def check_first_page(page, folder):
    """Check each number on a briefing's first page against summary.csv and the layers."""
    table = pd.read_csv(folder / "summary.csv")
    whole = table.filter(like="whole_map_").iloc[0].rename(lambda name: name[len("whole_map_") :])
    _check_against_layers(whole, folder)
    admin = layer(folder, "admin")
    districts = table[table.level == "district"].set_index("unit")
    for name in whole.index:
        assert list(admin[name]) == pytest.approx(list(districts[name]))
        assert layer(folder, "totals")[name].iloc[-1] == pytest.approx(whole[name])
        assert districts[name].sum() == pytest.approx(whole[name], rel=0.01)

    rows = page.locator("#consequences tbody tr").all()
    for row in rows:
        name, *cells = row.locator("td").all_inner_texts()
        own = whole if row is rows[-1] else districts.loc[name]
        assert [numbers_in(cell) for cell in cells] == _cells_of(own)

    unseen, count, *_ = _cells_of(whole)
    how_bad, where, not_seen, trust = page.locator("#lead dd").all_inner_texts()
    blocks = [whole.blocks - whole.not_assessed, whole.severe, whole.moderate]
    if "buildings" in whole:  # the ground that the footprints span is the headline's own figure
        judged = whole.buildings - whole.unseen_buildings
        how_bad, found = re.subn(rf"{judged:,.0f} footprints .* seen\.", "", how_bad)
        assert found
    assert sorted(numbers_in(how_bad)) == sorted([count[0], *filter(None, blocks)])
    assert numbers_in(where)[0] == unseen[1]
    site_id, *spot = re.search(r"site (\w+)\W+at (\S+), (\S+)\)", where).groups()
    site = layer(folder, "collapses").set_index("site_id").loc[site_id]
    assert list(map(float, spot)) == pytest.approx([site.latitude, site.longitude], abs=1e-5)
    assert numbers_in(not_seen)[0] == unseen[0]
    causes = re.findall(r"\((\S+) (k?)m²", not_seen)
    km2 = sum(numbers_in(size)[0] / (1 if kilo else 1e6) for size, kilo in causes)
    rounding = sum(0.005 if kilo else 1e-6 for _, kilo in causes)
    assert km2 == pytest.approx(whole.unseen_km2, abs=rounding + 1e-6)
    assert numbers_in(trust) == (
        [whole.verified_blocks, whole.blocks] if whole.verified_blocks else []
    )

    noted = [
        whole.get("unseen_buildings"),
        whole.get("people_not_assessed"),
        whole.get("blocks_without_population") or None,
        round(whole.road_km_not_assessed, 1) if "road_km" in whole else None,
        *([20, whole.facilities_not_assessed or None] if "facilities" in whole else []),
        *([about(folder)["usual_storeys"], 0.5, 1.1] if "debris_t_low" in whole else []),
    ]
    assert numbers_in(page.inner_text("#assumptions")) == [n for n in noted if n is not None]


def _cells_of(row):
    share = 100 * row.unseen_km2 / row.imaged_km2
    cells = [[1 if 0 < share < 1 else round(share), round(row.imaged_km2, 2)]]
    if "buildings" in row:
        cells.append([row.collapsed_buildings, row.buildings])
    else:
        cells.append([row.likely_sites + row.confirmed_sites])
    pairs = [
        ("people_in_damaged_blocks", "people"),
        ("road_km_rubble", "road_km"),
        ("facilities_at_sites", "facilities"),
        ("debris_t_low", "debris_t_high"),
    ]
    return cells + [[round(float(row[n]), 1) for n in pair] for pair in pairs if pair[0] in row]


def _check_against_layers(whole, folder):
    """Work out the whole map's figures anew, as an analyst would in QGIS."""
    blocks, unseen = layer(folder), layer(folder, "unseen")
    sites = layer(folder, "collapses").query("verified != 'false'")
    final = blocks.verified.fillna(blocks.damage)
    hidden = unseen.dissolve(unseen.cause == "outside the image").clip(blocks).area / 1e6
    expected = {name: (final == name).sum() for name in ("severe", "moderate", "not_assessed")}
    expected["likely_sites"] = (sites.verified.fillna(sites.certainty) == "likely").sum()
    expected["imaged_km2"] = blocks.area.sum() / 1e6 - hidden.get(True, 0)
    expected["unseen_km2"] = hidden.get(False, 0)
    if "buildings" in whole:
        houses = layer(folder, "buildings")
        expected["collapsed_buildings"] = (
            houses.verified.fillna(houses.state) == "collapsed"
        ).sum()
    if "people" in whole:
        damaged = final.isin(["severe", "moderate"])
        expected["people_in_damaged_blocks"] = round(blocks.people[damaged].sum())
    if "road_km" in whole:
        roads = layer(folder, "roads")
        shut = roads.verified.fillna(roads.access) == "rubble"
        expected["road_km_rubble"] = round(roads.length_m[shut].sum() / 1000, 3)
    if "facilities" in whole:
        near = layer(folder, "facilities").dwithin(sites.union_all(), 20)
        expected["facilities_at_sites"] = near.sum()
    if "debris_t_low" in whole:
        expected["debris_t_high"] = 1.1 * blocks.collapsed_floor_m2.sum()
    assert dict(whole[list(expected)]) == pytest.approx(expected, rel=0.005, abs=1e-5)

"""Measure what the screen skips, and what the whole network would have seen there.

    python -m pipelines.screen_report $GEODAMAGE_DATA/towns

Every window is screened, even those that a map would always encode. The figures are printed, a line
of JSON for each row.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from rasterio.features import geometry_mask
from rasterio.transform import from_origin
from scipy import ndimage

from geodamage.classes import CELL_M, PIXEL_M, WINDOW_M, WINDOW_PX
from geodamage.damage.calibration import calibrate
from geodamage.damage.vote import SMALLEST_HOUSE_M2
from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import Pixels, read_pixels
from geodamage.inference.cover_raster import cover_map_of
from geodamage.inference.encoding import NO_TILE, empty_windows, encode_chunk
from geodamage.inference.windows import chunks, pixels_of, starts_with_pixels, windows
from geodamage.models.folder import load_model
from geodamage.models.runtime import onnx_encoder
from geodamage.models.screen import load_screen, screen_of
from geodamage.workflows import Request
from geodamage.workflows.study_area import read_study_area

KNOWN_BUILDINGS = {
    "kahramanmaras/ortho.tif": ["reference_points.shp", "destroyed.gpkg"],
    "amatrice/ortho.tif": ["footprints.gpkg"],
    "amatrice/hazy.tif": ["footprints.gpkg"],
    "san_felipe/ortho.tif": ["reference_points.geojson"],
    "antakya/ortho.tif": ["destroyed.gpkg"],
    "caraballeda/ortho.tif": ["reference_points.geojson"],
}
PASTED_INTO = "san_felipe/ortho.tif"


def show(name, figures):
    print(name, json.dumps(figures, default=float), flush=True)


def report_town(towns, image, model, screen):
    """Compare a town's cover with and without the screen. Returns the windows that it skipped."""
    area = read_study_area(Request([towns / image]))
    layers = [gpd.read_file((towns / image).with_name(name)) for name in KNOWN_BUILDINGS[image]]
    known = pd.concat(layer.to_crs(area.imagery.crs).representative_point() for layer in layers)
    encode = onnx_encoder(model, threads=1)
    sums = Counter(known_buildings=known.within(area.imagery.outline).sum())
    empty = []
    for chunk in chunks(area.layout, WINDOW_PX):
        pixels = read_pixels(area.imagery, chunk.bounds)
        starts = starts_with_pixels(chunk, pixels.valid)
        skipped = dict.fromkeys(empty_windows(starts, pixels, screen), screen.answer)
        whole = encode_chunk(chunk, pixels, encode)[0].cover
        screened = encode_chunk(chunk, pixels, encode, skipped=skipped)[0].cover
        in_site, still = (calibrate(one, model.card.cover).in_site for one in (whole, screened))
        sites, count = ndimage.label(in_site, np.ones((3, 3)))
        hidden = whole.examined - whole.seen
        sums.update(
            windows=len(windows(chunk, pixels.valid)),
            skipped=len(skipped),
            sites=count,
            sites_lost=count - np.count_nonzero(np.unique(sites[still])),
            built_m2=whole.built.sum() * CELL_M**2,
            built_lost_m2=(whole.built - screened.built).clip(0).sum() * CELL_M**2,
            hidden_m2=hidden.sum() * CELL_M**2,
            hidden_now_seen_m2=(hidden * (screened.seen > 0)).sum() * CELL_M**2,
        )
        for row, column in skipped:
            west = chunk.west + column * PIXEL_M
            north = chunk.north - row * PIXEL_M
            square = shapely.box(west, north - WINDOW_M, west + WINDOW_M, north)
            sums.update(known_skipped=known.within(square).sum())
        whole_windows = (one for one in skipped if pixels.valid[pixels_of(one)].all())
        empty += [pixels.rgb[pixels_of(start)].copy() for start in whole_windows]
    show(image, {name: round(float(value)) for name, value in sums.items()})
    return empty


def report_lone_buildings(name, town, outlines, empty, model, screen):
    """Cut each building out of its town, and lay it alone on ground that the screen skipped."""
    imagery = open_imagery([town / "ortho.tif"])
    encode = onnx_encoder(model, threads=1)
    rng = np.random.default_rng(0)
    valid = np.ones((WINDOW_PX, WINDOW_PX), bool)
    sums = Counter(pasted=len(outlines))
    for outline in outlines.to_crs(imagery.crs).buffer(1):
        west, south = np.round(outline.centroid.coords[0] - rng.uniform(0.1, 0.9, 2) * WINDOW_M)
        source = read_pixels(imagery, (west, south, west + WINDOW_M, south + WINDOW_M))
        grid = from_origin(west, south + WINDOW_M, PIXEL_M, PIXEL_M)
        inside = geometry_mask([outline], valid.shape, grid, invert=True) & source.valid
        share = ndimage.uniform_filter(inside.astype(np.float32), 3)[..., None]
        window = (share * source.rgb + (1 - share) * empty[rng.integers(len(empty))]).astype("u1")
        (answer,) = encode([window], [NO_TILE])
        cover = cover_map_of(0, 0, Pixels(window, valid, ~valid, ~valid), answer.cover)
        built = bool(cover.built.sum() * CELL_M**2 >= SMALLEST_HOUSE_M2)
        site = bool(calibrate(cover, model.card.cover).in_site.any())
        lost = screen.is_empty(window)
        sums.update(skipped=lost, built=built, built_lost=built and lost)
        sums.update(sites=site, sites_lost=site and lost)
    show(name, {key: int(value) for key, value in sums.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("towns", type=Path)
    towns = parser.parse_args().towns
    model = load_model("cct")
    screen = load_screen(screen_of([model]))
    empty = {image: report_town(towns, image, model, screen) for image in KNOWN_BUILDINGS}

    houses = gpd.read_file(towns / "amatrice/reference_buildings.gpkg")
    lone = {
        "lone stone houses": ("amatrice", houses[houses.truth == "standing"]),
        "lone stone ruins": ("amatrice", houses[houses.truth == "destroyed"]),
        "lone concrete ruins": (
            "kahramanmaras",
            gpd.read_file(towns / "kahramanmaras/destroyed.gpkg"),
        ),
    }
    for name, (town, outlines) in lone.items():
        report_lone_buildings(name, towns / town, outlines, empty[PASTED_INTO], model, screen)


if __name__ == "__main__":
    main()

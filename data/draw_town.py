"""Draw a small town after an earthquake: image, roads, districts, footprints and reference.

    python data/draw_town.py data/sample

Nothing in it is real. It shows geodamage's outputs and proves nothing about accuracy.
"""

import argparse
from itertools import pairwise, product
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from PIL import Image, ImageDraw, ImageFilter
from rasterio.transform import from_origin
from shapely import affinity

from geodamage.classes import PIXEL_M, grade

# Pixels.
WIDTH = 1344
HEIGHT = 896
# Open sea, so that it is no real place.
CRS = "EPSG:32634"
WEST = 500_080
NORTH = 3_900_064
TILT = 8  # degrees between the streets and north
ROOFS = [
    (168, 88, 66),
    (184, 110, 82),
    (150, 78, 62),
    (196, 192, 184),
    (140, 146, 152),
    (226, 224, 218),
]
DEBRIS = [
    (196, 190, 180),
    (168, 162, 154),
    (222, 217, 208),
    (112, 108, 104),
    (70, 68, 68),
    (160, 112, 92),
]
STREETS = [
    "Mill",
    "Harbour",
    "School",
    "Market",
    "Cedar",
    "Bakers",
    "Spring",
    "Orchard",
    "Well",
    "Kiln",
]


def outline(shape):
    return list(shape.exterior.coords)


def tilted(shape):
    return affinity.rotate(shape, TILT, origin=(WIDTH / 2, HEIGHT / 2))


def mottle(rng, size):
    """A smooth random field over the image with blotches about size pixels wide."""
    coarse = rng.normal(size=(HEIGHT // size + 1, WIDTH // size + 1)).astype(np.float32)
    return np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))[
        ..., None
    ]


def plots(rng, west, top, east, bottom):
    """Fill a block with rows of buildings."""
    columns = np.linspace(west + 11, east - 11, round((east - west) / rng.uniform(36, 46)) + 1)
    rows = np.linspace(top + 11, bottom - 11, round((bottom - top) / 44) + 1)
    for (x0, x1), (y0, y1) in product(pairwise(columns), pairwise(rows)):
        a, b, c, d = rng.uniform(1.5, 5, 4)
        yield shapely.box(x0 + a, y0 + b, x1 - c, y1 - d)


def draw_standing(pen, rng, plot):
    shape = tilted(plot)
    colour = np.array(ROOFS[rng.integers(len(ROOFS))]) + rng.integers(-10, 10)
    tall = rng.uniform(3, 7)
    shadow = (shape | affinity.translate(shape, -tall * 0.6, -tall)).convex_hull
    pen.polygon(outline(shadow), fill=(46, 50, 58))
    pen.polygon(outline(shape), fill=tuple(colour), outline=tuple((colour * 0.8).astype(int)))
    x0, y0, x1, y1 = plot.bounds
    if colour[0] - colour[2] > 40:  # tiles: a hipped roof with one slope in shade
        middle = (y0 + y1) / 2
        slope = shapely.Polygon([(x0, y0), (x1, y0), (x1 - 9, middle), (x0 + 9, middle)])
        pen.polygon(outline(tilted(slope)), fill=tuple((colour * 0.76).astype(int)))
    else:  # a flat roof with its stair head
        x = rng.uniform(x0 + 4, x1 - 10)
        y = rng.uniform(y0 + 4, y1 - 10)
        pen.polygon(outline(tilted(shapely.box(x - 1, y - 2, x + 6, y + 5))), fill=(80, 82, 88))
        pen.polygon(outline(tilted(shapely.box(x, y, x + 6, y + 5))), fill=(210, 208, 202))


def draw_rubble(pen, rng, plot):
    heap = tilted(plot).buffer(3)
    pen.polygon(outline(heap), fill=(164, 158, 150))
    x0, y0, x1, y1 = heap.bounds
    for x, y in rng.uniform((x0, y0), (x1, y1), (520, 2)):
        if shapely.contains_xy(heap, x, y):
            corners = rng.normal((x, y), rng.choice([1, 1.5, 3], p=[0.55, 0.4, 0.05]), (3, 2))
            pen.polygon(corners.ravel().tolist(), fill=DEBRIS[rng.integers(len(DEBRIS))])


def draw_trees(pen, rng, block):
    x0, y0, x1, y1 = block.bounds
    pen.polygon(outline(block.buffer(-9)), fill=(92, 112, 72))
    for x, y in rng.uniform((x0, y0), (x1, y1), (70, 2)):
        if shapely.contains_xy(block.buffer(-15), x, y):
            radius = rng.uniform(4, 8)
            pen.circle((x - 2, y - 3), radius, fill=(38, 52, 42))
            pen.circle((x, y), radius, fill=(56, int(rng.integers(78, 96)), 50))


def draw_town(folder: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    soil = np.array([132, 126, 108]) + mottle(rng, 90) * [9, 5, 8] + mottle(rng, 9) * 4
    image = Image.fromarray(soil.clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    xs = np.linspace(70, WIDTH - 70, 9) + rng.uniform(-14, 14, 9)
    ys = np.linspace(100, HEIGHT - 100, 7) + rng.uniform(-8, 8, 7)
    roads = [tilted(shapely.LineString([(x, -200), (x, HEIGHT + 200)])) for x in xs]
    roads += [tilted(shapely.LineString([(-200, y), (WIDTH + 200, y)])) for y in ys]
    names = [f"{name} Street" for name in STREETS[: len(xs)]]
    names += [f"{name} Avenue" for name in STREETS[::-1][: len(ys)]]
    for road in roads:
        pen.line(list(road.coords), fill=(112, 112, 114), width=15)

    epicentre = shapely.Point(rng.uniform(0.35, 0.55) * WIDTH, rng.uniform(0.4, 0.6) * HEIGHT)
    blocks = []
    buildings = []
    for (x0, x1), (y0, y1) in product(pairwise(xs), pairwise(ys)):
        block = tilted(shapely.box(x0, y0, x1, y1))
        if rng.random() < 0.08:
            draw_trees(pen, rng, block)
            continue
        near = block.centroid.distance(epicentre) + rng.normal(0, 45)
        rate = 0.92 if near < 190 else 0.6 if near < 290 else 0.12 if near < 400 else 0
        here = list(plots(rng, x0, y0, x1, y1))
        fallen = rng.permutation(len(here)) < round(rate * len(here))
        for index in np.argsort(~fallen):
            (draw_rubble if fallen[index] else draw_standing)(pen, rng, here[index])
            buildings.append((tilted(here[index]), "destroyed" if fallen[index] else "no-damage"))
        blocks.append((block, grade(fallen.mean())))

    rgb = np.asarray(image.filter(ImageFilter.GaussianBlur(0.6))) + mottle(rng, 2) * 2.5
    rows, columns = np.indices((HEIGHT, WIDTH))[..., None]
    cloud = np.clip(
        3.2 - np.hypot(columns - WIDTH * 0.9, rows - HEIGHT * 0.2) / 62 + mottle(rng, 60) * 0.22,
        0,
        1,
    )
    rgb += cloud * (244 + mottle(rng, 70) * 3 - rgb)
    clear = shapely.Point(WIDTH * 0.9, HEIGHT * 0.2).buffer(190)

    folder.mkdir(parents=True, exist_ok=True)
    transform = from_origin(WEST, NORTH, PIXEL_M, PIXEL_M)
    profile = {"width": WIDTH, "height": HEIGHT, "count": 3, "dtype": "uint8", "tiled": True}
    profile |= {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 88}
    with rasterio.open(folder / "ortho.tif", "w", crs=CRS, transform=transform, **profile) as out:
        out.write(np.moveaxis(rgb.clip(0, 255).astype(np.uint8), -1, 0))

    def write(name, column, rows):
        shapes, values = zip(*rows, strict=True)
        placed = gpd.GeoSeries(shapes, crs=CRS).affine_transform(transform.to_shapely())
        layer = gpd.GeoDataFrame({column: values}, geometry=placed).to_crs(4326)
        layer.to_file(folder / f"{name}.geojson", RFC7946="YES")

    west, east = (tilted(shapely.box(a, ys[0], b, ys[-1])) for a, b in pairwise(xs[::4]))
    write("roads", "name", zip(roads, names, strict=True))
    write("districts", "name", [(west, "Old Town"), (east, "Hillside")])
    write("buildings", "damage", buildings)
    write("reference", "damage", [row for row in blocks if not row[0].centroid.within(clear)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    draw_town(**vars(parser.parse_args()))

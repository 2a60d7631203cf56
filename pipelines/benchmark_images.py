"""Score what a second scene and an earlier image add to a map.

    python pipelines/benchmark_images.py DATA FOLDER [--only ROW]... [--kahramanmaras]

DATA is the real data. The maps are left in FOLDER, and a second run reuses their chunks.
Kahramanmaraş is the benchmark on which nothing is tuned, so it is scored only when asked for.
"""

import argparse
import json
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
from scipy import ndimage
from sklearn.metrics import f1_score

from geodamage.classes import GRADES, NOT_ASSESSED, SLIGHT
from geodamage.validation.accuracy import accuracy
from geodamage.workflows import Request, map_damage

ON_A_BUILDING_M = 2  # from its centre
# From clear to opaque, in the darkest band.
CLOUD_PX = 1000
CLOUD_TONES = (170, 225)


def mapped(folder, *images, **options):
    """Map one case. The folder holds the last one, of which nothing may be reused."""
    return map_damage(Request(images, output=folder, workers=1, forget="all", **options))


def marked(buildings, sites):
    """Say which buildings have their centre in a site."""
    centres = buildings.to_crs(sites.crs).representative_point()
    return centres.dwithin(sites.union_all(), ON_A_BUILDING_M)


def with_cloud(image, cloudy_image, path):
    """Copy an image, with the cloudiest square of another laid twice over it."""
    with rasterio.open(cloudy_image) as source:
        sky = source.read([1, 2, 3])
    cloudiness = ndimage.uniform_filter(
        (sky.min(0)[::8, ::8] > CLOUD_TONES[1]) * 1.0, CLOUD_PX // 8
    )
    centre = np.array(np.unravel_index(cloudiness.argmax(), cloudiness.shape)) * 8
    top, left = (centre - CLOUD_PX // 2).clip(0, np.subtract(sky.shape[1:], CLOUD_PX))
    cloud = sky[:, top : top + CLOUD_PX, left : left + CLOUD_PX]
    fading = (np.hanning(CLOUD_PX) * 8).clip(max=1)
    opacity = np.interp(ndimage.gaussian_filter(cloud.min(0), 6), CLOUD_TONES, (0, 1))
    opacity *= np.outer(fading, fading)
    with rasterio.open(image) as source:
        pixels = source.read()
        profile = source.profile
    for share in (0.1, 0.9):
        top, left = (np.subtract(pixels.shape[1:], CLOUD_PX) * share).astype(int)
        ground = pixels[:3, top : top + CLOUD_PX, left : left + CLOUD_PX]
        ground[:] = ground * (1 - opacity) + cloud * opacity
    with rasterio.open(path, "w", **profile | {"compress": "deflate", "photometric": "rgb"}) as out:
        out.write(pixels)
    return path


def antakya(data, folder):
    """Cloud over a town, and then the clear scene. Last, the same map again."""
    clear = data / "towns/antakya/ortho.tif"
    roads = data / "towns/antakya/roads.gpkg"
    cloudy = with_cloud(clear, data / "towns/caraballeda/ortho.tif", folder / "cloudy.tif")
    alone = mapped(folder / "clear", clear, roads=roads).blocks
    again = mapped(folder / "clear", clear, roads=roads)
    clouded = mapped(folder / "both", cloudy, roads=roads).blocks
    both = mapped(folder / "both", cloudy, clear, roads=roads).blocks
    seen = alone.damage != NOT_ASSESSED
    return {
        "blocks": seen.sum(),
        "hidden_by_cloud": (clouded.damage[seen] == NOT_ASSESSED).sum(),
        "as_from_the_clear_scene": (both.damage == alone.damage)[seen].mean(),
        "damaged_called_slight": (alone.damage.isin(GRADES[1:]) & (both.damage == SLIGHT)).sum(),
        "changes_when_mapped_twice": again.blocks.change.count() + again.collapses.change.count(),
    }


def amatrice(data, folder):
    """A hazy, shadowed scene in front of a clear one."""
    town = data / "towns/amatrice"
    figures = {}
    buildings = gpd.read_file(town / "reference_buildings.gpkg").query("truth != 'damaged'")
    for name, images in {"alone": ["ortho.tif"], "both": ["hazy.tif", "ortho.tif"]}.items():
        found = mapped(folder, *(town / image for image in images), blocks=town / "cells.gpkg")
        centres = buildings.to_crs(found.blocks.crs).representative_point()
        inside = buildings[centres.within(found.blocks.union_all())]
        figures[f"graded_{name}"] = found.blocks.damage.isin(GRADES).mean()
        figures[f"building_f1_{name}"] = f1_score(
            inside.truth == "destroyed", marked(inside, found.collapses)
        )
    return figures


def pairs(event, folder):
    """Map an xBD event's pairs without their earlier images, and with them."""
    before = sorted((event / "before").glob("*.tif"))
    after = [event / path.name for path in before]
    figures = {}
    buildings = gpd.read_file(event / "buildings.gpkg")
    scenes = buildings.scene.astype(str).str.extract(r"(\d+)")[0].astype(int)
    buildings = buildings[scenes.isin([int(path.stem) for path in before])]
    for name, earlier in {"without": [], "with": before}.items():
        found = mapped(folder / name, *after, before=earlier)
        sites = found.collapses
        classes = found.blocks.damage
        hit = marked(buildings, sites)
        figures[f"destroyed_found_{name}"] = hit[buildings.damage == "destroyed"].mean()
        figures[f"standing_marked_{name}"] = hit[buildings.damage == "no-damage"].mean()
        figures[f"sites_{name}"] = len(sites)
        figures[f"damaged_blocks_{name}"] = classes[classes.isin(GRADES)].ne(SLIGHT).mean()
    return figures


def palu(data, folder):
    """The bundled models were trained on Palu's later images, so this flatters them."""
    return pairs(data / "training/xbd/palu-tsunami", folder) | {"training_ground": True}


def mexico(data, folder):
    """Nearly all intact, and most earlier images have pixels of a metre."""
    return pairs(data / "training/xbd/mexico-earthquake", folder)


def kahramanmaras(data, folder):
    town = data / "towns/kahramanmaras"
    figures = {}
    layers = {"roads": town / "roads.shp", "reference": town / "reference_blocks.gpkg"}
    for name, earlier in {"without": [], "with": [town / "before.tif"]}.items():
        found = mapped(folder, town / "ortho.tif", before=earlier, **layers)
        figures[f"weighted_kappa_{name}"] = accuracy(found.reference)["weighted_kappa"]
    return figures


ROWS = {row.__name__: row for row in (antakya, amatrice, palu, mexico)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", action="append", choices=ROWS)
    parser.add_argument("--kahramanmaras", action="store_true")
    given = parser.parse_args()
    rows = [ROWS[name] for name in given.only or ROWS] + [kahramanmaras] * given.kahramanmaras
    for row in rows:
        (given.folder / row.__name__).mkdir(parents=True, exist_ok=True)
        figures = row(given.data, given.folder / row.__name__)
        rounded = {name: round(float(value), 3) for name, value in figures.items()}
        print(row.__name__, json.dumps(rounded), flush=True)

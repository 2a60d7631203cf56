"""Measure a model's quality: on each town by a calibration that left it out, and its steadiness.

    python pipelines/model_report.py $GEODAMAGE_DATA/towns FOLDER [SPOILT.tif ...] --fold FOLD

FOLDER gets each town's map. Each SPOILT.tif is a copy of Antakya's ortho.tif with haze, blur or
the like. FOLD is as for calibrate.py. The figures are printed, a line of JSON for each row.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.features import geometry_mask
from rasterio.transform import Affine
from sklearn.metrics import cohen_kappa_score, f1_score, roc_auc_score

from geodamage.classes import (
    COLLAPSED,
    GRADES,
    LIKELY,
    NO_BUILDINGS,
    NO_COLLAPSE_SEEN,
    NOT_ASSESSED,
    POSSIBLY_COLLAPSED,
    RUBBLE_ON_ROAD,
    SEVERE,
    SLIGHT,
    WINDOW_M,
)
from geodamage.classes import grade as class_of
from geodamage.damage.assessment import grade, measure
from geodamage.damage.damage_map import Settings
from geodamage.damage.tiles import by_block, damage_rates
from geodamage.damage.vote import SMALLEST_HOUSE_M2, majority
from geodamage.inference.worker import job_encoder
from geodamage.models.folder import load_model, save_model, with_cover
from geodamage.models.networks import torch_encoder
from geodamage.validation.accuracy import accuracy
from geodamage.workflows import Request, map_damage
from geodamage.workflows.study_area import read_study_area
from pipelines.calibrate import (
    TOWNS,
    calibrated,
    damaged_buildings,
    encoded,
    layers_of,
    on_one_scale,
    on_scale_of,
    read_scenes,
)

FOOTPRINTS = {"footprints": "reference_buildings.gpkg"}
MAPS = {  # each with its town, image and further layers
    "kahramanmaras": ("kahramanmaras", "ortho.tif", {}),
    "kahramanmaras_before": ("kahramanmaras", "before.tif", {}),
    "amatrice": ("amatrice", "ortho.tif", {}),
    "amatrice_footprints": ("amatrice", "ortho.tif", FOOTPRINTS),
    "amatrice_hazy": ("amatrice", "hazy.tif", {}),
    "amatrice_hazy_footprints": ("amatrice", "hazy.tif", FOOTPRINTS),
    "san_felipe": ("san_felipe", "ortho.tif", {}),
}


def show(name, figures):
    print(name, json.dumps(figures, default=float), flush=True)


def workload(found):
    """Count what a map asks people to act on."""
    sites = found.collapses
    blocks = found.blocks
    assessed = blocks[blocks.damage != NOT_ASSESSED]
    graded = blocks[blocks.damage.isin(GRADES)]
    damaged = graded[graded.damage != SLIGHT]
    likely = sites[sites.certainty == LIKELY]
    return {
        "assessed_km2": round((assessed.area * assessed.seen_share).sum() / 1e6, 2),
        "worse_than_slight": len(damaged),
        "class_differs_from_rate": (graded.damage != graded.damage_rate.map(class_of)).sum(),
        "sites": len(sites),
        "likely_sites": len(likely),
        "median_likely_m2": likely.area_m2.median(),
    }


def block_scores(found):
    """Score the classes against the experts', and the tiles' vote alone."""
    reference = found.reference
    scores = accuracy(found.reference)
    places = reference[["reference"]].set_geometry(reference.representative_point())
    graded = found.blocks[found.blocks.damage.isin(GRADES)]
    pairs = places.sjoin(graded, predicate="within")
    voted = majority(pairs.filter(like="votes_").rename(columns=lambda name: name[6:]))
    of_vote = cohen_kappa_score(pairs.reference, voted, labels=GRADES, weights="quadratic")
    severe = reference[reference.reference == SEVERE]
    return {
        **{name: scores[name] for name in ("kappa", "kappa_95", "weighted_kappa")},
        "severe_missed": (~severe.mapped.isin(GRADES[1:])).sum(),
        "vote_weighted_kappa": round(of_vote, 3),
        "in_review": round(graded.review.mean(), 3),
        "wrong_in_review": round(pairs.review[pairs.reference != pairs.damage].mean(), 3),
    }


def site_scores(found, town):
    """Give the share of destroyed buildings that a site is on, and count the sites on no damage."""
    mapped = found.reference.union_all()
    buildings = damaged_buildings(town, found.blocks.crs)
    destroyed = buildings[buildings.destroyed & buildings.centroid.within(mapped)]
    sites = found.collapses[found.collapses.intersects(mapped)]
    return {
        "destroyed_found": round(destroyed.intersects(sites.union_all()).mean(), 3),
        "false_sites": (~sites.intersects(buildings.union_all())).sum(),
        "reference_km2": round(mapped.area / 1e6, 3),
    }


def road_scores(found, town):
    """Give the share of the experts' Damaged roads that have rubble, and that of their others."""
    graded = found.blocks[found.blocks.damage.isin(GRADES)].buffer(1).union_all()
    roads = gpd.read_file(layers_of(town)["roads"]).to_crs(found.blocks.crs)
    roads = roads[roads.intersection(graded).length > roads.length / 2]
    rubble = found.roads[found.roads.access == RUBBLE_ON_ROAD].buffer(0.5, cap_style="flat")
    marked = roads.intersection(rubble.union_all()).length > 3  # more than a crossing
    damaged = roads.damage_gra == "Damaged"
    return {
        "damaged_roads_found": round(marked[damaged].mean(), 3),
        "other_roads_marked": round(marked[~damaged].mean(), 3),
    }


def footprint_scores(found):
    """Tell destroyed footprints from standing ones."""
    known = found.buildings[found.buildings.truth != "damaged"]
    fell = known.truth == "destroyed"
    return {
        "auroc": round(roc_auc_score(fell, known.p_collapsed.fillna(0)), 3),
        "f1": round(f1_score(fell, known.state.isin([COLLAPSED, POSSIBLY_COLLAPSED])), 3),
        "destroyed_with_no_collapse_seen": round((known.state[fell] == NO_COLLAPSE_SEEN).mean(), 3),
        "not_assessed": (found.buildings.state == NOT_ASSESSED).sum(),
    }


def report_left_out_events(events, model):
    """Score the fold's maps under the model's calibration, which has seen these events."""
    for scene in events:
        found = measure(scene.inference, scene.layout, on_scale_of(scene, model.card.cover))
        rates = damage_rates(found.blocks, found.counts, found.tiles).of_blocks
        built = by_block(found.tiles[["building_m2"]], found.tiles.block_id, found.blocks)
        said = rates.where(built.building_m2 >= SMALLEST_HOUSE_M2, 0).map(class_of)
        truth = scene.blocks.damage
        sites = found.collapses
        mapped = scene.layout.area
        figures = {
            "km2": round(mapped.area / 1e6, 2),
            "slight_drawn_worse": round((said[truth == SLIGHT] != SLIGHT).mean(), 3),
            "false_sites": (~sites.intersects(scene.buildings.union_all())).sum(),
        }
        if len(scene.buildings):
            destroyed = scene.buildings[scene.buildings.destroyed & scene.buildings.within(mapped)]
            figures["destroyed_found"] = round(destroyed.intersects(sites.union_all()).mean(), 3)
            agreement = cohen_kappa_score(truth, said, labels=GRADES, weights="quadratic")
            figures["weighted_kappa"] = round(agreement, 3)
        show(scene.place, figures)


def report_left_out_towns(towns, scenes, model, folder):
    own, gaps, events = scenes
    for name in TOWNS:
        fitted = calibrated(model, on_one_scale(own, gaps, events, without=name))
        save_model(fitted, folder / f"without_{name}")
        show(f"without {name}", asdict(fitted.card.cover))
    for name, (town_name, image, more) in MAPS.items():
        town = towns / town_name
        layers = layers_of(town) | {option: town / file for option, file in more.items()}
        if image != "before.tif" and (town / "reference_blocks.gpkg").exists():
            layers["reference"] = town / "reference_blocks.gpkg"
        left_out = folder / f"without_{town_name}"
        found = map_damage(Request([town / image], model=left_out, output=folder / name, **layers))
        figures = workload(found)
        if found.reference is not None:
            figures |= block_scores(found) | site_scores(found, town)
        if found.reference is not None and found.roads is not None:
            figures |= road_scores(found, town)
        if found.buildings is not None:
            figures |= footprint_scores(found)
        show(name, figures)


def assessed(model, image, encode=None, **layers):
    found = read_study_area(Request([image], **layers))
    encode = encode or job_encoder(with_cover(model), threads=1)
    seen = encoded(found.imagery, found.layout, encode)
    return grade(measure(seen, found.layout, model.card.cover), model, Settings())


def changes(clean, damage):
    """Compare a map's blocks with other classes for them."""
    before = clean.damage
    return {
        "graded": before.isin(GRADES).sum(),
        "changed": (before != damage)[before.isin(GRADES)].sum(),
        "severe_now_drawn_safe": damage[before == SEVERE].isin([SLIGHT, NO_BUILDINGS]).sum(),
    }


def report_moved_town(town, model, folder):
    """Move and turn a town with its roads, so that the windows and the light fall otherwise."""
    with rasterio.open(town / "ortho.tif") as source:
        pixels = source.read()
        crs = source.crs
        grid = source.transform
    middle = grid * (pixels.shape[2] / 2, pixels.shape[1] / 2)
    moves = {
        "moved half a window": Affine.translation(WINDOW_M / 2, WINDOW_M / 2),
        "turned a quarter": Affine.rotation(90, middle),
    }
    roads = gpd.read_file(layers_of(town)["roads"]).to_crs(crs)
    clean = assessed(model, town / "ortho.tif", roads=roads).blocks
    for name, move in moves.items():
        image = saved(folder / "moved.tif", pixels, crs, move * grid)
        moved_roads = roads.set_geometry(roads.affine_transform(move.to_shapely()))
        blocks = assessed(model, image, roads=moved_roads).blocks
        places = clean.representative_point().affine_transform(move.to_shapely())
        show(f"{town.name} {name}", changes(clean, classes_at(blocks, places)))


def classes_at(blocks, places):
    _, nearest = blocks.sindex.nearest(places, return_all=False)
    return blocks.damage.iloc[nearest].set_axis(places.index)


def report_spoilt_town(town, model, spoilt):
    layers = layers_of(town)
    clean = assessed(model, town / "ortho.tif", **layers).blocks
    for image in spoilt:
        show(image.stem, changes(clean, assessed(model, image, **layers).blocks.damage))
    in_float = assessed(model, town / "ortho.tif", torch_encoder(model, "cpu"), **layers)
    show("float32", changes(clean, in_float.blocks.damage))


def saved(path, pixels, crs, grid):
    shape = dict(zip(("count", "height", "width"), pixels.shape, strict=True))
    with rasterio.open(path, "w", dtype="uint8", crs=crs, transform=grid, **shape) as image:
        image.write(pixels)
    return path


def report_coarser_town(town, model, folder):
    layers = layers_of(town)
    clean = assessed(model, town / "ortho.tif", **layers).blocks
    for pixel_m in (0.75, 1, 1.5):
        with rasterio.open(town / "ortho.tif") as source:
            rows, columns = (int(side * source.res[0] / pixel_m) for side in source.shape)
            grid = source.transform * Affine.scale(source.width / columns, source.height / rows)
            pixels = source.read(out_shape=(rows, columns), resampling=Resampling.average)
            image = saved(folder / "coarser.tif", pixels, source.crs, grid)
        blocks = assessed(model, image, **layers).blocks
        show(f"{pixel_m} m", changes(clean, classes_at(blocks, clean.representative_point())))


def report_rubble_across_the_street(antakya, model, folder):
    """Keep a third of the intact town's blocks at a time, and bury all the ground around them."""
    layers = layers_of(antakya)
    clean = assessed(model, antakya / "before.tif", **layers).blocks
    with rasterio.open(antakya / "ortho.tif") as source:
        heap = source.read()[:, 520:640, 1130:1210]  # collapsed apartment blocks
    with rasterio.open(antakya / "before.tif") as source:
        pixels = source.read()
        crs = source.crs
        grid = source.transform
    more = np.subtract(pixels.shape, heap.shape)
    rubble = np.pad(heap, [(0, extra) for extra in more], "symmetric")
    classes = []
    for turn in range(3):
        intact = clean[clean.damage == SLIGHT][turn::3]
        outside = geometry_mask(intact.buffer(4), pixels.shape[1:], grid)
        image = saved(folder / "buried.tif", np.where(outside, rubble, pixels), crs, grid)
        blocks = assessed(model, image, **layers).blocks
        classes += classes_at(blocks, intact.representative_point()).tolist()
    show("amid rubble", {"intact": len(classes), "changed": len(classes) - classes.count(SLIGHT)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("towns", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("spoilt", type=Path, nargs="*")
    parser.add_argument("--fold", required=True)
    parser.add_argument("--model", default="cct")
    options = parser.parse_args()
    model = load_model(options.model)
    towns = options.towns
    folder = options.folder

    scenes = read_scenes(towns, model, load_model(options.fold))
    report_left_out_towns(towns, scenes, model, folder)
    report_left_out_events([scene for scene in on_one_scale(*scenes) if scene.shift], model)
    cover = load_model(folder / "without_kahramanmaras").card.cover
    left_out = replace(model, card=replace(model.card, cover=cover))
    report_moved_town(towns / "kahramanmaras", left_out, folder)
    report_spoilt_town(towns / "antakya", model, options.spoilt)
    report_coarser_town(towns / "antakya", model, folder)
    report_rubble_across_the_street(towns / "antakya", model, folder)
    for name in ("antakya", "caraballeda"):  # trained on
        show(f"{name} before", workload(assessed(model, towns / name / "before.tif")))


if __name__ == "__main__":
    main()

"""Fit every number of a model's calibration, on ground that it never trained on.

    python pipelines/calibrate.py $GEODAMAGE_DATA/towns MODEL --fold FOLD -o FOLDER

That ground is three towns, which MODEL maps, and the events that FOLD left out, which FOLD maps. It
is a model of the same recipe. The towns are dense, so a fit to them alone would lose lone ruins.

The numbers of the rubble map are fitted to the classes of blocks, and those of the sites to
destroyed buildings.
"""

import argparse
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from scipy import optimize, sparse
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from geodamage.classes import CELL_M, GRADES, SLIGHT, WINDOW_PX, grade
from geodamage.damage.assessment import measure
from geodamage.damage.calibration import calibrate, rubble_evidence, rubble_log_odds
from geodamage.damage.partitions import partitions
from geodamage.damage.tiles import grade_chances
from geodamage.damage.vote import SMALLEST_HOUSE_M2
from geodamage.geometry import containing_polygon, split_by_grid
from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import read_pixels
from geodamage.inference.cover_raster import CoverRaster
from geodamage.inference.encoding import encode_chunk
from geodamage.inference.store import Inference
from geodamage.inference.windows import chunks
from geodamage.inference.worker import job_encoder
from geodamage.models.card import Calibration
from geodamage.models.folder import load_model, save_model, with_cover
from geodamage.training.cover_windows import FALLEN, HALF_FALLEN
from geodamage.validation.cell_update import shares_in_partition
from geodamage.validation.head_update import SLIP
from geodamage.vectors.blocks import named_blocks
from geodamage.vectors.layout import Layout
from geodamage.workflows import Request
from geodamage.workflows.study_area import read_study_area
from pipelines.remake.training_areas import (
    read_buildings,
    read_training_areas,
    scene_paths,
)

# Each town's scenes, and whether anything had collapsed in each.
TOWNS = {
    "kahramanmaras": {"ortho.tif": True, "before.tif": False},
    "amatrice": {"ortho.tif": True, "hazy.tif": True},
    "san_felipe": {"ortho.tif": False},
}
LAYERS = {
    "kahramanmaras": {"roads": "roads.shp", "admin": "admin.geojson"},
    "amatrice": {"blocks": "cells.gpkg"},
    "antakya": {"roads": "roads.gpkg"},
    "caraballeda": {"blocks": "cells.gpkg"},
}
POINT_FILES = (".shp", ".geojson")
EVENTS = ("ludian", "islahiye", "joplin-tornado", "santa-rosa-wildfire", "port", "namie")
SQUARE_M = 48  # an event's blocks: a small street block, and out of step with the windows
FEWEST_BUILDINGS = 3  # for such a square to have a true class
MOST_SCENES = 80  # of an event
MISS_COST = 2  # a damaged block counts as this many slight ones, as in training
# From a building's centre, for a site to be on it.
POINT_REACH_M = 20
FOOTPRINT_REACH_M = 2
# Where the search starts. So gentle a slope rejects no site, and keeps each one's log-odds legible.
START = Calibration(rubble_from=0.1, built_weight=1, site_slope=0.1, site_bias=0, class_slope=2)


@dataclass(frozen=True)
class Scene:
    """A scene as the network saw it, beside what the experts saw."""

    place: str
    layout: Layout
    inference: Inference
    blocks: gpd.GeoDataFrame  # with their true `damage`
    buildings: gpd.GeoDataFrame  # the damaged ones, with whether each is `destroyed`
    shift: float = 0.0  # puts the log-odds of the network that mapped it on the model's scale


def layers_of(town):
    """Return the options with which a town's folder is mapped."""
    return {option: town / file for option, file in LAYERS.get(town.name, {}).items()}


def encoded(imagery, layout, encode):
    """Return what the network sees of some imagery, as `map` does, but in this process."""
    covers = {}
    tiles = {}
    for chunk in chunks(layout, WINDOW_PX):
        view, _ = encode_chunk(chunk, read_pixels(imagery, chunk.bounds), encode)
        covers[chunk.west, chunk.north] = view.cover
        tiles[chunk.west, chunk.north] = view.tiles
    return Inference(list(covers), CoverRaster(covers.get, WINDOW_PX), None, tiles.get)


def damaged_buildings(town, crs):
    """Return the ground within which a site is on each destroyed or damaged building."""
    if (town / "reference_buildings.gpkg").exists():
        graded = gpd.read_file(town / "reference_buildings.gpkg").to_crs(crs)
        words = graded.truth
        reach_m = FOOTPRINT_REACH_M
    else:
        path = next(one for one in town.glob("reference_points.*") if one.suffix in POINT_FILES)
        graded = gpd.read_file(path).to_crs(crs)
        words = graded.damage_gra.str.lower()
        reach_m = POINT_REACH_M
    circles = graded.representative_point().buffer(reach_m)
    buildings = gpd.GeoDataFrame({"destroyed": words == "destroyed"}, geometry=circles)
    return buildings[words.isin(["destroyed", "damaged"])]


def town_scenes(towns, model):
    """Run the model's network on every scene of TOWNS."""
    encode = job_encoder(with_cover(model), threads=1)
    scenes = []
    for name, images in TOWNS.items():
        town = towns / name
        for image, has_ruins in images.items():
            found = read_study_area(Request([town / image], **layers_of(town)))
            layout = found.layout
            seen = encoded(found.imagery, found.layout, encode)
            buildings = damaged_buildings(town, layout.blocks.crs)
            if has_ruins:
                blocks = gpd.read_file(town / "reference_blocks.gpkg").to_crs(layout.blocks.crs)
            else:
                blocks = layout.blocks.assign(damage=SLIGHT)
                buildings = buildings[:0]
            scenes.append(Scene(name, layout, seen, blocks, buildings))
    return scenes


def event_scenes(fold):
    """Run a model's network on the events that it left out, which are cut into squares."""
    encode = job_encoder(with_cover(fold), threads=1)
    grounds = read_training_areas(Path(__file__).with_name("grounds.toml"))
    left_out = set(EVENTS) & set(fold.card.training["left_out"])
    return [event_scene(ground, encode) for ground in grounds if ground.name in left_out]


def event_scene(ground, encode):
    largest_first = sorted(scene_paths(ground), key=lambda path: -path.stat().st_size)
    imagery = open_imagery(largest_first[:MOST_SCENES])
    squares, _ = split_by_grid(np.array([imagery.outline]), SQUARE_M)
    squares = gpd.GeoDataFrame(geometry=squares[shapely.area(squares) > 0], crs=imagery.crs)
    blocks = named_blocks(squares).assign(damage=SLIGHT)
    graded = read_buildings(ground, gpd.GeoSeries([imagery.outline], crs=imagery.crs))
    hit = graded.state.isin([FALLEN, HALF_FALLEN])
    if len(graded):  # else nothing collapsed there
        by_block = hit.groupby(
            containing_polygon(graded.geometry.to_numpy(), blocks.geometry.to_numpy())
        )
        rates = by_block.mean()[by_block.size() >= FEWEST_BUILDINGS].drop(-1, errors="ignore")
        blocks = blocks.iloc[rates.index].assign(damage=rates.map(grade).array)
    layout = Layout(blocks.reset_index(drop=True), blocks.union_all(), imagery.outline)
    circles = graded.representative_point().buffer(FOOTPRINT_REACH_M)
    buildings = gpd.GeoDataFrame({"destroyed": graded.state == FALLEN}, geometry=circles)[hit]
    return Scene(ground.name, layout, encoded(imagery, layout, encode), layout.blocks, buildings)


def read_scenes(towns, model, fold):
    """Return the towns, how much fainter the model sees each than the fold does, and the events."""
    own = town_scenes(towns, model)
    gaps = [
        mean_log_odds(ours) - mean_log_odds(theirs)
        for ours, theirs in zip(own, town_scenes(towns, fold), strict=True)
    ]
    return own, pd.Series(gaps).groupby([scene.place for scene in own]).mean(), event_scenes(fold)


def on_one_scale(own, gaps, events, without=None):
    """Return all the scenes but those of one town. A shorter run is more ready to see rubble."""
    shift = gaps[gaps.index != without].mean()
    kept = [scene for scene in own if scene.place != without]
    return kept + [replace(scene, shift=shift) for scene in events]


def on_scale_of(scene, calibration):
    """Return a calibration for the network that mapped a scene."""
    threshold = expit(logit(calibration.rubble_from) - scene.shift)
    return replace(calibration, rubble_from=float(threshold))


def mean_log_odds(scene):
    """Return the network's mean log-odds of rubble over what is built. It needs no labels."""
    (rubble, _), built_m2 = block_cells(scene)
    return np.average(rubble, weights=built_m2.sum(0))


def block_cells(scene):
    """Return the evidence in some cells, and the (blocks, cells) square metres built on them."""
    evidence = []
    built_m2 = []
    for chunk in partitions(scene.inference, scene.layout):
        cover = calibrate(chunk.cover, START)
        built = ((cover.standing + cover.rubble) * chunk.plots).ravel()
        shares = shares_in_partition(scene.blocks.geometry.to_numpy(), chunk)
        used = np.flatnonzero(built * shares.sum(0))
        terms = rubble_evidence(chunk.cover.probabilities, cover.seen)
        terms[0] += scene.shift
        evidence.append(terms.reshape(len(terms), -1)[:, used])
        built_m2.append(shares[:, used] * built[used] * CELL_M**2)
    return np.hstack(evidence).astype(float), sparse.hstack(built_m2)


def fit_rubble(scenes):
    """Return the calibration under which the experts' classes are likeliest."""
    evidence, built_m2 = zip(*map(block_cells, scenes), strict=True)
    evidence = np.hstack(evidence)
    built_m2 = sparse.block_diag(built_m2, "csr")
    truth = pd.concat(scene.blocks.damage for scene in scenes).map(GRADES.index).to_numpy(int)
    graded = built_m2.sum(1) >= SMALLEST_HOUSE_M2
    truth = truth[graded]
    weights = np.where(truth > 0, MISS_COST, 1)
    shares = sparse.csr_array(built_m2[graded] / built_m2[graded].sum(1)[:, None])

    def calibration(numbers):
        threshold, built_weight, class_slope = numbers.tolist()
        return replace(
            START,
            rubble_from=float(expit(threshold)),
            built_weight=built_weight,
            class_slope=class_slope,
        )

    def cost(numbers):
        tried = calibration(numbers)
        rates = shares @ expit(rubble_log_odds(evidence, tried))
        chances = grade_chances(rates, tried.class_slope)[np.arange(len(rates)), truth]
        return -np.log((1 - SLIP) * chances + SLIP / len(GRADES)) @ weights

    start = [logit(START.rubble_from), START.built_weight, START.class_slope]
    monotone = [(None, None), (0, None), (0, None)]
    return calibration(optimize.minimize(cost, start, bounds=monotone).x)


def judged_sites(scene, calibration):
    """Return the sites that are `true`, on a destroyed building, or false, near no damaged one."""
    sites = measure(scene.inference, scene.layout, on_scale_of(scene, calibration)).collapses
    # The experts graded no building outside their blocks.
    sites = sites[sites.intersects(shapely.union_all(scene.blocks.geometry))]
    site, building = scene.buildings.sindex.query(sites.geometry, "intersects")
    true = sites.index.isin(sites.index[site[scene.buildings.destroyed.to_numpy(bool)[building]]])
    return sites.assign(true=true)[true | ~sites.index.isin(sites.index[site])]


def fit_sites(scenes, calibration):
    """Return the calibration with a logistic fit of the sites to the peaks of their rubble."""
    tables = [judged_sites(scene, calibration)[["p_collapsed", "true"]] for scene in scenes]
    sites = pd.concat(tables)
    log_odds = logit(sites[["p_collapsed"]]) / calibration.site_slope
    fitted = LogisticRegression().fit(log_odds, sites.true)
    return replace(calibration, site_slope=fitted.coef_.item(), site_bias=fitted.intercept_.item())


def calibrated(model, scenes):
    """Return the model with the calibration that these scenes give."""
    numbers = asdict(fit_sites(scenes, fit_rubble(scenes)))
    cover = Calibration(**{name: value and round(value, 3) for name, value in numbers.items()})
    places = sorted({scene.place for scene in scenes})
    training = model.card.training | {"calibrated_on": places}
    return replace(model, card=replace(model.card, cover=cover, training=training))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("towns", type=Path)
    parser.add_argument("model")
    parser.add_argument("--fold", required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    model = load_model(options.model)
    if model.card.cover is None:
        parser.error(f"{options.model} draws no cover map, so it has nothing to calibrate")
    scenes = read_scenes(options.towns, model, load_model(options.fold))
    model = calibrated(model, on_one_scale(*scenes))
    save_model(model, options.output)
    print(model.card.cover)


if __name__ == "__main__":
    main()

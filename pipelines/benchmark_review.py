"""Score the count and the refit that follow from `review`, with answers simulated from references.

    python pipelines/benchmark_review.py $GEODAMAGE_DATA runs/review [--only count|refit|blocks]

It prints the figures of docs/checking.md. A second run reuses the chunks of its maps.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from geodamage.classes import COLLAPSED, PIXEL_M, POSSIBLY_COLLAPSED
from geodamage.classes import grade as class_of
from geodamage.damage.assessment import grade, measure
from geodamage.damage.calibration import LOWEST_SHIFT
from geodamage.damage.damage_map import Settings
from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import read_pixels
from geodamage.labels.answers import as_answers
from geodamage.labels.log import Log
from geodamage.models.card import MEAN, STD
from geodamage.project.folder import Project
from geodamage.validation.accuracy import figures
from geodamage.validation.estimator import Sample, interval
from geodamage.validation.sampling import (
    asking_order,
    draw_sample,
    footprint_frame,
    sample_questions,
    seen_ground,
    square_frame,
    stratify,
)
from geodamage.workflows import Request, map_damage
from geodamage.workflows.refitting import kept_for_refit, regrade

ANSWERS = 100
DRAWS = 1000
RARE = 0.01
REFIT_ANSWERS = 40
REFIT_DRAWS = 20
CHIP_M = 20
CHIP_PX = 112


def mapped(folder, image, **layers):
    """Map a town, and return its output folder and the model's own results."""
    map_damage(Request([image], output=folder, **layers))
    output = Project(folder)
    return output, output.results()


def counts_in(outlines, centres):
    return np.bincount(outlines.sindex.query(centres, "within")[1], minlength=len(outlines))


def sampled(strata, counts, seed):
    """Return a sample's answers, and the true total."""
    asked = asking_order(strata, seed)[:ANSWERS]
    answers = counts[asked].astype(float)
    return Sample(strata[asked], np.bincount(strata), answers, answers, answers), counts.sum()


def coverage_and_width(samples, level=0.95):
    ends = [(*interval(one, level=level), truth) for one, truth in samples]
    low, high, truth = np.transpose(ends)
    return ((low <= truth) & (truth <= high)).mean(), ((high - low) / 2 / truth).mean()


def width_at(samples, coverage):
    """Return the half-width of the narrowest intervals that hold the truth so often."""
    low = 0.8
    high = 0.9999
    for _ in range(8):
        level = (low + high) / 2
        low, high = (
            (level, high) if coverage_and_width(samples, level)[0] < coverage else (low, level)
        )
    return coverage_and_width(samples, high)[1]


def count_figures(frame, ruins, buildings):
    """Score the interval on a frame, as it is, with its scores shuffled, and with few collapses."""
    rng = np.random.default_rng(0)
    strata = stratify(frame.chance.to_numpy(float))
    counts = counts_in(frame, ruins)
    seeds = range(DRAWS)
    holders = np.repeat(np.arange(len(frame)), counts)
    rare = (rng.choice(holders, round(RARE * buildings), replace=False) for _ in seeds)
    cases = {
        "holds": [sampled(strata, counts, seed) for seed in seeds],
        "scores shuffled": [sampled(rng.permutation(strata), counts, seed) for seed in seeds],
        "1% collapsed": [
            sampled(strata, np.bincount(kept, minlength=len(frame)), seed)
            for seed, kept in enumerate(rare)
        ],
    }
    found = {name: coverage_and_width(samples)[0] for name, samples in cases.items()}
    simple = [sampled(np.zeros_like(strata), counts, seed) for seed in seeds]
    widths = coverage_and_width(cases["holds"])[1], width_at(simple, found["holds"])
    return {"truth": counts.sum(), **found, "width": widths[0], "simple random": widths[1]}


def count_table(data, runs):
    amatrice = data / "towns/amatrice"
    islahiye = data / "training/islahiye"
    towns = {
        "amatrice": (amatrice, "footprints.gpkg", "reference_buildings.gpkg", "truth"),
        "islahiye": (islahiye, "buildings.gpkg", "buildings.gpkg", "damage"),
    }
    rows = {}
    for name, (town, footprints, reference, column) in towns.items():
        _, results = mapped(runs / name, town / "ortho.tif", footprints=town / footprints)
        graded = gpd.read_file(town / reference).to_crs(results.blocks.crs)
        ruins = graded[graded[column] == "destroyed"].representative_point()
        rows[name, "footprints"] = count_figures(
            footprint_frame(results.buildings), ruins, len(graded)
        )
        ground = seen_ground(results)
        squares = square_frame(ground, results)
        ruins = ruins.iloc[np.unique(ground.sindex.query(ruins, "intersects")[0])]
        rows[name, "squares"] = count_figures(squares, ruins, len(graded))
    return pd.DataFrame(rows).T


def peer_embeddings(image, buildings):
    """Return DINOv2-small's class token and mean patch token for a chip around each building."""
    import torch
    from transformers import AutoModel

    bounds = buildings.total_bounds.round() + np.array([-1, -1, 1, 1]) * CHIP_M
    rgb = (read_pixels(open_imagery([image]), tuple(bounds)).rgb / 255 - MEAN) / STD
    centres = buildings.centroid
    side = round(CHIP_M / PIXEL_M)
    corners = (np.c_[bounds[3] - centres.y, centres.x - bounds[0]] / PIXEL_M - side / 2).astype(int)
    chips = torch.tensor(np.array([rgb[row:, column:][:side, :side] for row, column in corners]))
    chips = torch.nn.functional.interpolate(
        chips.float().permute(0, 3, 1, 2), CHIP_PX, mode="bicubic"
    )
    backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    with torch.inference_mode():
        tokens = torch.cat([backbone(batch).last_hidden_state for batch in chips.split(32)])
    return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).numpy()


def refit_figures(results, kept, town, embeddings):
    """Score the other buildings, and every cell, with no answers, with refit, and by the peer."""
    buildings = results.buildings
    crs = results.blocks.crs
    graded = gpd.read_file(town / "reference_buildings.gpkg").to_crs(crs)
    centres = graded.representative_point()
    cells = gpd.read_file(town / "reference_blocks.gpkg")
    truth = graded.truth.array[centres.sindex.nearest(buildings.representative_point(), False)[1]]
    cell_ids = results.blocks.sindex.query(cells.to_crs(crs).centroid, "within")[1]
    cell_ids = results.blocks.block_id.array[cell_ids]

    def scores(hit, classes, others):
        kappa = figures(cells.damage, classes.reindex(cell_ids).fillna("not_assessed"))
        return f1_score(truth[others] == "destroyed", hit[others]), kappa["weighted_kappa"]

    def of_map(damage_map, others):
        hit = damage_map.buildings.state.isin([COLLAPSED, POSSIBLY_COLLAPSED]).to_numpy()
        return scores(hit, damage_map.blocks.set_index("block_id").damage, others)

    rows = []
    for seed in range(REFIT_DRAWS):
        drawn = draw_sample(footprint_frame(buildings), seed)[:REFIT_ANSWERS]
        questions = sample_questions(drawn, results)
        said = counts_in(questions, centres[graded.truth == "destroyed"])
        answers = questions[["question_id"]].assign(collapsed=said, author="simulated")
        log = Log.empty(crs).with_labels(as_answers(answers, questions))
        refitted = regrade(results, log, *kept)
        peer = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        hit = peer.fit(embeddings[drawn.index], said > 0).predict(embeddings)
        by_share = pd.Series(hit).groupby(buildings.block_id).mean().map(class_of)
        # As the buildings that are only damaged count neither way, they are not scored.
        others = ~buildings.index.isin(drawn.index) & (truth != "damaged")
        maps = of_map(results, others), of_map(refitted.damage_map, others)
        rows.append([*maps[0], *maps[1], *scores(hit, by_share, others), refitted.learned])
    names = [f"{score} {way}" for way in ("none", "refit", "peer") for score in ("F1", "kappa")]
    return pd.DataFrame(rows, columns=[*names, "learned"]).mean()


def misset(results, model, stored):
    """Return a map, and what its run keeps, by the same model made as timid as it can be."""
    learned = [LOWEST_SHIFT] + [0] * model.card.settings["cell_features"]
    stored = stored._replace(calibration=replace(stored.calibration, learned=learned))
    model = replace(model, card=replace(model.card, cover=stored.calibration))
    measured = measure(*stored)
    return replace(results, **vars(grade(measured, model, Settings()))), (model, measured, stored)


def refit_table(data, runs):
    town = data / "towns/amatrice"
    rows = {}
    layers = {"blocks": town / "cells.gpkg", "footprints": town / "footprints.gpkg"}
    for scene in ("ortho", "hazy"):
        image = town / f"{scene}.tif"
        saved = runs / f"peer-{scene}.npy"
        output, results = mapped(runs / f"amatrice-cells-{scene}", image, **layers)
        if not saved.exists():
            np.save(saved, peer_embeddings(image, results.buildings))
        model, _, stored = kept = kept_for_refit(output, results)
        rows[scene] = refit_figures(results, kept, town, np.load(saved))
        if scene == "ortho":
            timid, its_run = misset(results, model, stored)
            rows["misset"] = refit_figures(timid, its_run, town, np.load(saved))
    return pd.DataFrame(rows).T


def blocks_table(data, runs):
    from pipelines.benchmark_labels import block_kappas  # `count` does without its torch

    town = data / "towns/kahramanmaras"
    layers = {"roads": "roads.shp", "admin": "admin.geojson", "reference": "reference_blocks.gpkg"}
    layers = {name: town / file for name, file in layers.items()}
    output, _ = mapped(runs / town.name, town / "ortho.tif", **layers)
    return pd.DataFrame([block_kappas(town, output.path)], [town.name])


if __name__ == "__main__":
    tables = {"count": count_table, "refit": refit_table, "blocks": blocks_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--only", choices=tables)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else tables:
        print(tables[name](arguments.data, arguments.runs).round(3).to_string(), "\n", flush=True)

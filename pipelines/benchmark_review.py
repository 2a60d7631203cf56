"""Score the count and the refit that follow from `review`, with answers simulated from references.

    python pipelines/benchmark_review.py $GEODAMAGE_DATA runs/review [--only TABLE]

It prints figures for docs/accuracy.md. A second run reuses the chunks of its maps.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.metrics import f1_score

from geodamage.classes import (
    COLLAPSED,
    LIKELY,
    POSSIBLE,
    POSSIBLY_COLLAPSED,
    POSSIBLY_COLLAPSED_FROM,
)
from geodamage.damage.damage_map import FEWEST_ANSWERS
from geodamage.labels.answers import as_answers
from geodamage.labels.log import Log
from geodamage.limits import SAMPLE_SIZE
from geodamage.project.folder import Project
from geodamage.validation.accuracy import figures
from geodamage.validation.sampling import (
    asking_order,
    draw_sample,
    footprint_frame,
    sample_questions,
    seen_ground,
    site_questions,
    square_frame,
    stratify,
)
from geodamage.validation.stratified import Sample, expected_answers, interval, total
from geodamage.workflows import Request, map_damage
from geodamage.workflows.refitting import kept_for_refit, regrade

ANSWERS = 100
DRAWS = 1000
RARE = 0.01
CITY = 50_000  # buildings
CITY_DRAWS = 5000  # as one rare find moves the count by many times the truth
DISTRICTS = (0.3, 0.3, 0.25, 0.15)
RECALL = 0.5  # of the made-up city's map
REFIT_ANSWERS = 40
REFIT_DRAWS = 20
FALSE_SITES = 20
SITE_DRAWS = 4


def mapped(folder, image, **layers):
    """Map a town, and return its output folder and the model's own results."""
    map_damage(Request([image], output=folder, **layers))
    output = Project(folder)
    return output, output.results()


def counts_in(outlines, centres):
    return np.bincount(outlines.sindex.query(centres, "within")[1], minlength=len(outlines))


def as_sample(strata, sizes, answers):
    """Return drawn outlines with a row of answers from each person, NaN where they gave none."""
    answers = np.atleast_2d(answers).astype(float)
    opinions = np.isfinite(answers).sum(0)
    mean = np.nansum(answers, 0) / np.where(opinions, opinions, np.nan)
    return Sample(strata, sizes, np.fmin.reduce(answers), mean, np.fmax.reduce(answers), opinions)


def sampled(strata, counts, seed):
    """Return a sample's answers, and the true total."""
    asked = asking_order(strata, seed)[:ANSWERS]
    return as_sample(strata[asked], np.bincount(strata), counts[asked]), counts.sum()


def made_up_city(share, false_alarms, rng):
    """Return each building's collapse, district and stratum, and whether the map marks it.

    The first district is hit hardest, and the second has the most false marks.
    """
    district = rng.choice(len(DISTRICTS), CITY, p=DISTRICTS)
    weakness = rng.normal(size=CITY) + 0.5 * (district == 0)
    collapsed = weakness > np.quantile(weakness, 1 - share)
    scores = rng.normal(size=CITY) + 0.5 * (district == 1)
    scores[~collapsed] -= np.quantile(scores[~collapsed], 1 - false_alarms)
    scores[collapsed] -= np.quantile(scores[collapsed], 1 - RECALL)
    marked = scores > 0
    strata = stratify(expit(1.5 * scores + logit(POSSIBLY_COLLAPSED_FROM)), marked)
    return collapsed, district, strata, marked


def city_figures(share, false_alarms=0.005, answers=ANSWERS, wrong=(0, 0), twice=0, untold=0):
    """Score the count of a made-up city, and those of its districts.

    `wrong` is the shares of false and of missed answers, `twice` that of questions with a second
    opinion, and `untold` that of standing outlines which cannot be told: of ruins, twice as many.
    """
    rng = np.random.default_rng(0)
    collapsed, district, strata, marked = made_up_city(share, false_alarms, rng)
    sizes = np.bincount(strata)
    turns = strata[asking_order(strata, 0)[:SAMPLE_SIZE]]
    members = [np.flatnonzero(strata == stratum) for stratum in range(len(sizes))]
    truths = [collapsed.sum(), *np.bincount(district, collapsed)]
    rows = []
    for _ in range(DRAWS if any(wrong) or untold else CITY_DRAWS):
        drawn = np.empty_like(turns)  # as `asking_order` would, without shuffling the whole city
        for stratum, own in enumerate(members):
            drawn[turns == stratum] = rng.choice(own, (turns == stratum).sum(), replace=False)
        truth = collapsed[drawn[:answers]]
        said = (truth ^ (rng.random((2, answers)) < np.where(truth, *wrong[::-1]))).astype(float)
        said[1, rng.random(answers) >= twice] = np.nan
        said[:, rng.random(answers) < untold * (1 + truth)] = np.nan
        sample = as_sample(turns, sizes, said)
        parts = [True, *(district[drawn] == number for number in range(len(DISTRICTS)))]
        for number, part in enumerate(parts[: 1 if any(wrong) or untold else None]):
            if expected_answers(sample, part) >= FEWEST_ANSWERS:
                rows.append([number, truths[number], total(sample, part), *interval(sample, part)])
    found = pd.DataFrame(rows, columns=["part", "truth", "count", "low", "high"])
    scores = {
        "holds": found.truth.between(found.low, found.high),
        "bias": found["count"] / found.truth - 1,
    }
    by_part = pd.DataFrame(scores).groupby(found.part).mean()
    city = found[found.part == 0]
    districts = by_part[1:]
    return {
        "truth": truths[0],
        "marked": marked.sum(),
        "of them true": (marked & collapsed).sum(),
        **by_part.loc[0],
        "zeros": (city["count"].round() == 0).sum(),
        "error of bias": city["count"].sem() / truths[0],
        **city[["count", "low", "high"]].median(),
        "districts": len(districts),
        "least holds": districts.holds.min(),
        "most bias": districts.bias.abs().max(),
    }


def city_table(*_):
    careless = {"wrong": (0.01, 0.1)}
    cases = {
        "": {},
        "2% false marks": {"false_alarms": 0.02},
        "5% cannot tell": {"untold": 0.05},
        "mistakes": careless,
        "mistakes, second opinions": careless | {"twice": 0.2},
        "mistakes, 1,000 answers": careless | {"answers": 1000},
        "mistakes, 1,000, second opinions": careless | {"answers": 1000, "twice": 0.2},
    }
    rows = {
        (name, share): city_figures(share, **case)
        for name, case in cases.items()
        for share in (0.002, 0.01, 0.3)
    }
    return pd.DataFrame(rows).T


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
    strata = stratify(frame.chance.to_numpy(float), frame.marked.to_numpy(bool))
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


def refit_figures(results, kept, town):
    """Score the footprints that were not asked about, and every cell, before and after refit."""
    buildings = results.buildings
    crs = results.blocks.crs
    graded = gpd.read_file(town / "reference_buildings.gpkg").to_crs(crs)
    centres = graded.representative_point()
    cells = gpd.read_file(town / "reference_blocks.gpkg")
    truth = graded.truth.array[centres.sindex.nearest(buildings.representative_point(), False)[1]]
    cell_ids = results.blocks.sindex.query(cells.to_crs(crs).centroid, "within")[1]
    cell_ids = results.blocks.block_id.array[cell_ids]

    def scores(damage_map, others):
        fell = truth[others] == "destroyed"
        state = damage_map.buildings.state[others]
        hit = state.isin([COLLAPSED, POSSIBLY_COLLAPSED])
        classes = damage_map.blocks.set_index("block_id").damage[cell_ids]
        return {
            "F1": f1_score(fell, hit),
            "recall": hit[fell].mean(),
            "on a site": buildings[others][fell]
            .intersects(damage_map.collapses.union_all())
            .mean(),
            "F1 of collapsed": f1_score(fell, state == COLLAPSED),
            "kappa": figures(cells.damage, classes)["weighted_kappa"],
        }

    rows = []
    for seed in range(REFIT_DRAWS):
        drawn = draw_sample(footprint_frame(buildings), seed)[:REFIT_ANSWERS]
        questions = sample_questions(drawn, results)
        said = truth[drawn.index] == "destroyed"
        refitted = regrade(results, answered(questions, said), *kept)
        # As the buildings that are only damaged count neither way, they are not scored.
        others = ~buildings.index.isin(drawn.index) & (truth != "damaged")
        rows.append(
            compared(scores(results, others), scores(refitted.damage_map, others), refitted)
        )
    found = pd.DataFrame(rows)
    gains = found["F1 after"] - found["F1 before"]
    return {**found.mean(), "least gain": gains.min(), "error of gain": gains.sem()}


def answered(questions, collapsed):
    answers = questions[["question_id"]].assign(collapsed=collapsed * 1, author="simulated")
    return Log.empty(questions.crs).with_labels(as_answers(answers, questions))


def compared(before, after, refitted):
    sides = {"before": before, "after": after}
    pairs = {f"{name} {when}": side[name] for name in before for when, side in sides.items()}
    return pairs | {"learned": refitted.learned}


def refit_table(data, runs):
    town = data / "towns/amatrice"
    rows = {}
    layers = {"blocks": town / "cells.gpkg", "footprints": town / "footprints.gpkg"}
    for scene in ("ortho", "hazy"):
        output, results = mapped(runs / f"amatrice-cells-{scene}", town / f"{scene}.tif", **layers)
        rows[scene] = refit_figures(results, kept_for_refit(output, results), town)
    return pd.DataFrame(rows)


def site_figures(town_map, ruins, doubtful):
    """Mark some false sites and nothing else, and see what becomes of the other sites.

    A site is true if it lies on a ruin, and false if it is far from any, and from any damage.
    """
    output, results = town_map
    kept = kept_for_refit(output, results)
    sites = results.collapses
    true = sites[sites.dwithin(ruins.to_crs(sites.crs).union_all(), 3)]
    false = sites[~sites.dwithin(pd.concat([ruins, doubtful]).to_crs(sites.crs).union_all(), 15)]

    def scores(damage_map, others):
        shown = damage_map.collapses.union_all()
        return {
            "false shown": others.intersects(shown).sum(),
            "true shown": true.intersects(shown).sum(),
            "likely hidden": (~sites[sites.certainty == LIKELY].intersects(shown)).sum(),
        }

    rows = []
    for seed in range(SITE_DRAWS):
        marked = false.sample(FALSE_SITES, random_state=seed)
        asked = replace(results, collapses=marked.assign(certainty=POSSIBLE, verified=None, rank=1))
        refitted = regrade(results, answered(site_questions(asked), False), *kept)
        others = false.drop(marked.index)
        rows.append(
            compared(scores(results, others), scores(refitted.damage_map, others), refitted)
        )
    return pd.DataFrame(rows).mean()


def sites_table(data, runs):
    town = data / "towns/kahramanmaras"
    points = gpd.read_file(town / "reference_points.shp")
    ruins = gpd.read_file(town / "destroyed.gpkg").to_crs(points.crs).geometry
    found = mapped(runs / f"{town.name}-whole", town / "ortho.tif")
    rows = {town.name: site_figures(found, ruins, points.geometry)}
    town = data / "towns/san_felipe"
    points = gpd.read_file(town / "reference_points.geojson").geometry
    found = mapped(runs / town.name, town / "ortho.tif")
    rows[town.name] = site_figures(found, points[:0], points)
    return pd.DataFrame(rows)


def blocks_table(data, runs):
    from pipelines.benchmark_labels import block_kappas  # `count` does without its torch

    town = data / "towns/kahramanmaras"
    layers = {"roads": "roads.shp", "admin": "admin.geojson", "reference": "reference_blocks.gpkg"}
    layers = {name: town / file for name, file in layers.items()}
    output, _ = mapped(runs / town.name, town / "ortho.tif", **layers)
    return pd.DataFrame([block_kappas(town, output.path)], [town.name])


if __name__ == "__main__":
    tables = {
        "city": city_table,
        "count": count_table,
        "refit": refit_table,
        "sites": sites_table,
        "blocks": blocks_table,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--only", choices=tables)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else tables:
        print(tables[name](arguments.data, arguments.runs).round(3).to_string(), "\n", flush=True)

"""Score a town with no labels and with twenty, beside logistic regression on DINOv2 embeddings.

    python pipelines/benchmark_labels.py TOWN MAP_FOLDER

TOWN holds ortho.tif and reference_blocks.gpkg. MAP_FOLDER is from `geodamage map --reference`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from rasterio.features import geometry_mask
from rasterio.transform import from_bounds
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

from geodamage.classes import GRADES, PIXEL_M, WINDOW_PX
from geodamage.damage.vote import block_chances
from geodamage.geometry import containing_polygon
from geodamage.imagery.opening import open_imagery
from geodamage.imagery.reader import read_pixels
from geodamage.models.card import MEAN, STD
from geodamage.project.folder import Project
from geodamage.validation.accuracy import calibration_error
from geodamage.vectors.vocabulary import Vocabulary
from geodamage.workflows.refitting import kept_for_refit, regrade
from geodamage.workflows.revising import region_of
from pipelines.remake.teacher import TEACHER

LABELS = 20
DRAWS = 20


def peer_embeddings(image, shapes):
    """Return the mean DINOv2 patch token inside each block, from a square around it."""
    imagery = open_imagery([image])
    backbone = AutoModel.from_pretrained(TEACHER).eval()
    found = []
    for shape in shapes:
        west, south, east, north = shape.bounds
        side = max(east - west, north - south, WINDOW_PX * PIXEL_M)
        x = (west + east) / 2
        y = (south + north) / 2
        bounds = x - side / 2, y - side / 2, x + side / 2, y + side / 2
        rgb = read_pixels(imagery, bounds, side / WINDOW_PX).rgb
        inside = geometry_mask(
            [shape], (16, 16), from_bounds(*bounds, 16, 16), all_touched=True, invert=True
        )
        with torch.inference_mode():
            tokens = backbone(torch.tensor((rgb / 255 - MEAN) / STD).float().permute(2, 0, 1)[None])
        found.append(tokens.last_hidden_state[0, 1:].numpy()[inside.ravel()].mean(0))
    return np.array(found)


def confidence_figures(damage_map):
    reference = damage_map.reference
    blocks = damage_map.blocks.iloc[
        containing_polygon(reference.geometry.to_numpy(), damage_map.blocks.geometry.to_numpy())
    ]
    graded = blocks.damage.isin(GRADES).to_numpy()
    blocks = blocks[graded]
    truth = reference.reference.to_numpy()[graded]
    confidence = blocks.confidence.to_numpy(float)
    right = blocks.damage.to_numpy() == truth
    fifth = np.argsort(confidence)[: round(len(confidence) / 5)]
    slight = block_chances(damage_map.tiles).slight[blocks.block_id]
    return {
        "errors_in_least_confident_fifth": (~right[fifth]).sum() / (~right).sum(),
        "calibration_error": calibration_error(confidence, right),
        "auroc_of_graded_by_own_probabilities": roc_auc_score(truth != GRADES[0], -slight),
    }


def block_kappas(town, folder):
    """Return the mean kappa on the blocks that were not given, and how often refit learned."""
    with Project.open(folder) as (output, damage_map):
        features = kept_for_refit(output, damage_map)
    reference = damage_map.reference
    truth = reference.reference.to_numpy()
    embeddings = peer_embeddings(town / "ortho.tif", reference.geometry)
    kappas = []
    learned = []
    for draw in range(DRAWS):
        given, rest = np.split(np.random.default_rng(draw).permutation(len(reference)), [LABELS])
        drawn = reference.iloc[given].assign(verified=truth[given])[["verified", "geometry"]]
        log = output.read_labels(drawn, damage_map, region_of(damage_map, None), Vocabulary())
        refitted = regrade(damage_map, log, *features)
        learned.append(refitted.learned)
        peer = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        peer.fit(embeddings[given], truth[given])
        answers = [reference.mapped, refitted.damage_map.reference.mapped, peer.predict(embeddings)]
        kappas.append([cohen_kappa_score(truth[rest], np.asarray(said)[rest]) for said in answers])
    names = ["kappa_no_labels", f"kappa_{LABELS}_labels", f"kappa_peer_{LABELS}_labels"]
    return dict(zip(names, np.mean(kappas, 0), strict=True)) | {"learned": np.mean(learned)}


def main(town, folder):
    found = block_kappas(town, folder) | confidence_figures(Project(folder).results())
    print(json.dumps({name: round(float(value), 3) for name, value in found.items()}, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("town", type=Path)
    parser.add_argument("folder", type=Path)
    main(**vars(parser.parse_args()))

"""A recipe: how a bundled model is made from labelled ground, as a file that anyone can run."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field

from geodamage.classes import TILE_CLASSES
from geodamage.errors import InputError
from geodamage.models.card import Card, CoverCalibration
from geodamage.models.folder import Model, save_model
from geodamage.models.networks import build_network, full_settings
from geodamage.models.networks.base import TileNetwork
from geodamage.toml_file import Located, Table
from geodamage.training.calibration import calibrate
from geodamage.training.checkpoint import checkpoint_for
from geodamage.training.data.grounds import read_grounds, read_labelled_scene, scene_paths
from geodamage.training.data.windows import WindowSampler
from geodamage.training.export import RANGE_SAMPLES, export
from geodamage.training.fit import fit
from geodamage.training.left_out import encode_ground, scores
from geodamage.training.pretrained import load_pretrained
from geodamage.training.schedule import Schedule
from geodamage.training.teacher.completion import teach
from geodamage.training.teacher.features import TEACHER


class Recipe(Table):
    """The [recipe] table of a pipeline file."""

    name: str
    architecture: str
    settings: dict[str, Any] = Field(default_factory=dict)
    grounds: Located
    leave_out: list[str]  # names of grounds that neither teacher nor student may see
    teacher_cache: Located
    output: Located
    credit: str
    terms: str
    fit: Schedule


def cook(recipe: Recipe, advance: Callable[[int, int], None]) -> Model:
    """Teach, train, export, calibrate on the ground left out, and save the model."""
    grounds = read_grounds(recipe.grounds)
    if unknown := set(recipe.leave_out) - {ground.name for ground in grounds}:
        raise InputError(
            f"{recipe.grounds}: has no ground {', '.join(sorted(unknown))}. Correct leave_out."
        )
    used = [ground for ground in grounds if ground.name not in recipe.leave_out]
    paths = [(ground, path) for ground in used for path in scene_paths(ground)]

    torch.manual_seed(recipe.fit.seed)
    settings = full_settings(recipe.architecture, recipe.settings)
    network = build_network(recipe.architecture, len(TILE_CLASSES), settings)
    shared = not isinstance(network, TileNetwork)
    scenes = teach(
        [read_labelled_scene(*scene) for scene in paths],
        Path(recipe.teacher_cache),
        recipe.fit.seed,
    )
    sampler = WindowSampler(scenes, shared)
    started_from = load_pretrained(network, sampler)
    job = recipe.architecture, settings, started_from, used, recipe.fit
    fit(network, sampler, recipe.fit, checkpoint_for(recipe.output, *job), advance=advance)

    training = {
        "grounds": [ground.name for ground in used],
        "left_out": recipe.leave_out,
        "started_from": started_from or "random weights",
        "teacher": TEACHER,
        "windows": recipe.fit.epochs * recipe.fit.epoch_windows,
        "fit": asdict(recipe.fit),
        "credit": recipe.credit,
        "terms": recipe.terms,
    }
    cover = CoverCalibration() if shared else None
    card = Card(
        recipe.name,
        recipe.architecture,
        settings,
        list(TILE_CLASSES),
        cover,
        rate_floor=True,
        dropout=network.dropout,
        training=training,
    )
    rng = np.random.default_rng(recipe.fit.seed)
    model = export(network, card, [sampler(rng) for _ in range(RANGE_SAMPLES)])

    graded = [ground for ground in grounds if ground not in used and ground.labels]
    left_out = [encode_ground(ground, model, torch.get_num_threads()) for ground in graded]
    model = calibrate(model, left_out)
    accuracy = {
        "left_out": {ground.name: scores(ground, model) for ground in left_out},
        "method": "Squares of 66 m on ground never trained on. The calibration was chosen on it "
        "too.",
    }
    model = replace(model, card=replace(model.card, accuracy=accuracy))
    save_model(model, Path(recipe.output))
    return model

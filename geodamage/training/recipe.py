"""A recipe: how a bundled model is made from labelled ground, as a file that anyone can run."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geodamage.classes import TILE_CLASSES
from geodamage.errors import InputError
from geodamage.inputs.toml_file import Located, ModelName, Table
from geodamage.models.card import Card, CoverCalibration
from geodamage.models.folder import Model, load_model, save_model
from geodamage.models.networks import build_network
from geodamage.models.networks.loading import load_network
from geodamage.training.export import export
from geodamage.training.fit import Schedule, fit
from geodamage.training.grounds import read_grounds, read_labelled_scene, scene_paths
from geodamage.training.pretrained import load_pretrained_stem
from geodamage.training.teacher import teach
from geodamage.training.windows import WindowSampler

RANGE_SAMPLES = 64


class Recipe(Table):
    """The [recipe] table of a pipeline file."""

    name: str
    architecture: str
    settings: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    init: ModelName = ""  # a model to go on from; else only a ResNet stem is pretrained
    grounds: Located
    leave_out: list[str]  # names of grounds that neither teacher nor student may see
    teacher_cache: Located
    output: Located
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
    if recipe.init:
        network = load_network(load_model(recipe.init))
    else:
        network = build_network(recipe.architecture, len(TILE_CLASSES), recipe.settings)
        load_pretrained_stem(network)
    scenes = [read_labelled_scene(*scene) for scene in paths]
    sampler = WindowSampler(teach(scenes, Path(recipe.teacher_cache), recipe.fit.seed))
    fit(
        network, sampler, recipe.fit, Path(recipe.output, "checkpoint.safetensors"), advance=advance
    )

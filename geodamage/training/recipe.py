"""A recipe: how a bundled model is made from labelled ground, as a file that anyone can run."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import Field

from geodamage.classes import TILE_CLASSES
from geodamage.errors import InputError
from geodamage.models.card import Card, CoverCalibration
from geodamage.models.folder import Model, load_model, save_model
from geodamage.models.networks import build_network, full_settings
from geodamage.models.networks.base import Network, TileNetwork
from geodamage.models.networks.cct import CrossConvTransformer
from geodamage.models.networks.loading import load_network
from geodamage.toml_file import Located, ModelName, Table
from geodamage.training.calibration.finishing import finish
from geodamage.training.checkpoint import checkpoint_for
from geodamage.training.data.grounds import Ground, read_grounds
from geodamage.training.data.mining import with_mistakes
from geodamage.training.data.scenes import read_scenes
from geodamage.training.data.windows import WindowSampler
from geodamage.training.export import round_weights
from geodamage.training.fit import fit
from geodamage.training.pretrained import load_pretrained
from geodamage.training.schedule import Schedule
from geodamage.training.teacher.completion import TaughtScene, teach
from geodamage.training.teacher.features import TEACHER


class Recipe(Table):
    """The [recipe] table of a pipeline file."""

    name: str
    architecture: str
    settings: dict[str, Any] = Field(default_factory=dict)
    init: ModelName | None = None  # a model to go on from, in place of ImageNet's weights
    grounds: Located
    leave_out: list[str]  # names of grounds that neither teacher nor student may see
    folds: list[ModelName] = Field(default_factory=list)  # their left-out ground calibrates too
    cover: dict[str, float] = Field(default_factory=dict)  # overrules what calibration chooses
    teacher_cache: Located
    output: Located
    credit: str
    terms: str
    fit: Schedule


def run_recipe(recipe: Recipe, advance: Callable[[int, int], None]) -> Model:
    """Teach, train, calibrate on the ground left out, and save the model."""
    if unknown := recipe.cover.keys() - vars(CoverCalibration()).keys():
        raise InputError(f"cover: a card has no {min(unknown)}. docs/method.md lists its keys.")
    grounds = read_grounds(recipe.grounds)
    first = load_model(recipe.init) if recipe.init else None
    folds = [load_model(fold) for fold in recipe.folds]
    used = _training_grounds(recipe, grounds, first)
    settings = full_settings(recipe.architecture, recipe.settings)
    torch.manual_seed(recipe.fit.seed)
    network = build_network(recipe.architecture, len(TILE_CLASSES), settings)
    if first:
        _go_on_from(first, network)

    labelled = [scene for ground in used for scene in read_scenes(ground)]
    scenes = teach(labelled, Path(recipe.teacher_cache), recipe.fit.seed)
    sampler = WindowSampler(scenes, shared=not isinstance(network, TileNetwork))
    source = f"{first.card.name} {first.digest}" if first else load_pretrained(network, sampler)
    job = recipe.architecture, settings, source, used, recipe.fit
    checkpoint = checkpoint_for(recipe.output, *job)
    mine = partial(_mined, scenes) if settings.get("cover") else None
    fit(network, sampler, recipe.fit, checkpoint, advance=advance, mine=mine)

    card = recipe_card(recipe, network, used, source or "random weights")
    model = finish(network, card, sampler, grounds, folds, recipe.cover)
    save_model(model, Path(recipe.output))
    return model


def _mined(scenes: Sequence[TaughtScene], network: Network) -> WindowSampler:
    return WindowSampler([with_mistakes(scene, network) for scene in scenes], shared=True)


def _training_grounds(
    recipe: Recipe, grounds: Sequence[Ground], first: Model | None
) -> list[Ground]:
    if unknown := set(recipe.leave_out) - {ground.name for ground in grounds}:
        raise InputError(
            f"{recipe.grounds}: has no ground {', '.join(sorted(unknown))}. Correct leave_out."
        )
    if seen := first and set(recipe.leave_out) & set(first.card.training.get("grounds", ())):
        raise InputError(
            f"{recipe.init}: has learned from {min(seen)}, which cannot be left out any more. "
            "Start from another model, or correct leave_out."
        )
    return [g for g in grounds if g.name not in recipe.leave_out and not g.validation]


def _go_on_from(first: Model, network: Network) -> None:
    """Take over a model's weights. Its cell features are set afresh, so they may differ."""
    given, own = (
        {name: value for name, value in one.state_dict().items() if ".summary." not in name}
        for one in (load_network(first), network)
    )
    if {k: v.shape for k, v in given.items()} != {k: v.shape for k, v in own.items()}:
        raise InputError(
            f"init: {first.card.name} has another shape. Give its architecture and settings."
        )
    network.load_state_dict(given, strict=False)
    if isinstance(network, CrossConvTransformer) and network.stem:
        round_weights(network.stem)  # as the export will, so that later layers learn from that


def recipe_card(recipe: Recipe, network: Network, used: Sequence[Ground], source: str) -> Card:
    """Return the card of a trained network, before it is calibrated."""
    settings = full_settings(recipe.architecture, recipe.settings)
    training = {
        "grounds": [ground.name for ground in used],
        "left_out": recipe.leave_out,
        "started_from": source,
        "teacher": TEACHER,
        "windows": recipe.fit.epochs * recipe.fit.epoch_windows,
        "fit": asdict(recipe.fit),
        "credit": recipe.credit,
        "terms": recipe.terms,
    }
    return Card(
        recipe.name,
        recipe.architecture,
        settings,
        list(TILE_CLASSES),
        CoverCalibration() if settings.get("cover") else None,
        rate_floor=True,
        dropout=network.dropout,
        training=training,
    )

"""A recipe: how a bundled model is made from labelled ground, as a file that anyone can run."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from geodamage.classes import BUILDING, RUBBLE, TILE_CLASSES
from geodamage.errors import InputError
from geodamage.models.card import Card
from geodamage.models.folder import Model, cover_of, load_model, save_model
from geodamage.models.networks import build_network, full_settings, load_network
from geodamage.models.networks.base import Network
from geodamage.toml_file import Located, ModelName, Table, one_or_many
from geodamage.training.batches import stack
from geodamage.training.explanation import listening
from geodamage.training.export import RANGE_SAMPLES, export, round_weights
from geodamage.training.fit import checkpoint_for, fit
from geodamage.training.pretrained import load_pretrained
from geodamage.training.samples import Sample
from geodamage.training.schedule import Schedule
from pipelines.remake.teacher import TEACHER, TaughtScene, teach
from pipelines.remake.training_areas import TrainingArea, read_scenes, read_training_areas
from pipelines.remake.windows import WindowSampler, with_mistakes


class Recipe(Table):
    """The [recipe] table of a pipeline file."""

    name: str
    architecture: str
    settings: dict[str, Any] = Field(default_factory=dict)
    # Models to go on from, in place of ImageNet's weights. Each layer takes the first that fit it.
    init: Annotated[tuple[ModelName, ...], one_or_many] = ()
    grounds: Located
    leave_out: tuple[str, ...] = ()  # names of grounds that neither teacher nor student may see
    teacher_cache: Located
    output: Located
    credit: str
    terms: str
    fit: Schedule


def run_recipe(recipe: Recipe, advance: Callable[[int, int], None]) -> Model:
    """Teach, train and save a model. It starts with the default model's calibration."""
    firsts = [load_model(name) for name in recipe.init]
    grounds = _training_grounds(recipe, firsts)
    settings = full_settings(recipe.architecture, recipe.settings | {"cover": True})
    torch.manual_seed(recipe.fit.seed)
    network = build_network(recipe.architecture, len(TILE_CLASSES), settings)
    for first in reversed(firsts):
        _take_weights(first, network)

    labelled = [scene for ground in grounds for scene in read_scenes(ground)]
    scenes = teach(labelled, Path(recipe.teacher_cache), recipe.fit.seed)
    sampler = WindowSampler(scenes)
    source = ", ".join(f"{first.card.name} {first.digest}" for first in firsts)
    source = source or load_pretrained(network, sampler) or "random weights"
    job = recipe.architecture, settings, source, grounds, recipe.fit
    checkpoint = checkpoint_for(recipe.output, *job)
    fit(network, sampler, recipe.fit, checkpoint, advance=advance, mine=partial(_mined, scenes))

    rng = np.random.default_rng(0)
    samples = [sampler(rng) for _ in range(RANGE_SAMPLES)]
    _set_cell_features(network, samples)
    card = Card(
        recipe.name,
        recipe.architecture,
        settings,
        list(TILE_CLASSES),
        cover_of(load_model()),
        rate_floor=True,
        dropout=network.dropout,
        training=_provenance(recipe, grounds, source),
    )
    model = export(network, card, samples)
    save_model(model, Path(recipe.output))
    return model


def _training_grounds(recipe: Recipe, firsts: Sequence[Model]) -> list[TrainingArea]:
    grounds = read_training_areas(recipe.grounds)
    if unknown := set(recipe.leave_out) - {ground.name for ground in grounds}:
        raise InputError(
            f"{recipe.grounds}: has no ground {', '.join(sorted(unknown))}. Correct leave_out."
        )
    for first in firsts:
        if seen := set(recipe.leave_out) & set(first.card.training.get("grounds", ())):
            raise InputError(
                f"init: {first.card.name} has learned from {min(seen)}, which cannot be left out "
                "any more. Start from another model, or correct leave_out."
            )
    return [g for g in grounds if g.name not in recipe.leave_out and not g.validation]


def _take_weights(first: Model, network: Network) -> None:
    """Copy into the network each of a model's weights that has the same name and shape there."""
    shapes = {name: value.shape for name, value in network.state_dict().items()}
    given = load_network(first).state_dict()
    fitting = {name: value for name, value in given.items() if shapes.get(name) == value.shape}
    if not any(value.ndim > 2 for value in fitting.values()):
        raise InputError(
            f"init: {first.card.name} has another shape. Give its architecture and settings."
        )
    network.load_state_dict(fitting, strict=False)
    if network.stem:
        round_weights(network.stem)  # as the export will, so that later layers learn from that


def _mined(scenes: Sequence[TaughtScene], network: Network, epoch: int) -> WindowSampler:
    rng = np.random.default_rng(epoch)
    return WindowSampler([with_mistakes(scene, network, rng) for scene in scenes])


@torch.no_grad()
def _set_cell_features(network: Network, samples: Sequence[Sample]) -> None:
    """Make them the main components of the decoder's last hidden layer, over what is built."""
    decoder = network.decoder
    if decoder is None or decoder.summary is None:
        return
    batch = stack(samples)
    with listening(decoder.draw[-1]) as heard:
        network(batch.windows, batch.masks)
    ((hidden, logits),) = heard
    built = logits.softmax(1)[:, [BUILDING, RUBBLE]].sum(1) > 0.3
    cells = hidden.permute(0, 2, 3, 1)[built]
    variances, axes = torch.linalg.eigh(cells.T.cov())
    of_unit_spread = axes / variances.clamp(min=1e-6).sqrt()
    main = of_unit_spread.flip(1)[:, : decoder.summary.out_channels].T
    decoder.summary.weight.copy_(main[..., None, None])
    decoder.summary.get_parameter("bias").copy_(-main @ cells.mean(0))


def _provenance(recipe: Recipe, grounds: Sequence[TrainingArea], source: str) -> dict[str, Any]:
    return {
        "grounds": [ground.name for ground in grounds],
        "left_out": recipe.leave_out,
        "started_from": source,
        "teacher": TEACHER,
        "windows": recipe.fit.epochs * recipe.fit.epoch_windows,
        "fit": asdict(recipe.fit),
        "credit": recipe.credit,
        "terms": recipe.terms,
    }

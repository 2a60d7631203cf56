"""From a trained network to a calibrated model, with its figures on the ground it never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from geodamage.cover.worker import job_encoder
from geodamage.models.card import Card
from geodamage.models.folder import Model, moved_along_scale, with_cover
from geodamage.models.networks.base import Network
from geodamage.models.networks.cct import CrossConvTransformer
from geodamage.training.calibration.alignment import align
from geodamage.training.calibration.left_out import BLOCK_M, LeftOut, encode_ground
from geodamage.training.calibration.scores import scores
from geodamage.training.calibration.search import Search, fit_confidence
from geodamage.training.data.grounds import Ground
from geodamage.training.data.sample import Sampler
from geodamage.training.export import RANGE_SAMPLES, export

# A bare majority of wrecked tiles would class a block worse than its rate. So the head leans mild,
# by these log-odds from one class to the next, and the rate raises what it understates.
LEAN = 3.3
METHOD = (
    f"Squares of {BLOCK_M} m on ground that the model which mapped it never saw. The calibration "
    "was searched on the left-out ground. Where `cover` differs from that search, it was chosen on "
    "the validation ground."
)


def finish(
    network: Network,
    card: Card,
    sampler: Sampler,
    grounds: Sequence[Ground],
    folds: Sequence[Model],
    overruled: Mapping[str, Any],
) -> Model:
    """Calibrate on what this network and each fold left out, and export it.

    A fold is a like model from a shorter run. With folds, the last run can learn from everything.
    """
    rng = np.random.default_rng(0)
    samples = [sampler(rng) for _ in range(RANGE_SAMPLES)]
    model = export(network, card, samples)
    by_folds = [(ground, fold) for fold in folds for ground in _left_out(grounds, fold)]
    search = Search([ground for ground, _ in by_folds] + _left_out(grounds, model))

    if any(ground.is_counted for ground in search.grounds):
        if isinstance(network, CrossConvTransformer) and network.decoder:
            cover = replace(search.cover(), **overruled)
            align(network, sampler, cover)
            model = export(network, replace(card, cover=cover, lean=LEAN), samples)
            model = moved_along_scale(model, -LEAN)
        else:
            model = search.head(model)
    # The folds are scored as the model will read its cover map, and not as they read their own.
    by_folds = [
        (ground, replace(fold, card=replace(fold.card, cover=model.card.cover)))
        for ground, fold in by_folds
    ]
    mapped = by_folds + [(ground, model) for ground in _left_out(grounds, model)]
    counted = [pair for pair in mapped if pair[0].is_counted]
    confidence = fit_confidence(counted) if counted else card.confidence
    training = card.training | {"calibration": search.chosen}
    model = replace(model, card=replace(model.card, confidence=confidence, training=training))

    checks = _encoded([ground for ground in grounds if ground.validation], model)
    accuracy = {
        "left_out": {ground.ground.name: scores(ground, mapper) for ground, mapper in mapped},
        "validation": {ground.ground.name: scores(ground, model) for ground in checks},
        "method": METHOD,
    }
    return replace(model, card=replace(model.card, accuracy=accuracy))


def _left_out(grounds: Sequence[Ground], model: Model) -> list[LeftOut]:
    names = model.card.training["left_out"]
    return _encoded([g for g in grounds if g.name in names and g.survey != "chips"], model)


def _encoded(grounds: Sequence[Ground], model: Model) -> list[LeftOut]:
    encode = job_encoder(with_cover(model), torch.get_num_threads())
    return [encode_ground(ground, encode) for ground in grounds]

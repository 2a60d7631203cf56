"""Whether a trained model keeps the rule that no block is graded milder than its damage rate."""

import numpy as np

from geodamage.classes import BUILDING, GRADES, MODERATE_FROM, RUBBLE, SLIGHT
from geodamage.models.encoder import onnx_encoder
from geodamage.models.folder import Model, cover_of, with_cover
from geodamage.training.classifier import Images

MOST_SAMPLES, FEWEST_DENIALS = 600, 10


def rates_hold(model: Model, images: Images) -> bool:
    """Say no only where the labels call most of the samples with a high rate slight.

    A few labels can train a head that calls everything slight. The floor keeps rubble on the map.
    """
    if not set(GRADES) <= set(model.card.classes):
        return False
    encode, scale = onnx_encoder(with_cover(model)[-1], 1), cover_of(model).rubble_scale
    labels = []
    for sample in images.spread(MOST_SAMPLES):
        cover = encode([sample.window], [sample.masks])[0].cover
        assert cover is not None
        standing, rubble = np.tensordot(cover[[BUILDING, RUBBLE]], sample.masks[0]) * (1, scale)
        if rubble >= MODERATE_FROM * (standing + rubble):
            labels.append(model.card.classes[sample.classes.argmax()])
    denials = labels.count(SLIGHT)
    return denials < FEWEST_DENIALS or denials <= sum(map(labels.count, GRADES[1:]))

"""Whether a trained model keeps the rule that no block is graded milder than its damage rate."""

import numpy as np

from geodamage.classes import BUILDING, GRADES, MODERATE_FROM, RUBBLE, SLIGHT
from geodamage.models.encoder import onnx_encoder
from geodamage.models.folder import Model, with_cover
from geodamage.training.classifier import Images

MOST_SAMPLES, FEWEST_DENIALS = 600, 10


def rates_hold(model: Model, images: Images) -> bool:
    """Say no only where high rates are common in slight samples, and mostly found there.

    A few labels can train a head that calls everything slight. The floor keeps rubble on the map.
    """
    if not set(GRADES) <= set(model.card.classes):
        return False
    encode = onnx_encoder(with_cover(model)[-1], 1)
    samples, labels = images.spread(MOST_SAMPLES), []
    slight_at = model.card.classes.index(SLIGHT)
    for sample in samples:
        cover = encode([sample.window], [sample.masks])[0].cover
        assert cover is not None
        standing, rubble = np.tensordot(cover[[BUILDING, RUBBLE]], sample.masks[0])
        if rubble >= MODERATE_FROM * (standing + rubble):
            labels.append(model.card.classes[sample.classes.argmax()])
    # A slight block can hold a wrecked tile, so some denials are no sign of anything.
    denials, slight = labels.count(SLIGHT), sum(s.classes[0, slight_at] for s in samples)
    worse = sum(map(labels.count, GRADES[1:]))
    return denials < FEWEST_DENIALS or denials <= max(worse, slight / 3)

"""Training and scoring a network on class folders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from geodamage.classes import BUILDING, GRADES, MODERATE_FROM, RUBBLE, SLIGHT
from geodamage.models.folder import Model, with_cover
from geodamage.models.head import Floats, entropy
from geodamage.models.networks import head_of
from geodamage.models.networks.base import Network
from geodamage.models.runtime import onnx_encoder
from geodamage.training.augment import Augmentation
from geodamage.training.batches import stack
from geodamage.training.class_folders import as_sample, load_image
from geodamage.training.fit import History, fit, mixed_precision
from geodamage.training.samples import Sample
from geodamage.training.schedule import Schedule
from geodamage.validation.accuracy import calibration_error, kappa

BATCH = 16

MOST_SAMPLES = 600
FEWEST_DENIALS = 10


@dataclass(frozen=True)
class Images:
    """One split. Images are read as they are needed, so a dataset can outgrow memory."""

    paths: list[Path]
    labels: list[int]
    classes: int

    def sample(self, index: int) -> Sample:
        return as_sample(*load_image(self.paths[index]), self.labels[index], self.classes)

    def draw(self, rng: np.random.Generator) -> Sample:
        return self.sample(int(rng.integers(len(self.paths))))

    def spread(self, most: int) -> list[Sample]:
        """Return evenly spaced samples, which therefore hold every large class."""
        indexes = np.linspace(0, len(self.paths) - 1, most).astype(int)
        return [self.sample(index) for index in np.unique(indexes)]


def split_images(table: pd.DataFrame, classes: Sequence[str], split: str) -> Images:
    own = table[table.split == split]
    return Images(own.path.tolist(), own["class"].map(classes.index).tolist(), len(classes))


def train_classifier(
    network: Network,
    train: Images,
    validation: Images,
    schedule: Schedule,
    augment: Augmentation,
    checkpoint: Path,
    advance: Callable[[int, int], None],
) -> History:
    def draw(rng: np.random.Generator) -> Sample:
        index = int(rng.integers(len(train.paths)))
        return as_sample(
            *augment(*load_image(train.paths[index]), rng), train.labels[index], train.classes
        )

    def validate(trained: Network) -> dict[str, float]:
        found = metrics(head_of(trained)(vectors(trained, validation), 0), validation.labels)
        return {"loss": found["nll"], "accuracy": found["accuracy"]}

    schedule = replace(schedule, epoch_windows=schedule.epoch_windows or len(train.paths))
    return fit(network, draw, schedule, checkpoint, validate if validation.paths else None, advance)


@torch.no_grad()
def vectors(network: Network, images: Images) -> Floats:
    device = network.mean.device
    found = []
    for start in range(0, len(images.paths), BATCH):
        indexes = range(len(images.paths))[start : start + BATCH]
        batch = stack([images.sample(index) for index in indexes]).to(device)
        with mixed_precision(device):
            found.append(network(batch.windows, batch.masks).vectors[:, 0].float().cpu().numpy())
    return np.concatenate(found)


def metrics(chances: Floats, labels: Sequence[int]) -> dict[str, Any]:
    """Return accuracy and calibration figures. Lists have one entry a class."""
    truth = np.array(labels)
    said = chances.argmax(1)
    classes = range(chances.shape[1])
    right = said == truth
    confusion = confusion_matrix(truth, said, labels=classes)
    precision, recall, f1, support = precision_recall_fscore_support(
        truth, said, labels=classes, zero_division=np.nan
    )
    unsure = entropy(chances) >= np.quantile(entropy(chances), 0.8)
    return {
        "images": len(truth),
        "accuracy": float(right.mean()),
        "kappa": float(np.nan_to_num(kappa(confusion))),
        "ece": calibration_error(chances.max(1), right),
        "nll": float(-np.log(chances[np.arange(len(truth)), truth] + 1e-12).mean()),
        "brier": float(((chances - np.eye(len(classes))[truth]) ** 2).sum(1).mean()),
        "errors_in_least_sure_fifth": float((~right & unsure).sum() / max((~right).sum(), 1)),
        "confusion": confusion.tolist(),
        **{
            name: [None if np.isnan(value) else float(value) for value in values]
            for name, values in {"precision": precision, "recall": recall, "f1": f1}.items()
        },
        "support": support.tolist(),
    }


def rates_hold(model: Model, images: Images) -> bool:
    """Say no only where high rates are common in slight samples, and mostly found there.

    A few labels can train a head that calls everything slight. The floor keeps rubble on the map.
    """
    if not set(GRADES) <= set(model.card.classes):
        return False
    encode = onnx_encoder(with_cover(model)[-1], 1)
    samples = images.spread(MOST_SAMPLES)
    labels = []
    slight_at = model.card.classes.index(SLIGHT)
    for sample in samples:
        cover = encode([sample.window], [sample.masks])[0].cover
        assert cover is not None
        standing, rubble = np.tensordot(cover[[BUILDING, RUBBLE]], sample.masks[0])
        if rubble >= MODERATE_FROM * (standing + rubble):
            labels.append(model.card.classes[sample.classes.argmax()])
    # A slight block can hold a wrecked tile, so some denials are no sign of anything.
    denials = labels.count(SLIGHT)
    slight = sum(s.classes[0, slight_at] for s in samples)
    worse = sum(map(labels.count, GRADES[1:]))
    return denials < FEWEST_DENIALS or denials <= max(worse, slight / 3)

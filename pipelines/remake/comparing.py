"""A [compare] pipeline: train networks at an equal budget, and set their figures side by side."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pydantic import Field
from torch.utils.flop_counter import FlopCounterMode

from geodamage.files import atomic_write
from geodamage.models.networks import build_network, head_of
from geodamage.models.networks.base import Network
from geodamage.notes import silent
from geodamage.toml_file import Located, Paths, Table
from geodamage.training.augment import Augmentation
from geodamage.training.batches import stack
from geodamage.training.class_folders import read_datasets
from geodamage.training.classifier import Images, metrics, split_images, train_classifier, vectors
from geodamage.training.fit import checkpoint_for
from geodamage.training.pretrained import load_pretrained
from geodamage.training.samples import Sample
from geodamage.training.schedule import Schedule


class Entrant(Table):
    """One network of a comparison."""

    name: str
    arch: str
    settings: dict[str, Any] = Field(default_factory=dict)
    pretrained: bool = True
    train: bool = True  # False gives only size and speed, for a network too large for the budget


class Comparison(Table):
    """The [compare] table of a pipeline file."""

    datasets: Paths
    output: Located
    test_images: int = 1_000_000  # at most
    fit: Schedule
    augment: Augmentation = Augmentation()
    model: list[Entrant]


def compare_models(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Yield a row for each dataset and network. Finished rows are kept, so a rerun goes on."""
    for dataset in comparison.datasets:
        table, classes = read_datasets([dataset], comparison.fit.seed)
        table = table.sample(frac=1, random_state=comparison.fit.seed)
        train = split_images(table, classes, "train")
        tested = table[table.split == "test"].head(comparison.test_images)
        test = split_images(tested, classes, "test")
        for entrant in comparison.model:
            job = entrant, comparison.fit, comparison.augment, train.paths, test.paths
            checkpoint = checkpoint_for(comparison.output, *job)
            saved = checkpoint.with_suffix(".json")
            if not saved.exists():
                row = {"dataset": Path(dataset).name, "model": entrant.name}
                row |= _train_and_score(entrant, comparison, train, test, checkpoint)
                with atomic_write(saved) as partial:
                    partial.write_text(json.dumps(row))
            yield json.loads(saved.read_text())


def _train_and_score(
    entrant: Entrant, comparison: Comparison, train: Images, test: Images, checkpoint: Path
) -> dict[str, Any]:
    torch.manual_seed(comparison.fit.seed)
    network = build_network(entrant.arch, train.classes, entrant.settings)
    row: dict[str, Any] = size_and_speed(network, test.sample(0))
    if entrant.train:
        row["pretrained"] = bool(entrant.pretrained and load_pretrained(network, train.draw))
        # No validation: picking an epoch would spend an unequal share of so small a budget.
        no_images = Images([], [], train.classes)
        train_classifier(
            network, train, no_images, comparison.fit, comparison.augment, checkpoint, silent
        )
        checkpoint.unlink()
        head = head_of(network)
        found = vectors(network, test)
        scores = metrics(head(found, network.dropout), test.labels)
        row |= {name: scores[name] for name in ("images", "accuracy", "kappa", "ece")}
        row["ece_one_pass"] = metrics(head(found, 0), test.labels)["ece"]
    return row


@torch.no_grad()
def size_and_speed(network: Network, sample: Sample) -> dict[str, float]:
    """Return weights, multiply-adds and float32 images a second for each core's time."""
    batch = stack([sample])
    with FlopCounterMode(display=False) as counter:
        network.eval()(batch.windows, batch.masks)
    seconds = []
    for _ in range(3):
        start = time.process_time()
        network(batch.windows, batch.masks)
        seconds.append(time.process_time() - start)
    return {
        "weights": sum(weight.numel() for weight in network.parameters()),
        "multiply_adds": counter.get_total_flops() / 2,
        "images_per_s": 1 / max(min(seconds), 1e-6),
    }

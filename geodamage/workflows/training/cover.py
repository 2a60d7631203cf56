"""Teaching a model's cover map from a dataset's cover windows."""

from dataclasses import asdict, replace

import numpy as np
import torch

from geodamage.classes import TILE_CLASSES
from geodamage.models.encoder import onnx_encoder
from geodamage.models.folder import Model, cover_of
from geodamage.training.cover_scores import harm, score_cover
from geodamage.training.cover_tuning import tune_cover
from geodamage.training.data.class_folders import COVER_FOLDER, list_images
from geodamage.training.data.cover_targets import draw_sample, read_window
from geodamage.training.data.cover_windows import list_windows
from geodamage.training.data.splitting import SPLITS
from geodamage.training.export import RANGE_SAMPLES, export
from geodamage.workflows.manifest import with_taught_ground
from geodamage.workflows.progress import Progress
from geodamage.workflows.training.job import Trained, Training
from geodamage.workflows.training.start import continued_network, job_checkpoint, provenance


def teaches_cover(job: Training, first: Model) -> bool:
    """Say whether there are windows to teach a cover map, and the model will keep its own."""
    classes = set(list_images(job.datasets, job.fit.seed)["class"])
    on_our_scale = first.card.classes == list(TILE_CLASSES) and classes <= set(TILE_CLASSES)
    has_windows = all(list_windows(job.datasets, split) for split in ("train", "test"))
    return bool(first.card.cover) and on_our_scale and has_windows


def train_cover(job: Training, first: Model, progress: Progress) -> Trained:
    """Fine-tune the cover map, and keep the old one unless the new does better on test windows."""
    torch.manual_seed(job.fit.seed)
    network, card = continued_network(job, first, first.card.classes)
    # What `refit` learned is weights on the cells' features, which training changes.
    calibration = replace(cover_of(first), learned=None)
    encode = onnx_encoder(first, torch.get_num_threads())
    taught_card = with_taught_ground(card, job.datasets, COVER_FOLDER)
    windows, validation, test = (
        [read_window(path, encode, calibration) for path in list_windows(job.datasets, split)]
        for split in SPLITS
    )
    schedule = job.fit if job.unfreeze else replace(job.fit, frozen=(*job.fit.frozen, "stem"))
    checkpoint = job_checkpoint(job, card, first, list_windows(job.datasets))
    history = tune_cover(network, windows, validation, schedule, job.augment, checkpoint, progress)

    # The int8 trunk reaches into layers that were trained, so its ranges are set afresh.
    rng = np.random.default_rng(job.fit.seed)
    samples = [draw_sample(windows, job.augment, rng) for _ in range(RANGE_SAMPLES)]
    model = export(network, taught_card, samples)
    before = score_cover(test, encode, calibration)
    after = score_cover(test, onnx_encoder(model, torch.get_num_threads()), calibration)
    if refused := harm(before, after):
        model = replace(first, card=card)
        calibration = cover_of(first)
    training = card.training | provenance(job, schedule)
    model = replace(model, card=replace(model.card, cover=calibration, training=training))
    scores = {
        "windows": len(test),
        "epochs": len(history),
        "refused": refused,
        "before": asdict(before),
        "after": asdict(after),
    }
    figures = {"started_from": first.card.name, "cover": scores}
    return Trained(model, figures, {"cover_history": history})

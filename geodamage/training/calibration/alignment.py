"""Fitting a network to its calibration, so that its classes and its rates agree."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from geodamage.classes import BUILDING, GROUND, RUBBLE, UNSEEN, WINDOW_M
from geodamage.cover.cover_map import counted_shares
from geodamage.cover.threshold import rubble_threshold, tally
from geodamage.models.card import CoverCalibration
from geodamage.models.head import Floats
from geodamage.models.networks.cct import CrossConvTransformer
from geodamage.training.data.batch import Batches
from geodamage.training.data.sample import Sampler
from geodamage.training.data.windows import tile_classes
from geodamage.training.fit import mixed_precision

BATCHES, BATCH, HEAD_STEPS = 80, 16, 1500


def align(network: CrossConvTransformer, sampler: Sampler, calibration: CoverCalibration) -> None:
    """Teach the head the classes that the network's own cover map gives, and set its features."""
    # The head sees one tile, and cannot know when the ground around makes faint rubble count.
    # Taught to guess, it grades blocks worse than their rates. There the rate raises the class.
    unmoved = CoverCalibration()
    calibration = replace(calibration, lone_from=unmoved.lone_from, faint_ruin=unmoved.faint_ruin)
    decoder = network.decoder
    assert decoder is not None
    hidden: list[Tensor] = []
    hook = decoder.draw[-1].register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))
    batches = Batches(sampler, BATCH, seed=1)
    vectors, classes, built_cells = [], [], []
    for step in range(BATCHES):
        batch = batches[step]
        with torch.no_grad(), mixed_precision(batch.windows.device):
            encoding = network.eval()(batch.windows, batch.masks)
        cover = encoding.cover.float().softmax(1).permute(0, 2, 3, 1)
        vectors.append(encoding.vectors.flatten(0, 1).float())
        for masks, cells in zip(batch.masks.numpy(), cover.numpy().copy(), strict=True):
            shares = _counted(np.moveaxis(cells, -1, 0), calibration)
            cells[..., [BUILDING, RUBBLE]] = np.moveaxis(shares, 0, -1)
            cells[..., GROUND] = (1 - cells[..., UNSEEN] - shares.sum(0)).clip(0)
            classes.append(tile_classes(masks, cells))
        built = cover[..., BUILDING] + cover[..., RUBBLE] > 0.3
        built_cells.append(hidden.pop().permute(0, 2, 3, 1)[built].float())
    hook.remove()
    _fit_head(network.head, torch.cat(vectors), torch.tensor(np.concatenate(classes)))
    if decoder.summary:
        _fit_summary(decoder.summary, torch.cat(built_cells))


def _counted(probabilities: Floats, calibration: CoverCalibration) -> Floats:
    alone = tally(probabilities, np.ones_like(probabilities[0]), west=0, north=WINDOW_M)
    threshold = rubble_threshold([alone], (0, 0, WINDOW_M, WINDOW_M), calibration)
    return counted_shares(probabilities, threshold, calibration)


def _fit_head(head: nn.Sequential, vectors: Tensor, classes: Tensor) -> None:
    torch.manual_seed(0)
    optimiser = torch.optim.AdamW(head.train().parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=HEAD_STEPS)
    for _ in range(HEAD_STEPS):
        drawn = torch.randint(len(vectors), (256,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(vectors[drawn]), classes[drawn]).backward()
        optimiser.step()
        schedule.step()
    head.eval()


@torch.no_grad()
def _fit_summary(summary: nn.Conv2d, cells: Tensor) -> None:
    """Make it give the main components of (n, width) cells, each of unit spread."""
    variances, axes = torch.linalg.eigh(cells.T.cov())
    main = (axes / variances.clamp(min=1e-6).sqrt()).flip(1)[:, : summary.out_channels].T
    summary.weight.copy_(main[..., None, None])
    summary.get_parameter("bias").copy_(-main @ cells.mean(0))

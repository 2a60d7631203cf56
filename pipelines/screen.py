"""Make the screen of a bundled model: a quick look that learns where that model sees nothing.

    python -m pipelines.screen [MODEL]

The screen is the model's own stem on pixels of 1 m, with a small head, and is trained on the
model's answers. So a screen can save the model's time, but never see more than it does.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from scipy import ndimage
from torch import nn
from torch.nn import functional as F

from geodamage.classes import BUILDING, CELL_M, CELL_PX, GROUND, RUBBLE, WINDOW_CELLS, WINDOW_PX
from geodamage.damage.vote import SMALLEST_HOUSE_M2
from geodamage.imagery.nodata import faded_into_gaps
from geodamage.imagery.reader import Pixels
from geodamage.inference.cover_raster import FAINTEST_BUILDING, cover_map_of
from geodamage.models.folder import load_model
from geodamage.models.networks import load_network
from geodamage.models.networks.layers import COARSE_WIDTH, EARLY_WIDTH, FINE_WIDTH
from geodamage.models.runtime import cpu_session, onnx_encoder
from geodamage.models.screen import halved, screen_path
from geodamage.training.augment import veil
from geodamage.training.export import (
    RANGE_SAMPLES,
    WHOLE_SHARE,
    FoldedConv,
    onnx_graph,
    quantised,
    quiet,
    round_weights,
)
from geodamage.training.fit import mixed_precision
from geodamage.training.schedule import Schedule, optimisers_for
from pipelines.remake.augment import image_edge, relight, resense
from pipelines.remake.cuts import Spots, cut_at
from pipelines.remake.teacher import TaughtScene
from pipelines.remake.training_areas import read_scenes, read_training_areas

GROUNDS = Path(__file__).with_name("grounds.toml")
# Each ground's share of the windows. Countryside with a few houses is what must be learned.
TRAINED_ON = {
    "adiyaman": 1,
    "adiyaman-outskirts": 3,
    "antakya": 0.5,
    "badlands": 3,
    "caraballeda": 5,
    "caracas": 4,
    "dark-fields": 3,
    "dark-forest": 4,
    "forest": 4,
    "hazy-fields": 3,
    "hurricane-matthew": 4,
    "hurricane-michael": 2,
    "midwest-flooding": 1,
    "namie": 3,
    "palu-tsunami": 2,
    "santa-rosa-wildfire": 2,
    "turkey-before": 3,
    "yushu-chips": 0.5,
}
HELD_OUT = {  # these only set the thresholds
    "guatemala-volcano": 1,
    "hazy-coast": 2,
    "hurricane-florence": 1,
    "hurricane-harvey": 1,
}
TRAINING_WINDOWS = 17_400
HELD_OUT_WINDOWS = 2_500
SCHEDULE = Schedule(epoch_windows=16_000, epochs=4, batch=48, optimiser="muon", learning_rate=0.003)
STEM_RATE = 0.15  # of the learning rate, so that the stem forgets little of what it knows
WIDTH = 48
TOWN_M2 = 900  # with more built than this, a window is easy, and is drawn a quarter as often
WEATHERED = 0.5  # the share of windows that get another light, sensor and sky
RUBBLE_WEIGHT = 3  # even faint rubble can make a site
PASTED = 0.25  # the share of training windows that get a house or a ruin from another
LONE_M2 = 400  # with no more built than this, a window is the hardest kind to keep
# The thresholds keep these shares of what is held out.
LONE_KEPT = 0.99  # of the windows with lone buildings
HIDDEN_KEPT = 0.999  # of the unseen ground, most of which lies in wide clouds that are easy
BUILT, HIDDEN = range(2)  # the screen's answers


class Examples(NamedTuple):
    windows: torch.Tensor  # (n, 112, 112, 3) bytes
    targets: torch.Tensor  # (n, 2, 28, 28): how far a cell is built, and hidden
    rubble: torch.Tensor  # (n, 28, 28)
    built_m2: torch.Tensor  # (n,)
    vectors: torch.Tensor  # of the whole window as one tile
    features: torch.Tensor  # the mean over its cells


def spots_on(shares):
    """Return places to cut windows at, spread evenly over each of these grounds."""
    scenes = []
    for ground in read_training_areas(str(GROUNDS)):
        for scene in read_scenes(ground) if ground.name in shares else []:
            cover = np.eye(4, dtype=np.float32)[GROUND] * scene.usable[..., None]
            scenes.append(TaughtScene(ground, scene.rgb, cover, scene.usable[..., None]))
    return Spots(scenes, lambda one: one.cover[..., GROUND], lambda ground, _: shares[ground.name])


def draw_pixels(spots, rng):
    """Cut a window at any angle, perhaps with snow, haze, cloud, shadow or an image's edge."""
    scene, spot = spots.draw(rng)
    cut = cut_at(scene, spot, np.full(2, WINDOW_PX / 2), rng)
    valid = (cut.features[..., 0] > 0).repeat(CELL_PX, 0).repeat(CELL_PX, 1)
    valid[WINDOW_PX // 2, WINDOW_PX // 2] = True
    if rng.random() < WEATHERED:
        veiled, _ = veil(relight(cut.rgb, cut.cover, rng), cut.cover, rng)
        rgb = resense(veiled, rng)
        valid &= image_edge(rng)
    else:
        rgb = (255 * cut.rgb).round().astype(np.uint8)
    nowhere = np.zeros_like(valid)
    return Pixels(rgb * valid[..., None], valid, nowhere, nowhere)


def examples(model, shares, count, rng):
    """Draw windows, and ask the model what it sees in each."""
    spots = spots_on(shares)
    encode = onnx_encoder(model, torch.get_num_threads())
    whole = np.ones((1, WINDOW_CELLS, WINDOW_CELLS), np.float32)
    rows = []
    for _ in range(count):
        pixels = draw_pixels(spots, rng)
        window = faded_into_gaps(pixels.rgb, pixels.valid)
        (answer,) = encode([window], [whole])
        cover = cover_map_of(0, 0, pixels, answer.cover)
        rubble = answer.cover[RUBBLE] * cover.seen
        built = np.minimum(answer.cover[BUILDING] * cover.seen + RUBBLE_WEIGHT * rubble, 1)
        targets = np.stack([built, cover.examined - cover.seen])
        built_m2 = cover.built.sum() * CELL_M**2
        features = answer.features.mean((1, 2))
        rows.append((halved(window), targets, rubble, built_m2, answer.vectors[0], features))
    return Examples(*(torch.from_numpy(np.stack(column)) for column in zip(*rows, strict=True)))


class Network(nn.Module):
    """From (n, 112, 112, 3) pixels of 1 m to (n, 2, 14, 14) log-odds of built and of hidden.

    A network as cheap that starts from nothing takes sunlit forest for roofs.
    """

    def __init__(self, model):
        super().__init__()
        self.stem = load_network(model).get_submodule("stem").train()
        self.stem.layer3 = self.stem.get_submodule("layer3.0")  # the rest is 40% of the weights
        for name in ("conv1", "bn1", "layer1"):
            self.stem.get_submodule(name).requires_grad_(False)
        for name in ("mean", "std"):  # of a whole row, which is quicker to broadcast
            row = 255 * torch.tensor(getattr(model.card, name)).repeat(WINDOW_PX // 2)
            self.register_buffer(name, row)
        self.early = nn.Conv2d(EARLY_WIDTH, WIDTH, 2, 2)
        self.fine = nn.Conv2d(FINE_WIDTH, WIDTH, 1)
        self.coarse = nn.Conv2d(COARSE_WIDTH, WIDTH, 1)
        self.head = nn.Sequential(
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(),
            nn.Conv2d(WIDTH, 2, 1),
        )

    def forward(self, windows):
        rows = (windows.flatten(2).float() - self.mean) / self.std
        early, fine, coarse = self.stem(rows.view(windows.shape).permute(0, 3, 1, 2))
        context = F.interpolate(self.coarse(coarse), scale_factor=2.0)
        return self.head(self.early(early) + self.fine(fine) + context).float()


def paste_house(window, target, taught, donors, rng):
    """Lay a small piece of roof or rubble from another window anywhere, even across an edge."""
    donor, row, column = donors[rng.integers(len(donors))]
    scale = len(window) // WINDOW_CELLS
    around = np.s_[row - 2 : row + 3, column - 2 : column + 3]
    built = taught.targets[donor, BUILT][around].numpy()
    distances = np.hypot(*np.indices(built.shape) - rng.uniform(1.5, 2.5, (2, 1, 1)))
    piece = (built > 0.5) & (distances < rng.uniform(1.2, 2.4))
    if piece.sum() < 3:
        return
    alpha = ndimage.uniform_filter(np.kron(piece, np.ones((scale, scale), np.float32)), 3)
    house = taught.windows[donor, (row - 2) * scale :, (column - 2) * scale :].numpy()
    top, left = rng.integers(WINDOW_CELLS - 2, size=2)
    under = window[top * scale :, left * scale :][: len(alpha), : len(alpha)]
    shown = np.s_[: under.shape[0], : under.shape[1]]
    share = alpha[shown][..., None] * rng.uniform(0.7, 1)
    under[:] = house[shown] * share + under * (1 - share)
    cells = target[BUILT, top:, left:][: len(piece), : len(piece)]
    cells[piece[: cells.shape[0], : cells.shape[1]]] = 1


def donor_cells(taught):
    """List cells of roof, and as many of rubble, that are not near a window's edge."""
    inner = np.s_[:, 2:-2, 2:-2]
    roofs = np.argwhere(taught.targets[:, BUILT][inner].numpy() > 0.8)
    ruins = np.argwhere(taught.rubble[inner].numpy() > 0.5)
    return np.r_[roofs, np.resize(ruins, roofs.shape)] + (0, 2, 2)


def varied(taught, chosen, donors, rng):
    """Return a batch that is turned, mirrored and tinted, and has some houses pasted in."""
    windows = taught.windows[chosen]
    targets = taught.targets[chosen]
    for window, target in zip(windows.numpy(), targets.numpy(), strict=True):
        if rng.random() < PASTED:
            paste_house(window, target, taught, donors, rng)
    for axis in np.flatnonzero(rng.random(2) < 0.5).tolist():
        windows = windows.flip(1 + axis)
        targets = targets.flip(2 + axis)
    if rng.random() < 0.5:
        windows = windows.transpose(1, 2).contiguous()
        targets = targets.transpose(2, 3)
    # Green is left alone, as its brightness decides what is hidden.
    tints = torch.randn(len(windows), 1, 1, 3) * torch.tensor([0.05, 0, 0.07])
    rows = tints.exp().repeat(1, 1, windows.shape[2], 1).flatten(2)
    return (windows.flatten(2) * rows).view(windows.shape), F.max_pool2d(targets, 2)


def loss_of(answers, targets):
    """Teach each cell, and each window's highest cell, which is what decides."""
    of_cells = F.binary_cross_entropy_with_logits(answers, targets)
    of_windows = F.binary_cross_entropy_with_logits(answers.amax((2, 3)), targets.amax((2, 3)))
    return of_cells + 0.1 * of_windows


def train(model, taught, schedule, rng):
    """Return a network that has learned these examples."""
    torch.manual_seed(schedule.seed)
    network = Network(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    weights = {name: one for name, one in network.named_parameters() if one.requires_grad}
    of_stem = [one for name, one in weights.items() if name.startswith("stem.")]
    of_head = [one for name, one in weights.items() if not name.startswith("stem.")]
    rates = dict.fromkeys(optimisers_for(of_stem, schedule), STEM_RATE)
    rates |= dict.fromkeys(optimisers_for(of_head, schedule), 1)
    donors = donor_cells(taught)
    worth = np.where(taught.built_m2 > TOWN_M2, 0.25, 1)
    order = rng.choice(len(worth), schedule.epochs * schedule.epoch_windows, p=worth / worth.sum())
    batches = torch.from_numpy(order).split(schedule.batch)
    for step, chosen in enumerate(batches):
        windows, targets = varied(taught, chosen, donors, rng)
        with mixed_precision(torch.device("cpu")):
            answers = network(windows)
        loss_of(answers, targets).backward()
        for optimiser, rate in rates.items():
            for group in optimiser.param_groups:
                group["lr"] = rate * schedule.rate(step, len(batches))
            optimiser.step()
        network.zero_grad()
    return network.eval()


def exported(network, taught):
    """Return the network in int8."""
    network.to(memory_format=torch.contiguous_format)
    round_weights(network.stem)
    network.stem.conv1 = FoldedConv(network.stem.conv1)
    feeds = [{"windows": window[None].numpy()} for window in taught.windows[:RANGE_SAMPLES]]
    with quiet():
        return quantised(onnx_graph(network, {"windows": taught.windows[:1]}), feeds, WHOLE_SHARE)


def thresholds(graph, held_out):
    """Return the highest log-odds that keep enough of the lone buildings and unseen ground."""
    session = cpu_session(graph, threads=1)
    answers = (session.run(None, {"windows": one[None]})[0] for one in held_out.windows.numpy())
    peaks = np.array([answer[0].max((1, 2)) for answer in answers])
    hidden = held_out.targets[:, HIDDEN].sum((1, 2))
    lone = (held_out.built_m2 >= SMALLEST_HOUSE_M2) & (held_out.built_m2 <= LONE_M2)
    lone &= (held_out.targets[:, BUILT].amax((1, 2)) > 0.5) & (hidden == 0)
    quantile = partial(np.quantile, method="inverted_cdf")
    of_built = quantile(peaks[:, BUILT], 1 - LONE_KEPT, weights=lone.numpy())
    of_hidden = quantile(peaks[:, HIDDEN], 1 - HIDDEN_KEPT, weights=hidden.numpy())
    return np.array([of_built, of_hidden])


def packaged(graph, taught, held_out):
    """Add the thresholds to the graph, and the model's usual answer for empty ground."""
    empty = taught.targets.amax((1, 2, 3)) < FAINTEST_BUILDING
    numbers = {
        "thresholds": thresholds(graph, held_out),
        "vector": taught.vectors[empty].mean(0),
        "features": taught.features[empty].mean(0),
    }
    screen = onnx.load_from_string(graph)
    onnx.helper.set_model_props(screen, {k: json.dumps(v.tolist()) for k, v in numbers.items()})
    return screen.SerializeToString()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="cct")
    model = load_model(parser.parse_args().model)
    taught = examples(model, TRAINED_ON, TRAINING_WINDOWS, np.random.default_rng(0))
    held_out = examples(model, HELD_OUT, HELD_OUT_WINDOWS, np.random.default_rng(1))
    network = train(model, taught, SCHEDULE, np.random.default_rng(2))
    screen_path(model).write_bytes(packaged(exported(network, taught), taught, held_out))


if __name__ == "__main__":
    main()

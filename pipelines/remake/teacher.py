"""The teacher: a small head on DINOv2 features that completes and cleans the labels.

It draws buildings where none were outlined and rubble that volunteers passed over, and doubts
outlines that sit on a standing roof.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, product
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional as F

from geodamage.classes import BUILDING, CELL_PX, GROUND, RUBBLE, WINDOW_CELLS, WINDOW_PX
from geodamage.files import atomic_write
from geodamage.models.card import MEAN, STD
from geodamage.training.fit import mixed_precision
from geodamage.training.samples import Cells
from pipelines.remake.training_areas import LabelledScene, TrainingArea

TEACHER = "facebook/dinov2-small"
TEACHER_WIDTH = 384
TEACHER_PATCH_PX = 14
PATCHES = 20  # across a window, which is enlarged so that a patch is smaller than a house

DISTILLED_WIDTH = 96
BROKEN = 0.5  # how much of a house that half stands is rubble
CELLS_PER_SHARE = 6000
STEPS = 2500
Features = NDArray[np.float16]


@cache
def _backbone() -> Any:
    from transformers import AutoModel  # an extra

    # On a CPU, plain attention is twice as quick as the fused kind in bfloat16.
    return AutoModel.from_pretrained(TEACHER, attn_implementation="eager").eval()


def describe(window: NDArray[np.uint8]) -> NDArray[np.float16]:
    """Return (cells, cells, width) features for a (224, 224, 3) window."""
    x = (torch.tensor(window[None]) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    x = F.interpolate(x.permute(0, 3, 1, 2), size=PATCHES * TEACHER_PATCH_PX, mode="bicubic")
    with torch.inference_mode(), mixed_precision(x.device):
        tokens = _backbone()(x).last_hidden_state[:, 1:].float()
    patches = tokens.unflatten(1, (PATCHES, PATCHES)).permute(0, 3, 1, 2)
    cells: torch.Tensor = F.interpolate(patches, size=WINDOW_CELLS, mode="bilinear")
    return cells[0].permute(1, 2, 0).half().numpy()


def scene_features(scene: LabelledScene, cache_folder: Path) -> NDArray[np.float16]:
    """Return (rows, columns, width) features, one a cell, memory-mapped from the cache."""
    cached = cache_folder / f"{hashlib.sha256(scene.rgb.data).hexdigest()[:16]}.npy"
    if not cached.exists():
        height, width = scene.rgb.shape[:2]
        features = np.zeros((height // CELL_PX, width // CELL_PX, TEACHER_WIDTH), np.float16)
        for row, column in product(_starts(height), _starts(width)):
            top = row // CELL_PX
            left = column // CELL_PX
            cells = np.s_[top : top + WINDOW_CELLS, left : left + WINDOW_CELLS]
            if scene.usable[cells].any():
                window = scene.rgb[row : row + WINDOW_PX, column : column + WINDOW_PX]
                features[cells] = describe(window)
        with atomic_write(cached) as partial:
            np.save(partial, features)
    mapped: NDArray[np.float16] = np.load(cached, mmap_mode="r")
    return mapped


def _starts(size: int) -> NDArray[np.int64]:
    """Spread the fewest windows that cover size pixels evenly, on cell edges."""
    count = -(-size // WINDOW_PX)
    return np.linspace(0, (size - WINDOW_PX) // CELL_PX, count).round().astype(np.int64) * CELL_PX


@dataclass(frozen=True)
class TaughtScene:
    """What the student learns from."""

    ground: TrainingArea
    rgb: NDArray[np.uint8]
    cover: Cells  # (rows, columns, 4); a cell's sum is its weight, 0 where nothing is known
    features: Features  # (rows, columns, DISTILLED_WIDTH)
    mistaken: Cells | float = 0.0  # how far the network sees rubble where there is none


def teach(scenes: Sequence[LabelledScene], cache: Path, seed: int) -> list[TaughtScene]:
    """Fit the teacher on these scenes alone, and return them with dense targets."""
    features = [scene_features(scene, cache) for scene in scenes]
    torch.manual_seed(seed)
    x, claims = _sample_cells(scenes, features, np.random.default_rng(seed))
    head = _fit_head(x, claims)
    centre = x.mean(0)
    _, spread, axes = torch.pca_lowrank(x[::10] - centre, DISTILLED_WIDTH, center=False, niter=4)
    axes = axes / spread.sqrt()  # half whitened, so that texture counts beside land cover
    taught = []
    for scene, described in zip(scenes, features, strict=True):
        cells = torch.tensor(described).float()
        with torch.no_grad():
            belief = head(cells).softmax(-1).numpy()
        distilled = nn.functional.normalize((cells - centre) @ axes, dim=-1).half().numpy()
        distilled[~scene.usable] = 0
        taught.append(TaughtScene(scene.ground, scene.rgb, _cover(scene, belief), distilled))
    return [scene for _, own in groupby(taught, attrgetter("ground")) for scene in _centred([*own])]


def _centred(scenes: Sequence[TaughtScene]) -> list[TaughtScene]:
    """Take what a ground's roofs have in common out of its features.

    That part tells of the town and the sensor. A student that learns to tell towns apart goes on
    to judge a place by the town that it resembles.
    """
    roofs = np.concatenate([scene.features[scene.cover[..., BUILDING] > 0.5] for scene in scenes])
    usual = torch.tensor(roofs).float().sum(0) / max(len(roofs), 1)
    centred = []
    for scene in scenes:
        features = nn.functional.normalize(torch.tensor(scene.features) - usual, dim=-1)
        described = scene.features.any(-1, keepdims=True)
        centred.append(replace(scene, features=features.half().numpy() * described))
    return centred


def _claims(scene: LabelledScene) -> Cells:
    """Weigh five claims a cell: ground, building, rubble, not rubble, probably not rubble."""
    clear = np.clip(1 - scene.doubtful - scene.standing, 0, 1)
    claims = np.zeros((*clear.shape, 5), np.float32)
    claims[..., BUILDING] = scene.standing
    claims[..., RUBBLE] = scene.destroyed * scene.ground.trust
    column = {"buildings": GROUND, "outlines": 4, "chips": 4}.get(scene.ground.survey, 3)
    claims[..., column] = clear
    if scene.ground.survey == "houses":  # a roof ends within a cell or two of its point
        claims[..., GROUND] = clear * (ndimage.maximum_filter(scene.standing, 3) < 0.5)
    if scene.ground.survey == "outlines":
        claims[..., RUBBLE] *= 0.3  # they show where a building stood, not where it lies
    marks = _marks(scene)
    claims *= 1 - marks.sum(-1, keepdims=True)
    claims[..., :3] += 2 * marks
    claims[~scene.usable | (scene.cloud > 0)] = 0
    return claims


def _marks(scene: LabelledScene) -> Cells:
    """Return the marks, less those of a roof on a trusted outline: it may have come down whole."""
    marks = scene.marked.copy()
    marks[..., BUILDING] *= 1 - scene.destroyed * (scene.ground.trust == 1)
    return np.asarray(marks / np.maximum(marks.sum(-1, keepdims=True), 1))


def _sample_cells(
    scenes: Sequence[LabelledScene], features: Sequence[Features], rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Draw cells by each ground's share, with rubble and buildings more often than they occur."""
    xs = []
    ys = []
    for ground in dict.fromkeys(scene.ground for scene in scenes):
        own = [(_claims(s), f) for s, f in zip(scenes, features, strict=True) if s.ground == ground]
        chances = [claims @ np.array([1, 2, 4, 1, 1]) for claims, _ in own]
        scale = CELLS_PER_SHARE * ground.share / sum(chance.sum() for chance in chances)
        for (claims, described), chance in zip(own, chances, strict=True):
            # Marks and trusted rubble are few and dear, so nearly all are kept.
            keep = np.maximum(chance * scale, claims[..., RUBBLE] * ground.trust**2)
            keep[claims.max(-1) > 1.5] = 1
            chosen = rng.random(chance.shape) < keep
            xs.append(described[chosen])
            ys.append(claims[chosen])
    return torch.tensor(np.concatenate(xs)).float(), torch.tensor(np.concatenate(ys))


def _fit_head(x: Tensor, claims: Tensor) -> nn.Module:
    head = nn.Sequential(
        nn.BatchNorm1d(TEACHER_WIDTH, affine=False),
        nn.Dropout(0.2),
        nn.Linear(TEACHER_WIDTH, 96),
        nn.GELU(),
        nn.Linear(96, 3),
    )
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=STEPS)
    for step in range(STEPS):
        batch = torch.randint(len(x), (512,))
        p = head(x[batch]).softmax(-1)
        rubble = p[:, RUBBLE : RUBBLE + 1]
        weights = claims[batch]
        if step > STEPS // 4:
            # Once it knows rubble, the head overrules the claims that it finds hard to believe.
            belief = rubble.detach()[:, 0]
            weights[:, 4] *= (1 - belief) ** 2
            weights[:, RUBBLE] *= (belief * 4).clamp(max=1)
        weights[:, 4] *= 0.5
        likelihood = torch.cat([p, 1 - rubble, 1 - rubble], 1).clamp(min=1e-6)
        optimiser.zero_grad()
        (-weights * likelihood.log()).sum(1).mean().backward()
        optimiser.step()
        schedule.step()
    head.eval()
    return nn.Sequential(nn.Flatten(0, 1), head)


def _cover(scene: LabelledScene, belief: Cells) -> Cells:
    """Join the labels with the teacher's belief into a target for each cell."""
    belief = belief.reshape(*scene.usable.shape, 3)
    ground = scene.ground
    believed = belief[..., RUBBLE]
    # Without an outline the teacher must be sure, and where it wavers the cell counts little.
    found = np.clip((believed - 0.35) / 0.4, 0, 1)
    partly_surveyed = ground.survey in ("outlines", "chips")
    open_to_rubble = np.ones_like(found) if partly_surveyed else scene.doubtful
    labelled = np.clip(believed * (1 + 3 * ground.trust**2), 0, 1)
    rubble = np.maximum(scene.destroyed * labelled, open_to_rubble * found) * (1 - scene.standing)
    # What the teacher half believes near damage is kept as such. A student taught to be sure of
    # every broken roof is as sure in a town whose ruins are all broken roofs.
    hinted = np.maximum(open_to_rubble * believed, BROKEN * scene.broken)
    rubble = np.maximum(rubble, hinted * (1 - scene.standing))
    wavering = np.maximum(
        open_to_rubble * 4 * found * (1 - found), scene.destroyed * (1 - labelled)
    )

    roof = belief[..., BUILDING] / (1 - believed + 1e-6)
    if ground.survey == "buildings":  # outlines sit metres off their roofs in oblique images
        roof = np.where(scene.doubtful > 0.5, roof, (roof + scene.standing) / 2)
    elif ground.survey in ("houses", "chips"):
        roof = np.maximum(roof, scene.standing)
    roof = roof.clip(0, 1)
    cloud = scene.cloud == 1
    seen = (
        np.stack([(1 - rubble) * (1 - roof), (1 - rubble) * roof, rubble], -1) * ~cloud[..., None]
    )
    marks = _marks(scene)
    unmarked = 1 - marks.sum(-1)
    seen = seen * unmarked[..., None] + marks
    weight = scene.usable * (scene.cloud != 0.5) * (1 - 0.7 * wavering * unmarked)
    return np.asarray((np.dstack([seen, cloud]) * weight[..., None]).astype(np.float32))

"""The model card: everything about a model that is not a weight."""

from dataclasses import dataclass, field
from typing import Any

from geodamage.classes import PIXEL_M, WINDOW_PX
from geodamage.models.head import DROPOUT

FORMAT = 1
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as pretrained stems expect


@dataclass(frozen=True)
class CoverCalibration:
    """How to read a cover map."""

    rubble_scale: float = 1.0  # the weight of rubble against standing roof, in a damage rate
    patch_edge: float = 0.3  # a collapse is a patch of cells with this much rubble probability,
    patch_m2: float = 60.0  # which holds at least this much rubble


@dataclass(frozen=True)
class Card:
    name: str
    architecture: str
    settings: dict[str, Any]
    classes: list[str]
    cover: CoverCalibration | None = None  # None: the network draws no cover map
    rate_floor: bool = False  # grade no block milder than its damage rate says
    dropout: float = DROPOUT
    confidence: tuple[float, float] = (1.0, 0.0)  # slope and offset on a block's log-odds
    training: dict[str, Any] = field(default_factory=dict)  # the data, its terms and the budget
    accuracy: dict[str, Any] = field(default_factory=dict)
    learned_blocks: list[str] = field(default_factory=list)  # never scored, as they were seen
    input_px: int = WINDOW_PX
    pixel_m: float = PIXEL_M
    mean: tuple[float, ...] = MEAN  # applied inside the encoder, to RGB scaled to 0-1
    std: tuple[float, ...] = STD
    format: int = FORMAT

"""The model card: everything about a model that is not a weight."""

from dataclasses import dataclass, field, replace
from typing import Any

from geodamage.classes import PIXEL_M, WINDOW_PX
from geodamage.models.head import DROPOUT

FORMAT = 3
# ImageNet's, as pretrained stems expect.
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Calibration:
    """How to read a network's cover map. `pipelines/calibrate.py` fits all but `learned`.

    `damage/calibration.py` has the formulas.
    """

    rubble_from: float  # the network's chance at which half of a cell is rubble, amid buildings
    built_weight: float  # how much less rubble counts where little is built around it
    site_slope: float  # these two turn the log-odds of rubble into those of a collapse
    site_bias: float
    class_slope: float  # how fast a class grows surer with the log-odds of the damage rate
    # What `refit` adds to a cell's log-odds of rubble: a shift, and a weight for each feature
    learned: list[float] | None = None


@dataclass(frozen=True)
class Card:
    name: str
    architecture: str
    settings: dict[str, Any]
    classes: list[str]
    cover: Calibration | None = None  # None: the network draws no cover map
    rate_floor: bool = False  # grade no tile or block milder than its damage rate says
    dropout: float = DROPOUT
    training: dict[str, Any] = field(default_factory=dict)  # the data, its terms and the budget
    accuracy: dict[str, Any] = field(default_factory=dict)
    learned_blocks: list[str] = field(default_factory=list)  # never scored, as they were seen
    learned_ground: str | None = None  # their outline, as WKT in degrees
    input_px: int = WINDOW_PX
    pixel_m: float = PIXEL_M
    mean: tuple[float, ...] = MEAN  # applied inside the encoder, to RGB scaled to 0-1
    std: tuple[float, ...] = STD
    format: int = FORMAT


def read_card(fields: dict[str, Any]) -> Card:
    """Return the card that a `card.json` of the current format holds."""
    cover = Calibration(**fields["cover"]) if fields["cover"] else None
    return replace(Card(**fields), cover=cover)

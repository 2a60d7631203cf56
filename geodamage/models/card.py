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

    `cover/rubble.py` has the formulas.
    """

    rubble_from: float  # the network's chance at which half of a cell is rubble, amid buildings
    built_weight: float  # how much less rubble counts where little is built around it
    site_slope: float  # these two turn the log-odds of rubble into those of a collapse
    site_bias: float
    class_slope: float  # how fast a class grows surer with the log-odds of the damage rate
    # What `refit` adds to a cell's log-odds of rubble: a shift, and a weight for each feature
    learned: list[float] | None = None


# For the networks of 0.1.0 and 0.2.0, and those trained from them, by that release's format.
EARLIER_CALIBRATIONS = {
    1: Calibration(0.009, 0.961, 1.028, -2.597, 1.72),
    2: Calibration(0.028, 1.279, 1.184, -2.911, 1.779),
}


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
    """Return the card that `card.json` holds, in the current format."""
    cover = fields["cover"] and read_calibration(fields["cover"])
    kept = {name: value for name, value in fields.items() if name not in ("lean", "confidence")}
    card = replace(Card(**kept), cover=cover or None, format=FORMAT)
    # Format 1's `refit` turned the rate floor off at the least sign of mild labels, and hid rubble.
    if fields["format"] == 1 and "refit" in card.training:
        return replace(card, rate_floor=True)
    return card


def read_calibration(fields: dict[str, Any]) -> Calibration:
    """Return a stored calibration. Of an earlier format's, only what `refit` learned is kept."""
    if "rubble_from" in fields:
        return Calibration(**fields)
    # 0.2.0 stored 0.1.0's calibration in its own format, but with no threshold that moves.
    version = 2 if fields.get("rubble_rise") else 1
    return replace(EARLIER_CALIBRATIONS[version], learned=fields.get("learned"))

"""How long and how fast to train."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Memory = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class Schedule:
    """The [fit] table of a pipeline file."""

    epochs: PositiveInt = 20
    epoch_windows: NonNegativeInt = 0  # 0: as many as the training set has
    batch: PositiveInt = 16
    optimiser: Literal["adam", "adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 3e-4
    momentum: Memory = 0.9
    weight_decay: NonNegativeFloat = 0.02
    averaging: Memory = 0.0  # the weights kept are a moving average with this memory a step
    patience: NonNegativeInt = 5  # epochs without a better validation loss; 0 never stops
    distillation: NonNegativeFloat = 2.0  # weight of matching a teacher's features, if any
    frozen: tuple[str, ...] = ()  # modules left as they are
    jittered: tuple[str, ...] = ()  # modules whose channels are scaled at random
    seed: NonNegativeInt = 0

    def rate(self, step: int, steps: int) -> float:
        """Return the learning rate, which warms up and then falls along a cosine."""
        warm_up = min(1, (step + 1) / min(100, steps / 10))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2

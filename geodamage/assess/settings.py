"""The choices in the method that a user can change."""

from dataclasses import dataclass

from geodamage.classes import CELL_PX, WINDOW_PX
from geodamage.errors import InputError
from geodamage.options import MAP_STRIDE, THRESHOLD, Rules

SHORTEST_STRIDE = 56


@dataclass(frozen=True)
class Settings:
    """The options that change a result."""

    stride: int = MAP_STRIDE  # pixels between windows
    threshold: float = THRESHOLD  # a tile is kept when more than this share of it is building area
    rules: Rules = "default"

    def __post_init__(self) -> None:
        if self.stride % CELL_PX or not SHORTEST_STRIDE <= self.stride <= WINDOW_PX:
            raise InputError(
                f"--stride {self.stride}: give a multiple of {CELL_PX} from {SHORTEST_STRIDE} to "
                f"{WINDOW_PX}, such as 112."
            )
        if not 0 <= self.threshold < 1:
            raise InputError(f"--threshold {self.threshold}: give a share below 1, such as 0.5.")

"""What a sample of answers says of a town: how many buildings collapsed, and how the map did."""

from dataclasses import dataclass

FORMAT = 1
FEWEST_ANSWERS = 20  # for a count, of the town or of a district


@dataclass(frozen=True)
class DistrictEstimate:
    """A district's part of the count. It has none where too few answers lie in it."""

    unit: str
    answers: int
    collapsed_buildings: int | None
    interval_95: tuple[int, int] | None


@dataclass(frozen=True)
class Estimate:
    """The contents of `estimate.json`."""

    collapsed_buildings: int
    interval_95: tuple[int, int]
    footprints: int | None  # that were sampled from; None for squares of ground
    seen_km2: float
    # On the map, but left out of the count: not seen, or added since the sample was drawn.
    unseen_km2: float
    unseen_footprints: int
    asked: int
    answers: int  # with "cannot tell", and questions that were passed over
    cannot_tell: int
    disputed: int
    collapses_seen: int  # in the answers themselves
    recall: float | None  # the share of collapses that the map had marked
    most_missed: int  # the upper end of the interval of the others
    precision: float | None  # the share of marked outlines that held a collapse
    model: str  # that made the map which the sample was drawn from
    map_changed: bool  # whether today's map marks other outlines than that one did
    districts: list[DistrictEstimate]
    format: int = FORMAT

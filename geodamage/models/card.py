"""The model card: everything about a model that is not a weight."""

from dataclasses import dataclass, field, replace
from typing import Any

from geodamage.classes import PIXEL_M, WINDOW_PX
from geodamage.models.head import DROPOUT

FORMAT = 2
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as pretrained stems expect


@dataclass(frozen=True)
class CoverCalibration:
    """How to read a model's cover map. Every number that was tuned for it is here."""

    # Cells
    unseen_from: float = 0.2  # a cell is unseen from this probability,
    hint_of_cloud: float = 0.002  # or from this one where the ground is widely
    pale: float = 190  # paler than this, out of 255
    dark: float = 90  # unseen ground darker than this is shadow, not cloud
    faintest_building: float = 0.2  # less is noise, and would add up to houses over a field
    fringe_cells: int = 14  # this near a cloud, a clearer view is taken if there is one
    dim: float = 140  # and so it is for wide ground darker than this,
    shade: float = 0.75  # which has under this share of its light in the other view
    # Half of a cell counts as rubble at a threshold. These defaults leave chances as they are.
    lone_from: float = 0.5  # the threshold in an intact quarter
    faint_ruin: float = 1.0  # it falls once the quarter's mean squared chance is over this,
    faintest_rubble: float = 0.02  # to no less than this,
    above_usual: float = 0.0  # nor than this many times the chance on its soundest roofs,
    never_usual: float = 0.15  # unless that is over this
    plain_ruin: float = 1.0  # by this mean,
    sure_from: float = 1.0  # or where the network is this sure of the rubble that it sees,
    rubble_rise: float = 0.0  # it has risen again to this share of that sureness squared
    steepness: float = 4  # the power of the mean by which it falls and rises
    nearby_m: float = 160  # a quarter's reach; less, and classes flip with the pixel size
    sparsest: float = 0.4  # the least share taken as built, so that one house is not a quarter
    rubble_slope: float = 1.0  # how steeply the share grows with the log-odds
    bare_discount: float = 0  # it is multiplied by the chance of being built on, to this power
    # Blocks
    rubble_scale: float = 1.0  # the weight of rubble against standing roof, in a damage rate
    built_up_from: float = 0.4  # a cell is building area above this share of roof and rubble
    spread_m: float = 0  # how far the rubble around a cell counts, for sites and footprints
    # Sites
    site_discount: float = 0  # like bare_discount, for sites and footprints
    possible_from: float = 0.08  # a site is connected cells with this much rubble,
    possible_m2: float = 32  # over at least this area
    likely_from: float = 0.3  # it is likely where its cells with this much
    likely_m2: float = 60  # hold this area of rubble between them
    # Footprints
    collapsed_from: float = 0.12  # the share of rubble under one at which the odds are even
    collapsed_slope: float = 1.0  # how the log-odds grow with the logarithm of that share
    possibly_collapsed_from: float = 0.3  # a chance of collapse
    least_roof: float = 0.5  # the share that must be built on, for it to be standing
    # What `refit` adds to a cell's log-odds of rubble: a shift, and a weight for each feature
    learned: list[float] | None = None
    # An earlier image
    roof_from: float = 0.4  # a roof is lost where a cell had this much of one,
    gone_below: float = 0.45  # and neither it nor a neighbour now has this share of that,
    lost_m2: float = 64  # over at least this area


@dataclass(frozen=True)
class Card:
    name: str
    architecture: str
    settings: dict[str, Any]
    classes: list[str]
    cover: CoverCalibration | None = None  # None: the network draws no cover map
    rate_floor: bool = False  # grade no block milder than its damage rate says
    lean: float = 0.0  # how far its head leans mild, which is safe only under that floor
    dropout: float = DROPOUT
    confidence: tuple[float, float] = (1.0, 0.0)  # slope and offset on a block's log-odds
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
    if fields["format"] == 1:
        fields = _from_format_1(fields)
    cover = fields["cover"] and CoverCalibration(**fields["cover"])
    return replace(Card(**fields), cover=cover)


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 left most of a cover map's numbers to the code, which had these."""
    fixed = {"unseen_from": 0.2, "hint_of_cloud": 0.002, "pale": 190, "faintest_building": 0.2}
    renamed = {"patch_edge": "likely_from", "patch_m2": "likely_m2"}
    tuned = {renamed.get(name, name): value for name, value in (fields["cover"] or {}).items()}
    cover = fixed | tuned if tuned else None
    # Its `refit` turned the rate floor off at the least sign of mild labels, which hid rubble.
    rate_floor = fields["rate_floor"] or "refit" in fields["training"]
    return fields | {"cover": cover, "rate_floor": rate_floor, "format": 2}

"""A damage map in memory: the layers of `damage.gpkg`, and how they were made."""

import textwrap
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
from numpy.typing import NDArray

from geodamage.classes import BLOCK_CLASSES, CELL_M, CELL_PX, WINDOW_PX
from geodamage.errors import InputError
from geodamage.geometry import Bounds
from geodamage.notes import short_list
from geodamage.options import MAP_STRIDE, THRESHOLD, Export, Rules

SHORTEST_STRIDE = 56

ESTIMATE_FORMAT = 1
FEWEST_ANSWERS = 20  # for a count, of the town or of a district

FORMAT = 3
# In the order shown. The user's own columns follow, renamed if they clash with one of these.
BLOCK_COLUMNS = [
    *("block_id", "damage", "verified", "unconfirmed", "damage_rate", "confidence", "review"),
    *("review_reason", "review_rank", "collapses", "building_m2", "damaged_m2", "seen_share"),
    *("image", "acquired", "lost_m2", "rejected_m2", "change", "damage_before"),
    *("buildings", "collapsed_buildings", "possibly_collapsed_buildings", "unseen_buildings"),
    "reported_damaged_buildings",
    *("streets", "unit", "latitude", "longitude", "votes_slight", "votes_moderate", "votes_severe"),
    *("entropy", "kept_tiles", "extra_tiles", "raised_by_rate"),
]
MAPPED_AREA = "Mapped area"  # the one unit of a map without districts
# Columns of a merged map: the folder that a block or site is from, and what each calls a site.
TOWN = "town"
TOWN_IDS = "town_ids"
UNCHECKED = "Unchecked on this town."
NO_VALUE = 255  # in `cover.tif`
PRIVATE = "This holds field reports, which can name victims and reporters. Share it with care."
NOTICE = "Graded by a model from overhead imagery. Not field validated."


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


@dataclass(frozen=True)
class DistrictEstimate:
    """A district's part of the count. It has none where it is too small for enough answers."""

    unit: str
    answers: int
    collapsed_buildings: int | None
    interval_95: tuple[int, int] | None


@dataclass(frozen=True)
class Estimate:
    """The contents of `estimate.json`."""

    collapsed_buildings: int
    interval_95: tuple[int, int]
    confirmed: int  # by people, in the sample or not. The count and its interval are no lower
    footprints: int | None  # that were sampled from; None for squares of ground
    seen_km2: float
    span_km2: float  # the part of that which the footprints span
    # On the map, but left out of the count: not seen, or added since the sample was drawn.
    unseen_km2: float
    unseen_footprints: int
    asked: int
    answers: int  # with "cannot tell", and questions that were passed over
    cannot_tell: int
    disputed: int
    second_opinions: int  # questions that several people could tell
    allows_for_mistakes: bool  # whether those are enough. Else the interval is of sampling alone
    collapses_seen: int  # in the answers themselves
    recall: float | None  # the share of collapses that the map had marked
    most_missed: int  # the upper end of the interval of the others
    precision: float | None  # the share of marked outlines that held a collapse
    model: str  # that made the map which the sample was drawn from
    map_changed: bool  # whether today's map marks other outlines than that one did
    districts: list[DistrictEstimate]
    format: int = ESTIMATE_FORMAT


def notice(estimate: Estimate | None, blocks: gpd.GeoDataFrame) -> str:
    """Return the line that every output carries."""
    checks = []
    if estimate:
        told = estimate.answers - estimate.cannot_tell
        checks.append(f"Checked by eye on a random sample of {told:,} outlines.")
    if verified := blocks.verified.isin(BLOCK_CLASSES).sum():
        checks.append(f"An analyst verified {verified:,} of {len(blocks):,} blocks.")
    return " ".join([NOTICE, *(checks or [UNCHECKED])])


@dataclass(frozen=True)
class About:
    """How a map was made."""

    geodamage: str
    run: str  # names the run's files in the work folder
    created: str
    inputs: dict[str, str]  # file names by option, without their folders
    image_id: str  # names what the imagery showed, for the log of labels
    model: str
    settings: dict[str, Any]
    chunks: int = 0
    reused_chunks: int = 0  # for which the network did not have to run
    encoded_windows: int = 0  # on which it did
    unreadable_m2: float = 0.0
    images: int = 1  # how many the user named
    acquired: str | None = None  # in words, for the whole map
    event_date: str | None = None
    predating: str | None = None  # the names of the images that were too early to grade
    same_day: str | None = None  # of those that graded, and may be from earlier on that day
    grey: str | None = None  # of those that graded without colour
    notes: list[str] = field(default_factory=list)  # on what was left out of the inputs, or moved
    issue: int = 1  # counts the folder's maps of different imagery or blocks
    last_issue: str | None = None  # its images and their dates, in words
    # Of each earlier issue: its `image` and `image_id`, and `until` when the folder showed it.
    earlier_images: list[dict[str, str]] = field(default_factory=list)
    credit: str | None = None
    title: str | None = None  # names the event
    organisation: str | None = None  # that publishes the map
    contact: str | None = None
    logo: str | None = None  # a PNG, in base64
    credits: dict[str, str] = field(default_factory=dict)  # and terms, by the input's option
    model_terms: str | None = None
    storeys: float | None = None  # as given
    usual_storeys: float | None = None  # as given, or else the footprints' median
    base: tuple[float, float] | None = None  # the latitude and longitude that routes start from
    exports: list[Export] = field(default_factory=list)  # the kinds that the folder holds
    learned_blocks: list[str] = field(default_factory=list)
    towns: list[str] = field(default_factory=list)  # the folders that a merged map is made of
    own_layers: list[str] = field(default_factory=list)  # given since, so a merge keeps them
    # Ours. Any other column or layer was added by the analyst.
    columns: dict[str, list[str]] = field(default_factory=dict)  # by layer
    layers: list[str] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)  # the digests of those beside it
    notice: str = NOTICE
    format: int = FORMAT

    @property
    def image_name(self) -> str:
        """The image's file names, cut short if they are many."""
        return textwrap.shorten(self.inputs["image"], 300, placeholder=" ...")

    @property
    def heading(self) -> str:
        """What the outputs are headed with."""
        return self.title or short_list(self.towns) or self.image_name

    @property
    def provenance(self) -> str:
        """The line that every output carries."""
        issue = f"Issue {self.issue}" if self.issue > 1 else None
        date = f"Image taken {self.acquired}" if self.acquired else "image date unknown"
        if self.same_day:
            date += " (the day of the earthquake, perhaps before it)"
        return " · ".join(filter(None, [issue, date, self.credit]))


class CoverSquare(NamedTuple):
    """A partition's calibrated cover for users: the per cent of building, rubble and unseen."""

    bounds: Bounds
    compressed: bytes  # a city's would take too much memory as arrays

    @property
    def percentages(self) -> NDArray[np.uint8]:
        """As (3, rows, columns), with NO_VALUE outside the imagery and the mapped ground."""
        size = round((self.bounds[2] - self.bounds[0]) / CELL_M)
        return np.frombuffer(zlib.decompress(self.compressed), np.uint8).reshape(3, size, size)


@dataclass(frozen=True)
class DamageMap:
    """The model's results, or those with the analyst's labels applied, which have `labels`."""

    about: About
    blocks: gpd.GeoDataFrame
    collapses: gpd.GeoDataFrame
    tiles: gpd.GeoDataFrame
    admin: gpd.GeoDataFrame
    unseen: gpd.GeoDataFrame
    roads: gpd.GeoDataFrame | None = None
    buildings: gpd.GeoDataFrame | None = None
    reference: gpd.GeoDataFrame | None = None
    sectors: gpd.GeoDataFrame | None = None
    facilities: gpd.GeoDataFrame | None = None
    # Only in the model's results:
    population: gpd.GeoDataFrame | None = None  # zones, with their `people`
    scenes: gpd.GeoDataFrame | None = None  # see `scenes.scene_table`
    earlier_scenes: gpd.GeoDataFrame | None = None  # from before the earthquake
    thumbnails: gpd.GeoDataFrame | None = None  # the imagery's mean tones in each window
    heaps: gpd.GeoDataFrame | None = None  # the thick rubble on streets
    cover: Sequence[CoverSquare] = ()  # only when it has just been measured
    # Only once the labels are applied:
    labels: gpd.GeoDataFrame | None = None
    routes: gpd.GeoDataFrame | None = None  # with roads
    vanished_sites: gpd.GeoDataFrame | None = None  # once a site is no longer shown
    reports: gpd.GeoDataFrame | None = None  # once a file of field reports was given
    questions: gpd.GeoDataFrame | None = None  # once `review` has asked any
    totals: gpd.GeoDataFrame | None = None  # above the districts. The last is the whole map's
    estimate: Estimate | None = None  # once a sample is answered

    @property
    def layers(self) -> dict[str, gpd.GeoDataFrame]:
        return {
            name: layer for name, layer in vars(self).items() if isinstance(layer, gpd.GeoDataFrame)
        }


LAYERS = [name for name in DamageMap.__annotations__ if name not in ("about", "cover", "estimate")]

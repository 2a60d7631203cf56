"""Choosing the few views that show an area best after an earthquake, and one from before it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from enum import Enum, auto
from statistics import fmean

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.catalogues.items import Item
from geodamage.imagery.dates import Moment, moment_of
from geodamage.limits import COARSEST_PIXEL_M

FRESH_DAYS = 14  # later, rubble has been carted off, and a cleared lot looks undamaged
LAST_DAYS = 365  # later, a scene says nothing of the earthquake
# A view's worth is halved by so many days between it and the best day for its period.
HALF_LIFE_DAYS = 21
HALF_LIFE_BEFORE_DAYS = 730
BEST_PIXEL_M = 0.5  # the network sees no finer
CLEAR = 0.02  # of cloud; ground under no more needs no second view
OVERCAST = 0.5
LEAST_GAIN = 0.005  # of the ground on offer, for which one more view is fetched
SAMPLES = 256  # points along each side of the area


class Period(Enum):
    """When a scene was taken, as against the earthquake."""

    FRESH = auto()
    LATE = auto()
    SAME_DAY = auto()  # and no clock says which came first
    BEFORE = auto()
    UNUSABLE = auto()  # taken over a span that holds the earthquake, or long after it


AFTER = (Period.FRESH, Period.LATE, Period.SAME_DAY)  # the best first


@dataclass(frozen=True)
class Event:
    """An earthquake's time, and the longitude that says which day a time in UTC falls on."""

    moment: Moment
    longitude: float

    def period(self, start: str, end: str) -> Period:
        """Place a scene that was taken between two times."""
        if self._local(end).precedes(self.moment):
            return Period.BEFORE
        if self._local(start).precedes(self.moment) or self.days_until(start) > LAST_DAYS:
            return Period.UNUSABLE
        if not self.moment.precedes(self._local(start)):
            return Period.SAME_DAY
        return Period.FRESH if self.days_until(start) <= FRESH_DAYS else Period.LATE

    def days_until(self, time: str) -> int:
        """Count the days from the earthquake to a time."""
        return (self._local(time).day - self.moment.day).days

    def _local(self, time: str) -> Moment:
        return moment_of(time, self.longitude) or Moment(date.min)


@dataclass(frozen=True)
class View:
    """The tiles of one acquisition, and the ground that is wanted from them."""

    items: tuple[Item, ...]
    period: Period
    ground: shapely.Geometry  # in degrees

    @property
    def name(self) -> str:
        return self.items[0].name

    @property
    def start(self) -> str:
        return min(item.start for item in self.items)

    @property
    def end(self) -> str:
        return max(item.end for item in self.items)

    @property
    def credit(self) -> str:
        return "; ".join(filter(None, dict.fromkeys(item.terms.credit for item in self.items)))

    def mean(self, name: str) -> float | None:
        """Return its tiles' mean `cloud`, `pixel_m` or `off_nadir`, if any states that."""
        values = [value for item in self.items if (value := getattr(item, name)) is not None]
        return fmean(values) if values else None

    def within(self, ground: shapely.Geometry) -> "View":
        """Cut it to some ground."""
        items = tuple(item for item in self.items if (item.footprint & ground).area)
        return replace(self, items=items, ground=ground & _footprint(items))


@dataclass(frozen=True)
class Choice:
    """The views that there are of an area, and those worth fetching."""

    area: shapely.Geometry
    offered: list[View]
    after: list[View]
    before: View | None

    @property
    def views(self) -> list[View]:
        return [*self.after, *filter(None, [self.before])]

    @property
    def covered(self) -> float:
        """The share of the area that the views from afterwards cover, cloud included."""
        return float(shapely.union_all([view.ground for view in self.after]).area / self.area.area)


def choose(items: Iterable[Item], area: shapely.Geometry, event: Event) -> Choice:
    """Cover an area with fresh views, and only what they leave with late or doubtful ones.

    `map` grades from the newest scene first. So each view is cut to the ground for which it was
    chosen, or a poor one would hide a good one.
    """
    offered = _views(items, area, event)
    after: list[View] = []
    for period in AFTER:
        seen = [item for view in after for item in view.items if (item.cloud or 0) < OVERCAST]
        rivals = [view for view in offered if view.period == period]
        after += _best_cover(rivals, area - _footprint(seen), area, event)
    earlier = [view for view in offered if view.period == Period.BEFORE]
    before = next(iter(_best_cover(earlier, area, area, event)), None)
    return Choice(area, offered, sorted(after, key=lambda view: view.start, reverse=True), before)


def _views(items: Iterable[Item], area: shapely.Geometry, event: Event) -> list[View]:
    """Group the items that are fine enough by acquisition. One that is listed twice counts once."""
    tiles = defaultdict(list)
    for item in {item.address.partition("?")[0]: item for item in items}.values():
        if (item.pixel_m or 0) <= COARSEST_PIXEL_M:
            tiles[item.acquisition, event.period(item.start, item.end)].append(item)
    views = [View(tuple(its), period, area).within(area) for (_, period), its in tiles.items()]
    return sorted((view for view in views if view.items), key=lambda view: view.start)


def _best_cover(
    views: Sequence[View], ground: shapely.Geometry, area: shapely.Geometry, event: Event
) -> list[View]:
    """Take, again and again, the view with the most worth times clear ground not yet seen."""
    if not views:
        return []
    points = _sample_points(area)
    unseen = shapely.intersects_xy(ground, *points).astype(np.float32)  # the chance, at each point
    clear = np.array([_chance_clear(view, points) for view in views])
    worth = np.array([_worth(view, event) for view in views])
    least = LEAST_GAIN * clear.any(0).sum()
    chosen = []
    while (gains := clear @ unseen).max() > least:
        best = int(np.argmax(np.where(gains > least, gains * worth, -1)))
        chosen.append(views[best].within(ground))
        unseen *= 1 - clear[best]
        clear[best] = 0
        ground -= _footprint([item for item in chosen[-1].items if (item.cloud or 0) <= CLEAR])
        unseen *= shapely.intersects_xy(ground, *points)
    return chosen


def _worth(view: View, event: Event) -> float:
    """Rate a view from 0 to 1, by its pixel size, its angle and its date.

    The newest fresh view is the best, as it shows what aftershocks brought down.
    """
    sharp = min(1, BEST_PIXEL_M / (view.mean("pixel_m") or BEST_PIXEL_M))
    upright = math.cos(math.radians(view.mean("off_nadir") or 0))
    days = event.days_until(view.start)
    if view.period == Period.BEFORE:
        return float(sharp * upright * 0.5 ** (-days / HALF_LIFE_BEFORE_DAYS))
    return float(sharp * upright * 0.5 ** (abs(days - FRESH_DAYS) / HALF_LIFE_DAYS))


def _sample_points(area: shapely.Geometry) -> NDArray[np.float64]:
    west, south, east, north = area.bounds
    steps = (np.arange(SAMPLES) + 0.5) / SAMPLES
    grid = np.meshgrid(west + steps * (east - west), south + steps * (north - south))
    return np.reshape(grid, (2, -1))


def _chance_clear(view: View, points: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the chance that a view shows the ground at each point. Where cloud lies is unknown."""
    chance = np.zeros(points.shape[1], np.float32)
    for item in view.items:
        inside = shapely.intersects_xy(item.footprint, *points)
        chance[inside] = np.maximum(chance[inside], 1 - (item.cloud or 0))
    return chance


def _footprint(items: Iterable[Item]) -> shapely.Geometry:
    return shapely.union_all([item.footprint for item in items])

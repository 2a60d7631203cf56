"""Which ground goes on each sheet of the wall map, and at what scale."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice, product
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.geometry import Bounds
from geodamage.imagery.pictures import Picture
from geodamage.outputs.wall_map.page import FRAME
from geodamage.project.summary import Summary, trimmed

SCALES = [
    step * 10**power for power in range(2, 8) for step in (10, 12, 15, 20, 25, 30, 40, 50, 60, 75)
]
# Scales.
SMALLEST_LEGIBLE = 10_000
DETAIL = 5000
MOST_DETAILS = 8
# In sides of a sheet: how far from its centre a site has room for its id, and the centres to try.
WELL_INSIDE = 0.47
SHIFTS = np.array(list(product(np.linspace(-0.45, 0.45, 11), repeat=2)))


@dataclass(frozen=True)
class Sheet:
    """One page's piece of ground."""

    number: int
    west: float
    south: float
    scale: int  # 5000 for 1:5,000
    frame: Bounds  # where on the page it is drawn
    details: tuple["Sheet", ...] = ()  # the sheets that enlarge parts of it

    @property
    def metres(self) -> float:
        """The ground in one millimetre."""
        return self.scale / 1000

    @property
    def bounds(self) -> Bounds:
        width, height = _size(self.frame) * self.metres
        return self.west, self.south, self.west + width, self.south + height

    @property
    def legible(self) -> bool:
        """Whether streets lie far enough apart to be drawn."""
        return self.scale <= SMALLEST_LEGIBLE

    def on_paper(self, shapes: Any) -> Any:
        """Return shapes in the page's millimetres, cut at the frame."""
        corner = self.west, self.south
        placed = shapely.transform(shapes, lambda xy: (xy - corner) / self.metres + self.frame[:2])
        return shapely.clip_by_rect(placed, *self.frame)

    def showing(self, layer: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
        """Return the part of a layer that is on the sheet, in the page's millimetres."""
        near = layer.iloc[layer.sindex.query(shapely.box(*self.bounds), sort=True)]
        shapes = gpd.GeoSeries(self.on_paper(near.geometry.to_numpy()), near.index)
        return gpd.GeoDataFrame(near.drop(columns="geometry"), geometry=shapes)[~shapes.is_empty]


def sheets_of(summary: Summary, pictures: Sequence[Picture]) -> list[Sheet]:
    """Return a sheet for each area, and then details of those that are too large to read."""
    wholes = [
        sheet_around(number, trimmed(area.bounds, pictures, summary.sites), FRAME)
        for number, area in enumerate(summary.areas, 1)
    ]
    numbers = count(len(wholes) + 1)
    most = max(1, MOST_DETAILS // len(wholes))
    wholes = [
        whole
        if whole.legible
        else with_details(whole, summary.sites, DETAIL, islice(numbers, most))
        for whole in wholes
    ]
    return [*wholes, *(detail for whole in wholes for detail in whole.details)]


def with_details(
    whole: Sheet, sites: gpd.GeoDataFrame, scale: int, numbers: Iterable[int]
) -> Sheet:
    """Give a sheet details of its first sites, until the sites or the numbers run out."""
    own = sites[sites.representative_point().within(shapely.box(*whole.bounds))]
    corners = _details(own, _size(whole.frame) * scale / 1000)
    numbered = zip(corners, numbers, strict=False)
    details = (Sheet(number, west, south, scale, whole.frame) for (west, south), number in numbered)
    return replace(whole, details=tuple(details))


def _size(frame: Bounds) -> NDArray[np.float64]:
    return np.asarray(np.subtract(frame[2:], frame[:2]))


def sheet_around(number: int, bounds: Bounds, frame: Bounds) -> Sheet:
    """Centre some ground in the frame, at the largest round scale that fits."""
    extent = _size(bounds)
    centre = np.add(bounds[:2], bounds[2:]) / 2
    scale = next(scale for scale in SCALES if (_size(frame) * scale / 1000 >= extent).all())
    west, south = centre - _size(frame) * scale / 1000 / 2
    return Sheet(number, west, south, scale, frame)


def _details(sites: gpd.GeoDataFrame, size: NDArray[np.float64]) -> Iterator[NDArray[np.float64]]:
    """Yield the corners of sheets: each holds the first site that none has yet, and most rubble."""
    spots = sites.representative_point().get_coordinates().to_numpy()
    areas = sites.area_m2.to_numpy()
    while len(spots):
        centres = spots[0] + SHIFTS * size
        holding = (np.abs(spots - centres[:, None]) <= WELL_INSIDE * size).all(axis=2)
        held = holding[np.argmax(holding @ (areas + 1))]
        corner = (spots[held].min(axis=0) + spots[held].max(axis=0) - size) / 2
        yield corner
        shown = (np.abs(spots - corner - size / 2) < size / 2).all(axis=1)
        spots = spots[~shown]
        areas = areas[~shown]

"""What the ground looked like when each label was given.

A map's `image_id` names two things: its scenes, and a thumbnail of each window that it mapped.
Ground has changed between two maps where their thumbnails differ. Where either has none, it has
changed if another scene shows it.
"""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_M, WINDOW_CELLS
from geodamage.damage.assessment import THUMBNAIL_CELLS
from geodamage.damage.damage_map import About
from geodamage.damage.scenes import signatures
from geodamage.geometry import Shapes, clip_to
from geodamage.imagery.scene import Scene, Signature, fingerprint, matching_pairs

SAME_TONE = 2  # grey levels by which two decoders, or two copies, of one image may differ
THUMBNAIL_PX = WINDOW_CELLS // THUMBNAIL_CELLS  # along each side
CRUMB_M2 = 1  # less changed ground only touches a shape


@dataclass(frozen=True)
class Images:
    """The imagery that a folder has shown. Every row has an `image_id`."""

    scenes: gpd.GeoDataFrame  # each one's signature, and the ground that it graded
    thumbnails: gpd.GeoDataFrame  # each window's `tones`
    _changes: dict[tuple[str, str], Shapes] = field(default_factory=dict, init=False)

    @classmethod
    def empty(cls, crs: object) -> "Images":
        """Return none."""
        nothing = gpd.GeoDataFrame({"image_id": pd.array([], "str")}, geometry=[], crs=crs)
        return cls(nothing, nothing)

    @classmethod
    def of(
        cls, image_id: str, scenes: gpd.GeoDataFrame, thumbnails: gpd.GeoDataFrame | None = None
    ) -> "Images":
        """Return one map's imagery. A scene with no signature cannot be recognised again."""
        signed = scenes.loc[scenes.tones != b"", [*Signature._fields, "geometry"]]
        thumbnails = cls.empty(scenes.crs).thumbnails if thumbnails is None else thumbnails
        return cls(signed.assign(image_id=image_id), thumbnails.assign(image_id=image_id))

    @property
    def ids(self) -> set[str]:
        """Those of which anything is known."""
        return set(self.scenes.image_id)

    def to_crs(self, crs: object) -> "Images":
        """Return them in another map's CRS."""
        return Images(self.scenes.to_crs(crs), self.thumbnails.to_crs(crs))

    def only(self, image_ids: Collection[str]) -> "Images":
        """Return those with these ids."""
        tables = self.scenes, self.thumbnails
        return Images(*(table[table.image_id.isin(image_ids)] for table in tables))

    def merged(self, other: "Images") -> "Images":
        """Append those that are not there yet."""
        new = other.only(other.ids - self.ids).to_crs(self.scenes.crs)
        return Images(
            pd.concat([self.scenes, new.scenes], ignore_index=True),
            pd.concat([self.thumbnails, new.thumbnails], ignore_index=True),
        )

    def changed_m2(self, shapes: gpd.GeoSeries, old_ids: pd.Series | str, new_id: str) -> pd.Series:
        """Return the area of each shape that looks different now. If that is unknown, it all does.

        Args:
            shapes: Valid polygons.
            old_ids: The imagery to compare with, for all of the shapes or for each.
            new_id: Today's imagery.
        """
        changed_m2 = shapes.area.fillna(0)
        for old_id, own in shapes.groupby(pd.Series(old_ids, shapes.index)):
            if old_id == new_id:
                changed_m2[own.index] = 0
            elif {old_id, new_id} <= self.ids:
                pieces = self._changed_ground(old_id, new_id)
                changed_m2[own.index] = _area_on(own.to_numpy(), pieces)
        return changed_m2

    def has_changed(
        self, shapes: gpd.GeoSeries, old_ids: pd.Series | str, new_id: str
    ) -> pd.Series:
        """Say whether any of each shape looks different now."""
        return self.changed_m2(shapes, old_ids, new_id) > CRUMB_M2

    def _changed_ground(self, old_id: str, new_id: str) -> Shapes:
        if (old_id, new_id) not in self._changes:
            old = self.only([old_id])
            new = self.only([new_id])
            pixels, compared = _changed_pixels(old.thumbnails, new.thumbnails)
            elsewhere = _by_other_scenes(old.scenes, new.scenes).difference(compared)
            self._changes[old_id, new_id] = np.concatenate([pixels, shapely.get_parts(elsewhere)])
        return self._changes[old_id, new_id]


def image_id_of(scenes: Sequence[Scene], thumbnails: gpd.GeoDataFrame) -> str:
    """Name what some scenes showed."""
    digest = hashlib.sha256(fingerprint(scenes).encode() + b"".join(thumbnails.tones))
    return digest.hexdigest()[:16]


def images_at(times: pd.Series, about: About) -> pd.DataFrame:
    """Return the `image` and `image_id` that a folder showed at each time, or now if it is null."""
    shown = pd.DataFrame({"image": about.image_name, "image_id": about.image_id}, times.index)
    for earlier in reversed(about.earlier_images):
        shown.loc[times < pd.Timestamp(earlier["until"])] = [earlier[name] for name in shown]
    return shown


def _changed_pixels(
    old: gpd.GeoDataFrame, new: gpd.GeoDataFrame
) -> tuple[Shapes, shapely.Geometry]:
    """Return the squares that differ, and all the ground that both have thumbnails of."""
    if old.empty or new.empty:
        return np.array([], object), shapely.Polygon()
    old, new = (table.assign(**table.bounds.round(2)) for table in (old, new))
    both = new.merge(old.drop(columns="geometry"), on=["minx", "miny", "maxx", "maxy"])
    now, then = (np.frombuffer(b"".join(both[name]), np.uint8) for name in ("tones_x", "tones_y"))
    differs = (np.abs(now.astype(int) - then) > SAME_TONE).reshape(-1, THUMBNAIL_PX, THUMBNAIL_PX)

    mostly = differs.mean((1, 2)) > 0.5  # the rest of such a window is alike only by chance
    window, row, column = np.nonzero(differs & ~mostly[:, None, None])
    side_m = THUMBNAIL_CELLS * CELL_M
    west = both.minx.to_numpy()[window] + column * side_m
    north = both.maxy.to_numpy()[window] - row * side_m
    pixels = shapely.box(west, north - side_m, west + side_m, north)
    windows = both.geometry.to_numpy()
    return np.concatenate([windows[mostly], pixels]), shapely.union_all(windows)


def _by_other_scenes(old: gpd.GeoDataFrame, new: gpd.GeoDataFrame) -> shapely.Geometry:
    pairs = matching_pairs(signatures(old), signatures(new)).items()
    kept = [old.geometry.iloc[i].intersection(new.geometry.iloc[j]) for i, j in pairs]
    return old.union_all().union(new.union_all()).difference(shapely.union_all(kept))


def _area_on(shapes: Shapes, pieces: Shapes) -> NDArray[np.float64]:
    piece, shape = shapely.STRtree(shapes).query(pieces, "intersects")
    shared_m2 = shapely.area(clip_to(shapes[shape], pieces[piece]))
    return np.bincount(shape, shared_m2, len(shapes)).astype(float)

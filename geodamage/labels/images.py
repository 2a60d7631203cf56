"""The images that labels were given for: a row a scene, with the ground that it was shown on."""

from collections.abc import Sequence

import geopandas as gpd
import pandas as pd
import shapely

from geodamage.damage.damage_map import About
from geodamage.geometry import Shapes
from geodamage.imagery.deliveries import first_grounds
from geodamage.imagery.scene import Scene, Signature


def no_images(crs: object) -> gpd.GeoDataFrame:
    """Return the table with no image in it."""
    return image_rows("", [], crs)


def image_rows(
    image_id: str, scenes: Sequence[Scene], crs: object, grounds: Shapes | None = None
) -> gpd.GeoDataFrame:
    """Return an image's rows. Without `grounds`, each scene has all that none before it covers."""
    if grounds is None:
        grounds = first_grounds(scenes)
    signatures = [scene.signature for scene in scenes]
    table = pd.DataFrame(signatures, columns=Signature._fields).astype({"tolerance": float})
    table.insert(0, "image_id", pd.Series(image_id, table.index, "str"))
    return gpd.GeoDataFrame(table, geometry=grounds, crs=crs)


def images_at(times: pd.Series, about: About) -> pd.DataFrame:
    """Return the `image` and `image_id` that a folder showed at each time, or now if it is null."""
    shown = pd.DataFrame({"image": about.image_name, "image_id": about.image_id}, times.index)
    for earlier in reversed(about.earlier_images):
        shown.loc[times < pd.Timestamp(earlier["until"])] = [earlier[name] for name in shown]
    return shown


def same_image(images: gpd.GeoDataFrame, first_id: str, second_id: str) -> bool:
    """Say whether two images are the same scenes in the same order."""
    first, second = (_signatures(images[images.image_id == one]) for one in (first_id, second_id))
    alike = 0 < len(first) == len(second) and all(map(Signature.matches, first, second))
    return first_id == second_id or alike


def other_pixels(images: gpd.GeoDataFrame, old_id: str, new_id: str) -> shapely.Geometry | None:
    """Return the ground that two images show by different scenes, or None if one is unknown."""
    old, new = (images[images.image_id == one] for one in (old_id, new_id))
    if old.empty or new.empty:
        return None
    old_scenes = _signatures(old)
    new_scenes = _signatures(new)
    kept = [
        old.geometry.iloc[i].intersection(new.geometry.iloc[j])
        for i, j in new.sindex.query(old.geometry).T
        if old_scenes[i].matches(new_scenes[j])
    ]
    return old.union_all().union(new.union_all()).difference(shapely.union_all(kept))


def _signatures(scenes: gpd.GeoDataFrame) -> list[Signature]:
    return [Signature(*row) for row in scenes[list(Signature._fields)].itertuples(index=False)]

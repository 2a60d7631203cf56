"""Full-resolution pictures of the sites and blocks that matter most."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.classes import PIXEL_M
from geodamage.geometry import Bounds
from geodamage.imagery.pictures import (
    Picture,
    load_pictures,
    picture,
    read_close_ups,
    save_pictures,
    taken,
)
from geodamage.imagery.reader import Imagery
from geodamage.project.summary import Summary

# All of them stay within a few megabytes.
MARGIN_M = 12
NARROWEST_M = 80
WIDEST_PX = 520
NUMBERED = 12  # the sites that the briefing shows
# Of each list in the web map.
MOST_SITES = 100
MOST_BLOCKS = 20
SITES_A_DISTRICT = 10  # so that each district's page opens on sharp pictures
MOST_OF_DISTRICTS = 400
PACK_PIXELS = 176  # along each side of a picture in a pack

OpenImagery = Callable[[shapely.Geometry], Imagery | None]


def close_ups(
    summary: Summary, pictures: Sequence[Picture], open_imagery: OpenImagery, kept: Path
) -> dict[str, Picture]:
    """Return the close-ups by the id of their site or block.

    Args:
        summary: The map.
        pictures: Those of all its ground, which serve if the imagery is gone.
        open_imagery: Returns the map's imagery of some ground, unless it is gone.
        kept: The file of close-ups that were read before. Each compression loses a little.
    """
    return _read_views(
        _wanted(summary, is_sharp(pictures)), WIDEST_PX, pictures, open_imagery, kept
    )


def pack_close_ups(
    sites: gpd.GeoDataFrame, pictures: Sequence[Picture], open_imagery: OpenImagery, kept: Path
) -> dict[str, Picture]:
    """The same for the many sites of the packs, in fewer pixels."""
    views = map(square_view, sites.bounds.itertuples(index=False))
    return _read_views(
        dict(zip(sites.site_id, views, strict=True)), PACK_PIXELS, pictures, open_imagery, kept
    )


def _read_views(
    views: Mapping[str, Bounds],
    most_px: int,
    pictures: Sequence[Picture],
    open_imagery: OpenImagery,
    kept: Path,
) -> dict[str, Picture]:
    def pixel_m(view: Bounds) -> float:
        return max(PIXEL_M, (view[2] - view[0]) / most_px)

    wanted = set(views.values())
    known = load_pictures(kept)
    ready = {item.bounds: item for item in known if item.bounds in wanted}
    missing = sorted(wanted - ready.keys())
    ground = shapely.union_all([shapely.box(*view) for view in missing])
    imagery = open_imagery(ground) if missing else None
    source = imagery or [*taken("after", pictures), *known]
    read = read_close_ups(source, [(view, pixel_m(view)) for view in missing], true_colours=True)
    # One with a hole where a file failed is not kept, and so is read again.
    passing: dict[Bounds, Picture] = {}
    for view, pixels in zip(missing, read, strict=True):
        if item := picture("after", pixels, view, pixel_m(view)):
            (passing if pixels.unreadable.any() else ready)[view] = item
    if imagery:
        save_pictures(list(ready.values()), kept)
    found = ready | passing
    return {name: found[view] for name, view in views.items() if view in found}


def is_sharp(pictures: Sequence[Picture]) -> bool:
    """Say whether the pictures of a whole map show as much as any close-up."""
    return all(item.pixel_m <= PIXEL_M for item in pictures)


def _wanted(summary: Summary, sharp: bool) -> dict[str, Bounds]:
    """Return a square view of the first sites by id and, unless all is sharp, the first blocks."""
    sites = summary.sites[: NUMBERED if sharp else MOST_SITES]
    if not sharp:
        firsts = summary.sites.groupby("district").head(SITES_A_DISTRICT)
        sites = pd.concat([sites, firsts[:MOST_OF_DISTRICTS]])
    places = dict(zip(sites.site_id, sites.bounds.itertuples(index=False), strict=True))
    for listed in () if sharp else (summary.worst, summary.to_review):
        blocks = listed[~listed.is_empty][:MOST_BLOCKS]
        places |= zip(blocks.block_id, blocks.bounds.itertuples(index=False), strict=True)
    return {name: square_view(place) for name, place in places.items()}


def square_view(place: Bounds) -> Bounds:
    """Return the ground that the close-up of a place shows."""
    centre = np.add(place[:2], place[2:]) // 2
    reach = np.ceil(max(np.subtract(place[2:], place[:2])) / 2) + MARGIN_M
    reach = max(reach, NARROWEST_M / 2)
    return tuple(np.r_[centre - reach, centre + reach].tolist())

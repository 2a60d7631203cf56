"""Which scene each piece of ground was graded from, when it was taken, and what that is worth."""

from collections.abc import Sequence
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.damage.damage_map import About
from geodamage.errors import InputError
from geodamage.geometry import Shapes, clip_to, multipolygons, split_by_grid
from geodamage.imagery.dates import day_of
from geodamage.imagery.deliveries import are_two_views, first_grounds
from geodamage.imagery.reader import Imagery

DICE_M = 1000
WEAK_SHARE = 0.25  # of a block; as much unseen ground would have it flagged too


def scene_table(imagery: Imagery) -> gpd.GeoDataFrame:
    """Return a row for each file, with the ground that it shows.

    `given` is its image's place on the command line, `delivery` the number of its delivery, and
    `behind` says that an earlier delivery shows the same place.
    """
    outlines = np.array([delivery.outline for delivery in imagery.deliveries])
    later, earlier = shapely.STRtree(outlines).query(outlines)
    behind = later[(later > earlier) & are_two_views(outlines[later], outlines[earlier])]
    rows = [
        (scene.name, scene.acquired, scene.given, number, number in behind, ground)
        for number, delivery in enumerate(imagery.deliveries)
        for scene, ground in zip(delivery.scenes, first_grounds(delivery.scenes), strict=True)
    ]
    columns = ["image", "acquired", "given", "delivery", "behind", "geometry"]
    return gpd.GeoDataFrame(pd.DataFrame(rows, columns=columns), crs=imagery.crs)


def within_grounds(scenes: gpd.GeoDataFrame, grounds: Shapes) -> gpd.GeoDataFrame:
    """Leave each scene only the ground for which its delivery was chosen."""
    shown = shapely.intersection(scenes.geometry.to_numpy(), grounds[scenes.delivery])
    return scenes.set_geometry(multipolygons(shown), crs=scenes.crs)


def as_graded(imagery: Imagery, scenes: gpd.GeoDataFrame | None) -> Imagery:
    """Return the imagery so that it is read as it was graded: by the clearest view."""
    if scenes is None or len(imagery.deliveries) == 1:
        return imagery
    shown = scenes.geometry.to_numpy()
    ends = np.cumsum([len(d.scenes) for d in imagery.deliveries])
    return replace(imagery, grounds=tuple(map(shapely.union_all, np.split(shown, ends[:-1]))))


def check_dates(dates: Sequence[str], images: int, event_date: str | None) -> None:
    """Refuse dates that cannot be matched with their images, or compared with the earthquake's."""
    if len(dates) > 1 and len(dates) != images:
        raise InputError(
            f"--acquired is given {len(dates)} times, for {images} images. Give it once for each, "
            'in their order, with "" for a date that you do not know.'
        )
    if event_date:
        for flag, words in [("--event-date", event_date), *(("--acquired", d) for d in dates if d)]:
            if not day_of(words):
                raise InputError(f"{flag} {words}: names no one day. Write it as 2023-02-06.")


def dated(scenes: gpd.GeoDataFrame, dates: Sequence[str]) -> gpd.GeoDataFrame:
    """Put the user's dates over the files' own. A lone one does not speak for a second view."""
    if len(dates) == 1:
        said = pd.Series(dates[0], scenes.index).mask(scenes.behind, "")
    else:
        said = scenes.given.map(lambda number: dates[number] if dates else "")
    return scenes.assign(acquired=said.where(said != "", scenes.acquired).astype("str"))


def predate(scenes: pd.DataFrame, event_date: str | None) -> pd.Series:
    """Find the scenes that are dated before the earthquake."""
    return _days(scenes) < pd.Timestamp(day_of(event_date))


def _days(scenes: pd.DataFrame) -> pd.Series:
    return pd.to_datetime(scenes.acquired.map(day_of))


def dates_in_words(scenes: gpd.GeoDataFrame) -> str | None:
    """Say when the scenes that show any ground were taken, if that is known of one."""
    dates = list(dict.fromkeys(scenes.acquired[~scenes.is_empty]))
    known = list(filter(None, dates))
    if len(known) > 3:
        in_order = sorted(known, key=lambda words: str(day_of(words)))
        known = [f"{in_order[0]} to {in_order[-1]}"]
    partly = ", and in part at an unknown date" if "" in dates else ""
    return " and ".join(known) + partly if known else None


def scenes_of_blocks(
    blocks: gpd.GeoDataFrame, scenes: gpd.GeoDataFrame | None, about: About
) -> pd.DataFrame:
    """Return each block's main `image`, when that was `acquired`, and any `weakness` of its view.

    A building can have fallen since an older scene was taken, so that is weaker evidence.
    """
    if scenes is None:  # format 1 did not record them
        known = {"image": about.image_name, "acquired": about.acquired, "weakness": None}
        return pd.DataFrame(known, blocks.index, dtype="str")
    parts, scene = split_by_grid(scenes.geometry.to_numpy(), DICE_M)
    part, block = blocks.sindex.query(parts, "intersects")
    outlines = blocks.geometry.to_numpy()[block]
    share = shapely.area(clip_to(outlines, parts[part])) / shapely.area(outlines)

    facts = scenes[["image", "acquired"]].assign(weakness=_weakness(scenes, about.event_date))
    pieces = facts.iloc[scene[part]].assign(block=blocks.index[block], share=share)
    shares = pieces.groupby(["block", *facts.columns], as_index=False).share.sum()
    shares = shares[shares.share > 0].sort_values("share", kind="stable")
    main = shares.groupby("block")[["image", "acquired"]].last()
    weak = shares[shares.weakness != ""].groupby("block")
    found = main.assign(weakness=weak.weakness.last()[weak.share.sum() >= WEAK_SHARE])
    return found.mask(found == "").reindex(blocks.index).astype("str")


def _weakness(scenes: gpd.GeoDataFrame, event_date: str | None) -> pd.Series:
    days = _days(scenes)
    first = days.iloc[0]
    reasons = {
        "a scene from the day of the earthquake": days == pd.Timestamp(day_of(event_date)),
        "an older scene": days < first,
        "a scene of unknown date": days.isna() & (scenes.behind | pd.notna(first)),
        "a scene that may be older than the first": scenes.behind & pd.isna(first),
    }
    return pd.Series(np.select(list(reasons.values()), list(reasons), ""), scenes.index)

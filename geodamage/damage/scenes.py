"""Which scene each piece of ground was graded from, when it was taken, and what that is worth."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from geodamage.damage.damage_map import About
from geodamage.errors import InputError
from geodamage.geometry import clip_to, multipolygons, split_by_grid
from geodamage.imagery.dates import day_of, moment_of
from geodamage.imagery.deliveries import are_two_views, first_grounds
from geodamage.imagery.reader import Imagery
from geodamage.imagery.scene import REMEMBERED, Signature
from geodamage.notes import short_list

DICE_M = 1000
MOSAIC = "mosaic"  # in a merged map, numbers the groups of scenes whose dates are compared
WEAK_SHARE = 0.25  # of a block; as much unseen ground would have it flagged too


def scene_table(imagery: Imagery) -> gpd.GeoDataFrame:
    """Return the scenes as rows, without their files, each with the ground that it graded.

    Until that is known, it has the ground that no other scene of its delivery covers. `behind`
    says that an earlier delivery shows the same place.
    """
    outlines = np.array([delivery.outline for delivery in imagery.deliveries])
    later, earlier = shapely.STRtree(outlines).query(outlines)
    behind = later[(later > earlier) & are_two_views(outlines[later], outlines[earlier])]
    rows = [
        {
            "image": scene.name,
            "position": scene.position,
            "acquired": scene.acquired,
            "taken": scene.taken,
            "grey": scene.grey,
            "credit": scene.credit,
            "behind": number in behind,
            **scene.signature._asdict(),
            "geometry": ground if scene.graded is None else scene.graded,
        }
        for number, delivery in enumerate(imagery.deliveries)
        for scene, ground in zip(delivery.scenes, first_grounds(delivery.scenes), strict=True)
    ]
    return gpd.GeoDataFrame(rows, crs=imagery.crs)


def signatures(scenes: pd.DataFrame) -> list[Signature]:
    """Return the signature in each row of a table of scenes."""
    return [Signature(*row) for row in scenes[list(Signature._fields)].itertuples(index=False)]


def with_graded_ground(
    imagery: Imagery, graded: Mapping[int, Sequence[shapely.Geometry]]
) -> Imagery:
    """Tell each scene which ground it graded, given the pieces that each delivery gave."""
    if len(imagery.deliveries) == 1:
        return imagery
    deliveries = []
    for number, delivery in enumerate(imagery.deliveries):
        given = shapely.union_all(graded.get(number, []))
        grounds = multipolygons(shapely.intersection(first_grounds(delivery.scenes), given))
        pairs = zip(delivery.scenes, grounds, strict=True)
        scenes = tuple(replace(scene, graded=ground) for scene, ground in pairs)
        deliveries.append(replace(delivery, scenes=scenes))
    return replace(imagery, deliveries=tuple(deliveries))


def check_dates(dates: Sequence[str], images: int, event_date: str | None) -> None:
    """Refuse dates that cannot be matched with their images, or compared with the earthquake's."""
    if len(dates) > 1 and len(dates) != images:
        raise InputError(
            f"--acquired is given {len(dates)} times, for {images} images. Give it once for each, "
            'in their order, with "" for a date that you do not know.'
        )
    if event_date:
        for flag, words in [("--event-date", event_date), *(("--acquired", d) for d in dates if d)]:
            if not moment_of(words):
                raise InputError(
                    f"{flag} {words}: names no one day. Write it as 2023-02-06, or with its "
                    "time and zone as 2023-02-06T04:17+03:00."
                )


def dated(scenes: gpd.GeoDataFrame, dates: Sequence[str], credit: str | None) -> gpd.GeoDataFrame:
    """Give the user's dates and credit to the scenes that they named.

    A lone date does not speak for a second view of the same ground, nor any for a folder whose
    files state several.
    """
    if len(dates) == 1:
        said = pd.Series(dates[0], scenes.index).mask(scenes.behind, "")
    else:
        said = scenes.position.map(lambda number: dates[number] if dates else "")
        said = said.mask(scenes.groupby("position").acquired.transform("nunique") > 1, "")
    named = scenes.position != REMEMBERED
    return scenes.assign(
        acquired=scenes.acquired.mask(named & (said != ""), said),
        taken=scenes.taken.mask(named & (said != ""), said),
        credit=scenes.credit.mask(named & bool(credit), credit),
    )


def with_user_dates(imagery: Imagery, dates: Sequence[str], credit: str | None) -> Imagery:
    """Do the same for scenes that are open."""
    rows = dated(scene_table(imagery), dates, credit)[["acquired", "taken", "credit"]]
    facts = iter(rows.to_dict("records"))
    deliveries = [
        replace(one, scenes=tuple(replace(scene, **next(facts)) for scene in one.scenes))
        for one in imagery.deliveries
    ]
    return replace(imagery, deliveries=tuple(deliveries))


def with_provenance(about: About, scenes: gpd.GeoDataFrame) -> About:
    """Add the dates, credits and doubts of the scenes that graded any ground."""
    used = scenes[~scenes.is_empty]
    credit = "; ".join(filter(None, dict.fromkeys(used.credit)))
    return replace(
        about,
        acquired=_dates_in_words(used),
        credit=credit or None,
        same_day=_names(used[_order_to_event(used, about.event_date) == 0]),
        grey=_names(used[used.grey.astype(bool)]),
    )


def predate(scenes: pd.DataFrame, event_date: str | None) -> pd.Series:
    """Find the scenes that are known to be from before the earthquake."""
    return _order_to_event(scenes, event_date) < 0


def _order_to_event(scenes: pd.DataFrame, event_date: str | None) -> pd.Series:
    """Return -1 for before, 1 for after, 0 for a day that the two share, and NaN for no date."""
    orders = []
    for taken, corners in zip(scenes.taken, scenes.corners, strict=True):
        scene, event = (moment_of(words, corners[0]) for words in (taken, event_date))
        orders.append(event.precedes(scene) - scene.precedes(event) if scene and event else np.nan)
    return pd.Series(orders, scenes.index, float)


def _names(scenes: pd.DataFrame) -> str | None:
    return short_list(list(dict.fromkeys(scenes.image))) or None


def _dates_in_words(scenes: gpd.GeoDataFrame) -> str | None:
    """Say when the scenes were taken, if that is known of any."""
    dates = list(dict.fromkeys(scenes.acquired))
    known = list(filter(None, dates))
    if len(known) > 3:
        in_order = sorted(known, key=lambda words: str(day_of(words)))
        known = [f"{in_order[0]} to {in_order[-1]}"]
    partly = ", and in part at an unknown date" if "" in dates else ""
    return " and ".join(known) + partly if known else None


def scenes_of_blocks(
    blocks: gpd.GeoDataFrame, scenes: gpd.GeoDataFrame, event_date: str | None
) -> pd.DataFrame:
    """Return each block's main `image`, when that was `acquired`, and any `weakness` of its view.

    A building can have fallen since an older scene was taken, so that is weaker evidence.
    """
    parts, scene = split_by_grid(scenes.geometry.to_numpy(), DICE_M)
    part, block = blocks.sindex.query(parts, "intersects")
    outlines = blocks.geometry.to_numpy()[block]
    share = shapely.area(clip_to(outlines, parts[part])) / shapely.area(outlines)

    facts = scenes[["image", "acquired"]].assign(weakness=_weakness(scenes, event_date))
    pieces = facts.iloc[scene[part]].assign(block=blocks.index[block], share=share)
    shares = pieces.groupby(["block", *facts.columns], as_index=False).share.sum()
    shares = shares[shares.share > 0].sort_values("share", kind="stable")
    main = shares.groupby("block")[["image", "acquired"]].last()
    weak = shares[shares.weakness != ""].groupby("block")
    found = main.assign(weakness=weak.weakness.last()[weak.share.sum() >= WEAK_SHARE])
    return found.mask(found == "").reindex(blocks.index).astype("str")


def _weakness(scenes: gpd.GeoDataFrame, event_date: str | None) -> pd.Series:
    days = pd.to_datetime(scenes.acquired.map(day_of))
    mosaics = scenes.get(MOSAIC, np.zeros(len(scenes)))
    first = days.groupby(mosaics).transform("first", skipna=False)
    reasons = {
        "a scene from the day of the earthquake": _order_to_event(scenes, event_date) == 0,
        "an older scene": days < first,
        "a scene of unknown date": days.isna() & (scenes.behind | pd.notna(first)),
        "a scene that may be older than the first": scenes.behind & pd.isna(first),
    }
    return pd.Series(np.select(list(reasons.values()), list(reasons), ""), scenes.index)

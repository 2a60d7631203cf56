"""Several views of the same ground: which may grade, in what order, and which are from before."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import combinations, product

import numpy as np

from geodamage.errors import InputError
from geodamage.imagery.deliveries import MOST_OVERLAP, Delivery, are_two_views, show_one_picture
from geodamage.imagery.scene import REMEMBERED
from geodamage.notes import note, short_list
from geodamage.urls import file_name

# The scenes of a response come within days of one another. One from an archive is months older.
LONGEST_RESPONSE = timedelta(days=14)


def newest_first(deliveries: Sequence[Delivery]) -> tuple[Delivery, ...]:
    """Move each view ahead of those of its ground that are known to be older."""
    ordered: list[Delivery] = []
    for one in deliveries:
        older = (
            n for n, other in enumerate(ordered) if precedes(other, one) and _are_rivals(other, one)
        )
        ordered.insert(next(older, len(ordered)), one)
    return tuple(ordered)


def views_of_folders(
    deliveries: Sequence[Delivery], event_date: str | None
) -> tuple[Delivery, ...]:
    """Name each view in a folder that holds several. Nobody chose their order, so it must be known.

    Unless the earthquake's date tells, a far older view is left out: it may show ruins as intact.
    """
    rivals = [
        (a, b)
        for a, b in combinations(deliveries, 2)
        if a.scenes[0].position == b.scenes[0].position != REMEMBERED and _are_rivals(a, b)
    ]
    views = {id(one): _named_by_its_files(one) for pair in rivals for one in pair}
    left_out = set()
    for a, b in rivals:
        if not _can_be_ordered(a, b):
            listed = [
                f"{one.scenes[0].name} ({one.scenes[0].acquired or 'no date'})"
                for one in views.values()
            ]
            raise InputError(
                f"{a.scenes[0].name}: holds several views of the same ground, and nothing says "
                f"which is the newest: {'; '.join(listed[:10])}. Name them one by one, the newest "
                "first, and give any from before the earthquake as --before."
            )
        older, newer = (a, b) if precedes(a, b) else (b, a)
        assert older.moment and newer.moment
        if not event_date and newer.moment.day - older.moment.day > LONGEST_RESPONSE:
            left_out.add(id(older))
    for key in sorted(left_out, key=list(views).index):
        scene = views[key].scenes[0]
        note(
            scene.name,
            f"left out, as it was taken long before the newest view, on {scene.acquired}. To use "
            "it, give --event-date.",
        )
    return tuple(views.get(id(one), one) for one in deliveries if id(one) not in left_out)


def predates(delivery: Delivery, event_date: str | None) -> bool:
    """Say whether any of a delivery is known to be from before the earthquake."""
    event = delivery.scenes[0].moment_at(event_date)
    return any(event and one.moment and one.moment.precedes(event) for one in delivery.scenes)


def check_earlier(
    earlier: Sequence[Delivery], graded: Sequence[Delivery], event_date: str | None, crs: str
) -> None:
    """Refuse a `--before` that its date or its pixels show to be no earlier."""
    for one in earlier:
        scene = one.scenes[0]
        event = scene.moment_at(event_date)
        if event and one.moment and event.precedes(one.moment):
            raise InputError(
                f"{scene.name}: taken {scene.acquired}, after --event-date, so its rubble would "
                "pass for old. Give it as an image to grade, not as --before."
            )
    for then, now in in_doubtful_order(earlier, graded):
        name = then.scenes[0].name
        if precedes(now, then):
            raise InputError(
                f"{name}: taken {then.scenes[0].acquired}, later than {now.scenes[0].name}, so it "
                "cannot be --before. Swap the two."
            )
        pairs = (
            pair
            for pair in product(then.scenes, now.scenes)
            if pair[0].outline.intersects(pair[1].outline)
        )
        if show_one_picture(
            *max(pairs, key=lambda pair: (pair[0].outline & pair[1].outline).area), crs
        ):
            raise InputError(
                f"{name}: is the same picture as {now.scenes[0].name}, so its rubble would pass "
                "for old. Give an image from before the earthquake as --before, or none."
            )


def in_doubtful_order(
    earlier: Sequence[Delivery], graded: Sequence[Delivery]
) -> list[tuple[Delivery, Delivery]]:
    """Return the pairs that show the same ground, and whose dates do not prove their order."""
    pairs = product(earlier, graded)
    return [
        (then, now) for then, now in pairs if not precedes(then, now) and _are_rivals(then, now)
    ]


def precedes(a: Delivery, b: Delivery) -> bool:
    """Say whether the first is known to be the older."""
    return bool(a.moment and b.moment and a.moment.precedes(b.moment))


def _are_rivals(a: Delivery, b: Delivery) -> bool:
    return bool(are_two_views(np.array([a.outline]), np.array([b.outline]))[0])


def _can_be_ordered(a: Delivery, b: Delivery) -> bool:
    """Two strips of one day may go in either order, but not two views of much the same ground."""
    if precedes(a, b) or precedes(b, a):
        return True
    shared = (a.outline & b.outline).area / min(a.outline.area, b.outline.area)
    return bool(a.moment and b.moment and shared <= MOST_OVERLAP)


def _named_by_its_files(delivery: Delivery) -> Delivery:
    name = short_list([file_name(scene.path) for scene in delivery.scenes])
    return replace(delivery, scenes=tuple(replace(scene, name=name) for scene in delivery.scenes))

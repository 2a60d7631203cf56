"""The pictures for a map's pages: from the work folder, the image, or the last web map."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from geodamage.classes import PIXEL_M
from geodamage.damage.damage_map import DamageMap
from geodamage.damage.summary import Summary
from geodamage.geometry import Bounds
from geodamage.imagery.pictures import Picture, load_pictures, save_pictures
from geodamage.imagery.reader import Imagery
from geodamage.outputs.close_ups import Taken, cut_close_ups, read_close_ups, wanted_close_ups
from geodamage.outputs.web_map import pictures_in
from geodamage.project.folder import WEB_MAP, OutputFolder
from geodamage.workflows.kept import CLOSE_UPS, PICTURES


class Illustrations(NamedTuple):
    """What the pages show of the image."""

    pictures: list[Picture]  # of all the ground
    close_ups: dict[str, Picture]  # by the id of their site or block
    sharp: bool  # whether the pictures show as much as any close-up


def illustrations(
    folder: OutputFolder, shown: DamageMap, summary: Summary, imagery: Imagery | None
) -> Illustrations:
    """Gather the pictures. Close-ups that are read from the image are kept for the next rewrite."""
    pictures = load_pictures(folder.run_file(shown.about, PICTURES))
    last_close_ups: list[Picture] = []
    if not (pictures and imagery):  # the last web map has what is gone
        last_pictures, last_close_ups = pictures_in(folder.path / WEB_MAP, shown)
        pictures = pictures or last_pictures
    sharp = all(item.pixel_m <= PIXEL_M for item in pictures)
    views = wanted_close_ups(summary, sharp)
    if imagery:
        taken = _from_image(imagery, views.values(), folder.run_file(shown.about, CLOSE_UPS))
    else:  # each compression loses a little, so one that is ready is used as it is
        taken, missing = _ready_and_missing(last_close_ups, views.values())
        taken |= cut_close_ups([*pictures, *last_close_ups], missing)
    close_ups = {name: taken[view] for name, view in views.items() if view in taken}
    return Illustrations(pictures, close_ups, sharp)


def _from_image(imagery: Imagery, views: Collection[Bounds], kept: Path) -> Taken:
    """Read the views that are not kept. One with a hole is not kept, and so is tried again."""
    ready, missing = _ready_and_missing(load_pictures(kept), views)
    whole, holed = read_close_ups(imagery, missing)
    save_pictures([*ready.values(), *whole.values()], kept)
    return ready | whole | holed


def _ready_and_missing(
    close_ups: Sequence[Picture], views: Collection[Bounds]
) -> tuple[Taken, list[Bounds]]:
    ready = {item.bounds: item for item in close_ups if item.bounds in views}
    return ready, sorted(set(views) - ready.keys())

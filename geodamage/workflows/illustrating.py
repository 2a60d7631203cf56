"""The pictures for a map's pages: from the work folder, the image, or the last web map."""

from typing import NamedTuple

from geodamage.assess.damage_map import DamageMap
from geodamage.classes import PIXEL_M
from geodamage.imagery.pictures import Picture, load_pictures, save_pictures
from geodamage.imagery.reader import Imagery
from geodamage.outputs.close_ups import close_ups, wanted_close_ups
from geodamage.outputs.folder import WEB_MAP, OutputFolder
from geodamage.outputs.overview import Overview
from geodamage.outputs.web_map import pictures_in
from geodamage.workflows.kept import CLOSE_UPS, PICTURES


class Illustrations(NamedTuple):
    """What the pages show of the image."""

    pictures: list[Picture]  # of all the ground
    close_ups: dict[str, Picture]  # by the id of their site or block
    sharp: bool  # whether the pictures show as much as any close-up


def illustrations(
    folder: OutputFolder, shown: DamageMap, summary: Overview, imagery: Imagery | None
) -> Illustrations:
    """Gather the pictures. Close-ups that are read from the image are kept for the next rewrite."""
    pictures = load_pictures(folder.run_file(shown.about, PICTURES))
    last_close_ups: list[Picture] = []
    if not (pictures and imagery):  # the last web map has what is gone
        last_pictures, last_close_ups = pictures_in(folder.path / WEB_MAP, shown)
        pictures = pictures or last_pictures
    sharp = all(item.pixel_m <= PIXEL_M for item in pictures)
    wanted = wanted_close_ups(summary, sharp)
    if imagery:
        kept = folder.run_file(shown.about, CLOSE_UPS)
        found = close_ups(wanted, imagery, ready=load_pictures(kept))
        save_pictures(list(found.values()), kept)
    else:
        found = close_ups(wanted, [*pictures, *last_close_ups], ready=last_close_ups)
    return Illustrations(pictures, found, sharp)

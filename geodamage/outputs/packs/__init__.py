"""`--export packs`: for each team a sheet to print, a page for a phone, and a GPX."""

from collections.abc import Mapping, Sequence

from geodamage.imagery.pictures import Picture
from geodamage.options import PACKS_FOLDER
from geodamage.outputs.exports import field_gpx
from geodamage.outputs.packs.pictures import pack_maps, site_picture
from geodamage.outputs.packs.sheet import pack_pdf
from geodamage.outputs.packs.words import PackWords, map_caption, pack_words
from geodamage.outputs.rendering import render
from geodamage.outputs.wall_map.page import note_missing_letters
from geodamage.project.packs import Pack
from geodamage.project.summary import Summary


def pack_files(
    packs: Sequence[Pack],
    summary: Summary,
    pictures: Sequence[Picture],
    close_ups: Mapping[str, Picture],
) -> dict[str, bytes]:
    """Return the packs' files by path. Each bears its pack's name, as it may be sent alone."""
    worded = [pack_words(pack, summary) for pack in packs]
    note_missing_letters(PACKS_FOLDER, {text for words in worded for text in words.texts()})
    return {
        f"{PACKS_FOLDER}/{pack.folder}/{pack.folder}.{suffix}": content
        for pack, words in zip(packs, worded, strict=True)
        for suffix, content in _files(pack, words, summary, pictures, close_ups).items()
    }


def _files(
    pack: Pack,
    words: PackWords,
    summary: Summary,
    pictures: Sequence[Picture],
    close_ups: Mapping[str, Picture],
) -> dict[str, bytes]:
    maps = pack_maps(pack, summary, pictures)
    routes = pack.routes.set_index("site_id").geometry
    photos = {
        site_id: site_picture(close_ups[site_id], outline, routes.get(site_id), summary.ruins)
        for site_id, outline in zip(pack.pictured.site_id, pack.pictured.geometry, strict=True)
        if site_id in close_ups
    }
    page = render("pack.html", words=words, maps=maps, photos=photos, map_caption=map_caption)
    return {
        "pdf": pack_pdf(words, maps, photos),
        "html": page.encode(),
        # Field reports stay out, as a handset could not say that they can name people.
        "gpx": field_gpx(summary.about, pack.title, pack.sites, pack.routes, pack.notes.columns),
    }

"""`report.html`: a briefing on A4. Its first page is for an appeal, and the rest for teams."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from geodamage.classes import GRADES, NEW, NEWLY_SEEN, NOT_ASSESSED, WORSE
from geodamage.damage.routes import CLEARING_RULE, REACH_RULE
from geodamage.damage.site_list import RANK_RULE
from geodamage.imagery.pictures import Picture
from geodamage.outputs import accuracy_words, consequences_table, locator, sentences
from geodamage.outputs.briefing_maps import LABEL_RADIUS_MM, Frame, area_sheet
from geodamage.outputs.rendering import render
from geodamage.project.close_ups import NUMBERED
from geodamage.project.summary import Summary, records

# In a table; the web map's lists are whole.
SECTION_ROWS = 8
SITE_ROWS = 24
BLOCK_ROWS = 10
CARD_MM = 43
FIRST_DISTRICTS = 4  # on the first page
LOCATOR = Frame.square((-500, -500, 500, 500), 30)


def briefing(
    summary: Summary, pictures: Sequence[Picture], close_ups: Mapping[str, Picture]
) -> str:
    """Return the page."""
    blocks = summary.blocks
    sites = summary.sites
    areas = summary.areas
    parts = summary.worst_parts
    countries = locator.countries_around(*summary.middle, half_side=LOCATOR.width / 2)
    unseen = blocks[blocks.final == NOT_ASSESSED]
    worse = blocks.change.isin([WORSE, NEWLY_SEEN]) & blocks.final.isin(GRADES[1:])
    return render(
        "report.html",
        about=summary.about,
        summary=summary,
        says=sentences.of_map(summary),
        place_names=sentences.place(summary),
        how_bad=sentences.how_bad(summary),
        where=sentences.where(summary),
        sources=f"{sentences.sources(summary.about)} {locator.CREDIT}.",
        table=consequences_table,
        columns=consequences_table.columns(summary),
        first_rows=consequences_table.short_rows(summary, FIRST_DISTRICTS),
        locator=LOCATOR.path(countries),
        worst_parts={part.letter: sentences.worst_part(part) for part in parts},
        accuracy_words=accuracy_words,
        rank_rule=RANK_RULE,
        reach_rule=REACH_RULE,
        clearing_rule=CLEARING_RULE,
        to_clear=records(summary.to_clear[:SECTION_ROWS]),
        sheets=[area_sheet(area, parts, summary, pictures) for area in areas],
        label_radius_mm=LABEL_RADIUS_MM,
        cards=[
            site | _close_up(site["site_id"], close_ups, summary)
            for site in records(sites[:NUMBERED])
        ],
        next_sites=records(sites[NUMBERED:][:SITE_ROWS]),
        unreached=records(summary.unreached[:SITE_ROWS]),
        new_sites=records(sites[sites.change == NEW][:BLOCK_ROWS]),
        worse=records(blocks[worse].nlargest(BLOCK_ROWS, "damaged_m2")),
        worst=records(summary.worst[:BLOCK_ROWS]),
        to_review=records(summary.to_review[:BLOCK_ROWS]),
        unseen=records(unseen.assign(area_m2=unseen.area).nlargest(BLOCK_ROWS, "area_m2")),
        raised=blocks.get("raised_by_rate", pd.Series()).sum(),
        crs=blocks.crs.name,
    )


def _close_up(site_id: str, close_ups: Mapping[str, Picture], summary: Summary) -> dict[str, Any]:
    """Return a site's picture, if the image shows it, and what is drawn on that."""
    if not (picture := close_ups.get(site_id)):
        return {"picture": None}
    frame = Frame.square(picture.bounds, CARD_MM)
    sites = frame.holding(summary.sites)
    return {
        "picture": picture.content,
        "frame": frame,
        "outline": frame.path(sites.geometry[sites.site_id == site_id]),
        "buildings": frame.paths(summary.buildings),
        "unseen": frame.path(frame.holding(summary.unseen).geometry),
    }

"""`wall_map.pdf`: A3 sheets to pin up and to mark, in colour or in grey."""

import io
from collections.abc import Sequence

from matplotlib.backends.backend_pdf import PdfPages

from geodamage.imagery.pictures import Picture
from geodamage.options import WALL_MAP
from geodamage.outputs import consequences_table, sentences
from geodamage.outputs.wall_map.georeference import georeferenced
from geodamage.outputs.wall_map.ground import draw_ground
from geodamage.outputs.wall_map.lettering import draw_names
from geodamage.outputs.wall_map.margins import draw_margins
from geodamage.outputs.wall_map.page import Page, drawing, embedding, note_missing_letters
from geodamage.outputs.wall_map.sheets import sheets_of
from geodamage.project.summary import Summary


def wall_map(summary: Summary, pictures: Sequence[Picture]) -> bytes:
    """Return the PDF, with a page for each sheet."""
    about = summary.about
    sheets = sheets_of(summary, pictures)
    texts = [about.heading, about.provenance, *summary.roads.street.dropna().unique()]
    texts += [about.organisation or "", about.contact or "", sentences.sources(about)]
    texts += [row["unit"] for row in summary.districts]
    texts += [facility["label"] for facility in consequences_table.facilities_at_sites(summary)]
    note_missing_letters(WALL_MAP, texts)
    facts = {"Title": about.heading, "Subject": about.provenance, "Creator": "geodamage"}
    with drawing(embedding(texts)), PdfPages(file := io.BytesIO(), metadata=facts) as pdf:
        for sheet in sheets:
            page = Page()
            draw_ground(page, sheet, summary, pictures)
            named = draw_names(page, sheet, summary)
            draw_margins(page, sheet, len(sheets), summary, named)
            pdf.savefig(page.figure)
    return georeferenced(file.getvalue(), sheets, summary.blocks.crs)

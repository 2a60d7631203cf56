"""`wall_map.pdf`: A3 sheets to pin up and to mark, in colour or in grey."""

import io
import warnings
from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages

from geodamage.imagery.pictures import Picture
from geodamage.notes import note
from geodamage.outputs.wall_map.ground import draw_ground
from geodamage.outputs.wall_map.lettering import draw_names
from geodamage.outputs.wall_map.margins import draw_margins
from geodamage.outputs.wall_map.page import Page, embedding, families_for
from geodamage.outputs.wall_map.sheets import sheets_of
from geodamage.project.summary import Summary


def wall_map(summary: Summary, pictures: Sequence[Picture]) -> bytes:
    """Return the PDF, with a page for each sheet."""
    about = summary.about
    sheets = sheets_of(summary, pictures)
    texts = [about.heading, about.provenance, *summary.roads.street.dropna().unique()]
    _note_missing_letters(texts)
    facts = {"Title": about.heading, "Subject": about.provenance, "Creator": "geodamage"}
    with (
        # A street may be named $x$.
        rc_context(
            {"text.parse_math": False, "pdf.fonttype": embedding(texts), "hatch.linewidth": 0.3}
        ),
        warnings.catch_warnings(),
        PdfPages(file := io.BytesIO(), metadata=facts) as pdf,
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for sheet in sheets:
            page = Page()
            draw_ground(page, sheet, summary, pictures)
            named = draw_names(page, sheet, summary)
            draw_margins(page, sheet, len(sheets), summary, named)
            pdf.savefig(page.figure)
    return file.getvalue()


def _note_missing_letters(texts: list[str]) -> None:
    if unwritten := next((text for text in texts if not families_for(text)), None):
        note(
            "wall_map.pdf",
            f"no font on this machine has the letters of {unwritten!r}. Install one, such as its "
            "script's Noto Sans, and run report.",
        )

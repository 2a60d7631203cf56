"""A pack's PDF, on A4. fpdf2 embeds a JPEG as it is, where Matplotlib would store every pixel."""

import io
from collections.abc import Mapping, Sequence

from fpdf import FPDF

from geodamage.outputs.packs.pictures import PackMap
from geodamage.outputs.packs.words import Entry, PackWords, map_caption
from geodamage.outputs.wall_map.page import other_fonts, own_font, printable

# In millimetres.
MARGIN = 10
FOOT = 18
CARD_LINE = 2.9
PHOTO = 40
CARD = (95, 42.5)


class _Sheet(FPDF):
    """Every page says whose it is and when it was made, as printed pages get mixed."""

    def __init__(self, words: PackWords) -> None:
        super().__init__(format="A4")
        self.words = words
        self.set_title(printable(words.title))
        self.set_creator("geodamage")
        self.set_margin(MARGIN)
        self.set_auto_page_break(True, FOOT)
        self.alias_nb_pages("")  # or {nb} in a user's text is replaced
        self.add_font("own", "", own_font("normal"))
        self.add_font("own", "B", own_font("bold"))
        fonts = other_fonts(words.texts())
        # fpdf2 would leave these out, and nobody could tell that words were missing.
        self.boxes = {letter: "□" for letter, path in fonts.items() if path is None}
        others = sorted(set(filter(None, fonts.values())))
        for index, path in enumerate(others):
            self.add_font(f"other{index}", "", path)
        self.set_fallback_fonts([f"other{index}" for index in range(len(others))], False)

    def normalize_text(self, text: str) -> str:
        return printable(text).translate(self.boxes)

    def footer(self) -> None:
        self.set_y(3 - FOOT)
        self.set_font("own", size=6.5)
        place = f"{self.words.title} · page {self.page_no()} · {self.words.subtitle}"
        for text in filter(None, [place, self.words.notice, self.words.personal]):
            self.cell(0, 3, self.lines(text, self.epw)[0], new_x="LMARGIN", new_y="NEXT")

    def lines(self, text: str, width: float) -> list[str]:
        """Break a text to fit a width."""
        broken = self.multi_cell(width, 0, text, dry_run=True, output="LINES")
        assert isinstance(broken, list)
        return broken

    def paragraph(self, text: str, size: float = 8, style: str = "") -> None:
        self.set_font("own", style, size)
        self.multi_cell(0, size * 0.45, text, align="L", new_x="LMARGIN", new_y="NEXT")
        self.ln(0.8)

    def heading(self, text: str, room: float = 20) -> None:
        if self.will_page_break(room):
            self.add_page()
        self.ln(2)
        self.paragraph(text, 11, "B")


def pack_pdf(words: PackWords, maps: Sequence[PackMap], photos: Mapping[str, bytes]) -> bytes:
    """Return the maps, then what a team must read first, and then a card for each site."""
    sheet = _Sheet(words)
    for number, drawn in enumerate(maps, 1):
        sheet.add_page()
        sheet.paragraph(words.title, 16, "B")
        if number == 1:
            sheet.paragraph(words.subtitle)
            sheet.paragraph(" ".join(words.summary), 9)
            sheet.paragraph(f"{words.notice} {words.personal}", 8, "B")
        sheet.paragraph(map_caption(number, drawn.unnamed))
        room = sheet.page_break_trigger - sheet.y - 1
        width, height = drawn.size
        sheet.image(io.BytesIO(drawn.jpeg), w=width * min(1, room / height))
    sheet.add_page()
    sheet.paragraph(" ".join(words.rules), 7)
    _write_list(sheet, "Field reports", words.reports)
    _write_list(sheet, "Sites that merged or no longer show", words.gone)
    _draw_cards(sheet, words.pictured, photos)
    _write_list(sheet, "More open sites", words.listed)
    return bytes(sheet.output())


def _write_list(sheet: _Sheet, heading: str, entries: Sequence[Entry]) -> None:
    if entries:
        sheet.heading(heading)
    for entry in entries:
        sheet.paragraph(" · ".join(filter(None, [*entry[:3], " ".join(entry.lines)])), 7.5)


def _draw_cards(sheet: _Sheet, sites: Sequence[Entry], photos: Mapping[str, bytes]) -> None:
    width, height = CARD
    if sites:
        sheet.heading("Open sites, in order", room=height + 10)
    for first in range(0, len(sites), 2):
        if sheet.will_page_break(height):
            sheet.add_page()
        top = sheet.y
        for column, site in enumerate(sites[first : first + 2]):
            _draw_card(sheet, MARGIN + column * width, top, site, photos.get(site.site_id))
        sheet.set_xy(MARGIN, top + height)


def _draw_card(sheet: _Sheet, left: float, top: float, site: Entry, photo: bytes | None) -> None:
    """What does not fit is cut short, so the least needed lines come last."""
    width = CARD[0] - PHOTO - 2
    if photo:
        sheet.image(io.BytesIO(photo), left, top, PHOTO, PHOTO)
    else:
        sheet.set_font("own", size=7)
        sheet.set_xy(left, top)
        sheet.cell(PHOTO, PHOTO, "No image shows it", border=1, align="C")
    sheet.set_xy(left + PHOTO, top)
    for text, size in ((site.name, 12), (site.kind, 7.5), (site.position, 9)):
        sheet.set_font("own", "B", size)
        sheet.cell(width, size * 0.45, text, new_x="LEFT", new_y="NEXT")
    sheet.set_font("own", size=7)
    lines = [line for text in site.lines for line in sheet.lines(text, width)]
    room = int((top + PHOTO - sheet.y) / CARD_LINE)
    for line in (
        lines if len(lines) <= room else [*lines[: room - 1], "… (more on the pack's page)"]
    ):
        sheet.cell(width, CARD_LINE, line, new_x="LEFT", new_y="NEXT")

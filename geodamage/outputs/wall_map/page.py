"""A page to draw on, with its fonts. Lengths are millimetres from its lower left corner."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import PurePath
from typing import Any

import numpy as np
import shapely
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, findSystemFonts, fontManager
from matplotlib.ft2font import FT2Font
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from geodamage.geometry import boundary_lines
from geodamage.notes import note

FONT = "DejaVu Sans"
PLACEHOLDERS = "lastresort"  # macOS's font of boxes, which claims every letter

# Of the wall map: A3.
WIDTH = 420
HEIGHT = 297
FRAME = (16, 22, 312, 272)  # of the map: left, bottom, right, top
INCH = 25.4
POINT = 25.4 / 72


def printable(text: str) -> str:
    """Put a space for each control character.

    >>> printable("Mill\\x0b\\nStreet")
    'Mill Street'
    """
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def font_of(text: str, size: float, weight: str) -> FontProperties:
    """Return what to write a line in. Letters that no font has come out as boxes."""
    families = families_for(text) or [FONT]
    if families != [FONT]:
        weight = "normal"  # many of a machine's fonts have no bold
    return FontProperties(family=families, size=size, weight=weight)


def families_for(text: str) -> list[str] | None:
    """Return the font families that hold all of a text's letters, or None if none is installed."""
    if not (lacking := _lacking(text)):
        return [FONT]
    path = _font_with(lacking)
    return [FONT, _family(path)] if path else None


def own_font(weight: str) -> str:
    """Return the file of the font that comes with Matplotlib."""
    return str(findfont(FontProperties(family=FONT, weight=weight)))


def other_fonts(texts: Iterable[str]) -> dict[int, str | None]:
    """Return a font file of the machine's, if it has one, for each letter that our own lacks."""
    return {letter: _font_with(frozenset([letter])) for letter in _lacking("".join(texts))}


def note_missing_letters(name: str, texts: Iterable[str]) -> None:
    """Say if a file will lack some letters."""
    if unwritten := next((text for text in texts if not families_for(text)), None):
        letters = "".join(letter for letter in unwritten if _lacking(letter))[:20]
        note(
            name,
            f"no font on this machine has the letters of {letters!r}. Install one, such as its "
            "script's Noto Sans, and run report.",
        )


def _lacking(text: str) -> frozenset[int]:
    return frozenset(map(ord, printable(text))) - _letters(findfont(FONT))


def _font_with(letters: frozenset[int]) -> str | None:
    return next((path for path in _installed() if letters <= _letters(path)), None)


@contextmanager
def drawing(font_type: int = 42) -> Iterator[None]:
    """Set Matplotlib up for pages. A street may be named $x$, which is no formula."""
    with (
        rc_context({"text.parse_math": False, "pdf.fonttype": font_type, "hatch.linewidth": 0.3}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def embedding(texts: list[str]) -> int:
    """Return the PDF font type. Only 42 keeps words searchable, but it spoils OpenType fonts."""
    needs_others = any(families_for(text) not in (None, [FONT]) for text in texts)
    return 3 if needs_others else 42


@cache
def _installed() -> list[str]:
    """Return the machine's font files, the regular ones without serifs first."""
    names = {path: PurePath(path).stem.lower() for path in sorted(findSystemFonts())}
    real = [path for path, name in names.items() if PLACEHOLDERS not in name]
    return sorted(real, key=lambda path: ("serif" in names[path], "regular" not in names[path]))


@cache
def _letters(path: str) -> frozenset[int]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # a damaged file
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


@cache
def _family(path: str) -> str:
    fontManager.addfont(path)  # Matplotlib lists only the fonts that were there at its first run
    return FT2Font(path).family_name


class Page:
    """What is drawn later lies on top."""

    def __init__(self, size: tuple[int, int] = (WIDTH, HEIGHT)) -> None:
        width, height = size
        self.figure = Figure((width / INCH, height / INCH))
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height))
        self.axes.set_axis_off()

    def fill(self, polygons: Any, colour: str, opacity: float = 1, hatch: str = "") -> None:
        """Fill some polygons, and hatch them in black if asked."""
        path = _path(shapely.orient_polygons(np.asarray(polygons, object)))
        self._add(path, facecolor=(colour, opacity), linewidth=0, edgecolor="black", hatch=hatch)

    def stroke(self, shapes: Any, colour: str, width: float, dashed: bool = False) -> None:
        """Draw some lines, or the outlines of polygons."""
        line = {"linewidth": width / POINT, "linestyle": "--" if dashed else "-"}
        self._add(_path(shapes), fill=False, edgecolor=colour, joinstyle="round", **line)

    def write(
        self, x: float, y: float, text: str, size: float, weight: str = "normal", **style: Any
    ) -> None:
        """Write one line of text, centred on y. Its size is in points."""
        style |= {"va": "center", "rotation_mode": "anchor", "zorder": 1}
        self.axes.text(x, y, printable(text), font=font_of(text, size, weight), **style)

    def _add(self, path: Path, **style: Any) -> None:
        if len(path):
            self.axes.add_artist(PathPatch(path, zorder=1, **style))


def _path(shapes: Any) -> Path:
    lines, _ = boundary_lines(np.asarray(shapes, object))
    points, line = shapely.get_coordinates(lines, return_index=True)
    return Path(points, np.where(np.diff(line, prepend=-1), Path.MOVETO, Path.LINETO))


@cache
def width_of(text: str, size: float, weight: str = "normal") -> float:
    """Return the length of a line of text."""
    font = font_of(text, size, weight)
    return text_to_path.get_text_width_height_descent(printable(text), font, False)[0] * POINT


def fitted(text: str, size: float, room: float, weight: str = "normal") -> str:
    """Cut a line of text short, if it is too long for its room."""
    while (width := width_of(text, size, weight)) > room:
        text = text[: min(len(text) - 2, int(len(text) * room / width))] + "…"
    return text

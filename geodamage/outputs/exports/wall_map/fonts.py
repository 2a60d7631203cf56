"""Fonts for the wall map. Matplotlib's own lacks many scripts, which the machine's may have."""

from functools import cache
from pathlib import Path

from matplotlib.font_manager import FontProperties, findfont, findSystemFonts, fontManager
from matplotlib.ft2font import FT2Font

FONT = "DejaVu Sans"
PLACEHOLDERS = "lastresort"  # macOS's font of boxes, which claims every letter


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
    lacking = frozenset(map(ord, printable(text))) - _letters(findfont(FONT))
    if not lacking:
        return [FONT]
    path = next((path for path in _installed() if lacking <= _letters(path)), None)
    return [FONT, _family(path)] if path else None


def embedding(texts: list[str]) -> int:
    """Return the PDF font type. Only 42 keeps words searchable, but it spoils OpenType fonts."""
    needs_others = any(families_for(text) not in (None, [FONT]) for text in texts)
    return 3 if needs_others else 42


@cache
def _installed() -> list[str]:
    """Return the machine's font files, the regular ones without serifs first."""
    names = {path: Path(path).stem.lower() for path in sorted(findSystemFonts())}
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

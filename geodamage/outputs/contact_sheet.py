"""A dataset at a glance: a row of samples for each class, dimmed outside their tiles."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageDraw

COLUMNS, SIDE, CAPTION = 8, 168, 26


def contact_sheet(classes: Mapping[str, Sequence[Path]]) -> Image.Image:
    """Return the sheet, given each class's sample files."""
    sheet = Image.new("RGB", (COLUMNS * (SIDE + 4), len(classes) * (SIDE + CAPTION)), "white")
    for row, (name, paths) in enumerate(classes.items()):
        top = row * (SIDE + CAPTION)
        caption = f"{name}: {len(paths)} samples"
        ImageDraw.Draw(sheet).text((2, top + 4), caption, "black", font_size=16)
        evenly_spread = paths[:: max(1, len(paths) // COLUMNS)][:COLUMNS]
        for column, path in enumerate(evenly_spread):
            with Image.open(path) as sample:
                window = sample.convert("RGB")
                shown = Image.composite(window, window.point(lambda value: value // 3), sample)
            sheet.paste(shown.resize((SIDE, SIDE)), (column * (SIDE + 4), top + CAPTION))
    return sheet

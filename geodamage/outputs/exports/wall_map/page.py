"""An A3 page to draw on. Every length is in millimetres, from its lower left corner."""

from functools import cache
from typing import Any

import numpy as np
import shapely
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from geodamage.geometry import strokes
from geodamage.outputs.exports.wall_map.fonts import font_of, printable

WIDTH, HEIGHT = 420, 297
FRAME = (16, 22, 312, 272)  # of the map: left, bottom, right, top
INCH, POINT = 25.4, 25.4 / 72


class Page:
    """What is drawn later lies on top."""

    def __init__(self) -> None:
        self.figure = Figure((WIDTH / INCH, HEIGHT / INCH))
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(0, HEIGHT))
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
    lines, _ = strokes(np.asarray(shapes, object))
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

"""`review.html`: the questions, one at a time on close-ups, in one file that needs no server."""

import io
from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from PIL import Image

from geodamage.damage.damage_map import About
from geodamage.geometry import Bounds, boundary_lines
from geodamage.imagery.pictures import Picture, read_close_ups
from geodamage.imagery.reader import Imagery, Pixels
from geodamage.outputs.rendering import data_url, render

Source = Imagery | Sequence[Picture]  # the image, or where that is gone the pictures kept of it
# The least side of each view.
CLOSE_M = 56
WIDE_M = 120
MARGIN_M = 10  # around an outline, in the close view
FINE_M = 0.4  # imagery with smaller pixels is shown at three to a metre, and else at two
# Of a picture, so that the page can be mailed.
LARGEST_PX = 480
QUALITY = 80


def review_page(
    questions: gpd.GeoDataFrame, earlier: Sequence[str], about: About, after: Source, before: Source
) -> str:
    """Return the page. It holds nothing of the model's opinion, nor anyone's answer.

    Questions that are `answered` come last, for a second opinion. A browser may still hold unsaved
    answers to the `earlier` ones, by id, which the page saves too.
    """
    questions = questions.sort_values("answered", kind="stable", ignore_index=True)
    corners = questions.bounds.to_numpy().reshape(-1, 2, 2)
    centres = corners.mean(1).round()
    close_m = np.maximum(np.ptp(corners, axis=1).max(1) + 2 * MARGIN_M, CLOSE_M).round()
    reach_m = np.ceil(np.maximum(1.5 * close_m, WIDE_M) / 2)[:, None]
    views = list(map(tuple, np.c_[centres - reach_m, centres + reach_m].tolist()))
    cards = {
        "id": questions.question_id,
        "subject": questions.subject,
        "answered": questions.answered,
        "outline": list(map(_path, questions.geometry, centres)),
        "close": close_m,
        "wide": 2 * reach_m.ravel(),
        "after": _close_ups(after, views),
        "before": _close_ups(before, views),
    }
    records = pd.DataFrame(cards).to_dict("records")
    return render("review.html", about=about, questions=records, earlier=earlier)


def _path(outline: shapely.Geometry, centre: np.ndarray) -> str:
    """Return an SVG path in metres from the centre, with y downwards."""
    lines, _ = boundary_lines(np.array([outline]))
    rings = ((shapely.get_coordinates(line) - centre) * [1, -1] for line in lines)
    return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in ring) + "Z" for ring in rings)


def _close_ups(source: Source, views: Sequence[Bounds]) -> list[str]:
    """Return each view as a data URL, or "" where the source shows none of it."""
    fine = isinstance(source, Imagery) and min(one.pixel_m for one in source.scenes) < FINE_M
    pixel_m = 1 / 3 if fine else 1 / 2
    return [_compressed(pixels) for pixels in read_close_ups(source, [(v, pixel_m) for v in views])]


def _compressed(pixels: Pixels) -> str:
    if not pixels.valid.any():
        return ""
    view = Image.fromarray(np.dstack([pixels.rgb, pixels.valid * np.uint8(255)]))
    view.thumbnail((LARGEST_PX, LARGEST_PX))
    view.save(file := io.BytesIO(), "WEBP", quality=QUALITY, method=0)
    return data_url(file.getvalue())

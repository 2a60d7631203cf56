"""`review.html`: the questions, one at a time on close-ups, in one file that needs no server."""

import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from PIL import Image

from geodamage.assess.damage_map import About
from geodamage.classes import PIXEL_M
from geodamage.geometry import strokes
from geodamage.imagery.pictures import Picture
from geodamage.imagery.raster import Bounds
from geodamage.imagery.reader import Imagery, read_pixels
from geodamage.outputs.close_ups import mosaic
from geodamage.outputs.rendering import data_url, render

Source = Imagery | Sequence[Picture]  # the image, or where that is gone the pictures kept of it
CLOSE_M, WIDE_M = 56, 120  # the least side of each view
MARGIN_M = 10  # around an outline, in the close view
FINEST_M, LARGEST_PX = 0.3, 480  # of a picture, so that the page can be mailed
QUALITY = 80


def review_page(questions: gpd.GeoDataFrame, about: About, after: Source, before: Source) -> str:
    """Return the page. It holds nothing of the model's opinion, nor anyone's answer.

    Questions that are `answered` come last, for a second opinion.
    """

    def card(question: Any) -> dict[str, Any]:
        west, south, east, north = question.geometry.bounds
        close_m = max(CLOSE_M, max(east - west, north - south) + 2 * MARGIN_M)
        reach = np.ceil(max(WIDE_M, 1.5 * close_m) / 2)
        centre = np.round([(west + east) / 2, (south + north) / 2])
        bounds = tuple(np.r_[centre - reach, centre + reach].tolist())
        return {
            "id": question.question_id,
            "subject": question.subject,
            "answered": question.answered,
            "outline": _path(question.geometry, centre),
            "close": round(close_m),
            "wide": 2 * reach,
            "after": _close_up(after, bounds),
            "before": _close_up(before, bounds),
        }

    with ThreadPoolExecutor(2) as pool:
        in_order = questions.sort_values("answered", kind="stable")
        cards = list(pool.map(card, in_order.itertuples()))
    return render("review.html", about=about, questions=cards)


def _path(outline: shapely.Geometry, centre: np.ndarray) -> str:
    """Return an SVG path in metres from the centre, with y downwards."""
    lines, _ = strokes(np.array([outline]))
    rings = ((shapely.get_coordinates(line) - centre) * [1, -1] for line in lines)
    return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in ring) + "Z" for ring in rings)


def _close_up(source: Source, bounds: Bounds) -> str | None:
    """Return a square of ground as a data URL, or None where the source shows none of it."""
    side_m = bounds[2] - bounds[0]
    if isinstance(source, Imagery):
        finest_m = np.clip(min(scene.pixel_m for scene in source.scenes), FINEST_M, PIXEL_M)
        pixels = read_pixels(source, bounds, side_m / min(round(side_m / finest_m), LARGEST_PX))
        image = Image.fromarray(np.dstack([pixels.rgb, pixels.valid * np.uint8(255)]))
    else:
        image = mosaic(source, bounds, max(PIXEL_M, side_m / LARGEST_PX))
    if image.getbbox() is None:
        return None
    image.save(file := io.BytesIO(), "WEBP", quality=QUALITY, method=0)
    return data_url(file.getvalue())

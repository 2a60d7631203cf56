"""Pictures for training reports, datasets and explanations."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from geodamage.classes import BACKGROUND
from geodamage.outputs import palette, training_words
from geodamage.outputs.rendering import render

Array = NDArray[Any]
plain_text = rc_context({"text.parse_math": False})  # a class may be named $x$

COLUMNS = 8
SIDE = 168
CAPTION = 26


def _png(figure: Figure) -> bytes:
    figure.savefig(picture := io.BytesIO(), format="png", dpi=110)
    return picture.getvalue()


def training_report(name: str, found: Mapping[str, Any], chart: bytes | None) -> str:
    """Return the page of a model's figures. The chart is of its classes, if they were trained."""
    return render("training.html", name=name, found=found, chart=chart, words=training_words)


@plain_text
def training_chart(
    history: Sequence[Mapping[str, float]], confidence: Array, right: Array
) -> bytes:
    """Draw the curves of loss and accuracy, and the reliability diagram."""
    figure = Figure((11, 3.4), layout="constrained")
    loss, accuracy, reliability = figure.subplots(1, 3)
    epochs = np.arange(len(history)) + 1
    for axes, key in ((loss, "loss"), (accuracy, "accuracy")):
        for split, prefix in (("training", ""), ("validation", "validation_")):
            if prefix + key in history[0]:
                axes.plot(epochs, [epoch[prefix + key] for epoch in history], ".-", label=split)
        axes.set(title=key.capitalize(), xlabel="Epoch")
        axes.locator_params("x", integer=True)
        axes.legend()
    bins = np.minimum(confidence * 10, 9).astype(int)
    used = np.unique(bins)
    bars = reliability.bar((used + 0.5) / 10, [right[bins == b].mean() for b in used], 0.095)
    reliability.bar_label(bars, [str((bins == b).sum()) for b in used], fontsize=8)
    reliability.plot([0, 1], [0, 1], "k--", linewidth=1)
    reliability.set(
        title="Reliability (images above each bar)",
        xlabel="Confidence",
        ylabel="Share right",
        ylim=(0, 1.1),
    )
    return _png(figure)


@plain_text
def heat_maps(
    title: str,
    window: Array,
    mask: Array,
    maps: Mapping[str, Array],
    scale_weights: Mapping[str, float],
) -> bytes:
    """Draw the window, dimmed outside its tile, and each map over it."""
    count = 1 + len(maps) + bool(scale_weights)
    columns = min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure((3.8 * columns, 4 * rows + 0.3), layout="constrained")
    figure.suptitle(title)
    extent = (0, 1, 0, 1)
    for index, (name, heat) in enumerate({"Picture": None, **maps}.items(), 1):
        axes = figure.add_subplot(rows, columns, index, title=name, xticks=[], yticks=[])
        axes.imshow((window * (0.45 + 0.55 * mask[..., None])).astype("uint8"), extent=extent)
        if heat is not None:
            axes.imshow(heat, cmap="inferno", alpha=0.6, extent=extent, interpolation="bilinear")
        if mask.min() < 0.5 < mask.max():
            axes.contour(mask, [0.5], colors="white", extent=extent, origin="upper")
    if scale_weights:
        axes = figure.add_subplot(rows, columns, count, title="Scale weights")
        axes.bar(list(scale_weights), list(scale_weights.values()))
    return _png(figure)


@plain_text
def dataset_chart(
    classes: Sequence[str], labels: Array, places: Array, scale_weights: Mapping[str, Array]
) -> bytes:
    """Draw the t-SNE of the images' vectors, and the mean weight of each scale by class."""
    panels = 1 + bool(scale_weights)
    figure = Figure((6.5 * panels, 5.5), layout="constrained")
    axes = figure.add_subplot(1, panels, 1, title="t-SNE of the tile vectors", xticks=[], yticks=[])
    # Matplotlib's third colour is green, which would fall to `severe`.
    colours = {name: swatch.colour for name, swatch in palette.CLASSES.items()}
    colours[BACKGROUND] = "0.6"
    dots = [
        axes.plot(*places[labels == i].T, "o", ms=4, mec="0.3", mew=0.4, c=colours.get(name))[0]
        for i, name in enumerate(classes)
    ]
    axes.legend(dots, classes)
    if scale_weights:
        axes = figure.add_subplot(1, panels, 2, title="Scale weights by class")
        present = np.unique(labels)
        names = [classes[index] for index in present]
        below = np.zeros(len(present))
        for scale, weights in scale_weights.items():
            means = np.array([weights[labels == index].mean() for index in present])
            bars = axes.bar(names, means, bottom=below, label=scale)
            axes.bar_label(bars, fmt="%.2f", label_type="center")
            below += means
        axes.legend(loc="upper center", ncols=len(scale_weights))
        axes.set_ylim(0, 1.12)
    return _png(figure)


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

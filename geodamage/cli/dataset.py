"""geodamage dataset"""

from typing import Any

import click

from geodamage.classes import SEVERE, SLIGHT, TILE_CLASSES
from geodamage.cli import options


@click.command("dataset", short_help="Build a training set from labelled blocks or buildings.")
@options.images
@options.layer(
    "--labels",
    "Graded polygons, a damage.gpkg with `verified` filled, or graded buildings.",
    required=True,
)
@options.declared("output", required=True, help="A new or empty folder.")
@options.declared("roads", help="Roads, to gather graded points or footprints into blocks.")
@options.declared("admin", help="Districts, as given to map.")
@options.declared("footprints", help="Building outlines, which sharpen the building-area rule.")
@options.declared("footprint_shift", "stride", "threshold")
@click.option("--balance", is_flag=True, help="Keep equally many training samples of each class.")
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Deals the ground out to the splits.",
)
@options.bands
@options.assume_crs
@options.wording
@options.declared("workers", "scheduler", "device")
def command(labels: str, balance: bool, seed: int, **arguments: Any) -> None:
    """Cut 224 x 224 samples that inherit their block's class, split by ground.

    Graded footprints or points also give windows that teach the cover map, and need no roads.
    """
    from geodamage.outputs import terminal
    from geodamage.training.cover_windows import list_windows
    from geodamage.training.splitting import SPLITS
    from geodamage.workflows import Request, build_dataset

    with terminal.progress_bar("Sampling") as progress:
        samples = build_dataset(Request(**arguments), labels, balance, seed, progress)
    counts = samples.groupby(["class", "split"]).size().unstack(fill_value=0)
    counts["from blocks"] = samples.groupby("class").block_id.nunique()
    counts = counts.reindex(TILE_CLASSES, columns=[*SPLITS, "from blocks"], fill_value=0)
    if len(samples):
        terminal.show_table(["Class", *counts.columns], counts.itertuples())
    windows = {split: len(list_windows([arguments["output"]], split)) for split in SPLITS}
    if any(windows.values()):
        listed = ", ".join(f"{count} {split}" for split, count in windows.items())
        terminal.say(f"Windows that teach the cover map, with train --init cct: {listed}.")
    elif not counts.loc[[SLIGHT, SEVERE]].all(axis=None):
        terminal.say(
            "A split lacks slight or severe samples. Label more such blocks, far apart and on "
            "ground that the image shows."
        )
    terminal.say(
        f"Look at contact_sheet.jpg in {arguments['output']}, then run geodamage train on the "
        "folder."
    )

"""geodamage map"""

from typing import Any

import click

from geodamage.cli import options


@click.command("map", short_help="Grade the blocks in an image taken after an earthquake.")
@options.images
@options.layer(
    "--roads",
    "Roads that cut the ground into blocks. Without roads or blocks, a 112 m grid serves.",
)
@options.layer("--admin", "Districts. Only ground inside them is mapped, and each gets totals.")
@options.layer("--blocks", "Your own polygons to grade. All come back, with their attributes.")
@options.layer("--footprints", "Building outlines, to count the damaged ones.")
@options.layer("--reference", "Graded blocks, buildings or points to measure accuracy against.")
@click.option(
    "--before", multiple=True, metavar="FILE", help="An earlier image, for a swipe in the web map."
)
@click.option("-o", "--output", metavar="FOLDER", help="[default: <ortho name>_damage]")
@click.option("--dry-run", is_flag=True, help="Check the inputs and say what would be done.")
@click.option(
    "--bbox",
    callback=options.numbers(float, 4),
    metavar="W,S,E,N",
    help="Map only this area, in degrees or in the map's metres.",
)
@options.model
@options.handing_over
@options.bands
@click.option(
    "--before-bands",
    callback=options.numbers(int, 3),
    metavar="R,G,B",
    help="The same for --before.",
)
@options.assume_crs
@options.wording
@click.option(
    "--stride",
    default=224,
    show_default=True,
    help="Pixels between windows. 112 takes four times as long.",
)
@options.threshold
@click.option(
    "--rules",
    type=click.Choice(["default", "paper"]),
    default="default",
    help="paper: footprints in the whole window, and an unweighted vote.",
)
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="[default: one a core, or one a GPU]"
)
@click.option(
    "--scheduler", metavar="ADDRESS", help="Use this Dask cluster instead of starting one."
)
def command(dry_run: bool, **arguments: Any) -> None:
    """Grade the blocks in one or more scenes, given as files or URLs.

    Writes damage.gpkg for QGIS, map.html, report.html and summary.csv. Running it again goes on
    where it stopped, and keeps every label in `verified`.

    Choose one layer of a file as FILE::LAYER.
    """
    from geodamage.outputs import terminal
    from geodamage.workflows import Request, map_damage, plan_map

    request = Request(**arguments)
    if dry_run:
        terminal.show_facts(plan_map(request))
        return
    with terminal.progress_bar("Grading") as progress:
        damage_map = map_damage(request, progress)
    terminal.show_map(damage_map, request.folder)

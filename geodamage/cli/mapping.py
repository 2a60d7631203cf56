"""geodamage map"""

from typing import Any

import click

from geodamage.cli import options
from geodamage.options import OPTIONS


@click.command("map", short_help="Grade the blocks in an image taken after an earthquake.")
@options.images
@options.declared(*(name for name in OPTIONS if name != "images"))
@click.option("--dry-run", is_flag=True, help="Check the inputs and say what would be done.")
def command(dry_run: bool, **arguments: Any) -> None:
    """Grade the blocks in one or more scenes, given as files, folders of tiles or URLs.

    Give the newest first: each piece of ground is graded from the first scene that sees it.

    Writes damage.gpkg for QGIS, map.html, report.html and summary.csv. Running it again goes on
    where it stopped, and keeps every label in `verified`.

    A folder remembers its layers and options. Its earlier scenes grade where new ones see nothing.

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

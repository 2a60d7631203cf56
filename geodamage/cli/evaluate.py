"""geodamage evaluate"""

from typing import Any

import click

from geodamage.cli import options


@click.command("evaluate", short_help="Measure a map's accuracy against a reference.")
@options.folder
@options.layer("--reference", "Graded blocks, buildings or points.", required=True)
@options.wording
@options.assume_crs
def command(folder: str, **arguments: Any) -> None:
    """Compare the model's classes in FOLDER with a reference, and write accuracy.json."""
    from geodamage.outputs import terminal
    from geodamage.workflows import evaluate

    terminal.show_map(evaluate(folder, **arguments), folder)

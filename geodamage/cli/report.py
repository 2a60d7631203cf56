"""geodamage report"""

from typing import Any, get_args

import click

from geodamage.cli import options
from geodamage.options import Revisable


@click.command("report", short_help="Rebuild the outputs with your corrections.")
@options.folder
@options.labels
@options.declared(*get_args(Revisable))
@options.declared(
    "forget",
    type=click.Choice(get_args(Revisable)),
    help="Drop what the folder has for this option. Repeat for each.",
)
@options.handing_over
@options.wording
@options.assume_crs
def command(folder: str, **arguments: Any) -> None:
    """Rebuild the maps, report and exports in FOLDER with your labels and answers.

    Answers to review's sample give estimate.json. Nothing is regraded.
    To let the model learn from your labels, use refit.
    """
    from geodamage.outputs import terminal
    from geodamage.workflows import report

    terminal.show_map(report(folder, **arguments), folder)

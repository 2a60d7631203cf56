"""geodamage report"""

from typing import Any

import click

from geodamage.cli import options


@click.command("report", short_help="Rebuild the outputs with your corrections.")
@options.folder
@options.labels
@options.declared("sectors")
@options.declared(
    "forget", type=click.Choice(["sectors"]), metavar="sectors", help="Drop the folder's sectors."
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

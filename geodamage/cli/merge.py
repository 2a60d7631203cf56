"""geodamage merge"""

from typing import Any

import click

from geodamage.cli import options


@click.command("merge", short_help="Join the folders of several towns or analysts into one.")
@click.argument("folders", nargs=-1, required=True, metavar="FOLDER...")
@options.declared("output", required=True, help="A new folder, or one that merge wrote.")
@options.declared("title", "export")
def command(folders: tuple[str, ...], output: str, **arguments: Any) -> None:
    """Join finished maps into one, with their labels, one ranked list and one table.

    Ground that was mapped twice counts once, from the newer scene. Where no date tells, name the
    newest folder first. The folders do not change. Run it again after they were updated.
    """
    from geodamage.outputs import terminal
    from geodamage.workflows import merge

    terminal.show_map(merge(folders, output, **arguments), output)

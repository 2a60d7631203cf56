"""geodamage review"""

from subprocess import list2cmdline
from typing import Any

import click

from geodamage.cli import options


@click.command("review", short_help="Ask questions that check the map and count the collapses.")
@options.folder
@click.option(
    "--sample",
    default=100,
    show_default=True,
    metavar="N",
    help="Questions in the random sample. A larger number extends the last one.",
)
@click.option("--seed", type=int, metavar="N", help="Another number draws a new sample.")
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="FILE",
    help="The map's image, if it has moved or was a URL.",
)
def command(folder: str, **arguments: Any) -> None:
    """Write review.html and layer `questions` in FOLDER: a random sample, then the possible sites.

    Answer them in the page or in QGIS, in about ten minutes. Then report gives the number of
    collapsed buildings with its interval, and refit learns from the same answers.
    """
    from geodamage.outputs.rendering import counted
    from geodamage.outputs.terminal import say
    from geodamage.workflows import review

    found = review(folder, **arguments)
    sites = counted(found.sites, "possible site")
    say(f"A random sample of {found.sample}, then {sites}. {found.answered} answered so far.")
    say(f"Open {found.page} in a browser, or send it to a colleague. Answer, Save, and run:")
    say(f"  geodamage report {list2cmdline([folder])} --labels answers.csv")
    say("Or answer in QGIS, in layer `questions`, and run report without --labels.")

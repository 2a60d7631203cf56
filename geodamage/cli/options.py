"""Options that several commands share, declared once."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def numbers(kind: type, count: int) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    """Return a callback that reads count numbers with commas between them."""

    def parse(context: click.Context, option: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        try:
            values = tuple(kind(part) for part in text.replace(",", " ").split())
        except ValueError:
            values = ()
        if len(values) != count:
            raise click.BadParameter(f"give {count} numbers with commas between them.")
        return values

    return parse


def _words(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("give your word and ours, as --word ruined=destroyed.")
    return dict(pair.rsplit("=", 1) for pair in pairs)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def layer(name: str, help: str, required: bool = False) -> Callable[[F], F]:
    return click.option(name, metavar="FILE", help=help, required=required)


folder = click.argument("folder")
images = click.argument("images", nargs=-1, required=True, metavar="ORTHO...")
model = click.option(
    "--model",
    default="cct",
    show_default=True,
    metavar="NAME_OR_FOLDER",
    help="cct, ms-slca-vit, or a folder from train or refit.",
)
bands = click.option(
    "--bands",
    callback=numbers(int, 3),
    metavar="R,G,B",
    help="Band numbers, if the image's own tags are missing or wrong.",
)
assume_crs = click.option(
    "--assume-crs", metavar="CRS", help="The CRS of any input that states none, as EPSG:4326."
)
threshold = click.option(
    "--threshold",
    default=0.5,
    show_default=True,
    help="Share of building area above which a tile is kept.",
)
wording = together(
    click.option(
        "--label-column", metavar="NAME", help="The column of damage labels, if it is not found."
    ),
    click.option(
        "--word",
        "words",
        multiple=True,
        callback=_words,
        metavar="YOURS=OURS",
        help="What one of your labels means, as ruined=destroyed. Repeat for each.",
    ),
)
handing_over = together(
    click.option(
        "--acquired", metavar="TEXT", help="When the image was taken. Printed on every output."
    ),
    click.option("--credit", metavar="TEXT", help="Whose image it is. Printed on every output."),
    click.option(
        "--export",
        multiple=True,
        type=click.Choice(["geojson", "kml"], case_sensitive=False),
        help="Also write blocks and collapses for field teams. Repeat for both.",
    ),
)

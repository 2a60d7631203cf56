"""Command-line options, made from their one declaration in `geodamage.options`."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from geodamage.options import (
    OPTIONS,
    Bands,
    Bbox,
    Count,
    Credits,
    Date,
    Dates,
    Device,
    Export,
    Exports,
    File,
    Folder,
    Forgotten,
    Images,
    Layer,
    NameOrFolder,
    Position,
    Remembered,
    Rules,
    Shift,
    Words,
)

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


def _credits(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter('give the input and its credit, as "roads=OpenStreetMap, ODbL".')
    return dict(pair.split("=", 1) for pair in pairs)


# How each type of option is typed. Any other is text.
FORMS: dict[Any, dict[str, Any]] = {
    Images: {"multiple": True, "metavar": "FILE"},
    Layer: {"metavar": "FILE"},
    File: {"metavar": "FILE"},
    Credits: {"multiple": True, "callback": _credits, "metavar": "INPUT=TEXT"},
    Folder: {"metavar": "FOLDER"},
    NameOrFolder: {"metavar": "NAME_OR_FOLDER"},
    Bbox: {"callback": numbers(float, 4), "metavar": "W,S,E,N"},
    Shift: {"callback": numbers(float, 2), "metavar": "EAST,NORTH"},
    Position: {"callback": numbers(float, 2), "metavar": "LAT,LON"},
    Bands: {"callback": numbers(int, 3), "metavar": "R,G,B"},
    Words: {"multiple": True, "callback": _words, "metavar": "YOURS=OURS"},
    Date: {"metavar": "DATE"},
    Dates: {"multiple": True, "metavar": "DATE"},
    Count: {"type": click.IntRange(1), "metavar": "N"},
    Forgotten: {"multiple": True, "type": click.Choice(get_args(Remembered))},
    Rules | None: {"type": click.Choice(get_args(Rules))},
    Device: {"type": click.Choice(get_args(Device), case_sensitive=False), "show_default": True},
    Exports: {"multiple": True, "type": click.Choice(get_args(Export), case_sensitive=False)},
    bool: {"is_flag": True},
    int | None: {"type": int},
    float | None: {"type": float},
}


def declared(*names: str, **changes: Any) -> Callable[[F], F]:
    """Give a command the options with these names. Changes fit their wording to that command."""

    def apply(command: F) -> F:
        for name in reversed(names):
            option = OPTIONS[name]
            stated = {key: value for key, value in option.metadata.items() if value}
            flags = stated.pop("flags", [f"--{name.replace('_', '-')}"])
            settings = FORMS.get(option.type, {}) | stated | changes
            command = click.option(*flags, name, **settings)(command)
        return command

    return apply


def refuse_repeats(context: click.Context, arguments: list[str]) -> None:
    """Refuse an option that takes one value and is given twice. Click would keep the last."""
    _, _, given = context.command.make_parser(context).parse_args(arguments.copy())
    for option, count in Counter(given).items():
        takes_one = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
        if takes_one and count > 1:
            raise click.ClickException(
                f"{option.opts[-1]} is given {count} times, but takes one value. Give it once."
            )


def layer(name: str, help: str, required: bool = False) -> Callable[[F], F]:
    """Return an option for a vector file that is no part of a map's request."""
    return click.option(name, metavar="FILE", help=help, required=required)


folder = click.argument("folder")
images = click.argument("images", nargs=-1, required=True, metavar="ORTHO...")
bands = declared("bands")
assume_crs = declared("assume_crs", "allow_ballpark")
wording = declared("label_column", "words")
handing_over = declared("title", "acquired", "credit", "export", "basemap")
labels = click.option(
    "--labels",
    multiple=True,
    metavar="FILE",
    help="Answers from review.html, a colleague's damage.gpkg, or field reports by site_id, "
    "worksite_id, block_id or position. Repeat for each.",
)

"""geodamage fetch"""

from typing import TYPE_CHECKING, Any, get_args

import click

from geodamage.cli import options
from geodamage.options import Fetchable

if TYPE_CHECKING:
    from geodamage.catalogues.choice import Choice, View

HEADER = ("Use", "Taken (UTC)", "Scene", "Pixel", "Angle", "Cloud", "Covers")
USES = {"BEFORE": "before", "SAME_DAY": "same day"}


@click.command("fetch", short_help="Download imagery, roads and footprints for an earthquake.")
@options.declared("bbox", required=True, help="The area, in degrees.")
@options.declared(
    "event_date",
    required=True,
    metavar="TIME",
    help="When the earthquake struck, as 2023-02-06T01:17Z, or its local day.",
)
@click.option(
    "--catalog",
    "catalogues",
    multiple=True,
    metavar="NAME_URL_OR_PATH",
    help="A STAC catalogue or API. Repeat for each.  [default: maxar, vantor and openaerialmap]",
)
@click.option(
    "--overture",
    metavar="URL_OR_PATH",
    help="A copy of a release of Overture Maps.  [default: its latest release]",
)
@click.option(
    "--what",
    multiple=True,
    type=click.Choice(get_args(Fetchable)),
    help="Fetch only this. Repeat for each.  [default: all]",
)
@click.option("--dry-run", is_flag=True, help="Only list the scenes that would be fetched.")
@options.declared("output", help="The folder to fill. Only --dry-run does without.")
def command(output: str | None, dry_run: bool, **arguments: Any) -> None:
    """Find and download the inputs of a map, and write FOLDER/map.toml for `geodamage run`.

    Running it again goes on where it stopped, adds only what is new, and keeps your edits to
    map.toml. If a source fails, the rest is still fetched, and the exit status is 1.
    """
    if not (output or dry_run):
        raise click.UsageError("Missing option '-o' / '--output'.")
    from geodamage.outputs import terminal
    from geodamage.workflows import fetch

    with terminal.progress_bar("Downloading") as progress:
        fetched = fetch(
            **arguments, output=output or "", dry_run=dry_run, progress=progress, show=_show
        )
    if dry_run:
        terminal.say("Nothing was downloaded. Overture is asked only without --dry-run.")
    else:
        added = ", ".join(path.name for path in fetched.added) or "nothing new"
        terminal.say(f"Fetched {added}.")
    if fetched.pipeline:
        terminal.say(f'To map it, offline: geodamage run "{fetched.pipeline}"')
    for failure in fetched.failures:
        click.echo(f"Error: {failure}", err=True)
    if fetched.failures:
        raise SystemExit(1)


def _show(choice: "Choice") -> None:
    from geodamage.outputs import terminal

    if not choice.views:
        return
    terminal.show_table(HEADER, (_row(view, choice) for view in choice.views), text_columns=3)
    for view in choice.views:
        terminal.say(f"Terms of {view.name}: {view.credit or 'not stated'}.")
    terminal.say(
        f"Chose {len(choice.views)} of {len(choice.offered)} views. Those from after the "
        f"earthquake cover {_share(choice.covered)} of the area."
    )


def _row(view: "View", choice: "Choice") -> list[str]:
    def stated(name: str, form: str) -> str:
        return "?" if (value := view.mean(name)) is None else form.format(value)

    return [
        USES.get(view.period.name, "after"),
        view.start[:16].replace("T", " "),
        view.name,
        stated("pixel_m", "{:.2f} m"),
        stated("off_nadir", "{:.0f}°"),
        stated("cloud", "{:.0%}"),
        _share(view.ground.area / choice.area.area),
    ]


def _share(share: float) -> str:
    """Round down, so that 100% leaves nothing out."""
    return f"{int(100 * share + 1e-6)}%"

"""The command line. A command imports its workflow only when it runs, so `--help` is instant."""

import json
import logging
import os
from typing import Any

import click

from geodamage import __version__
from geodamage.cli import (
    dataset,
    evaluate,
    explain,
    fetch,
    mapping,
    merge,
    plugin,
    refit,
    report,
    review,
    run,
    train,
)
from geodamage.cli.environment import settle_gdal_and_proj, tune_process
from geodamage.cli.options import refuse_repeats
from geodamage.errors import GeodamageError
from geodamage.notes import LOGGER
from geodamage.urls import without_urls

# More arguments, as a JSON list. The QGIS plugin passes its own so, because a URL can hold a token
# and every user of a machine can read a program's command line.
PRIVATE_ARGUMENTS = "GEODAMAGE_ARGUMENTS"
TRAINING_MODULES = ("onnx", "onnxscript", "sklearn", "torch")
HOW_TO_TRAIN = (
    "This needs the train extra, which brings torch. Install geodamage again with it; "
    'in a clone that is: pip install ".[train]". '
    "On Linux without a GPU, save 3 GB by first running: "
    "pip install torch --index-url https://download.pytorch.org/whl/cpu"
)
FETCHING_MODULES = ("aiohttp", "overturemaps", "pystac", "pystac_client", "tomlkit")
HOW_TO_FETCH = (
    "This needs the fetch extra. Install geodamage again with it; in a clone that is: "
    'pip install ".[fetch]"'
)
HOW_TO_INSTALL = {
    **dict.fromkeys(TRAINING_MODULES, HOW_TO_TRAIN),
    **dict.fromkeys(FETCHING_MODULES, HOW_TO_FETCH),
}


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from geodamage.outputs.terminal import say

        say(record.getMessage())


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        private = json.loads(os.environ.pop(PRIVATE_ARGUMENTS, "") or "[]")
        return super().parse_args(ctx, [*args, *private])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GeodamageError as error:
            raise click.ClickException(" ".join(str(error).split())) from error
        except ModuleNotFoundError as error:
            if not (cure := HOW_TO_INSTALL.get((error.name or "").partition(".")[0])):
                raise
            raise click.ClickException(cure) from error
        except KeyboardInterrupt:
            logging.disable()  # Dask has much to say of a cluster that is closed halfway
            click.echo("Stopped. Run the same command to go on.", err=True)
            ctx.exit(130)
        except click.UsageError as error:  # these quote the argument that was not understood
            if (message := without_urls(error.format_message())) == error.format_message():
                raise
            raise click.UsageError(message, error.ctx) from error

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:  # as it is while a shell completes a word
            refuse_repeats(click.Context(command, ctx, name), arguments)
        return name, command, arguments

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Grade earthquake damage by street block from one overhead image, offline.

    Start with: geodamage map ortho.tif --roads roads.shp
    """
    LOGGER.handlers = [Notes()]
    tune_process()
    settle_gdal_and_proj()


for module in (
    fetch,
    mapping,
    review,
    report,
    refit,
    merge,
    evaluate,
    dataset,
    train,
    explain,
    run,
    plugin,
):
    main.add_command(module.command)

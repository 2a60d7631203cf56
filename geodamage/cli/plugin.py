"""geodamage plugin"""

import json
import sysconfig
from pathlib import Path
from typing import get_args
from zipfile import ZIP_DEFLATED, ZipFile

import click

from geodamage import __version__
from geodamage.errors import OutputError
from geodamage.options import Export, Fetchable

SOURCE = Path(__file__).parents[1] / "qgis_plugin"
PACKAGE = "geodamage_qgis"  # its folder in QGIS's profile


@click.command("plugin", short_help="Write the QGIS plugin, as a zip to install.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, resolve_path=True, path_type=Path),
    default=f"{PACKAGE}.zip",
    show_default=True,
)
def command(output: Path) -> None:
    """Write the plugin that runs this geodamage from QGIS's Processing Toolbox."""
    if output.suffix.lower() != ".zip":
        raise OutputError(f"-o {output.name}: give a name that ends in .zip.")
    try:
        write_plugin(output)
    except OSError as error:
        raise OutputError(f"{output}: {error.strerror}. Choose another -o.") from error
    click.echo(f"In QGIS, choose Plugins, Manage and Install Plugins, Install from ZIP:\n{output}")


def write_plugin(path: Path) -> None:
    """Zip the plugin, with the path of this command: QGIS does not know of our environment."""
    script = Path(sysconfig.get_path("scripts"), "geodamage" + sysconfig.get_config_var("EXE"))
    maker = {"command": str(script), "export": get_args(Export), "what": get_args(Fetchable)}
    metadata = (SOURCE / "metadata.txt").read_text("utf-8").format(version=__version__)
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        archive.writestr(f"{PACKAGE}/metadata.txt", metadata)
        archive.writestr(f"{PACKAGE}/maker.json", json.dumps(maker))
        for module in sorted(SOURCE.glob("*.py")):
            archive.writestr(f"{PACKAGE}/{module.name}", module.read_bytes())

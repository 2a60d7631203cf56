"""geodamage explain"""

import click

from geodamage.cli import options


@click.command("explain", short_help="Show what a model looked at.")
@click.argument("subject", metavar="MAP_FOLDER|IMAGE|DATASET")
@click.option("--block", metavar="ID", help="With a map's folder: the block to explain.")
@click.option("--model", metavar="NAME_OR_FOLDER", help="[default: the map's own, else cct]")
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="ORTHO",
    help="With a map's folder: its image, if that has moved or was a URL.",
)
@click.option("-o", "--output", default="explanation.png", show_default=True, metavar="FILE")
@options.bands
def command(
    subject: str,
    output: str,
    block: str | None,
    model: str | None,
    bands: tuple[int, ...] | None,
    images: tuple[str, ...],
) -> None:
    """Draw Grad-CAM and saliency for a block or an image, or a t-SNE plot for a dataset.

    For an MS-SLCA-ViT it also draws attention maps and scale weights.
    """
    from geodamage.workflows.explaining import explain

    explain(subject, output, block, model, bands, images)
    click.echo(f"Wrote {output}")

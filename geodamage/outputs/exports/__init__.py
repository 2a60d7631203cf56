"""`--export`: files for field teams and for other programs."""

from collections.abc import Sequence

from geodamage.imagery.pictures import Picture
from geodamage.options import Export
from geodamage.outputs.exports import formats
from geodamage.outputs.exports.layers import COLUMNS, SITES, field_layers
from geodamage.outputs.overview import Overview

WALL_MAP = "wall_map.pdf"
WRITERS = {
    "geojson": formats.as_geojson,
    "kml": formats.as_kml,
    "gpx": formats.as_gpx,
    "csv": formats.as_table,
    "shp": formats.as_zipped_shapefile,
}


def file_names(kind: Export) -> list[str]:
    """Return every file that an export can have.

    >>> file_names("gpx"), file_names("shp")[0]
    (['collapses.gpx'], 'blocks.shp.zip')
    """
    return [WALL_MAP] if kind == "pdf" else list(_layer_files(kind).values())


def export_files(kind: Export, summary: Overview, pictures: Sequence[Picture]) -> dict[str, bytes]:
    """Return the files of one export by name."""
    if kind == "pdf":
        from geodamage.outputs.exports.wall_map import wall_map  # Matplotlib is slow to load

        return {WALL_MAP: wall_map(summary, pictures)}
    names = _layer_files(kind)
    return {
        names[name]: WRITERS[kind](name, layer, summary.about)
        for name, layer in field_layers(summary, names).items()
    }


def _layer_files(kind: Export) -> dict[str, str]:
    suffix = "shp.zip" if kind == "shp" else kind
    return {name: f"{name}.{suffix}" for name in ([SITES] if kind == "gpx" else COLUMNS)}

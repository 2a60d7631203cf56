"""The layers that a file or archive holds, and the one among them that is wanted."""

import gzip
import re
import zipfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pyogrio
from pyogrio.errors import DataSourceError

from geodamage.errors import InputError
from geodamage.layers.roles import Role

# The best copy first.
IN_ARCHIVES = (
    ".shp",
    ".gpkg",
    ".fgb",
    ".geojson",
    ".geojsonl",
    ".json",
    ".kml",
    ".gdb/",
    ".pbf",
    ".osm",
)
TABLES = r"\.[ct]sv(\.gz)?$"
TABLE_OPTIONS = {
    # Some of Google's files have no header, and their shapes in the fifth column.
    "GEOM_POSSIBLE_NAMES": "geometry,geom,.geo,the_geom,shape,*wkt*,field_5",
    "KEEP_GEOM_COLUMNS": "NO",
    "EMPTY_STRING_AS_NULL": "YES",
}


class Layer(NamedTuple):
    dataset: str
    name: str | None  # None for a file that can hold only one
    kind: str  # of geometry
    label: str  # what the user calls it: with its place in a zip, if another has the same name

    @property
    def opening(self) -> dict[str, str | None]:
        """The arguments with which pyogrio opens it."""
        is_table = self.name is None and not self.dataset.startswith("GeoJSONSeq:")
        return {"layer": self.name} | (TABLE_OPTIONS if is_table else {})


def choose_layers(path: Path, asked: str, role: Role) -> list[Layer]:
    """Return the layer that was asked for, or else the one that fits by its geometry and name."""
    layers = _list_layers(path)
    if not layers and path.suffix.lower() == ".vrt":
        raise InputError(
            f"{path.name}: the layer that it names cannot be opened. Give that itself."
        )
    if not layers:
        raise role.lacking(path.name)
    if asked:
        chosen = [layer for layer in layers if layer.label.lower() == asked.lower()]
    elif path.suffix.lower() in (".kml", ".kmz"):  # its layers are folders of one collection
        return layers
    else:
        kinds = "|".join(("Point", "Line", "Polygon")[d] for d in role.dimensions)
        fitting = [
            layer for layer in layers if re.search(f"Unknown|Collection|{kinds}", layer.kind)
        ]
        if not fitting:
            raise role.lacking(path.name)
        named = (
            [layer for layer in fitting if re.search(pattern, layer.name or "", re.I)]
            for pattern in role.layer_names
        )
        chosen = next(filter(None, named), fitting)
    if len(chosen) != 1:
        names = ", ".join(layer.label for layer in chosen or layers)
        raise InputError(
            f"{path.name}: choose a layer with {role.option} {path.name}::LAYER, from {names}."
        )
    return chosen


def _list_layers(path: Path) -> list[Layer]:
    gzipped = path.suffix.lower() == ".gz"
    datasets = [f"/vsigzip/{path.resolve()}" if gzipped else str(path)]
    if re.search(TABLES, path.name, re.I):
        # Microsoft's footprints are lines of GeoJSON under the name of a CSV.
        with gzip.open(path) if gzipped else path.open("rb") as file:
            driver = "GeoJSONSeq:" if file.read(1) == b"{" else ""
        return [Layer(driver + datasets[0], None, "Unknown", path.stem)]
    # Braces keep GDAL from taking any part of the path for the archive's end.
    archive = f"/vsizip/{{{path.resolve()}}}"
    if path.suffix.lower() == ".zip":
        if not (datasets := _datasets_in(archive)) and (tables := _tables_in(path)):
            return [Layer(f"{archive}/{name}", None, "Unknown", name) for name in tables]
        datasets = datasets or [str(path)]
    found = []
    for dataset in datasets:
        try:
            found += [(dataset, name, kind) for name, kind in pyogrio.list_layers(dataset) if kind]
        except DataSourceError:
            if len(datasets) == 1 or not dataset.lower().endswith(".json"):  # else just metadata
                raise
    counts = Counter(name for _, name, _ in found)
    return [
        Layer(d, name, kind, name if counts[name] == 1 else f"{d[len(archive) + 1 :]}/{name}")
        for d, name, kind in found
    ]


def _tables_in(path: Path) -> list[str]:
    """A CSV beside other layers is mostly metadata, so it is taken only where there are none."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if "__MACOSX" not in name]
    return [name for name in names if name.lower().endswith(".csv")]


def _datasets_in(archive: str) -> list[str]:
    try:
        members = [name for name in pyogrio.vsi_listtree(archive) if "__MACOSX" not in name]
    except NotADirectoryError:  # to GDAL, a zip of one file is that file
        return []
    copies = {
        member[: -len(kind)]: member
        for kind in IN_ARCHIVES[::-1]
        for member in members
        if member.lower().endswith(kind)
    }
    return list(copies.values())

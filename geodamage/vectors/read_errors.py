"""Why a vector file cannot be read."""

import gzip
import io
import mmap
import re
import zipfile
from pathlib import Path

from geodamage.errors import InputError
from geodamage.urls import file_name, is_remote

CUT_SHORT = "it is cut short. Copy it again"
EXPORT = "Export it from QGIS as a GeoPackage"
# How a file starts, and what it then is.
IMPOSTORS = {
    rb"\Z": "it is empty. Copy it again",
    rb"\s*<(?i:!doctype html|html)": "it is a web page. Download the file itself",
    rb"version https://git-lfs": "it is only a Git LFS pointer. Fetch the file itself",
    rb"II[*+]\0|MM\0[*+]|\xff\xd8\xff|\x89PNG|%PDF": "it is a picture. Give a vector file",
    rb"Rar!|7z\xbc\xaf": "it is a RAR or 7z archive. Unpack it",
    rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd": "it is packed with bzip2, xz or zstd. Unpack it",
}
NOT_DATA = (".qgz", ".qgs", ".qml", ".qlr", ".lyr", ".lyrx", ".mxd", ".aprx", ".prj", ".cpg")


def check_file(file: str) -> Path:
    """Return the path of a file or folder on this machine."""
    path = Path(file)
    if is_remote(file):
        raise InputError(f"{file_name(file)}: only an image can be a URL. Download it first.")
    if not path.exists():
        raise InputError(f"{file}: no such file. Check the path.")
    if not (path.is_file() or path.is_dir()):  # opening it could wait for ever
        raise InputError(f"{file}: is a pipe or a device. Save it as a file first.")
    return path


def check_whole(path: Path) -> None:
    """GDAL reads a .shp or .gz that was cut short without complaint, less its last shapes."""
    if path.is_file() and path.suffix.lower() == ".shp":
        with path.open("rb") as file:
            if 2 * int.from_bytes(file.read(28)[24:]) > path.stat().st_size:
                raise EOFError
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as unpacked:
            unpacked.seek(0, io.SEEK_END)


def check_order(path: Path) -> None:
    """GDAL loses the ways of an OpenStreetMap file that come before their nodes."""
    if path.suffix.lower() != ".osm":
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        first_way = text.find(b"<way ")
        last_node = text.rfind(b"<node ")
    if first_way >= 0 and not 0 <= last_node < first_way:
        raise InputError(
            f"{path.name}: its nodes do not all come before its ways, which GDAL needs. Export it "
            'from Overpass as GeoJSON, or end the query with "(._;>;); out;".'
        )


def unreadable(source: str, error: Exception) -> InputError:
    """Return the refusal of a file that a library failed on."""
    path = Path(source.partition("::")[0])
    try:
        cause = _cause_in_file(path) or _cause_in_error(path, error)
    except OSError as denied:
        cause = f"{denied.strerror}. Check the file's permissions"
    return InputError(f"{path.name}: cannot be read as a vector layer: {cause}.")


def _cause_in_file(path: Path) -> str | None:
    if path.is_dir():
        return "it is a folder. Name a file in it" if path.suffix.lower() != ".gdb" else None
    with path.open("rb") as file:
        start = file.read(256)
        file.seek(max(0, path.stat().st_size - 4))
        end = file.read()
    for signature, cause in IMPOSTORS.items():
        if re.match(signature, start):
            return cause
    if path.suffix.lower() in NOT_DATA:
        return "it only describes a layer. Give the file that holds the features"
    cut_zip = start.startswith(b"PK\3\4") and not zipfile.is_zipfile(path)
    if cut_zip or (start.startswith(b"PAR1") and end != b"PAR1"):
        return CUT_SHORT
    beside = {part.name.lower() for part in path.parent.iterdir()}
    if path.suffix.lower() == ".shp" and f"{path.stem.lower()}.shx" not in beside:
        return "its .shx file is missing. Keep all of a shapefile's parts together"
    return None


def _cause_in_error(path: Path, error: Exception) -> str:
    if isinstance(error, EOFError):
        return CUT_SHORT
    if isinstance(error, UnicodeError):
        return "its text is not in UTF-8. Save it in that encoding"
    if isinstance(error, gzip.BadGzipFile) and "Not a gzipped" in str(error):
        return "it is already unpacked. Take .gz off its name"
    if "image is malformed" in str(error):
        return "its database is damaged. Copy or export it again"
    if "not recognized as" in str(error):
        holder = "nothing in it is in a" if zipfile.is_zipfile(path) else "it is in no"
        return f"{holder} format that GDAL reads. {EXPORT}"
    said = str(error).split("; It might help")[0].replace(str(path), path.name)
    return f"{said[:200].strip(' .')}. {EXPORT}, if it opens there"

"""The folder that `fetch` fills: the record of what it holds, and its map.toml."""

from pathlib import Path
from typing import Any, Literal

import shapely
import tomlkit
from pydantic import BaseModel, ValidationError

from geodamage.errors import InputError, OutputError
from geodamage.files import atomic_write
from geodamage.geometry import Bounds
from geodamage.notes import note
from geodamage.options import listed
from geodamage.toml_file import FORMAT, read_toml

RECORD = "fetched.json"
PIPELINE = "map.toml"
HEADING = "Map this with `geodamage run map.toml`. Another `geodamage fetch` keeps your edits."


class FetchedScene(BaseModel):
    file: str
    acquisition: str
    start: str
    end: str
    credit: str
    ground_wkt: str  # in degrees

    @property
    def ground(self) -> shapely.Geometry:
        return shapely.from_wkt(self.ground_wkt)


class FetchedLayer(BaseModel):
    file: str
    layer: str
    bounds: Bounds


class Record(BaseModel):
    """What was downloaded, and what map.toml was last given. It holds no URL, and so no token."""

    format: Literal[1] = 1
    scenes: list[FetchedScene] = []
    layers: list[FetchedLayer] = []
    written: dict[str, Any] = {}

    @classmethod
    def load(cls, folder: Path) -> "Record":
        """Read a folder's record, less the files that have been deleted."""
        if not (path := folder / RECORD).exists():
            return cls()
        try:
            record = cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise OutputError(
                f"{path}: is damaged, or of a later geodamage. Delete it to download all again."
            ) from error
        record.scenes = [scene for scene in record.scenes if (folder / scene.file).exists()]
        record.layers = [layer for layer in record.layers if (folder / layer.file).exists()]
        return record

    def save(self, folder: Path) -> None:
        with atomic_write(folder / RECORD) as partial:
            partial.write_text(self.model_dump_json(indent=1), "utf-8")


def read_map_file(path: Path) -> tomlkit.TOMLDocument:
    """Return map.toml with its comments, or a new one."""
    if not path.exists():
        return tomlkit.parse(f"# {HEADING}\nformat = {FORMAT}\n\n[[map]]\n")
    maps = read_toml(path).get("map")
    if not (maps and isinstance(maps, list) and isinstance(maps[0], dict)):
        raise InputError(f"{path}: has no [[map]] to add to. Move it away, or choose another -o.")
    return tomlkit.parse(path.read_text("utf-8-sig"))


def update_map_file(path: Path, last: dict[str, Any], new: dict[str, Any]) -> None:
    """Change the first [[map]] from what we `last` wrote to `new`, but keep the user's edits."""
    last = last if path.exists() else {}
    document = read_map_file(path)
    table: Any = document["map"][0]
    theirs = table.unwrap()
    merged = dict(theirs)
    for key in new | last:
        if key in ("images", "before"):
            merged[key] = _merged_list(listed(theirs.get(key)), last.get(key, []), new.get(key, []))
        elif theirs.get(key) == last.get(key):
            merged[key] = new.get(key)
        elif key != "acquired" and new.get(key) not in (last.get(key), theirs.get(key)):
            note(path.name, f"kept your edit of `{key}`. Without it, it would be {new.get(key)}.")
    dates = _dates(new) | _dates(theirs)
    merged["acquired"] = [dates.get(image, "") for image in listed(merged.get("images"))]
    if not _dates(theirs) and theirs.get("acquired") not in (None, last.get("acquired")):
        note(
            path.name,
            f"wrote `acquired` anew, with one for each image. It was {theirs['acquired']}.",
        )
    for key, value in merged.items():
        if value in (None, []) and theirs.get(key) != value:
            table.pop(key, None)
        elif value != theirs.get(key):
            table[key] = value
    with atomic_write(path) as partial:
        partial.write_text(tomlkit.dumps(document), "utf-8")


def _merged_list(theirs: list[str], last: list[str], new: list[str]) -> list[str]:
    """Make our own changes to a list that the user may have changed too.

    >>> _merged_list(theirs=["own", "a"], last=["a", "b"], new=["c", "a", "b"])
    ['c', 'own', 'a']
    """
    added = [file for file in new if file not in last and file not in theirs]
    return added + [file for file in theirs if file in new or file not in last]


def _dates(table: dict[str, Any]) -> dict[str, Any]:
    """Return each image's date. If the lists differ in length, nothing says whose a date is."""
    images = listed(table.get("images"))
    dates = table.get("acquired", [])
    dates = dates if isinstance(dates, list) else [dates]
    return dict(zip(images, dates, strict=True)) if len(images) == len(dates) else {}

"""Which exports a folder holds. Its GeoPackage says so: a file's name may be the user's own."""

from collections.abc import Sequence
from itertools import count
from typing import get_args

from geodamage.options import Export
from geodamage.outputs.exports import file_names
from geodamage.project.folder import OutputFolder


def kinds_to_write(
    folder: OutputFolder, asked: Sequence[str], held: Sequence[Export]
) -> list[Export]:
    """Add the exports that are still there from before, which would show yesterday's classes."""
    left = [kind for kind in held if any((folder.path / n).exists() for n in file_names(kind))]
    return [kind for kind in get_args(Export) if kind in asked or kind in left]


def make_room(folder: OutputFolder, kind: Export) -> None:
    """Rename the user's files that a first export would replace, such as their `blocks.csv`."""
    for name in file_names(kind):
        if (path := folder.path / name).exists():
            others = (path.with_name(f"own{number}_{name}") for number in count(1))
            path.rename(next(other for other in others if not other.exists()))

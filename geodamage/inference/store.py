"""The store of the network's answers, from which a run resumes and `refit` reads.

    SCENE/PLACE-PIXELS-HASH.tif            a chunk of one scene's cover raster
    SCENE/PLACE-PIXELS-HASH.safetensors    the vectors of its tiles
    map/PLACE-HASH.tif                     a chunk of the best view, where no one scene gives it
    map/PLACE-HASH.tiles                   the map's tiles there

SCENE names a delivery, and PIXELS is a digest of the pixels, stride and encoder. So no changed file
can pass for an earlier one. HASH is of the file itself, which finds a damaged one.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from xxhash import xxh3_64

from geodamage.errors import OutputError
from geodamage.files import atomic_write
from geodamage.inference.cover_raster import CoverMap, CoverRaster, from_geotiff
from geodamage.inference.encoding import Tiles
from geodamage.inference.windows import Corner, corner_of, corners_around, place_of

MAP_FOLDER = "map"


@dataclass(frozen=True)
class CoverIndex:
    """The files that one map rests on, as paths in the store. The dicts are by place."""

    stride: int
    cover: dict[str, str] = field(default_factory=dict)  # the best view
    before: dict[str, str] = field(default_factory=dict)  # that of any earlier image
    tiles: dict[str, str] = field(default_factory=dict)
    of_scenes: list[str] = field(default_factory=list)  # kept, so that a new scene costs little

    @property
    def files(self) -> set[str]:
        """All of them."""
        return {*self.cover.values(), *self.before.values(), *self.tiles.values(), *self.of_scenes}

    @property
    def corners(self) -> list[Corner]:
        """Those of the chunks that it speaks for, down one column after another."""
        return [corner_of(place) for place in sorted(self.tiles)]

    def of_chunks(self, corners: Collection[Corner]) -> "CoverIndex":
        """Return the index of some chunks, with the cover of their neighbours for the margins."""
        near = {place_of(one) for corner in corners for one in corners_around(corner, self.stride)}
        return replace(
            self,
            cover={place: self.cover[place] for place in near if place in self.cover},
            before={place: self.before[place] for place in near if place in self.before},
            tiles={place: self.tiles[place] for place in map(place_of, corners)},
            of_scenes=[],
        )


@dataclass(frozen=True)
class Inference:
    """What the network saw of a map's ground."""

    corners: list[Corner]  # of its chunks
    cover: CoverRaster
    before: CoverRaster | None
    tiles: Callable[[Corner], Tiles]


@dataclass(frozen=True)
class CoverStore:
    """A folder of the files above."""

    folder: Path

    def save(self, path: str, content: bytes) -> None:
        """Write a file whole, or not at all."""
        with atomic_write(self.folder / path) as partial:
            partial.write_bytes(content)

    def load(self, path: str) -> bytes:
        """Return a file, which must be whole."""
        if found := self.undamaged([path]):
            return found[path]
        raise OutputError(
            f"{self.folder}: the features kept by `map` are missing or damaged. Run map again."
        )

    def undamaged(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Return those of some files that are whole, by their paths."""
        files = {}
        for path in paths:
            with suppress(OSError):
                content = (self.folder / path).read_bytes()
                if PurePosixPath(path).stem.endswith(_hash(content)):
                    files[path] = content
        return files

    def scene_files_by_place(self) -> defaultdict[str, list[str]]:
        """List the folder once. Doing so for each chunk would grow with the area squared."""
        paths = defaultdict(list)
        for path in self._paths():
            folder, name = path.split("/")
            if folder != MAP_FOLDER:
                paths[name.rsplit("-", 2)[0]].append(path)
        return paths

    def keep_only(self, paths: Collection[str]) -> None:
        """Delete every other file."""
        for path in set(self._paths()).difference(paths):
            (self.folder / path).unlink()
        for folder in self.folder.glob("*/"):
            if not any(folder.iterdir()):
                folder.rmdir()

    def inference(self, index: CoverIndex) -> Inference:
        """Return a map's rasters and tiles, which are read only as they are needed."""
        return read_inference(index, self.load, has_earlier=bool(index.before))

    def _paths(self) -> list[str]:
        return [f"{path.parent.name}/{path.name}" for path in self.folder.glob("*/*")]


def read_inference(
    index: CoverIndex, load: Callable[[str], bytes], has_earlier: bool, features: bool = True
) -> Inference:
    """Return what an index lists.

    Args:
        index: Of a map, or of a part of one.
        load: Returns a file, given its path in the store.
        has_earlier: Whether the map has an earlier image, even if only in another part.
        features: Whether to read the cells' features, which only a refitted calibration uses.
    """

    def raster(paths: Mapping[str, str]) -> CoverRaster:
        def cover_map(corner: Corner) -> CoverMap | None:
            path = paths.get(place_of(corner))
            return from_geotiff(load(path), features) if path else None

        return CoverRaster(cover_map, index.stride)

    def tiles(corner: Corner) -> Tiles:
        return Tiles.from_bytes(load(index.tiles[place_of(corner)]))

    before = raster(index.before) if has_earlier else None
    return Inference(index.corners, raster(index.cover), before, tiles)


def stored_path(prefix: str, content: bytes, suffix: str) -> str:
    """Return the path for a file, given its folder and the start of its name."""
    return f"{prefix}-{_hash(content)}{suffix}"


def _hash(content: bytes) -> str:
    return xxh3_64(content).hexdigest()

"""The store of encoded chunks. Resuming a run and refitting are both just reading it."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from io import BytesIO
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.classes import CELL_M
from geodamage.errors import OutputError
from geodamage.files import atomic_write
from geodamage.geometry import Shapes
from geodamage.inference.cover_map import CoverMap
from geodamage.inference.windows import Corner, own_cells

FORMAT = 2  # part of every key, so raise it when encoding changes its results
BEFORE = "before_"  # begins the names of the earlier cover map's arrays
NOISY = ("probabilities", "feature_bytes", "vectors")  # deflating them is slow, and saves little


@dataclass(frozen=True)
class EncodedTiles:
    """A chunk's tiles, one a row."""

    block_ids: NDArray[np.str_]
    windows: NDArray[np.int64]  # the row and column of its window's first cell in the cover map
    masks: NDArray[np.float32]  # (tiles, 28, 28): the share of each cell that is in the tile
    vectors: NDArray[np.float16]
    wkb: NDArray[np.uint8]  # the outlines, as one collection

    @property
    def outlines(self) -> Shapes:
        return _outlines(self.wkb)


class BareTiles(NamedTuple):
    """What is known of a chunk's tiles without reading its cover map."""

    outlines: Shapes
    vectors: NDArray[np.float16]


@dataclass(frozen=True)
class EncodedChunk:
    """All that the costly pass saw in a chunk. Plain arrays, so nothing is unpickled."""

    stride: int
    cover: CoverMap
    tiles: EncodedTiles
    plots: NDArray[np.float16]  # the share of each cell that is not street
    before: CoverMap | None = None  # of an image from before the earthquake
    margin: int = 0  # the cells of its neighbours on each side of its maps; never stored

    @property
    def own(self) -> NDArray[np.bool_]:
        """The cells of its maps that it speaks for. No other chunk does."""
        return np.pad(own_cells(self.stride), self.margin)

    @property
    def own_square(self) -> shapely.Geometry:
        """Their outline."""
        own = np.flatnonzero(self.own.any(0))
        near = own[0] * CELL_M
        far = (own[-1] + 1) * CELL_M
        west = self.cover.west
        north = self.cover.north
        return shapely.box(west + near, north - far, west + far, north - near)


@dataclass(frozen=True)
class ChunkStore:
    """Files named by a digest of the pixels, blocks, settings and encoder that made them."""

    folder: Path

    def save(self, key: str, chunk: EncodedChunk) -> None:
        """Write the chunk whole, or not at all."""
        arrays = {"format": FORMAT, "stride": chunk.stride, "plots": chunk.plots}
        arrays |= vars(chunk.cover) | vars(chunk.tiles)
        if chunk.before:
            arrays |= {BEFORE + name: layer for name, layer in vars(chunk.before).items()}
        with atomic_write(self.folder / f"{key}.npz") as partial, ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                np.save(file := BytesIO(), np.asarray(array))
                method = ZIP_STORED if name.endswith(NOISY) else ZIP_DEFLATED
                archive.writestr(f"{name}.npy", file.getvalue(), method, compresslevel=1)

    @contextmanager
    def opened(self, key: str) -> Iterator[Any]:
        """Yield a chunk's arrays by name, whatever its format."""
        try:
            # NumPy would leave a damaged file open, and Windows could then not replace it.
            with (self.folder / f"{key}.npz").open("rb") as file, np.load(file) as arrays:
                yield arrays
        except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error) as error:
            raise OutputError(
                f"{self.folder}: the features kept by `map` are missing or damaged. Run map again."
            ) from error

    def format_of(self, key: str) -> int:
        """Return the format of a stored chunk. The first stated none."""
        with self.opened(key) as arrays:
            return int(arrays.get("format", 1))

    def load(self, key: str) -> EncodedChunk:
        """Read a chunk of the current format."""
        with self.opened(key) as arrays:
            return _unpacked(arrays)

    def load_tiles(self, key: str) -> BareTiles:
        """Read no more of a chunk than its tiles' outlines and vectors."""
        with self.opened(key) as arrays:
            return BareTiles(_outlines(arrays["wkb"]), arrays["vectors"])

    def keys_by_place(self) -> defaultdict[str, list[str]]:
        """List the folder once, as doing so for each chunk would grow with the area squared."""
        keys = defaultdict(list)
        for path in self.folder.glob("*.npz"):
            place, _, _ = path.stem.rpartition("-")
            keys[place].append(path.stem)
        return keys

    def undamaged(self, keys: Iterable[str]) -> dict[str, bytes]:
        """Return the files of those chunks that can be read, by their keys."""
        files = {}
        for key in keys:
            with suppress(OutputError):
                self.load(key)
                files[key] = (self.folder / f"{key}.npz").read_bytes()
        return files

    def keep_only(self, keys: Iterable[str]) -> None:
        """Delete every other chunk."""
        kept = set(keys)
        for path in self.folder.glob("*.npz"):
            if path.stem not in kept:
                path.unlink()


def chunk_key(place: str, content: bytes) -> str:
    """Name a result by its chunk's place, and by all that it was made from."""
    return f"{place}-{hashlib.sha256(content).hexdigest()[:20]}"


def corner_of(key: str) -> Corner:
    """Return the corner of the chunk that a key names.

    >>> corner_of(chunk_key("-896_1792", b""))
    (-896.0, 1792.0)
    """
    place, _, _ = key.rpartition("-")
    west, north = place.split("_")
    return float(west), float(north)


def read_chunk(file: IO[bytes]) -> EncodedChunk:
    """Read one of the files that `ChunkStore.undamaged` returns."""
    with np.load(file) as arrays:
        return _unpacked(arrays)


def _outlines(wkb: NDArray[np.uint8]) -> Shapes:
    return np.asarray(shapely.get_parts(shapely.from_wkb(wkb.tobytes())))


def _unpacked(arrays: Any) -> EncodedChunk:
    def cover_map(prefix: str) -> CoverMap:
        return CoverMap(**{f.name: arrays[prefix + f.name][()] for f in fields(CoverMap)})

    tiles = EncodedTiles(**{field.name: arrays[field.name] for field in fields(EncodedTiles)})
    before = cover_map(BEFORE) if f"{BEFORE}valid" in arrays else None
    return EncodedChunk(int(arrays["stride"]), cover_map(""), tiles, arrays["plots"], before)

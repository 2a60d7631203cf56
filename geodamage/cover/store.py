"""The store of encoded chunks. Resuming a run and refitting are both just reading it."""

import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.cover.cover_map import CoverMap
from geodamage.errors import OutputError
from geodamage.files import replacing
from geodamage.geometry import Shapes

FORMAT = 2  # part of every key, so raise it when encoding changes its results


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
        return np.asarray(shapely.get_parts(shapely.from_wkb(self.wkb.tobytes())))


@dataclass(frozen=True)
class EncodedChunk:
    """All that the costly pass saw in a chunk. Plain arrays, so nothing is unpickled."""

    stride: int
    cover: CoverMap
    tiles: EncodedTiles
    plots: NDArray[np.float16]  # the share of each cell that is not street


@dataclass(frozen=True)
class ChunkStore:
    """Files named by a digest of the pixels, blocks, settings and encoder that made them."""

    folder: Path

    def save(self, key: str, chunk: EncodedChunk) -> None:
        """Write the chunk whole, or not at all."""
        arrays = {"format": FORMAT, "stride": chunk.stride, "plots": chunk.plots}
        arrays |= vars(chunk.cover) | vars(chunk.tiles)
        # As np.savez_compressed, whose own level of compression takes four times as long.
        with (
            replacing(self.folder / f"{key}.npz") as partial,
            zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, np.asarray(array))

    @contextmanager
    def opened(self, key: str) -> Iterator[Any]:
        """Yield a chunk's arrays by name, whatever its format."""
        try:
            with np.load(self.folder / f"{key}.npz") as arrays:
                yield arrays
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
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
            cover = CoverMap(**{field.name: arrays[field.name][()] for field in fields(CoverMap)})
            tiles = EncodedTiles(
                **{field.name: arrays[field.name] for field in fields(EncodedTiles)}
            )
            return EncodedChunk(int(arrays["stride"]), cover, tiles, arrays["plots"])

    def whole(self, place: str) -> frozenset[str]:
        """Return the keys of the undamaged chunks stored for a place."""
        keys = set()
        for path in self.folder.glob(f"{place}-*.npz"):
            with suppress(OutputError):
                self.load(path.stem)
                keys.add(path.stem)
        return frozenset(keys)

    def keep_only(self, keys: Iterable[str]) -> None:
        """Delete every other chunk."""
        kept = set(keys)
        for path in self.folder.glob("*.npz"):
            if path.stem not in kept:
                path.unlink()

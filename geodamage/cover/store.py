"""The store of encoded chunks. Resuming a run and refitting are both just reading it."""

import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from geodamage.errors import OutputError
from geodamage.files import replacing

# A tile's evidence in square metres. Ground that several windows hold is shared among them.
EVIDENCE = ("ground_m2", "seen_m2", "standing_m2", "rubble_m2", "built_up_m2", "footprint_m2")
# The same for a footprint, over the part of it that lies in the chunk.
FOOTPRINT_EVIDENCE = ("ground_m2", "seen_m2", "standing_m2", "rubble_m2")


@dataclass(frozen=True)
class EncodedChunk:
    """All that the costly pass learned about a chunk. Plain arrays, so nothing is unpickled."""

    block_ids: NDArray[np.str_]  # one a tile, as are the next three
    windows: NDArray[np.float64]  # west and north
    vectors: NDArray[np.float16]
    evidence: NDArray[np.float32]
    tile_bytes: NDArray[np.uint8]  # the tiles' outlines, as one WKB collection
    corner: NDArray[np.float64]  # west and north of the rubble map
    rubble: NDArray[np.uint8]  # probability a cell, out of 255
    footprint_ids: NDArray[np.int64]
    footprint_evidence: NDArray[np.float32]

    @property
    def tiles(self) -> NDArray[Any]:
        return np.asarray(shapely.get_parts(shapely.from_wkb(self.tile_bytes.tobytes())))


@dataclass(frozen=True)
class ChunkStore:
    """Files named by a digest of the pixels, blocks, settings and encoder that made them."""

    folder: Path

    def save(self, key: str, chunk: EncodedChunk) -> None:
        with replacing(self.folder / f"{key}.npz") as partial:
            np.savez(partial, **vars(chunk))

    def load(self, key: str) -> EncodedChunk:
        try:
            with np.load(self.folder / f"{key}.npz") as arrays:
                return EncodedChunk(**arrays)
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise OutputError(
                f"{self.folder}: the features kept by `map` are missing or damaged. Run map again."
            ) from error

    def whole(self, place: str) -> frozenset[str]:
        """Return the keys of the undamaged chunks stored for a place."""
        keys = set()
        for path in self.folder.glob(f"{place}-*.npz"):
            try:
                self.load(path.stem)
                keys.add(path.stem)
            except OutputError:
                path.unlink()
        return frozenset(keys)

    def keep_only(self, keys: Iterable[str]) -> None:
        kept = set(keys)
        for path in self.folder.glob("*.npz"):
            if path.stem not in kept:
                path.unlink()

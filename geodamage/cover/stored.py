"""A finished run's cover maps, to be read again with no pass over the image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from geodamage.cover.layout import Layout
from geodamage.cover.store import ChunkStore, EncodedChunk
from geodamage.models.card import CoverCalibration


@dataclass(frozen=True)
class StoredCover:
    """The chunks of one map, with its layout and the calibration that it was made with."""

    store: ChunkStore
    keys: Sequence[str]
    layout: Layout
    calibration: CoverCalibration

    def chunks(self) -> Iterator[EncodedChunk]:
        """Yield the chunks one at a time."""
        return map(self.store.load, self.keys)

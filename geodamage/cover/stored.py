"""A finished run's cover maps, to be read again with no pass over the image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from geodamage.cover.layout import Layout
from geodamage.cover.margins import stored_with_margins
from geodamage.cover.store import ChunkStore, EncodedChunk
from geodamage.models.card import Calibration


@dataclass(frozen=True)
class StoredCover:
    """The chunks of one map, with its layout and the calibration that it was made with."""

    store: ChunkStore
    keys: Sequence[str]
    layout: Layout
    calibration: Calibration

    def chunks(self) -> Iterator[EncodedChunk]:
        """Yield the chunks one at a time, each with its margin."""
        return stored_with_margins(self.store, self.keys)

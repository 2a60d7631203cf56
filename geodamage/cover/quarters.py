"""Quarters take no notice of chunks, so each chunk is read with the tallies of those beside it."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

from geodamage.cover.layout import Layout
from geodamage.cover.store import EncodedChunk
from geodamage.cover.threshold import Tally
from geodamage.cover.windows import chunk_corners, chunk_step_m, own_cells

Corner = tuple[float, float]


class Quarters:
    """Takes a map's chunks in any order, and holds each only until its neighbours have come."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.to_come: set[Corner] = set()
        self.tallies: dict[Corner, Tally] = {}
        self.waiting: dict[Corner, EncodedChunk] = {}

    def add(self, chunk: EncodedChunk) -> dict[Corner, EncodedChunk]:
        """Return the chunks that are ready, now that this one has come."""
        if not self.tallies:
            self.to_come = {(x, y) for x, y in chunk_corners(self.layout.looked_at, chunk.stride)}
        self.to_come.discard(chunk.corner)
        self.tallies[chunk.corner] = chunk.cover.tally(own_cells(chunk.stride))
        self.waiting[chunk.corner] = chunk
        near = [self.waiting[corner] for corner in _around(chunk) if corner in self.waiting]
        return self._released([one for one in near if self.to_come.isdisjoint(_around(one))])

    def rest(self) -> dict[Corner, EncodedChunk]:
        """Return those whose neighbour never came, as no scene reached it."""
        return self._released(list(self.waiting.values()))

    def _released(self, chunks: list[EncodedChunk]) -> dict[Corner, EncodedChunk]:
        ready = {}
        for chunk in chunks:
            near = [self.tallies[corner] for corner in _around(chunk) if corner in self.tallies]
            ready[chunk.corner] = replace(self.waiting.pop(chunk.corner), tallies=tuple(near))
        return ready


def with_quarters(chunks: Iterable[EncodedChunk], layout: Layout) -> Iterator[EncodedChunk]:
    """Yield a map's chunks in the same order, each with its tallies."""
    quarters = Quarters(layout)
    order: deque[Corner] = deque()
    ready: dict[Corner, EncodedChunk] = {}
    for chunk in chunks:
        order.append(chunk.corner)
        ready |= quarters.add(chunk)
        while order and order[0] in ready:
            yield ready.pop(order.popleft())
    ready |= quarters.rest()
    yield from map(ready.pop, order)


def _around(chunk: EncodedChunk) -> list[Corner]:
    """Return its corner and those of its eight neighbours."""
    (west, north), step = chunk.corner, chunk_step_m(chunk.stride)
    return [(west + x, north + y) for x, y in product((-step, 0, step), repeat=2)]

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
Ready = dict[Corner, tuple[Tally, ...]]  # chunks, each with its own and its neighbours' tallies


class Quarters:
    """Takes a map's chunks in any order, keeps their tallies, and says when each can be read."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.to_come: set[Corner] = set()
        self.tallies: dict[Corner, Tally] = {}
        self.waiting: dict[Corner, list[Corner]] = {}  # with the corners around each

    def add(self, chunk: EncodedChunk) -> Ready:
        """Return the chunks that are ready, now that this one has come."""
        if not self.tallies:
            self.to_come = {(x, y) for x, y in chunk_corners(self.layout.looked_at, chunk.stride)}
        self.to_come.discard(chunk.corner)
        self.tallies[chunk.corner] = chunk.cover.tally(own_cells(chunk.stride))
        self.waiting[chunk.corner] = _around(chunk)
        near = [corner for corner in _around(chunk) if corner in self.waiting]
        return self._released([one for one in near if self.to_come.isdisjoint(self.waiting[one])])

    def rest(self) -> Ready:
        """Return those whose neighbour never came, as no scene reached it."""
        return self._released(list(self.waiting))

    def _released(self, corners: list[Corner]) -> Ready:
        ready = {}
        for corner in corners:
            around = self.waiting.pop(corner)
            ready[corner] = tuple(self.tallies[one] for one in around if one in self.tallies)
        return ready


def with_quarters(chunks: Iterable[EncodedChunk], layout: Layout) -> Iterator[EncodedChunk]:
    """Yield a map's chunks in the same order, each with its tallies."""
    quarters = Quarters(layout)
    held: deque[EncodedChunk] = deque()
    ready: Ready = {}
    for chunk in chunks:
        held.append(chunk)
        ready |= quarters.add(chunk)
        while held and held[0].corner in ready:
            first = held.popleft()
            yield replace(first, tallies=ready.pop(first.corner))
    ready |= quarters.rest()
    for chunk in held:
        yield replace(chunk, tallies=ready.pop(chunk.corner))


def _around(chunk: EncodedChunk) -> list[Corner]:
    """Return its corner and those of its eight neighbours."""
    (west, north), step = chunk.corner, chunk_step_m(chunk.stride)
    return [(west + x, north + y) for x, y in product((-step, 0, step), repeat=2)]

"""A replayable stream of auctions, and samples of it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bidsim.market.values.base import read_only
from bidsim.protocol.plugin import Floats, Ints

Indices = NDArray[np.uint32]  # unsigned, so that kernels need not check for negative ones
# A function that gives the same pairs of values and click rates on each call, and reuses no buffer.
Blocks = Callable[[], Iterable[tuple[Any, Floats]]]

THINNING = 16  # a sample holds one auction in so many
NO_WEIGHTS = np.empty(0)
_HELD_VALUES = 8_000_000


class FlatBlock(NamedTuple):
    """A batch as kernels take it, dense or sparse alike."""

    starts: Ints  # auction t owns values[starts[t]:stops[t]]
    stops: Ints
    bidders: Indices  # whose each value is; if dense, for one auction only
    values: Floats
    drops: Floats  # each slot's click rate less the next one's
    weights: Floats
    dense: bool

    @property
    def size(self) -> int:
        """How many values its auctions own."""
        return int(self.stops.sum() - self.starts.sum())

    def take(self, auctions: Ints) -> "FlatBlock":
        """Some of the auctions, without a copy of their values."""
        weights = self.weights[auctions] if len(self.weights) else self.weights
        starts, stops = read_only(self.starts[auctions]), read_only(self.stops[auctions])
        return self._replace(starts=starts, stops=stops, weights=read_only(weights))

    def packed(self) -> "FlatBlock":
        """A copy without the values that its auctions do not own."""
        sizes = self.stops - self.starts
        stops = read_only(np.cumsum(sizes))
        cells = np.arange(self.size) + np.repeat(self.stops - stops, sizes)
        bidders = self.bidders if self.dense else read_only(self.bidders[cells])
        return FlatBlock(
            read_only(stops - sizes), stops, bidders, read_only(self.values[cells]), *self[4:]
        )


class AuctionStream:
    """Auctions that can be read many times. They stay in memory only if they are few."""

    def __init__(self, replay: Callable[[], Iterable[FlatBlock]]) -> None:
        self._replay = replay
        self._held: list[FlatBlock] | None = []
        self._size, self.slots = (0, 0), 1
        for block in replay():
            if self._size[1] > _HELD_VALUES:
                self._held = None
                break
            self._held.append(block)
            self.slots = max(self.slots, len(block.drops))
            self._size = (self._size[0] + len(block.starts), self._size[1] + block.size)

    @classmethod
    def of(cls, blocks: Blocks) -> "AuctionStream":
        return cls(lambda: (flatten(values, rates, NO_WEIGHTS) for values, rates in blocks()))

    def __iter__(self) -> Iterator[FlatBlock]:
        return iter(self._replay() if self._held is None else self._held)

    @property
    def size(self) -> tuple[int, int]:
        """How many auctions and how many values there are; roughly, if they are not held."""
        if self._held is not None:
            return self._size
        rounds, values = self.sample.size
        return THINNING * rounds, THINNING * values

    @functools.cached_property
    def sample(self) -> "AuctionStream":
        """One auction from each run of `THINNING`, picked so as to miss no cycle in the data."""
        return AuctionStream(self._thinned)

    def _thinned(self) -> Iterator[FlatBlock]:
        first = 0
        for block in self:
            last = first + len(block.starts)
            runs = np.arange(first // THINNING, last // THINNING + 1)
            picks = THINNING * runs + (runs * runs * 2654435761 >> 28) % THINNING
            picked = block.take(picks[(first <= picks) & (picks < last)] - first)
            yield picked.packed() if self._held is None else picked
            first = last


def flatten(values: Any, click_rates: Floats, weights: Floats) -> FlatBlock:
    rounds, bidders = values.shape
    dense = isinstance(values, np.ndarray)
    if dense:
        arrays = np.arange(rounds + 1) * bidders, np.arange(bidders, dtype=np.int32), values
    else:
        arrays = values.indptr, values.indices, values.data
    drops = np.array(click_rates, float)
    drops[:-1] -= click_rates[1:]
    edges = _frozen(arrays[0], np.int64)
    return FlatBlock(
        edges[:-1],
        edges[1:],
        _frozen(arrays[1], np.int32).view(np.uint32),
        _frozen(arrays[2], np.float64),
        drops,
        _frozen(weights, np.float64),
        dense,
    )


def _frozen(array: Any, dtype: type) -> Any:
    # Users' arrays may be read-only. Making all of them so saves compiling each kernel twice.
    return read_only(np.ascontiguousarray(array, dtype).reshape(-1))

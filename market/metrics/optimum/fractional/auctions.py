"""A replayable stream of auctions, and samples of it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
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
_HELD_VALUES, _MOST_HELD = 8_000_000, 64_000_000
_HELD_EACH = 2_000  # more for each bidder: with few values each, a sample rules out few


class FlatBlock(NamedTuple):
    """A batch as kernels take it, dense or sparse alike."""

    starts: Ints  # auction t owns values[starts[t]:stops[t]]
    stops: Ints
    bidders: Indices  # whose each value is; if dense, for one auction only
    values: Floats
    drops: Floats  # each slot's click rate less the next one's
    weights: Floats
    dense: bool
    size: int  # how many values its auctions own
    bidder_count: int

    def take(self, auctions: Ints) -> "FlatBlock":
        """Some of the auctions, without a copy of their values."""
        weights = self.weights[auctions] if len(self.weights) else self.weights
        starts, stops = read_only(self.starts[auctions]), read_only(self.stops[auctions])
        size = int((stops - starts).sum())
        return self._replace(starts=starts, stops=stops, weights=read_only(weights), size=size)

    def packed(self) -> "FlatBlock":
        """A copy without the values that its auctions do not own."""
        sizes = self.stops - self.starts
        stops = read_only(np.cumsum(sizes))
        if self.dense:
            rows = self.values.reshape(-1, len(self.bidders))[self.starts // len(self.bidders)]
            bidders, values = self.bidders, rows.reshape(-1)
        else:
            cells = np.arange(self.size) + np.repeat(self.stops - stops, sizes)
            bidders, values = self.bidders[cells], self.values[cells]
        starts, bidders, values = map(read_only, (stops - sizes, bidders, values))
        return FlatBlock(starts, stops, bidders, values, *self[4:])


class AuctionStream:
    """Auctions that can be read many times. They stay in memory only if they are few."""

    def __init__(
        self, replay: Callable[[], Iterable[FlatBlock]], first: Iterable[FlatBlock] | None = None
    ) -> None:
        """`first` stands for the first replay, if one has already begun."""
        self._replay, self._held = replay, list[FlatBlock]()
        self.size, self.slots = (0, 0), 1  # how many auctions and values there are; the most slots
        blocks = map(self._count, replay() if first is None else first)
        self.is_held = True
        for block in blocks:
            self._held.append(block)
            if len(self._held) > 1 and self.size[1] > held_values(block.bidder_count):
                # Reading may be slow, so the rest of this reading makes the sample.
                begun, self._held, self.is_held = self._held, [], False
                rest = _thinned(chain(begun, blocks), pack=True)
                self.sample = AuctionStream(lambda: _thinned(replay(), pack=True), rest)

    @classmethod
    def of(cls, blocks: Blocks) -> "AuctionStream":
        return cls(functools.partial(flattened, blocks))

    def __iter__(self) -> Iterator[FlatBlock]:
        return iter(self._held if self.is_held else self._replay())

    def hold(self, bidders: int) -> None:
        """Keep up to four times the usual in memory, since they will be read many more times."""
        if not self.is_held and self.size[1] <= min(4 * held_values(bidders), _MOST_HELD):
            self._held, self.is_held = list(self._replay()), True

    @functools.cached_property
    def sample(self) -> "AuctionStream":
        """One auction from each run of `THINNING`."""
        held = self._held  # a cycle through `self` would keep the values long after their use
        return AuctionStream(lambda: _thinned(held, pack=False))

    def _count(self, block: FlatBlock) -> FlatBlock:
        self.size = (self.size[0] + len(block.starts), self.size[1] + block.size)
        self.slots = max(self.slots, len(block.drops))
        return block


class LongStream(AuctionStream):
    """Auctions that are slow to read and too many to hold, with a sample that is read by itself."""

    def __init__(self, blocks: Blocks, sample: Blocks, rounds: int, slots: int) -> None:
        self._replay, self.is_held = functools.partial(flattened, blocks), False
        self.sample = AuctionStream.of(sample)
        self.size, self.slots = (rounds, THINNING * self.sample.size[1]), slots


def _thinned(blocks: Iterable[FlatBlock], pack: bool) -> Iterator[FlatBlock]:
    first = 0
    for block in blocks:
        last = first + len(block.starts)
        picks = one_of_each(np.arange(first // THINNING, last // THINNING + 1))
        picked = block.take(picks[(first <= picks) & (picks < last)] - first)
        yield picked.packed() if pack else picked
        first = last


def held_values(bidders: int) -> int:
    """How many values a stream keeps in memory."""
    return min(_HELD_VALUES + _HELD_EACH * bidders, _MOST_HELD)


def one_of_each(runs: Ints) -> Ints:
    """A number from each of these runs of `THINNING`, picked so as to miss no cycle in the data."""
    return THINNING * runs + (runs * runs * 2654435761 >> 28) % THINNING


def flattened(blocks: Blocks) -> Iterator[FlatBlock]:
    return (flatten(values, rates, NO_WEIGHTS) for values, rates in blocks())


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
        int(edges[-1] - edges[0]),
        bidders,
    )


def _frozen(array: Any, dtype: type) -> Any:
    # Users' arrays may be read-only. Making all of them so saves compiling each kernel twice.
    return read_only(np.ascontiguousarray(array, dtype).reshape(-1))

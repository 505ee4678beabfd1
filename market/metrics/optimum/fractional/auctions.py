"""A replayable stream of auctions, and samples of it."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bidsim.market.values.base import read_only
from bidsim.protocol.plugin import Floats, Ints

Indices = NDArray[np.uint32]  # unsigned, so that kernels need not check for negative ones
Batch = tuple[Any, Floats, Floats]  # a matrix of values, click rates, and weights or none
# A function that gives the same pairs of values and click rates on each call, and reuses no buffer.
Blocks = Callable[[], Iterable[tuple[Any, Floats]]]

THINNING = 16  # a sample holds one auction in so many
NO_WEIGHTS = np.empty(0)
_HELD_VALUES = 8_000_000


class FlatBlock(NamedTuple):
    """A batch as kernels take it, dense or sparse alike."""

    starts: Ints  # auction t owns values[starts[t]:starts[t + 1]]
    bidders: Indices  # whose each value is; if dense, for one auction only
    values: Floats
    drops: Floats  # each slot's click rate less the next one's
    weights: Floats
    dense: bool


class AuctionStream:
    """Auctions that can be read many times. They stay in memory only if they are few."""

    def __init__(self, replay: Callable[[], Iterable[Batch]]) -> None:
        self._replay = replay
        self._held: list[Batch] | None = []
        self._size, self.slots = (0, 0), 1
        for batch in replay():
            if self._size[1] > _HELD_VALUES:
                self._held = None
                break
            self._held.append(batch)
            self.slots = max(self.slots, len(batch[1]))
            self._size = (self._size[0] + batch[0].shape[0], self._size[1] + batch[0].size)

    @classmethod
    def of(cls, blocks: Blocks) -> "AuctionStream":
        return cls(lambda: ((values, click_rates, NO_WEIGHTS) for values, click_rates in blocks()))

    def __iter__(self) -> Iterator[FlatBlock]:
        return (flatten(*batch) for batch in self._batches())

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

    def _batches(self) -> Iterable[Batch]:
        return self._replay() if self._held is None else self._held

    def _thinned(self) -> Iterator[Batch]:
        first = 0
        for values, click_rates, weights in self._batches():
            last = first + values.shape[0]
            runs = np.arange(first // THINNING, last // THINNING + 1)
            picks = THINNING * runs + (runs * runs * 2654435761 >> 28) % THINNING
            picks = picks[(first <= picks) & (picks < last)] - first
            if len(picks):
                yield values[picks], click_rates, weights[picks] if len(weights) else weights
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
    return FlatBlock(
        _frozen(arrays[0], np.int64),
        _frozen(arrays[1], np.int32).view(np.uint32),
        _frozen(arrays[2], np.float64),
        drops,
        _frozen(weights, np.float64),
        dense,
    )


def _frozen(array: Any, dtype: type) -> Any:
    # Users' arrays may be read-only. Making all of them so saves compiling each kernel twice.
    return read_only(np.ascontiguousarray(array, dtype).reshape(-1))

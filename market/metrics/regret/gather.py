"""Turn a replay, which comes auction by auction, into one table for each bidder."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.engine.log import Bids
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

MAX_CELLS = 2**26  # numbers held at once, unless a single bidder needs more

# From some auctions and a mask of the bidders wanted: whose each row is, and the rows.
Extract = Callable[[Bids, Any], tuple[Ints, Floats]]


def by_bidder(run: "Run", bidders: Sequence[int], extract: Extract) -> Iterator[tuple[int, Floats]]:
    """Each bidder's index and rows, in the order of time.

    When the rows of all would not fit in memory, the run is replayed for some bidders at a time.
    """
    waiting, width = sorted(set(bidders)), len(bidders)
    while waiting:
        batch = _Batch(len(run.names), waiting[:width], extract)
        run.replay(batch.watch, quotes=True)
        yield from batch.tables()
        width = len(batch.bidders)
        waiting = waiting[width:]


class _Batch:
    def __init__(self, count: int, bidders: list[int], extract: Extract) -> None:
        self.bidders, self.extract = bidders, extract
        self.wanted = np.isin(np.arange(count), bidders)
        self.chunks: list[tuple[Ints, Floats]] = []
        self.cells = 0

    def watch(self, bids: Bids) -> None:
        self.chunks.append(self.extract(bids, self.wanted))
        self.cells += self.chunks[-1][1].size
        while self.cells > MAX_CELLS and len(self.bidders) > 1:
            self._postpone()

    def _postpone(self) -> None:
        """Leave the last third of the bidders to a later replay."""
        self.bidders = self.bidders[: 2 * len(self.bidders) // 3]
        self.wanted[self.bidders[-1] + 1 :] = False
        for k, (owners, rows) in enumerate(self.chunks):
            self.chunks[k] = owners[self.wanted[owners]], rows[self.wanted[owners]]
        self.cells = sum(rows.size for _, rows in self.chunks)

    def tables(self) -> Iterator[tuple[int, Floats]]:
        everyone = np.concatenate([owners for owners, _ in self.chunks])
        counts = np.bincount(everyone, minlength=len(self.wanted))
        starts = np.cumsum(counts) - counts
        table, ends = np.empty((len(everyone), self.chunks[0][1].shape[1])), starts.copy()
        del everyone
        self.chunks.reverse()
        while self.chunks:
            _distribute(*self.chunks.pop(), table, ends)
        for i in self.bidders:
            yield i, table[starts[i] : ends[i]]


@kernel
def _distribute(owners: Ints, rows: Floats, table: Floats, ends: Ints) -> None:
    for k in range(len(owners)):
        place = ends[owners[k]]
        ends[owners[k]] = place + 1
        for column in range(rows.shape[1]):
            table[place, column] = rows[k, column]

"""Turn a replay, which comes auction by auction, into one table for each bidder."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.engine.log import Bids
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

MAX_CELLS = 2**27  # numbers held at once, unless a single bidder needs more
_ROWS_AT_ONCE = 2**12  # that are moved, so that no large copy is made

# From some auctions and a mask of the bidders wanted, it fills in whose each row is and the rows,
# at most one for each of their bids, and returns their number.
Extract = Callable[[Bids, Any, Ints, Floats], int]


def by_bidder(
    run: "Run", bidders: Sequence[int], extract: Extract, width: int
) -> Iterator[tuple[int, Floats]]:
    """Each bidder's index and rows, in the order of time.

    When the rows of all would not fit in memory, the run is replayed for some bidders at a time.
    """
    waiting = sorted(set(bidders))
    bids = round(run.hindsight.traffic.auctions[:, waiting].sum())
    size = max(min(MAX_CELLS // (width + 2), bids), run.rounds)  # one bidder always fits
    owners, rows = np.empty(size, np.int64), np.empty((size, width))
    while waiting:
        batch = _Batch(run, waiting, extract, owners, rows)
        run.replay(batch.watch, quotes=True)
        yield from batch.tables()
        waiting = waiting[len(batch.bidders) :]


class _Batch:
    def __init__(
        self, run: "Run", bidders: list[int], extract: Extract, owners: Ints, rows: Floats
    ) -> None:
        self.bidders, self.extract, self.rounds = bidders, extract, run.rounds
        self.wanted = np.isin(np.arange(len(run.names)), bidders)
        self.owners, self.rows, self.count = owners, rows, 0

    def watch(self, bids: Bids) -> None:
        while not self._has_room(bids):
            self._postpone(bids.rounds[0] / self.rounds)
        free = slice(self.count, None)
        self.count += self.extract(bids, self.wanted, self.owners[free], self.rows[free])

    def _has_room(self, bids: Bids) -> bool:
        free = len(self.rows) - self.count
        return free >= len(bids.bidders) or free >= self.wanted[bids.bidders[bids.values > 0]].sum()

    def _postpone(self, progress: float) -> None:
        """Leave to a later replay the bidders who will not fit, at the present rate of rows."""
        self.bidders = self.bidders[: max(int(len(self.bidders) * 0.95 * (progress or 0.5)), 1)]
        self.wanted[self.bidders[-1] + 1 :] = False
        kept = np.flatnonzero(self.wanted[self.owners[: self.count]])
        for start in range(0, len(kept), _ROWS_AT_ONCE):
            part = kept[start : start + _ROWS_AT_ONCE]
            self.rows[start : start + len(part)] = self.rows[part]
        self.owners[: len(kept)], self.count = self.owners[kept], len(kept)

    def tables(self) -> Iterator[tuple[int, Floats]]:
        owners, order = self.owners[: self.count], np.empty(self.count, np.int64)
        counts = np.bincount(owners, minlength=len(self.wanted))
        starts = np.cumsum(counts) - counts
        _sort_by_owner(owners, starts.copy(), order)
        for i in self.bidders:
            yield i, self.rows.take(order[starts[i] : starts[i] + counts[i]], axis=0)


@kernel
def _sort_by_owner(owners: Ints, places: Ints, order: Ints) -> None:
    for row, owner in enumerate(owners):
        order[places[owner]] = row
        places[owner] += 1

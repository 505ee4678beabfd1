"""Turn a replay, which comes auction by auction, into one table for each bidder.

Most of a bidder's terms stay the same from auction to auction. So her table is held as a list of
changes to one row, which starts at zero. The list is written on pages of her own. Pages come in
large slabs, since the system is much slower to provide the same memory in small pieces.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bidsim.compiler.vectors import prefetch, unlikely
from bidsim.market.engine.log import Bids
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

AUCTION = 0  # the column whose change completes a row
MAX_PAGES = 450_000  # 1 GB is held at once, unless a single bidder needs more
SLAB_PAGES = 2**14  # at the least
_PAGE = 256  # changes


class Changes(NamedTuple):
    """Each puts a number in a column."""

    columns: Any
    numbers: Floats


class Slab(NamedTuple):
    changes: Changes
    owners: Ints  # by page
    used: Ints  # one number: the pages that have an owner
    ends: Ints  # by bidder: the place after her last change
    latest: Floats  # by bidder: her last row
    wanted: Any  # by bidder


def by_bidder(
    run: "Run",
    bidders: Sequence[int],
    extract: Callable[[Slab, Bids], None],
    width: int,
    max_multiples: Floats,
) -> Iterator[tuple[int, Changes]]:
    """Each bidder's index, and the rows that `extract` has `put`: at most one for a quoted bid.

    When the rows of all would not fit in memory, the run is replayed for some bidders at a time.
    """
    waiting = np.isin(np.arange(len(run.names)), bidders)
    while waiting.any():
        store = _Store(extract, waiting.copy(), width)
        run.replay(store.add, quotes=True, max_multiples=np.where(waiting, max_multiples, 0.0))
        yield from store.tables()
        waiting &= ~store.wanted


def put(slab: Slab, i: np.uint64, column: int, number: float) -> None:
    """Set a column of bidder i's next row. `AUCTION` comes last."""
    (columns, numbers), owners, used, ends, latest, _ = slab
    if number != latest[i, np.uint64(column)] or column == AUCTION:
        end = ends[i]
        if unlikely(end % _PAGE == 0):
            end, owners[used[0]] = used[0] * _PAGE, i
            used[0] += 1
        columns[np.uint64(end)], numbers[np.uint64(end)] = column, number
        latest[i, np.uint64(column)], ends[i] = number, end + 1
        if column == AUCTION:
            prefetch(numbers, end + 8)  # for her next row


def next_row(changes: Changes, first: int, row: Floats) -> int:
    """Apply the changes from `first` on until `row` is complete. Returns the one after them."""
    while True:
        column = changes.columns[np.uint64(first)]
        row[column] = changes.numbers[np.uint64(first)]
        first += 1
        if column == AUCTION:
            return first


class _Store:
    """The rows of the `wanted` bidders. If room runs out, the last of them cease to be wanted."""

    def __init__(self, extract: Callable[[Slab, Bids], None], wanted: Any, width: int) -> None:
        self.wanted, self._extract, self._width = wanted, extract, width
        self._latest = np.zeros((len(wanted), width))
        self._slabs: list[Slab] = []

    def add(self, bids: Bids) -> None:
        slabs, rows = self._slabs, len(bids.quoted)
        if sum(slab.used[0] for slab in slabs) > MAX_PAGES and self.wanted.sum() > 1:
            self._drop_bidders()
        most = rows * self._width // _PAGE + min(rows, len(self.wanted))
        if not slabs or slabs[-1].used[0] + most > len(slabs[-1].owners):
            # Each bidder leaves a page of it partly empty, so it has several for each.
            slabs.append(self._new_slab(most + min(SLAB_PAGES + 4 * self.wanted.sum(), MAX_PAGES)))
        self._extract(slabs[-1], bids)

    def tables(self) -> Iterator[tuple[int, Changes]]:
        bidders = np.flatnonzero(self.wanted).tolist()
        for i, *parts in zip(
            bidders, *(_split(slab, bidders) for slab in self._slabs), strict=True
        ):
            yield i, Changes(*map(np.concatenate, zip(*parts, strict=True)))
        self._slabs.clear()  # the replay refers to this store until it is collected

    def _new_slab(self, pages: int) -> Slab:
        columns = np.empty(pages * _PAGE, np.min_scalar_type(self._width))
        changes, owners = Changes(columns, np.empty(pages * _PAGE)), np.empty(pages, np.int64)
        used, ends = np.zeros(1, np.int64), np.zeros(len(self.wanted), np.int64)
        return Slab(changes, owners, used, ends, self._latest, self.wanted)

    def _drop_bidders(self) -> None:
        """Free a quarter of the pages or more, but keep the first bidder's."""
        owners = np.sort(np.concatenate([slab.owners[: slab.used[0]] for slab in self._slabs]))
        self.wanted[max(owners[len(owners) * 3 // 4], self.wanted.argmax() + 1) :] = False
        for k, slab in enumerate(self._slabs):
            kept = np.flatnonzero(self.wanted[slab.owners[: slab.used[0]]])
            slab.used[0] = len(kept)
            self._slabs[k] = slab._replace(changes=_read(slab, kept), owners=slab.owners[kept])


def _read(slab: Slab, pages: Ints, unwritten: int = 0) -> Changes:
    """The changes on these pages, the last of which has so many places left."""
    count = len(pages) * _PAGE - unwritten
    return Changes(*(x.reshape(-1, _PAGE).take(pages, 0).ravel()[:count] for x in slab.changes))


def _split(slab: Slab, bidders: list[int]) -> Iterator[Changes]:
    owners = slab.owners[: slab.used[0]]
    pages, counts = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(slab.ends))
    starts, unwritten = [0, *counts.cumsum().tolist()], (-slab.ends % _PAGE).tolist()
    for i in bidders:
        yield _read(slab, pages[starts[i] : starts[i + 1]], unwritten[i])

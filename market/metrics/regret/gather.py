"""Turn a replay, which comes auction by auction, into one table for each bidder.

Most of a bidder's terms stay the same from auction to auction. So her table is held as a list of
changes to one row, which starts at zero. The list is written on pages of her own. Pages come in
large slabs, since the system is much slower to provide the same memory in small pieces.
"""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bidsim.compiler.functions import borrowing_kernel
from bidsim.compiler.vectors import prefetch, unlikely
from bidsim.market.engine.log import Bids
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

AUCTION = 0  # the column whose change completes a row
MAX_PAGES = 450_000  # 1 GB is held in memory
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
    """Each bidder's index, and the rows that `extract` has `put`: at most one for a quoted bid."""
    wanted = np.isin(np.arange(len(run.names)), bidders)
    if wanted.any():
        with contextlib.closing(_Store(extract, wanted, width)) as store:
            run.replay(store.add, quotes=True, max_multiples=np.where(wanted, max_multiples, 0.0))
            yield from store.tables()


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


def prefetch_row(slab: Slab, i: np.uint64) -> None:
    """Ask for what bidder i's next row will touch to be cached."""
    width, end = slab.latest.shape[1], slab.ends[i]
    for column in range(0, width + 7, 8):
        prefetch(slab.latest, np.int64(i) * width + column)
    prefetch(slab.changes.columns, end)
    prefetch(slab.changes.numbers, end)
    prefetch(slab.changes.numbers, end + 8)


def next_row(changes: Changes, first: int, row: Floats) -> int:
    """Apply the changes from `first` on until `row` is complete. Returns the one after them."""
    while True:
        column = changes.columns[np.uint64(first)]
        row[column] = changes.numbers[np.uint64(first)]
        first += 1
        if column == AUCTION:
            return first


class _Store:
    """The rows of the `wanted` bidders. Slabs beyond `MAX_PAGES` go to a temporary file."""

    def __init__(self, extract: Callable[[Slab, Bids], None], wanted: Any, width: int) -> None:
        self.wanted, self._extract, self._width = wanted, extract, width
        self._latest = np.zeros((len(wanted), width))
        self._slabs: list[Slab] = []
        self._file: Any = None
        self._saved: list[tuple[Ints, Ints]] = []  # by slab: where each table lies, and its length

    def add(self, bids: Bids) -> None:
        slabs, rows = self._slabs, len(bids.quoted)
        most = rows * self._width // _PAGE + min(rows, len(self.wanted))
        if not slabs or slabs[-1].used[0] + most > len(slabs[-1].owners):
            if self._saved or sum(slab.used[0] for slab in slabs) > MAX_PAGES:
                self._save(slabs.pop())
            # Each bidder leaves a page of it partly empty, so it has several for each.
            slabs.append(self._new_slab(most + min(SLAB_PAGES + 4 * self.wanted.sum(), MAX_PAGES)))
        self._extract(slabs[-1], bids)

    def tables(self) -> Iterator[tuple[int, Changes]]:
        if self._saved:  # so that all the slabs in memory come before those in the file
            self._save(self._slabs.pop())
        indices = list(map(_index, self._slabs))
        totals = np.sum([part[-1] for part in (*indices, *self._saved)], axis=0).tolist()
        for i in np.flatnonzero(self.wanted).tolist():
            changes, filled = self._new_changes(totals[i]), 0
            for slab, index in zip(self._slabs, indices, strict=True):
                filled = _copy(*slab.changes, *index, i, *changes, filled)
            for places, counts in self._saved:
                for place, own in zip(places[:, i].tolist(), changes, strict=True):
                    self._file.seek(place)
                    self._file.readinto(own[filled : filled + counts[i]])
                filled += counts[i]
            yield i, changes

    def close(self) -> None:
        self._slabs.clear()  # the replay refers to this store until it is collected
        if self._file:
            self._file.close()

    def _save(self, slab: Slab) -> None:
        """Write it to the file, with each bidder's pages together."""
        (order, starts, counts), places = _index(slab), []
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (see `close`)
            for part in slab.changes:
                places.append(self._file.tell() + starts * _PAGE * part.itemsize)
                part.reshape(-1, _PAGE)[order].tofile(self._file)
        except OSError as error:
            raise InputError(
                f"this audit keeps its bids beyond 1 GB in {tempfile.gettempdir()}, which failed: "
                f"{error}. Make room there, or set TMPDIR to a folder that has more"
            ) from None
        self._saved.append((np.array(places), counts))

    def _new_changes(self, count: int) -> Changes:
        return Changes(np.empty(count, np.min_scalar_type(self._width)), np.empty(count))

    def _new_slab(self, pages: int) -> Slab:
        changes, owners = self._new_changes(pages * _PAGE), np.empty(pages, np.int64)
        used, ends = np.zeros(1, np.int64), np.zeros(len(self.wanted), np.int64)
        return Slab(changes, owners, used, ends, self._latest, self.wanted)


def _index(slab: Slab) -> tuple[Ints, Ints, Ints]:
    """Its pages in the order of their owners, where each bidder's begin, and her changes in it."""
    owners = slab.owners[: slab.used[0]]
    pages = np.bincount(owners, minlength=len(slab.ends))
    counts = pages * _PAGE - (-slab.ends % _PAGE)
    return np.argsort(owners, kind="stable"), pages.cumsum() - pages, counts


@borrowing_kernel
def _copy(
    columns: Any,
    numbers: Floats,
    pages: Ints,
    starts: Ints,
    counts: Ints,
    i: int,
    own_columns: Any,
    own_numbers: Floats,
    filled: int,
) -> int:
    """Add bidder i's changes in a slab to the `filled` ones of her own. Returns the new number."""
    for page, done in enumerate(range(0, counts[i], _PAGE), starts[i]):
        source, target = np.uint64(pages[page] * _PAGE), np.uint64(filled + done)
        following = pages[min(page + 1, len(pages) - 1)] * _PAGE
        for k in range(0, _PAGE, 8):
            prefetch(numbers, following + k)
        for k in range(np.uint64(min(_PAGE, counts[i] - done))):
            own_columns[target + k] = columns[source + k]
            own_numbers[target + k] = numbers[source + k]
    return filled + int(counts[i])

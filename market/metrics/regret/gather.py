"""Turn a replay, which comes auction by auction, into one table for each bidder.

Her rows wait in a chain of pages. Each is held as a mask of the columns in which it differs from
her row before, and those numbers, since most of her terms stay the same from auction to auction.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bidsim.compiler.vectors import prefetch
from bidsim.market.engine.log import Bids
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

MAX_CELLS = 2**27  # numbers held at once, unless a single bidder needs more
_ROWS_IN_A_PAGE = 12  # at the least
_MASKED = 52  # columns to a mask, which is held as a float

# A bidder's first and last page, the next free cell in that, and her number of rows.
_FIRST, _LAST, _CELL, COUNT = range(4)


class Store(NamedTuple):
    pages: Floats
    links: Ints  # the page after each, or -1; the last entry is the first free page
    chains: Ints  # by bidder
    latest: Floats  # by bidder: her last row
    wanted: Any  # by bidder; one who finds no room is left to a later replay


def by_bidder(
    run: "Run",
    bidders: Sequence[int],
    extract: Callable[[Store, Bids], None],
    width: int,
    max_multiples: Floats,
) -> Iterator[tuple[int, Store]]:
    """Each bidder's index, and the store in which `extract` has put her rows, at most one a bid.

    When the rows of all would not fit in memory, the run is replayed for some bidders at a time.
    """
    waiting, everyone = np.isin(np.arange(len(run.names)), bidders), len(run.names)
    size = _ROWS_IN_A_PAGE * _longest(width)
    bids = round(run.hindsight.traffic.auctions[:, waiting].sum())
    count = min(MAX_CELLS // size, bids // _ROWS_IN_A_PAGE + len(bidders))
    pages = np.empty((max(count, run.rounds // _ROWS_IN_A_PAGE + 1), size))  # one always fits
    while waiting.any():
        links = np.append(np.arange(1, len(pages)), [-1, 0])
        chains, latest = np.zeros((everyone, 4), np.int64), np.zeros((everyone, width))
        store = Store(pages, links, chains, latest, waiting.copy())
        run.replay(partial(extract, store), quotes=True, max_multiples=max_multiples)
        for i in np.flatnonzero(store.wanted).tolist():
            yield i, store
        waiting &= ~store.wanted


def _longest(width: int) -> int:
    return width + (width + _MASKED - 1) // _MASKED


def append_row(store: Store, i: int, row: Floats) -> None:
    pages, links, chains, latest, wanted = store
    if chains[i, COUNT] == 0 or chains[i, _CELL] + _longest(len(row)) > pages.shape[1]:
        free = links[-1]
        if free < 0:  # she gives up her pages to the others
            wanted[i], links[-1] = False, chains[i, _FIRST] if chains[i, COUNT] else -1
            return
        if chains[i, COUNT]:
            links[chains[i, _LAST]] = free
        else:
            chains[i, _FIRST] = free
        links[-1], links[free] = links[free], -1
        chains[i, _LAST], chains[i, _CELL] = free, 0
    page, cell, own = np.uint64(chains[i, _LAST]), np.uint64(chains[i, _CELL]), np.uint64(i)
    for first in range(0, len(row), _MASKED):
        start, cell, mask, bit = cell, cell + np.uint64(1), 0, 1
        for column in range(np.uint64(first), np.uint64(min(first + _MASKED, len(row)))):
            if row[column] != latest[own, column]:
                pages[page, cell] = latest[own, column] = row[column]
                cell, mask = cell + np.uint64(1), mask + bit
            bit *= 2
        pages[page, start] = mask
    chains[i, _CELL] = cell
    chains[i, COUNT] += 1
    prefetch(pages, np.int64(page) * pages.shape[1] + np.int64(cell) + 8)  # for her next row


def read_rows(store: Store, i: int, rows: Floats) -> None:
    """Fill `rows` with hers, in the order of time, after a first one of zeros."""
    pages, width = store.pages, rows.shape[1]
    page, cell = np.uint64(store.chains[i, _FIRST]), np.uint64(0)
    for before in range(np.uint64(len(rows) - 1)):
        if np.int64(cell) + _longest(width) > pages.shape[1]:
            page, cell = np.uint64(store.links[page]), np.uint64(0)
        prefetch(pages, store.links[page] * pages.shape[1] + np.int64(cell))
        for first in range(0, width, _MASKED):
            mask, cell = np.int64(pages[page, cell]), cell + np.uint64(1)
            for column in range(np.uint64(first), np.uint64(min(first + _MASKED, width))):
                number = rows[before, column]
                if mask & 1:
                    number, cell = pages[page, cell], cell + np.uint64(1)
                rows[before + np.uint64(1), column], mask = number, mask >> 1

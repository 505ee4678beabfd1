"""A run's totals by bidder, segment, hour or period, added up from a replay."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.engine.log import Bids
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

KEYS = ("period", "hour", "segment", "bidder")  # a cell's number counts through them in this order

_OF_WINS = {"clicks": "clicks", "conversions": "conversions", "spend": "payment", "value": "value"}
_ROWS_AT_ONCE = 2**18


def breakdown(run: "Run", by: str | Sequence[str]) -> dict[str, Any]:
    """The columns of `run.table(by)`. Bidders and segments are given by their indices."""
    keys = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    for key in keys:
        if key not in KEYS:
            raise InputError(unknown("key", key, KEYS))
    if "hour" in keys and run.timeline.times is None:
        raise InputError("a table by hour needs auctions with times: give the market arrivals")
    periods, segments = len(run.campaigns.period_times), len(run.own_market.segment_names)
    whole = periods, int(run.timeline.end) + 1, segments, len(run.names)
    shape = [size if key in keys else 1 for key, size in zip(KEYS, whole, strict=True)]
    summed = _OF_WINS | ({"realised_value": "realised_value"} if run.own_market.has_rates else {})
    held, won = Sums(1, shape[2] * shape[3]), Sums(1 + len(summed), shape[2] * shape[3])

    def add(bids: Bids) -> None:
        places = bids.period, bids.times.astype(np.int64), bids.segments, 0
        cells = np.ravel_multi_index(places, shape, "clip")  # which drops the keys not asked for
        by_entry = np.repeat(cells, np.diff(bids.starts))
        if "bidder" in keys:
            by_entry += bids.bidders
        counted = by_entry[bids.values > 0] if "bidder" in keys else cells
        found, counts = np.unique(counted, return_counts=True)
        held.add(found, counts[None])
        amounts = [np.ones(len(bids.winners)), *(bids.wins[name] for name in summed.values())]
        won.add(by_entry[bids.winners], np.array(amounts))

    run.replay(add)
    (cells, (auctions,)), (winning, sums) = held.result(), won.result()
    labels = dict(zip(KEYS, np.unravel_index(cells, shape), strict=True))
    order = np.lexsort([labels[key] for key in reversed(keys)]) if keys else slice(None)
    columns = {key: labels[key][order] for key in keys}
    columns["auctions"] = auctions[order].astype(np.int64)
    rows = cells.searchsorted(winning)
    for name, amounts in zip(["wins", *summed], sums, strict=True):
        column = np.zeros(len(cells), np.int64 if name == "wins" else float)
        column[rows] = amounts
        columns[name] = column[order]
    return columns


class Sums:
    """Amounts by cell. Cells come in order of time, with `cells_at_a_time` for each."""

    def __init__(self, width: int, cells_at_a_time: int) -> None:
        self._cells_at_a_time, self._open_rows, self._limit = cells_at_a_time, 0, _ROWS_AT_ONCE
        self._done: list[tuple[Ints, Floats]] = []
        self._open = [(np.empty(0, np.int64), np.empty((width, 0)))]

    def add(self, cells: Ints, amounts: Any) -> None:
        self._open.append((cells, amounts))
        self._open_rows += len(cells)
        if self._open_rows > self._limit:
            cells, sums = self._merged()
            past = cells.searchsorted(cells[-1] - cells[-1] % self._cells_at_a_time)
            self._done.append((cells[:past].copy(), sums[:, :past].copy()))
            self._open, self._open_rows = [(cells[past:], sums[:, past:])], len(cells) - int(past)
            self._limit = _ROWS_AT_ONCE + 2 * self._open_rows

    def _merged(self) -> tuple[Ints, Floats]:
        cells, amounts = map(np.hstack, zip(*self._open, strict=True))
        if cells.max(initial=0) < 4 * len(cells):  # a table of all cells is cheaper than a sort
            present = np.flatnonzero(np.bincount(cells))
            return present, np.array([np.bincount(cells, each)[present] for each in amounts])
        cells, rows = np.unique(cells, return_inverse=True)
        return cells, np.array([np.bincount(rows, each, len(cells)) for each in amounts])

    def result(self) -> tuple[Ints, Floats]:
        """The cells in order, and a row of sums for each amount."""
        cells, sums = map(np.hstack, zip(*self._done, self._merged(), strict=True))
        self._done.clear()
        return cells, sums

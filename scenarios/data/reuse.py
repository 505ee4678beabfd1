"""Signs that one id in a log stands for several auctions, whose bids would then be merged.

An ad auction's bids come together, so a reused id has several bursts of them. An auction that
lasts days, as on eBay, has mostly lone bids. Arrays here have an entry for each row of the log.
"""

from typing import Any

import numpy as np

from bidsim.protocol.errors import InputError
from bidsim.scenarios.data.table import FileTable

_MINUTE = 1 / 60  # in hours; a longer pause ends a burst


def check_times(table: FileTable, rounds: Any, bidders: Any, per_hour: float) -> None:
    """Refuse ids that draw a burst of bids at different times."""
    pause = _MINUTE * per_hour
    if not table.rows(f"SELECT 1 FROM auctions WHERE last - time > {pause} LIMIT 1"):
        return
    rows = table.arrays("SELECT place, time FROM data")
    order = np.lexsort((bidders, rows["time"], rounds))
    breaks = (np.diff(rounds[order]) != 0) | (np.diff(rows["time"][order]) > pause)
    returns = _returns(rounds[order], bidders[order], breaks)
    if len(returns):
        raise table.error(
            rows["place"][order[returns[0]]],
            "auction",
            "this id drew bids from several bidders at an earlier time too, so ids seem to be "
            'reused; set auction_gap = "1 min" to start a new auction after such a pause, or '
            'auction_gap = "30 days" if auctions last long',
        )


def check_rows(table: FileTable, rounds: Any, bidders: Any) -> None:
    """Refuse a log without times whose ids count upwards, and then start again."""
    steps = np.diff(rounds)
    falls = np.count_nonzero(steps < 0)
    if falls and np.count_nonzero(steps > 0) >= 2 * falls:
        returns = _returns(rounds, bidders, steps != 0)
        if len(np.unique(rounds[returns])) > 1 and _has_repeats(table):
            raise table.error(
                table.arrays("SELECT place FROM data")["place"][returns.min()],
                "auction",
                "the ids start again, so they seem to be reused; make them unique, or map `time` "
                'and set auction_gap = "1 min". If each id is one auction, sort the rows by it',
            )


def _returns(rounds: Any, bidders: Any, breaks: Any) -> Any:
    """Where an id has a second burst of several bidders, unless such bursts are exceptions."""
    starts = np.flatnonzero(np.append(True, breaks))
    shared = np.minimum.reduceat(bidders, starts) < np.maximum.reduceat(bidders, starts)
    ids = rounds[starts]
    recurring = shared[np.bincount(ids)[ids] > 1]
    if 4 * recurring.sum() < len(recurring):
        return starts[:0]
    return np.delete(starts[shared], np.unique(ids[shared], return_index=True)[1])


def _has_repeats(table: FileTable) -> bool:
    """Whether some bidder has several bids under one id."""
    return bool(
        table.rows("SELECT 1 FROM data GROUP BY auction, bidder HAVING count() > 1 LIMIT 1")
    )


def check_digits(table: FileTable) -> None:
    """Refuse long numbers of which a spreadsheet kept only the first 15 digits."""
    cut = r"regexp_full_match(auction, '[1-9]\d{14}0+')"
    if not table.rows(f"SELECT 1 FROM auctions WHERE NOT {cut} LIMIT 1") and _has_repeats(table):
        raise InputError(
            f"{table.path}: every auction's id has only zeros after its 15th digit, as if rounded "
            "by a spreadsheet, which merges auctions; export the log again with the ids as text"
        )

"""The slots that a bidder could have won by bidding some multiple λ of her value.

A table of them has a row for each, in the order of time and then from the lowest slot up. A row
holds what its slot adds to the one below it, so a multiplier's totals are sums over the rows that
it reaches. All amounts are money: values are divided by her ROI target.
"""

import math
from typing import NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.metrics.regret.gather import AUCTION, Changes, next_row
from bidsim.market.metrics.regret.history import (
    EXPOSURE,
    FIRST_TERM,
    TERMS,
    VALUE,
    History,
    may_overbid,
    slot_terms,
    true_value,
)
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.mechanism import quoted_price
from bidsim.protocol.plugin import Floats, Ints

# From the multiplier RATIO up she gains GAIN more, and pays BASE + SLOPE × λ more. She can make the
# bid only if she has REQUIRED × λ of her budget left, or else AMPLE, which covers her `max_bid`.
ROUND, RATIO, GAIN, BASE, SLOPE, REQUIRED, AMPLE = range(7)

LEAST = 2.0**-60  # a bid of zero abstains, so this multiplier stands for the smallest bid


class Slots(NamedTuple):
    table: Floats
    starts: Ints  # the first row of each budget period, and the end of the last


class Memory:
    """Room for one table after another. The system is slow to provide new memory for each."""

    def __init__(self) -> None:
        self._table = np.empty((0, 7))

    def table(self, rows: int) -> Floats:
        """It overwrites the one before."""
        if rows > len(self._table):
            self._table = np.empty((max(rows, len(self._table) * 3 // 2), 7))
        return self._table[:rows]


def reached_by(multiplier: float, ratio: float) -> float:
    """1 or 0, as a weight in sums. A comparison would compile to a branch that is hard to guess."""
    return 0.5 + math.copysign(0.5, multiplier - ratio)


def winnable_slots(history: History, memory: Memory) -> Slots:
    """Those that λ ≤ 1 wins or, if she may overbid, any λ."""
    max_bid, overbid = history.bidder.max_bid or np.inf, may_overbid(history.bidder)
    most = (history.width - FIRST_TERM) // len(TERMS) + (max_bid < np.inf)  # in one auction
    table = memory.table(history.count * most)
    terms = history.roi_target, max_bid, overbid
    table = table[: _tabulate(history.changes, history.width, *terms, table)]
    return Slots(table, table[:, ROUND].searchsorted(history.bounds))


def _rounded(ratio: float) -> float:
    """To 44 bits, so that no multiplier parts ratios that an auction ties, as 1/3 and 0.1/0.3.

    It rounds down, since a multiplier that is a hair too high can leave too little for a later tie.
    """
    bits = np.float64(ratio * (1 + 2.0**-49)).view(np.int64)
    return float(np.int64(bits & -(2**9)).view(np.float64))


@kernel
def _tabulate(
    changes: Changes, width: int, target: float, max_bid: float, overbid: bool, table: Floats
) -> int:
    """Fill `table`. Returns how many rows that takes."""
    row, found = np.zeros(width), np.empty((width, 7))  # one auction's slots, from the best down
    change, filled = 0, np.uint64(0)
    while change < len(changes.numbers):
        change = next_row(changes, change, row)
        value, worth, ceiling = row[VALUE] / target, true_value(row) / target, np.inf
        count = np.uint64(0)
        for at in range(FIRST_TERM, width, len(TERMS)):
            threshold, clicks, base, share = slot_terms(row, at)
            # Above `max_bid` the price of her best slot stops rising, which takes a row of its own.
            bends = (max_bid < np.inf) and (ceiling == np.inf) & (share > 0)
            for step in range(0 if bends else 1, 2):
                bid = threshold if step else max_bid
                within = bid <= value * (1 + TOLERANCE)
                if not (within or overbid):
                    continue
                ratio = _rounded(max(bid / value, LEAST))
                ratio = min(ratio, 1.0) if within else ratio
                if ratio < ceiling:
                    found[count, RATIO], found[count, GAIN] = ratio, clicks * worth
                    found[count, BASE] = clicks * (base if step else quoted_price(base, share, bid))
                    found[count, SLOPE] = clicks * share * value if step else 0.0
                    count, ceiling = count + np.uint64(1), ratio
        gain = base = slope = 0.0
        while count:
            count -= np.uint64(1)
            table[filled, ROUND], table[filled, RATIO] = row[AUCTION], found[count, RATIO]
            table[filled, GAIN], gain = found[count, GAIN] - gain, found[count, GAIN]
            table[filled, BASE], base = found[count, BASE] - base, found[count, BASE]
            table[filled, SLOPE], slope = found[count, SLOPE] - slope, found[count, SLOPE]
            table[filled, REQUIRED] = row[EXPOSURE] * value
            table[filled, AMPLE] = row[EXPOSURE] * max_bid
            filled += np.uint64(1)
    return int(filled)

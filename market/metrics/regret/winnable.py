"""The slots that a bidder could have won by bidding some multiple λ of her value.

A table of them has a row for each, in the order of time and then from the lowest slot up. A row
holds what its slot adds to the one below it, so a multiplier's totals are sums over the rows that
it reaches. All amounts are money: values are divided by her ROI target.
"""

import math
from typing import NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.metrics.regret.history import (
    AUCTION,
    EXPOSURE,
    FIRST_TERM,
    TERMS,
    TRUE_VALUE,
    VALUE,
    History,
    may_overbid,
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


def reached_by(multiplier: float, ratio: float) -> float:
    """1 or 0, as a weight in sums. A comparison would compile to a branch that is hard to guess."""
    return 0.5 + math.copysign(0.5, multiplier - ratio)


def winnable_slots(history: History) -> Slots:
    """Those that λ ≤ 1 wins or, if she may overbid, any λ."""
    rows, max_bid = history.rows, history.bidder.max_bid or np.inf
    table = np.empty((history.thresholds.size + (len(rows) if max_bid < np.inf else 0), 7))
    table = table[
        _tabulate(rows, history.roi_target, max_bid, may_overbid(history.bidder), table) :
    ]
    return Slots(table, table[:, ROUND].searchsorted(history.bounds))


def _rounded(ratio: float) -> float:
    """To 44 bits, so that no multiplier parts ratios that an auction ties, as 1/3 and 0.1/0.3."""
    scaled = ratio * (2**9 + 1)
    return scaled - (scaled - ratio) if scaled < math.inf else ratio


@kernel
def _tabulate(rows: Floats, target: float, max_bid: float, overbid: bool, table: Floats) -> int:
    """Fill `table` from its end. Returns the first row that is filled."""
    first = len(table)
    for t in range(len(rows) - 1, -1, -1):
        value, worth, ceiling = rows[t, VALUE] / target, rows[t, TRUE_VALUE] / target, np.inf
        for at in range(FIRST_TERM, rows.shape[1], len(TERMS)):
            threshold, clicks = rows[t, at], rows[t, at + 1]
            base, share = rows[t, at + 2], rows[t, at + 3]
            # Above `max_bid` the price of her best slot stops rising, which takes a row of its own.
            bends = (ceiling == np.inf) & (share > 0) & (max_bid < np.inf)
            for step in range(0 if bends else 1, 2):
                bid = threshold if step else max_bid
                ratio, within = _rounded(max(bid / value, LEAST)), bid <= value * (1 + TOLERANCE)
                ratio = min(ratio, 1.0) if within else ratio
                if (within | overbid) & (ratio < ceiling):
                    first -= 1
                    table[first, ROUND], table[first, RATIO] = rows[t, AUCTION], ratio
                    table[first, GAIN] = clicks * worth
                    table[first, BASE] = clicks * (base if step else quoted_price(base, share, bid))
                    table[first, SLOPE] = clicks * share * value if step else 0.0
                    table[first, REQUIRED] = rows[t, EXPOSURE] * value
                    table[first, AMPLE] = rows[t, EXPOSURE] * max_bid
                    if ceiling < np.inf:
                        for column in (GAIN, BASE, SLOPE):
                            table[first + 1, column] -= table[first, column]
                    ceiling = ratio
    return first

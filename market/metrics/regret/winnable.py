"""The slots that a bidder could have won by bidding some multiple λ of her value.

A table of them has a row for each, in the order of time and then from the best slot down. All
amounts in it are money: values are divided by her ROI target.
"""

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
)
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.mechanism import quoted_price
from bidsim.protocol.plugin import Floats, Ints

# From the multiplier RATIO up she takes the slot, gains GAIN, and pays BASE + SLOPE × λ. She can
# make the bid only if she has REQUIRED × λ of her budget left.
ROUND, RATIO, GAIN, BASE, SLOPE, REQUIRED = range(6)

LEAST = 2.0**-60  # a bid of zero abstains, so this multiplier stands for the smallest bid


def winnable_slots(history: History, overbid: bool = False) -> Floats:
    """Those that λ ≤ 1 wins or, with `overbid`, any λ."""
    rows, max_bid = history.rows, history.bidder.max_bid or np.inf
    table = np.empty((history.thresholds.size + (len(rows) if max_bid < np.inf else 0) + 1, 6))
    return table[: _tabulate(rows, history.roi_target, max_bid, overbid, table)]


@kernel
def _tabulate(rows: Floats, target: float, max_bid: float, overbid: bool, table: Floats) -> int:
    count = 0
    for t in range(len(rows)):
        value, worth, ceiling = rows[t, VALUE] / target, rows[t, TRUE_VALUE] / target, np.inf
        for at in range(FIRST_TERM, rows.shape[1], len(TERMS)):
            threshold, clicks = rows[t, at], rows[t, at + 1]
            base, share = rows[t, at + 2], rows[t, at + 3]
            # Above `max_bid` the price of her best slot stops rising, which takes a row of its own.
            bends = (ceiling == np.inf) & (share > 0) & (max_bid < np.inf)
            for step in range(0 if bends else 1, 2):
                bid = threshold if step else max_bid
                ratio, within = max(bid / value, LEAST), bid <= value * (1 + TOLERANCE)
                ratio = min(ratio, 1.0) if within else ratio
                table[count, ROUND], table[count, RATIO] = rows[t, AUCTION], ratio
                table[count, GAIN] = clicks * worth
                table[count, BASE] = clicks * (base if step else quoted_price(base, share, bid))
                table[count, SLOPE] = clicks * share * value if step else 0.0
                table[count, REQUIRED] = rows[t, EXPOSURE] * value
                if (within | overbid) & (ratio < ceiling):
                    count, ceiling = count + 1, ratio
    return count


class SpendCurve:
    """What each fixed multiplier gains and pays from some slots, if no budget stops it.

    Entry j holds from `ratios[j]` up to the next ratio, where λ pays `base[j] + slope[j] × λ`.
    """

    def __init__(self, table: Floats) -> None:
        sums = np.empty((4, len(table) + 1))
        count = _accumulate(table, np.argsort(table[:, RATIO]), sums)
        self.ratios, self.value, self.base, self.slope = sums[:, :count]
        self.spend = self.base + self.slope * self.ratios

    def spending(self, money: float) -> tuple[float, float, float]:
        """The multiplier that spends `money`, or else 1; the share of its ties won; and its value.

        Where spending jumps past `money`, she wins just that share of the slots that make it jump.
        """
        over = self.spend > money
        j = max(int(over.argmax()) - 1, 0) if over.any() else len(over) - 1
        last = j + 1 == len(over)
        end = 1.0 if last else float(self.ratios[j + 1])
        before = self.base[j] + self.slope[j] * end
        if before > money and self.slope[j] > 0:
            return max(float((money - self.base[j]) / self.slope[j]), LEAST), 1.0, self.value[j]
        if last:
            return 1.0, 1.0, self.value[j]
        share = float((money - before) / (self.spend[j + 1] - before))
        return end, share, self.value[j] + share * (self.value[j + 1] - self.value[j])


def added(table: Floats, row: int, column: int) -> float:
    """What a slot adds to the slot below it in the same auction."""
    below = row + 1 < len(table) and table[row + 1, ROUND] == table[row, ROUND]
    amount: float = table[row, column] - (table[row + 1, column] if below else 0.0)
    return amount


@kernel
def _accumulate(table: Floats, order: Ints, sums: Floats) -> int:
    j, ratio, value, base, slope = 0, LEAST, 0.0, 0.0, 0.0
    sums[0, 0], sums[1, 0], sums[2, 0], sums[3, 0] = ratio, value, base, slope
    for row in order:
        j += table[row, RATIO] > ratio
        ratio = table[row, RATIO]
        value += added(table, row, GAIN)
        base += added(table, row, BASE)
        slope += added(table, row, SLOPE)
        sums[0, j], sums[1, j], sums[2, j], sums[3, j] = ratio, value, base, slope
    return j + 1

"""The most utility over a range of multipliers at which no budget binds.

There the order of her slots does not matter, and utility is highest just where a slot comes within
reach. Rather than sort them all, it puts them in bins by ratio and looks into the promising bins.
"""

import numpy as np

from bidsim.market.metrics.regret.winnable import BASE, GAIN, RATIO, SLOPE, reached_by
from bidsim.protocol.plugin import Floats, Ints

_ROWS_IN_A_BIN, _CROWDED = 8, 64  # on average; and too many to try one by one

# Of a bin's rows: the highest ratio, GAIN − BASE, SLOPE, the most that some of them add to utility,
# and how many they are.
_TOP, _NET, _SLOPE, _PROFIT, _COUNT = range(5)


def best_afforded(table: Floats, rows: int, low: float, high: float) -> tuple[float, float, float]:
    """The best utility found from `low` to `high`, its multiplier, and a bound on that of any. The
    two are equal unless a promising bin is crowded."""
    count = rows // _ROWS_IN_A_BIN + 1
    bins, per_ratio = np.zeros((count + 1, 5)), count / (high - low)
    last, before = np.zeros(len(bins), np.int64), np.zeros(rows, np.int64)  # chain each bin's rows
    for row in range(rows):
        ratio, slope = table[row, RATIO], table[row, SLOPE]
        k, net = int((ratio - low) * per_ratio), table[row, GAIN] - table[row, BASE]
        bins[k, _TOP] = max(bins[k, _TOP], ratio)
        bins[k, _NET] += net
        bins[k, _SLOPE] += slope
        bins[k, _PROFIT] += max(net - min(slope * ratio, slope * high), 0.0)
        bins[k, _COUNT] += 1
        before[row], last[k] = last[k], row

    best, multiplier, net, slope = 0.0, low, 0.0, 0.0
    for k in range(len(bins)):
        net, slope = net + bins[k, _NET], slope + bins[k, _SLOPE]
        if bins[k, _COUNT] and net - slope * bins[k, _TOP] > best:
            best, multiplier = net - slope * bins[k, _TOP], bins[k, _TOP]

    bound, below, net, slope = 0.0, low, 0.0, 0.0
    for k in range(len(bins)):
        most, size = net - slope * below + bins[k, _PROFIT], int(bins[k, _COUNT])
        if size > _CROWDED:
            bound = max(bound, most)
        elif most > best:
            row = last[k]
            for _ in range(size):
                ratio, row = table[row, RATIO], before[row]
                utility = net - slope * ratio + _utility(table, before, last[k], size, ratio)
                if utility > best:
                    best, multiplier = utility, ratio
        below, net, slope = max(below, bins[k, _TOP]), net + bins[k, _NET], slope + bins[k, _SLOPE]
    return best, multiplier, max(bound, best)


def _utility(table: Floats, before: Ints, row: int, size: int, multiplier: float) -> float:
    """What a multiplier makes of the chain of rows that ends in `row`."""
    utility = 0.0
    for _ in range(size):
        profit = table[row, GAIN] - table[row, BASE] - table[row, SLOPE] * multiplier
        utility += reached_by(multiplier, table[row, RATIO]) * profit
        row = before[row]
    return utility

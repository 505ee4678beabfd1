"""What the multiplier buys that spends a given amount, if no budget stops it.

One pass puts her slots in bins by ratio. Any amount then needs only the rows of one bin.
"""

import math
from typing import NamedTuple

import numpy as np

from bidsim.compiler.vectors import choose
from bidsim.market.metrics.regret.winnable import BASE, GAIN, LEAST, RATIO, SLOPE, reached_by
from bidsim.protocol.plugin import Floats, Ints

_ROWS_IN_A_BIN, _MOST_BINS = 32, 1024
_GOLDEN = (math.sqrt(5) - 1) / 2  # such steps spread the pivots, whatever the order of the rows


class Bins(NamedTuple):
    table: Floats
    sums: Floats  # as a row of `table` for each bin, with its highest RATIO
    last: Ints  # by bin: its last row, or -1
    before: Ints  # by row: the one before it in its bin, or -1


class Purchase(NamedTuple):
    """Where spending jumps past the money, she wins just a share of the slots that make it jump."""

    multiplier: float  # at most 1
    share: float  # of the slots that it ties for
    value: float
    whole_value: float  # without those, unless she wins them all
    whole_spend: float


def binned(table: Floats) -> Bins:
    count = min(len(table) // _ROWS_IN_A_BIN, _MOST_BINS) + 1
    sums, last = np.zeros((count + 1, SLOPE + 1)), np.full(count + 1, -1)
    before = np.empty(len(table), np.int64)
    for row in range(len(table)):
        ratio = table[row, RATIO]
        k = np.uint64(np.int64(ratio * (count - 1) if ratio <= 1 else count))
        sums[k, RATIO] = choose(ratio > sums[k, RATIO], ratio, sums[k, RATIO])
        sums[k, GAIN] += table[row, GAIN]
        sums[k, BASE] += table[row, BASE]
        sums[k, SLOPE] += table[row, SLOPE]
        before[row], last[k] = last[k], row
    return Bins(table, sums[:count], last, before)


def purchase(bins: Bins, money: float) -> Purchase:
    """Find the bin in which the money runs out, and go on by weighted quickselect in its rows."""
    table, sums, last, before = bins
    value = base = slope = 0.0  # of the rows that are bought
    end, value_at_end, spend_at_end = 1.0, 0.0, math.nan  # the lowest ratio that spends too much
    row = -1
    for k in range(len(sums)):
        top = sums[k, RATIO]
        spend = base + sums[k, BASE] + (slope + sums[k, SLOPE]) * top
        if spend > money and top > LEAST:
            end, value_at_end, spend_at_end, row = top, value + sums[k, GAIN], spend, last[k]
            break
        value, base, slope = value + sums[k, GAIN], base + sums[k, BASE], slope + sums[k, SLOPE]

    rows, count, position = np.empty(len(table) if row >= 0 else 0, np.uint64), 0, 0.0  # undecided
    while row >= 0:
        rows[count] = row
        count, row = count + (table[row, RATIO] < end), before[row]
    while count:
        position = (position + _GOLDEN) % 1
        pivot = table[rows[int(position * count)], RATIO]
        more_value, more_base, more_slope = value, base, slope
        for k in range(count):
            reached = reached_by(pivot, table[rows[k], RATIO])
            more_value += table[rows[k], GAIN] * reached
            more_base += table[rows[k], BASE] * reached
            more_slope += table[rows[k], SLOPE] * reached
        too_dear = more_base + more_slope * pivot > money and pivot > LEAST
        if too_dear:
            end, value_at_end, spend_at_end = pivot, more_value, more_base + more_slope * pivot
        else:
            value, base, slope = more_value, more_base, more_slope
        kept = 0
        for k in range(count):
            rows[kept], ratio = rows[k], table[rows[k], RATIO]
            kept += ratio < pivot if too_dear else ratio > pivot
        count = kept

    spend = base + slope * end
    if spend > money and slope > 0:
        return Purchase(max((money - base) / slope, LEAST), 1.0, value, value, money)
    if math.isnan(spend_at_end):
        return Purchase(1.0, 1.0, value, value, spend)
    share = (money - spend) / (spend_at_end - spend)
    return Purchase(end, share, value + share * (value_at_end - value), value, spend)

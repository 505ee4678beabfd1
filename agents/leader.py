"""The multiplier that would have earned the most utility so far, in constant time an auction.

A table has a row for each of `MULTIPLIERS`. A slot is entered once, in the row of the least
multiplier that wins it, so a multiplier's utility is a sum over the rows up to its own.
"""

import numpy as np

from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.mechanism import Quote
from bidsim.protocol.plugin import Floats

# The odds λ / (1 − λ) run from 2^−12 to 2^10, so the multipliers are close together near 0, for
# weak rivals, and near 1, for strong ones. They are the floats with three bits after the point,
# which lets `_row` read a logarithm off the bits.
_SHIFT = 52 - 3
_LOWEST, _HIGHEST = (np.array([2.0**-12, 2.0**10]).view(np.int64) >> _SHIFT).tolist()
_ODDS = (np.arange(_LOWEST, _HIGHEST + 1) << _SHIFT).view(np.float64)
MULTIPLIERS = np.append(_ODDS / (1 + _ODDS), 1.0)

# A row's two cells, side by side to share a cache line.
# Over the rows up to its own, a multiplier λ earns _GAIN − _SLOPE × λ.
_GAIN, _SLOPE = range(2)


def empty_table() -> Floats:
    return np.zeros(2 * len(MULTIPLIERS))


def _row(bid: float, value: float) -> int:
    """The row of the least multiplier at which `value` reaches `bid`."""
    odds = bid / max(value * (1 + TOLERANCE) - bid, value * TOLERANCE)
    step = ((np.float64(odds).view(np.int64) - 1) >> _SHIFT) + 1
    return int(min(max(step, _LOWEST), _HIGHEST + 1) - _LOWEST)


def enter(table: Floats, quote: Quote, value: float, max_bid: float, reserve: float) -> None:
    """Credit a slot to the multipliers that would have won it, and no better one.

    The multiplier λ bids the reserve and λ × the margin of her value over it.
    """
    top, margin = value if value < max_bid else max_bid, value - reserve
    if quote.threshold <= top and quote.threshold < quote.ceiling and margin > 0:
        gain = quote.clicks * (value - quote.base - quote.share * reserve)
        slope = quote.clicks * quote.share * margin
        row = _row(quote.threshold - reserve, margin)
        table[2 * row + _GAIN] += gain
        table[2 * row + _SLOPE] += slope
        if quote.ceiling <= top:
            row = _row(quote.ceiling - reserve, margin)
            table[2 * row + _GAIN] -= gain
            table[2 * row + _SLOPE] -= slope
        elif max_bid < value:  # higher multipliers keep this slot, and all bid `max_bid`
            row = _row(max_bid - reserve, margin)
            table[2 * row + _GAIN] -= quote.clicks * quote.share * (max_bid - reserve)
            table[2 * row + _SLOPE] -= slope


def near_best(table: Floats, margin: float) -> float:
    """The middle of the multipliers whose utility is within a share `margin` of the highest.

    The very best owes its lead partly to luck, and the middle does better on the next auctions.
    If 1 is among the best, or if the middle lies between two peaks, it is the highest best one.
    """
    utilities = np.empty(len(MULTIPLIERS))
    best, most, gain, slope = 0, 0.0, 0.0, 0.0
    for row in range(len(MULTIPLIERS)):
        gain += table[2 * row + _GAIN]
        slope += table[2 * row + _SLOPE]
        utilities[row] = utility = gain - slope * MULTIPLIERS[row]
        if utility >= most:
            best, most = row, utility
    # What even the least multiplier earns is no matter of luck.
    enough, weights, moment = most - margin * (most - utilities[0]), 0.0, 0.0
    for row in range(len(MULTIPLIERS)):
        weight = max(utilities[row] - enough, 0.0)
        weights += weight
        moment += weight * row
    if best < len(MULTIPLIERS) - 1 and weights > 0:
        middle = int(moment / weights + 0.5)
        best = middle if utilities[middle] >= enough else best
    return float(MULTIPLIERS[best])


def discount(table: Floats, factor: float) -> None:
    for cell in range(2 * len(MULTIPLIERS)):
        table[cell] *= factor

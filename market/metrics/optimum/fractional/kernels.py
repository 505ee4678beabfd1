"""How the solver's loops are compiled, how they read one auction, and what it sells for."""

from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

import numpy as np

from bidsim.compiler.functions import Kernel, borrowing_kernel, summing_kernel
from bidsim.compiler.vectors import prefetch
from bidsim.market.metrics.optimum.fractional.auctions import FlatBlock, Indices
from bidsim.market.metrics.optimum.ranking import rank_bids
from bidsim.protocol.plugin import Floats

P = ParamSpec("P")
R = TypeVar("R")

SMALLEST = float(np.finfo(float).tiny)  # a bid that reaches this is positive
MARKS = 32  # `keep_bids` reads so many bids at a time, and so past the last
_PLACE = 2**24 - 1  # a ranked bid's last bits give way to its place in the auction


def bare_kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A `borrowing_kernel` that may reorder its sums, as a `summing_kernel` does."""
    return borrowing_kernel(function, **summing_kernel(function).options)


def fill_bids(block: FlatBlock, t: int, multipliers: Floats, bids: Floats) -> int:
    """Write multiplier × value for each bidder in auction t, and return how many there are."""
    start, count = np.uint64(block.starts[t]), block.stops[t] - block.starts[t]
    if block.dense:
        for j in range(np.uint64(count)):
            bids[j] = multipliers[j] * block.values[start + j]
    else:
        for j in range(np.uint64(count)):
            bids[j] = multipliers[block.bidders[start + j]] * block.values[start + j]
    return int(count)


def rank_auction(
    block: FlatBlock, t: int, multipliers: Floats, bids: Floats, top: Floats, places: int
) -> int:
    """`fill_bids`, then `rank_bids`. Each bid carries its place in the auction, for `bid_of`."""
    count = fill_bids(block, t, multipliers, bids)
    for j in range(count):
        bids[j] = np.int64(np.float64(bids[j]).view(np.int64) & ~_PLACE | j).view(np.float64)
    rank_bids(bids, count, top, places)
    return count


def bid_of(block: FlatBlock, start: int, bid: float) -> tuple[int, float]:
    """The bidder and the value behind a ranked bid in the auction at `start`."""
    place = np.float64(bid).view(np.int64) & _PLACE
    bidder = block.bidders[np.uint64(place if block.dense else start + place)]
    return bidder, block.values[np.uint64(start + place)]


def exceeds(bid: float, ranked: float) -> bool:
    """Whether `bid` is above a ranked bid, whatever that one's last bits were."""
    return bool(np.float64(bid).view(np.int64) > np.float64(ranked).view(np.int64) | _PLACE)


def keep_bids(
    block: FlatBlock,
    t: int,
    count: int,
    least: float,
    bids: Floats,
    values: Floats,
    bidders: Indices,
) -> int:
    """Move auction t's bids that reach `least` to the front, and list whose and for what they are.

    Returns how many there are. Bits mark them because, unlike a branch, that vectorises.
    """
    kept, start = 0, block.starts[t]
    for offset in range(0, count, MARKS):
        marks = 0
        for j in range(MARKS):
            marks |= int(bids[np.uint64(offset + j)] >= least) << j
        marks &= (1 << min(count - offset, MARKS)) - 1
        if block.dense:  # so that memory is read while this auction is worked on
            for j in range(0, MARKS, 8):
                prefetch(block.values, start + count + offset + j)
        while marks:
            j = offset + int(np.float64(marks & -marks).view(np.int64) >> 52) - 1023  # the lowest
            marks &= marks - 1
            bidders[kept] = block.bidders[j if block.dense else start + j]
            values[kept], bids[kept] = block.values[start + j], bids[j]
            kept += 1
    return kept


def total_price(auctions: Iterable[FlatBlock], multipliers: Floats) -> float:
    """The sum over auctions and slots of click rate × the bid that takes the slot."""
    bids = np.empty(len(multipliers))
    return sum(_price(block, multipliers, bids, np.empty(len(block.drops))) for block in auctions)


@bare_kernel
def _price(block: FlatBlock, multipliers: Floats, bids: Floats, top: Floats) -> float:
    total = 0.0
    for t in range(len(block.starts)):
        rank_bids(bids, fill_bids(block, t, multipliers, bids), top, len(top))
        price = winning = 0.0
        for k in range(len(top)):
            winning += top[k]
            price += block.drops[k] * winning
        total += price * (block.weights[t] if len(block.weights) else 1.0)
    return total

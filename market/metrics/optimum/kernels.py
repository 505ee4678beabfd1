"""How the solver's loops are compiled, and how they read one auction."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from bidsim.compiler.functions import Kernel, summing_kernel
from bidsim.market.metrics.optimum.auctions import Block, Indices
from bidsim.protocol.plugin import Floats
from bidsim.protocol.weights import largest

P = ParamSpec("P")
R = TypeVar("R")

SMALLEST = float(np.finfo(float).tiny)  # a bid that reaches this is positive
_MARKS = 62


def bare_kernel(function: Callable[P, R]) -> Kernel[P, R]:
    """A `summing_kernel` that cannot allocate arrays.

    So it need not count references to them, which costs more than an auction does.
    """
    return Kernel(function, **summing_kernel(function).options, _nrt=False)


def fill_bids(block: Block, t: int, multipliers: Floats, bids: Floats) -> int:
    """Write multiplier × value for each bidder in auction t, and return how many there are."""
    start, count = np.uint64(block.starts[t]), block.starts[t + 1] - block.starts[t]
    if block.dense:
        for j in range(np.uint64(count)):
            bids[j] = multipliers[j] * block.values[start + j]
    else:
        for j in range(np.uint64(count)):
            bids[j] = multipliers[block.bidders[start + j]] * block.values[start + j]
    return int(count)


def rank_bids(bids: Floats, count: int, top: Floats, places: int) -> None:
    """Fill top[:places] with the largest of bids[:count] from the highest down, then zeros."""
    if places == 1 and count > 0:
        top[0] = largest(bids[:count])
        return
    for k in range(places):
        top[k] = 0.0
    least = 0.0
    for j in range(count):
        if bids[j] > least:
            bid = bids[j]
            for k in range(places):
                least, bid = max(top[k], bid), min(top[k], bid)
                top[k] = least


def keep_bids(
    block: Block, t: int, count: int, least: float, bids: Floats, values: Floats, bidders: Indices
) -> int:
    """Move auction t's bids that reach `least` to the front, and list whose and for what they are.

    Returns how many there are. Bits mark them because, unlike a branch, that vectorises.
    """
    kept, start = 0, block.starts[t]
    for offset in range(0, count, _MARKS):
        some, marks = bids[offset : min(offset + _MARKS, count)], 0
        for j in range(len(some)):
            marks |= int(some[j] >= least) << j
        while marks:
            j = offset + int(np.float64(marks & -marks).view(np.int64) >> 52) - 1023  # the lowest
            marks &= marks - 1
            bidders[kept] = block.bidders[j if block.dense else start + j]
            values[kept], bids[kept] = block.values[start + j], bids[j]
            kept += 1
    return kept

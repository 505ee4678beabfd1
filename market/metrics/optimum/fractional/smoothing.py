"""Share auctions smoothly, so that a bidder's winnings respond to her multiplier without jumps.

At a `temperature` h, the k-th highest bid b_k has the price b_k / (1 + h c_k), where c_k is the
k-th click rate over the first, and 0 after the last slot. Where prices would rise down the ranking,
neighbours form a *pool* with the one price p = Σ b / Σ (1 + h c), as in isotonic regression, and
each gets (b / p − 1) / h of the first slot's clicks. So a bid outside any pool gets its own slot,
and as h falls to zero only ties stay pooled. This follows Blondel et al. (2020), "Fast
differentiable sorting and ranking", except that it pools by ratios and not by differences.
"""

from typing import NamedTuple

import numpy as np

from bidsim.market.metrics.optimum.fractional.auctions import AuctionStream, FlatBlock, Indices
from bidsim.market.metrics.optimum.fractional.kernels import bare_kernel, bid_of, rank_auction
from bidsim.protocol.plugin import Floats

_LEAST = 1e-300  # a ranked bid under this is a zero
_WON, _SQUARES, _POOLS, _WIDTHS, _AT_RISK, _SLOPE, _LEAN = range(7)


class Shares(NamedTuple):
    """Sums over the auctions, with an entry a bidder."""

    won: Floats
    squares: Floats  # of each auction's part in `won`
    pools: Floats  # how many she is in
    widths: Floats  # how far apart their bids can be, in logarithms
    at_risk: Floats  # what she would lose by coming last in each
    slope: Floats  # her multiplier × the change in `won` with its logarithm
    lean: Floats  # what she wins above an equal share of each


class Pools(NamedTuple):
    starts: Indices  # pool t owns the members from starts[t] up to starts[t + 1]
    bidders: Indices
    scaling: Floats  # a member's `slope` in it, if its price stood still

    @classmethod
    def allocate(cls, members: int) -> "Pools":
        return cls(np.zeros(members // 2 + 1, "u4"), np.empty(members, "u4"), np.empty(members))


def share(
    auctions: AuctionStream, multipliers: Floats, temperature: float, room: Pools
) -> tuple[Shares, Pools]:
    """The bidders' shares, and as many of the pools as fit in `room`, which they overwrite."""
    n = len(multipliers)
    sums, count = np.zeros((n, len(Shares._fields))), 0
    rates, (bids, top) = np.empty(auctions.slots + 1), np.empty((2, n + auctions.slots + 1))
    for block in auctions:
        count = _share(block, rates, multipliers, temperature, sums, room, count, bids, top)
    return Shares(*sums.T.copy()), room._replace(starts=room.starts[: count + 1])


@bare_kernel
def _share(
    block: FlatBlock,
    rates: Floats,
    multipliers: Floats,
    temperature: float,
    sums: Floats,
    pools: Pools,
    count: int,
    bids: Floats,
    top: Floats,
) -> int:
    """Add to `sums` and to the `count` pools so far. Returns their new number."""
    slots = len(block.drops)
    rates[slots] = 0
    for k in range(slots - 1, -1, -1):
        rates[k] = rates[k + 1] + block.drops[k]
    heat = temperature / rates[0]
    for t in range(len(block.starts)):
        size = rank_auction(block, t, multipliers, bids, top, slots + 1)
        ranked = end = slots
        lowest = max(top[slots - 1] / (1 + heat * rates[slots - 1]), _LEAST)
        if top[slots] > max(top[slots - 1] / (1 + temperature), _LEAST):
            lowest = max(_last_pool(top, slots, slots, rates, heat)[2], _LEAST)
            for j in range(size):
                top[np.uint64(end)] = bids[j]
                end += (lowest < bids[j]) & (bids[j] < top[slots - 1])
        while end > 0 and top[end - 1] < _LEAST:
            ranked = end = end - 1

        start, weight = block.starts[t], block.weights[t] if len(block.weights) else 1.0
        while end > 0:
            if end == ranked and _in_order(top, end, rates, heat):  # the usual case, done quickly
                for k in range(np.uint64(end)):
                    i, value = bid_of(block, start, top[k])
                    sums[i, _WON] += weight * rates[k] * value
                    sums[i, _SQUARES] += (weight * rates[k] * value) ** 2
                break
            first, end, price = _last_pool(top, ranked, end, rates, heat)
            size, last, mean = end - first, rates[min(end - 1, slots)], 0.0
            cell = np.uint64(pools.starts[count])
            listed = size > 1 and cell + size <= len(pools.bidders)
            for k in range(np.uint64(first), np.uint64(ranked)):
                mean += rates[k] / size
            for k in range(np.uint64(first), np.uint64(end)):
                i, value = bid_of(block, start, top[k])
                value *= weight
                clicks = last if size == 1 else (top[k] / price - 1) / heat
                sums[i, _WON] += clicks * value
                sums[i, _SQUARES] += (clicks * value) ** 2
                if size > 1:
                    scaling = weight * top[k] * (top[k] / price) / heat
                    sums[i, _POOLS] += 1
                    sums[i, _WIDTHS] += 2 * heat * (rates[first] - last) / size
                    sums[i, _AT_RISK] += (clicks - last) * value
                    sums[i, _SLOPE] += scaling * (1 - 1 / size)
                    sums[i, _LEAN] += (clicks - mean) * value
                    if listed:
                        pools.bidders[cell], pools.scaling[cell] = i, scaling
                        cell += np.uint64(1)
            count += 1 if listed else 0
            pools.starts[count] = cell
            ranked = end = first
    return count


def _in_order(top: Floats, end: int, rates: Floats, heat: float) -> bool:
    """Whether the prices of top[:end] fall without any pool."""
    falling, bid, room = True, np.inf, 1.0
    for k in range(np.uint64(end)):
        falling &= top[k] * room <= bid * (1 + heat * rates[k])
        bid, room = top[k], 1 + heat * rates[k]
    return falling


def _last_pool(
    top: Floats, ranked: int, end: int, rates: Floats, heat: float
) -> tuple[int, int, float]:
    """The start, end and price of the lowest pool in top[:end], of which `ranked` have a slot."""
    while True:
        total, room = 0.0, float(end - ranked)
        for j in range(ranked, end):
            total += top[j]
        first, least, its_room = 0, np.inf, 1.0
        for k in range(ranked - 1, -1, -1):
            total += top[k]
            room += 1 + heat * rates[k]
            if total * its_room < least * room:
                first, least, its_room = k, total, room
        price, kept = least / its_room, ranked
        for j in range(ranked, end):
            top[kept] = top[j]
            kept += top[j] > price
        if kept == end:
            return first, end, price
        end = kept


@bare_kernel
def add_response(pools: Pools, moves: Floats, response: Floats) -> None:
    """Add multiplier × the change in `won`, to first order, if their logarithms make `moves`."""
    for t in range(len(pools.starts) - 1):
        moved = total = 0.0
        for j in range(pools.starts[t], pools.starts[t + 1]):
            moved += pools.scaling[j] * moves[pools.bidders[j]]
            total += pools.scaling[j]
        for j in range(pools.starts[t], pools.starts[t + 1]):
            i = pools.bidders[j]
            response[i] += pools.scaling[j] * (moves[i] - moved / total)

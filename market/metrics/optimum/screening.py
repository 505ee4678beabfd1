"""Settle every auction whose winners are clear, and collect the rest.

With click rates c, slot k adds c[k] − c[k + 1] clicks to each of the first k + 1 bidders. So an
auction splits into *lots*, one a slot, in each of which so many bidders win the same prize.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bidsim.market.metrics.optimum.auctions import Auctions, Block, Indices
from bidsim.market.metrics.optimum.kernels import (
    SMALLEST,
    bare_kernel,
    fill_bids,
    keep_bids,
    rank_bids,
)
from bidsim.protocol.plugin import Floats, Ints


class Lots(NamedTuple):
    """Contested lots. A *claim* is one bidder's candidacy for one of them."""

    starts: Indices  # lot t owns the claims from starts[t] up to starts[t + 1]
    places: Floats  # how many of a lot's claims win
    bidders: Indices
    values: Floats


class _Scratch(NamedTuple):
    bids: Floats  # these three describe the bidders who may win a slot of one auction
    values: Floats
    bidders: Indices
    floors: Floats  # the least and the most that the k-th highest bid can be
    ceilings: Floats


def screen(
    auctions: Auctions, low: Floats, high: Floats, won: Floats, capacity: int
) -> Iterator[tuple[Lots, int | None]]:
    """The lots whose winners depend on where multipliers lie between `low` and `high`.

    The value of all other lots is added to `won`. Lots come in batches of about `capacity` claims,
    each with the number of auctions read so far, or None after the last. A batch overwrites the one
    before it.
    """
    n, read = len(low), 0
    store = _allocate(0)
    recent = np.zeros(min(capacity, 2**18), np.int64)
    lots = 0
    for block in auctions:
        room = capacity + int(np.diff(block.starts).max(initial=0)) * len(block.drops)
        if room > len(store.values):
            store = _allocate(room + n, _head(store, lots))
        bids, values, floors, ceilings = np.empty((4, max(n, len(block.drops) + 1)))
        scratch = _Scratch(bids, values, np.empty(n, np.uint32), floors, ceilings)
        t, rounds = 0, len(block.starts) - 1
        while t < rounds:
            if store.starts[lots] >= capacity:
                yield _head(store, lots), read + t
                lots = 0
            t, lots = _screen_block(
                block, t, low, high, won, store, lots, capacity, recent, scratch
            )
        read += rounds
    yield _head(store, lots), None


def _allocate(claims: int, kept: Iterable[Any] = ([0],)) -> Lots:
    """Room for so many claims, beginning with the lots `kept`. Untouched pages take no memory."""
    lots = claims // 2 + 2
    store = Lots(np.empty(lots, "u4"), np.empty(lots), np.empty(claims, "u4"), np.empty(claims))
    for new, old in zip(list[Any](store), kept, strict=False):
        new[: len(old)] = old
    return store


def _head(store: Lots, lots: int) -> Lots:
    end = store.starts[lots]
    return Lots(
        store.starts[: lots + 1], store.places[:lots], store.bidders[:end], store.values[:end]
    )


@bare_kernel
def _screen_block(
    block: Block,
    first: int,
    low: Floats,
    high: Floats,
    won: Floats,
    store: Lots,
    lots: int,
    capacity: int,
    recent: Ints,
    scratch: _Scratch,
) -> tuple[int, int]:
    """Screen from auction `first` until the store is full. Returns the next auction and lot."""
    bids, values, bidders, floors, ceilings = scratch
    slots = len(block.drops)
    for t in range(first, len(block.starts) - 1):
        if store.starts[lots] >= capacity:
            return t, lots
        rank_bids(bids, fill_bids(block, t, low, bids), floors, slots)
        least, count = max(floors[slots - 1], SMALLEST), fill_bids(block, t, high, bids)
        hopefuls = keep_bids(block, t, count, least, bids, values, bidders)
        rank_bids(bids, hopefuls, ceilings, slots + 1)

        for k in range(slots):
            clicks = block.drops[k] * (block.weights[t] if len(block.weights) else 1.0)
            if clicks == 0:
                continue
            places, end = k + 1, np.int64(store.starts[lots])
            for j in range(hopefuls):
                if low[bidders[j]] * values[j] > ceilings[k + 1] or ceilings[k + 1] == 0:
                    won[bidders[j]] += clicks * values[j]
                    places -= 1
                elif bids[j] >= floors[k]:
                    store.bidders[end], store.values[end] = bidders[j], clicks * values[j]
                    end += 1
            if end > store.starts[lots]:
                store.starts[lots + 1], store.places[lots] = end, places
                if not _merge(store, lots, recent):
                    lots += 1
    return len(block.starts) - 1, lots


def _merge(store: Lots, lot: int, recent: Ints) -> bool:
    """Add `lot` to an earlier one with the same bidders and proportional values, if one is known.

    `recent` maps a hash of both to the last lot that had it, so a collision only misses a merger.
    """
    start, count = store.starts[lot], store.starts[lot + 1] - store.starts[lot]
    key = np.uint64(0)
    for j in range(start, start + count):
        ratio = np.float64(store.values[j] / store.values[start]).view(np.uint64)
        rounded = (ratio + np.uint64(2**11)) >> np.uint64(12)
        key = ((key >> np.uint64(7)) + rounded + store.bidders[j]) * np.uint64(0x9E3779B97F4A7C15)
    cell = ((key >> np.uint64(32)) * np.uint64(len(recent))) >> np.uint64(32)
    tag = np.int64(key & np.uint64(2**31 - 1)) << 32
    twin = recent[cell] ^ tag
    same = twin < lot and store.places[twin] == store.places[lot]
    same = same and store.starts[twin + 1] - store.starts[twin] == count
    for j in range(count):
        same = same and store.bidders[store.starts[twin] + j] == store.bidders[start + j]
    if not same:
        recent[cell] = tag | lot
        return False
    for j in range(count):
        store.values[store.starts[twin] + j] += store.values[start + j]
    return True

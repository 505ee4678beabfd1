"""Settle every auction whose winners are clear, and collect the rest.

With click rates c, slot k adds c[k] − c[k + 1] clicks to each of the first k + 1 bidders. So an
auction splits into one sale a slot, in each of which so many bidders win the same prize. A sale
whose winners are not yet known is a *contest*.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bidsim.market.metrics.optimum.fractional.auctions import (
    NO_WEIGHTS,
    THINNING,
    AuctionStream,
    FlatBlock,
    Indices,
    flatten,
)
from bidsim.market.metrics.optimum.fractional.kernels import (
    MARKS,
    SMALLEST,
    bare_kernel,
    bid_of,
    exceeds,
    fill_bids,
    keep_bids,
    rank_auction,
    total_price,
)
from bidsim.market.metrics.optimum.ranking import rank_bids
from bidsim.market.values.base import csr
from bidsim.protocol.plugin import Floats, Ints

_FIRST_ROOM = 2**23  # candidates
_PROBES = 3  # the further cells that a hash may take
_FEW_BIDS = 48  # among more, it is quicker to rule most of them out than to rank them


class Contests(NamedTuple):
    """Contested slots. A *candidate* is a bidder who may win one of them."""

    starts: Indices  # contest t owns the candidates from starts[t] up to starts[t + 1]
    places: Floats  # how many of a contest's candidates win
    bidders: Indices
    values: Floats

    def as_auctions(self, bidders: int) -> AuctionStream:
        """Each contest as an auction with equal slots."""
        values = csr(self.values, self.bidders.view(np.int32), self.starts, bidders)
        blocks = [
            flatten(values, np.ones(places), NO_WEIGHTS).take(np.flatnonzero(self.places == places))
            for places in np.flatnonzero(np.bincount(self.places.astype(int)))
        ]
        return AuctionStream(lambda: blocks)


class Shortlist(NamedTuple):
    """Contests that stand for all the auctions, as long as the multipliers stay in a box."""

    auctions: AuctionStream
    settled: Floats  # what each bidder wins elsewhere
    box: Floats

    @classmethod
    def of_all(cls, auctions: AuctionStream, bidders: int) -> "Shortlist":
        return cls(auctions, np.zeros(bidders), np.array([[0.0], [np.inf]]))

    def price(self, multipliers: Floats) -> float:
        """The `total_price` of all the auctions, at multipliers that its box `covers`."""
        # Contests were merged where their values were proportional to 40 bits.
        contested = total_price(self.auctions, multipliers) * (1 + 2.0**-40)
        return float((multipliers * self.settled).sum()) + contested


def covers(box: Floats, multipliers: Floats) -> bool:
    """Whether some multiple of them is in the box, and so has the same winners."""
    with np.errstate(all="ignore"):
        least, most = box / multipliers
    return not np.fmax.reduce(least) > np.fmin.reduce(most)


def hull_of(boxes: Floats) -> Floats:
    """The least box that holds them all."""
    return np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])


class _Scratch(NamedTuple):
    bids: Floats  # these five describe the bidders who may win a slot of one auction
    values: Floats
    bidders: Indices
    best: Ints  # the ranks between which she may come, from 0
    worst: Ints
    floors: Floats  # the least and the most that the k-th highest bid can be
    ceilings: Floats


def screen(
    auctions: AuctionStream, boxes: Floats, won: Floats, capacity: int
) -> Iterator[tuple[Contests, int | None]]:
    """The contests whose winners depend on where in `boxes` the multipliers lie.

    A box is a row of the least multipliers and a row of the greatest. All other value is added to
    `won`. Contests come in batches of about `capacity` candidates, each with the number of auctions
    read so far, or None after the last. A batch overwrites the one before it.
    """
    n, read, bids_in_all = len(won), 0, auctions.size[1] * auctions.slots + 1
    store, hull = _allocate(0), hull_of(boxes)
    recent = np.zeros(min(capacity, bids_in_all, 2**18 + 32 * n) + _PROBES, np.int64)
    bids, values, floors, ceilings = np.zeros((4, max(n, auctions.slots + 1) + MARKS))
    best, worst = np.empty((2, n), np.int64)
    scratch = _Scratch(bids, values, np.empty(n, np.uint32), best, worst, floors, ceilings)
    contests, most = 0, capacity + n * auctions.slots
    for block in auctions:
        # Room for all that this block may add, or for one auction beyond the capacity.
        room = min(most, int(store.starts[contests]) + block.size * len(block.drops))
        if room >= len(store.values):
            ample = max(2 * room, min(bids_in_all, _FIRST_ROOM))
            store = _allocate(min(most, ample), _head(store, contests))
        t, rounds = 0, len(block.starts)
        while t < rounds:
            if store.starts[contests] >= capacity:
                yield _head(store, contests), read + t
                contests = 0
            t, contests = _screen_block(
                block, t, boxes, hull, won, store, contests, capacity, recent, scratch
            )
        read += rounds
    yield _head(store, contests), None


def sample_candidates(auctions: AuctionStream, boxes: Floats, limit: int) -> int:
    """How many candidates `screen` would find, going by a sample. It stops counting at `limit`."""
    won = np.zeros(boxes.shape[-1])
    contests, _ = next(screen(auctions.sample, boxes, won, limit // THINNING + 1))
    return THINNING * len(contests.values)


def _allocate(candidates: int, kept: Iterable[Any] = ([0],)) -> Contests:
    """Room for so many candidates, beginning with those `kept`. Untouched pages take no memory."""
    contests = candidates // 2 + 2
    store = Contests(
        np.empty(contests, "u4"),
        np.empty(contests),
        np.empty(candidates + 1, "u4"),
        np.empty(candidates + 1),
    )
    for new, old in zip(list[Any](store), kept, strict=False):
        new[: len(old)] = old
    return store


def _head(store: Contests, contests: int) -> Contests:
    end = store.starts[contests]
    return Contests(
        store.starts[: contests + 1],
        store.places[:contests],
        store.bidders[:end],
        store.values[:end],
    )


@bare_kernel
def _screen_block(
    block: FlatBlock,
    first: int,
    boxes: Floats,
    hull: Floats,
    won: Floats,
    store: Contests,
    contests: int,
    capacity: int,
    recent: Ints,
    scratch: _Scratch,
) -> tuple[int, int]:
    """Screen from auction `first` until the store is full. Returns the next auction and contest."""
    bids, values, bidders, best, worst, floors, ceilings = scratch
    slots = len(block.drops)
    for t in range(first, len(block.starts)):
        if store.starts[contests] >= capacity:
            return t, contests
        weight = block.weights[t] if len(block.weights) else 1.0
        is_short = slots < block.stops[t] - block.starts[t] < _FEW_BIDS
        if is_short and _is_clear(block, t, hull, scratch):  # the usual case, done quickly
            clicks = 0.0
            for k in range(slots - 1, -1, -1):
                clicks += block.drops[k] * weight
                won[bidders[k]] += clicks * values[k]
            continue
        # The hull of the boxes rules out most bids at once.
        rank_bids(bids, fill_bids(block, t, hull[0], bids), floors, slots)
        least, count = max(floors[slots - 1], SMALLEST), fill_bids(block, t, hull[1], bids)
        kept = keep_bids(block, t, count, least, bids, values, bidders)
        for b in range(len(boxes) if kept > 1 else 0):
            if len(boxes) > 1:
                for j in range(kept):
                    bids[j] = boxes[b, 0, bidders[j]] * values[j]
                rank_bids(bids, kept, floors, slots)
            for j in range(kept):
                bids[j] = boxes[b, 1, bidders[j]] * values[j]
            rank_bids(bids, kept, ceilings, slots + 1)
            for j in range(kept):
                low, above, rivals = boxes[b, 0, bidders[j]] * values[j], 0, 0
                for k in range(slots):
                    above += max(floors[k], SMALLEST) > bids[j]
                    rivals += ceilings[k + 1] >= max(low, SMALLEST)
                best[j] = min(above, best[j]) if b else above
                worst[j] = max(rivals, worst[j]) if b else rivals

        for k in range(slots):
            clicks = block.drops[k] * weight
            if clicks == 0:
                continue
            places, end = k + 1, np.int64(store.starts[contests])
            for j in range(kept):
                sure = (worst[j] <= k) | (kept <= k + 1)
                won[bidders[j]] += sure * clicks * values[j]
                places -= sure
                # Each is written, and stays only if she is a candidate, which spares a branch.
                store.bidders[end], store.values[end] = bidders[j], clicks * values[j]
                end += (best[j] <= k) & (not sure)
            if end - store.starts[contests] > places > 0:
                store.starts[contests + 1], store.places[contests] = end, places
                if not _merge(store, contests, recent):
                    contests += 1
    return len(block.starts), contests


def _is_clear(block: FlatBlock, t: int, box: Floats, scratch: _Scratch) -> bool:
    """Whether auction t has the same winners, in one order, all over the box. It lists them."""
    slots, top, clear = len(block.drops), scratch.ceilings, True
    rank_auction(block, t, box[1], scratch.bids, top, slots + 1)
    for k in range(slots):
        i, value = bid_of(block, block.starts[t], top[k])
        clear &= exceeds(box[0, i] * value, top[k + 1])
        scratch.bidders[k], scratch.values[k] = i, value
    return clear


def _merge(store: Contests, contest: int, recent: Ints) -> bool:
    """Add `contest` to an earlier one with the same bidders and proportional values, if any.

    `recent` maps a hash of both to the last contest that had it. A crowded one loses mergers.
    """
    start, count = store.starts[contest], store.starts[contest + 1] - store.starts[contest]
    key = np.uint64(store.places[contest]) << np.uint64(32)  # slots may differ in nothing else
    for j in range(start, start + count):
        ratio = np.float64(store.values[j] / store.values[start]).view(np.uint64)
        rounded = (ratio + np.uint64(2**11)) >> np.uint64(12)
        key = ((key >> np.uint64(7)) + rounded + store.bidders[j]) * np.uint64(0x9E3779B97F4A7C15)
    cell = np.int64((key >> np.uint64(32)) * np.uint64(len(recent) - _PROBES) >> np.uint64(32))
    tag = np.int64(key & np.uint64(2**31 - 1)) << 32
    for _ in range(_PROBES):
        cell += recent[cell] != 0 and (recent[cell] ^ tag) >> 32 != 0
    twin = recent[cell] ^ tag
    same = twin < contest and store.places[twin] == store.places[contest]
    same = same and store.starts[twin + 1] - store.starts[twin] == count
    other = store.starts[twin if same else contest]
    factor = store.values[other] / store.values[start]
    for j in range(count if same else 0):  # the hashes of round numbers often agree by chance
        apart = abs(store.values[other + j] - factor * store.values[start + j])
        same &= store.bidders[other + j] == store.bidders[start + j]
        same &= apart <= 1e-10 * store.values[other + j]
    if not same:
        recent[cell] = tag | contest
        return False
    for j in range(count):
        store.values[other + j] += store.values[start + j]
    return True

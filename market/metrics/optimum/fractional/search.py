"""Settle the auctions that a guess of the multipliers decides, and share out the rest.

If the answer's multipliers stray from the guess, the auctions that they decide otherwise are added.
"""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from bidsim.market.metrics.optimum.fractional.annealing import NEAR_ZERO, Guess, Wants
from bidsim.market.metrics.optimum.fractional.auctions import AuctionStream, LongStream
from bidsim.market.metrics.optimum.fractional.guessing import Guesser
from bidsim.market.metrics.optimum.fractional.interior import Point, share_out
from bidsim.market.metrics.optimum.fractional.kernels import total_price
from bidsim.market.metrics.optimum.fractional.screening import (
    Contests,
    Shortlist,
    covers,
    hull_of,
    sample_candidates,
    screen,
)
from bidsim.protocol.plugin import Floats

_FEW_CANDIDATES = 4_000  # solved without a guess
_FEW_REPEATED = 100_000  # the same, once equal auctions are merged, and 100 more a bidder
_MANY_CANDIDATES = 4_000_000  # held at once, and 1,000 more a bidder
_WIDEST = 20.0  # margin
_ATTEMPTS = 10

Price = Callable[[Floats], float]  # the `total_price` of all the auctions, at some multipliers
_Batches = Iterator[tuple[Contests, int | None]]


def trial_points(
    auctions: AuctionStream,
    target: Floats,
    log_weight: Floats,
    suffices: Callable[[Point], bool],
    guesser: Guesser | None = None,
) -> Iterator[tuple[Point, Price]]:
    """Multipliers and allocations, for the caller to check against all the auctions.

    Each is the answer of `share_out` once some auctions are settled in advance, perhaps wrongly.
    The next one settles fewer. An infinite target goes with a multiplier of 1.
    """
    n, (rounds, values) = len(target), auctions.size
    capacity, won = _MANY_CANDIDATES + 1000 * n, np.zeros(n)
    anywhere = np.array([[np.isinf(target), target + log_weight > 0]], float)
    shortlist = whole = Shortlist.of_all(auctions, n)

    def price(multipliers: Floats) -> float:
        if shortlist.auctions is not auctions and covers(shortlist.box, multipliers):
            return shortlist.price(multipliers)
        return total_price(auctions, multipliers)

    if values * auctions.slots <= _FEW_CANDIDATES:
        contests, _ = next(screen(auctions, anywhere, won, _FEW_CANDIDATES + 1))
        yield share_out(contests, won, target, log_weight, None, suffices), price
        if rounds > n:  # else its contests may have been too crowded to solve without a guess
            return
    elif _repeat(auctions, anywhere, few := min(_FEW_REPEATED + 100 * n, capacity)):
        contests, read = next(screen(auctions, anywhere, won, few))
        if read is None:
            yield share_out(contests, won, target, log_weight, None, suffices), price

    wants = Wants(target, log_weight, np.zeros(n))
    guess, shortlist = (guesser or Guesser())(auctions, wants, capacity)
    if guess.fills:
        yield Point(np.zeros(n), guess.won), price
    wants = wants._replace(settled=shortlist.settled)
    guess, won, batches = _first_contests(shortlist.auctions, wants, guess, capacity)
    boxes, rounds, listed = guess.boxes, shortlist.auctions.size[0], shortlist
    for attempt in range(1, _ATTEMPTS + 1):
        overflowed = False
        for contests, read in batches:
            # If too much is contested to hold, each part is shared out for its part of the budgets.
            overflowed |= read is not None
            part = 1.0 if read is None else min(read / rounds, 1.0)
            goals = part * target, part * log_weight
            point = share_out(contests, won, *goals, guess.multipliers, suffices)
            won[:] = point.won
        # An early answer that strays from the shortlist is not worth a slow reading to check,
        # unless it needs no prices or a retry on the shortlist would only repeat it.
        covered = covers(shortlist.box, point.multipliers)
        trusted = isinstance(auctions, LongStream) and attempt < 5 and not overflowed
        trusted = trusted and not covers(hull_of(boxes), point.multipliers)
        trusted = trusted and not suffices(Point(np.zeros(n), point.won))
        if covered or not trusted:
            yield point, price
        if overflowed:
            yield point._replace(multipliers=guess.multipliers), price  # which has seen them all
            return
        # The first retries keep to the shortlist, if it is trusted or the answer lies within it.
        before, listed = listed, shortlist if trusted or (attempt < 3 and covered) else whole
        if listed is whole and before is not whole:  # what the shortlist settled must stay possible
            boxes = np.concatenate([boxes, boxes[:1].clip(*shortlist.box)])
        guess = _follow(auctions, boxes, guess, point.multipliers, capacity)
        if attempt > 4:
            guess = guess._replace(margins=np.minimum(2 * guess.margins, _WIDEST))
        boxes = anywhere if attempt == _ATTEMPTS - 1 else np.concatenate([boxes, guess.box])
        won, rounds = listed.settled.copy(), listed.auctions.size[0]
        batches = screen(listed.auctions, boxes, won, capacity)


def _repeat(auctions: AuctionStream, anywhere: Floats, few: int) -> bool:
    """Whether most of a sample's auctions equal another, as those of one keyword do."""
    sample = auctions.sample
    if sample.is_held and 4 * _distinct_ratios(sample) > 3 * sample.size[0]:
        return False  # found without `screen`, which a small market may never need to compile
    limit = min(sample.size[1] * sample.slots // 2, few // 2)
    contests, read = next(screen(sample, anywhere, np.zeros(anywhere.shape[-1]), limit + 1))
    return read is None and len(contests.values) <= limit


def _distinct_ratios(auctions: AuctionStream) -> int:
    """How many different ratios there are of an auction's last value to its first."""
    ratios = [np.empty(0)]
    for block in auctions:
        has_bids = block.stops > block.starts
        first, last = block.values[block.starts[has_bids]], block.values[block.stops[has_bids] - 1]
        ratios.append(np.arctan2(last, first))  # which takes zeros too
    return len(np.unique(np.concatenate(ratios).astype(np.float32)))


def _first_contests(
    auctions: AuctionStream, wants: Wants, guess: Guess, capacity: int
) -> tuple[Guess, Floats, _Batches]:
    """The guess, what it settles, and its contests. Margins that leave a bidder short are widened.

    Without a contest to spare either way, nothing would hold her multiplier near the guess.
    """
    n, won = len(wants.target), wants.settled.copy()
    batches = screen(auctions, guess.boxes, won, capacity)
    contests, read = next(batches)
    wanted = wants.target + wants.log_weight / np.maximum(guess.multipliers, 1e-100)
    contested = np.bincount(contests.bidders, contests.values, n)
    spare = contested / np.maximum(np.bincount(contests.bidders, minlength=n), 1)
    low, high = guess.box[0]
    may_fall = (low > NEAR_ZERO / 10) | (wants.log_weight > 0)
    too_much = may_fall & (won > np.maximum(wanted - spare, 0))
    too_little = (high < 1) & (won + contested < wanted + spare)
    lacking = np.array([too_much, too_little]) & (guess.margins > 0)
    if read is not None or not lacking.any():
        return guess, won, chain([(contests, read)], batches)
    guess = guess._replace(margins=np.minimum(guess.margins * (1 + 4 * lacking), _WIDEST))
    won = wants.settled.copy()
    return guess, won, screen(auctions, guess.boxes, won, capacity)


def _follow(
    auctions: AuctionStream, boxes: Floats, guess: Guess, multipliers: Floats, capacity: int
) -> Guess:
    """The guess, moved as far towards `multipliers` as about doubles the contests of `boxes`."""
    limit = min(2 * sample_candidates(auctions, boxes, capacity) + 5 * _FEW_CANDIDATES, capacity)
    for reach in 4.0 ** np.arange(2, -8, -1):
        # Multipliers that fall to zero together have no meaningful proportions, so keep the old.
        down = np.minimum(reach, np.where(guess.multipliers < NEAR_ZERO, 1, 4))
        least, most = guess.multipliers * np.exp(-down), guess.multipliers * np.exp(reach)
        moved = guess._replace(multipliers=multipliers.clip(least, most))
        if sample_candidates(auctions, np.concatenate([boxes, moved.box]), limit) < limit:
            break
    return moved

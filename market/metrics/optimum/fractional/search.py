"""Find the multipliers of many auctions from those of a sample.

The sample's multipliers, give or take a margin, decide most auctions. The interior-point method
shares out the rest. The sample is solved in the same way, down to one that is small enough.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from bidsim.market.metrics.optimum.fractional.annealing import anneal
from bidsim.market.metrics.optimum.fractional.auctions import THINNING, AuctionStream
from bidsim.market.metrics.optimum.fractional.demand import NO_MARGIN, Demand
from bidsim.market.metrics.optimum.fractional.interior import Point, share_out
from bidsim.market.metrics.optimum.fractional.kernels import total_price
from bidsim.market.metrics.optimum.fractional.screening import Contests, screen
from bidsim.protocol.plugin import Floats

_FEW_CANDIDATES = 4_000  # solved without a sample
_MANY_CANDIDATES = 4_000_000  # held at once, and 1,000 more a bidder
_ATTEMPTS = 8
# Where every budget can be filled the multipliers are zero, and say nothing of who should win.
# While guessing, a slight log weight keeps them positive and in the right proportions.
_GUESS_WEIGHT = 1e-4


def trial_points(
    auctions: AuctionStream, target: Floats, log_weight: Floats, suffices: Callable[[Point], bool]
) -> Iterator[Point]:
    """Multipliers and allocations, for the caller to check against all the auctions.

    Each is the answer of `share_out` once some auctions are settled in advance, perhaps wrongly.
    The next one settles fewer. An infinite target goes with a multiplier of 1.
    """
    n, unlimited, (rounds, values) = len(target), np.isinf(target), auctions.size
    capacity, won = _MANY_CANDIDATES + 1000 * n, np.zeros(n)
    guess = (target + log_weight > 0).astype(float)
    contests, read = next(screen(auctions, unlimited.astype(float), guess, won, _FEW_CANDIDATES))
    if read is None:
        yield share_out(contests, won, target, log_weight, None, suffices)
        if rounds > n:  # else its contests may have been too crowded to solve without a guess
            return

    def contested(limit: int) -> Iterator[tuple[Contests, int | None]]:
        low, high = guess * np.exp(np.where(unlimited, 0, margins) * [[-1], [1]])
        won[:] = 0
        return screen(auctions, low, high, won, limit)

    guess_weight = np.maximum(log_weight, _GUESS_WEIGHT * np.where(unlimited, 0, target))
    batches: Iterable[tuple[Contests, int | None]] = []
    error = 1.0
    if rounds > THINNING * n:  # else a sample would not hold one auction a bidder
        guess, margins = _from_sample(auctions.sample, target / THINNING, guess_weight / THINNING)
        if (paced := (guess > 0) & (guess < 0.999)).any():
            error = float(np.median(margins[1, paced]))
        # A candidate costs about eight times as much to share out as a value does to anneal.
        contests, read = next(contested(min(capacity, max(5 * _FEW_CANDIDATES, values // 8))))
        batches = [(contests, read)] if read is None else []
    if not batches:
        guess, margins = anneal(auctions, guess, error, target, guess_weight)
        batches = contested(capacity)

    for attempt in range(1, _ATTEMPTS + 1):
        overflowed = False
        for contests, read in batches:
            # If too much is contested to hold, each part is shared out for its part of the budgets.
            overflowed |= read is not None
            part = 1.0 if read is None else min(read / rounds, 1.0)
            point = share_out(contests, won, part * target, part * log_weight, guess, suffices)
            won[:] = point.won
        yield point
        if overflowed or margins.min() >= NO_MARGIN:
            return
        margins = _widen(margins, guess, point, attempt)
        batches = contested(capacity)


def _from_sample(
    sample: AuctionStream, target: Floats, log_weight: Floats
) -> tuple[Floats, Floats]:
    """The sample's multipliers, and how far below and above them those of the whole may lie."""
    n, (rounds, values) = len(target), sample.size
    grain = min(2 * n / values, 0.03) if values else 0.03  # about one auction's effect
    noisy = rounds < 20 * n  # so a second attempt would not repay the effort
    for point in trial_points(
        sample, target, log_weight, lambda p: p.mean_gap < grain and p.imbalance < 3e-3
    ):
        if noisy or point.spend >= (1 - grain) * total_price(sample, point.multipliers):
            break
    demand = Demand(sample, point.multipliers)
    return point.multipliers, demand.margins(target + log_weight, 2 * demand.noise, 3)


def _widen(margins: Floats, guess: Floats, point: Point, attempt: int) -> Floats:
    """Wider margins: for the bidders whose multipliers left theirs, and in time for all."""
    if attempt == _ATTEMPTS - 1:
        return np.full_like(margins, NO_MARGIN)
    tiny = np.exp(-NO_MARGIN)
    moves = np.log(np.maximum(point.multipliers, tiny) / np.maximum(guess, tiny))
    # Scaling all multipliers alike changes no winner, so measure from the median money's move.
    order = np.argsort(moves, kind="stable")
    spend = np.cumsum((guess * point.won)[order])
    moves = (moves - moves[order[np.searchsorted(spend, spend[-1] / 2)]]) * [[-1], [1]]
    if attempt <= 3:
        moves[0, guess < 30 * _GUESS_WEIGHT] = 0  # these were only held off zero by the log weight
    needed = np.clip(3 * moves, margins, 8 * margins + 1e-3 * 4**attempt)
    wider: Floats = np.minimum(needed * (2 if attempt > 3 else 1), NO_MARGIN)
    return wider

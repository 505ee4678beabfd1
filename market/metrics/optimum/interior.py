"""Share out contested lots by a primal-dual interior-point method (Mehrotra's)."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bidsim.market.metrics.optimum import newton
from bidsim.market.metrics.optimum.cholesky import cholesky_solver
from bidsim.market.metrics.optimum.iterative import iterative_solver
from bidsim.market.metrics.optimum.screening import Lots
from bidsim.protocol.plugin import Floats

_MAX_STEPS = 200
_DIRECT_BIDDERS = 400  # beyond this, a bidders × bidders matrix costs too much


class Point(NamedTuple):
    """Multipliers and a feasible allocation, with how far they are from agreeing."""

    multipliers: Floats
    won: Floats  # each bidder's value
    waste: float = 0.0  # at least what is lost by not serving the highest bids
    blur: float = 0.0  # the same for the mean lot, relative to its price
    imbalance: float = 0.0  # the bidders' mean relative distance from what they want

    @property
    def spend(self) -> float:
        """The sum of the bids that the allocation serves."""
        return float((self.multipliers * self.won).sum())


def share_out(
    lots: Lots,
    settled: Floats,
    target: Floats,
    pull: Floats,
    guess: Floats | None,
    suffices: Callable[[Point], bool],
) -> Point:
    """Approach multipliers β in [0, 1] and shares of `lots` until a point `suffices`.

    In the limit only the highest bids β × value win, and each bidder's value, with what she had
    `settled` before, is target + pull / β; or less if her β is 1, or more if it is 0.
    """
    at_stake = np.bincount(lots.bidders, lots.values, len(target))
    most = settled + at_stake
    satiable = most > target + pull
    multipliers, won = (target + pull > 0).astype(float), settled.copy()
    np.divide(pull, most - target, out=multipliers, where=satiable)  # final if she has no claim
    point = Point(multipliers, won)
    claimants = np.flatnonzero(at_stake)
    if len(claimants) == 0:
        return point

    # A target out of reach means a multiplier of 1, however far out it is.
    target, pull = np.where(satiable, target, 2 * most), np.where(satiable, pull, 0)
    least = 1.0 - satiable[claimants]
    numbers = np.cumsum(at_stake > 0, dtype=np.uint32) - np.uint32(1)
    lots = lots._replace(bidders=numbers[lots.bidders])
    start = None if guess is None else guess[claimants]
    for inner in _path(lots, settled[claimants], target[claimants], pull[claimants], start):
        multipliers[claimants] = np.minimum(np.maximum(inner.multipliers, least), 1)
        won[claimants] = inner.won
        point = Point(multipliers, won, *inner[2:])
        if suffices(point):
            break
    return point


def _path(
    lots: Lots, settled: Floats, target: Floats, pull: Floats, guess: Floats | None
) -> Iterator[Point]:
    """Ever better points, until rounding stops progress. Each overwrites the one before."""
    n, claims, sizes = len(target), len(lots.values), np.diff(lots.starts)
    lot_of = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)
    capped = np.flatnonzero(np.repeat(lots.places > 1, sizes)).astype(np.uint32)
    programme = newton.Programme(*lots, lot_of, capped, settled, target, pull)
    pairs = claims + len(capped) + 2 * n
    by_pair, by_lot = np.zeros((5, pairs)), np.empty((2, len(sizes)))
    state = newton.State._make([*by_pair, np.empty(claims), *by_lot, *np.empty((3, n))])
    newton.start(programme, state, *((np.ones(n), 1.0) if guess is None else (guess, 0.1)))
    change, balanced = np.empty(n), np.inf
    for _ in range(_MAX_STEPS):
        level, *errors = newton.linearise(programme, state)
        if not 1e-14 < level < np.inf:
            return
        point = Point(state.dual[-n:], state.won, *errors)
        yield point
        balanced = min(balanced, point.imbalance)
        if level < 1e-8 and point.imbalance > max(10 * balanced, 1e-6):
            return
        if n <= _DIRECT_BIDDERS:
            solve = cholesky_solver(lots, state.give, state.lot_give, state.diagonal)
        else:
            waste = point.waste / point.spend
            slack = (point.won + target + pull) * min(0.3 * waste, 0.1 * point.imbalance + 1e-9)
            equations = lots, state.give, state.lot_give, state.diagonal
            solve = iterative_solver(*equations, slack, late=waste < 3e-3)
        aim = trust = 0.0
        for corrector in (False, True):
            newton.eliminate(programme, state, aim, trust, change)
            solve(change)
            primal, dual = newton.complete(programme, state, change)
            if not corrector:
                primal, dual = min(primal, 1.0), min(dual, 1.0)
                after = newton.level_after(by_pair, pairs - n, primal, dual)
                aim = level * max(min(after / level, 1.0) ** 3, 1e-3)
                trust = min(10 * primal * dual, 1.0)  # a short step's terms would mislead
        state.primal_step[:] *= min(0.99 * primal, 1.0)
        state.dual_step[:] *= min(0.99 * dual, 1.0)
        by_pair[:2] += by_pair[2:4]

"""Guess the multipliers by Newton's method on smoothed shares, while the temperature falls.

The unknowns are the multipliers' logarithms. Bidder i's equation is that her *shortfall*,
multiplier × (target − won) + log_weight, is zero, or positive at a multiplier of 1. No result rests
on the rules of thumb here: a poor guess only takes longer to correct.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bidsim.market.metrics.optimum.fractional.auctions import AuctionStream
from bidsim.market.metrics.optimum.fractional.iterative import conjugate_gradients
from bidsim.market.metrics.optimum.fractional.smoothing import Pools, Shares, add_response, share
from bidsim.protocol.plugin import Floats

TINY = 1e-300
# Where every budget can be filled the multipliers are zero, and say nothing of who should win.
# While guessing, a slight log weight keeps them positive and in the right proportions.
_GUESS_WEIGHT = 1e-6
_SAMPLE_WEIGHT = 3e-5  # more, since a group that a sample fills by chance is slow to rise again
NEAR_ZERO = 1e-3  # a multiplier under this may be positive only because of that weight
_MAX_STEPS = 80
_TRIES = 8  # at one temperature
_LONGEST_STEPS = [[4.0], [2.0]]  # her own part, and the common one


class Wants(NamedTuple):
    """Each bidder wins target + log_weight / multiplier, some of it in auctions already settled."""

    target: Floats
    log_weight: Floats
    settled: Floats


class Guess(NamedTuple):
    multipliers: Floats
    margins: Floats  # two rows: how far below and above each the truth may lie, in logarithms
    temperature: float
    pools: float = 0.0  # how many the mean bidder is in at that temperature
    won: Floats = np.empty(0)  # under a feasible allocation
    fills: bool = False  # whether that meets every target
    trend: Floats = np.zeros((1, 1))  # rows of logarithms: the ends of the line it was moving on

    @property
    def box(self) -> Floats:
        """The least and the most that each multiplier may be, as `screen` takes them."""
        return (self.multipliers * np.exp(self.margins * [[-1], [1]]))[None]

    @property
    def boxes(self) -> Floats:
        """The `box` at each end of the trend. Auctions that both settle are settled in between."""
        return self.box * np.exp(self.trend)[:, None]


class _Standing:
    """How each bidder fares with her `shares`."""

    def __init__(self, wants: Wants, guess: Guess, shares: Shares, weight: float) -> None:
        self.shares, self.multipliers = shares, guess.multipliers
        multipliers, self.won = guess.multipliers, wants.settled + shares.won
        movable = (multipliers > 0) & (wants.target < np.inf)
        self.target = np.where(movable, wants.target, 0)
        self.log_weight = np.maximum(wants.log_weight, weight * self.target)
        shortfall = multipliers * (self.target - self.won) + self.log_weight
        self.free = movable & ((multipliers < 1) | (shortfall < 0))
        self.shortfall = shortfall * self.free
        # Her budget is filled however the pools are shared, so her multiplier need not be exact.
        self.filled = (multipliers < NEAR_ZERO) & (self.won - shares.at_risk > wants.target)
        self.filled &= wants.log_weight == 0
        self.unsure = self.free & ~self.filled
        # The same goes for her if her budget is out of reach.
        self.ample = ~self.free & ((self.won + 2 * shares.at_risk < self.target) | ~movable)
        self.pooled = float(shares.pools[~(self.filled | self.ample)].sum())
        # The width of the usual pool, and of hers.
        self.usual = (shares.widths.sum() + 1e-3 * guess.temperature) / (shares.pools.sum() + 1e-3)
        self.width = np.minimum((shares.widths + self.usual) / (shares.pools + 1), 1)

    def imbalance(self) -> tuple[float, float]:
        """The unsure bidders' shortfalls over their money at risk: on average, and in total."""
        miss = abs(self.shortfall[self.unsure])
        at_risk = (self.multipliers * self.shares.at_risk)[self.unsure] + TINY
        each = miss / np.maximum(at_risk, miss)
        return each.sum() / max(len(each), 1), miss.sum() / (max(at_risk.sum(), miss.sum()) + TINY)


def anneal(
    auctions: AuctionStream, wants: Wants, guess: Guess, capacity: int, is_sample: bool
) -> Guess:
    """A better guess. If the auctions are a sample, its margins allow for their noise."""
    n, (rounds, values) = len(wants.target), auctions.size
    room, may_fill = Pools.allocate(min(values, capacity)), not wants.log_weight.any()
    weight = _SAMPLE_WEIGHT if is_sample else _GUESS_WEIGHT
    radii = np.ones((2, n))  # how far her step may go: its own part, and the common one
    np.minimum(guess.margins[0] / 2, 1, out=radii[0], where=guess.margins[0] > 0)
    last, mean, drifts, tries, before = np.zeros((2, n)), np.zeros(n), [0.0], 0, np.inf
    for _ in range(_MAX_STEPS):
        multipliers, temperature = guess.multipliers, guess.temperature
        shares, pools = share(auctions, multipliers, temperature, room)
        guess = guess._replace(pools=pools.starts[-1] / n)
        if may_fill and (factor := _sink(wants, multipliers, shares.won, weight)) < 1:
            multipliers = factor * multipliers
            guess = guess._replace(multipliers=multipliers)
            shares.slope[:] *= factor
            pools.scaling[: pools.starts[-1]] *= factor
        now, tries = _Standing(wants, guess, shares, weight), tries + 1
        if may_fill and not is_sample:
            mean = (mean + now.won) / 2  # feasible too, and meets a target that `won` swings about
            for won in (now.won, mean):
                if (won * (1 - 1e-6) >= wants.target).all():  # with room for rounding
                    return guess._replace(won=won * (1 - 1e-6), fills=True)

        done, (average, total) = _is_cold(now, guess, before, rounds, is_sample), now.imbalance()
        if not is_sample and average > 0.5 and np.count_nonzero(now.unsure) > n / 10:
            done = False  # pools are few only because so many bidders are far off
        balanced = max(average, total) <= 0.25 if done and not is_sample else average <= 0.4
        ready, cooling = balanced or tries == _TRIES, 1.0
        if ready and not done:
            lost = np.count_nonzero(now.unsure & (shares.pools == 0))
            if not balanced and lost > 20 + np.count_nonzero(now.free) / 4:
                cooling = 0.25  # outside every pool, they cannot tell how far to move
            else:  # large pools thin out more slowly
                cooling, before = 4 if pools.starts[-1] > 3 * len(pools.starts) else 2, now.pooled
            tries = 0

        radii = np.maximum(radii, now.width / 2)
        step, common = _newton_step(now, pools, radii, cooling)
        multipliers = np.minimum(multipliers * np.exp(step), 1)
        guess = guess._replace(multipliers=multipliers, temperature=temperature / cooling)
        parts, spend = np.array([step - common, common]), multipliers * now.won * now.free
        radii *= np.where(parts * last < 0, 0.5, 1 + (abs(parts) > radii / 2))
        radii, last = np.minimum(radii, _LONGEST_STEPS), parts
        radii[0] /= min(cooling, 2)
        drifts.append(abs((spend * common).sum()) / (spend.sum() + TINY))
        if ready and done:
            break
    margins = _margins(now, radii[0], max(drifts[-2:]), is_sample)
    guess = guess._replace(margins=np.array([margins, margins]), won=now.won)
    return guess if is_sample else guess._replace(trend=_trend(now, pools, multipliers))


def _sink(wants: Wants, multipliers: Floats, won: Floats, weight: float) -> float:
    """The factor on all multipliers that balances the total, if none of them is held at 1.

    It changes no share, and saves the many steps that it would take to get there.
    """
    surplus = wants.settled + won - wants.target
    if (surplus[multipliers == 1] < 0).any():
        return 1.0
    weight *= wants.target.sum()
    return float(weight / max((multipliers * surplus).sum(), weight, TINY))


def _is_cold(now: _Standing, guess: Guess, before: float, rounds: int, is_sample: bool) -> bool:
    """Whether to stop cooling. With few pools a bidder, her winnings no longer respond smoothly."""
    if guess.temperature < (0.01 if now.pooled > 0.9 * before else 1e-7):
        return True  # no temperature parts a tie
    n, sure = len(now.won), np.count_nonzero(now.filled | now.ample)
    few = 8 * (n - sure) + 500 if is_sample else 12 * (n - sure) + 1000
    return bool(now.pooled <= few and (guess.temperature <= 1 or n > rounds))


def _newton_step(
    now: _Standing, pools: Pools, radii: Floats, cooling: float
) -> tuple[Floats, Floats]:
    """The change of each logarithm, and the part of it that is common to most bidders.

    Damping keeps each part within its radius, as in Levenberg and Marquardt's method. The common
    part changes few winners, so only the common shortfall damps it.
    """
    free, shares = now.free * 1.0, now.shares
    # Cooling makes each share lean further from an equal one, and the step allows for that.
    shortfall = now.shortfall - max(1 - 1 / cooling, 0) * now.multipliers * shares.lean * free
    headroom = -np.log(np.where(now.free, now.multipliers, 1))
    group = _common_group(now).astype(float)
    others = group * (1 - 1 / max(group.sum(), 1))  # alone, she has nobody to follow
    money = (now.multipliers * now.target + now.log_weight) * others
    shared = money * ((shortfall * others).sum() / (money.sum() + TINY))
    damping = (abs(shortfall - shared) / radii[0] + TINY) * free
    damping = np.maximum(damping - shares.slope, damping / 3)  # her own pools do part of it
    parts = damping * others / ((damping * group).sum() + TINY)
    near_one = headroom < radii[0]
    ceiling = near_one * np.maximum(shortfall, 0) / (headroom + 1e-12)
    diagonal = now.log_weight + damping + ceiling + abs(shared) / radii[1]

    def multiply(step: Floats) -> Floats:
        image: Floats = diagonal * step - damping * group * (parts * step).sum()
        add_response(pools, step, image)
        return image

    # A long common step has to be exactly common, which a few iterations would not make it.
    image = multiply(group)
    length = (shortfall * group).sum() / ((image * group).sum() + TINY)
    step, residual = length * group, shortfall - length * image
    inverse = free / (diagonal + shares.slope + TINY)
    precision = 0.05 if pools.starts[-1] > 20 * len(free) else 0.01  # many pools mix quickly
    slack = precision * abs(inverse * residual).sum() / len(free) + 1e-12
    conjugate_gradients(multiply, lambda left: inverse * left, step, residual, inverse / slack, 100)
    return step.clip(-6, 4), group * (parts * step).sum()


def _common_group(now: _Standing) -> NDArray[np.bool_]:
    """Who moves together: the free bidders whose pools have about the usual price.

    A bidder without pools joins them unless her multiplier is above all of theirs.
    """
    in_pools = now.free & (now.shares.pools > 0)
    prices = now.shares.slope / np.maximum(now.shares.pools, 1)  # up to a common factor
    usual = np.sort(prices[in_pools])[in_pools.sum() // 2] if in_pools.any() else 0
    near = in_pools & (prices > usual / 10) & (prices < usual * 10)
    below = now.multipliers <= 1.5 * now.multipliers.max(where=near, initial=0)
    group: NDArray[np.bool_] = near | (now.free & ~in_pools & below)
    return group


def _margins(now: _Standing, radius: Floats, drift: float, is_sample: bool) -> Floats:
    """Enough for each bidder to win or lose a few auctions, besides her shortfall and any noise."""
    shares, miss, doubt = now.shares, abs(now.shortfall), now.shares.at_risk
    margins: Floats = now.width * np.maximum(
        4 / (shares.pools + 1), 2.5 / np.sqrt(shares.pools + 6)
    )
    margins += miss / (shares.slope + miss / radius + TINY) * now.unsure
    if is_sample:
        noise = np.sqrt(shares.squares / (shares.won + TINY) * now.won)
        money, doubt = now.multipliers * noise, doubt + 3 * noise
        margins += 3 * money / (shares.slope + money / (10 * now.width) + TINY)
    at_one = ~now.free & (now.multipliers == 1)
    out_of_reach = ~now.free & ((now.won + 2 * doubt < now.target) | (now.target == 0))
    margins[out_of_reach | (now.filled & (now.won - doubt > now.target))] = 0
    # All who are under 1 may move together, which is as if those at 1 moved the other way.
    each = now.usual / (shares.pools[at_one].sum() + 1)  # the margin that adds about one contest
    together = min(0.1 * each * now.pooled + 2 * drift, each * (now.pooled + 1000))
    margins[at_one] += min(together, 50 * now.usual, 1)
    return margins


def _trend(now: _Standing, pools: Pools, multipliers: Floats) -> Floats:
    """From before the last step, which led to `multipliers`, to three more such steps.

    Bidders who mostly meet each other move slowly as a group, and in a large market some group has
    not arrived. Averaging over the pools leaves the part of a step that a group has in common.
    """
    step = np.log((multipliers + TINY) / (now.multipliers + TINY))
    common = step * (multipliers > NEAR_ZERO)
    for _ in range(4):
        response = np.zeros(len(step))
        add_response(pools, common, response)
        common = common - 0.7 * now.free * response / (now.shares.slope + TINY)
    return np.array([-step, (3 * common).clip(-2, 2)])

"""The compiled steps of the interior-point method.

Candidate j of a contest gets a share x_j of it, which is worth values_j × x_j to her. Solve

    maximise    Σ_i log_weight_i × ln(beyond_i) − unmet_i
    subject to  settled_i + Σ_{j of bidder i} values_j × x_j + unmet_i − beyond_i = target_i
                Σ_{j of contest t} x_j = places_t
                0 ≤ x_j ≤ 1,  unmet_i ≥ 0,  beyond_i ≥ 0

The duals of the two equations are bidder i's multiplier and contest t's price. Each bound gives a
pair of a `primal` and a `dual` number, stacked in this order:

    x_j                        and  how far her bid falls short of the contest's price
    1 − x_j, if places_t > 1   and  how far her bid exceeds that price
    unmet_i                    and  1 − her multiplier
    beyond_i                   and  her multiplier

At the solution each pair's product is zero, except that the last is log_weight_i. On the way,
products are kept near the `barrier` parameter times the pair's own fixed `unit`.
"""

from typing import NamedTuple

import numpy as np

from bidsim.market.metrics.optimum.fractional.auctions import Indices
from bidsim.market.metrics.optimum.fractional.kernels import bare_kernel
from bidsim.protocol.plugin import Floats

_MOST = 0.95  # how much of its way to zero a number goes, if it is held back


class Subproblem(NamedTuple):
    """The fields of `Contests`, and what the bidders hold and want."""

    starts: Indices
    places: Floats
    bidders: Indices
    values: Floats
    contest_of: Indices
    capped: Indices  # the candidates that need a bound of 1 on their share
    settled: Floats
    target: Floats
    log_weight: Floats


class Iterate(NamedTuple):
    """The current point, the step from it, and the Newton equations between them."""

    primal: Floats  # these five have an entry a pair
    dual: Floats
    primal_step: Floats
    dual_step: Floats
    unit: Floats
    scaling: Floats  # a candidate's change of share per unit change of its bid
    inverse_sums: Floats  # the inverse of its sum over a contest
    price_step: Floats
    won: Floats  # these three have an entry a bidder
    residual: Floats
    diagonal: Floats


@bare_kernel
def start(lp: Subproblem, state: Iterate, guess: Floats, spread: float) -> None:
    """Equal shares, multipliers a little under `guess`, and prices a little over the bids."""
    n, candidates, primal, dual = len(lp.target), len(lp.values), state.primal, state.dual
    unmet, beyond, cap = len(primal) - 2 * n, len(primal) - n, candidates
    unit, won = state.unit, state.won
    for i in range(n):
        dual[beyond + i], won[i] = guess[i] / (1 + spread), 0.0
    mean = 0.0  # added to each unit, since very uneven units shorten the steps
    for j in range(candidates):
        mean += guess[lp.bidders[j]] * lp.values[j] * len(lp.places) / (candidates * candidates)
    for t in range(len(lp.places)):
        top, share = 0.0, lp.places[t] / (lp.starts[t + 1] - lp.starts[t])
        for j in range(lp.starts[t], lp.starts[t + 1]):
            dual[j] = dual[beyond + lp.bidders[j]] * lp.values[j]
            top = max(top, dual[j])
        for j in range(lp.starts[t], lp.starts[t + 1]):
            over = top + mean / share
            primal[j], dual[j], unit[j] = share, top + over * spread - dual[j], over * share
            won[lp.bidders[j]] += share * lp.values[j]
            if lp.places[t] > 1:
                primal[cap], dual[cap], unit[cap] = 1 - share, over * spread, over * share
                dual[j] += over * spread
                cap += 1
    for i in range(n):
        multiplier = dual[beyond + i]
        cushion = 0.03 * won[i] + mean / multiplier
        unit[unmet + i] = unit[beyond + i] = multiplier * cushion
        dual[unmet + i] = 1 - multiplier
        spare = lp.target[i] + lp.log_weight[i] / multiplier - lp.settled[i] - won[i]
        primal[unmet + i] = (max(spare, 0) + cushion) * spread * multiplier / (1 - multiplier)
        primal[beyond + i] = (max(-spare, 0) + cushion) * spread + lp.log_weight[i] / multiplier


@bare_kernel
def linearise(lp: Subproblem, state: Iterate) -> tuple[float, float, float, float]:
    """Set up the Newton equations here. Returns the barrier, gap, mean gap and imbalance."""
    n, candidates, primal, dual = len(lp.target), len(lp.values), state.primal, state.dual
    scaling, unit, won = state.scaling, state.unit, state.won
    unmet, beyond = len(primal) - 2 * n, len(primal) - n
    for j in range(candidates):
        scaling[j] = dual[j] / primal[j]
    for c in range(len(lp.capped)):
        scaling[lp.capped[c]] += dual[candidates + c] / primal[candidates + c]
    for j in range(candidates):
        scaling[j] = 1 / scaling[j]

    for i in range(n):
        won[i] = 0.0
    multipliers, mean_gap = dual[beyond:], 0.0
    for t in range(len(lp.places)):
        shares = paid = short = total = 0.0
        for j in range(lp.starts[t], lp.starts[t + 1]):
            shares += primal[j]
            total += scaling[j]
            paid += primal[j] * multipliers[lp.bidders[j]] * lp.values[j]
            short += primal[j] * dual[j]
        mean_gap += short / (paid + short)
        state.inverse_sums[t] = 1 / total
        trim = min(lp.places[t] / shares, 1.0)  # so that rounding never makes `won` infeasible
        for j in range(lp.starts[t], lp.starts[t + 1]):
            won[lp.bidders[j]] += min(trim * primal[j], 1.0) * lp.values[j]

    gap = barrier = imbalance = 0.0
    for j in range(unmet):
        gap += primal[j] * dual[j]
    for i in range(n):
        # A product far below its log weight would leave nothing to hold the multiplier off zero.
        primal[beyond + i] = max(primal[beyond + i], 0.3 * lp.log_weight[i] / multipliers[i])
        short, extra = primal[unmet + i], primal[beyond + i]
        won[i] += lp.settled[i]
        state.residual[i] = lp.target[i] + extra - short - won[i]
        state.diagonal[i] = short / dual[unmet + i] + extra / multipliers[i]
        imbalance += abs(state.residual[i]) / (won[i] + short)
    for j in range(beyond):
        barrier += primal[j] * dual[j] / unit[j]
    return barrier / beyond, gap, mean_gap / len(lp.places), imbalance / n


@bare_kernel
def eliminate(lp: Subproblem, state: Iterate, aim: float, right: Floats) -> None:
    """Eliminate shares and prices from the Newton equations, leaving `right` for the multipliers.

    The step aims at the barrier `aim`, and allows for the second-order terms of the step in
    `state`. Leaves in `dual_step` the wanted change of each product, and in `primal_step` each
    candidate's own part of the right-hand side.
    """
    n, candidates, primal, dual = len(lp.target), len(lp.values), state.primal, state.dual
    wanted, step = state.dual_step, state.primal_step
    unmet, beyond = len(primal) - 2 * n, len(primal) - n
    for j in range(len(primal)):
        second_order = max(step[j], -primal[j]) * max(wanted[j], -dual[j])
        wanted[j] = aim * state.unit[j] - primal[j] * dual[j] - second_order
    for j in range(candidates):
        step[j] = wanted[j] / primal[j]
    for c in range(len(lp.capped)):
        step[lp.capped[c]] -= wanted[candidates + c] / primal[candidates + c]
    for i in range(n):
        wanted[beyond + i] += lp.log_weight[i]
        right[i] = state.residual[i] - wanted[unmet + i] / dual[unmet + i]
        right[i] += wanted[beyond + i] / dual[beyond + i]
    _keep_places(lp, state)
    for j in range(candidates):
        right[lp.bidders[j]] -= lp.values[j] * state.scaling[j] * step[j]


def _keep_places(lp: Subproblem, state: Iterate) -> None:
    """Move each contest's price so that the terms in `primal_step` leave its shares' sum alone."""
    step, price = state.primal_step, state.price_step
    for t in range(len(price)):
        price[t] = 0.0
    for j in range(len(lp.values)):
        price[lp.contest_of[j]] += state.scaling[j] * step[j]
    for j in range(len(lp.values)):
        step[j] -= price[lp.contest_of[j]] * state.inverse_sums[lp.contest_of[j]]


@bare_kernel
def complete(lp: Subproblem, state: Iterate, change: Floats) -> tuple[float, float]:
    """Complete the step from the multipliers' `change`. Returns how far each side can follow it."""
    n, candidates, primal, dual = len(lp.target), len(lp.values), state.primal, state.dual
    step, dual_step = state.primal_step, state.dual_step
    unmet = len(primal) - 2 * n
    for j in range(candidates):
        step[j] += lp.values[j] * change[lp.bidders[j]]
    _keep_places(lp, state)
    for j in range(candidates):
        step[j] *= state.scaling[j]
    for c in range(len(lp.capped)):
        step[candidates + c] = -step[lp.capped[c]]
    for j in range(unmet):
        dual_step[j] = (dual_step[j] - dual[j] * step[j]) / primal[j]
    for i in range(2 * n):
        j, move = unmet + i, -change[i] if i < n else change[i - n]
        step[j], dual_step[j] = (dual_step[j] - primal[j] * move) / dual[j], move
    return _reach(primal, step), _reach(dual, dual_step)


def _reach(point: Floats, step: Floats) -> float:
    # Positive floats are ordered like their bits, and a maximum of integers vectorises.
    fastest = np.int64(0)
    for j in range(len(point)):
        fastest = max(fastest, np.float64(-step[j] / point[j]).view(np.int64))
    return float(1 / np.int64(fastest).view(np.float64))


@bare_kernel
def barrier_after(pairs: Floats, count: int, primal_length: float, dual_length: float) -> float:
    """The barrier after a step, over the first `count` columns of the five arrays by pair."""
    total = 0.0
    for j in range(count):
        primal = max(pairs[0, j] + primal_length * pairs[2, j], 0.0)
        total += primal * max(pairs[1, j] + dual_length * pairs[3, j], 0.0) / pairs[4, j]
    return total / count


@bare_kernel
def advance(lp: Subproblem, state: Iterate, primal_length: float, dual_length: float) -> None:
    """Take the step, but hold back each number that would come too near zero.

    Each contest still sells its places and has one price, so only the bidders' equations suffer.
    """
    n, cap, primal, dual = len(lp.target), len(lp.values), state.primal, state.dual
    step, dual_step = state.primal_step, state.dual_step
    unmet, beyond = len(primal) - 2 * n, len(primal) - n
    for j in range(len(primal)):
        step[j] = max(min(_MOST * primal_length, 1.0) * step[j], -_MOST * primal[j])
        dual_step[j] *= min(_MOST * dual_length, 1.0)
    for i in range(n):
        move = min(max(dual_step[beyond + i], -_MOST * dual[beyond + i]), _MOST * dual[unmet + i])
        dual_step[beyond + i] -= move  # what is held back
        dual[unmet + i], dual[beyond + i] = dual[unmet + i] - move, dual[beyond + i] + move
        primal[unmet + i] += step[unmet + i]
        primal[beyond + i] += step[beyond + i]
    for t in range(len(lp.places)):
        gained = lost = rise = 0.0  # the last is what its price needs to stay above the bids
        for j in range(lp.starts[t], lp.starts[t + 1]):
            dual_step[j] += lp.values[j] * dual_step[beyond + lp.bidders[j]]
            lack = -_MOST * dual[j] - dual_step[j]
            if lp.places[t] > 1:  # here only the difference of her two duals is fixed
                lack = max(lack, -_MOST * dual[cap] - dual_step[cap], 0.0)
                dual[cap] = max(dual[cap] + dual_step[cap] + lack, (1 - _MOST) * dual[cap])
                dual_step[j], lack = dual_step[j] + lack, 0.0
                step[j] = min(step[j], _MOST * primal[cap])
                cap += 1
            gained, lost = gained + max(step[j], 0.0), lost + max(-step[j], 0.0)
            rise = max(rise, lack)
        for j in range(lp.starts[t], lp.starts[t + 1]):
            step[j] *= min(gained, lost) / (gained if step[j] > 0 else lost + 1e-300)
            primal[j] += step[j]
            dual[j] = max(dual[j] + dual_step[j] + rise, (1 - _MOST) * dual[j])
    for c in range(len(lp.capped)):
        primal[len(lp.values) + c] -= step[lp.capped[c]]

"""The compiled steps of the interior-point method.

The unknowns are pairs of a primal and a dual number, stacked in this order:

    a claim's share                  and  how far its bid falls short of the lot's price
    1 − share, in multi-winner lots  and  how far its bid exceeds that price
    a bidder's unmet target          and  1 − her multiplier
    her value beyond the target      and  her multiplier

At the solution each pair's product is zero, except that the last is the bidder's pull. On the way,
products are kept near a common *level* times the pair's own fixed scale.
"""

from typing import NamedTuple

import numpy as np

from bidsim.market.metrics.optimum.auctions import Indices
from bidsim.market.metrics.optimum.kernels import bare_kernel
from bidsim.protocol.plugin import Floats


class Programme(NamedTuple):
    """The fields of `Lots`, and what the bidders hold and want."""

    starts: Indices
    places: Floats
    bidders: Indices
    values: Floats
    lot_of: Indices
    capped: Indices  # the claims that need a bound of 1 on their share
    settled: Floats
    target: Floats
    pull: Floats


class State(NamedTuple):
    """The current point, the step from it, and the Newton equations between them."""

    primal: Floats  # these five have an entry a pair
    dual: Floats
    primal_step: Floats
    dual_step: Floats
    scale: Floats
    give: Floats  # a claim's change of share per unit change of its bid
    lot_give: Floats  # the inverse of its sum over a lot
    price_step: Floats
    won: Floats  # these three have an entry a bidder
    residual: Floats
    diagonal: Floats


@bare_kernel
def start(lp: Programme, state: State, guess: Floats, spread: float) -> None:
    """Equal shares, multipliers a little under `guess`, and prices a little over the bids."""
    n, claims, primal, dual = len(lp.target), len(lp.values), state.primal, state.dual
    unmet, beyond, cap = len(primal) - 2 * n, len(primal) - n, claims
    scale, won = state.scale, state.won
    for i in range(n):
        dual[beyond + i], won[i] = guess[i] / (1 + spread), 0.0
    mean = 0.0  # added to each scale, since very uneven scales shorten the steps
    for j in range(claims):
        mean += guess[lp.bidders[j]] * lp.values[j] * len(lp.places) / (claims * claims)
    for t in range(len(lp.places)):
        top, share = 0.0, lp.places[t] / (lp.starts[t + 1] - lp.starts[t])
        for j in range(lp.starts[t], lp.starts[t + 1]):
            dual[j] = dual[beyond + lp.bidders[j]] * lp.values[j]
            top = max(top, dual[j])
        for j in range(lp.starts[t], lp.starts[t + 1]):
            over = top + mean / share
            primal[j], dual[j], scale[j] = share, top + over * spread - dual[j], over * share
            won[lp.bidders[j]] += share * lp.values[j]
            if lp.places[t] > 1:
                primal[cap], dual[cap], scale[cap] = 1 - share, over * spread, over * share
                dual[j] += over * spread
                cap += 1
    for i in range(n):
        multiplier = dual[beyond + i]
        cushion = 0.03 * won[i] + mean / multiplier
        scale[unmet + i] = scale[beyond + i] = multiplier * cushion
        dual[unmet + i] = 1 - multiplier
        spare = lp.target[i] + lp.pull[i] / multiplier - lp.settled[i] - won[i]
        primal[unmet + i] = (max(spare, 0) + cushion) * spread * multiplier / (1 - multiplier)
        primal[beyond + i] = (max(-spare, 0) + cushion) * spread + lp.pull[i] / multiplier


@bare_kernel
def linearise(lp: Programme, state: State) -> tuple[float, float, float, float]:
    """Set up the Newton equations here. Returns the point's level, waste, blur and imbalance."""
    n, claims, primal, dual = len(lp.target), len(lp.values), state.primal, state.dual
    give, scale, won = state.give, state.scale, state.won
    unmet, beyond = len(primal) - 2 * n, len(primal) - n
    for j in range(claims):
        give[j] = dual[j] / primal[j]
    for c in range(len(lp.capped)):
        give[lp.capped[c]] += dual[claims + c] / primal[claims + c]
    for j in range(claims):
        give[j] = 1 / give[j]

    for i in range(n):
        won[i] = 0.0
    multipliers, blur = dual[beyond:], 0.0
    for t in range(len(lp.places)):
        shares = paid = short = total = 0.0
        for j in range(lp.starts[t], lp.starts[t + 1]):
            shares += primal[j]
            total += give[j]
            paid += primal[j] * multipliers[lp.bidders[j]] * lp.values[j]
            short += primal[j] * dual[j]
        blur += short / (paid + short)
        state.lot_give[t] = 1 / total
        trim = min(lp.places[t] / shares, 1.0)  # so that rounding never makes `won` infeasible
        for j in range(lp.starts[t], lp.starts[t + 1]):
            won[lp.bidders[j]] += min(trim * primal[j], 1.0) * lp.values[j]

    waste = level = imbalance = 0.0
    for j in range(unmet):
        waste += primal[j] * dual[j]
    for i in range(n):
        # A product far below its pull would leave nothing to hold the multiplier off zero.
        primal[beyond + i] = max(primal[beyond + i], 0.3 * lp.pull[i] / multipliers[i])
        short, extra = primal[unmet + i], primal[beyond + i]
        won[i] += lp.settled[i]
        state.residual[i] = lp.target[i] + extra - short - won[i]
        state.diagonal[i] = short / dual[unmet + i] + extra / multipliers[i]
        imbalance += abs(state.residual[i]) / (won[i] + short)
    for j in range(beyond):
        level += primal[j] * dual[j] / scale[j]
    return level / beyond, waste, blur / len(lp.places), imbalance / n


@bare_kernel
def eliminate(lp: Programme, state: State, aim: float, trust: float, right: Floats) -> None:
    """Eliminate shares and prices from the Newton equations, leaving `right` for the multipliers.

    The step aims at the level `aim`, and allows for a share `trust` of the last step's
    second-order terms.
    Leaves in `dual_step` the wanted change of each product, and in `primal_step` each claim's push.
    """
    n, claims, primal, dual = len(lp.target), len(lp.values), state.primal, state.dual
    wanted, step = state.dual_step, state.primal_step
    unmet, beyond = len(primal) - 2 * n, len(primal) - n
    for j in range(len(primal)):
        wanted[j] = aim * state.scale[j] - primal[j] * dual[j] - trust * step[j] * wanted[j]
    for j in range(claims):
        step[j] = wanted[j] / primal[j]
    for c in range(len(lp.capped)):
        step[lp.capped[c]] -= wanted[claims + c] / primal[claims + c]
    for i in range(n):
        wanted[beyond + i] += lp.pull[i]
        right[i] = state.residual[i] - wanted[unmet + i] / dual[unmet + i]
        right[i] += wanted[beyond + i] / dual[beyond + i]
    _keep_places(lp, state)
    for j in range(claims):
        right[lp.bidders[j]] -= lp.values[j] * state.give[j] * step[j]


def _keep_places(lp: Programme, state: State) -> None:
    """Move each lot's price so that the pushes in `primal_step` leave its shares' sum alone."""
    step, price = state.primal_step, state.price_step
    for t in range(len(price)):
        price[t] = 0.0
    for j in range(len(lp.values)):
        price[lp.lot_of[j]] += state.give[j] * step[j]
    for j in range(len(lp.values)):
        step[j] -= price[lp.lot_of[j]] * state.lot_give[lp.lot_of[j]]


@bare_kernel
def complete(lp: Programme, state: State, change: Floats) -> tuple[float, float]:
    """Complete the step from the multipliers' `change`. Returns how far each side can follow it."""
    n, claims, primal, dual = len(lp.target), len(lp.values), state.primal, state.dual
    step, dual_step = state.primal_step, state.dual_step
    unmet = len(primal) - 2 * n
    for j in range(claims):
        step[j] += lp.values[j] * change[lp.bidders[j]]
    _keep_places(lp, state)
    for j in range(claims):
        step[j] *= state.give[j]
    for c in range(len(lp.capped)):
        step[claims + c] = -step[lp.capped[c]]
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
def level_after(pairs: Floats, count: int, primal_length: float, dual_length: float) -> float:
    """The level after a step, over the first `count` columns of the state's five arrays by pair."""
    total = 0.0
    for j in range(count):
        primal = pairs[0, j] + primal_length * pairs[2, j]
        total += primal * (pairs[1, j] + dual_length * pairs[3, j]) / pairs[4, j]
    return total / count

"""A tight bracket for the built-in valuations, from compiled sweeps over the auctions.

A sweep takes back each auction's slots and gives them to the bidders who gain most at the margin.
Budgets and capped pools have kinks, at which such a search would stall, so each has a multiplier
that falls while it is overfilled (the exponential method of multipliers). The allocation gives the
lower bound. The multipliers give the upper one: each pool's curve lies under its tangent, and with
tangents in their place every auction can be solved alone.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from bidsim.agents.valuations.cap import Cap
from bidsim.agents.valuations.pooled import CAPPED, EXPONENTIAL, LOGARITHMIC, Pooled, rise
from bidsim.compiler.functions import kernel
from bidsim.market.metrics.optimum.bracket import Optimum, check_bound
from bidsim.market.metrics.optimum.fractional.auctions import NO_WEIGHTS, FlatBlock, flatten
from bidsim.market.metrics.optimum.ranking import insert_ranked
from bidsim.market.metrics.optimum.submodular.problem import Problem
from bidsim.market.values.base import Block, read_only
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints
from bidsim.protocol.valuation import Valuation

MAX_POOLS = 30_000_000
_SWEEPS = 60
_KEPT_VALUES = 2**24  # between sweeps; a larger market is read again for each
_STIFFNESS = 3.0
_TINY = 1e-12
_SEARCH, _POLISH, _BOUND = range(3)


class _Allocation(NamedTuple):
    # By bidder.
    first_row: Ints  # of her layout, in `starts`
    first_pool: Ints
    curves: Ints
    qualities: Floats
    targets: Floats
    budgets: Floats
    values: Floats  # over her ROI target
    anchors: Floats  # her budget's multiplier, as it stood after the last sweep
    weights: Floats  # the same, as it responds to her present value
    steepest: Floats  # no slope of her pools is above it
    # The layouts, end to end.
    starts: Ints
    pools: Ints
    shares: Floats
    # By pool.
    sizes: Floats
    levels: Floats
    pool_anchors: Floats
    slopes: Floats


def understands(valuation: Valuation | None) -> bool:
    """Whether its pools say all about it. A user's subclass may have changed the rules."""
    rules = ("start", "gain", "add")
    cls = type(valuation)
    return valuation is None or all(getattr(cls, rule) is getattr(Pooled, rule) for rule in rules)


def bracket(problem: Problem, tolerance: float) -> Optimum:
    state, ceiling = _start(problem)
    winners: list[Any] = []  # by block: for each auction and slot, its winner's place in the row
    kept = _if_few(problem)

    def sweep(mode: int, stiffness: float = 0.0) -> float:
        total = 0.0
        state.steepest[:] = np.maximum.reduceat(state.slopes, state.first_pool[:-1])
        for b, (block, rates) in enumerate(kept or problem.auctions()):
            if b == len(winners):
                winners.append(np.full((block.values.shape[0], len(rates)), -1, np.int32))
            bids = flatten(block.values, rates, NO_WEIGHTS)
            labels = np.zeros(len(winners[b])) if block.segments is None else block.segments
            segments = read_only(np.ascontiguousarray(labels, np.int64))
            total += _sweep(state, rates, winners[b], mode, stiffness, bids, segments)
        return total

    def welfare() -> float:
        return float(np.minimum(state.values, state.budgets).sum())

    lower, upper, multipliers = problem.reached, ceiling, np.zeros(len(problem.budgets))
    funded, capped = state.budgets > 0, state.curves.repeat(np.diff(state.first_pool)) == CAPPED
    for count in range(_SWEEPS):
        stiffness = _STIFFNESS / (1 + count / 10)
        # Those who win nothing in this sweep must respond too.
        fullness = state.values[funded] / state.budgets[funded]
        state.weights[funded] = _respond(state.anchors[funded], fullness, stiffness)
        fullness = state.levels[capped] / state.sizes[capped]
        state.slopes[capped] = _respond(state.pool_anchors[capped], fullness, stiffness)
        sweep(_SEARCH, stiffness)
        lower = max(lower, welfare())
        state.anchors[:], state.pool_anchors[:] = state.weights, state.slopes
        if (bound := sweep(_BOUND) + _intercept(state)) < upper:
            upper, multipliers = bound, state.anchors.copy()
        if upper - lower <= tolerance * upper * 0.99:
            break
    else:
        for _ in range(3):
            sweep(_POLISH)
            lower = max(lower, welfare())
    check_bound(lower, upper)
    return Optimum(lower * (1 - 1e-9), max(lower, upper) * (1 + 1e-9), multipliers, tolerance)


def _if_few(problem: Problem) -> list[tuple[Block, Floats]]:
    """All the auctions, or none if they would take much memory."""
    kept, size = [], 0
    for block, rates in problem.auctions():
        kept.append((block._replace(values=block.values.copy()), rates))  # a model may reuse them
        size += block.values.size + block.values.shape[0]
        if size > _KEPT_VALUES:
            return []
    return kept


def _start(problem: Problem) -> tuple[_Allocation, float]:
    """The state of having won nothing, and the welfare of winning without end."""
    additive = Cap(limit=1).layout(problem.segments)._replace(sizes=np.array([math.inf]))
    budgets, layouts, count = problem.budgets.copy(), [], 0
    for i, valuation in enumerate(problem.valuations):
        layout = valuation.layout(problem.segments) if isinstance(valuation, Pooled) else additive
        if type(valuation) is Cap:  # one cap on all her wins is just another budget
            budgets[i] = min(budgets[i], layout.sizes[0] / problem.roi_targets[i])
            layout = additive
        layouts.append(layout)
        count += len(layout.sizes)
        if count > MAX_POOLS:
            raise InputError(
                f"the optimum takes at most {MAX_POOLS:,} pairs of a bidder with a valuation and "
                "a segment or audience; merge some segments"
            )
    keys = [(id(each.starts), id(each.pools), id(each.shares)) for each in layouts]
    distinct = dict(zip(keys, layouts, strict=True))
    shared = list(distinct.values())
    rows = {key: k * (problem.segments + 1) for k, key in enumerate(distinct)}
    offsets = np.cumsum([0, *(len(layout.pools) for layout in shared)])
    state = _Allocation(
        np.array([rows[key] for key in keys]),
        np.cumsum([0, *(len(layout.sizes) for layout in layouts)]),
        np.array([layout.curve for layout in layouts]),
        problem.qualities,
        problem.roi_targets,
        budgets,
        np.zeros(len(budgets)),
        np.sign(budgets),
        np.sign(budgets),
        np.ones(len(budgets)),
        np.concatenate([each.starts + at for each, at in zip(shared, offsets, strict=False)]),
        np.concatenate([layout.pools for layout in shared]),
        np.concatenate([layout.shares for layout in shared]),
        np.concatenate([layout.sizes for layout in layouts]),
        np.zeros(count),
        np.ones(count),
        np.ones(count),
    )
    full = np.add.reduceat(state.sizes, state.first_pool[:-1]) / state.targets
    full[state.curves == LOGARITHMIC] = math.inf
    return state, float(np.minimum(budgets, full).sum())


def _intercept(state: _Allocation) -> float:
    """What the tangents to every pool's curve and to every budget's kink give for nothing."""
    slope, curve = state.pool_anchors, np.repeat(state.curves, np.diff(state.first_pool))
    heights = np.select(
        [curve == EXPONENTIAL, curve == LOGARITHMIC],
        [1 - slope + xlogy(slope, slope), slope - 1 - np.log(slope)],
        1 - slope,
    )
    free = np.add.reduceat(heights * np.where(slope < 1, state.sizes, 0), state.first_pool[:-1])
    binding = np.where(state.anchors < 1, state.budgets, 0)  # an unlimited budget's stays at 1
    return float((state.anchors * free / state.targets + (1 - state.anchors) * binding).sum())


@kernel
def _sweep(
    state: _Allocation,
    rates: Floats,
    winners: Any,
    mode: int,
    stiffness: float,
    bids: FlatBlock,
    segments: Ints,
) -> float:
    """Deal each auction's slots again or, for the bound, only total their best scores."""
    starts, bidders, values = bids.starts, bids.bidders, bids.values
    slots, total = len(rates), 0.0
    best, places = np.zeros(slots), np.zeros(slots, np.int32)
    qualities, weights, steepest = state.qualities, state.weights, state.steepest
    for t in range(len(segments)):
        first, segment = starts[t], segments[t]
        for sign in (-1.0, 1.0):
            if sign > 0:
                for k in range(slots):
                    best[k], places[k] = 0.0, -1
                for j in range(bids.stops[t] - first):
                    i = j if bids.dense else int(bidders[first + j])
                    # Most bidders are too far behind to be worth scoring.
                    most = qualities[i] * (1.0 if mode == _POLISH else weights[i] * steepest[i])
                    if values[first + j] * most > best[slots - 1] * state.targets[i]:
                        score = _score(state, i, segment, values[first + j], rates[-1], mode)
                        insert_ranked(best, places, score, j)
            for k in range(slots):
                if mode == _BOUND:
                    total += best[k] * rates[k] if sign > 0 else 0.0
                    continue
                winners[t, k] = j = places[k] if sign > 0 else winners[t, k]
                if j >= 0:
                    i = j if bids.dense else int(bidders[first + j])
                    _add_win(state, i, segment, sign * values[first + j] * rates[k], stiffness)
    return total


def _score(state: _Allocation, i: int, segment: int, value: float, rate: float, mode: int) -> float:
    """A win's worth per unit of click rate, in the last slot, where it is highest."""
    row, curve, total = state.first_row[i] + segment, state.curves[i], 0.0
    for k in range(state.starts[row], state.starts[row + 1]):
        pool = state.first_pool[i] + state.pools[k]
        added, size = value * state.qualities[i] * rate * state.shares[k], state.sizes[pool]
        if mode == _POLISH:
            total += rise(curve, size, state.levels[pool], added)
        else:
            total += state.slopes[pool] * (min(added, size) if curve == CAPPED else added)
    total /= state.targets[i]
    if mode == _POLISH:
        return float(min(total, state.budgets[i] - state.values[i]) / rate)
    return float(state.weights[i] * total / rate)


def _add_win(state: _Allocation, i: int, segment: int, value: float, stiffness: float) -> None:
    """Give her a win or, if `value` is negative, take it back."""
    row, curve = state.first_row[i] + segment, state.curves[i]
    for k in range(state.starts[row], state.starts[row + 1]):
        pool = state.first_pool[i] + state.pools[k]
        added, size = value * state.qualities[i] * state.shares[k], state.sizes[pool]
        added = max(-size, min(added, size)) if curve == CAPPED else added
        before = state.levels[pool]
        state.levels[pool] = level = max(before + added, 0.0)
        change = rise(curve, size, min(before, level), abs(added))
        state.values[i] += math.copysign(change, added) / state.targets[i]
        if curve == CAPPED:
            state.slopes[pool] = _respond(state.pool_anchors[pool], level / size, stiffness)
        else:
            slope = math.exp(-level / size) if curve == EXPONENTIAL else size / (size + level)
            state.slopes[pool] = max(slope, _TINY)
        state.steepest[i] = max(state.steepest[i], state.slopes[pool])
    state.weights[i] = _respond(state.anchors[i], state.values[i] / state.budgets[i], stiffness)


def _respond(anchor: Any, fullness: Any, stiffness: float) -> Any:
    """A multiplier rises while its budget or pool has room, and falls while it overflows."""
    return np.minimum(1.0, np.maximum(_TINY, anchor * np.exp(stiffness * (1 - fullness))))

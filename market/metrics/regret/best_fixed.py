"""The best fixed multiplier in hindsight, by branch and bound over ranges of multipliers."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bidsim.market.engine.terms import BUDGET_EPSILON
from bidsim.market.metrics.regret.history import History, may_overbid
from bidsim.market.metrics.regret.replay import LANES, ROI_TOLERANCE, condense, replay
from bidsim.market.metrics.regret.submodular import best_fixed_submodular
from bidsim.market.metrics.regret.winnable import REQUIRED, ROUND, SpendCurve, winnable_slots
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

_RANGES = LANES // 2  # in one pass; the other lanes replay their lowest multipliers
_PARENTS = 4  # the most ranges that one pass divides

# A range is settled at a relative gap of _FINE or, once _EFFORT slots have been replayed, of
# _COARSE. One that holds a jump may never get there, so it is given up at the width _NARROW, which
# is far below the rounding that the engine forgives in a budget.
_FINE, _COARSE, _EFFORT, _NARROW = 1e-6, 1e-4, 2**20, 2.0**-36
# A search that is slow to settle may go on for this many passes or, in a small market, for her
# share of this much work, counted in slots. So time stays linear in the number of winnable slots.
_LEAST_PASSES, _WORK, _WORK_OF_A_PASS = 64, 2**26, 4_000
_IGNORED = 1e300  # as the best result so far, it leaves nothing to search for


class Best(NamedTuple):
    """The best multipliers found for utility and for value, and what they earn."""

    utility: float
    utility_multiplier: float
    value: float
    value_multiplier: float
    accuracy: float  # no multiplier beats either result by more than this share of it


class _Range(NamedTuple):
    low: float
    high: float
    bounds: tuple[float, float]  # on utility and on value


def best_fixed(history: History, table: Floats, curve: SpendCurve) -> Best:
    """The most utility, and the most value, that bidding λ × value / ROI target throughout would
    have had under her budgets. `table` holds the slots that λ ≤ 1 wins.

    Utility is over λ ≤ 1. So is value, unless she has an ROI target: then it is over every λ that
    keeps the target in each budget period.
    """
    bidder = history.bidder
    if bidder.valuation:
        return Best(*best_fixed_submodular(history))
    if bidder.max_bid and bidder.when_short == "skip" and history.budgets.min() < math.inf:
        raise InputError(
            f"the audit cannot replay {history.run.names[history.index]}, who has both a max_bid "
            'and when_short = "skip"; leave one of them out'
        )
    best = _search(history, table, curve, with_target=False)
    if not may_overbid(bidder):
        return best
    table = winnable_slots(history, overbid=True)
    higher = _search(history, table, SpendCurve(table), with_target=True)
    return Best(*best[:2], *higher[2:4], max(best.accuracy, higher.accuracy))


def _search(history: History, table: Floats, curve: SpendCurve, with_target: bool) -> Best:
    """`with_target`, it seeks only value, and only from multipliers that keep her ROI target."""
    if not len(table):
        return Best(0.0, 0.0, 0.0, 0.0, 0.0)
    budgets, caps = history.budgets, history.bidder.when_short == "cap"
    starts = table[:, ROUND].searchsorted(history.bounds)
    work = _WORK // len(history.run.names)
    most_passes = max(_LEAST_PASSES, work // (len(table) + _WORK_OF_A_PASS))
    # For utility and for value: the result, and its multiplier.
    best = [(_IGNORED if with_target else 0.0, 0.0), (0.0, 0.0)]
    rounding = max(1e-12 * float(curve.value.max()), 1e-300)
    worth = curve.value * _keeps_target(table, starts, curve) if with_target else curve.value

    def note(objective: int, result: float, multiplier: float) -> None:
        # Gains the size of rounding would only move the multiplier to the very edge of a jump.
        if result > best[objective][0] * (1 + BUDGET_EPSILON):
            best[objective] = float(result), float(multiplier)

    def gap(each: _Range) -> float:
        pairs = zip(each.bounds, best, strict=True)
        return max((bound - found - rounding) / max(found, rounding) for bound, (found, _) in pairs)

    ranges: deque[_Range] = deque()
    settled: list[_Range] = []
    room = np.empty((len(table) + len(budgets), table.shape[1]))
    fresh = _first_ranges(curve, float(budgets.sum() - table[:, REQUIRED].max()))
    for passes in range(1, most_passes + 1):
        lows, highs = zip(*fresh, *fresh[-1:] * (_RANGES - len(fresh)), strict=True)
        firsts = condense(table, starts, budgets, min(lows), max(highs), room)
        found = replay(room, firsts, budgets, caps, np.array(lows * 2), np.array(highs + lows))
        utility, value, short, margin = found.tolist()
        for k, (low, high) in enumerate(fresh):
            note(0, utility[_RANGES + k], low)
            if not with_target or margin[_RANGES + k] >= 0:
                note(1, value[_RANGES + k], low)
            if with_target and margin[k] < 0:
                continue
            if short[k] and _is_divisible(curve, low, high):
                ranges.append(_Range(low, high, (utility[k], value[k])))
            elif (part := _inside(curve, low, high)).start < part.stop:
                # The budget never binds here. Between two ratios a higher bid only costs more.
                surplus = curve.value[part] - curve.spend[part]
                for objective, results in enumerate([surplus, worth[part]]):
                    note(objective, results.max(), curve.ratios[part][results.argmax()])
        # Oldest first: by the highest bound, a few jumps would keep the rest from being tried.
        enough = _FINE if passes * len(table) < _EFFORT else _COARSE
        parents: list[_Range] = []
        while ranges and len(parents) < _PARENTS and passes < most_passes:
            each = ranges.popleft()
            (parents if gap(each) > enough else settled).append(each)
        if not parents:
            break
        fresh = [part for each in parents for part in _split(curve, each, _RANGES // len(parents))]
    return Best(*best[0], *best[1], max([0.0, *map(gap, settled), *map(gap, ranges)]))


def _keeps_target(table: Floats, starts: Ints, curve: SpendCurve) -> Floats:
    """1 for each of the curve's ratios that, with no budget, keeps her target in every period."""
    changes = np.zeros(len(curve.ratios) + 1, np.int64)  # in the number of periods that miss it
    for first, end in pairwise(np.unique(starts).tolist()):
        own = curve if end - first == len(table) else SpendCurve(table[first:end])
        spare = own.value * (1 + ROI_TOLERANCE) - own.base
        # Entry j misses it from the multiplier that pays all of `spare` up to the next entry.
        limits = np.divide(spare, own.slope, np.copysign(np.inf, spare), where=own.slope > 0)
        edges = np.append(curve.ratios.searchsorted(own.ratios), len(curve.ratios))
        misses = np.clip(curve.ratios.searchsorted(limits, "right"), edges[:-1], edges[1:])
        np.add.at(changes, misses, 1)
        changes[edges[1:]] -= 1
    return np.where(changes.cumsum()[:-1] > 0, 0.0, 1.0)


def _first_ranges(curve: SpendCurve, affordable: float) -> list[tuple[float, float]]:
    """One range for the multipliers that spend at most `affordable`, then ever wider ones."""
    ratios = curve.ratios
    kink = max(int(np.searchsorted(curve.spend, affordable)) - 1, 0)
    above = len(ratios) - kink
    steps = {int(above ** (k / (_RANGES - 1))) - 1 for k in range(_RANGES - 1)}
    return _between(
        ratios[sorted({0, *(kink + step for step in steps)})].tolist(), max(ratios[-1], 1.0)
    )


def _inside(curve: SpendCurve, low: float, high: float) -> slice:
    """The ratios above `low`, up to `high`."""
    return slice(*curve.ratios.searchsorted((low, high), "right").tolist())


def _is_divisible(curve: SpendCurve, low: float, high: float) -> bool:
    return high - low > _NARROW * high or len(curve.ratios[_inside(curve, low, high)]) > 0


def _split(curve: SpendCurve, whole: _Range, parts: int) -> list[tuple[float, float]]:
    """Divide a range where new slots come within reach or, if none does, evenly."""
    low, high, _ = whole
    inner = curve.ratios[_inside(curve, low, high)]
    if len(inner):
        cuts = [float(inner[len(inner) * k // parts]) for k in range(1, parts)]
    else:
        cuts = [low + (high - low) * k / parts for k in range(1, parts)]
    return _between(sorted({low, *cuts}), high)


def _between(cuts: list[float], end: float) -> list[tuple[float, float]]:
    return [*((low, math.nextafter(high, 0)) for low, high in pairwise(cuts)), (cuts[-1], end)]

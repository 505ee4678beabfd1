"""The best fixed multiplier in hindsight, by branch and bound over ranges of multipliers."""

import math
from typing import NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.engine.terms import BUDGET_EPSILON
from bidsim.market.metrics.regret.afforded import best_afforded
from bidsim.market.metrics.regret.history import History, may_overbid
from bidsim.market.metrics.regret.purchase import binned, purchase
from bidsim.market.metrics.regret.replay import Budgets, budgets_of, replay
from bidsim.market.metrics.regret.submodular import best_fixed_submodular
from bidsim.market.metrics.regret.winnable import GAIN, LEAST, RATIO, Memory, Slots
from bidsim.protocol.plugin import Floats, Ints

# A range is settled at a relative gap of _FINE or, once a tenth of the work allowed is done, of
# _COARSE. One that holds a jump may never get there, so it is given up at the width _NARROW, which
# is far below the rounding that the engine forgives in a budget.
_FINE, _COARSE, _NARROW = 1e-8, 1e-4, 2.0**-36
# A search that is slow to settle may replay so many times her slots or, in a small market, her
# share of so many slots. It always gets _LEAST_WORK, since few slots can need as many ranges as
# many do. So time stays linear in the numbers of bidders and winnable slots.
_PASSES, _WORK, _LEAST_WORK, _WORK_OF_A_RANGE = 2**10, 2**29, 2**24, 100
# A gap that is still _LOOSE after that tenth will not close. The search then goes on only for a
# better result: up to a quarter of the work, in ranges within _NEAR widths of the best so far.
_LOOSE, _NEAR = 0.1, 4
_FEW_ROWS = 2**8
# The best multipliers are mostly near the one that spends her budgets. The first cuts are at these
# multiples of it, so that the ranges further off can be ruled out in one pass each.
_FIRST_CUTS = 1.3, 1.08, 0.92
_COPIES, _ROWS = 2, 2**16  # the ranges' own tables hold so many times her slots, and so many more


class Best(NamedTuple):
    """The best multipliers found for utility and for value, and what they earn."""

    utility: float
    utility_multiplier: float
    value: float
    value_multiplier: float
    accuracy: float  # no multiplier beats either result by more than this share of it


class _Pair(NamedTuple):
    """A number for each objective."""

    utility: float
    value: float


class _Range(NamedTuple):
    """Multipliers to replay, with the bounds and the slots of the range that they are part of."""

    low: float
    high: float
    untried: bool  # whether `low` is yet to be replayed by itself
    bounds: _Pair
    slots: Slots


def best_fixed(history: History, slots: Slots, memory: Memory) -> Best:
    """The most utility, and the most value, that bidding λ × value / ROI target throughout would
    have had under her budgets. `slots` are those that she could have won.

    Utility is over λ ≤ 1. So is value, unless she has an ROI target: then it is over every λ that
    keeps the target in each budget period or, with drawn clicks, over the run.
    """
    bidder = history.bidder
    if bidder.valuation:
        return Best(*best_fixed_submodular(history))
    table, starts = slots
    room = memory.table(len(table) + len(starts))
    work = max(_PASSES * len(table), _WORK // len(history.run.names), _LEAST_WORK)
    terms = budgets_of(history, slots), may_overbid(bidder)
    return Best(*_search(table, starts, room, *terms, work))


@kernel
def _search(
    table: Floats,
    starts: Ints,
    room: Floats,
    budgets: Budgets,
    has_target: bool,
    work: int,
) -> tuple[float, float, float, float, float]:
    """The fields of `Best`. Each range that may beat the best so far is cut in two, and the upper
    part's lowest multiplier is tried.

    It goes breadth first: by the highest bound, a few jumps would keep the rest from being tried.
    """
    top, last, total = _extent(table)
    rounding = max(1e-12 * total, 1e-300)
    slots, shorter = Slots(table, starts), Slots(room, np.zeros(len(starts), np.int64))
    best = multipliers = settled = _Pair(0.0, 0.0)  # the last bounds the ranges that are settled
    unknown, done = _Pair(math.inf, math.inf), 0
    guess = min(purchase(binned(table), budgets.amounts.sum()).multiplier, last)
    ranges, high = [_Range(guess, guess, False, unknown, slots)], top
    for multiple in _FIRST_CUTS:
        low = multiple * guess
        if guess < last and LEAST < low < 1:
            ranges.append(_Range(low, high, True, unknown, slots))
            high = np.nextafter(low, 0.0)
    ranges.append(_Range(LEAST, high, True, unknown, slots))
    while len(ranges):
        wider, ranges, held = ranges, ranges[:0], 0
        for low, high, untried, bounds, slots in wider:
            enough = math.inf if done > work else _COARSE if done > work // 10 else _FINE
            widest = max(_gap(bounds, best, rounding), _gap(settled, best, rounding))
            is_loose = done > work // 10 and low < high and widest > _LOOSE
            if is_loose and (done > work // 4 or not _is_near(multipliers, low, high)):
                enough = math.inf
            if _gap(bounds, best, rounding) > enough:
                utility, value, keeps, afforded = replay(slots, budgets, low, high, shorter)
                done += len(slots.table) + _WORK_OF_A_RANGE
                bounds = _Pair(
                    utility if low <= 1 else 0.0, value if keeps or not has_target else 0.0
                )
                if low == high:
                    best, multipliers = _improved(best, multipliers, bounds, low)
                    continue
                if afforded and high <= 1 and utility > best.utility:
                    found, at, utility = best_afforded(room, shorter.starts[-1], low, high)
                    best, multipliers = _improved(best, multipliers, _Pair(found, 0.0), at)
                    bounds = _Pair(utility, bounds.value)
            if _gap(bounds, best, rounding) <= enough:
                settled = _Pair(max(settled[0], bounds[0]), max(settled[1], bounds[1]))
                continue
            count = shorter.starts[-1]
            if 4 * count < 3 * len(slots.table) and held < _COPIES * len(table) + _ROWS:
                slots, held = Slots(room[:count].copy(), shorter.starts.copy()), held + count
            cut = _cut(room, count, low, high)
            # The least bid is seldom the best, so it waits while that makes it cheaper to try.
            waits = untried and low == LEAST and cut > low and count > _FEW_ROWS
            if untried and not waits:
                ranges.append(_Range(low, low, False, bounds, slots))
            if cut > low:
                ranges.append(_Range(low, np.nextafter(cut, 0.0), waits, bounds, slots))
                ranges.append(_Range(cut, high, True, bounds, slots))
    accuracy = max(_gap(settled, best, rounding), 0.0)
    return best.utility, multipliers.utility, best.value, multipliers.value, accuracy


def _extent(table: Floats) -> tuple[float, float, float]:
    """The highest multiplier to try, the highest ratio up to 1, and the value of all the slots."""
    top, last, total = 1.0, LEAST, 0.0
    for row in range(len(table)):
        ratio, total = table[row, RATIO], total + table[row, GAIN]
        top, last = max(top, ratio), max(last, ratio if ratio <= 1 else 0.0)
    return top, last, total


def _gap(bounds: _Pair, best: _Pair, rounding: float) -> float:
    """The share by which either bound is above the best result."""
    return max(
        (bounds.utility - best.utility - rounding) / max(best.utility, rounding),
        (bounds.value - best.value - rounding) / max(best.value, rounding),
    )


def _is_near(multipliers: _Pair, low: float, high: float) -> bool:
    distance = min(abs(multipliers.utility - low), abs(multipliers.value - low))
    return distance <= _NEAR * (high - low)


def _improved(best: _Pair, multipliers: _Pair, results: _Pair, tried: float) -> tuple[_Pair, _Pair]:
    # Gains the size of rounding would only move the multiplier to the very edge of a jump.
    if results.utility > best.utility * (1 + BUDGET_EPSILON):
        best, multipliers = _Pair(results.utility, best.value), _Pair(tried, multipliers.value)
    if results.value > best.value * (1 + BUDGET_EPSILON):
        best, multipliers = _Pair(best.utility, results.value), _Pair(multipliers.utility, tried)
    return best, multipliers


def _cut(table: Floats, rows: int, low: float, high: float) -> float:
    """Where the upper part of a range begins, or NaN if it is too narrow to divide.

    That is where a new slot comes within reach, near the middle, or else the middle itself.
    """
    if low <= 1 < high:  # utility counts only up to 1
        return float(np.nextafter(1.0, 2.0))
    middle = (low + high) / 2 if low == LEAST else math.sqrt(low) * math.sqrt(high)
    above, highest, near = math.inf, low, middle + (middle - low) / 16
    for row in range(rows):
        ratio = table[row, RATIO]
        above, highest = min(above, ratio if ratio > middle else math.inf), max(highest, ratio)
        if above <= near:
            break
    if highest > low:
        return min(above, highest)
    return middle if high - low > _NARROW * high else math.nan

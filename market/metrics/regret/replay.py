"""Replay a range of fixed multipliers against a bidder's slots, under her budgets.

The replay follows the least and the most money that any multiplier in the range can have left, and
credits the best outcome that is possible between the two. That bounds the utility and the value of
the whole range from above. For a range of one multiplier it is the exact replay.

On its way it writes a shorter table that replays the same for every multiplier in the range. So the
narrower a range, the less it costs to divide it further.
"""

import math
from typing import NamedTuple

import numpy as np

from bidsim.compiler.functions import borrowing_kernel
from bidsim.compiler.vectors import unlikely
from bidsim.market.engine.terms import BUDGET_EPSILON, bid_limits, budget_epsilon
from bidsim.market.metrics.regret.history import History
from bidsim.market.metrics.regret.winnable import (
    AMPLE,
    BASE,
    GAIN,
    RATIO,
    REQUIRED,
    ROUND,
    SLOPE,
    Slots,
    reached_by,
)
from bidsim.protocol.plugin import Floats

ROI_TOLERANCE = 1e-9  # spend may exceed value / ROI target by this share, for rounding

_JUST_UNDER = 1 - 2.0**-44
_AFFORDED = -1.0  # the round of a row that the whole range can afford, whatever else it buys
_ONE = np.uint64(1)  # rows are counted without a sign, which spares a test at each index


class _Bounds(NamedTuple):
    """On what any multiplier of a range has left and has earned so far in a period."""

    least: float
    most: float  # whether she skips depends on money / λ, so for one who does this is × low / λ
    utility: float
    value: float
    net: float  # value − spend / low, to which a slot beyond the reach of `low` seldom adds


class Budgets(NamedTuple):
    """Her budget in each period, and how a bid fares that she cannot afford."""

    amounts: Floats
    caps: bool  # whether it is capped, and not skipped
    rounding: float  # the share of a budget's epsilon by which the replay's own sums may be off
    one_target: bool  # whether an ROI target is for the whole run, and not for each period


def budgets_of(history: History, slots: Slots) -> Budgets:
    additions = int(np.diff(slots.starts).max()) + 32
    rounding = min(additions * 2.0**-53 / BUDGET_EPSILON, 1.0)
    is_drawn = history.run.own_market.clicks == "drawn"
    return Budgets(history.budgets, history.bidder.when_short == "cap", rounding, is_drawn)


@borrowing_kernel
def replay(
    slots: Slots, budgets: Budgets, low: float, high: float, shorter: Slots
) -> tuple[float, float, bool, bool]:
    """Bounds on the utility and the value of the multipliers from `low` to `high`, whether one of
    them may keep her ROI target, and whether all can afford all of `shorter`.

    `shorter` needs a row more for each period.
    """
    table, room = slots.table, shorter.table
    utility = value = 0.0
    keeps_target, afforded, spread = True, True, 1.0 if budgets.caps else low / high
    count = np.uint64(0)
    for period, budget in enumerate(budgets.amounts):
        row, stop = np.uint64(slots.starts[period]), np.uint64(slots.starts[period + 1])
        row, free, bounds = _afford(table, row, stop, budget, low, high, spread, room, count)
        row, count, bounds = _run_apart(table, row, stop, low, high, spread, bounds, room, free)
        terms = budget_epsilon(budget), budgets.rounding, budgets.caps
        count, bounds = _run_short(table, row, stop, *terms, low, high, bounds, room, count)
        shorter.starts[period + 1] = count
        afforded &= count == free
        gained, worth = bounds.utility, bounds.value
        if budget < math.inf:  # the most and the least that she spends can tighten both
            margin = 2 * budget_epsilon(budget)
            most_spent = budget - _max(bounds.least, 0.0) + margin
            least_spent = _max(budget - bounds.most / spread, 0.0) - margin
            worth = _min(worth, bounds.net + most_spent / low)
            gained = _min(gained, worth - least_spent)
        utility, value = utility + gained, value + worth
        keeps_target &= gained + ROI_TOLERANCE * worth >= 0
    if budgets.one_target:
        keeps_target = utility + ROI_TOLERANCE * value >= 0
    return utility, value, keeps_target, afforded


def _afford(
    table: Floats,
    row: np.uint64,
    stop: np.uint64,
    budget: float,
    low: float,
    high: float,
    spread: float,
    room: Floats,
    merged: np.uint64,
) -> tuple[np.uint64, np.uint64, _Bounds]:
    """Until she can first run short, the order does not matter. So the slots that all of the range
    takes become the one row `merged`, and those that some of it takes follow.

    Returns the row of `table` at which she can run short, the next free one of `room`, and bounds.
    """
    gain = base = slope = 0.0
    spare = budget * (1 - 4 * BUDGET_EPSILON)
    count, before, spent = merged + _ONE, _AFFORDED, 0.0
    while row < stop:
        now, ratio = table[row, ROUND], table[row, RATIO]
        may_be_short = spent + table[row, REQUIRED] * high >= spare
        if unlikely(may_be_short) and ratio <= high and now != before:
            break
        reached, sure = reached_by(high, ratio), reached_by(low, ratio)
        more_gain, more_base, more_slope = table[row, GAIN], table[row, BASE], table[row, SLOPE]
        cost = more_base + more_slope * high  # negative where `max_bid` stops a price from rising
        spent += sure * cost + (reached - sure) * _max(cost, 0.0)
        gain, base = gain + sure * more_gain, base + sure * more_base
        slope += sure * more_slope
        _write(room, count, _AFFORDED, ratio, more_gain, more_base, more_slope, 0.0, 0.0)
        count += np.uint64(np.int64(reached - sure))
        row, before = row + _ONE, now
    _write(room, merged, _AFFORDED, low, gain, base, slope, 0.0, 0.0)
    utility, value, least = gain - base - slope * low, gain, budget - base - slope * high
    most = budget - _min(base, base * spread) - slope * low
    bounds = _Bounds(least, most, utility, value, gain - (base + slope * low) / low)
    for k in range(merged + _ONE, count):
        bounds = _may_take(room, np.uint64(k), low, high, bounds)
    return row, count, bounds


def _may_take(table: Floats, row: np.uint64, low: float, high: float, bounds: _Bounds) -> _Bounds:
    """The bounds after a slot that she may take or leave."""
    gain, base, slope = table[row, GAIN], table[row, BASE], table[row, SLOPE]
    first, last = base + slope * table[row, RATIO], base + slope * high
    cheapest, dearest = _min(first, last), _max(first, last)
    return _Bounds(
        bounds.least - _max(dearest, 0.0),
        bounds.most - _min(cheapest, 0.0),
        bounds.utility + _max(gain - cheapest, 0.0),
        bounds.value + _max(gain, 0.0),
        bounds.net + _max(gain - cheapest * (1 / low), 0.0),
    )


def _run_apart(
    table: Floats,
    row: np.uint64,
    stop: np.uint64,
    low: float,
    high: float,
    spread: float,
    bounds: _Bounds,
    room: Floats,
    count: np.uint64,
) -> tuple[np.uint64, np.uint64, _Bounds]:
    """In a wide range `low` goes on buying long after `high` can run short. While it has plenty of
    money, the most that is left is what it leaves, and any slot within reach may be taken."""
    first, before, spent = count, _AFFORDED, 0.0
    spare = bounds.most - _max(bounds.least, 0.0)
    while row < stop:
        now, ratio, required = table[row, ROUND], table[row, RATIO], table[row, REQUIRED]
        if unlikely(spent + 2 * required * high >= spare) and ratio <= high and now != before:
            break
        gain, base, slope = table[row, GAIN], table[row, BASE], table[row, SLOPE]
        spent += reached_by(low, ratio) * (_min(base, base * spread) + slope * low)
        _write(room, count, now, ratio, gain, base, slope, required, table[row, AMPLE])
        count += np.uint64(ratio <= high)
        row, before = row + _ONE, now
    for k in range(first, count):
        bounds = _may_take(room, np.uint64(k), low, high, bounds)
    return row, count, _Bounds(bounds.least, bounds.most - spent, *bounds[2:])


def _run_short(
    table: Floats,
    row: np.uint64,
    stop: np.uint64,
    epsilon: float,
    rounding_share: float,
    caps: bool,
    low: float,
    high: float,
    bounds: _Bounds,
    room: Floats,
    count: np.uint64,
) -> tuple[np.uint64, _Bounds]:
    """Replay the rest of a period auction by auction, and keep the slots that she may take.

    As in the engine, a bid stands if she is short of it by `epsilon`, but a capped bid is only the
    money that is left. That is known to within `rounding`.
    """
    least, most, utility, value, net = bounds
    rounding, spread = rounding_share * epsilon, 1.0 if caps else low / high
    # Of the wins that are sure to use up the budget she can have only one, so only the best counts.
    final_profit = final_gain = final_net = 0.0
    # Whether she skips a bid at her `max_bid` depends on money alone, so that has its own bound.
    richest = most / spread
    while row < stop and most > epsilon:
        now, ratio, required = table[row, ROUND], table[row, RATIO], table[row, REQUIRED]
        ample = table[row, AMPLE]
        needed = (ratio if caps else low) * required * _JUST_UNDER - epsilon
        may_afford_max = (not caps) & (ample <= richest + epsilon)
        if (ratio > high) | ((needed > most) & (not may_afford_max)):
            row += _ONE
            continue

        # The lowest and the highest bid, as shares of her value. Without money there is none.
        per_required = 1 / required
        sure = bid_limits(least, epsilon, per_required)[0] if least > epsilon else -1.0
        reach = bid_limits(most, epsilon, per_required)[0]
        if caps:
            capped = _min((least + rounding) * per_required, sure)
            lowest = low if high <= sure else _min(low, capped)
            highest = _min(high, reach) if low <= reach else (most + rounding) * per_required
            needed = _short_of(ratio * required, high * required, epsilon, rounding)
        else:
            lowest, highest = low, high if (low <= reach) | may_afford_max else -1.0
        may_skip = (not caps) & (high > sure) & ((ample > least + epsilon) | (least <= epsilon))
        # More money raises a capped bid, but not its price by as much, so the least leaves least.
        poorest_bid = _min(high, sure) if low <= reach else least * per_required

        next_least, next_most, profit, gained = math.inf, -math.inf, -math.inf, 0.0
        next_richest = net_gain = -math.inf
        if (lowest < ratio) | (highest < ratio) | may_skip:  # she may win none
            next_least, next_most, profit = least, most if low < ratio else _min(needed, most), 0.0
            net_gain = 0.0
            next_richest = richest if low < ratio else _min(ample * _JUST_UNDER - epsilon, richest)
        gain = base = slope = kept_gain = kept_base = kept_slope = 0.0
        while ratio < math.inf:
            gain, base = gain + table[row, GAIN], base + table[row, BASE]
            slope += table[row, SLOPE]
            row += _ONE
            ceiling = table[row, RATIO] if row < stop and table[row, ROUND] == now else math.inf
            if (highest >= ratio) & (lowest < ceiling):
                added = gain - kept_gain, base - kept_base, slope - kept_slope
                _write(room, count, now, ratio, *added, required, ample)
                count, kept_gain, kept_base, kept_slope = count + _ONE, gain, base, slope

                # If she would rather have had a better slot, she is here for want of money.
                short_of_better = _short_of(ceiling * required, high * required, epsilon, rounding)
                money = most if low < ceiling else _min(most, short_of_better)
                bid = _max(_capped(low, money, epsilon, per_required), ratio) if caps else low
                left = money - _min(base, base * spread) - slope * bid
                bid = _max(poorest_bid, ratio) if caps else high
                next_least = _min(next_least, least - (base + slope * _min(bid, ceiling)))
                next_most = _max(next_most, left)
                next_richest = _max(next_richest, richest - base - slope * low)
                bid = _max(_capped(low, least, epsilon, per_required) if caps else low, ratio)
                payment = base + slope * bid
                payment = _max(_min(payment, least), payment - epsilon)
                surplus, excess = gain - payment, gain - payment * (1 / low)
                if left <= epsilon:
                    final_profit, final_gain = _max(final_profit, surplus), _max(final_gain, gain)
                    final_net = _max(final_net, excess)
                    profit, net_gain = _max(profit, 0.0), _max(net_gain, 0.0)
                else:
                    profit, gained = _max(profit, surplus), _max(gained, gain)
                    net_gain = _max(net_gain, excess)
            ratio = ceiling
        most = next_most if caps else _min(next_most, next_richest)
        least, richest = _min(next_least, most), _min(next_richest, most / spread)
        utility, value, net = utility + profit, value + gained, net + net_gain
    return count, _Bounds(least, most, utility + final_profit, value + final_gain, net + final_net)


def _write(
    table: Floats,
    row: np.uint64,
    now: float,
    ratio: float,
    gain: float,
    base: float,
    slope: float,
    required: float,
    ample: float,
) -> None:
    table[row, ROUND], table[row, RATIO] = now, ratio
    table[row, REQUIRED], table[row, AMPLE] = required, ample
    table[row, GAIN], table[row, BASE], table[row, SLOPE] = gain, base, slope


def _short_of(threshold: float, bid: float, epsilon: float, rounding: float) -> float:
    """The most money with which a bid is capped, and to less than a threshold."""
    return _min(bid * _JUST_UNDER - epsilon, threshold * _JUST_UNDER - rounding)


def _capped(multiplier: float, money: float, epsilon: float, per_required: float) -> float:
    affordable, capped = bid_limits(money, epsilon, per_required)
    return multiplier if multiplier <= affordable else capped


def _min(a: float, b: float) -> float:
    return a if a < b else b  # one instruction, where `min` also looks for NaN


def _max(a: float, b: float) -> float:
    return a if a > b else b

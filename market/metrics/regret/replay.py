"""Replay ranges of fixed multipliers against a bidder's slots, under her budgets.

For a range the replay follows the least and the most money that any multiplier in it can have
left, and credits the best outcome that is possible between the two. That bounds the utility and
the value of the whole range from above. For a range of one multiplier it is the exact replay.
"""

import math

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.engine.terms import BUDGET_EPSILON, bid_limits, budget_epsilon
from bidsim.market.metrics.regret.winnable import BASE, GAIN, RATIO, REQUIRED, ROUND, SLOPE
from bidsim.protocol.plugin import Floats, Ints

LANES = 32  # ranges replayed at once
ROI_TOLERANCE = 1e-9  # spend may exceed value / ROI target by this share, for rounding

_JUST_UNDER, _TINY = 1 - 2.0**-44, 2.0**-500

# Each range's state lies in one array at these offsets, which lets the loop over them vectorise.
(_UTILITY, _VALUE, _SHORT, _MARGIN) = range(0, 4 * LANES, LANES)
(_LOW, _HIGH, _SPREAD, _LEAST, _MOST) = range(4 * LANES, 9 * LANES, LANES)
# The extremes over the slots of the auction at hand.
(_NEXT_LEAST, _NEXT_MOST, _PROFIT, _GAIN) = range(9 * LANES, 13 * LANES, LANES)
# Of the wins that are sure to use up the budget she can have only one, so only the best counts.
(_FINAL_PROFIT, _FINAL_GAIN) = range(13 * LANES, 15 * LANES, LANES)


@kernel
def replay(
    table: Floats, starts: Ints, budgets: Floats, caps: bool, lows: Floats, highs: Floats
) -> Floats:
    """Four rows, with a column for each range: its utility; its value; whether a bid of it may
    have been more than she could afford; and a margin that is negative only if all of the range
    misses her ROI target in some period. Period p has the slots from `starts[p]`."""
    state, totals = np.zeros(15 * LANES), np.zeros((2, LANES))
    for k in range(LANES):
        state[_LOW + k], state[_HIGH + k] = lows[k], highs[k]
        # Whether a bidder skips depends on money / λ, so that is what her _MOST bounds, times _LOW.
        state[_SPREAD + k] = 1.0 if caps else lows[k] / highs[k]
    for period in range(len(budgets)):
        budget, stop = budgets[period], starts[period + 1]
        epsilon = budget_epsilon(budget)
        for k in range(LANES):
            state[_LEAST + k] = state[_MOST + k] = budget
        ceiling = math.inf
        for row in range(starts[period], stop):
            last = row + 1 == stop or table[row + 1, ROUND] != table[row, ROUND]
            ratio, required = table[row, RATIO], table[row, REQUIRED]
            slot = ratio, ceiling, table[row, GAIN], table[row, BASE], table[row, SLOPE], required
            if last and ceiling == math.inf:  # with the flags constant, the loop is much shorter
                _step(state, slot, epsilon, caps, True, True)
            else:
                _step(state, slot, epsilon, caps, ceiling == math.inf, last)
            ceiling = math.inf if last else ratio
        for k in range(LANES):
            utility = state[_UTILITY + k] + state[_FINAL_PROFIT + k]
            value = state[_VALUE + k] + state[_FINAL_GAIN + k]
            if budget < math.inf:  # the same from the least that she spends, which can be tighter
                spent = budget - state[_MOST + k] / state[_SPREAD + k]
                utility = min(utility, value - spent + 2 * epsilon)
            totals[0, k], totals[1, k] = totals[0, k] + utility, totals[1, k] + value
            margin = utility + ROI_TOLERANCE * value
            state[_MARGIN + k] = min(state[_MARGIN + k], margin)
            state[_UTILITY + k] = state[_VALUE + k] = 0.0
            state[_FINAL_PROFIT + k] = state[_FINAL_GAIN + k] = 0.0
    for k in range(LANES):
        state[_UTILITY + k], state[_VALUE + k] = totals[0, k], totals[1, k]
    return state[: 4 * LANES].reshape(4, LANES)


def _step(
    state: Floats, slot: tuple[float, ...], epsilon: float, caps: bool, first: bool, last: bool
) -> None:
    """Consider one slot of an auction and, after its `last`, the outcome of winning none."""
    ratio, ceiling, gain, base, slope, required = slot
    per_required = 1 / required
    for k in range(LANES):
        low, high = state[_LOW + k], state[_HIGH + k]
        least, most = state[_LEAST + k], state[_MOST + k]
        next_least = math.inf if first else state[_NEXT_LEAST + k]
        next_most = -math.inf if first else state[_NEXT_MOST + k]
        profit = -math.inf if first else state[_PROFIT + k]
        gained = 0.0 if first else state[_GAIN + k]
        final_profit, final_gain = state[_FINAL_PROFIT + k], state[_FINAL_GAIN + k]

        # The lowest and the highest bid, as shares of her value. Without money there is none.
        sure = bid_limits(least, epsilon, per_required)[0] if least > epsilon else -1.0
        reach = bid_limits(most, epsilon, per_required)[0] if most > epsilon else -1.0
        lowest = _min(low, sure) if caps else low
        highest = _min(high, reach) if caps else (high if low <= reach else -1.0)

        if (highest >= ratio) & (lowest < ceiling):
            # If she would rather have had a better slot, she is here for want of money.
            money = (
                most if low < ceiling else _min(most, ceiling * required * _JUST_UNDER - epsilon)
            )
            bid = _max(_capped(low, money, epsilon, per_required), ratio) if caps else low
            cost = _min(base, base * state[_SPREAD + k]) + slope * bid
            next_most = _max(next_most, money - cost)
            dearest = _max(_capped(high, most, epsilon, per_required), ratio) if caps else high
            next_least = _min(next_least, least - (base + slope * _min(dearest, ceiling)))
            payment = base + slope * _max(
                _capped(low, least, epsilon, per_required) if caps else low, ratio
            )
            surplus, final = (
                gain - _max(_min(payment, least), payment - epsilon),
                money - cost <= epsilon,
            )
            profit = _max(profit, 0.0 if final else surplus)
            gained = _max(gained, 0.0 if final else gain)
            final_profit = _max(final_profit, surplus if final else 0.0)
            final_gain = _max(final_gain, gain if final else 0.0)
        state[_FINAL_PROFIT + k], state[_FINAL_GAIN + k] = final_profit, final_gain

        if last:
            if (lowest < ratio) | (next_most == -math.inf) | ((not caps) & (high > sure)):
                needed = (ratio if caps else low) * required * _JUST_UNDER - epsilon
                next_most = _max(next_most, most if low < ratio else _min(most, needed))
                next_least, profit = _min(next_least, least), _max(profit, 0.0)
            state[_LEAST + k], state[_MOST + k] = _min(next_least, next_most), next_most
            state[_UTILITY + k] += profit
            state[_VALUE + k] += gained
            state[_SHORT + k] += 1.0 if high > sure else 0.0
        else:
            state[_NEXT_LEAST + k], state[_NEXT_MOST + k] = next_least, next_most
            state[_PROFIT + k], state[_GAIN + k] = profit, gained


def _capped(multiplier: float, money: float, epsilon: float, per_required: float) -> float:
    affordable, capped = bid_limits(money, epsilon, per_required)
    return multiplier if multiplier <= affordable else capped


def _min(a: float, b: float) -> float:
    return a if a < b else b  # one instruction, where `min` also looks for NaN


def _max(a: float, b: float) -> float:
    return a if a > b else b


@kernel
def condense(
    table: Floats, starts: Ints, budgets: Floats, low: float, high: float, room: Floats
) -> Ints:
    """Put in `room` fewer slots that replay the same from `low` to `high`. Returns their starts.

    Slots out of reach are dropped. Until a budget can first run short the order does not matter,
    so the slots that all of these multipliers take are merged into one at the start of the period.
    """
    firsts, count = np.zeros(len(starts), np.int64), 0
    for period in range(len(budgets)):
        merged, count = count, count + 1
        gain = base = slope = required = spent = 0.0
        spare, offered, taken = budgets[period] * (1 - 4 * BUDGET_EPSILON), -1.0, -1.0
        for row in range(np.uint64(starts[period]), np.uint64(starts[period + 1])):
            now, ratio = table[row, ROUND], table[row, RATIO]
            reached = (ratio <= high) & (now != taken)
            best = reached & (now != offered)
            ample = spent + table[row, REQUIRED] * high < spare
            spare = spare if ample | (not reached) else -1.0
            spent += table[row, BASE] + table[row, SLOPE] * high if reached else 0.0
            sure = best & ample & (ratio <= low)
            offered, taken = now if reached else offered, now if sure else taken
            gain += table[row, GAIN] if sure else 0.0
            base += table[row, BASE] if sure else 0.0
            slope += table[row, SLOPE] if sure else 0.0
            required = _max(required, table[row, REQUIRED] if sure else 0.0)
            if reached & (not sure):
                for column in range(table.shape[1]):
                    room[count, column] = table[row, column]
                count += 1
        room[merged, ROUND], room[merged, RATIO] = -1.0, low
        room[merged, GAIN], room[merged, BASE], room[merged, SLOPE] = gain, base, slope
        room[merged, REQUIRED], firsts[period + 1] = _max(required, _TINY), count
    return firsts

"""The two benchmarks of the pacing papers: the hindsight knapsack, and perfect pacing."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.compiler.vectors import choose
from bidsim.market.engine.terms import BUDGET_EPSILON
from bidsim.market.metrics.regret.history import History
from bidsim.market.metrics.regret.winnable import (
    BASE,
    GAIN,
    LEAST,
    RATIO,
    ROUND,
    SLOPE,
    Slots,
    reached_by,
)
from bidsim.protocol.plugin import Floats, Ints

_SIGNIFICANT = 1.95  # a Brownian bridge strays this far with probability 0.001
_WINDOWS, _WAVES = 1024, 4.5  # and the standard errors by which their spends must be uneven
# A path length is given if its multipliers' errors add up to at most this share of it, and a length
# of zero if they are at most this share of 1 + μ.
_RESOLVED, _STEADY = 0.05, 0.01
_DEPTH = 10  # so a budget period has at most 1,024 intervals
_GOLDEN = (math.sqrt(5) - 1) / 2  # such steps spread the pivots, whatever the order of the rows


class Interval(NamedTuple):
    """Rounds over which the perfect pacing multiplier is taken to be constant."""

    start: int
    stop: int
    pacing_multiplier: float
    value: float  # what it wins over them


_Estimate = tuple[int, int, float, float, float]  # an `Interval`, and the standard error of its μ


def pacing_benchmarks(history: History, slots: Slots) -> dict[str, float]:
    """The bracket of her knapsack, and the value and the path length of perfect pacing."""
    # Only if she is shown her true values does a multiplier buy in the order of the knapsack.
    plain = history.second_price and history.run.market.pcvr is None
    path, whole, fractional = _by_period(*slots, _flight(history), history.budgets, plain)
    return {
        "knapsack_lower": whole,
        "knapsack_upper": fractional,
        "value": sum(value for _, _, _, value, _ in path),
        "path_length": _path_length(path),
    }


def perfect_pacing(history: History, slots: Slots) -> list[Interval]:
    path, _, _ = _by_period(*slots, _flight(history), history.budgets, False)
    return [Interval(*each[:4]) for each in path]


def _flight(history: History) -> Ints:
    """The bounds of her budget periods, kept within her flight."""
    first, end = history.run.campaigns.flights[:, history.index].tolist()
    return np.asarray(np.minimum(np.maximum(history.bounds, first), end))


@kernel
def _by_period(
    table: Floats, starts: Ints, bounds: Ints, budgets: Floats, has_knapsack: bool
) -> tuple[list[_Estimate], float, float]:
    """Perfect pacing's path, and the two ends of the knapsack's bracket or else NaN."""
    path = [(0, 0, 0.0, 0.0, 0.0) for _ in range(0)]  # so that numba knows its type
    whole = fractional = 0.0 if has_knapsack else math.nan
    for period, budget in enumerate(budgets):
        start, stop = bounds[period], bounds[period + 1]
        if start < stop and budget > 0:
            part = table[starts[period] : starts[period + 1]]
            _add_intervals(path, part, start, stop, budget / (stop - start))
            if has_knapsack:
                lower, upper = _knapsack(part, budget)
                whole, fractional = whole + lower, fractional + upper
    return path, whole, fractional


class _Purchase(NamedTuple):
    """What the multiplier buys that spends some money, or else 1, if no budget stops it.

    Where spending jumps past the money, she wins just a share of the slots that make it jump.
    """

    multiplier: float
    share: float  # of the slots that it ties for
    value: float
    whole_value: float  # without those, unless she wins them all
    whole_spend: float


def _purchase(table: Floats, money: float, guess: float) -> _Purchase:
    """A weighted quickselect over the ratios. It is quickest from a `guess` a little too high."""
    rows, count = np.arange(len(table), dtype=np.uint64), len(table)  # those that are undecided
    value = base = slope = 0.0  # of those that are bought
    end, value_at_end, spend_at_end = 1.0, 0.0, math.nan  # the lowest ratio that spends too much
    pivot, position = min(guess, 1.0), 0.0
    while count:
        more_value, more_base, more_slope = value, base, slope
        for k in range(count):
            reached = reached_by(pivot, table[rows[k], RATIO])
            more_value += table[rows[k], GAIN] * reached
            more_base += table[rows[k], BASE] * reached
            more_slope += table[rows[k], SLOPE] * reached
        too_dear = more_base + more_slope * pivot > money and pivot > LEAST
        if too_dear:
            end, value_at_end, spend_at_end = pivot, more_value, more_base + more_slope * pivot
        else:
            value, base, slope = more_value, more_base, more_slope
            if pivot == 1:
                break
        kept = 0
        for k in range(count):
            rows[kept], ratio = rows[k], table[rows[k], RATIO]
            kept += ratio < pivot if too_dear else (ratio > pivot) & (ratio <= 1)
        count, position = kept, (position + _GOLDEN) % 1
        pivot = table[rows[int(position * count)], RATIO]
    spend = base + slope * end
    if spend > money and slope > 0:
        return _Purchase(max((money - base) / slope, LEAST), 1.0, value, value, money)
    if math.isnan(spend_at_end):
        return _Purchase(1.0, 1.0, value, value, spend)
    share = (money - spend) / (spend_at_end - spend)
    return _Purchase(end, share, value + share * (value_at_end - value), value, spend)


def _knapsack(table: Floats, budget: float) -> tuple[float, float]:
    """At second price: the utility of the best whole purchases found, and of the best fractional
    ones. The best whole purchases lie between the two, which differ by at most one value."""
    margin, share, value, whole_value, spend = _purchase(table, budget, 0.5)
    if share == 1:
        return max(value - spend, 0.0), max(value - spend, 0.0)
    for row in range(len(table)):
        if table[row, RATIO] == margin:
            if spend + table[row, BASE] > budget * (1 + BUDGET_EPSILON):
                break
            whole_value, spend = whole_value + table[row, GAIN], spend + table[row, BASE]
    fractional = max(value - budget, 0.0)
    return min(whole_value - spend, fractional), fractional


def _add_intervals(
    path: list[_Estimate], table: Floats, start: int, stop: int, rate: float
) -> None:
    """Estimate the multipliers at which each round's expected spend is `rate`, or else μ = 0.

    One run shows one draw of each round, so rounds are pooled: an interval gets the multiplier that
    spends at `rate` over all of it, and is cut in two where that multiplier's spending is less even
    than chance allows (binary segmentation).
    """
    waiting = [(start, stop, 0, len(table), 0)]
    while len(waiting):
        start, stop, first, end, depth = waiting.pop()
        money = rate * (stop - start)
        multiplier, value, error, cut = _estimate(table[first:end], start, stop, money)
        if depth == _DEPTH or not start < cut < stop:
            path.append((start, stop, 1 / multiplier - 1, value, error))
            continue
        row = first
        while row < end and table[row, ROUND] < cut:
            row += 1
        waiting.append((cut, stop, row, end, depth + 1))
        waiting.append((start, cut, first, row, depth + 1))


def _path_length(estimates: list[_Estimate]) -> float:
    """How far the multipliers move in all, or NaN if their errors are too large to tell."""
    if not estimates:
        return 0.0
    _, _, path, _, errors = zip(*estimates, strict=True)
    steps = [later - earlier for earlier, later in pairwise(path)]
    length = sum(map(abs, steps))
    if length == 0:
        return 0.0 if max(errors) <= _STEADY * (1 + path[0]) else math.nan
    # Along a rise or a fall the errors cancel, so only the ends and the turning points count.
    signs = [0, *((step > 0) - (step < 0) for step in steps), 0]
    turns = (abs(after - before) for before, after in pairwise(signs))
    error = sum(turn * each for turn, each in zip(turns, errors, strict=True))
    return float(length) if error <= _RESOLVED * length else math.nan  # NaN if an error is infinite


def _estimate(
    table: Floats, start: int, stop: int, money: float
) -> tuple[float, float, float, int]:
    """The multiplier that spends `money`, its value, the error of its μ, and where to cut."""
    multiplier, share, value, _, spend = _purchase(table, money, 1.0)
    cut, noise = _change(*_payments(table, multiplier, share), start, stop)
    if start < cut < stop:
        return multiplier, value, math.inf, cut
    if multiplier == share == 1 and spend + noise < money:  # chance would not make her shade
        return multiplier, value, 0.0, cut
    error = 0.0
    for side, guess in ((-1.0, multiplier), (1.0, 1.25 * multiplier)):
        error -= side / _purchase(table, max(money + side * noise, 0.0), guess).multiplier / 2
    return multiplier, value, error, cut


def _payments(table: Floats, multiplier: float, share: float) -> tuple[Ints, Floats]:
    """The rounds in which a multiplier wins, and what it pays in each."""
    rounds, payments = np.empty(len(table), np.int64), np.empty(len(table))
    count, payment = 0, 0.0
    for row in range(len(table)):
        now, ratio = table[row, ROUND], table[row, RATIO]
        won = reached_by(multiplier, ratio) * (share if ratio == multiplier else 1.0)
        payment += won * (table[row, BASE] + table[row, SLOPE] * multiplier)
        rounds[count], payments[count] = now, payment
        goes_on = (table[min(row + 1, len(table) - 1), ROUND] == now) & (row + 1 < len(table))
        count += (payment != 0) & (not goes_on)
        payment = choose(goes_on, payment, 0.0)
    return rounds[:count], payments[:count]


def _change(rounds: Ints, payments: Floats, start: int, stop: int) -> tuple[int, float]:
    """The round at which the rate of these payments changes, or `start` if it does not, and the
    standard deviation of their total.

    A CUSUM test finds steps and trends. Waves cancel in it, so windows are compared as well.
    """
    total = squares = 0.0
    for payment in payments:
        total, squares = total + payment, squares + payment * payment
    mean = total / (stop - start)
    spent, furthest, cut = 0.0, 0.0, start
    for k, now in enumerate(rounds):
        before = abs(spent - mean * (now - start))
        spent += payments[k]
        after = abs(spent - mean * (now + 1 - start))
        if max(before, after) > furthest:
            furthest, cut = max(before, after), now + (after > before)
    variance = max(squares - total * mean, 0.0)
    noise = math.sqrt(max(variance, 1e-9 * squares))
    if furthest > _SIGNIFICANT * noise + 1e-9 * total:
        return cut, noise
    wins = total * total / max(squares, 1e-300)
    waves = _has_waves(rounds, payments, start, stop - start, mean, noise, wins)
    return (start + stop) // 2 if waves else start, math.sqrt(variance)


def _has_waves(
    rounds: Ints, payments: Floats, start: int, length: int, mean: float, noise: float, wins: float
) -> bool:
    """Whether, at some width, the windows' spend varies more than `noise` explains."""
    finest = min(_WINDOWS, length)
    count, width = finest, 1
    while wins < 5 * count:  # the test needs some wins in each window
        count, width = count // 2, width * 2
    excess = np.zeros(count + 1)  # over what each would spend at an even rate
    for k, now in enumerate(rounds):
        excess[min((now - start) * finest // (length * width), count)] += payments[k]
    for k in range(count):
        first, end = k * width * length / finest, (k + 1) * width * length / finest
        excess[k] -= mean * (math.ceil(end) - math.ceil(first))
    while count >= 4:
        chi_squared = 0.0
        for k in range(count):
            chi_squared += excess[k] * excess[k] * count / max(noise * noise, 1e-300)
        if chi_squared > count + _WAVES * math.sqrt(2 * count) + _WAVES:
            return True
        count //= 2
        for k in range(count):
            excess[k] = excess[2 * k] + excess[2 * k + 1]
    return False

"""The two benchmarks of the pacing papers: the hindsight knapsack, and perfect pacing."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.compiler.vectors import choose
from bidsim.market.engine.terms import BUDGET_EPSILON
from bidsim.market.metrics.regret.gather import AUCTION, Changes, next_row
from bidsim.market.metrics.regret.history import MISSED, History
from bidsim.market.metrics.regret.purchase import binned, purchase
from bidsim.market.metrics.regret.winnable import (
    BASE,
    GAIN,
    RATIO,
    ROUND,
    SLOPE,
    Slots,
    reached_by,
)
from bidsim.market.timeline import even_plan_time
from bidsim.protocol.plugin import Floats, Ints

_SIGNIFICANT = 1.95  # a Brownian bridge strays this far with probability 0.001
_WINDOWS, _WAVES = 1024, 4.5  # and the standard errors by which their spends must be uneven
# A path length is given if its multipliers' errors add up to at most this share of it, and a length
# of zero if they are at most this share of 1 + μ.
_RESOLVED, _STEADY = 0.05, 0.01
# A multiplier that is fitted to k wins earns about 0.4 / k too little, so periods with fewer than
# so many are pooled.
_FEW_WINS = 50
_DEPTH = 10  # so a budget period has at most 1,024 intervals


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
    plain = history.second_price and history.run.own_market.pcvr is None
    whole, fractional = _knapsack(*slots, history.budgets) if plain else (math.nan, math.nan)
    by_plan = slots.starts, *_by_plan(history, slots)
    path = with_luck = _estimates(history, history.given_budgets, *by_plan)
    if history.run.own_market.clicks == "drawn":  # her luck is no movement of the market
        with_luck = _estimates(history, history.budgets, *by_plan)
    return {
        "knapsack_lower": whole,
        "knapsack_upper": fractional,
        "value": sum(value for _, _, _, value, _ in with_luck),
        "path_length": _path_length(path),
    }


@kernel
def _knapsack(table: Floats, starts: Ints, budgets: Floats) -> tuple[float, float]:
    """At second price: the utility of the best whole purchases found, and of the best fractional
    ones. The best whole purchases lie between the two, which differ by at most a value a period."""
    whole = fractional = 0.0
    for period, budget in enumerate(budgets):
        if budget == 0:
            continue
        part = table[starts[period] : starts[period + 1]]
        margin, share, value, whole_value, spend = purchase(binned(part), budget)
        if share == 1:
            utility = max(value - spend, 0.0)
            whole, fractional = whole + utility, fractional + utility
            continue
        for row in range(len(part)):
            if part[row, RATIO] == margin:
                if spend + part[row, BASE] > budget * (1 + BUDGET_EPSILON):
                    break
                whole_value, spend = whole_value + part[row, GAIN], spend + part[row, BASE]
        most = max(value - budget, 0.0)
        whole, fractional = whole + min(whole_value - spend, most), fractional + most
    return whole, fractional


def perfect_pacing(history: History, slots: Slots) -> list[Interval]:
    """Estimate the multipliers at which each round of her flight spends, in expectation, what her
    plan sets aside for it, or else μ = 0.

    One run shows one draw of each round, so rounds are pooled: an interval gets the multiplier that
    spends at that rate over all of it, and is cut in two where that multiplier's spending is less
    even than chance allows (binary segmentation).
    """
    (table, edges), bounds = _by_plan(history, slots), _flight_bounds(history)
    path = []
    estimates = _estimates(history, history.given_budgets, slots.starts, table, edges)
    for start, stop, multiplier, value, _ in estimates:
        if table is not slots.table:  # back from steps to rounds
            ends = [edges.searchsorted(start, "right") - 1, edges.searchsorted(stop)]
            rows = slice(*slots.starts[ends])
            known = dict(zip(edges[ends], bounds[ends], strict=True))
            steps, rounds = table[rows, ROUND], slots.table[rows, ROUND]
            start, stop = (
                int(known[step]) if step in known else math.ceil(np.interp(step, steps, rounds))
                for step in (start, stop)
            )
        path.append(Interval(start, stop, multiplier, value))
    return path


def _flight_bounds(history: History) -> Ints:
    first, end = history.run.campaigns.flights[:, history.index]
    return np.asarray(history.bounds.clip(first, end))


def _by_plan(history: History, slots: Slots) -> tuple[Floats, Ints]:
    """Her slots and the edges of her periods, counted in steps that each get as much of her plan.

    A step is a round, one of her own auctions, or a stretch of time. Below, it is called a round.
    """
    run, edges = history.run, _flight_bounds(history)
    is_even = run.timeline.times is not None and history.bidder.plan_followed() == "even"
    if not (history.counts_missed or is_even):
        return slots.table, edges
    table, period = slots.table.copy(), np.arange(len(edges) - 1).repeat(np.diff(slots.starts))
    if is_even:
        times, now = run.timeline.plan_times, table[:, ROUND].astype(np.int64)
        first, end = edges[period], edges[period + 1]
        done, whole = (even_plan_time(times, first, end, each) for each in (now, end))
        table[:, ROUND] = np.floor(first + done / whole * (end - first) + 1e-6)
    else:
        _skip_missed(history.changes, np.zeros(history.width), table)
        met = np.append(0, run.hindsight.traffic.auctions[:, history.index].cumsum())
        edges = (met[[0, -1]] if len(edges) == 2 else met).astype(np.int64)
    table[:, ROUND] = table[:, ROUND].clip(edges[period], edges[period + 1] - 1)
    return table, edges


@kernel
def _skip_missed(changes: Changes, row: Floats, table: Floats) -> None:
    """Replace the round of each slot by the number of her auctions before it."""
    change, row[AUCTION] = 0, -1
    for k in range(len(table)):
        while row[AUCTION] < table[k, ROUND]:
            change = next_row(changes, change, row)
        table[k, ROUND] -= row[MISSED]


def _estimates(
    history: History, budgets: Floats, starts: Ints, table: Floats, edges: Ints
) -> list[_Estimate]:
    wins = max(history.run.wins[history.index], 1)
    return _segment(table, starts, edges, budgets, _FEW_WINS * (edges[-1] - edges[0]) / wins)


@kernel
def _segment(
    table: Floats, starts: Ints, edges: Ints, budgets: Floats, shortest: float
) -> list[_Estimate]:
    """Periods of fewer rounds than `shortest` are pooled before they are cut."""
    path = [(0, 0, 0.0, 0.0, 0.0)][:0]  # empty, with a type for numba
    waiting = [(0, 0, 0, 0, 0.0, 0)][:0]  # the earliest interval waits at the end
    for period in range(len(budgets) - 1, -1, -1):
        start, stop, end = edges[period], edges[period + 1], starts[period + 1]
        if start == stop or budgets[period] == 0:
            continue
        rate = budgets[period] / (stop - start)
        if len(waiting) and stop - start < shortest:
            later, last, _, its_end, its_rate, _ = waiting[-1]
            if later == stop and last - later < shortest:
                waiting.pop()
                rate = (budgets[period] + its_rate * (last - later)) / (last - start)
                stop, end = last, its_end
        waiting.append((start, stop, starts[period], end, rate, 0))
    while len(waiting):
        start, stop, first, end, rate, depth = waiting.pop()
        money = rate * (stop - start)
        multiplier, value, error, cut = _estimate(table[first:end], start, stop, money)
        if depth == _DEPTH or not start < cut < stop:
            whole = start, stop, 1 / multiplier - 1, value, error
            path += _by_period(table[first:end], edges, budgets, whole, rate)
            continue
        row = first
        while row < end and table[row, ROUND] < cut:
            row += 1
        waiting.append((cut, stop, row, end, rate, depth + 1))
        waiting.append((start, cut, first, row, rate, depth + 1))
    return path


def _by_period(
    table: Floats, edges: Ints, budgets: Floats, whole: _Estimate, rate: float
) -> list[_Estimate]:
    """Where an interval's periods do not all spend at its `rate`, each gets the multiplier that
    would spend at its own over the interval."""
    start, stop, pacing_multiplier, _, error = whole
    parts, is_even = [], True
    for period in range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)):
        first, end = edges[period], edges[period + 1]
        if first < end:
            own = budgets[period] / (end - first)
            parts.append((max(first, start), min(end, stop), own))
            is_even &= own * (1 - 1e-9) <= rate <= own * (1 + 1e-9)
    if is_even:
        return [whole]
    bins, path = binned(table), []
    for first, end, own in parts:
        multiplier, _, value, _, _ = purchase(bins, own * (stop - start))
        own_error = error if 1 / multiplier - 1 == pacing_multiplier else math.inf
        share = (end - first) / (stop - start)
        path.append((first, end, 1 / multiplier - 1, value * share, own_error))
    return path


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
    bins = binned(table)
    multiplier, share, value, _, spend = purchase(bins, money)
    cut, noise = _change(*_payments(table, multiplier, share), start, stop)
    if start < cut < stop:
        return multiplier, value, math.inf, cut
    if multiplier == share == 1 and spend + noise < money:  # chance would not make her shade
        return multiplier, value, 0.0, cut
    error = 0.0
    for side in (-1.0, 1.0):
        error -= side / purchase(bins, max(money + side * noise, 0.0)).multiplier / 2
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

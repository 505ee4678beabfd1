"""The two benchmarks of the pacing papers: the hindsight knapsack, and perfect pacing."""

import math
from typing import NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.engine.terms import BUDGET_EPSILON
from bidsim.market.metrics.regret.winnable import BASE, GAIN, RATIO, ROUND, SLOPE, SpendCurve, added
from bidsim.protocol.plugin import Floats

_SIGNIFICANT = 1.95  # a Brownian bridge strays this far with probability 0.001
_WINDOWS, _WAVES = 1024, 4.5  # and the standard errors by which their spends must be uneven
# A path length is given if its multipliers' errors add up to at most this share of it, and a length
# of zero if they are at most this share of 1 + μ.
_RESOLVED, _STEADY = 0.05, 0.01
_DEPTH = 10  # so a budget period has at most 1,024 intervals


def knapsack(table: Floats, curve: SpendCurve, budget: float) -> tuple[float, float]:
    """At second price: the utility of the best whole purchases found, and of the best fractional
    ones. The best whole purchases lie between the two, which differ by at most one value."""
    margin, share, value = curve.spending(budget)
    fractional = max(float(value - min(budget, curve.spend[-1])), 0.0)
    if share == 1:
        return fractional, fractional
    j = int(curve.ratios.searchsorted(margin)) - 1
    ties = table[table[:, RATIO] == margin]
    fits = ties[curve.spend[j] + np.cumsum(ties[:, BASE]) <= budget * (1 + BUDGET_EPSILON)]
    whole = curve.value[j] - curve.spend[j] + (fits[:, GAIN] - fits[:, BASE]).sum()
    return min(float(whole), fractional), fractional


class Interval(NamedTuple):
    """Rounds over which the perfect pacing multiplier is taken to be constant."""

    start: int
    stop: int
    pacing_multiplier: float
    value: float  # what it wins over them


def perfect_pacing(
    table: Floats, curve: SpendCurve, start: int, stop: int, rate: float, depth: int = _DEPTH
) -> list[tuple[Interval, float]]:
    """Estimate the multipliers at which each round's expected spend is `rate`, or else μ = 0.

    One run shows one draw of each round, so rounds are pooled: an interval gets the multiplier that
    spends at `rate` over all of it, and is cut in two where that multiplier's spending is less even
    than chance allows (binary segmentation). Each comes with the standard error of its μ.
    """
    money = rate * (stop - start)
    multiplier, share, value = curve.spending(money)
    cut, noise = _change(table, multiplier, share, start, stop)
    if not (depth and start < cut < stop):
        low, high = (curve.spending(max(money + side * noise, 0.0))[0] for side in (-1, 1))
        error = math.inf if start < cut < stop else (1 / low - 1 / high) / 2
        return [(Interval(start, stop, 1 / multiplier - 1, float(value)), error)]
    row = int(table[:, ROUND].searchsorted(cut))
    halves = (table[:row], start, cut), (table[row:], cut, stop)
    return [
        estimate
        for part, first, end in halves
        for estimate in perfect_pacing(part, SpendCurve(part), first, end, rate, depth - 1)
    ]


def path_length(estimates: list[tuple[Interval, float]]) -> float:
    """How far the multipliers move in all, or NaN if their errors are too large to tell."""
    if not estimates:
        return 0.0
    path, errors = np.array([(each.pacing_multiplier, error) for each, error in estimates]).T
    length = float(abs(np.diff(path)).sum())
    if length == 0:
        return 0.0 if errors.max() <= _STEADY * (1 + path[0]) else math.nan
    # Along a rise or a fall the errors cancel, so only the ends and the turning points count.
    turns = abs(np.diff(np.sign(np.diff(path)), prepend=0, append=0))
    resolved = np.isfinite(errors).all() and turns @ errors <= _RESOLVED * length
    return length if resolved else math.nan


@kernel
def _change(
    table: Floats, multiplier: float, share: float, start: int, stop: int
) -> tuple[int, float]:
    """The round at which this multiplier's rate of spending changes, or `start` if it does not,
    and the standard deviation of its total spend.

    A CUSUM test finds steps and trends. Waves cancel in it, so windows are compared as well.
    """
    total = 0.0
    for row in range(len(table)):
        total += _payment(table, row, multiplier, share)
    mean = total / (stop - start)
    count = min(_WINDOWS, stop - start)
    windows, rounds = np.zeros(count), stop - start
    spent = squares = payment = furthest = 0.0
    cut = start
    for row in range(len(table)):
        now = int(table[row, ROUND])
        payment += _payment(table, row, multiplier, share)
        if row + 1 == len(table) or table[row + 1, ROUND] != now:
            before = abs(spent - mean * (now - start))
            after = abs(spent + payment - mean * (now + 1 - start))
            if max(before, after) > furthest:
                furthest, cut = max(before, after), now + (after > before)
            windows[(now - start) * count // rounds] += payment
            spent, squares, payment = spent + payment, squares + payment * payment, 0.0
    variance = max(squares - total * mean, 0.0)
    for k in range(count):  # less what each would spend at an even rate
        windows[k] -= mean * (math.ceil((k + 1) * rounds / count) - math.ceil(k * rounds / count))
    noise = math.sqrt(max(variance, 1e-9 * squares))
    if furthest > _SIGNIFICANT * noise + 1e-9 * total:
        return cut, noise
    waves = _has_waves(windows, noise, total * total / max(squares, 1e-300))
    return (start + stop) // 2 if waves else start, math.sqrt(variance)


def _has_waves(excess: Floats, noise: float, wins: float) -> bool:
    """Whether, at some width, the windows' excess spend varies more than `noise` explains."""
    count = len(excess)
    while count >= 4:
        chi_squared = 0.0
        for k in range(count):
            chi_squared += excess[k] * excess[k] * count / max(noise * noise, 1e-300)
        if wins >= 5 * count and chi_squared > count + _WAVES * math.sqrt(2 * count) + _WAVES:
            return True
        count //= 2
        for k in range(count):
            excess[k] = excess[2 * k] + excess[2 * k + 1]
    return False


def _payment(table: Floats, row: int, multiplier: float, share: float) -> float:
    ratio = table[row, RATIO]
    won = 1.0 if ratio < multiplier else share if ratio == multiplier else 0.0
    return won * (added(table, row, BASE) + added(table, row, SLOPE) * multiplier)

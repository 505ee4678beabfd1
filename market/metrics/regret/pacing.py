"""The two benchmarks of the pacing papers: the hindsight knapsack, and perfect pacing."""

import math
from typing import NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.engine.terms import BUDGET_EPSILON
from bidsim.market.metrics.regret.winnable import BASE, GAIN, RATIO, ROUND, SLOPE, SpendCurve, added
from bidsim.protocol.plugin import Floats

_SIGNIFICANT = 1.95  # a Brownian bridge strays this far with probability 0.001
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
) -> list[Interval]:
    """Estimate the multipliers at which each round's expected spend is `rate`, or else μ = 0.

    One run shows one draw of each round, so rounds are pooled: an interval gets the multiplier that
    spends at `rate` over all of it, and is cut in two where that multiplier's spending strays
    further from a straight line than chance allows (binary segmentation by a CUSUM test).
    """
    multiplier, share, value = curve.spending(rate * (stop - start))
    cut = _change(table, multiplier, share, start, stop) if depth else start
    if not start < cut < stop:
        return [Interval(start, stop, 1 / multiplier - 1, float(value))]
    row = int(table[:, ROUND].searchsorted(cut))
    halves = (table[:row], start, cut), (table[row:], cut, stop)
    return [
        interval
        for part, first, end in halves
        for interval in perfect_pacing(part, SpendCurve(part), first, end, rate, depth - 1)
    ]


@kernel
def _change(table: Floats, multiplier: float, share: float, start: int, stop: int) -> int:
    """The round at which this multiplier's rate of spending changes, or `start` if it does not."""
    total = 0.0
    for row in range(len(table)):
        total += _payment(table, row, multiplier, share)
    mean = total / (stop - start)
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
            spent, squares, payment = spent + payment, squares + payment * payment, 0.0
    noise = math.sqrt(max(squares - total * mean, 1e-9 * squares))
    return cut if furthest > _SIGNIFICANT * noise + 1e-9 * total else start


def _payment(table: Floats, row: int, multiplier: float, share: float) -> float:
    ratio = table[row, RATIO]
    won = 1.0 if ratio < multiplier else share if ratio == multiplier else 0.0
    return won * (added(table, row, BASE) + added(table, row, SLOPE) * multiplier)

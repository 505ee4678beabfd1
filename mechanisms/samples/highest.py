"""The distributions of the highest two of independent values.

With F_i the chance that value i is at most x, all are with chance Π F_i, and all but one with that
times Σ (1 − F_i) / F_i. A discrete value changes these only at its own points, so they are summed
from those changes, and time does not grow with values × points.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from bidsim.mechanisms.samples.marginals import Discrete, Marginal, integral
from bidsim.protocol.plugin import Floats

_NEVER = 1e-30  # stands for a chance of zero, which has no logarithm
_PROBES = 512


def log_at_most(above: Floats) -> Floats:
    """ln(1 − `above`), finite even where that is certain."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.maximum(np.log1p(-above), math.log(_NEVER)))


def logs_and_odds(marginals: Sequence[Marginal], reserves: Floats, x: Floats) -> Floats:
    """Σ ln F_i and Σ (1 − F_i) / F_i at the rising points x. A value under its reserve is dropped.

    The odds are of those whose reserve is at most x.
    """

    def terms(marginal: Marginal, reserve: float, x: Floats) -> list[Floats]:
        above = marginal.above(x)
        odds, floored = above / np.maximum(1 - above, _NEVER), x.searchsorted(reserve)
        if floored:
            above[:floored], odds[:floored] = marginal.tail(reserve), 0
        return [log_at_most(above), odds]

    return _summed(terms, marginals, reserves, x)


def expected_highest(marginals: Sequence[Marginal], caps: Floats) -> float:
    """E[max_i min(value_i, cap_i)]."""

    def terms(marginal: Marginal, cap: float, x: Floats) -> list[Floats]:
        return [log_at_most(marginal.above(x) * (x < cap))]

    def some_above(x: Floats) -> Floats:
        return np.asarray(-np.expm1(_summed(terms, marginals, caps, x)[0]))

    return mean(some_above, marginals, caps[np.isfinite(caps)])


def mean(above: Callable[[Floats], Floats], marginals: Sequence[Marginal], cuts: Floats) -> float:
    """The `integral` of the chance that some quantity is `above` each of some rising points."""
    knots, low = [marginal.knots for marginal in dict.fromkeys(marginals)], 0.0
    if (stride := sum(map(len, knots)) // _PROBES) > 8:
        # Among many values, it is above most of their knots for certain.
        probes = picks(knots, stride)
        low = float(probes[above(probes) >= 1].max(initial=0))
    return low + integral(above, marginals, low, cuts)


def picks(lists: Sequence[Floats], stride: int) -> Floats:
    """One point in `stride` of each list, from another place in each, in rising order."""
    chosen = [each[7919 * i % stride :: stride] for i, each in enumerate(lists)]
    return np.unique(np.concatenate(chosen))


def _summed(
    terms: Callable[[Marginal, float, Floats], list[Floats]],
    marginals: Sequence[Marginal],
    cuts: Floats,
    x: Floats,
) -> Floats:
    """The marginals' `terms` at x, added up. They may jump at its support and at its cut."""
    changes = np.zeros((2, len(x)))  # what each point has more than the next
    for (marginal, cut), count in Counter(zip(marginals, cuts.tolist(), strict=True)).items():
        at = None
        if isinstance(marginal, Discrete) and len(x):
            first, last = marginal.support.searchsorted(x[[0, -1]], "right")
            if last - first < len(x):  # take the last point before each jump
                jumps = np.append(marginal.support[first:last], [cut, np.inf])
                at = x.searchsorted(np.sort(jumps[jumps > x[0]], kind="stable")) - 1
        at = np.arange(len(x)) if at is None else at
        for row, amounts in enumerate(terms(marginal, cut, x[at])):
            amounts[:-1] -= amounts[1:]
            np.add.at(changes[row], at, count * amounts)
    return changes[:, ::-1].cumsum(axis=1)[:, ::-1]

"""The prophet problem: independent prizes arrive in order, and one may be accepted on arrival."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bidsim.mechanisms.samples.known import as_laws
from bidsim.mechanisms.samples.laws import integral, numbers
from bidsim.protocol.plugin import Floats


def optimal_thresholds(distributions: Any) -> Floats:
    """For each prize, what the best rule expects from those after it. Accept one at least as high.

    They earn at least half of `prophet_value`, and 0.745 of it if the prizes have one law.

    >>> optimal_thresholds([{"kind": "uniform"}] * 3).round(9).tolist()
    [0.625, 0.5, 0.0]
    """
    laws = as_laws(distributions)
    thresholds = np.zeros(len(laws))
    for i in range(len(laws) - 1, 0, -1):
        thresholds[i - 1] = thresholds[i] + laws[i].excess(thresholds[i])
    return thresholds


def single_threshold(distributions: Any) -> float:
    """Half of `prophet_value`. As the threshold for every prize, it earns at least that much."""
    return prophet_value(distributions) / 2


def prophet_value(distributions: Any) -> float:
    """The expectation of the highest prize."""
    laws = as_laws(distributions)

    def some_above(x: Floats) -> Floats:
        chance = np.zeros_like(x)
        for law in laws:
            chance += (1 - chance) * law.above(x)
        return chance

    return integral(some_above, laws)


def stopping_value(thresholds: ArrayLike, distributions: Any) -> float:
    """The expectation of the first prize that reaches its threshold, or of zero if none does."""
    laws, value = as_laws(distributions), 0.0
    bars = numbers("thresholds", thresholds, len(laws), signed=True)
    for law, bar in zip(laws[::-1], bars[::-1].tolist(), strict=True):
        if bar < np.inf:
            bar = max(bar, 0.0)
            value += law.excess(bar) + law.tail(bar) * (bar - value)
    return float(value)

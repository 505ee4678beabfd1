"""The prophet problem: independent prizes arrive in order, and one may be accepted on arrival."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bidsim.mechanisms.samples.highest import expected_highest
from bidsim.mechanisms.samples.known import as_marginals
from bidsim.mechanisms.samples.marginals import numbers
from bidsim.protocol.plugin import Floats


def optimal_thresholds(distributions: Any) -> Floats:
    """For each prize, what the best rule expects from those after it. Accept one at least as high.

    They earn at least half of `prophet_value`, and 0.745 of it if the prizes have one distribution.

    >>> optimal_thresholds([{"kind": "uniform"}] * 3).round(9).tolist()
    [0.625, 0.5, 0.0]
    """
    marginals = as_marginals(distributions)
    thresholds = np.zeros(len(marginals))
    for i in range(len(marginals) - 1, 0, -1):
        thresholds[i - 1] = thresholds[i] + marginals[i].excess(thresholds[i])
    return thresholds


def single_threshold(distributions: Any) -> float:
    """Half of `prophet_value`. As the threshold for every prize, it earns at least that much."""
    return prophet_value(distributions) / 2


def prophet_value(distributions: Any) -> float:
    """The expectation of the highest prize."""
    marginals = as_marginals(distributions)
    return expected_highest(marginals, np.full(len(marginals), np.inf))


def stopping_value(thresholds: ArrayLike, distributions: Any) -> float:
    """The expectation of the first prize that reaches its threshold, or of zero if none does."""
    marginals, value = as_marginals(distributions), 0.0
    thresholds = numbers("thresholds", thresholds, len(marginals), signed=True)
    for marginal, threshold in zip(marginals[::-1], thresholds[::-1].tolist(), strict=True):
        if threshold < np.inf:
            least = max(threshold, 0.0)
            value += marginal.excess(least) + marginal.tail(least) * (least - value)
    return float(value)

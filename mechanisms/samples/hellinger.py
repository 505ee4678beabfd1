"""The Hellinger distance, which bounds how far a change of distribution moves a policy's value."""

import math
from typing import Any

import numpy as np

from bidsim.mechanisms.samples.known import as_marginals
from bidsim.mechanisms.samples.marginals import Discrete, Marginal
from bidsim.protocol.errors import InputError


def hellinger(first: Any, second: Any) -> float:
    """H, where H² = 1 − Σ √(P(x) Q(x)), between two distributions or two products of them.

    The expectations under the two of any function into [0, 1] differ by at most √2 H.
    """
    left = as_marginals(first)
    squares = [_squared(p, q) for p, q in zip(left, as_marginals(second, len(left)), strict=True)]
    if max(squares) >= 1:
        return 1.0
    return math.sqrt(abs(math.expm1(sum(math.log1p(-square) for square in squares))))


def _squared(p: Marginal, q: Marginal) -> float:
    if not (isinstance(p, Discrete) or isinstance(q, Discrete)):
        raise InputError("of each pair of distributions, at least one must be discrete")
    if not (isinstance(p, Discrete) and isinstance(q, Discrete)):
        return 1.0
    support = np.union1d(p.support, q.support)
    gaps = np.zeros(len(support))
    gaps[support.searchsorted(p.support)] = np.sqrt(p.masses)
    gaps[support.searchsorted(q.support)] -= np.sqrt(q.masses)
    return float(gaps @ gaps / 2)  # unlike 1 − Σ √(PQ), this is accurate when they are close

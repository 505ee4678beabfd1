"""Exponential weights for compiled rules, written so that their loops vectorise."""

import numpy as np

from bidsim.protocol.plugin import Floats

_LN2 = float(np.log(2))


def exp_negative(x: float) -> float:
    """exp(x) for x ≤ 0, to a relative 1e-13, and about 1e-304 below x = −700.

    The C library's exp is a call, which keeps a loop scalar and costs ten times as much.
    """
    x = x if x > -700.0 else -700.0
    halvings: float = np.floor(x * (1 / _LN2) + 0.5)
    r = x - halvings * _LN2
    r2 = r * r
    r4 = r2 * r2
    low = (1 + r) + r2 * (1 / 2 + r * (1 / 6))
    middle = (1 / 24 + r * (1 / 120)) + r2 * (1 / 720 + r * (1 / 5040))
    high = (1 / 40320 + r * (1 / 362880)) + r2 * (1 / 3628800 + r * (1 / 39916800))
    power: float = np.int64((np.int64(halvings) + 1023) << 52).view(np.float64)
    return power * (low + r4 * (middle + r4 * high))


def largest(numbers: Floats) -> float:
    """The maximum of a non-empty array without NaNs."""
    # Integer maxima vectorise and float ones do not, so compare the bits, reordered by sign.
    top = np.int64(-(2**63))
    for k in range(len(numbers)):
        bits = np.float64(numbers[k]).view(np.int64)
        top = max(top, bits ^ ((bits >> 63) & (2**63 - 1)))
    return float(np.int64(top ^ ((top >> 63) & (2**63 - 1))).view(np.float64))


def exponential_weights(scores: Floats, rate: float, weights: Floats) -> None:
    """Fill `weights` with exp(rate × score), scaled so that the largest is 1."""
    top = largest(scores)
    for k in range(len(scores)):
        weights[k] = exp_negative(rate * (scores[k] - top))


def draw(weights: Floats, uniform: float) -> int:
    """An index drawn in proportion to `weights`, which are at most 1, given a uniform number."""
    # Whole numbers add up exactly in any order, so the total vectorises and matches the search.
    unit = 2.0**40
    total = 0
    for k in range(len(weights)):
        total += int(weights[k] * unit)
    target = int(uniform * total)
    for k in range(len(weights)):
        target -= int(weights[k] * unit)
        if target < 0:
            return k
    return len(weights) - 1

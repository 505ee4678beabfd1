"""The form that the built-in valuations share, which lets their optimum be bracketed tightly."""

import math
from typing import NamedTuple

import numpy as np

from bidsim.protocol.plugin import Floats, Ints
from bidsim.protocol.valuation import Valuation

# What a pool of size s that holds x is worth. Each starts with slope 1.
CAPPED = 0  # min(x, s)
EXPONENTIAL = 1  # s (1 − exp(−x / s))
LOGARITHMIC = 2  # s ln(1 + x / s)

_EPSILON = 1e-9  # as for budgets, so that ten wins of 0.1 fill a pool of 1


class Layout(NamedTuple):
    """A win in segment s adds `shares[k]` of its amount to `pools[k]`, for each k from
    `starts[s]` up to `starts[s + 1]`. Its shares add up to at most 1, and no pool appears twice."""

    starts: Ints
    pools: Ints
    shares: Floats
    sizes: Floats  # by pool
    curve: int


def rise(curve: int, size: float, held: float, amount: float) -> float:
    """How much more a pool is worth once `amount` is added to what it `held`."""
    if curve == EXPONENTIAL:
        return -size * math.exp(-held / size) * math.expm1(-amount / size)
    if curve == LOGARITHMIC:
        return size * math.log1p(amount / (size + held))
    return min(amount, size - held) if held < size * (1 - _EPSILON) else 0.0


class Pooled(Valuation):
    """Wins add up in pools, and her value is the sum of a concave curve of each pool's level."""

    kind = ""
    _curve: int = CAPPED

    def layout(self, segments: int) -> Layout:
        """Bidders share what this returns, so it is never changed."""
        raise NotImplementedError

    def start(self, segments: int) -> None:
        self.starts, self.pools, self.shares, self.sizes, self._curve = self.layout(segments)
        self.levels = np.zeros(len(self.sizes))

    def gain(self, segment: int, amount: float) -> float:
        total = 0.0
        for k in range(self.starts[segment], self.starts[segment + 1]):
            pool = self.pools[k]
            total += rise(self._curve, self.sizes[pool], self.levels[pool], amount * self.shares[k])
        return total

    def add(self, segment: int, amount: float) -> None:
        for k in range(self.starts[segment], self.starts[segment + 1]):
            self.levels[self.pools[k]] += amount * self.shares[k]

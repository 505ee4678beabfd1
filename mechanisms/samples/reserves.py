"""The best single reserve at second price, from the distributions of its two highest bids."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bidsim.compiler.functions import kernel
from bidsim.mechanisms.samples.empirical import product_empirical
from bidsim.mechanisms.samples.marginals import Discrete
from bidsim.protocol.plugin import Floats, Ints

_COARSE = 4096  # points in one pass of the search

_BelowBid = Callable[[Floats], tuple[Floats, Floats]]  # P(highest bid < x), P(second highest < x)


def product_reserve(marginals: Sequence[Discrete]) -> float:
    """The best reserve for independent bidders."""

    def chances(x: Floats) -> tuple[Floats, Floats]:
        none, one = np.ones_like(x), np.zeros_like(x)
        for marginal in marginals:
            reaches = marginal.tail(x)
            none, one = none * (1 - reaches), one * (1 - reaches) + none * reaches
        return none, none + one

    return _best_reserve(chances, [marginal.support for marginal in dict.fromkeys(marginals)])


def joint_reserve(top: Discrete, second: Discrete) -> float:
    """The best reserve when the highest bid and the second highest have these distributions."""
    return _best_reserve(
        lambda x: (1 - top.tail(x), 1 - second.tail(x)), [top.support, second.support]
    )


def _best_reserve(chances: _BelowBid, supports: list[Floats]) -> float:
    """A reserve r adds ∫₀ʳ P(second < x) dx − r P(highest < r) to the revenue.

    Both terms rise with r, so a coarse grid bounds the gain in each of its cells. That narrows the
    range until trying every point of the supports in it is cheap.
    """
    low, high = min(each[0] for each in supports), max(each[-1] for each in supports)
    before, rounding = math.inf, 0.0
    while True:
        supports = [s[s.searchsorted(low) : s.searchsorted(high, "right")] for s in supports]
        size = sum(map(len, supports))
        stride = 1 + size // _COARSE if size < 0.8 * before else 1
        picks = [each[7919 * i % stride :: stride] for i, each in enumerate(supports)]
        points = np.unique(np.concatenate([[low, high], *picks]))
        unsold, binding = chances(points)
        lost, widths = points * unsold, np.diff(points)
        most = np.append(0.0, (widths * binding[1:]).cumsum())
        if stride == 1:
            return float(points[np.argmax(most - lost)])
        least = np.append(0.0, (widths * binding[:-1]).cumsum()) - lost
        # Among many bidders, no reserve adds as much as the revenue's own rounding error.
        rounding = max(rounding, math.ulp(widths @ (1 - binding[1:])))
        cells = np.flatnonzero(most[1:] - lost[:-1] > least.max() + rounding)
        ends = points[np.concatenate([cells, cells + 1, [least.argmax()]])]
        low, high, before = ends.min(), ends.max(), size


def top_two(samples: Any) -> tuple[Discrete, Discrete]:
    """The empirical distributions of each row's highest bid and of its second highest."""
    if sparse.issparse(samples):
        bids, starts = samples.data, samples.indptr.astype(np.int64)
    else:
        bids, starts = samples.ravel(), np.arange(0, samples.size + 1, samples.shape[1])
    pairs = np.empty((samples.shape[0], 2))
    _top_two(bids, starts, pairs)
    top, second = product_empirical(pairs)
    return top, second


@kernel
def _top_two(bids: Floats, starts: Ints, pairs: Floats) -> None:
    for row in range(len(pairs)):
        top = second = 0.0
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            top, second = max(top, bids[k]), max(second, min(top, bids[k]))
        pairs[row, 0], pairs[row, 1] = top, second

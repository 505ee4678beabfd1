"""The best single reserve at second price, from the distributions of its two highest bids."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bidsim.compiler.functions import kernel
from bidsim.mechanisms.samples.empirical import product_empirical
from bidsim.mechanisms.samples.marginals import Discrete
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.plugin import Floats, Ints

_COARSE = 4096  # points in one pass of the search
_NEVER = 1e-30  # stands for a chance of zero, which has no logarithm

_BelowBid = Callable[[Floats], tuple[Floats, Floats]]  # P(highest bid < x), P(second highest < x)


def product_reserve(marginals: Sequence[Discrete]) -> float:
    """The best reserve for independent bidders.

    With F_i the chance that bidder i is below x, all are below it with chance Π F_i, and all but
    one with that times Σ (1 − F_i) / F_i. A bidder changes these only at her own points, so they
    are summed from those changes, and time does not grow with bidders × points.
    """
    copies = Counter(marginals)

    def chances(x: Floats) -> tuple[Floats, Floats]:
        logs, odds = np.zeros((2, len(x)))  # what each point has more than the next
        reaching = x * (1 - TOLERANCE)
        for marginal, count in copies.items():
            first, last = marginal.support.searchsorted(reaching[[0, -1]])
            if last - first < len(x):
                own = reaching.searchsorted(marginal.support[first:last], "right")
                at = np.append(own, len(x)) - 1
            else:
                at = np.arange(len(x))
            tails = marginal.tail(x[at])
            below = np.maximum(1 - tails, _NEVER)
            for changes, amounts in (logs, np.log(below)), (odds, tails / below):
                amounts[:-1] -= amounts[1:]
                np.add.at(changes, at, count * amounts)
        none = np.exp(logs[::-1].cumsum()[::-1])
        return none, none * (1 + odds[::-1].cumsum()[::-1])

    return _best_reserve(chances, [marginal.support for marginal in copies])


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
            return float(points[np.argmax(most - lost * (1 + 1e-12))])  # the lowest of a tie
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

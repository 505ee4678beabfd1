"""The best single reserve at second price, from the distributions of its two highest bids."""

import math
from collections.abc import Callable, Sequence
from statistics import median_low
from typing import Any

import numpy as np
from scipy import sparse

from bidsim.compiler.functions import kernel
from bidsim.mechanisms.samples.empirical import product_empirical
from bidsim.mechanisms.samples.highest import logs_and_odds, picks
from bidsim.mechanisms.samples.ironing import monopoly_index
from bidsim.mechanisms.samples.marginals import Discrete
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.plugin import Floats, Ints

_COARSE = 4096  # points in one pass of the search
_NEGLIGIBLE = 1e-17  # a reserve that binds so rarely changes the revenue by less than rounding

_BelowBid = Callable[[Floats], tuple[Floats, Floats]]  # P(highest bid < x), P(second highest < x)


def product_reserve(marginals: Sequence[Discrete]) -> float:
    """The best reserve for independent bidders.

    Among many, even that may never bind. Then it is at most the median of their monopoly prices.
    """
    distinct = list(dict.fromkeys(marginals))

    def chances(x: Floats) -> tuple[Floats, Floats]:
        under = np.nextafter(x * (1 - TOLERANCE), -np.inf)
        logs, odds = logs_and_odds(marginals, np.full(len(marginals), -np.inf), under)
        none = np.exp(logs)
        return none, none * (1 + odds)

    best, binding = _best_reserve(chances, [each.support for each in distinct])
    if binding > _NEGLIGIBLE:
        return best
    return min(best, float(median_low(each.support[monopoly_index(each)] for each in distinct)))


def joint_reserve(top: Discrete, second: Discrete) -> float:
    """The best reserve when the highest bid and the second highest have these distributions."""
    return _best_reserve(
        lambda x: (1 - top.tail(x), 1 - second.tail(x)), [top.support, second.support]
    )[0]


def _best_reserve(chances: _BelowBid, supports: list[Floats]) -> tuple[float, float]:
    """The best reserve, and the chance that it binds.

    A reserve r adds ∫₀ʳ P(second < x) dx − r P(highest < r) to the revenue. Both chances rise with
    r, so a coarse grid bounds the gain in each of its cells. That narrows the range until trying
    every point of the supports in it is cheap.
    """
    low, high = min(each[0] for each in supports), max(each[-1] for each in supports)
    before = math.inf
    while True:
        supports = [s[s.searchsorted(low) : s.searchsorted(high, "right")] for s in supports]
        size = sum(map(len, supports))
        stride = 1 + size // _COARSE if size < 0.8 * before else 1
        points = np.union1d([low, high], picks(supports, stride))
        unsold, binding = chances(points)
        lost, widths = points * unsold, np.diff(points)
        most = np.append(0.0, (widths * binding[1:]).cumsum())
        if stride == 1:
            best = np.argmax(most - lost * (1 + 1e-12))  # the lowest of a tie
            return float(points[best]), float(binding[best])
        least = np.append(0.0, (widths * binding[:-1]).cumsum()) - lost
        # Within a cell the bound is linear in r, so it is greatest at an end.
        bounds = np.maximum(most[:-1] - lost[:-1], most[1:] - points[1:] * unsold[:-1])
        cells = np.flatnonzero(bounds > least.max())
        ends = points[np.concatenate([cells, cells + 1, [least.argmax()]])]
        ends = np.maximum(ends, points[binding <= _NEGLIGIBLE].max(initial=0))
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

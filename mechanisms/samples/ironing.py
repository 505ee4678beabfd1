"""Ironed virtual values: the slopes of the concave hull of revenue against the chance of a sale."""

from typing import Any, NamedTuple

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.mechanisms.samples.known import as_marginal
from bidsim.mechanisms.samples.marginals import Discrete
from bidsim.protocol.book import TOLERANCE
from bidsim.protocol.plugin import Floats, Ints


class VirtualValueTable(NamedTuple):
    """A bid from `prices[j]` up to the next price has the virtual value `virtual_values[j]`.

    Both rise strictly, and are positive. A bid under the first price never wins.
    """

    prices: Floats
    virtual_values: Floats


def virtual_values(distribution: Any) -> Floats:
    """The ironed virtual value of each point of a discrete distribution's support.

    >>> virtual_values(Discrete([3, 4, 8], [0.6, 0.2, 0.2])).round(9).tolist()
    [1.75, 1.75, 8.0]
    """
    marginal = as_marginal(distribution).discrete
    corners, slopes = _iron(marginal.support, marginal.tails)
    return slopes.repeat(np.diff(corners, append=len(marginal.support)))


def monopoly_index(marginal: Discrete) -> int:
    """The place in the support of the highest price that earns the most from this bidder alone."""
    revenues = marginal.support * marginal.tails[:-1]
    return int((revenues >= revenues.max() * (1 - TOLERANCE)).nonzero()[0][-1])


def virtual_value_table(marginal: Discrete) -> VirtualValueTable:
    """The prices at which the virtual value steps up, from where it turns positive."""
    first = monopoly_index(marginal) if marginal.support[-1] > 0 else len(marginal.support)
    corners, slopes = _iron(marginal.support[first:], marginal.tails[first:])
    return VirtualValueTable(marginal.support[first:][corners], slopes)


def _iron(support: Floats, tails: Floats) -> tuple[Ints, Floats]:
    """Where in the support each segment of the hull begins, and its slope."""
    corners, slopes = np.empty(len(support) + 1, np.int64), np.empty(len(support) + 1)
    top = _hull(support, tails, corners, slopes)
    return corners[top:0:-1], slopes[top:0:-1].copy()


@kernel
def _hull(support: Floats, tails: Floats, corners: Ints, slopes: Floats) -> int:
    """Walk from the origin towards lower prices, with the hull so far as a stack from place 1."""
    top = 0
    for j in range(len(support) - 1, -1, -1):
        price, slope = support[j], support[j]
        while top > 0:
            k = corners[top]
            # Written so, the slope never exceeds the price, and loses nothing to cancellation.
            slope = price - (support[k] - price) * tails[k] / (tails[j] - tails[k])
            if slope < slopes[top] - TOLERANCE * price:
                break
            top, slope = top - 1, price
        top += 1
        corners[top], slopes[top] = j, slope
    return top

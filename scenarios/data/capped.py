"""The values that a log hides behind bids at their campaign's `max_bid`.

Such a bid over its multiplier is only a lower bound, so a higher cap would seem to change nothing.
Her values are taken to go on thinning out above the bounds as fast as they do just below them. That
is an exponential tail, whose fit, unlike a whole distribution's, does not rest on her low values.
"""

from typing import Any

import numpy as np

from bidsim.compiler.functions import kernel
from bidsim.market.values.base import csr
from bidsim.protocol.plugin import Floats, Ints
from bidsim.scenarios.data.source import Dataset

_ROUNDING = 1e-4
_LEAST_CAPPED = 0.02  # of her bids
_NEAR = 0.75  # the fit is to her values over this share of her mean bound
_FEWEST_NEAR = 20
_FURTHEST = 2.0  # times her mean bound. A tail that would be longer is too little seen to follow.


def with_hidden_values(data: Dataset, max_bids: Floats) -> Dataset:
    """A log whose values are bid / multiplier, with estimates for those at the `max_bids`."""
    values, bids, bidders = data.values.values, data.by_bid["bid"].data, data.values.values.indices
    is_bound, sums = np.empty(len(bids), bool), np.zeros((4, len(max_bids)))
    _find_bounds(values.data, bids, bidders, max_bids, is_bound, sums)
    made, over, capped, bounds = sums
    hides = (over == 0) & (capped > _LEAST_CAPPED * made)
    if not hides.any():
        return data
    bounds /= np.maximum(capped, 1)
    excess, seen = np.zeros((2, len(max_bids)))
    _sum_excess(values.data, bidders, is_bound, _NEAR * bounds, excess, seen)
    tails = excess / np.maximum(seen, 1)  # the mean, by maximum likelihood
    tails *= hides & (seen >= _FEWEST_NEAR) & (tails <= _FURTHEST * bounds)
    numbers = np.random.default_rng(0).standard_exponential(len(bids))
    numbers *= is_bound
    numbers *= tails[bidders]
    numbers += values.data
    names = tuple(name for name, own in zip(data.names or (), hides, strict=True) if own)
    matrix = csr(numbers, bidders, values.indptr, len(max_bids))
    return data._replace(values=data.values.replace(values=matrix, capped=names))


@kernel
def _find_bounds(
    values: Floats, bids: Floats, bidders: Ints, max_bids: Floats, is_bound: Any, sums: Floats
) -> None:
    """Marks the bids at a cap. By bidder, it counts her bids, those over her cap and those at it,
    and adds up the values of those at it."""
    for k in range(len(bids)):
        i = bidders[k]
        share = bids[k] / max_bids[i]
        is_bound[k] = abs(share - 1) < _ROUNDING
        sums[0, i] += bids[k] > 0
        sums[1, i] += share > 1 + _ROUNDING
        sums[2, i] += is_bound[k]
        sums[3, i] += values[k] * is_bound[k]


@kernel
def _sum_excess(
    values: Floats, bidders: Ints, is_bound: Any, floors: Floats, excess: Floats, seen: Floats
) -> None:
    """By bidder, how far her values exceed her floor in all, and how many do so under her cap."""
    for k in range(len(values)):
        i = bidders[k]
        excess[i] += max(values[k] - floors[i], 0.0)
        seen[i] += (values[k] > floors[i]) & (not is_bound[k])

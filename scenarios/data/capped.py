"""The values that a log hides behind bids at their campaign's `max_bid`.

Such a bid over its multiplier is only a lower bound, so a higher cap would seem to change nothing.
Her values are taken to go on thinning out above the bounds as fast as they do just below them. That
is an exponential tail, whose fit, unlike a whole distribution's, does not rest on her low values.
"""

import numpy as np

from bidsim.market.values.base import csr
from bidsim.protocol.plugin import Floats
from bidsim.scenarios.data.source import Dataset

_ROUNDING = 1e-4
_LEAST_CAPPED = 0.02  # of her bids
_NEAR = 0.75  # the fit is to her values over this share of her mean bound
_FEWEST_NEAR = 20
_FURTHEST = 2.0  # times her mean bound. A tail that would be longer is too little seen to follow.


def with_hidden_values(data: Dataset, max_bids: Floats) -> Dataset:
    """A log whose values are bid / multiplier, with estimates for those at the `max_bids`."""
    values, bids, bidders = data.values.values, data.by_bid["bid"].data, data.values.values.indices

    def by_bidder(amounts: np.ndarray) -> Floats:
        return np.bincount(bidders, amounts, len(max_bids)).astype(float)

    shares = bids / max_bids[bidders]
    is_bound = abs(shares - 1) < _ROUNDING
    capped = by_bidder(is_bound)
    is_a_cap = by_bidder(shares > 1 + _ROUNDING) == 0
    hides = is_a_cap & (capped > _LEAST_CAPPED * by_bidder(bids > 0))
    if not hides.any():
        return data
    bounds = by_bidder(values.data * is_bound) / np.maximum(capped, 1)
    excess = np.maximum(values.data - _NEAR * bounds[bidders], 0)
    seen = by_bidder((excess > 0) & ~is_bound)
    tails = by_bidder(excess) / np.maximum(seen, 1)  # the mean, by maximum likelihood
    tails *= hides & (seen >= _FEWEST_NEAR) & (tails <= _FURTHEST * bounds)
    draws = np.random.default_rng(0).standard_exponential(len(bids))
    numbers = values.data + is_bound * tails[bidders] * draws
    names = tuple(name for name, own in zip(data.names or (), hides, strict=True) if own)
    matrix = csr(numbers, bidders, values.indptr, len(max_bids))
    return data._replace(values=data.values.replace(values=matrix, capped=names))

"""The values that a log hides behind bids at their campaign's `max_bid`.

Such a bid over its multiplier is only a lower bound, so a higher cap would seem to change nothing.
Each campaign's values are fitted as log-normal, by expectation maximisation with those bids
censored (Tobin's model), and each hidden one is drawn from the fit above its bound.
"""

import numpy as np

from bidsim.market.values.base import csr
from bidsim.protocol.plugin import Floats
from bidsim.scenarios.data.source import Dataset

_ROUNDING = 1e-4
_LEAST_CAPPED, _LEAST_SEEN = 0.02, 0.1  # shares of her bids
_FEWEST_SEEN = 20
_STEPS = 200


def with_hidden_values(data: Dataset, max_bids: Floats) -> Dataset:
    """A log whose values are bid / multiplier, with estimates for those at the `max_bids`."""
    values, bids, width = data.values.values, data.by_bid["bid"].data, len(max_bids)
    is_capped = abs(bids / max_bids[values.indices] - 1) < _ROUNDING
    capped, whole = (np.bincount(values.indices, x, width) for x in (is_capped, values.data > 0))
    hides = capped > _LEAST_CAPPED * whole
    hides[values.indices[bids > (1 + _ROUNDING) * max_bids[values.indices]]] = False  # not a cap
    if not hides.any():
        return data
    fits = hides & (whole - capped >= np.maximum(_LEAST_SEEN * whole, _FEWEST_SEEN))
    used = np.flatnonzero(fits[values.indices] & (values.data > 0))
    numbers, bidders = values.data.copy(), np.unique(values.indices[used], return_inverse=True)[1]
    numbers[used[is_capped[used]]] = np.exp(_drawn(np.log(numbers[used]), bidders, is_capped[used]))
    names = tuple(name for name, own in zip(data.names or (), hides, strict=True) if own)
    matrix = csr(numbers, values.indices, values.indptr, width)
    return data._replace(values=data.values.replace(values=matrix, capped=names))


def _drawn(logs: Floats, bidders: np.ndarray, is_bound: np.ndarray) -> Floats:
    """For the `logs` that are lower bounds, draws from their bidders' normal fits above them."""
    from scipy.special import log_ndtr, ndtri_exp

    counts, own, bounds = np.bincount(bidders), bidders[is_bound], logs[is_bound]
    sums, squares = (np.bincount(bidders, x * ~is_bound) for x in (logs, logs**2))
    first, second = bounds, bounds**2  # the hidden ones' expected moments
    before = np.full(len(counts), np.inf)
    for _ in range(_STEPS):
        means = (sums + np.bincount(own, first, len(counts))) / counts
        variances = (squares + np.bincount(own, second, len(counts))) / counts - means**2
        mean, sigma = means[own], np.sqrt(np.maximum(variances, 1e-12))[own]
        z = (bounds - mean) / sigma
        tails = log_ndtr(-z)
        if np.allclose(means, before, rtol=0, atol=1e-4):
            break
        lift = sigma * np.exp(-z * z / 2 - tails) / np.sqrt(2 * np.pi)
        first, second, before = mean + lift, mean**2 + sigma**2 + lift * (bounds + mean), means
    return np.asarray(
        mean - sigma * ndtri_exp(tails - np.random.default_rng(0).exponential(size=len(own)))
    )

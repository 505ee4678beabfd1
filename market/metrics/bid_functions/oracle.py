"""The best response to a known distribution of rival bids, at first price."""

from typing import Any

import numpy as np

from bidsim.market.metrics.bid_functions.paths import NEVER
from bidsim.market.values.recorded import per_round
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats

_STEPS = 2**16


class StochasticOracle:
    """Knows the distribution G of the highest rival bid, and bids the best b for (value − b) G(b).

    `rivals` is a sample of such bids, for which she is exact, or anything with a `cdf`. That is
    read at 65,536 even steps up to `max_bid`, so she errs by at most one step a round. Against a
    rival bid of zero she earns the whole value, which real bids approach but never reach.

    >>> StochasticOracle([0.2, 0.2, 0.6]).bid([0.1, 0.5, 2.0]).tolist()
    [0.0, 0.2, 0.6]
    """

    def __init__(self, rivals: Any, max_bid: float = 1.0) -> None:
        from scipy.optimize import isotonic_regression

        if hasattr(rivals, "cdf"):
            if not 0 < max_bid < np.inf:
                raise InputError(f"max_bid must be a number above zero, not {max_bid}")
            bids, self.cdf = np.linspace(0, max_bid, _STEPS + 1), rivals.cdf
            if np.any(getattr(rivals, "scales", 1) != 1):
                raise InputError("the cdf of a value model ignores its scales; leave them at 1")
        else:
            sample = np.sort(per_round("rivals", np.minimum(rivals, NEVER), None))
            bids = np.unique(sample[sample < NEVER])
            self.cdf = lambda amounts: np.searchsorted(sample, amounts, "right") / len(sample)
        chances = self.cdf(bids)
        useful = np.diff(chances, prepend=0.0) > 0
        self._bids, chances = np.append(0.0, bids[useful]), np.append(0.0, chances[useful])
        # She moves up to the next bid at the value that equals the slope of expected payment
        # against chance. Only that curve's convex hull matters, whose slopes are an isotonic fit.
        rises = np.diff(chances)
        slopes = np.diff(self._bids * chances) / rises
        self._switches = isotonic_regression(slopes, weights=rises).x if len(rises) else slopes

    def bid(self, values: Any) -> Floats:
        return np.asarray(self._bids[np.searchsorted(self._switches, values)])

    def utility(self, values: Any) -> float:
        """What she expects to earn, in all, at these values."""
        bids = self.bid(values)
        return float(np.sum((values - bids) * self.cdf(bids)))

    def regret(self, values: Any, bids: Any) -> float:
        """The pseudo-regret of `bids`: how much less they are expected to earn. Zero abstains."""
        bids = np.asarray(bids)
        return self.utility(values) - float(np.sum((values - bids) * self.cdf(bids) * (bids > 0)))

"""How a log's traffic varies with time, going by the campaigns that still had money.

The log's own count of auctions would not do, since it falls as budgets run out.
"""

from typing import Any, NamedTuple

import numpy as np

from bidsim.protocol.plugin import Floats, Ints

_PRIOR_BIDS = 5  # so that a time at which nobody could bid has the mean traffic
_STEPS = 50


class Stretches(NamedTuple):
    """Stretches of time in which campaigns could bid, and the bids that they made in them."""

    campaigns: Ints
    starts: Floats
    stops: Floats
    counts: Ints


class HourlyTraffic:
    """The Poisson fit of a campaign's rate of bids = her own factor × the traffic, where that is a
    product of factors for the hour of the day, the day of the week and the day.

    `times` are those of the bids that are counted in the `stretches`, which lie before `end`.
    """

    def __init__(self, stretches: Stretches, times: Floats, end: float) -> None:
        campaigns, starts, stops, counts = stretches
        self._hours = np.arange(int(end) + 2.0)
        hours = np.arange(int(end) + 1)
        groups = hours % 24, hours // 24 % 7, hours // 24
        bids, own_bids = (
            np.bincount(times.astype(int), None, len(hours)),
            np.bincount(campaigns, counts),
        )
        factors, self._by = np.ones((len(groups), len(hours))), self._hours
        for _ in range(_STEPS):
            exposure = np.bincount(campaigns, self.between(starts, stops))
            rates = (own_bids / np.maximum(exposure, 1e-100))[campaigns]
            usual = _begun(starts, rates, len(hours)) - _begun(stops, rates, len(hours))
            for factor, group in zip(factors, groups, strict=True):
                expected = np.bincount(group, usual * factors.prod(axis=0) / factor).clip(0)
                fitted = (np.bincount(group, bids) + _PRIOR_BIDS) / (expected + _PRIOR_BIDS)
                factor[:] = fitted[group]
            factors /= factors.mean(axis=1, keepdims=True)
            self._by = np.append(0, factors.prod(axis=0).cumsum())

    def until(self, times: Floats) -> Any:
        """The traffic before each time, in about mean hours' worth."""
        return np.interp(times, self._hours, self._by)

    def between(self, starts: Floats, stops: Floats) -> Any:
        return self.until(stops) - self.until(starts)

    def time_of(self, amounts: Floats) -> Any:
        """The inverse of `until`."""
        return np.interp(amounts, self._by, self._hours)


def _begun(times: Floats, rates: Floats, count: int) -> Floats:
    """By hour, the sum of the `rates` that have begun at their `times`, as a mean over the hour."""
    hours = times.astype(int)
    late = np.bincount(hours, rates * (times - hours), count)
    return np.asarray(np.bincount(hours, rates, count).cumsum() - late)

"""How a log's traffic varies over the day, going by the campaigns that still had money.

The log's own count of auctions would not do, since it falls as budgets run out.
"""

from typing import Any

import numpy as np

from bidsim.protocol.plugin import Floats

_HOURS = np.arange(24)
_PRIOR_BIDS = 5  # so that an hour in which nobody could bid has the mean traffic
_STEPS = 50


def time_by_hour(starts: Floats, stops: Floats) -> Floats:
    """How much of these stretches of time lies in each hour of the day."""
    ends = np.array([starts, stops])[..., None]
    before, after = (ends // 24 + (ends % 24 - _HOURS).clip(0, 1)).sum(axis=1)
    return np.asarray(after - before)


def count_by_hour(times: Floats) -> Floats:
    return np.bincount((times % 24).astype(int), minlength=24).astype(float)


class HourlyTraffic:
    """The Poisson fit of bids = her rate × the hour's traffic × the time for which she could bid.

    `bids` and `times` are campaigns × hours of the day.
    """

    def __init__(self, bids: Floats, times: Floats) -> None:
        traffic, seen = np.ones(24), times.sum(axis=1) > 0
        bids, times = bids[seen], times[seen]
        for _ in range(_STEPS):
            rates = bids.sum(axis=1) / (times * traffic).sum(axis=1)
            expected = (rates[:, None] * times).sum(axis=0)
            traffic = (bids.sum(axis=0) + _PRIOR_BIDS) / (expected + _PRIOR_BIDS)
            traffic /= traffic.mean()
        self._by = np.append(0, traffic.cumsum())

    def until(self, times: Floats) -> Any:
        """The traffic before each time, in mean hours' worth."""
        return times // 24 * 24 + np.interp(times % 24, np.arange(25), self._by)

    def between(self, starts: Floats, stops: Floats) -> Any:
        return self.until(stops) - self.until(starts)

    def time_of(self, amounts: Floats) -> Any:
        """The inverse of `until`."""
        return amounts // 24 * 24 + np.interp(amounts % 24, self._by, np.arange(25))

"""How a log's traffic varies over the day, going by the campaigns that still had money.

The log's own count of auctions would not do, since it falls as budgets run out.
"""

from typing import Any

import numpy as np

from bidsim.protocol.plugin import Floats

_HOURS = np.arange(25.0)  # their bounds
_PRIOR_BIDS = 5  # so that an hour in which nobody could bid has the mean traffic
_STEPS = 50


def time_by_hour(starts: Floats, stops: Floats) -> Floats:
    """How much of these stretches of time lies in each hour of the day."""
    ends = np.array([starts, stops])[..., None]
    days = np.floor(ends / 24)
    before, after = (days + (ends - 24 * days - _HOURS[:-1]).clip(0, 1)).sum(axis=1)
    return np.asarray(after - before)


def count_by_hour(times: Floats) -> Floats:
    return np.bincount(times.astype(int) % 24, minlength=24).astype(float)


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
        return _each_day(times, _HOURS, self._by)

    def between(self, starts: Floats, stops: Floats) -> Any:
        return self.until(stops) - self.until(starts)

    def time_of(self, amounts: Floats) -> Any:
        """The inverse of `until`."""
        return _each_day(amounts, self._by, _HOURS)


def _each_day(points: Floats, knots: Floats, heights: Floats) -> Any:
    midnights = 24 * np.floor(points / 24)
    return midnights + np.interp(points - midnights, knots, heights)

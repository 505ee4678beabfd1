"""Which rows of recorded data may stand in for one another when it is resampled."""

from typing import TYPE_CHECKING

import numpy as np

from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.market import Market

_LEAST_ROWS = 10  # fewer would vary too little from one resample to the next
_DAY = 24


def resampling_windows(market: "Market", period_bounds: Ints) -> Ints:
    """The first row of each window of the market's data, and then the number of rows.

    A resampled auction is drawn from its own window. Rows are placed in time by their own times,
    or by the market's arrival times or budget periods if it has a round for each row. Otherwise
    they are all one window.
    """
    assert market.recorded
    times, rows = market.recorded.times, market.recorded.values.shape[0]
    if market.arrivals is None and times is not None:
        return _hours(times)
    if period_bounds[-1] == rows and np.shape(market.arrivals) == (rows,):
        return _hours(np.asarray(market.arrivals, float))
    if period_bounds[-1] == rows and market.arrivals is None and len(period_bounds) > 2:
        periods = np.interp(np.arange(rows), period_bounds, np.arange(len(period_bounds)))
        return _hours(_DAY * periods)
    return np.array([0, rows])


def _hours(times: Floats) -> Ints:
    """Windows of an hour, or of less in data of under a day. Quiet ones of a day are joined."""
    span = times[-1] - times[0]
    width = 2.0 ** np.ceil(np.log2(span / _DAY)) if 0 < span < _DAY else 1.0
    days = times // _DAY
    days_apart = len(times) >= 2 * (1 + np.count_nonzero(np.diff(days)))
    starts = [0]
    for row in (np.flatnonzero(np.diff(times // width)) + 1).tolist():
        if row - starts[-1] >= _LEAST_ROWS or (days_apart and days[row] != days[row - 1]):
            starts.append(row)
    return np.array([*starts, len(times)])

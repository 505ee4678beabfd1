"""The sampling error of recorded data, from runs on resamples of it."""

import numpy as np

from bidsim.market.campaigns import Campaigns
from bidsim.market.market import Market
from bidsim.market.rates import RATES
from bidsim.market.values import Recorded
from bidsim.market.values.resampling import resampling_windows


def is_replayed(market: Market) -> bool:
    return market.recorded is not None and not market.recorded.resample


def resampled(market: Market) -> Market:
    """The same market, on auctions drawn with replacement from those that it replays."""
    data = market.recorded
    if data is None or data.resample:
        return market
    rows = slice(market.rounds)
    by_row = {
        name: getattr(data, name) for name in ("values", "segments", "competing_bids", "times")
    }
    rivals = market.competing_bids
    if isinstance(rivals, np.ndarray):  # they go with their auctions
        by_row["competing_bids"], rivals = rivals, None
    used = {name: part[rows] for name, part in by_row.items() if part is not None}
    outcomes = {name: np.asarray(part)[rows] for name, part in (data.outcomes or {}).items()}
    values = data.replace(resample=True, outcomes=outcomes or None, **used)
    arrivals = market.arrivals[rows] if np.ndim(market.arrivals) else market.arrivals
    count = values.values.shape[0]
    rates = {name: getattr(market, name) for name in RATES}
    rates = {
        name: rate.replace(values=rate.values[rows]) if isinstance(rate, Recorded) else rate
        for name, rate in rates.items()
    }
    return market.replace(
        values=values, rounds=count, competing_bids=rivals, arrivals=arrivals, **rates
    )


def sampling_variance(market: Market, seed: int) -> float:
    """The variance of the data's sampling error, as a multiple of that between its resamples.

    That of m auctions drawn from n is m / n. A window's resamples vary about the window's own mean,
    so each window takes one degree of freedom from n.
    """
    if market.recorded is None or not market.recorded.resample:
        return 0.0
    timeline = market.timeline(seed)
    windows = resampling_windows(market, Campaigns(market, timeline).bounds)
    return float(timeline.rounds / max(windows[-1] - (len(windows) - 1), 1))

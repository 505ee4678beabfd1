"""The sampling error of recorded data, from runs on resamples of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bidsim.market.campaigns import Campaigns
from bidsim.market.events import Change
from bidsim.market.market import Market
from bidsim.market.predictors import Learned, Predictor
from bidsim.market.rates import RATES, as_source
from bidsim.market.values import Generated
from bidsim.market.values.resampling import resampling_windows
from bidsim.protocol.levers import Signal, is_by_bid
from bidsim.protocol.plugin import Floats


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
    rates = {name: _first_rows(name, getattr(market, name), market) for name in RATES}
    return market.replace(
        values=values,
        rounds=values.values.shape[0],
        competing_bids=rivals,
        arrivals=arrivals,
        mechanism=_with_first_rows(market.mechanism, market),
        events=[_with_first_rows(x, market) if isinstance(x, Change) else x for x in market.events],
        **rates,
    )


def _first_rows(name: str, given: Any, market: Market) -> Any:
    """A rate or a lever, without the rows of the data that the market does not reach."""
    if not is_by_bid(given) or isinstance(given, Generated | Predictor | Signal):
        return given
    source: Any = as_source(name, given, market)
    return source.replace(values=source.values[: market.rounds])


def _with_first_rows(holder: Any, market: Market) -> Any:
    """A mechanism or a change, with the same done to its levers."""
    given = holder.parameters()
    by_bid = [name for name in ("reserve", "boosts") if is_by_bid(given.get(name))]
    changes = {name: _first_rows(name, given[name], market) for name in by_bid}
    if "mechanism" in given:
        changes["mechanism"] = _with_first_rows(given["mechanism"], market)
    return holder.replace(**changes) if changes else holder


def can_expect_clicks(markets: Sequence[Market]) -> bool:
    """Whether some draw their clicks, and all could run on expected ones."""
    learns = any(isinstance(rate, Learned) for each in markets for rate in (each.pctr, each.pcvr))
    return any(each.clicks == "drawn" for each in markets) and not learns


def about_replay(sides: Floats, markets: Sequence[Market]) -> Floats:
    """Sides × seeds × things, in which a resample differs from its replay by the sampling error.

    The last two of four sides are the resamples. The luck of drawn clicks averages out over seeds
    and is no part of that error, so there only the resamples' own spread counts.
    """
    if len(sides) < 4 or all(each.clicks != "drawn" for each in markets):
        return sides
    unbiased = np.sqrt(sides.shape[1] / max(sides.shape[1] - 1, 1))
    with np.errstate(invalid="ignore"):  # a PoA can be infinite
        deviations = sides[2:] - sides[2:].mean(axis=1, keepdims=True)
        return np.concatenate([sides[:2], sides[:2] + unbiased * deviations])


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

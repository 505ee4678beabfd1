"""The sampling error of recorded data, from runs on resamples of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bidsim.market.campaigns import Campaigns
from bidsim.market.events import Change
from bidsim.market.market import Market
from bidsim.market.predictors import Learned, Predictor
from bidsim.market.rates import RATES, as_source
from bidsim.market.values import Generated, Recorded
from bidsim.market.values.resampling import resampling_windows
from bidsim.protocol.levers import Signal, is_by_bid
from bidsim.protocol.plugin import Floats
from bidsim.protocol.seeds import Stream


def is_replayed(market: Market) -> bool:
    return market.recorded is not None and not market.recorded.resample


def resampled(market: Market) -> Market:
    """The same market, on auctions drawn with replacement from those that it replays."""
    data = market.recorded
    if data is None or data.resample:
        return market
    rows, rivals = slice(market.rounds), market.competing_bids
    changes: dict[str, Any] = {"times": None if data.times is None else data.times[rows]}
    if isinstance(rivals, np.ndarray):  # they go with their auctions
        changes["competing_bids"], rivals = rivals, None
    values = _data_of(data, rows, resample=True, **changes)
    arrivals = market.arrivals[rows] if np.ndim(market.arrivals) else market.arrivals
    rounds = values.values.shape[0]
    return _of_rows(
        market, rows, values=values, rounds=rounds, competing_bids=rivals, arrivals=arrivals
    )


def on_one_resample(market: Market, seed: int) -> Market:
    """The same market under every seed, as if its data had been another sample of as many rows."""
    assert market.recorded
    varying = resampled(market)
    data: Any = varying.recorded
    windows = resampling_windows(varying, Campaigns(varying, varying.timeline(seed)).bounds)
    count = int(windows[-1])
    rows = data.resampler(seed, windows, count, Stream.EXPERIMENT)(0, count).rows
    return _of_rows(varying, rows, values=_data_of(data, rows, resample=market.recorded.resample))


def _data_of(data: Recorded, rows: Any, **changes: Any) -> Recorded:
    by_row = {name: getattr(data, name) for name in ("values", "segments", "competing_bids")}
    used = {name: part[rows] for name, part in by_row.items() if part is not None}
    outcomes = {name: np.asarray(part)[rows] for name, part in (data.outcomes or {}).items()}
    return data.replace(outcomes=outcomes or None, **(used | changes))


def _of_rows(market: Market, rows: Any, **changes: Any) -> Market:
    """With these changes, and with the rates and the levers of these rows of its data."""

    def taken(name: str, given: Any) -> Any:
        if not is_by_bid(given) or isinstance(given, Generated | Predictor | Signal):
            return given
        source: Any = as_source(name, given, market)
        return source.replace(values=source.values[rows])

    def with_levers(holder: Any) -> Any:
        given = holder.parameters()
        levers = {x: taken(x, given[x]) for x in ("reserve", "boosts") if is_by_bid(given.get(x))}
        if "mechanism" in given:
            levers["mechanism"] = with_levers(given["mechanism"])
        return holder.replace(**levers) if levers else holder

    return market.replace(
        mechanism=with_levers(market.mechanism),
        events=[with_levers(x) if isinstance(x, Change) else x for x in market.events],
        **{name: taken(name, getattr(market, name)) for name in RATES},
        **changes,
    )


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

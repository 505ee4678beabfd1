"""The sampling error of recorded data, from runs on resamples of it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bidsim.market.campaigns import Campaigns
from bidsim.market.events import Change
from bidsim.market.market import Market
from bidsim.market.predictors import Learned, Predictor
from bidsim.market.rates import RATES, as_source
from bidsim.market.values import Generated, Recorded
from bidsim.market.values.base import Block
from bidsim.market.values.resampling import resampling_windows
from bidsim.protocol.levers import Signal, is_by_bid
from bidsim.protocol.plugin import Floats, is_built_in
from bidsim.protocol.seeds import Stream, sequence
from bidsim.studies.notes import NOT_SHADING
from bidsim.studies.sweeps import sources
from bidsim.studies.sweeps.grid import Cell

# The runs of each resample under drawn clicks. With fewer, their luck would hide the data's error.
_REPEATS = 4


def resampled_sides(cells: Sequence[Cell], markets: Sequence[Market]) -> list[Cell]:
    """The two sides on resamples of their data, if their own runs do not show its sampling error.

    A replay has none of it, and drawn clicks add their luck to it. Expected clicks leave that out,
    but also all that the luck does to the bidders, so for that each resample is run several times.
    """
    drawn = any(market.clicks == "drawn" for market in markets)
    needed = (
        market.recorded and (drawn or is_replayed(market))
        for market, cell in zip(markets, cells, strict=True)
        if not sources.takes_seed(cell.source)
    )
    if not any(needed):
        return []
    sides = []
    if not any(map(_learns_rates, markets)):
        sides += [
            cell._replace(labels=(f"{cell.labels[0]}, resampled",), prepare=_resampled_without_luck)
            for cell in cells
        ]
    if any(map(_luck_moves_bids, markets)):
        repeated = list(map(_Repeats, cells))
        sides += [
            each.cell._replace(
                labels=(f"{each.cell.labels[0]}, resampled, clicks {repeat}",),
                redraw=functools.partial(each, repeat),
            )
            for repeat in range(1, _REPEATS + 1)
            for each in repeated
        ]
    return sides


def _resampled_without_luck(market: Market) -> Market:
    return resampled(with_expected_clicks(market))


@dataclass
class _Repeats:
    """One side on each seed's resample, with another seed in each repeat for all other draws."""

    cell: Cell

    @functools.cached_property
    def _makers(self) -> tuple[sources.Maker, Callable[..., Market]]:
        return self.cell.maker(), functools.lru_cache(maxsize=1)(on_one_resample)

    def __call__(self, repeat: int, seed: int) -> tuple[Market, int]:
        make, resample = self._makers
        other = int(sequence(seed, Stream.CLICKS, repeat).generate_state(1)[0])
        return resample(make(other), seed, Stream.VALUES), other

    def __getstate__(self) -> dict[str, Any]:
        return {"cell": self.cell}


class SamplingError:
    """Of the data behind a study, whose `sides` are the two markets and their `resampled_sides`."""

    def __init__(self, markets: Sequence[Market], sides: Sequence[str], seed: int) -> None:
        self._pairs, self._drawn = len(sides) // 2, any(x.clicks == "drawn" for x in markets)
        varying = list(map(resampled, markets)) if self._pairs > 1 else markets
        self.factor = max(sampling_variance(market, seed) for market in varying)

    def variance(self, differences: Floats) -> Floats:
        """For each thing, from an array of pairs of sides × seeds × things."""
        own, others = differences[0], differences[1:]
        if not self.factor or len(own) < 2:
            return np.zeros(own.shape[1:])
        if self._pairs == 1:
            return np.asarray(self.factor * own.var(axis=0, ddof=1))
        if not self._drawn:
            return np.asarray(self.factor * ((others[0] - own) ** 2).mean(axis=0))
        found = []
        if len(others) != _REPEATS:  # the first pair has expected clicks
            found.append(self.factor * others[0].var(axis=0, ddof=1))
        if len(others) >= _REPEATS:
            found.append(_between_resamples(others[-_REPEATS:]))
        return np.asarray(np.max(found, axis=0))


def _between_resamples(runs: Floats) -> Floats:
    """From repeats × resamples × things, the variance that the repeats' own luck does not explain.

    The analysis of variance can come out below zero. Cutting it off there would leave intervals too
    narrow whenever luck hides a small variance, so it is rounded off over its own standard error.
    """
    repeats, resamples = runs.shape[:2]
    luck = runs.var(axis=0, ddof=1).mean(axis=0) / repeats
    found = runs.mean(axis=0).var(axis=0, ddof=1) - luck
    return np.asarray((found + np.hypot(found, luck * np.sqrt(2 / (resamples - 1)))) / 2)


def with_expected_clicks(market: Market) -> Market:
    """The same market without the luck of clicks, unless it learns its rates from that."""
    can = market.clicks == "drawn" and not _learns_rates(market)
    return market.replace(clicks="expected") if can else market


def _learns_rates(market: Market) -> bool:
    return any(isinstance(rate, Learned) for rate in (market.pctr, market.pcvr))


def _luck_moves_bids(market: Market) -> bool:
    """Whether it may. If not, drawn clicks give on average what expected ones do."""
    return market.clicks == "drawn" and bool(
        _learns_rates(market)
        or market.events
        or any(
            (each.budget, each.budget_per_round, each.roi_target, each.cpa_target) != (None,) * 4
            or not (isinstance(each, NOT_SHADING) and is_built_in(type(each)))
            for each in market.bidders
        )
    )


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
    used = data.reader(0, 0)(0, market.rounds or data.values.shape[0])
    values = _data_of(data, used, resample=True, **changes)
    arrivals = market.arrivals[rows] if np.ndim(market.arrivals) else market.arrivals
    rounds = values.values.shape[0]
    return _of_rows(
        market, rows, values=values, rounds=rounds, competing_bids=rivals, arrivals=arrivals
    )


def on_one_resample(market: Market, seed: int, stream: Stream = Stream.EXPERIMENT) -> Market:
    """The same market under every seed, as if its data had been another sample of as many rows.

    With the `stream` of the values, they are the rows that a resampled run draws under `seed`.
    """
    if not market.recorded:
        return market
    varying = resampled(market)
    data: Any = varying.recorded
    windows = resampling_windows(varying, Campaigns(varying, varying.timeline(seed)).bounds)
    count = int(windows[-1])
    drawn = data.resampler(seed, windows, count, stream)(0, count)
    values = _data_of(data, drawn, resample=market.recorded.resample)
    return _of_rows(varying, drawn.rows, values=values)


def _data_of(data: Recorded, block: Block, **changes: Any) -> Recorded:
    parts = {name: getattr(block, name) for name in ("values", "segments", "competing_bids")}
    if data.outcomes and block.outcomes is not None:
        parts["outcomes"] = dict(zip(data.outcomes, block.outcomes.T, strict=True))
    return data.replace(**parts | changes)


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

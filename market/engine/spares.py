"""Engines kept for a market's next seed, since setting one up is most of a short run."""

import weakref
from typing import TYPE_CHECKING

from bidsim.market.arrivals import Arrivals
from bidsim.market.engine.runner import Engine
from bidsim.market.engine.snapshot import Snapshot
from bidsim.market.engine.trace import TraceLength
from bidsim.market.traffic import Traffic
from bidsim.protocol.plugin import IMMUTABLE

if TYPE_CHECKING:
    from bidsim.market.market import Market

# Of the plug-ins' state, and of the trace. More would hold memory and save little of a run's time.
_MOST_BYTES = 2**22
_MORE_BYTES_PER_BIDDER = 2**9


class Spare:
    """An engine, its memory before the first auction, and what that was worked out from."""

    def __init__(self, engine: Engine, traffic: Traffic, trace: TraceLength) -> None:
        self.engine, self.trace = engine, repr(trace)
        self._forecasts = traffic.forecasts.tobytes()
        self._may_differ = not traffic.is_recorded or traffic.market.forecast_error > 0
        tables = [group.table for group in engine.groups()]
        for group in engine.participants.groups:  # the table has their state; errors name a class
            group.plugins = group.plugins[:1]
        state, book = engine.state, engine.auctioneer.arms[0].book
        overwritten = state.trace.paths, state.trace.path_clicks, state.trace.sales, book.tied
        fixed = state.roles, state.no_quotes, book.bidder_reserves, book.bidder_boosts
        self._start = Snapshot(state, book, *tables, but=overwritten + fixed)

    def rewind(self, traffic: Traffic) -> bool:
        """Go back to before the first auction, unless this seed's bidders expect other traffic."""
        if self._may_differ and traffic.forecasts.tobytes() != self._forecasts:
            return False
        self._start.restore()
        return True


_spares: "weakref.WeakKeyDictionary[Market, Spare]" = weakref.WeakKeyDictionary()
_last_run: "weakref.WeakKeyDictionary[Market, int]" = weakref.WeakKeyDictionary()


def take(market: "Market", trace: TraceLength) -> Spare | None:
    """The market's spare. It is removed, so that no other thread can use it meanwhile."""
    spare = _spares.pop(market, None)
    return spare if spare and spare.trace == repr(trace) else None


def make(engine: Engine, traffic: Traffic, trace: TraceLength) -> Spare | None:
    """A spare of an engine that has not begun, if every seed would set it up in the same way."""
    market, summary = traffic.market, hash((traffic.forecasts.tobytes(), trace))
    # Most markets run once, and some expect other traffic with each seed. Neither should pay.
    if _last_run.get(market) != summary:
        _last_run[market] = summary
        return None
    if market.events or market.mechanism.levers or isinstance(market.arrivals, Arrivals):
        return None
    groups, traced = engine.groups(), sum(each.nbytes for each in engine.tracer.records)
    most_bytes = _MOST_BYTES + _MORE_BYTES_PER_BIDDER * len(market.bidders)
    if (
        all(group.starts_alike for group in groups)
        and max(sum(group.state_bytes for group in groups), traced) <= most_bytes
        and all(IMMUTABLE.issuperset(map(type, vars(each).values())) for each in market.bidders)
    ):
        return Spare(engine, traffic, trace)
    return None


def put_back(market: "Market", spare: Spare) -> None:
    spare.engine.end()  # or the market would never be freed
    _spares[market] = spare

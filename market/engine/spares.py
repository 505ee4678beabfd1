"""Engines kept for a market's next seed, since setting one up is most of a short run."""

import weakref
from typing import TYPE_CHECKING

from bidsim.market.arrivals import Arrivals
from bidsim.market.engine.runner import Engine
from bidsim.market.engine.snapshot import Snapshot
from bidsim.market.traffic import Traffic
from bidsim.protocol.plugin import IMMUTABLE

if TYPE_CHECKING:
    from bidsim.market.market import Market

_MOST_BYTES = 2**22  # of the plug-ins' state


class Spare:
    """An engine, its memory before the first auction, and what that was worked out from."""

    def __init__(self, engine: Engine, traffic: Traffic) -> None:
        self.engine = engine
        self._bidders = [(bidder, vars(bidder).copy()) for bidder in traffic.market.bidders]
        self._forecasts = traffic.forecasts.tobytes()
        tables = [group.table for group in engine.groups()]
        self._start = Snapshot(engine.state, engine.auctioneer.arms[0].book, *tables)

    def has_bidders_of(self, market: "Market") -> bool:
        """A bidder's parameters can be set between runs."""
        return self._bidders == [(bidder, vars(bidder)) for bidder in market.bidders]

    def rewind(self, traffic: Traffic) -> bool:
        """Go back to before the first auction, unless this seed's bidders expect other traffic."""
        if traffic.forecasts.tobytes() != self._forecasts:
            return False
        self._start.restore()
        return True


_spares: "weakref.WeakKeyDictionary[Market, Spare]" = weakref.WeakKeyDictionary()
_last_forecasts: "weakref.WeakKeyDictionary[Market, int]" = weakref.WeakKeyDictionary()


def take(market: "Market") -> Spare | None:
    """The market's spare. It is removed, so that no other thread can use it meanwhile."""
    spare = _spares.pop(market, None)
    return spare if spare and spare.has_bidders_of(market) else None


def make(engine: Engine, traffic: Traffic) -> Spare | None:
    """A spare of an engine that has not begun, if every seed would set it up in the same way."""
    market, groups, forecasts = traffic.market, engine.groups(), hash(traffic.forecasts.tobytes())
    # Most markets run once, and some expect other traffic with each seed. Neither should pay.
    if _last_forecasts.get(market) != forecasts:
        _last_forecasts[market] = forecasts
        return None
    if market.events or market.mechanism.levers or isinstance(market.arrivals, Arrivals):
        return None
    if (
        all(group.starts_alike for group in groups)
        and sum(group.state_bytes for group in groups) <= _MOST_BYTES
        and all(IMMUTABLE.issuperset(map(type, vars(each).values())) for each in market.bidders)
    ):
        return Spare(engine, traffic)
    return None


def put_back(market: "Market", spare: Spare) -> None:
    spare.engine.end()  # or the market would never be freed
    _spares[market] = spare

"""Which runs have the same offline optimum."""

import weakref
from typing import Any

from bidsim.compiler.digest import fingerprint
from bidsim.market.market import Market
from bidsim.market.run import Run
from bidsim.market.values import Constant, Recorded
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.plugin import schema

# The key lists what it leaves out, so a parameter that is added later keeps runs apart by default.
# Mechanisms, events and budgets reach the optimum only through the run's slots and final budgets.
_OF_MARKET = {"bidders", "mechanism", "events", "feedback", "tick", "delay", "names", "indices"}
_OF_MARKET |= {"pctr", "pcvr", "clicks", "billing", "conversion_delay", "billing_delay"}
_OF_MARKET |= {"forecast_error", "mean_rates", "_validated"}
_OF_BIDDER = {"name", "when_short", "plan", "budget", "budget_per_round", "max_bid"}
_SOURCES = ("values", "recorded", "source")


def is_seedless(market: Market) -> bool:
    """Whether every seed meets the same values and true rates."""
    rates = (market.ctr, market.cvr)
    drawn = any(rate is not None and type(rate) not in (Recorded, Constant) for rate in rates)
    return type(market.source) is Recorded and not market.source.resample and not drawn


class OptimumKeys:
    """Two runs get the same key only if all inputs of their optimum are equal.

    The key is read off the finished run, not off the scenario, so it sees what events changed.
    """

    def __init__(self) -> None:
        self._digests: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def __call__(self, run: Run) -> str:
        parts = dict(vars(run.hindsight))
        market, traffic = parts.pop("market"), parts.pop("traffic")
        seed = None if is_seedless(market) else run.seed
        return fingerprint([self._of_market(market), seed, parts, vars(traffic.campaigns)])

    def _of_market(self, market: Market) -> str:
        if market not in self._digests:
            parts = {key: part for key, part in vars(market).items() if key not in _OF_MARKET}
            parts |= {key: self._of_values(parts[key]) for key in _SOURCES if parts[key]}
            terms = [name for name in schema(Bidder).model_fields if name not in _OF_BIDDER]
            bidders = [[getattr(bidder, name) for bidder in market.bidders] for name in terms]
            self._digests[market] = fingerprint([parts, bidders])
        return self._digests[market]

    def _of_values(self, values: Any) -> str:
        """Apart from the market, so that data that many markets use is read once."""
        if values not in self._digests:
            self._digests[values] = fingerprint(values)
        return self._digests[values]

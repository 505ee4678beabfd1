"""A mechanism's reserves and boosts, matched to a market's bidders, segments and bids."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.rates import as_source
from bidsim.market.values import Uniform
from bidsim.market.values.base import Grid
from bidsim.market.values.by_bid import ByBid, flat
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.levers import Signal, is_by_bid
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Floats
from bidsim.protocol.seeds import Stream

if TYPE_CHECKING:
    from bidsim.market.market import Market


class Levers:
    """`reserves` and `boosts` are by bidder, and zero where they vary by segment or by bid."""

    def __init__(self, mechanism: Mechanism, market: "Market") -> None:
        reserve, boosts, names = mechanism.reserve, mechanism.boosts, market.names
        self.segment_reserves = np.empty(0)
        if isinstance(reserve, Mapping):
            self.segment_reserves = _by_name("reserve", reserve, "segment", market.segment_names)
            reserve = 0.0
        if isinstance(boosts, Mapping):
            boosts = tuple(_by_name("boosts", boosts, "bidder", names))
        self.reserves, self._bid_reserves = _by_bidder_or_bid("reserve", reserve, market)
        self.boosts, self._bid_boosts = _by_bidder_or_bid("boosts", boosts, market)
        self.least_reserve = reserve if isinstance(reserve, float) else float(self.reserves.min())
        self.boosted = self._bid_boosts is not None or boosts != 0
        self.signals_boosts = isinstance(boosts, Signal)
        self.vary = self._bid_reserves is not None or len(self.segment_reserves) > 0

    @property
    def lowest_reserves(self) -> Floats:
        """By bidder, over all segments."""
        return self.reserves + (self.segment_reserves.min() if len(self.segment_reserves) else 0.0)

    def read(self, values: Grid, numbers: ByBid) -> tuple[Floats, Floats]:
        """A block's reserves and boosts for each bid; empty unless they vary by bid."""
        reserves = _read(self._bid_reserves, Stream.RESERVES, values, numbers)
        return reserves, _read(self._bid_boosts, Stream.BOOSTS, values, numbers)


def _by_name(lever: str, table: Mapping[Any, float], what: str, names: Sequence[Any]) -> Floats:
    """Names that the table leaves out get its "default", or zero."""
    amounts, known = {str(name): amount for name, amount in table.items()}, list(map(str, names))
    strays = sorted(amounts.keys() - {"default", *known})
    if strays and known == ["0"] and what == "segment":
        raise InputError(f"reserve names the segment {strays[0]!r}, but this market has none")
    if strays:
        raise InputError(f"{lever}: {unknown(what, strays[0], known[:1000])}")
    if not all(0 <= amount < np.inf for amount in amounts.values()):  # a dict can change in place
        raise InputError(f"{lever}: every amount must be a finite number, zero or more")
    return np.array([amounts.get(name, amounts.get("default", 0.0)) for name in known])


def _by_bidder_or_bid(name: str, lever: Any, market: "Market") -> tuple[Floats, Any]:
    count = len(market.names)
    if isinstance(lever, float):
        return np.zeros(count) + lever, None
    if isinstance(lever, Signal):
        return np.zeros(count), lever
    if is_by_bid(lever):
        return np.zeros(count), as_source(name, lever, market)
    if len(lever) != count:
        amounts = "prices" if name == "reserve" else "amounts"
        raise InputError(f"{name} lists {len(lever)} {amounts} for {count} bidders")
    return np.array(lever, float), None


def _read(lever: Any, stream: Stream, values: Grid, numbers: ByBid) -> Floats:
    if isinstance(lever, Signal):
        factors = numbers(Uniform(low=lever.accuracy, scales=lever.scale), stream)
        return np.asarray(np.multiply(flat(values), factors))
    return np.empty(0) if lever is None else numbers(lever, stream)

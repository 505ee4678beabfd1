"""What happens at a time, rather than in every auction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import simpy

from bidsim.market.compatibility import check_fit
from bidsim.protocol.durations import Duration
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.levers import Lever
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Budget, Plugin

if TYPE_CHECKING:
    from bidsim.market.market import Market
    from bidsim.market.simulation import Simulation


class Event(Plugin):
    """A SimPy process with parameters, so that a scenario file can name it."""

    kind = ""

    def check(self, market: "Market") -> None:
        """Raise `InputError` if it cannot work in this market."""

    def process(self, env: simpy.Environment, simulation: "Simulation") -> Iterator[Any]:
        """A generator of SimPy events, which reads and changes `simulation` in between."""
        raise NotImplementedError


class Change(Event):
    """At time `at`, change the `mechanism`, its `reserve`, or some `budgets` by name or index.

    Auctions at that very time see the change. A new mechanism brings its own reserve. A new budget
    holds for the current period and the later ones.
    """

    positional = ("at",)

    at: Duration
    mechanism: Mechanism | None = None
    reserve: Lever | None = None
    budgets: dict[int | str, Budget] | None = None

    def check(self, market: "Market") -> None:
        if self.reserve is not None:
            check_fit(market, (self.mechanism or market.mechanism).replace(reserve=self.reserve))
        elif self.mechanism is not None:
            check_fit(market, self.mechanism)
        for bidder in self.budgets or ():
            bidder_index(market, bidder)

    def process(self, env: simpy.Environment, simulation: "Simulation") -> Iterator[Any]:
        time = simulation.timeline.time_of(self.at)
        if time > simulation.timeline.end:
            end = simulation.timeline.end
            raise InputError(f"the change at {self.at!r} comes after the run ends, at {end:g}")
        yield env.timeout(time)
        if self.mechanism is not None:
            simulation.set_mechanism(self.mechanism)
        if self.reserve is not None:
            simulation.set_reserve(self.reserve)
        for bidder, budget in (self.budgets or {}).items():
            simulation.set_budget(bidder, budget)


def bidder_index(market: "Market", bidder: int | str) -> int:
    """The index of a bidder given by her name or index."""
    if bidder in market.indices:
        return market.indices[bidder]
    if str(bidder).isdecimal() and int(bidder) < len(market.names):
        return int(bidder)
    raise InputError(unknown("bidder", bidder, market.names[:1000]))

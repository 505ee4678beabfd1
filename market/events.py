"""What happens at a time, rather than in every auction."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import simpy

from bidsim.market.compatibility import check_fit
from bidsim.market.levers import Levers
from bidsim.protocol.durations import Duration
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.levers import Lever, updated
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Budget, Floats, Plugin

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

    Auctions at that very time see the change. A new mechanism brings its own reserve. Reserves for
    some segments leave the others as they were. A new budget holds for the current period and the
    later ones, but one under which she has no auction left stays as it was.
    """

    positional = ("at",)

    at: Duration
    mechanism: Mechanism | None = None
    reserve: Lever | None = None
    budgets: dict[int | str, Budget] | None = None

    def mechanism_after(self, before: Mechanism) -> Mechanism:
        mechanism = self.mechanism or before
        if self.reserve is None:
            return mechanism
        return mechanism.replace(reserve=updated(mechanism.reserve, self.reserve))

    def check(self, market: "Market") -> None:
        if self.reserve is not None or self.mechanism is not None:
            check_fit(market, self.mechanism_after(market.mechanism))
        for bidder in self.budgets or ():
            bidder_index(market, bidder)

    def process(self, env: simpy.Environment, simulation: "Simulation") -> Iterator[Any]:
        time = simulation.timeline.time_of(self.at)
        if time > simulation.timeline.end:
            end = simulation.timeline.end
            raise InputError(f"the change at {self.at!r} comes after the run ends, at {end:g}")
        yield env.timeout(time)
        if self.mechanism is not None:
            simulation.set_mechanism(self.mechanism_after(self.mechanism))
        elif self.reserve is not None:
            simulation.set_reserve(self.reserve)
        for bidder, budget in (self.budgets or {}).items():
            simulation.set_budget(bidder, budget)


def lowest_reserves(market: "Market") -> Floats:
    """By bidder: the lowest reserve of the whole run, or zero if a process may set any."""
    first, changes = market.mechanism, [x for x in market.events if type(x) is Change]
    if not first.has_reserve or len(changes) < len(market.events):
        return np.zeros(len(market.names))
    mechanisms = [first, *(x.mechanism_after(first).for_bidders(market.names) for x in changes)]
    return functools.reduce(np.minimum, (Levers(x, market).lowest_reserves for x in mechanisms))


def bidder_index(market: "Market", bidder: int | str) -> int:
    """The index of a bidder given by her name or index."""
    if bidder in market.indices:
        return market.indices[bidder]
    if str(bidder).isdecimal() and int(bidder) < len(market.names):
        return int(bidder)
    raise InputError(unknown("bidder", bidder, market.names[:1000]))

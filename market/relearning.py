"""A seller who learns her mechanism again from the bids that she has seen."""

import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pydantic
import simpy
from scipy import sparse

from bidsim.market.compatibility import check_fit
from bidsim.market.engine.log import Bids
from bidsim.market.events import Event
from bidsim.protocol.durations import Duration, parse
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Count, Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.market import Market
    from bidsim.market.simulation import Simulation

_INHERITED = ("reserve", "ties", "click_rates")
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio


class Relearn(Event):
    """At regular times, replace the mechanism by one learned from the bids since the last time.

    - `mechanism`: a kind that takes `samples`, or a table of its kind and other parameters. It
      keeps the `reserve`, `ties` and `click_rates` in force, unless the table gives its own.
    - `every`: how often; by default, as each budget period begins. `times`: how often at most.
    - `memory`: the most bids to keep. Beyond it, auctions are thinned evenly over the interval.

    The market's own mechanism runs until the first time. The seller sees all bids, winning or not,
    and takes them for values. If nobody bid, the mechanism stays.
    """

    positional = ("mechanism", "every")

    mechanism: str | dict[str, Any] = "myerson"
    every: Duration | None = None
    times: Count | None = None
    memory: Annotated[int, pydantic.Field(ge=1000)] = 1_000_000

    def validate(self) -> None:
        if self.every is not None:
            parse(self.every)

    def check(self, market: "Market") -> None:
        if self.every is None and market.period is None:
            raise InputError("say how often to relearn: give `every`, or give the market a period")
        check_fit(market, self.learn(market.mechanism, np.ones((2, len(market.bidders)))))

    def process(self, env: simpy.Environment, simulation: "Simulation") -> Iterator[Any]:
        interval = simulation.market.period if self.every is None else self.every
        assert interval is not None
        times = simulation.timeline.every(interval)[0][1:][: self.times].tolist()
        if not times:
            raise InputError(f"the run ends before the seller relearns, after {interval!r}")
        memory = _Memory(len(simulation.market.bidders), self.memory)
        simulation.watch(memory.add)
        for time in times:
            yield env.timeout(max(0.0, time - env.now))
            samples = memory.take()
            if samples.nnz:
                simulation.set_mechanism(self.learn(simulation.mechanism, samples))
        simulation.unwatch(memory.add)

    def learn(self, current: Mechanism, samples: Any) -> Mechanism:
        importlib.import_module("bidsim.mechanisms")  # registers the built-in kinds
        table = {"kind": self.mechanism} if isinstance(self.mechanism, str) else self.mechanism
        learners = [kind for kind, cls in Mechanism.kinds().items() if hasattr(cls, "samples")]
        if table.get("kind") not in learners:
            raise InputError(
                f"to relearn, choose a mechanism from {', '.join(learners)}, "
                f"not {table.get('kind')!r}"
            )
        if table.keys() & {"samples", "distributions"}:
            raise InputError("a relearned mechanism gets the bids as its samples, so give it none")
        kept = {name: value for name, value in current.parameters().items() if name in _INHERITED}
        return Mechanism.build(kept | table | {"samples": samples})


class _Memory:
    """The positive bids of the auctions whose tickets are under a bar, which halves when full.

    A ticket is the round times the golden ratio, modulo 1. That spreads evenly over any cycle in
    the market, and what is kept does not depend on how the auctions came in batches.
    """

    def __init__(self, bidders: int, limit: int) -> None:
        self.bidders, self.limit = bidders, max(limit, 2 * bidders)
        self._clear()

    def _clear(self) -> None:
        self.bar, self.size = 2**64 - 1, 0
        # Each part has tickets and numbers of bids by auction, and then bidders and bids.
        self.parts: list[tuple[Any, Ints, Ints, Floats]] = []

    def add(self, seen: Bids) -> None:
        placed = seen.bids > 0
        counts = np.diff(np.append(0, placed.cumsum())[seen.starts])
        tickets = (seen.rounds + 1).astype(np.uint64) * _GOLDEN
        self._keep(tickets, counts, seen.bidders[placed], seen.bids[placed])
        while self.size > self.limit:
            parts, self.parts, self.size = self.parts, [], 0
            self.bar //= 2
            self._keep(*map(np.concatenate, zip(*parts, strict=True)))

    def _keep(self, tickets: Any, counts: Ints, bidders: Ints, bids: Floats) -> None:
        auctions = tickets <= self.bar
        if auctions.any():
            entries = auctions.repeat(counts)
            self.parts.append(
                (tickets[auctions], counts[auctions], bidders[entries], bids[entries])
            )
            self.size += int(np.maximum(counts[auctions], 1).sum())  # an empty one takes room too

    def take(self) -> Any:
        """Hand over all that it holds, as a sparse matrix of auctions × bidders."""
        parts = self.parts
        self._clear()
        if not parts:
            return sparse.csr_array((0, self.bidders))
        _, counts, bidders, bids = map(np.concatenate, zip(*parts, strict=True))
        starts = np.append(0, counts.cumsum())
        return sparse.csr_array((bids, bidders, starts), shape=(len(counts), self.bidders))

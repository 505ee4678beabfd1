"""A run in progress. SimPy owns its time; between two events, the engine holds the auctions."""

import functools
import math
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import numpy as np
import simpy

from bidsim.compiler import collector_paused
from bidsim.market.campaigns import Campaigns
from bidsim.market.compatibility import check_fit
from bidsim.market.engine import spares
from bidsim.market.engine.log import Observer
from bidsim.market.engine.participants import overrides
from bidsim.market.engine.runner import Engine, Progress
from bidsim.market.engine.state import TICK
from bidsim.market.engine.trace import TraceLength
from bidsim.market.environment import Environment
from bidsim.market.events import Event, bidder_index, lowest_reserves
from bidsim.market.levers import Levers
from bidsim.market.metrics.hindsight import Hindsight
from bidsim.market.run import Run
from bidsim.market.split import Split
from bidsim.market.timeline import MAX_MOMENTS
from bidsim.market.traffic import Traffic
from bidsim.market.values.base import read_only
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.errors import InputError
from bidsim.protocol.levers import updated
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Floats, Ints
from bidsim.protocol.seeds import check_seed

if TYPE_CHECKING:
    from bidsim.market.market import Market

TICKS_PER_PERIOD = 100  # unless the market says otherwise


class Simulation:
    """What a SimPy process, or a caller who steps through a run, can read and change.

    `spend`, `value`, `wins`, `budgets` and `remaining` are by bidder, for the current period or a
    total budget, and never delayed. A bidder is given by her name or index.
    """

    def __init__(
        self,
        market: "Market",
        seed: int,
        trace: TraceLength,
        *,
        stepped: bool = False,
        quote_all: bool = False,
        max_multiples: Floats | None = None,
        progress: Progress | None = None,
        split: Split | None = None,
        reuse: bool = False,
    ) -> None:
        """With `reuse`, the engine may serve other runs once this one has finished."""
        self.market, self.seed = market, check_seed(seed)
        self.timeline = timeline = market.timeline(self.seed)
        spare = spares.take(market, trace) if reuse else None
        campaigns = spare.engine.ledger.campaigns if spare else Campaigns(market, timeline)
        self._traffic = Traffic(market, self.seed, campaigns, split)
        ticking = {cls for cls in set(map(type, market.bidders)) if overrides(cls, "tick")}

        notifies = stepped or bool(market.events or market.period is not None or ticking)
        if spare and spare.rewind(self._traffic):
            engine = spare.engine
        else:
            reserves = functools.reduce(np.minimum, map(lowest_reserves, self._traffic.arms))
            with collector_paused():
                engine = Engine(self._traffic, timeline, trace, reserves, notifies, quote_all)
            spare = spares.make(engine, self._traffic, trace) if reuse else None
        # A bidder who learns from her quotes finds them by her entry, so none may be left out.
        if max_multiples is not None and all(x.feedback == "win_loss" for x in market.bidders):
            engine.log.limit_quotes(max_multiples)
        engine.begin(self._traffic, progress, is_spare=spare is not None)
        self._engine, self._ledger, self._spare = engine, engine.ledger, spare
        if notifies:
            self._schedule(ticking)

    @functools.cached_property
    def env(self) -> Environment:
        return Environment(self._ledger.campaigns.period_times.tolist())

    def _schedule(self, ticking: set[type[Bidder]]) -> None:
        market, campaigns = self.market, self._ledger.campaigns
        # Periods are scheduled first, so that one begins before all else that is due at its time.
        for period, time in enumerate(campaigns.period_times[1:].tolist(), 1):
            self.env.timeout(time).callbacks.append(functools.partial(self._renew, period))
        for event in market.events:
            process: Any = event.process if isinstance(event, Event) else event
            if not isinstance(steps := process(self.env, self), Generator):
                raise InputError("a process must be a generator: wait with `yield env.timeout(…)`")
            self.env.process(steps)
        if ticking:
            tickers = np.flatnonzero([type(each) in ticking for each in market.bidders])
            self.env.process(self._tick(tickers, self.tick_times()))

    @property
    def round(self) -> int:
        """The next round to be held."""
        return self._engine.state.block.next_round

    @property
    def mechanism(self) -> Mechanism:
        return self._engine.auctioneer.mechanism

    @property
    def period(self) -> int:
        return self._ledger.period

    @property
    def period_span(self) -> tuple[float, float]:
        """When the current period began, and when it ends."""
        start, *later = self._ledger.campaigns.period_times[self.period : self.period + 2]
        return start, later[0] if later else self.timeline.end

    @property
    def budgets(self) -> Floats:
        return self._copy("budget")

    @property
    def remaining(self) -> Floats:
        return read_only(np.maximum(self._copy("remaining") - self._copy("pending"), 0.0))

    @property
    def spend(self) -> Floats:
        return read_only(self._ledger.spent())

    @property
    def value(self) -> Floats:
        return self._copy("value")

    @property
    def wins(self) -> Ints:
        return self._copy("wins")

    def _copy(self, name: str) -> np.ndarray:
        return read_only(self._ledger.current(name))  # a write would change nothing

    def totals(self) -> tuple[Floats, Floats]:
        """Value and spend by bidder, over all periods so far."""
        value, spend = (self._ledger.current(f"earlier_{x}") for x in ("value", "spend"))
        return value + self.value, spend + self.spend

    def so_far(self, name: str) -> Floats:
        """By bidder, over all periods so far: her `"spend"`, `"value"`, `"wins"`, `"clicks"`,
        `"conversions"`, `"realised_value"` or `"unbilled"` spend."""
        return self._ledger.so_far(name)

    def state(self, bidder: int | str) -> Any:
        """The run's copy of a bidder, with her present state as attributes."""
        group, row = self._engine.participants.find(bidder_index(self.market, bidder))
        return group.read(row)

    def set_state(self, bidder: int | str, **numbers: float) -> None:
        """Overwrite numbers in a bidder's state, such as her `multiplier`."""
        group, row = self._engine.participants.find(bidder_index(self.market, bidder))
        for name, number in numbers.items():
            if not hasattr(group.plugins[row], name):
                raise InputError(f"{type(group.plugins[row]).__name__} has no state named {name!r}")
            group.write(row, name, number)

    def set_budget(self, bidder: int | str, budget: float) -> None:
        """Change a budget for this period and the later ones. What is spent stays spent.

        A budget under which she has no auction left stays as it was.
        """
        if not budget >= 0:
            raise InputError(f"a budget must be zero or more, not {budget}")
        self._engine.set_budget(bidder_index(self.market, bidder), budget)

    def set_reserve(self, reserve: Any) -> None:
        """Change the reserve, or that of some segments, and leave the mechanism's state alone."""
        reserve = updated(self.mechanism.reserve, reserve)
        self._install(self.mechanism.replace(reserve=reserve), levers_only=True)

    def set_mechanism(self, mechanism: Mechanism) -> None:
        """Hold the coming auctions under another mechanism, with its own reserve."""
        self._install(mechanism.for_bidders(self.market.names), levers_only=False)

    def _install(self, mechanism: Mechanism, levers_only: bool) -> None:
        check_fit(self.market, mechanism)
        self._engine.participants.check_reserves(Levers(mechanism, self.market).lowest_reserves)
        self._engine.set_mechanism(mechanism, levers_only)

    def watch(self, observer: Observer) -> None:
        """From now on, call `observer` with the `Bids` of each batch of auctions."""
        self._engine.log.observers.append(observer)

    def unwatch(self, observer: Observer) -> None:
        self._engine.log.observers.remove(observer)

    def advance(self, until: float) -> None:
        """Hold the auctions before time `until`, and run the events due by then."""
        env, end = self.env, self.timeline.end
        if env.now < until < end:
            env.timeout(until - env.now)  # so that the clock stops there
        while (time := env.peek()) <= until * (1 + 1e-15) and time < end:
            self._engine.run_until(self.timeline.round_at(time), time)
            env.step()
        if until >= end:
            self._engine.run_until(self.timeline.rounds, end)

    def finish(self) -> Run:
        """Run to the end."""
        engine = self._engine
        if "env" in vars(self):
            self.advance(math.inf)
        else:  # nothing is scheduled
            engine.run_until(self.timeline.rounds, self.timeline.end)
        slots, market = engine.auctioneer.slots, self.market
        hindsight = Hindsight(market, self._traffic, engine.ledger.budgets, slots)
        restart = functools.partial(Simulation, market, self.seed, split=self._traffic.split)
        run = Run(market, self.seed, self.timeline, engine, hindsight, restart)
        if self._spare:
            spares.put_back(market, self._spare)
        return run

    def _renew(self, period: int, _: simpy.Event) -> None:
        self._engine.run_until(self.timeline.rounds, self.env.now)
        self._engine.renew(period)

    def tick_times(self) -> Floats:
        """When controllers act, after time 0."""
        interval, timeline = self.market.tick, self.timeline
        starts = self._ledger.campaigns.period_times
        if interval is None:
            interval = (starts[1] if len(starts) > 1 else timeline.end) / TICKS_PER_PERIOD
            interval = max(interval, 1.0) if timeline.times is None else interval
            if timeline.times is not None and timeline.end > interval * MAX_MOMENTS:
                raise InputError(
                    f"{len(starts):,} budget periods of {TICKS_PER_PERIOD} ticks each are above "
                    f"the limit of {MAX_MOMENTS:,} ticks; set a longer tick or period"
                )
        times = timeline.every(interval)[0][1:]
        if self.market.tick and len(starts) > 1 and not (len(times) and times[0] <= starts[1]):
            unit = "rounds" if timeline.times is None else 'hours, so write "30 min" for minutes'
            raise InputError(
                f"tick {interval!r} is longer than a budget period; a bare number is in {unit}"
            )
        return times

    def _tick(self, bidders: Ints, times: Floats) -> Any:
        for time in times.tolist():
            yield self.env.timeout(max(0.0, time - self.env.now))
            self._engine.notify(bidders, TICK)

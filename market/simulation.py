"""A run in progress. SimPy owns its time; between two events, the engine holds the auctions."""

import functools
import math
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import simpy

from bidsim.compiler.records import column, fill, location
from bidsim.market.campaigns import Campaigns
from bidsim.market.engine.ledger import Ledger
from bidsim.market.engine.log import Tape, Watcher
from bidsim.market.engine.participants import Floor, check_fit, overrides
from bidsim.market.engine.runner import Engine
from bidsim.market.engine.state import CATCH_UP, RENEW, TICK, Desk
from bidsim.market.engine.trace import Trace
from bidsim.market.events import Event, bidder_index
from bidsim.market.metrics.hindsight import Hindsight
from bidsim.market.run import Run
from bidsim.market.timeline import MAX_MOMENTS
from bidsim.market.traffic import Traffic
from bidsim.market.values.base import read_only
from bidsim.protocol import seeds
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.market import Market

TICKS_PER_PERIOD = 100  # unless the market says otherwise


class Simulation:
    """What a SimPy process, or a caller who steps through a run, can read and change.

    `spend`, `value`, `wins`, `budgets` and `remaining` are by bidder, for the current period, and
    never delayed. A bidder is given by her name or index.
    """

    def __init__(
        self,
        market: "Market",
        seed: int,
        trace: int | Literal["full"],
        *,
        stepped: bool = False,
        quote_all: bool = False,
        progress: Callable[[int, int], object] | None = None,
    ) -> None:
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed must be a whole number from 0, not {seed!r}")
        self.market, self.seed = market, int(seed)
        self.timeline = timeline = market.timeline(self.seed)
        self.env = simpy.Environment()
        bidders = market.bidders
        campaigns = Campaigns(bidders, timeline, market.period)
        self._traffic = Traffic(market, self.seed, campaigns)
        ticking = {cls for cls in set(map(type, bidders)) if overrides(cls, "tick")}

        self._desk = desk = Desk()
        desk.address, desk.bidder_count = location(desk)[0], len(bidders)
        desk.sparse = desk.gaps = market.source.is_sparse
        desk.delay = timeline.length_of(market.delay)
        desk.times = np.empty(0) if timeline.times is None else timeline.times
        desk.tied = np.empty(len(bidders), np.int64)
        desk.rng = seeds.generator(self.seed, seeds.Stream.TIES)
        self._outcomes = list(market.recorded.outcomes or ()) if market.recorded else []
        desk.outcome_totals = np.zeros((len(bidders), len(self._outcomes)))
        caps, plans = [b.when_short == "cap" for b in bidders], [b.plan_followed() for b in bidders]
        self._ledger = Ledger(desk, self._traffic, caps, plans)
        calendar = stepped or bool(market.events or market.period is not None or ticking)
        self._floor = Floor(desk, market, self._traffic, self.seed, calendar)
        if quote_all:
            desk.quoting = True
            fill(desk.accounts, curious=True)
        self._tape = Tape(desk, quote_all)
        self._trace = Trace(desk, timeline, trace, self._floor.traces_pacing)
        self._engine = Engine(self._floor, self._traffic, self._tape, timeline.rounds, progress)
        self._slots: list[tuple[int, tuple[float, ...]]] = []  # from which round, which click rates
        self._seat(market.mechanism)
        self._open(0)

        # Periods are scheduled first, so that one begins before all else that is due at its time.
        for period, time in enumerate(campaigns.period_times[1:].tolist(), 1):
            self.env.timeout(time).callbacks.append(functools.partial(self._renew, period))
        for event in market.events:
            process: Any = event.process if isinstance(event, Event) else event
            if not isinstance(steps := process(self.env, self), Generator):
                raise InputError("a process must be a generator: wait with `yield env.timeout(…)`")
            self.env.process(steps)
        if ticking:
            tickers = np.flatnonzero([type(each) in ticking for each in bidders])
            self.env.process(self._tick(tickers, self.tick_times()))

    @property
    def round(self) -> int:
        """The next round to be held."""
        return self._desk.next_round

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
        return self._copy("remaining")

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
        return read_only(column(self._desk.accounts, name).copy())  # a write would change nothing

    def totals(self) -> tuple[Floats, Floats]:
        """Value and spend by bidder, over all periods so far."""
        value, spend = (column(self._desk.accounts, f"earlier_{x}") for x in ("value", "spend"))
        return value + self.value, spend + self.spend

    def state(self, bidder: int | str) -> Any:
        """The run's copy of a bidder, with her present state as attributes."""
        group, row = self._floor.place_of(bidder_index(self.market, bidder))
        return group.read(row)

    def set_state(self, bidder: int | str, **numbers: float) -> None:
        """Overwrite numbers in a bidder's state, such as her `multiplier`."""
        group, row = self._floor.place_of(bidder_index(self.market, bidder))
        for name, number in numbers.items():
            if not hasattr(group.seats[row], name):
                raise InputError(f"{type(group.seats[row]).__name__} has no state named {name!r}")
            group.write(row, name, number)

    def set_budget(self, bidder: int | str, budget: float) -> None:
        """Change a budget for this period and the later ones. What is spent stays spent."""
        if not budget >= 0:
            raise InputError(f"a budget must be zero or more, not {budget}")
        i = bidder_index(self.market, bidder)
        if budget == self._desk.accounts[i].budget:
            self._ledger.budgets[self.period + 1 :, i] = budget
            return
        self._engine.wake(np.array([i]), CATCH_UP)
        self._ledger.set_budget(i, budget)
        self._engine.wake(np.array([i]), RENEW)

    def set_reserve(self, reserve: float | tuple[float, ...]) -> None:
        mechanism = self.mechanism.replace(reserve=reserve)
        check_fit(self.market, mechanism)
        self._adopt(mechanism)
        self._ledger.balance()

    def set_mechanism(self, mechanism: Mechanism) -> None:
        mechanism = mechanism.for_bidders(self.market.names)
        check_fit(self.market, mechanism)
        self._seat(mechanism)
        self._ledger.balance()

    def watch(self, watcher: Watcher) -> None:
        """From now on, call `watcher` with the `Bids` of each stretch of auctions."""
        self._tape.watchers.append(watcher)

    def unwatch(self, watcher: Watcher) -> None:
        self._tape.watchers.remove(watcher)

    def advance(self, until: float) -> None:
        """Hold the auctions before time `until`, and run the events due by then."""
        env, end = self.env, self.timeline.end
        if env.now < until < end:
            env.timeout(until - env.now)  # so that the clock stops there
        while (time := env.peek()) <= until * (1 + 1e-15) and time < end:
            self._hold(self.timeline.round_at(time), time)
            env.step()
        if until >= end:
            self._hold(self.timeline.rounds, end)

    def finish(self) -> Run:
        """Run to the end."""
        self.advance(math.inf)
        self._ledger.close()
        self._trace.close(self._desk)
        ledger, outcomes = self._ledger, self._desk.outcome_totals.T
        hindsight = Hindsight(self.market, self._traffic, ledger.budgets, self._slots)
        return Run(
            self.market,
            self.seed,
            self.timeline,
            ledger,
            self._trace,
            hindsight,
            dict(zip(self._outcomes, outcomes, strict=True)),
            self._floor.compiled(),
        )

    def _hold(self, stop: int, until: float) -> None:
        # Auctions that share a time can lie on both sides of a period that is counted in rounds.
        period_end = self._ledger.campaigns.bounds[self.period + 1]
        self._engine.hold(min(stop, period_end), until, self.period)

    def _seat(self, mechanism: Mechanism) -> None:
        if self._desk.quoting and not mechanism.quotes:
            raise InputError(
                f"{type(mechanism).__name__} defines no quote method to replay bids by"
            )
        self._floor.seat_mechanism(mechanism)
        self._tape.fit_slots()
        self._trace.fit_slots(self._desk)
        self._adopt(mechanism)
        if not self._slots or self._slots[-1][1] != mechanism.click_rates:
            self._slots.append((self.round, mechanism.click_rates))

    def _adopt(self, mechanism: Mechanism) -> None:
        self.mechanism, reserve = mechanism, mechanism.reserve
        fill(self._desk.accounts, reserve=reserve)
        self._desk.least_reserve = min(reserve) if isinstance(reserve, tuple) else reserve

    def _open(self, period: int) -> None:
        self._ledger.open(period)
        if self._desk.valuing:
            self._floor.seat_valuations()

    def _renew(self, period: int, _: simpy.Event) -> None:
        everyone = np.arange(len(self.market.bidders))
        self._hold(self.timeline.rounds, self.env.now)
        self._engine.wake(everyone, CATCH_UP)
        self._ledger.close()
        self._open(period)
        self._engine.wake(everyone, RENEW)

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
            self._engine.wake(bidders, TICK)

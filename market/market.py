"""`Market`: the description of a market, checked once and run for any seed."""

import copy
import functools
import math
import numbers
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from typing import Annotated, Any, Literal, Self
from weakref import WeakKeyDictionary

import numpy as np
import pydantic

from bidsim.compiler import collector_paused
from bidsim.market import relearning  # noqa: F401  (importing it registers its kind)
from bidsim.market.arrivals import Arrivals
from bidsim.market.compatibility import check_campaigns, check_fit
from bidsim.market.engine.trace import TraceLength
from bidsim.market.events import Event
from bidsim.market.rates import RATES, MeanRates, as_rate, check_estimates, mean_rates
from bidsim.market.run import Run
from bidsim.market.simulation import Simulation
from bidsim.market.split import Split
from bidsim.market.timeline import MAX_TIMED_ROUNDS, Timeline
from bidsim.market.values import Constant, Distribution, Generated, Recorded, Values
from bidsim.market.values.recorded import per_round
from bidsim.market.values.targeting import (
    Eligibility,
    RandomTargeting,
    Segments,
    Targeting,
    targeted,
)
from bidsim.protocol.bidder import Bidder, Feedback
from bidsim.protocol.distributions import is_distribution
from bidsim.protocol.durations import Duration, parse
from bidsim.protocol.errors import InputError
from bidsim.protocol.mechanism import Mechanism
from bidsim.protocol.plugin import NonNegative, Plugin, are_equal, refuse_class, with_attributes

MAX_BIDDERS = 1_000_000
MAX_ROUNDS = 10**12
MAX_CHUNK_ENTRIES = 2**26  # what a chunked value model must draw at once
BLOCK_ENTRIES = 2**19  # few enough to stay in the processor's cache

Delay = Annotated[Duration, pydantic.BeforeValidator(lambda given: 0.0 if given is None else given)]

# The copy that a market's runs share, and its plug-ins' attributes.
_copies: "WeakKeyDictionary[Market, tuple[Market, list[object]]]" = WeakKeyDictionary()


def _not_too_many(bidders: Any) -> Any:
    """Before each is validated, which would take seconds."""
    if isinstance(bidders, Sized) and len(bidders) > MAX_BIDDERS:
        raise InputError(f"{len(bidders):,} are above the limit of {MAX_BIDDERS:,}")
    return bidders


class Market(Plugin):
    """Bidders who meet again and again under one mechanism.

    - `values`: an array or sparse matrix of rounds × bidders, or a value model or SciPy
      distribution together with `rounds`. With data, a smaller `rounds` uses its first rows. A
      DataFrame's columns go to the bidders of their names, or by position if none has such a name.
    - `competing_bids`: the highest outside bid; one for each round, one for all, or a value model.
    - `feedback`: the most that the market reveals after an auction.
    - `targeting`: a networkx graph of bidders and segments, or a `Targeting`.
    - `arrivals`: the auctions' times in hours, or a model such as `Poisson`. Without them, and
      without times in the data, time is counted in rounds.
    - `period`: how often budgets are renewed. `tick`: how often controllers act; by default 100
      times a period. `delay`: how long feedback takes. Each is a number in the market's unit of
      time, or text such as `"daily"`, `"30 min"` or `"1000 rounds"`.
    - `events`: scheduled `Change`s, and SimPy processes as functions of `(env, simulation)`.
    - `ctr`, `cvr`: each bid's true click rate, and true conversions per click. Each is a number,
      one for each bidder, an array or sparse matrix like the values, or a value model.
    - `pctr`, `pcvr`: their predictions, which are the truth by default. They take the same forms,
      or are `Noisy` or `Learned`.
    - `clicks`: whether clicks and conversions are `"expected"` or `"drawn"`. If it is not given
      they are expected, except that an experiment may draw them.
    - `billing`: by `"click"`, or by `"impression"` at the price × the predicted clicks.
    - `conversion_delay`, `billing_delay`: how late conversions are reported, and spend is known.
    - `forecast_error`: the log-normal σ of each bidder's forecast of her own traffic.

    >>> from bidsim.agents import Truthful
    >>> from bidsim.mechanisms import SecondPrice
    >>> Market([Truthful(), Truthful()], SecondPrice(), [[3, 2], [1, 4]]).run(seed=1).revenue
    3.0
    """

    kind = ""
    positional = ("bidders", "mechanism", "values")

    bidders: Annotated[
        list[Bidder],
        pydantic.Field(min_length=1, max_length=MAX_BIDDERS),
        pydantic.BeforeValidator(_not_too_many),
    ]
    mechanism: Mechanism
    values: Any
    rounds: Annotated[int, pydantic.Field(gt=0, le=MAX_ROUNDS)] | None = None
    competing_bids: Any = None
    feedback: Feedback = "full"
    targeting: Any = None
    arrivals: Any = None
    period: Duration | None = None
    tick: Duration | None = None
    delay: Delay = 0.0
    events: Sequence[Event | Callable[..., Any]] = ()
    ctr: Any = None
    pctr: Any = None
    cvr: Any = None
    pcvr: Any = None
    clicks: Literal["expected", "drawn"] | None = None
    billing: Literal["click", "impression"] = "click"
    conversion_delay: Delay = 0.0
    billing_delay: Delay = 0.0
    forecast_error: Annotated[NonNegative, pydantic.Field(le=5)] = 0.0

    def validate(self) -> None:
        for bidder in self.bidders:
            bidder.validate_if_changed()
        self._validated = with_attributes(self.bidders)
        count = len(self.bidders)
        self.names = [each.name or f"bidder_{i}" for i, each in enumerate(self.bidders)]
        self.indices: dict[int | str, int] = dict(zip(self.names, range(count), strict=True))
        if len(self.indices) < count:
            raise InputError(f"two bidders are named {Counter(self.names).most_common(1)[0][0]!r}")
        self.values = _as_values(self.values)
        if self.values.shape[1] not in (None, count):
            raise InputError(
                f"there are {count} bidders, but the values are for {self.values.shape[1]}; "
                "give one column of values for each bidder"
            )
        self.recorded: Recorded | None = None
        self.value_columns: tuple[str, ...] = ()  # as given; unnamed rates are in the same order
        if isinstance(self.values, Recorded):
            self.value_columns = self.values.names
            self.values = self.recorded = self.values.for_bidders(self.names)
        if isinstance(self.targeting, RandomTargeting):  # before its graph is drawn, which is slow
            check_estimates(self, self.targeting.segments)
        self.eligibility = self._eligibility()
        self.source: Values = (
            targeted(self.values, self.eligibility) if self.eligibility else self.values
        )
        if not self.source.is_sparse:
            self._check_width(count)  # before a sample is drawn
        self.profile = self.source.profile(count)
        # The mean number of entries in an auction, and how many rounds to read at once.
        self.width = max(1.0, self.profile.eligible.sum()) if self.source.is_sparse else count
        chunks = max(1, int(BLOCK_ENTRIES / self.width) // self.source.chunk)
        self.block_length = chunks * self.source.chunk
        self._check_width(self.width)
        self._settle_rounds()
        self._settle_competing_bids()
        self._check_durations()
        self._settle_rates()
        check_campaigns(self)
        check_fit(self, self.mechanism)
        self.mechanism = self.mechanism.for_bidders(self.names)
        for event in self.events:
            if isinstance(event, Event):
                event.check(self)

    def detached(self) -> Self:
        other = copy.copy(self)
        with collector_paused():
            bidders = [each.detached() for each in self.bidders]
        vars(other).update(bidders=bidders, mechanism=self.mechanism.detached())
        return other

    def _for_runs(self) -> "Market":
        """A copy that no later edit reaches. Runs share it until this market is edited."""
        kept, attributes = _copies.get(self, (self, []))
        if not are_equal(attributes, with_attributes([self.mechanism, *self.bidders])):
            is_valid = are_equal(self._validated, with_attributes(self.bidders))
            kept = (self if is_valid else self.replace()).detached()
            _copies[self] = kept, with_attributes([kept.mechanism, *kept.bidders])
        return kept

    def _check_width(self, width: float) -> None:
        if self.source.chunk * width > MAX_CHUNK_ENTRIES:
            limit = MAX_CHUNK_ENTRIES // self.source.chunk
            raise InputError(f"this value model serves at most {limit:,} bidders in an auction")

    def _eligibility(self) -> Eligibility | None:
        if self.targeting is None:
            return None
        if isinstance(self.targeting, Targeting):
            return self.targeting.eligibility(self.names)
        if not hasattr(self.targeting, "edges"):
            raise InputError("targeting must be a networkx graph or a Targeting")
        return Segments.from_graph(self.targeting, self.names).eligibility(self.names)

    def _settle_rounds(self) -> None:
        available = self.values.shape[0]
        if available and (self.rounds or 0) > available:
            raise InputError(
                f"rounds is {self.rounds:,}, but the values have only {available:,}; "
                "lower it, or resample them"
            )
        self.known_rounds = self.rounds or available  # stays None if each seed draws its own
        self._times = self.arrivals
        if isinstance(self._times, Arrivals):
            if self._times.counts_rounds and self.known_rounds:
                raise InputError("the number of rounds is fixed, so leave out the arrivals' rate")
            if self._times.counts_rounds:
                return
        elif self._times is not None:
            self._times = self._first_rounds("arrivals", self._times)
            self.known_rounds = len(self._times)
        if not self.known_rounds and np.ndim(self.competing_bids) == 1:
            self.known_rounds = len(self.competing_bids)
        if not self.known_rounds and self.recorded:
            self.known_rounds = self.recorded.values.shape[0]
        if not self.known_rounds:
            raise InputError("say how many rounds to run: rounds is missing")

        logged = self.recorded and self.recorded.times is not None
        if (logged or self._times is not None) and self.known_rounds > MAX_TIMED_ROUNDS:
            raise InputError(f"a market with times has at most {MAX_TIMED_ROUNDS:,} rounds")
        if self._times is None and self.recorded:
            self._times = self.recorded.times_of(self.known_rounds)
        if isinstance(self._times, np.ndarray):
            early = np.diff(self._times) < 0
            if early.any():
                t = early.argmax()
                raise InputError(f"round {t + 1} arrives before round {t}; sort the rounds by time")

    def _check_durations(self) -> None:
        for name in ("period", "tick", "delay", "conversion_delay", "billing_delay"):
            duration = getattr(self, name)
            amount, unit = (1.0, None) if duration is None else parse(duration)
            if unit == "hours" and self._times is None:
                raise InputError(
                    f"{name} {duration!r} needs times: give the market arrivals, or its data a "
                    "column of times"
                )
            if amount == 0 and name in ("period", "tick"):
                raise InputError(f"{name} is too short: it must be above zero")

    def _first_rounds(self, name: str, given: Any) -> Any:
        """Numbers given for each round of the run, or of the data whose first rounds it uses."""
        whole = self.values.shape[0]
        expected = whole if whole and np.size(given) == whole else self.known_rounds
        return per_round(name, given, expected)[: self.known_rounds]

    def _settle_competing_bids(self) -> None:
        bids = self.competing_bids
        if isinstance(bids, numbers.Real):
            bids = Constant(value=per_round("competing_bids", [bids], 1)[0])
        if isinstance(bids, Generated) or is_distribution(bids):
            self.competing_bids = _as_values(bids)
            if self.competing_bids.shape[1] not in (None, 1):
                raise InputError("competing_bids is one bid a round, so it takes a single scale")
        elif bids is not None:
            if not self.known_rounds:
                raise InputError("arrivals with a rate need a value model as competing_bids")
            self.competing_bids = self._first_rounds("competing_bids", bids)

    def _settle_rates(self) -> None:
        check_estimates(self, len(self.segment_names))
        for name in RATES:
            setattr(self, name, as_rate(name, self))
        self.value_columns = tuple(self.recorded.names) if self.recorded else ()
        if self.cvr is None and (self.pcvr is not None or parse(self.conversion_delay)[0]):
            name = "conversion_delay" if self.pcvr is None else "pcvr"
            raise InputError(f"{name} needs conversions: give the market cvr, their true rate")

    @functools.cached_property
    def mean_rates(self) -> MeanRates:
        return mean_rates(self)

    @property
    def has_rates(self) -> bool:
        """Whether what a win brings or costs can differ from quality × the slot's click rate."""
        given = any(getattr(self, name) is not None for name in RATES)
        return given or self.clicks == "drawn" or parse(self.billing_delay)[0] > 0

    @property
    def has_outside_bids(self) -> bool:
        logged = self.recorded is not None and self.recorded.competing_bids is not None
        return logged or self.competing_bids is not None

    @property
    def segment_names(self) -> tuple[Any, ...]:
        logged = self.recorded.segment_names if self.recorded else ()
        return logged or (self.eligibility.segments if self.eligibility else (0,))

    @property
    def is_delayed(self) -> bool:
        return parse(self.delay)[0] > 0 or parse(self.billing_delay)[0] > 0

    def targeting_graph(self) -> Any:
        """Who targets what, as a bipartite networkx graph."""
        if self.eligibility is None:
            raise InputError("this market has no targeting")
        return self.eligibility.graph(self.names)

    def timeline(self, seed: int) -> Timeline:
        if self._times is None:
            assert self.known_rounds
            return Timeline(self.known_rounds, None, float(self.known_rounds))
        if isinstance(self._times, Arrivals):
            times = self._times.times(seed, self.known_rounds)
        else:
            times = np.append(self._times, math.floor(self._times[-1]) + 1)
        return Timeline(len(times) - 1, times, float(times[-1]))

    def start(
        self, seed: int = 0, trace: TraceLength = 200, split: Split | None = None
    ) -> Simulation:
        """A run that has not begun, to be advanced step by step. `split` makes it an experiment."""
        return Simulation(self._for_runs(), seed, trace, stepped=True, split=split)

    def run(
        self,
        seed: int = 0,
        trace: TraceLength = 200,
        progress: Callable[[int, int], object] | None = None,
    ) -> Run:
        """Hold all the auctions.

        `trace` is how many evenly spaced rounds to record, or `"full"`, or `"auctions"` for every
        auction but only the usual paths. It never changes the result. `progress` is called now and
        then with the rounds held and the rounds in all.
        """
        return Simulation(self._for_runs(), seed, trace, progress=progress, reuse=True).finish()

    def __repr__(self) -> str:
        kinds = Counter(type(each).__name__ for each in self.bidders)
        bidders = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        return f"Market({bidders}; {self.mechanism!r}; {self.values!r})"


def _as_values(values: Any) -> Values:
    if isinstance(values, Values):
        return values
    refuse_class(values)
    try:
        return (
            Distribution(distribution=values)
            if is_distribution(values)
            else Recorded(values=values)
        )
    except InputError as error:
        raise InputError(str(error).partition(": ")[2]) from None

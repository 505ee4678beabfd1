"""A run's bidders and their valuations: starting them, and putting them in cohorts."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bidsim.compiler.records import column, location
from bidsim.compiler.vectors import fold, fold_in_turn
from bidsim.market.engine.groups import Group
from bidsim.market.engine.programs import Rules, rules_of
from bidsim.market.engine.state import MECHANISM, Cohort, EngineState, Role
from bidsim.market.traffic import Traffic
from bidsim.protocol import randomness
from bidsim.protocol.bidder import Bidder, Setting

if TYPE_CHECKING:
    from bidsim.market.market import Market


class Members(NamedTuple):
    """A cohort's bidders, from `first` up to `end`. Their states begin at `row` of their group."""

    group: Group
    first: int
    end: int
    row: int


def overrides(cls: type[Bidder], rule: str) -> bool:
    return getattr(cls, rule) is not getattr(Bidder, rule)


class Participants:
    """The bidders' cohorts are numbered from 0, and their valuations' from the bidder count."""

    def __init__(
        self,
        state: EngineState,
        market: "Market",
        traffic: Traffic,
        notifies: bool,
        quote_all: bool,
    ) -> None:
        self.state, self.market, self._notifies = state, market, notifies
        class_data: dict[type, Any] = {}
        bidders = [bidder.copy_for_run(class_data) for bidder in market.bidders]
        randomness.start(bidders, _with_budgets(bidders, _settings(state, market, traffic)))
        shared, count = state.participants, len(bidders)
        shared.has_valuations = any(bidder.valuation is not None for bidder in bidders)
        shared.cohorts = Cohort(2 * count if shared.has_valuations else count)
        state.roles = roles = Role(count)
        self._members: dict[int, Members] = {}
        self.traces_pacing, self.wants_reports = np.zeros(count, bool), False
        self.multiplier_units = np.array(
            [(b.multiplier_unit, b.share_while_pacing) for b in bidders]
        ).T

        cohorts = _cohorts(bidders, lambda b: (b.feedback, b.plan_followed()), self._bidder_group)
        shared.one_cohort = len(cohorts) == 1
        numbers, needs_prices, addresses = (
            column(roles, name) for name in ("cohort", "needs_prices", "multiplier_address")
        )
        for number, members in enumerate(cohorts):
            self._install(number, members, "bid", "learn")
            group, first, end, row = members
            numbers[first:end] = number
            if quote_all or bidders[first].feedback != "win_loss":
                needs_prices[first:end] = shared.needs_prices = True
            if group.traced:
                addresses[first:end] = group.traced_addresses(row, end - first)
                self.traces_pacing[first:end] = group.traced == "pacing_multiplier"

    def _bidder_group(self, bidders: list[Bidder], rules: Rules) -> Group:
        bidder, cls, state = bidders[0], type(bidders[0]), self.state
        kernels = ["bid"]
        if overrides(cls, "learn"):
            kernels.append("learn")
        if self._notifies and any(overrides(cls, rule) for rule in ("idle", "tick", "renew")):
            kernels.append("notify")
        if self.market.cvr is not None and overrides(cls, "convert"):
            kernels.append("convert")
            self.wants_reports = True
        constants = {
            "SPARSE": state.sparse,
            "LANES": 2 if state.bidder_count < 12 else 4,
            "fold": fold_in_turn if state.sparse else fold,
            "EVEN_PLAN": bidder.plan_followed() == "even" and len(state.times) > 0,
            "OWN_PLAN": bidder.plan_followed() == "traffic",
            "IDLES": overrides(cls, "idle"),
            bidder.feedback.upper(): True,
        }
        return Group(state, bidders, rules, tuple(kernels), constants)

    def start_valuations(self) -> None:
        """Start every valuation afresh."""
        if not self.state.participants.has_valuations:
            return
        class_data: dict[type, Any] = {}
        valuations = [
            b.valuation and b.valuation.copy_for_run(class_data) for b in self.market.bidders
        ]
        segments = itertools.repeat(len(self.market.segment_names))
        randomness.start(list(filter(None, valuations)), segments)

        def group(plugins: list[Any], rules: Rules) -> Group:
            return Group(self.state, plugins, rules, ("appraise", "acquire"), {})

        cohorts = _cohorts(valuations, lambda _: None, group)
        for number, members in enumerate(cohorts, len(valuations)):
            self._install(number, members, "appraise", "acquire")
            column(self.state.roles, "valuation")[members.first : members.end] = number

    def _install(self, number: int, members: Members, bid: str, learn: str) -> None:
        self._members[number] = members
        cohort = self.state.participants.cohorts[number]
        cohort.end = members.end
        cohort.states, cohort.stride = location(members.group.table[members.row - members.first])
        members.group.bind(cohort, bid=bid, learn=learn, notify="notify", convert="convert")

    def group(self, cohort: int) -> Group:
        return self._members[cohort].group

    def find(self, bidder: int) -> tuple[Group, int]:
        """A bidder's group, and her row in it."""
        group, first, _, row = self._members[self.state.roles[bidder].cohort]
        return group, row + bidder - first

    @property
    def compiled(self) -> bool:
        return all(members.group.compiled for members in self._members.values())

    def describe_bad_bid(self, cohort: int) -> str:
        """After an error in a cohort of bidders, who made a bid that is not allowed, if any did."""
        if cohort == MECHANISM or cohort >= self.state.bidder_count:
            return ""
        for k in range(self.state.auction.size):
            entry = self.state.entries[k]
            name, bidder = self.market.names[entry.bidder], self.market.bidders[entry.bidder]
            if math.isnan(entry.bid) and bidder.feedback == "win_loss":
                hint = "prices in an outcome are NaN unless her class sets `feedback`"
                return f"; {name} bid NaN ({hint})"
            if not 0 <= entry.bid < math.inf:
                return f"; {name} bid {'NaN' if math.isnan(entry.bid) else entry.bid}"
        return ""


def _cohorts(
    plugins: Sequence[Any],
    variant: Callable[[Any], object],
    make_group: Callable[[list[Any], Rules], Group],
) -> list[Members]:
    """Put plug-ins, one for each bidder or None, in groups and then in cohorts of neighbours.

    Those of one class share a group if they agree in their switches and their `variant`.
    """
    rules = {cls: rules_of(cls) for cls in set(map(type, plugins)) - {type(None)}}

    switches = {
        cls: operator.attrgetter("__class__", *each.switches) for cls, each in rules.items()
    }

    def key(plugin: Any) -> Any:
        cls = type(plugin)
        return None if plugin is None else (cls, variant(plugin), switches[cls](plugin))

    grouped: dict[Any, list[Any]] = {}
    cohorts, first = [], 0
    for label, run in itertools.groupby(plugins, key):
        neighbours = list(run)
        if label is not None:
            group = grouped.setdefault(label, [])
            cohorts.append((label, first, first + len(neighbours), len(group)))
            group += neighbours
        first += len(neighbours)
    groups = {label: make_group(group, rules[label[0]]) for label, group in grouped.items()}
    return [Members(groups[label], first, end, row) for label, first, end, row in cohorts]


def _with_budgets(bidders: list[Bidder], settings: Iterator[Setting]) -> Iterator[Setting]:
    for bidder, setting in zip(bidders, settings, strict=True):
        bidder.budget = setting.budget
        yield setting


def _settings(state: EngineState, market: "Market", traffic: Traffic) -> Iterator[Setting]:
    campaigns = traffic.campaigns
    rounds = campaigns.end_rounds - campaigns.first_rounds
    first_live: Any = 0  # the first period of each bidder's flight
    if len(rounds) > 1:
        first_live = (rounds > 0).argmax(axis=0), np.arange(rounds.shape[1])
    eligible, top = market.profile
    clicks = campaigns.qualities * market.mechanism.click_rates[0]
    if market.ctr is not None:
        clicks *= np.where(market.mean_rates.ctr > 0, market.mean_rates.ctr, 1.0)
    # A bidder who is never eligible gets harmless numbers, so that no rule divides by zero.
    columns: list[Any] = [
        campaigns.budgets[first_live],
        np.maximum(campaigns.rounds[first_live], 1),
        np.maximum(traffic.forecasts[first_live], 1.0),
        np.maximum(eligible * rounds.sum(axis=0), 1.0),
        np.where(top > 0, top, 1.0),
        campaigns.roi_targets,
        clicks,
    ]
    segments = len(market.segment_names)
    rounds_per_time = len(state.times) / state.times[-1] if len(state.times) else 1.0
    delays = (eligible * float(state.log.delay * rounds_per_time)).tolist()
    features = market.clicks == "drawn", market.cvr is not None, market.billing
    kind_of_market = map(itertools.repeat, (*features, market.forecast_error))
    market_wide = map(itertools.repeat, (segments, traffic.seed))
    by_bidder = [part.tolist() for part in columns]
    return map(Setting, itertools.count(), *by_bidder, *market_wide, delays, *kind_of_market)

"""The plug-ins of one run: seating them, reaching their state, and naming the one that fails."""

import bisect
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.compiler.records import column
from bidsim.compiler.vectors import MOST_LEADING, fold, fold_in_turn
from bidsim.market.engine import programs
from bidsim.market.engine.groups import Group, Seating, Terms, seat
from bidsim.market.engine.state import Cohort, Desk
from bidsim.market.traffic import Traffic
from bidsim.protocol.bidder import Bidder, Setting
from bidsim.protocol.book import NOBODY
from bidsim.protocol.errors import InputError, PluginError
from bidsim.protocol.mechanism import Mechanism

if TYPE_CHECKING:
    from bidsim.market.market import Market

_REVEALS = {
    "full": {"full", "winning_price", "own_price", "win_loss"},
    "winning_price": {"winning_price", "win_loss"},
    "own_price": {"own_price", "win_loss"},
    "win_loss": {"win_loss"},
}


def check_fit(market: "Market", mechanism: Mechanism) -> None:
    """Refuse a mechanism or a kind of feedback that some bidder cannot work with."""
    if isinstance(mechanism.reserve, tuple) and len(mechanism.reserve) != len(market.bidders):
        raise InputError(
            f"reserve lists {len(mechanism.reserve)} prices for {len(market.bidders)} bidders"
        )
    mechanism.check(len(market.bidders))
    several = len(mechanism.click_rates) > 1
    if several and market.feedback in ("winning_price", "own_price"):
        raise InputError(f'feedback "{market.feedback}" is defined for one slot only')
    for cls, needs in {(type(each), each.feedback) for each in market.bidders}:
        who = f'{cls.__name__} needs "{needs}" feedback'
        if needs not in _REVEALS[market.feedback]:
            raise InputError(f'{who}, but the market reveals only "{market.feedback}"')
        if needs != "win_loss" and not mechanism.quotes:
            raise InputError(f"{who}, but {type(mechanism).__name__} defines no quote method")
        if needs not in ("win_loss", "full") and several:
            raise InputError(f"{who}, which is defined for one slot only")
        if several and cls.one_slot:
            raise InputError(f"{cls.__name__} is defined for one slot only")
        if market.is_delayed and not cls.tolerates_delay:
            raise InputError(f"{cls.__name__} must learn at once, so it cannot work with a delay")


def overrides(cls: type[Bidder], rule: str) -> bool:
    return getattr(cls, rule) is not getattr(Bidder, rule)


class Floor:
    """The mechanism, bidders and valuations of one run, seated at its desk."""

    def __init__(
        self, desk: Desk, market: "Market", traffic: Traffic, seed: int, calendar: bool
    ) -> None:
        self.desk, self.market, self._calendar = desk, market, calendar
        seats = [seat(bidder) for bidder in market.bidders]
        for each, setting in zip(seats, _settings(market, traffic, seed), strict=True):
            each.budget = setting.budget
            each.start(setting)
        desk.valuing = any(each.valuation is not None for each in seats)
        desk.cohorts = Cohort(1 + len(seats) * (1 + desk.valuing))
        self.bidders = Seating(
            desk, seats, lambda b: (b.feedback, b.plan_followed()), self._terms, 1
        )
        self._firsts = [first for _, first, _, _ in self.bidders.cohorts.values()]
        desk.one_cohort = len(self._firsts) == 1
        cohorts, curious, traced = (column(desk.accounts, name) for name in _SEAT_COLUMNS)
        self.traces_pacing = np.zeros(len(seats), bool)
        for cohort, (group, first, end, row) in self.bidders.cohorts.items():
            cohorts[first:end] = cohort
            if seats[first].feedback != "win_loss":
                curious[first:end] = desk.quoting = True
            if group.traced:
                traced[first:end] = group.traced_addresses(row, end - first)
                self.traces_pacing[first:end] = group.traced == "pacing_multiplier"

    def _terms(self, bidder: Bidder) -> Terms:
        cls, hooks = type(bidder), {"act": "bid"}
        if overrides(cls, "learn"):
            hooks["react"] = "learn"
        if self._calendar and any(overrides(cls, rule) for rule in ("idle", "tick", "renew")):
            hooks["wake"] = "wake"
        return hooks, {
            "SPARSE": self.desk.sparse,
            "LANES": 2 if self.desk.bidder_count < 12 else 4,
            "fold": fold_in_turn if self.desk.sparse else fold,
            "EVEN_PLAN": bidder.plan_followed() == "even" and len(self.desk.times) > 0,
            "OWN_PLAN": bidder.plan_followed() == "traffic",
            "IDLES": overrides(cls, "idle"),
            bidder.feedback.upper(): True,
        }

    def seat_valuations(self) -> None:
        """Start every valuation afresh."""
        seats = [each.valuation and seat(each.valuation) for each in self.market.bidders]
        for each in filter(None, seats):
            each.start(len(self.market.segment_names))
        terms: Terms = {"act": "appraise", "react": "acquire"}, {}
        self.valuations = Seating(self.desk, seats, lambda _: 0, lambda _: terms, 1 + len(seats))
        for cohort, (_, first, end, _) in self.valuations.cohorts.items():
            column(self.desk.accounts, "valuation")[first:end] = cohort

    def seat_mechanism(self, mechanism: Mechanism) -> None:
        desk, started = self.desk, seat(mechanism)
        started.qualities = desk.qualities.copy()
        started.start(desk.bidder_count)
        hooks = {"act": "clear", "react": "quote"} if desk.quoting else {"act": "clear"}
        slots = len(mechanism.click_rates)
        places = slots + mechanism.extra_ranks
        shape = (slots, places) if places < MOST_LEADING else None
        rules = programs.rules_of(type(started))
        self.mechanism = Group(desk, [started], rules, hooks, {"SHAPE": shape})
        self.mechanism.install(0, 0, 0, 0)
        desk.click_rates = np.array(mechanism.click_rates)
        desk.winners, desk.prices = np.full(slots, NOBODY), np.zeros(slots)
        desk.ranked, desk.ranked_keys = np.zeros((2, places + 1), np.int64)
        desk.thresholds = np.zeros(places)

    def place_of(self, bidder: int) -> tuple[Group, int]:
        group, first, _, row = self.bidders.cohorts[bisect.bisect_right(self._firsts, bidder)]
        return group, row + bidder - first

    def compiled(self) -> bool:
        seatings = [self.bidders, *([self.valuations] if self.desk.valuing else [])]
        groups = [cohort[0] for seating in seatings for cohort in seating.cohorts.values()]
        return all(group.compiled for group in (self.mechanism, *groups))

    def blame(self, error: Exception) -> PluginError:
        """`error`, with the plug-in whose kernel was running and the round."""
        desk, detail = self.desk, ""
        if desk.cohort in self.bidders.cohorts:
            group = self.bidders.cohorts[desk.cohort][0]
            for bidder, bid in zip(desk.bidders, desk.bids, strict=True):
                if not 0 <= bid < math.inf:
                    detail = f"; {self.market.names[bidder]} bid {bid}".replace("d nan", "d NaN")
                    if math.isnan(bid) and self.market.bidders[bidder].feedback == "win_loss":
                        detail += " (prices in an outcome are NaN unless her class sets `feedback`)"
                    break
        else:
            group = self.valuations.cohorts[desk.cohort][0] if desk.cohort else self.mechanism
        kind = "" if isinstance(error, PluginError) else f"{type(error).__name__}: "
        name = type(group.seats[0]).__name__
        return PluginError(f"{name} failed in round {desk.round}: {kind}{error}{detail}")


_SEAT_COLUMNS = ("cohort", "curious", "traced")


def _settings(market: "Market", traffic: Traffic, seed: int) -> Iterator[Setting]:
    campaigns = traffic.campaigns
    rounds = campaigns.end_rounds - campaigns.first_rounds
    first_live = (rounds > 0).argmax(axis=0), np.arange(rounds.shape[1])
    own_rounds, (eligible, top) = np.maximum(rounds[first_live], 1), market.profile
    # A bidder who is never eligible gets harmless numbers, so that no rule divides by zero.
    columns: list[Any] = [
        campaigns.budgets[first_live],
        own_rounds,
        np.maximum(traffic.auctions[first_live], 1.0),
        np.maximum(eligible * rounds.sum(axis=0), 1.0),
        np.where(top > 0, top, 1.0),
        campaigns.roi_targets,
        campaigns.qualities * market.mechanism.click_rates[0],
    ]
    segments = len(market.segment_names)
    rows = enumerate(zip(*[part.tolist() for part in columns], strict=True))
    return (Setting(i, *row, segments, seed) for i, row in rows)  # type: ignore[call-arg]

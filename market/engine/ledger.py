"""The bidders' accounts: opened for each budget period, charged, and closed into totals."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bidsim.compiler.functions import compile_function, specialised
from bidsim.compiler.records import Layout, column, fill, laid_out
from bidsim.compiler.vectors import rarely, unlikely
from bidsim.market.campaigns import Campaigns
from bidsim.market.engine.clicks import is_due, push
from bidsim.market.engine.state import (
    Account,
    EngineState,
    Terms,
    layout_of,
    mechanism_opener,
    state_opener,
)
from bidsim.market.engine.terms import (
    billing_of,
    budget_epsilon,
    mark_exhausted,
    set_budget_terms,
    set_mechanism_terms,
)
from bidsim.market.timeline import even_plan_time, mean_wait
from bidsim.market.traffic import Traffic
from bidsim.market.values.draws import stream_keys
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.plugin import Floats, Ints
from bidsim.protocol.seeds import Stream

# Replaced for each layout.
open_state: Any = None
open_mechanism: Any = None

_TOTALS = ("spend", "value", "clicks", "wins")
_TOTALS_WITH_RATES = (
    "conversions",
    "realised_value",
    "unbilled",
    "expected_spend",
    "expected_conversions",
)
_DRAWS = {"click_key": Stream.CLICKS, "conversion_key": Stream.CONVERSIONS}


def payable(account: Account, cost: float) -> float:
    """What she pays of a cost. A bid stands if she is short of it by no more than epsilon."""
    if unlikely(cost > account.remaining):
        if cost > account.remaining + 2 * account.epsilon:
            raise AssertionError("a payment is above what is left of the budget")
        return account.remaining
    return cost


def charge(account: Account, terms: Terms, payment: float, now: int) -> None:
    """Take a winner's payment from her budget."""
    spend = account.spend + payment
    account.spend_error += payment - (spend - account.spend)
    account.spend = spend
    balance(account, terms, now)


def bill_later(state: EngineState, bidder: int, cost: float) -> float:
    """Bill her no more than her budget allows, which the engine learns only late. Returns that."""
    account = state.accounts[bidder]
    left = account.remaining - account.pending
    payment = min(cost, left) if left > account.epsilon else 0.0
    account.unbilled += cost - payment
    if left - payment <= account.epsilon:
        mark_exhausted(account, state.auction.round)
    if payment > 0:
        account.pending += payment
        push(state.bills, state.auction.time, bidder).payment = payment
    return payment


def charge_due_bills(state: EngineState, time: float, now: int) -> None:
    while is_due(state.bills, time):
        bill = state.bills.rows[state.bills.head]
        account = state.accounts[bill.bidder]
        account.pending -= bill.payment
        charge(account, state.terms[bill.bidder], payable(account, bill.payment), now)
        state.bills.head += 1


def credit(account: Account, clicks: float, value: float) -> None:
    account.value += value
    account.clicks += clicks
    account.wins += 1


def balance(account: Account, terms: Terms, now: int) -> None:
    """Work out what is left of a budget, and so how high its owner may bid."""
    remaining = account.budget - account.spend - account.spend_error
    account.remaining = rarely(0.0) if unlikely(remaining <= account.epsilon) else remaining
    if not set_budget_terms(terms, account):
        mark_exhausted(account, now)


def _balance_again(address: int, first: int, last: int) -> None:
    """After a change of budget or mechanism, which can let an exhausted bidder buy again."""
    state = open_state(address, 1)
    mechanism = open_mechanism(state.mechanisms[0], 1)
    for i in range(first, last):
        account, terms = state.accounts[i], state.terms[i]
        # Terms that vary are set again for each bid, and until then any money may buy something.
        reserve = 0.0 if mechanism.terms_vary else mechanism.bidder_reserves[i]
        terms.boost = 0.0
        quality = account.quality
        set_mechanism_terms(
            terms, billing_of(mechanism), quality, quality, mechanism.squash, reserve
        )
        account.epsilon = budget_epsilon(account.budget)
        before, now = account.exhausted, max(state.block.next_round, account.first_round)
        account.exhausted = -1
        balance(account, terms, before if before >= 0 else now)
        if now >= account.end_round:  # her flight is over, so the change does not reach her
            account.exhausted = before


@functools.cache
def _compiled_balance(layout: Layout) -> Any:
    openers = {"open_state": state_opener(layout), "open_mechanism": mechanism_opener(layout, None)}
    return compile_function(specialised(_balance_again, openers))


class ClosedAccounts(NamedTuple):
    """What a finished run keeps of its `Ledger`."""

    campaigns: Campaigns
    billed_late: bool
    budgets: Floats
    totals: dict[str, np.ndarray]
    exhausted: Ints
    # Of the total budgets alone, as each period ended.
    closing_totals: list[Floats]
    spent_of_totals: Any
    replans: dict[int, dict[float, float]]  # see `Ledger.begin`


class Ledger:
    """`budgets`, `exhausted` and each of `totals` are arrays of periods × bidders.

    The account of a total budget stays open from one period to the next.
    """

    def __init__(self, state: EngineState, traffic: Traffic, bidders: Sequence[Bidder]) -> None:
        campaigns = traffic.campaigns
        self.state, self.campaigns, self.traffic = state, campaigns, traffic
        self.budgets, self._has_rates = campaigns.budgets, False
        plans = [bidder.plan_followed() for bidder in bidders]
        self._follows_traffic = np.array([plan == "traffic" for plan in plans])
        self._by_rounds = [plan == "rounds" for plan in plans]
        has_even = len(state.plan_times) > 0
        self._is_even = np.array([plan == "even" for plan in plans]) if has_even else None
        self._balance = _compiled_balance(layout_of(state))
        state.accounts = self.accounts = laid_out(Account, layout_of(state))(len(bidders))
        self._column = functools.cache(functools.partial(column, self.accounts))
        fill(self.accounts, quality=campaigns.qualities, max_bid=campaigns.max_bids)
        fill(self.accounts, caps=[bidder.when_short == "cap" for bidder in bidders])

    def count_rates(self) -> None:
        """Get ready for drawn outcomes, conversions and late bills."""
        self._has_rates = True
        fill(self.accounts, conversion_value=self.campaigns.conversion_values)

    def begin(self, traffic: Traffic) -> None:
        """Start one seed's totals. The first period is open already."""
        self.traffic, self.period, self.budgets = traffic, 0, self.campaigns.budgets.copy()
        names = _TOTALS + _TOTALS_WITH_RATES if self._has_rates else _TOTALS
        shape = self.budgets.shape
        self.totals = {name: np.zeros(shape, Account._kinds[name]) for name in names}
        self.exhausted = np.zeros(shape, np.int64)
        self.closing_totals: list[Floats] = []  # the total budgets, as each period ended
        # By bidder whose budget changed, and by `delivery.progress`: from there on, what her plan
        # would spend over a whole budget's time.
        self.replans: dict[int, dict[float, float]] = {}
        if self._has_rates:
            for name, stream in _DRAWS.items():
                keys = stream_keys(traffic.seed, stream, 0, self.state.bidder_count)
                self._column(name)[:] = keys.view(np.int64)

    def open(self, period: int) -> None:
        self.period, campaigns = period, self.campaigns
        first, end = campaigns.budget_rounds(period)
        budgets, auctions = self.budgets[period], self.traffic.forecasts[period]
        fresh: dict[str, Any] = {"budget": budgets, "auctions": np.maximum(auctions, 1.0)}
        fresh |= {"first_round": first, "seen": first, "end_round": end, "exhausted": -1}
        fresh["rate"] = budgets / self._plan_left(first, end, first, auctions, slice(None))
        if self._is_even is not None:
            fresh["mean_wait"] = mean_wait(self.state.plan_times, first, end)
        # Each bidder's auctions under this budget before some round, counted when one changes.
        self._counted_until, self._counted = int(campaigns.bounds[period]), np.zeros(len(budgets))
        if period:
            fresh |= dict.fromkeys([*self.totals, "spend_error", "pending"], 0)
            for name in ("spend", "value"):
                earlier = self._column(f"earlier_{name}")
                fresh[f"earlier_{name}"] = earlier + self.totals[name][period - 1]
            if self.state.bills.active:  # those of a closed account are in its totals already
                bills = self.state.bills.rows
                column(bills, "payment")[~campaigns.is_total[column(bills, "bidder")]] = 0
            if campaigns.has_totals:
                self._counted += campaigns.is_total * self.traffic.auctions[:period].sum(axis=0)
                for name, amounts in fresh.items():
                    fresh[name] = np.where(campaigns.is_total, self._column(name), amounts)
        fill(self.accounts, **fresh)
        self.balance()

    def _plan_left(
        self, first: Ints, end: Ints, now: Ints, auctions: Floats, bidders: slice
    ) -> Floats:
        """What each plan spreads its money over from `now` on: her `auctions`, rounds, or time."""
        length = np.where(self._follows_traffic[bidders], auctions, end - now)
        if self._is_even is not None:
            times = self.state.plan_times
            whole, done = (even_plan_time(times, first, end, x) for x in (end, now))
            length = np.where(self._is_even[bidders], whole - done, length)
        return np.where(length > 0, length, 1.0)

    def balance(self) -> None:
        self._balance(self.state.address, 0, self.state.bidder_count)

    def share_to_come(self, bidder: int) -> float:
        """The share of her auctions under the open budget that have yet to be held."""
        now = self.state.block.next_round
        self._counted += self.traffic.count_auctions(self._counted_until, now)
        self._counted_until = now
        periods = slice(None) if self.campaigns.is_total[bidder] else self.period
        whole = self.traffic.auctions[periods, bidder].sum()
        return float((whole - self._counted[bidder]) / max(whole, 1))

    def set_later_budgets(self, bidder: int, budget: float) -> None:
        """Change her budgets of the periods to come, if she has any."""
        in_flight = self.state.block.next_round < self.campaigns.flights[1, bidder]
        if in_flight and not self.campaigns.is_total[bidder]:
            self.budgets[self.period + 1 :, bidder] = budget

    def set_open_budget(self, bidder: int, budget: float, share_to_come: float) -> None:
        """Change the budget that she is spending now, and its plan."""
        account, own = self.accounts[bidder], slice(bidder, bidder + 1)
        spent = account.spend + account.spend_error + account.pending
        kept = max(budget, min(spent, account.budget))  # what is spent stays spent
        first, end = np.array([[account.first_round], [account.end_round]])
        now = np.maximum(first, self.state.block.next_round)
        auctions = self.traffic.forecasts[self.period, own]
        left = self._plan_left(first, end, now, auctions * share_to_come, own)[0]
        if account.budget == np.inf:
            account.rate = (kept - account.spend) / left
        else:  # the plan spreads the difference over what is left of the period
            # A cut comes first out of her underspend, or she could have money and no plan for it.
            least = 0.0 if self._by_rounds[bidder] else min(account.rate, (kept - spent) / left)
            account.rate = max(0.0, least, account.rate + (kept - account.budget) / left)
        whole = self._plan_left(first, end, first, auctions, own)[0]
        start = 0 if self.campaigns.is_total[bidder] else self.period
        replans = self.replans.setdefault(bidder, {})
        replans.setdefault(start, account.budget)
        replans[start + 1 - left / whole] = account.rate * whole
        account.budget = self.budgets[self.period, bidder] = kept
        if self.campaigns.is_total[bidder]:
            self.budgets[:, bidder] = kept
        self._balance(self.state.address, bidder, bidder + 1)

    def current(self, name: str) -> np.ndarray:
        """A copy of one field of every account."""
        return self.spent() if name == "spend" else self._column(name).copy()

    def spent(self) -> Floats:
        """Under each open budget, late bills included. Rounding never takes it above the budget."""
        exact = self._column("spend") + self._column("spend_error") + self._column("pending")
        return np.asarray(np.minimum(exact, self.budgets[self.period]))

    def so_far(self, name: str) -> Floats:
        """One of the `totals` by bidder, over the periods up to now."""
        if name not in self.totals:  # the market has no rates
            return (
                self.so_far("value")
                if name == "realised_value"
                else np.zeros(self.state.bidder_count)
            )
        closed = self.totals[name][: self.period].sum(axis=0)
        return np.asarray(self.current(name) + closed * ~self.campaigns.is_total)

    def close(self) -> None:
        """Note the open accounts. Until `finish`, a total budget's rows are running sums."""
        for name, amounts in self.totals.items():
            amounts[self.period] = self.spent() if name == "spend" else self._column(name)
        self.exhausted[self.period] = self._column("exhausted")
        if self.campaigns.has_totals:
            self.closing_totals[self.period :] = [
                self.budgets[self.period, self.campaigns.is_total]
            ]

    def finish(self) -> ClosedAccounts:
        self.close()
        total = self.campaigns.is_total
        spent_of_totals = self.totals["spend"][:, total] if self.campaigns.has_totals else None
        if spent_of_totals is not None:
            for amounts in self.totals.values():
                amounts[1:, total] = np.diff(amounts[:, total], axis=0)
        by_period = self.budgets, self.totals, self.exhausted, self.closing_totals, spent_of_totals
        return ClosedAccounts(self.campaigns, self.state.bills.active, *by_period, self.replans)

"""The bidders' accounts: opened for each budget period, charged, and closed into totals."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from bidsim.compiler.functions import compile_function, specialised
from bidsim.compiler.records import Layout, column, fill, laid_out
from bidsim.compiler.vectors import at_most, unlikely
from bidsim.market.engine.state import Account, EngineState, Terms, layout_of, state_opener
from bidsim.market.engine.terms import budget_epsilon, set_budget_terms
from bidsim.market.traffic import Traffic
from bidsim.protocol.bidder import Bidder
from bidsim.protocol.plugin import Floats, Ints

open_state: Any = None  # replaced for each layout


def charge(account: Account, terms: Terms, cost: float, now: int) -> float:
    """Take a winner's payment from her budget, and return it."""
    payment = at_most(cost, account.remaining)  # a bid stands if she is short of it by epsilon
    spend = account.spend + payment
    account.spend_error += payment - (spend - account.spend)
    account.spend = spend
    balance(account, terms, now)
    return payment


def credit(account: Account, clicks: float, value: float) -> None:
    account.value += value
    account.clicks += clicks
    account.wins += 1


def balance(account: Account, terms: Terms, now: int) -> None:
    """Work out what is left of a budget, and so how high its owner may bid."""
    remaining, epsilon = account.budget - account.spend - account.spend_error, account.epsilon
    if unlikely(remaining <= epsilon):
        remaining = epsilon = 0.0
    account.remaining = remaining
    if not set_budget_terms(terms, remaining, epsilon) and account.exhausted < 0:
        account.exhausted = now


def _balance_again(address: int, first: int, last: int) -> None:
    """After a change of budget or terms, which can let an exhausted bidder buy again."""
    state = open_state(address, 1)
    for i in range(first, last):
        account = state.accounts[i]
        account.epsilon = budget_epsilon(account.budget)
        since, account.exhausted = account.exhausted, -1
        if since < 0:
            since = max(state.block.next_round, account.first_round)
        balance(account, state.terms[i], since)


@functools.cache
def _compiled_balance(layout: Layout) -> Any:
    return compile_function(specialised(_balance_again, {"open_state": state_opener(layout)}))


class Ledger:
    """Each result is an array of periods × bidders."""

    def __init__(self, state: EngineState, traffic: Traffic, bidders: Sequence[Bidder]) -> None:
        self.state, self.campaigns, self._traffic = state, traffic.campaigns, traffic
        self.period, self.budgets = 0, self.campaigns.budgets.copy()
        self.spend, self.value, self.clicks = np.zeros((3, *self.budgets.shape))
        self.wins, self.exhausted = np.zeros((2, *self.budgets.shape), np.int64)
        self._plans = np.array([bidder.plan_followed() for bidder in bidders])
        self._balance = _compiled_balance(layout_of(state))
        state.accounts = self.accounts = laid_out(Account, layout_of(state))(len(bidders))

    def open(self, period: int) -> None:
        self.period, campaigns = period, self.campaigns
        first, end = campaigns.first_rounds[period], campaigns.end_rounds[period]
        budgets, auctions = self.budgets[period], self._traffic.auctions[period]
        fill(self.accounts, budget=budgets, first_round=first, seen=first, end_round=end)
        fill(self.accounts, rate=budgets / self._plan_length(first, end, auctions, slice(None)))
        fill(self.accounts, auctions=np.maximum(auctions, 1.0), exhausted=-1)
        # Each bidder's auctions of this period before some round, counted when a budget changes.
        self._counted_until, self._counted = int(campaigns.bounds[period]), np.zeros(len(budgets))
        if period:
            column(self.accounts, "earlier_spend")[:] += self.spend[period - 1]
            column(self.accounts, "earlier_value")[:] += self.value[period - 1]
            fill(self.accounts, spend=0, spend_error=0, value=0, clicks=0, wins=0)
        self.balance()

    def _plan_length(self, first: Ints, end: Ints, auctions: Floats, bidders: slice) -> Floats:
        """What each plan spreads its money over: her own auctions, all rounds, or time."""
        plans, times = self._plans[bidders], self.state.times
        length = np.where(plans == "traffic", auctions, end - first)
        if len(times):
            length = np.where(plans == "even", times[end] - times[first], length)
        return np.where(length > 0, length, 1.0)

    def balance(self) -> None:
        self._balance(self.state.address, 0, self.state.bidder_count)

    def set_budget(self, bidder: int, budget: float) -> None:
        """Change a budget for this period and the later ones."""
        account, own = self.accounts[bidder], slice(bidder, bidder + 1)
        self.budgets[self.period + 1 :, bidder] = budget
        counted = max(budget, min(account.spend + account.spend_error, account.budget))
        now = self.state.block.next_round
        self._counted += self._traffic.count_auctions(self._counted_until, now)
        self._counted_until = now
        auctions = self._traffic.auctions[self.period, own] - self._counted[own]
        first = np.clip([now], account.first_round, account.end_round)
        left = self._plan_length(first, np.array([account.end_round]), auctions, own)[0]
        if account.budget == np.inf:
            account.rate = (counted - account.spend) / left
        else:  # the plan spreads the difference over what is left of the period
            account.rate = max(0.0, account.rate + (counted - account.budget) / left)
        account.budget = self.budgets[self.period, bidder] = counted
        self._balance(self.state.address, bidder, bidder + 1)

    def current(self, name: str) -> np.ndarray:
        """A copy of one field of every account."""
        return column(self.accounts, name).copy()

    def spent(self) -> Floats:
        """In this period. Rounding never takes it above the budget."""
        exact = column(self.accounts, "spend") + column(self.accounts, "spend_error")
        return np.asarray(np.minimum(exact, self.budgets[self.period]))

    def close(self) -> None:
        self.spend[self.period] = self.spent()
        for name in ("value", "clicks", "wins", "exhausted"):
            getattr(self, name)[self.period] = column(self.accounts, name)

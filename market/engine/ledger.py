"""The bidders' accounts: opened for each budget period, adjusted, and closed into totals."""

import numpy as np

from bidsim.compiler.records import column, fill
from bidsim.market.engine.loop import balance_accounts, compiled
from bidsim.market.engine.state import Desk, layout_of, tables
from bidsim.market.traffic import Traffic
from bidsim.protocol.bidder import Plan
from bidsim.protocol.plugin import Floats


class Ledger:
    """Each result is an array of periods × bidders."""

    def __init__(self, desk: Desk, traffic: Traffic, caps: list[bool], plans: list[Plan]) -> None:
        campaigns = traffic.campaigns
        self.desk, self.campaigns, self._traffic = desk, campaigns, traffic
        self._plans = np.array(plans)
        self._counted, self._met = 0, np.zeros(len(plans))  # a round, and the auctions before it
        self.period, self._balance = 0, compiled(balance_accounts, layout_of(desk))
        self.budgets = campaigns.budgets.copy()
        self.spend, self.value, self.clicks = np.zeros((3, *self.budgets.shape))
        self.wins, self.exhausted = np.zeros((2, *self.budgets.shape), np.int64)
        desk.accounts = self.accounts = tables(layout_of(desk))[0](desk.bidder_count)
        fill(self.accounts, quality=campaigns.qualities, caps=caps, exhausted=-1)
        desk.qualities = column(self.accounts, "quality")
        desk.reserves = column(self.accounts, "reserve")

    def open(self, period: int) -> None:
        self.period, campaigns = period, self.campaigns
        first, end = campaigns.first_rounds[period], campaigns.end_rounds[period]
        budgets = self.budgets[period]
        fill(self.accounts, budget=budgets, first_round=first, seen=first, end_round=end)
        auctions = self._traffic.auctions[period]
        fill(self.accounts, rate=budgets / self._span(first, end, auctions, slice(None)))
        fill(self.accounts, auctions=np.maximum(auctions, 1.0))
        self._counted, self._met = int(campaigns.bounds[period]), np.zeros(len(budgets))
        if period:
            column(self.accounts, "earlier_spend")[:] += self.spend[period - 1]
            column(self.accounts, "earlier_value")[:] += self.value[period - 1]
            fill(self.accounts, spend=0, spend_error=0, value=0, clicks=0, wins=0, exhausted=-1)
        self.balance()

    def _span(self, first: np.ndarray, end: np.ndarray, auctions: Floats, bidders: slice) -> Floats:
        """What each plan spreads its money over: her own auctions, all rounds, or time."""
        span = np.where(self._plans[bidders] == "traffic", auctions, end - first)
        if len(self.desk.times):
            time = self.desk.times[end] - self.desk.times[first]
            span = np.where(self._plans[bidders] == "even", time, span)
        return np.where(span > 0, span, 1.0)

    def balance(self) -> None:
        self._balance(self.desk.address, 0, self.desk.bidder_count)

    def set_budget(self, bidder: int, budget: float) -> None:
        """Change a budget for this period and the later ones."""
        account, own = self.accounts[bidder], slice(bidder, bidder + 1)
        self.budgets[self.period + 1 :, bidder] = budget
        counted = max(budget, min(account.spend + account.spend_error, account.budget))
        now = np.clip([self.desk.next_round], account.first_round, account.end_round)
        self._met += self._traffic.count_auctions(self._counted, self.desk.next_round)
        self._counted = self.desk.next_round
        auctions = self._traffic.auctions[self.period, own] - self._met[own]
        left = self._span(now, np.array([account.end_round]), auctions, own)[0]
        if account.budget == np.inf:
            account.rate = (counted - account.spend) / left
        else:  # the plan spreads the difference over what is left of the period
            account.rate = max(0.0, account.rate + (counted - account.budget) / left)
        account.budget = self.budgets[self.period, bidder] = counted
        self._balance(self.desk.address, bidder, bidder + 1)

    def spent(self) -> Floats:
        """In this period. Rounding never takes it above the budget."""
        exact = column(self.accounts, "spend") + column(self.accounts, "spend_error")
        return np.asarray(np.minimum(exact, self.budgets[self.period]))

    def close(self) -> None:
        self.spend[self.period] = self.spent()
        for name in ("value", "clicks", "wins", "exhausted"):
            getattr(self, name)[self.period] = column(self.accounts, name)

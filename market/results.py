"""A finished run's accounts, as the arrays of periods × bidders that `Run` shows."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.engine.ledger import ClosedAccounts
from bidsim.market.timeline import Timeline
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    from bidsim.market.market import Market


def target_value(accounts: ClosedAccounts, realised: bool = False) -> Floats:
    """Value as her target counts it: under a CPA target, conversions × their mean value."""
    totals, worth = accounts.totals, accounts.campaigns.conversion_values
    value = totals.get("realised_value", totals["value"]) if realised else totals["value"]
    if "conversions" not in totals:
        return value
    conversions = totals["conversions" if realised else "expected_conversions"]
    return np.where(worth > 0, worth * conversions, value)


def liquid_welfare(accounts: ClosedAccounts) -> Floats:
    budgets, campaigns = accounts.budgets, accounts.campaigns
    willing, total = target_value(accounts) / campaigns.roi_targets, campaigns.is_total
    liquid: Floats = np.minimum(budgets, willing)
    if campaigns.has_totals:
        reached = np.minimum(budgets[:, total], willing[:, total].cumsum(axis=0))
        liquid[:, total] = np.diff(reached, axis=0, prepend=0)
    return liquid


def by_period(accounts: ClosedAccounts, timeline: Timeline, market: "Market") -> dict[str, Any]:
    """A total budget appears as what is left of it when a period begins."""
    present = {
        "conversions": market.cvr is not None,
        "realised_value": market.clicks == "drawn",
        "unbilled": accounts.billed_late,
    }
    shown = [name for name, is_present in present.items() if is_present]
    pays_by_click = market.clicks == "drawn" and market.billing == "click"
    campaigns, totals = accounts.campaigns, accounts.totals
    live, total = campaigns.end_rounds > campaigns.first_rounds, campaigns.is_total
    budgets = accounts.budgets.copy()
    if campaigns.has_totals:
        budgets[:, total] = accounts.closing_totals
        budgets[1:, total] -= accounts.spent_of_totals[:-1]
    ran_out = accounts.exhausted if timeline.times is None else timeline.times[accounts.exhausted]
    exhausted = live & (accounts.exhausted >= 0)
    payments = totals["clicks" if pays_by_click else "wins"]
    bound = exhausted | _left_little(budgets, totals["spend"], payments)
    if campaigns.has_totals:
        whole = totals["spend"][:, total].sum(axis=0), payments[:, total].sum(axis=0)
        bound[:, total] = exhausted[:, total].any(axis=0) | _left_little(
            accounts.budgets[0, total], *whole
        )
    return {
        "budget": np.where(live, budgets, 0.0),
        **{name: totals[name] for name in ("value", "spend", "wins", "clicks", *shown)},
        "liquid_welfare": liquid_welfare(accounts),
        "exhausted": np.where(exhausted, ran_out, -1),
        "budget_bound": live & bound,
    }


def _left_little(budget: Floats, spend: Floats, payments: Floats) -> Any:
    """A good pacer never runs out, but leaves under 5%, or less than her average payment."""
    return budget - spend < np.maximum(0.05 * budget, spend / np.maximum(payments, 1))

"""How each bidder's spend followed her plan."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bidsim.market.timeline import even_plan_time
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    from bidsim.market.run import Run

_POINTS = 24  # in each period, on average
_MOST_CELLS = 2**23  # points × bidders


class Paths(NamedTuple):
    """Spend and plan since the period began, with a row for each point and a column by bidder."""

    periods: Ints
    times: Floats
    spend: Floats
    plan: Floats
    budgets: Floats  # periods × bidders; of a total budget, what her plan has for that period


def _shares_done(run: "Run", rounds: Ints) -> tuple[Ints, Floats]:
    """For each of the rising `rounds`: its period, and how much of each open plan is then done."""
    campaigns, traffic = run.campaigns, run.hindsight.traffic
    total, period = campaigns.is_total, campaigns.bounds.searchsorted(rounds, "right") - 1
    first = np.where(total, campaigns.flights[0], campaigns.first_rounds[period])
    end = np.where(total, campaigns.flights[1], campaigns.end_rounds[period])
    now = np.clip(rounds[:, None] + 1, first, end)
    done, whole = now - first, end - first
    plans = np.array([bidder.plan_followed() for bidder in run.own_market.bidders])
    if run.timeline.times is not None and (plans == "even").any():
        times = run.timeline.plan_times
        done = np.where(plans == "even", even_plan_time(times, first, end, now), done)
        whole = np.where(plans == "even", even_plan_time(times, first, end, end), whole)
    if (plans == "traffic").any():
        steps = pairwise([0, *(rounds + 1).tolist()])
        met = np.cumsum([traffic.count_auctions(*step) for step in steps], axis=0)
        earlier = (traffic.auctions.cumsum(axis=0) - traffic.auctions) * ~total
        own = np.where(total, traffic.auctions.sum(axis=0), traffic.auctions)
        done = np.where(plans == "traffic", met - earlier[period], done)
        whole = np.where(plans == "traffic", own[period], whole)
    return period, done / np.where(whole > 0, whole, 1)


def progress(run: "Run", rounds: Ints) -> Floats:
    """By round and bidder: how many budgets' plans she is through, such as 2.5."""
    period, done = _shares_done(run, rounds)
    return np.asarray(np.outer(period, ~run.campaigns.is_total) + done)


def planned_between(run: "Run", bidder: int, start: float, stop: float) -> float:
    """What her plan set aside between two points of her `progress`, as her budget changed."""
    is_total = run.campaigns.is_total[bidder]
    budgets = run.budgets[[bidder]] if is_total else run.by_period["budget"][:, bidder]
    paces = dict(enumerate(budgets.tolist())) | run.replans.get(bidder, {})
    points, amounts = np.transpose(sorted(paces.items()))
    lengths = np.diff(points.clip(start, stop), append=stop)
    return float(amounts[lengths > 0] @ lengths[lengths > 0])  # an amount can be infinite


def planned(run: "Run", rounds: Ints) -> Floats:
    """What each bidder's plan has set aside by each of the rising `rounds`, over all periods.

    It takes her forecast to be right, and spreads a changed budget over the whole period. An
    unlimited budget has a plan of zero.
    """
    total, (period, done) = run.campaigns.is_total, _shares_done(run, rounds)
    budgets = np.where(total, run.budgets, run.by_period["budget"])
    budgets[np.isinf(budgets)] = 0.0
    before = (budgets.cumsum(axis=0) - budgets) * ~total
    return np.asarray(before[period] + budgets[period] * done)


def paths(run: "Run") -> Paths:
    """From the run's trace or, if that has too few points, from a replay with more."""
    campaigns, trace = run.campaigns, run.trace
    wanted = min(_POINTS * len(campaigns.budgets), run.rounds, _MOST_CELLS // len(run.names))
    if len(trace.rounds) < wanted:
        trace = run.replay(trace=max(wanted, 201)).trace  # a trace of up to 200 may be thinned
    lasts = campaigns.bounds[1:] - 1
    rounds, rows = np.unique(np.append(trace.rounds, lasts), return_inverse=True)
    plan = planned(run, rounds.clip(0)) * (rounds >= 0)[:, None]
    plan, plan_at_ends = plan[rows[: len(trace.rounds)]], plan[rows[len(trace.rounds) :]]
    shares = np.diff(plan_at_ends, axis=0, prepend=0)
    period, spent = campaigns.bounds.searchsorted(trace.rounds, "right") - 1, run.by_period["spend"]
    return Paths(
        period,
        trace.times,
        trace.spend - (spent.cumsum(axis=0) - spent)[period],
        plan - (plan_at_ends - shares)[period],
        np.where(campaigns.is_total & np.isfinite(run.budgets), shares, run.by_period["budget"]),
    )


def pacing_columns(run: "Run") -> dict[str, Any]:
    """The columns of `run.pacing()`, as arrays of periods × bidders."""
    found, by_period = paths(run), run.by_period
    spend, nothing = by_period["spend"], np.zeros(found.budgets.shape)
    limited = np.where(np.isfinite(found.budgets), found.budgets, 0.0)
    distance = np.abs(spend - limited)
    np.maximum.at(distance, found.periods, np.abs(found.spend - found.plan))
    return {
        "budget": found.budgets,
        "spend": spend,
        "delivery": _ratio(spend, limited),
        "plan_distance": _ratio(distance, limited),
        "exhausted": np.where(by_period["exhausted"] >= 0, by_period["exhausted"], np.nan),
        "budget_bound": by_period["budget_bound"],
        "unbilled": by_period.get("unbilled", nothing),
        "roas": _ratio(by_period.get("realised_value", by_period["value"]), spend),
        "cpa": _ratio(spend, by_period.get("conversions", _values_as_conversions(run))),
    }


def _values_as_conversions(run: "Run") -> Floats:
    """Without `cvr`, a CPA target says that values are conversions."""
    values = run.by_period.get("realised_value", run.by_period["value"])
    return np.asarray(values * (run.own_market.bidders[0].cpa_target is not None))


def _ratio(amounts: Floats, units: Floats) -> Floats:
    """NaN where there are no units."""
    return np.asarray(np.divide(amounts, units, out=np.full(units.shape, np.nan), where=units > 0))

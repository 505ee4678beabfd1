"""A run's results as tables. pandas is imported only when one is asked for."""

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.breakdown import breakdown
from bidsim.market.delivery import pacing_columns

if TYPE_CHECKING:
    import pandas as pd

    from bidsim.market.run import Run


def bidder_columns(run: "Run") -> dict[str, Any]:
    """The columns of `run.bidders()`, as arrays and lists."""
    bidders = run.own_market.bidders
    columns = {
        "name": run.names,
        "kind": [bidder.kind for bidder in bidders],
        "budget": run.budgets,
        "value": run.value,
        "spend": run.spend,
        "utility": run.utility,
        "wins": run.wins,
        "liquid_welfare": run.by_period["liquid_welfare"].sum(axis=0),
        "exhausted": run.exhausted,
        "budget_bound": run.by_period["budget_bound"].any(axis=0),
    }
    if run.own_market.has_rates:
        columns["clicks"] = run.clicks
    for name in ("conversions", "realised_value", "unbilled"):
        if name in run.by_period:
            columns[name] = getattr(run, name)
    if any(bidder.roi_target or bidder.cpa_target for bidder in bidders):
        columns["roi_target"] = run.campaigns.roi_targets
        if run.own_market.has_rates:  # then each target is shown as it was given, or not at all
            columns["roi_target"] = np.array([bidder.roi_target for bidder in bidders], float)
            if any(bidder.cpa_target for bidder in bidders):
                columns["cpa_target"] = np.array([bidder.cpa_target for bidder in bidders], float)
        columns["roi_violation"] = run.roi_violation
    if run.own_market.cvr is not None and "cpa_target" in columns:
        columns["cpa_score"] = run.cpa_score
    for name, totals in run.outcomes.items():
        columns[f"outcome_{name}" if name in columns else name] = totals
    return columns


def frame(columns: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)


def _bidder_frame(run: "Run", columns: dict[str, Any]) -> "pd.DataFrame":
    return frame(columns).astype({"exhausted": "Int64" if run.timeline.times is None else float})


def bidders(run: "Run", by_period: bool) -> "pd.DataFrame":
    if not by_period:
        return _bidder_frame(run, bidder_columns(run))
    count = len(run.campaigns.period_times)
    columns = {name: part.ravel() for name, part in run.by_period.items()}
    columns["exhausted"] = np.where(columns["exhausted"] >= 0, columns["exhausted"], np.nan)
    labels = {"period": np.repeat(np.arange(count), len(run.names)), "name": run.names * count}
    return _bidder_frame(run, labels | columns)


def period_columns(run: "Run") -> dict[str, Any]:
    """The columns of `run.periods()`, as arrays."""
    total = {name: part.sum(axis=1) for name, part in run.by_period.items()}
    with np.errstate(invalid="ignore"):
        return {
            "period": np.arange(len(run.campaigns.period_times)),
            "start": run.campaigns.period_times,
            "auctions": np.diff(run.campaigns.bounds),
            "revenue": total["spend"],
            "welfare": total["value"],
            "liquid_welfare": total["liquid_welfare"],
            "fill_rate": total["wins"] / run.hindsight.slots_offered(),
            "mean_price": total["spend"] / total["clicks"],
            "budgets_bound": total["budget_bound"],
        }


def table(run: "Run", by: str | Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    columns = breakdown(run, by)
    for key, names in (("bidder", run.names), ("segment", run.own_market.segment_names)):
        if key in columns:
            columns[key] = pd.Categorical.from_codes(
                columns[key], pd.Index(names, tupleize_cols=False)
            )
    return pd.DataFrame(columns, copy=False)


def pacing(run: "Run") -> "pd.DataFrame":
    bidders, periods = np.nonzero((run.campaigns.end_rounds > run.campaigns.first_rounds).T)
    labels = {"bidder": np.array(run.names, object)[bidders], "period": periods}
    columns = {name: part[periods, bidders] for name, part in pacing_columns(run).items()}
    return _bidder_frame(run, labels | columns)


def auctions(run: "Run") -> "pd.DataFrame":
    sales = run.trace.sales
    sold = sales["winner"] >= 0
    names = np.array([*run.names, "(outside)", None], dtype=object)  # OUTSIDE is -2, NOBODY -1
    return frame(
        {
            "round": sales["round"],
            "time": run.trace.time_of(sales["round"]),
            "slot": sales["slot"],
            "winner": sales["winner"],
            "name": names[sales["winner"]],
            **{key: np.where(sold, sales[key], np.nan) for key in ("value", "bid", "price")},
            "clicks": sales["clicks"],
            "payment": sales["payment"],
        }
    )


def notebook_html(head: str, tables: Sequence["pd.DataFrame"], notes: Sequence[str] = ()) -> str:
    """How Jupyter shows a result: a line of text, the ends of its tables, and its notes."""
    parts = [f"<p>{html.escape(head)}</p>"]
    parts += [table.to_html(index=False, max_rows=20, na_rep="", border=0) for table in tables]
    parts += [f"<p>{html.escape(note)}</p>" for note in notes]
    # MathJax would typeset a name such as $a_b$, and the classes tell it not to.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

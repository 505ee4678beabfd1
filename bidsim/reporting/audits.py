"""What an audit adds to a run's summary."""

import math

from bidsim.reporting.summary import Row, Table, headed
from bidsim.studies.formatting import significant

_MOST_BIDDERS = 32
_FIXED = ("objective", "utility", "best_fixed_utility", "value", "best_fixed_value", "regret")
_NOT_SHOWN = {"name", "gamma", "accuracy", "knapsack_lower"} | {
    f"{objective}_{part}" for objective in ("utility", "value") for part in ("multiplier", "regret")
}


def tables(audit: Row) -> list[Table]:
    bidders, title = audit["bidders"], "Against the best fixed multiplier in hindsight"
    if len(bidders) > _MOST_BIDDERS:
        bidders = sorted(bidders, key=lambda row: -row["regret"])[: _MOST_BIDDERS // 2]
        title += ": those with most regret"
    others = [key for key in bidders[0] if key not in {*_FIXED, *_NOT_SHOWN}]
    defined = [key for key in others if not all(math.isnan(row[key]) for row in bidders)]
    parts = {title: [*_FIXED, "gamma"], "Against the other benchmarks": defined}
    return [
        Table(title, headed({key: row[key] for key in ("name", *keys)} for row in bidders))
        for title, keys in parts.items()
        if keys
    ]


def facts(audit: Row) -> list[tuple[str, str]]:
    known = [row["accuracy"] for row in audit["bidders"] if not math.isnan(row["accuracy"])]
    gap = max(known, default=0)
    accuracy = f"within {gap:.1e} of the best of all multipliers, relatively" if gap else "exact"
    if len(known) < len(audit["bidders"]):
        unknown = "unknown for bidders with a valuation"
        accuracy = f"{unknown}; otherwise {accuracy}" if known else unknown
    theorems = [(each["theorem"], each["statement"]) for each in audit["guarantees"]]
    gamma = significant(audit["gamma"], 5)
    return [("Audit's accuracy", accuracy), ("Market's gamma", gamma), *theorems]

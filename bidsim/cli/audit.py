"""What `bidsim run --audit` adds to a run's summary and to its tables."""

import math
from collections.abc import Mapping
from typing import Any

import typer

from bidsim.cli.display import MOST_ROWS, aligned, show_table
from bidsim.cli.shared import number, printable
from bidsim.cli.summary import as_rows
from bidsim.market.metrics.audit import audit
from bidsim.market.run import Run

_FIXED = {
    "objective": "objective",
    "utility": "utility",
    "best_fixed_utility": "best fixed",
    "value": "value",
    "best_fixed_value": "best fixed ",  # a heading that looks the same, as a key that differs
    "regret": "regret",
    "gamma": "gamma",
}
_NOT_SHOWN = {"name", "accuracy", "knapsack_lower"} | {
    f"{objective}_{part}" for objective in ("utility", "value") for part in ("multiplier", "regret")
}


def summarise_audit(run: Run) -> dict[str, Any]:
    found = audit(run)
    guarantees = [vars(each) for each in found.guarantees]
    return {"gamma": found.gamma, "guarantees": guarantees, "bidders": as_rows(found.columns)}


def show_audit(summary: Mapping[str, Any]) -> None:
    bidders, title = summary["bidders"], "Against the best fixed multiplier in hindsight"
    accuracies = [row["accuracy"] for row in bidders if not math.isnan(row["accuracy"])]
    gap = max(accuracies, default=0)
    accuracy = f"within {gap:.1e} of the best of all multipliers, relatively" if gap else "exact"
    if len(accuracies) < len(bidders):
        unknown = "unknown for bidders with a valuation"
        accuracy = f"{unknown}; otherwise {accuracy}" if accuracies else unknown
    if len(bidders) > MOST_ROWS:
        bidders = sorted(bidders, key=lambda row: -row["regret"])[: MOST_ROWS // 2]
        title += ": those with most regret (--json or --out gives all)"
    show_table([{"name": r["name"]} | {_FIXED[k]: r[k] for k in _FIXED} for r in bidders], title)
    others = [key for key in bidders[0] if key not in {*_FIXED, *_NOT_SHOWN}]
    defined = [key for key in others if not all(math.isnan(row[key]) for row in bidders)]
    if defined:
        rows = [{key: row[key] for key in ("name", *defined)} for row in bidders]
        show_table(rows, "Against the other benchmarks")
    lines = [("Accuracy", accuracy), ("Market's gamma", number(summary["gamma"], 5))]
    lines += [(each["theorem"], printable(each["statement"])) for each in summary["guarantees"]]
    typer.echo(f"\n{aligned(lines)}")

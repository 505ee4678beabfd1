"""A run's summary as tables and lines for people to read."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import typer

from bidsim.cli.display import MOST_ROWS, Row, aligned, show_table
from bidsim.cli.shared import number, printable
from bidsim.market.run import Run
from bidsim.studies.notes import RECORDED, budget_heading, counted, describe

_ROWS_OF_MANY = 15
_NOT_SUMMED = ("name", "kind", "exhausted", "roi_target")


def show(run: Run, summary: Row) -> None:
    typer.echo(printable(f"{summary['scenario']}: {describe(run)}"))
    _show_bidders(summary["bidders"], budget_heading(len(summary.get("periods", ()))))
    if "periods" in summary:
        _show_periods(summary["periods"])
    caveats = [("Values", RECORDED)] * bool(run.market.recorded)
    typer.echo(f"\n{aligned(_findings(summary) + caveats)}")


def _show_bidders(bidders: Sequence[Row], budget: str) -> None:
    hidden = {"liquid_welfare", "budget"}
    if all(row["exhausted"] is None for row in bidders):
        hidden.add("exhausted")
    rows: list[dict[str, Any]] = [
        {"name": None, "kind": None, budget: row["budget"], "spend": None}  # these come first
        | {key: row[key] for key in row if key not in hidden}
        for row in bidders
    ]
    if len(rows) <= MOST_ROWS:
        show_table(rows)
        return
    rows.sort(key=lambda row: -row["spend"])
    rest = rows[_ROWS_OF_MANY:]
    others = {"name": f"{len(rest):,} others", "kind": ""} | _totals(rest)
    show_table([*rows[:_ROWS_OF_MANY], others], "The largest spenders (--json or --out gives all)")
    by_kind = defaultdict(list)
    for row in rows:
        by_kind[row["kind"]].append(row)
    show_table(
        [
            {"kind": kind, "bidders": len(group)}
            | _totals(group)
            | {"ran_out": sum(row.get("exhausted") is not None for row in group)}
            for kind, group in by_kind.items()
        ]
    )


def _totals(rows: Sequence[Row]) -> dict[str, Any]:
    summed = [key for key in rows[0] if key not in _NOT_SUMMED]
    return {key: sum(row[key] for row in rows) for key in summed}


def _show_periods(periods: Sequence[Row]) -> None:
    if len(periods) <= MOST_ROWS:
        show_table(periods)
        return
    title = f"The first and last of {len(periods):,} periods (--json or --out gives all)"
    show_table([*periods[:7], *periods[-7:]], title)


def _findings(summary: Row) -> list[tuple[str, str]]:
    lines = [
        ("Revenue", number(summary["revenue"], 7)),
        ("Welfare", number(summary["welfare"], 7)),
        ("Liquid welfare", number(summary["liquid_welfare"], 7)),
        ("Fill rate", f"{summary['fill_rate']:.1%} of slots"),
    ]
    violations = [row["roi_violation"] for row in summary["bidders"] if "roi_violation" in row]
    if any(violations):
        count, excess = sum(each > 0 for each in violations), number(sum(violations))
        lines.append(("ROI targets", f"broken by {counted(count, 'bidder')}, by {excess} in all"))
    elif violations:
        lines.append(("ROI targets", "all met"))
    if summary["outside_bids"]:
        regret = "what her best fixed multiplier would have added to her value or utility"
        return [*lines, ("PoA", summary["poa_note"]), ("Regret", f"in the table: {regret}")]
    return lines + _optimum_lines(summary)


def _optimum_lines(summary: Row) -> list[tuple[str, str]]:
    optimum, (least, poa) = summary["optimum"], summary["poa_range"]
    bracket = f"{number(optimum['lower'], 7)} to {number(optimum['upper'], 7)}"
    if not optimum["converged"]:
        width = 1 - optimum["lower"] / optimum["upper"]
        bracket += f" (not converged: the PoA may be up to {width:.1e} of itself too high)"
    if math.isnan(poa):
        return [("Optimum", bracket), ("PoA", "undefined: there was no liquid welfare to be had")]
    lines = [("Optimum", bracket), ("PoA", f"{poa:.4f} ({summary['poa_note']})")]
    if poa > 1.01 * least:
        whole = f"{least:.4f} to {poa:.4f}, against an optimum that must sell each slot whole"
        lines.append(("Whole auctions", whole))
    return lines

"""A run's summary as tables and lines for people to read."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import typer
from rich import box
from rich.table import Table
from rich.text import Text

from bidsim.cli.shared import console, decimals, number, printable

Row = Mapping[str, Any]

_MOST_ROWS, _ROWS_OF_MANY = 32, 15
_LONGEST_NAME = 32
_HEADINGS = {"name": "bidder", "exhausted": "ran out at"}
_NOT_SUMMED = ("name", "kind", "exhausted", "roi_target")


def show(summary: Row) -> None:
    bidders = summary["bidders"]
    typer.echo(
        f"{printable(summary['scenario'])}: {_counted(len(bidders), 'bidder')}, "
        f"{_counted(summary['rounds'], 'auction')}, {printable(summary['mechanism'])}, "
        f"seed {summary['seed']}"
    )
    _show_bidders(bidders)
    if "periods" in summary:
        _show_periods(summary["periods"])
    typer.echo(f"\n{aligned(_findings(summary))}")


def aligned(pairs: Sequence[tuple[str, str]], width: int = 0) -> str:
    """Labels with their texts beside them, wrapped if they are for a terminal."""
    width, out = max(width, *(len(label) for label, _ in pairs)) + 2, console()
    room = max(out.width - width, 30) if out.is_terminal else 10_000
    wrap = f"\n{' ' * width}".join
    lines = (f"{label:{width}}{wrap(textwrap.wrap(text, room))}" for label, text in pairs)
    return "\n".join(line.rstrip() for line in lines)


def show_table(rows: Sequence[Row], title: str = "") -> None:
    """Print rows with the same keys. It is as wide as it needs, so that no number is cut short."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    columns = [_cells([row.get(key) for row in rows]) for key in rows[0]]
    for key, first in rows[0].items():
        heading = Text(printable(_HEADINGS.get(key, key.replace("_", " ").replace("roi", "ROI"))))
        table.add_column(heading, justify="left" if isinstance(first, str) else "right")
    for cells in zip(*columns, strict=True):
        table.add_row(*map(Text, cells))
    out = console()
    out.width = 10_000
    out.print(f"\n{title}" if title else "")
    out.print(table)


def _cells(column: Sequence[Any]) -> list[str]:
    """A column's entries, with its amounts to the same decimal places."""
    sizes = [abs(each) for each in column if isinstance(each, float) and 0 < abs(each) < math.inf]
    places = max(decimals(max(sizes), 5), decimals(min(sizes), 2)) if sizes else 0
    places = min(places, decimals(max(sizes), 8)) if sizes else 0
    places = 0 if all(size.is_integer() for size in sizes) else places

    def cell(entry: Any) -> str:
        if isinstance(entry, float):
            usual = math.isfinite(entry) and places < 10 and abs(entry) < 1e15
            return f"{entry:,.{places}f}" if usual else number(entry, 5)
        if isinstance(entry, int):
            return f"{entry:,}"
        text = "-" if entry is None else printable(entry)
        return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 9]}…{text[-8:]}"

    return list(map(cell, column))


def _show_bidders(bidders: Sequence[Row]) -> None:
    hidden = {"liquid_welfare"}
    if all(row["exhausted"] is None for row in bidders):
        hidden.add("exhausted")
    first: dict[str, Any] = dict.fromkeys(["name", "kind", "budget", "spend"])
    rows = [first | {key: row[key] for key in row if key not in hidden} for row in bidders]
    if len(rows) <= _MOST_ROWS:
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
    if len(periods) <= _MOST_ROWS:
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
        lines.append(("ROI targets", f"broken by {_counted(count, 'bidder')}, by {excess} in all"))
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


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

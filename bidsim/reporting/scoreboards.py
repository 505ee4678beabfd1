"""The summary of a scoreboard."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from bidsim.reporting.summary import Chart, Summary, Table
from bidsim.studies.formatting import amount, counted, heading, number
from bidsim.studies.scoreboard.scoring import FEW_WINS, failures, groups

_TIGHT = 0.2  # a budget that binds for everyone, as a multiple of truthful spend
_WEAKEST = 3
_RESULTS = ("share", "delivery", "roi_violation")


def summarise(table: pd.DataFrame, every_market: bool = False) -> Summary:
    """`table` is from `score`. Without `every_market`, only each bidder's weakest are listed."""
    scored = table[table["share"].notna()]
    few = groups(scored) == "few wins"
    weakest = scored[~few].sort_values("share").groupby("bidder")
    title = "Where each does worst" + (", leaving out the markets of few wins" if few.any() else "")
    return Summary(
        "Scoreboard",
        f"{counted(table['bidder'].nunique(), 'bidder')} in "
        f"{counted(table['market'].nunique(), 'market')}",
        tables=[
            overview(table),
            _markets("Every market", scored)
            if every_market
            else _markets(title, weakest.head(_WEAKEST).sort_index()),
        ],
        notes=list(_notes(table)),
        charts=_charts(table),
        data=table,
    )


def overview(table: pd.DataFrame) -> Table:
    """A row for each bidder who has a score, and a column for each group of markets."""
    rows, labels = [], groups(table)
    for bidder, own in table[table["error"] == ""].groupby("bidder", sort=False):
        row: dict[str, Any] = {"bidder": bidder, "objective": own["objective"].iloc[0]}
        for group in labels.cat.categories:
            shares = own["share"][labels[own.index] == group].dropna()
            text = f"{number(shares.mean(), 3)} ({number(shares.min(), 2)})"
            row[heading(group)] = text if len(shares) else "-"
        row["delivery"] = number(own["delivery"][~(own["budget"] > _TIGHT)].mean(), 3)
        row["ROI violation"] = number(own["roi_violation"].max(), 3)
        rows.append(row)
    return Table("Share of the best fixed multiplier: mean (worst market)", rows)


def _markets(title: str, table: pd.DataFrame) -> Table:
    rows = []
    for row in table.to_dict("records"):
        standard = row["group"] != "own"
        rows.append(
            {"bidder": row["bidder"], "market": row["group" if standard else "market"]}
            | {name: row[name] for name in ("mechanism", "bidders", "auctions", "opponents")}
            | {"values": row["values"] if standard else "-", "budget": amount(row["budget"])}
            | {heading(name): number(row[name], 3) for name in _RESULTS}
        )
    return Table(title, rows)


def _notes(table: pd.DataFrame) -> Iterator[str]:
    yield (
        "A share is her own objective over that of her best fixed multiplier in hindsight. It "
        "passes 1 if she follows a change that no one multiplier can, or breaks her ROI target."
    )
    yield "ROI violation is the share of her spend that broke her target, in her worst market."
    if table["budget"].notna().any():
        yield (
            "A market's budget is a multiple of what bidding her value would spend at second "
            f"price. A bidder's delivery is her spend / budget where that multiple is at most "
            f"{_TIGHT}."
        )
        yield f"With few wins, under {FEW_WINS} each, the best multiplier owes much to luck."
    if (table["group"] == "own").any():
        yield "Your markets ran once each. With drawn clicks or few wins, try other seeds too."
    yield from failures(table)


def _charts(table: pd.DataFrame) -> Iterator[Chart]:
    from bidsim.studies import figures

    yield Chart(
        "Each bidder's share in each market, but for those of few wins",
        partial(figures.scores, table),
    )

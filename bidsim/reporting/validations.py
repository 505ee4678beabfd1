"""The summary of a run beside the real market."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from bidsim.reporting.summary import Chart, Summary, Table
from bidsim.scenarios.imputation import first_few
from bidsim.studies.formatting import amount, change, counted
from bidsim.studies.validation.comparing import HELD_BACK, PART_FACTOR, Validation

if TYPE_CHECKING:
    import pandas as pd


def summarise(validation: Validation, most: int = 20) -> Summary:
    """Each table has the `most` worst misses."""
    run, totals = validation.run, validation.totals.to_dict("index")
    verdict = "The markets match" if validation.matches else "The markets differ"
    finding = (
        f"{verdict}: revenue is {change(validation.revenue_gap)} from the real one, and spend by "
        f"campaign {validation.campaign_gap:.1%} off on average."
    )
    overall = [
        {"": label} | {side: show(totals[name][side]) for side in ("real", "simulated")}
        for name, label, show in (
            ("revenue", "revenue", amount),
            ("price", "mean charge", amount),
            ("held_back", "campaigns held back", "{:.1%}".format),
        )
    ]
    parts = {key: getattr(validation, f"{key}s") for key in ("campaign", "segment", "hour")}
    return Summary(
        f"{validation.scenario.name} beside the real market",
        f"{counted(len(run.names), 'campaign')}, {counted(run.rounds, 'auction')}, seed {run.seed}",
        " ".join([finding, *validation.differences]),
        tables=[
            Table("The whole market", overall),
            _prices(validation.prices, most),
            *(_misses(key, table, most) for key, table in parts.items() if len(table) > 1),
        ],
        notes=list(_notes(validation)),
        charts=_charts(validation),
        sources=[validation.scenario.to_toml()],
        data={
            "scenario": validation.scenario.name,
            "seed": run.seed,
            "matches": validation.matches,
            "differences": validation.differences,
            "without_bids": validation.without_bids,
            "paused_with_bids": validation.paused_with_bids,
            **totals,
            "campaign_gap": validation.campaign_gap,
            **{f"{key}s": table for key, table in parts.items()},
            "prices": validation.prices,
        },
    )


def _title(subject: str, shown: int, count: int) -> str:
    return subject if shown >= count else f"{subject}: the {shown} worst of {count:,}"


def _prices(prices: "pd.DataFrame", most: int) -> Table:
    worst = prices.sort_values(["mispriced", "charges"], ascending=False).head(most)
    rows = [
        ({"segment": str(row["segment"])} if len(prices) > 1 else {})
        | {"charges": row["charges"], "real mean": row["real"], "this auction's": row["repriced"]}
        | {"gap": change(row["gap"]), "priced differently": f"{row['mispriced']:.1%}"}
        for row in worst.to_dict("records")
    ]
    return Table(_title("Prices at the logged bids", most, len(prices)), rows)


def _misses(key: str, table: "pd.DataFrame", most: int) -> Table:
    table = table.assign(miss=(table["simulated"] - table["real"]).abs())
    rows: list[dict[str, Any]] = [
        {key: str(row[key]), "real": row["real"], "simulated": row["simulated"]}
        | {"gap": change(row["gap"]), "differs": row["differs"]}
        | {"real charge": row["real_price"], "simulated charge": row["simulated_price"]}
        for row in table.sort_values(["differs", "miss"], ascending=False)[:most].to_dict("records")
    ]
    return Table(_title(f"Spend by {key}", most, len(table)), rows)


def _notes(validation: Validation) -> Iterator[str]:
    yield (
        f"A row differs if its gap is above {PART_FACTOR * validation.tolerance:.0%} and more than "
        f"luck explains. A campaign is held back in a period if she spends {HELD_BACK:.0%} of its "
        "budget."
    )
    if names := validation.without_bids:
        rows = validation.scenario.campaigns()
        noun = "enabled campaign" if all("status" in rows[name] for name in names) else "campaign"
        yield (
            f"The log has no bids from {counted(len(names), noun)} of the table: "
            f"{first_few(names, 10)}. No run has them bid, whatever is changed."
        )
    if names := validation.paused_with_bids:
        yield (
            f"The log has bids from {counted(len(names), 'paused campaign')}, which the run leaves "
            f"out: {first_few(names, 10)}. If the pause came later, add status = false to the "
            "`columns` of [campaigns]."
        )
    data, market = validation.scenario.dataset(), validation.run.own_market
    if data and "bid" not in data.by_bid:
        yield (
            "The log has no `multiplier` or `bid`, so its numbers count as both bids and values. "
            "If they were paced, bidders who pace will shade them a second time."
        )
    is_whole = data is not None and data.sample_share == 1  # a sample's run expects its clicks
    if is_whole and market.clicks != "drawn" and abs(validation.totals["gap"]["price"]) > 0.5:
        yield (
            "The mean charges are far apart. If the log charges for clicks that came, set "
            'clicks = "drawn" to compare them.'
        )


def _charts(validation: Validation) -> Iterator[Chart]:
    from bidsim.studies import figures

    yield Chart(
        "Each campaign's spend over the whole log. On the line, the run agrees with it.",
        partial(figures.real_by_part, validation, "campaign"),
    )
    if len(validation.hours) > 1:
        yield Chart(
            "What each market charged in each hour.", partial(figures.real_by_hour, validation)
        )
    if len(validation.segments) > 1:
        yield Chart(
            "Each segment's revenue over the whole log.",
            partial(figures.real_by_part, validation, "segment"),
        )

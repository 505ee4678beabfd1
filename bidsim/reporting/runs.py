"""The summary of one run. Its `data` is what `bidsim run` prints as JSON and stores."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import bidsim
from bidsim.market.run import Run
from bidsim.market.tables import bidder_columns, period_columns
from bidsim.protocol.errors import InputError
from bidsim.reporting import audits, segments
from bidsim.reporting.summary import Chart, Row, Summary, Table, headed
from bidsim.scenarios.scenario import Scenario
from bidsim.studies.formatting import amount, counted, heading, significant
from bidsim.studies.notes import poa_note, recorded_notes, whole_slots_matter

FORMAT = "bidsim run"
FORMAT_VERSION = 1

_MOST_BIDDERS, _LARGEST_SPENDERS = 32, 15
_OF_CLICKS = ("clicks", "conversions", "roas", "cpa")
_NOT_SUMMED = ("name", "kind", "exhausted", "roi_target", "cpa_target")


def summarise(run: Run, scenario: Scenario | None = None, audit: bool = False) -> Summary:
    """`scenario` is the one that was run, if any. `audit` adds regret and the guarantees."""
    data = _data(run, scenario.name if scenario else "A run")
    tables = _bidder_tables(data)
    tables.append(Table("Budget periods", headed(data.get("periods", ()))))
    facts = _facts(data)
    if audit:
        data["audit"] = _audit(run)
        tables += audits.tables(data["audit"])
        facts += audits.facts(data["audit"])
    return Summary(
        data["scenario"],
        _describe(run),
        _finding(data),
        tables=tables,
        facts=facts,
        notes=recorded_notes(run.own_market),
        charts=_charts(run),
        page_tables=segments.of_run(run),
        sources=[scenario.to_toml() if scenario else repr(run.own_market)],
        data=data,
    )


def _data(run: Run, name: str) -> dict[str, Any]:
    optimum, outside = run.optimum, run.own_market.has_outside_bids
    data: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "bidsim_version": bidsim.__version__,
        "scenario": name,
        "seed": run.seed,
        "rounds": run.rounds,
        "time_unit": "round" if run.timeline.times is None else "hour",
        "mechanism": run.own_market.mechanism.kind,
        "compiled": run.compiled,
        "outside_bids": outside,
        "revenue": run.revenue,
        "welfare": run.welfare,
        "liquid_welfare": run.liquid_welfare,
        "fill_rate": run.fill_rate,
        **{name: x for name, x in run.summary(optimum=False).items() if name in _OF_CLICKS},
        "optimum": {"lower": optimum.lower, "upper": optimum.upper, "converged": optimum.converged},
        "poa": run.poa,
        "poa_note": poa_note(run.own_market),
        "poa_range": run.poa_range,
        "bidders": _rows(bidder_columns(run) | ({"regret": _regret(run)} if outside else {})),
    }
    moment = int if run.timeline.times is None else float
    for row in data["bidders"]:
        row["exhausted"] = None if math.isnan(row["exhausted"]) else moment(row["exhausted"])
    if run.own_market.period is not None:
        data["periods"] = _rows(period_columns(run))
    return data


def _audit(run: Run) -> dict[str, Any]:
    from bidsim.market.metrics.audit import audit  # slow to import, and seldom needed

    found = audit(run)
    guarantees = [vars(each) for each in found.guarantees]
    return {"gamma": found.gamma, "guarantees": guarantees, "bidders": _rows(found.columns)}


def _regret(run: Run) -> list[float]:
    try:
        return [row["regret"] for row in _audit(run)["bidders"]]
    except InputError as error:  # the run's own results still stand
        warnings.warn(f"regret is unknown: {error}", stacklevel=2)
        return [math.nan] * len(run.names)


def _rows(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    lists = [part.tolist() if isinstance(part, np.ndarray) else part for part in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def _describe(run: Run) -> str:
    """Its size, time span, budget periods, mechanism and seed, in one line."""
    auctions, period = counted(run.rounds, "auction"), run.own_market.period
    timed = run.timeline.times is not None
    parts = [
        counted(len(run.names), "bidder"),
        f"{auctions} over {run.timeline.end:,.6g} hours" if timed else auctions,
        counted(len(run.campaigns.period_times), "budget period"),
    ]
    if isinstance(period, str):
        parts[-1] += f" ({period})"
    elif period:
        parts[-1] += f" ({period:,.10g} {'hours' if timed else 'rounds'})"
    return ", ".join([*parts, run.own_market.mechanism.kind, f"seed {run.seed}"])


def _bidder_tables(data: Row) -> list[Table]:
    bidders = data["bidders"]
    columns = dict.fromkeys(["name", "kind", "budget", "spend", *bidders[0]])
    for hidden in ("liquid_welfare", "cpa", "cpa_score"):  # ratios do not add up over bidders
        columns.pop(hidden, None)
    if all(row["exhausted"] is None for row in bidders):
        del columns["exhausted"]
    renamed = {"exhausted": f"ran out in {data['time_unit']}"}
    if len(data.get("periods", ())) > 1:
        renamed["budget"] = "budget, all periods"

    def table(title: str, shown: Iterable[Row]) -> Table:
        full = map(_with_returns, shown)
        return Table(title, headed({renamed.get(k, k): x for k, x in r.items()} for r in full))

    rows = [{key: row[key] for key in columns} for row in bidders]
    if len(rows) <= _MOST_BIDDERS:
        return [table("Bidders", rows)]
    rows.sort(key=lambda row: -row["spend"])
    largest, rest = rows[:_LARGEST_SPENDERS], rows[_LARGEST_SPENDERS:]
    others = {"name": f"{len(rest):,} others", "kind": ""} | _totals(rest)
    by_kind = defaultdict(list)
    for row in rows:
        by_kind[row["kind"]].append(row)
    kinds = (
        {"kind": kind, "bidders": len(group)}
        | _totals(group)
        | {"ran_out": sum(row.get("exhausted") is not None for row in group)}
        for kind, group in by_kind.items()
    )
    return [
        table("The largest spenders", [*largest, others]),
        table("Bidders by kind", kinds),
    ]


def _with_returns(row: Row) -> Row:
    """With her ROAS and CPA, in a market that has clicks and conversions."""
    returns = {}
    if "clicks" in row:
        returns["roas"] = row.get("realised_value", row["value"]) / (row["spend"] or math.nan)
    if "conversions" in row:
        returns["cpa"] = row["spend"] / (row["conversions"] or math.nan)
    return {**row, **returns}


def _totals(rows: Sequence[Row]) -> dict[str, Any]:
    return {key: sum(row[key] for row in rows) for key in rows[0] if key not in _NOT_SUMMED}


def _finding(data: Row) -> str:
    bidders = data["bidders"]
    bound = sum(row["budget_bound"] for row in bidders)
    text = (
        f"Budgets held back {bound:,} of {counted(len(bidders), 'bidder')}, and the market earned "
        f"{amount(data['revenue'])} from a welfare of {amount(data['welfare'])}"
    )
    if not math.isfinite(data["poa"]):
        return f"{text}."
    return f"{text}; liquid welfare was {1 / data['poa']:.1%} of the best possible."


def _facts(data: Row) -> list[tuple[str, str]]:
    facts = [
        ("Revenue", significant(data["revenue"], 7)),
        ("Welfare", significant(data["welfare"], 7)),
        ("Liquid welfare", significant(data["liquid_welfare"], 7)),
        ("Fill rate", f"{data['fill_rate']:.1%} of slots"),
    ]
    for name in _OF_CLICKS:
        if name in data:
            facts.append((heading(name)[0].upper() + heading(name)[1:], amount(data[name])))
    violations = [row["roi_violation"] for row in data["bidders"] if "roi_violation" in row]
    if any(violations):
        count, excess = sum(each > 0 for each in violations), significant(sum(violations))
        facts.append(("ROI targets", f"broken by {counted(count, 'bidder')}, by {excess} in all"))
    elif violations:
        facts.append(("ROI targets", "all met"))
    if data["outside_bids"]:
        regret = "what her best fixed multiplier would have added to her value or utility"
        return [*facts, ("PoA", data["poa_note"]), ("Regret", f"in the table: {regret}")]
    return facts + _optimum_facts(data)


def _optimum_facts(data: Row) -> list[tuple[str, str]]:
    optimum, (least, poa) = data["optimum"], data["poa_range"]
    bracket = f"{significant(optimum['lower'], 7)} to {significant(optimum['upper'], 7)}"
    if not optimum["converged"]:
        width = 1 - optimum["lower"] / optimum["upper"]
        bracket += f" (not converged: the PoA may be up to {width:.1e} of itself too high)"
    if math.isnan(poa):
        return [("Optimum", bracket), ("PoA", "undefined: there was no liquid welfare to be had")]
    facts = [("Optimum", bracket), ("PoA", f"{poa:.4f} ({data['poa_note']})")]
    if whole_slots_matter(poa, least):
        whole = f"{least:.4f} to {poa:.4f}, against an optimum that must sell each slot whole"
        facts.append(("Whole auctions", whole))
    return facts


def _charts(run: Run) -> Iterator[Chart]:
    from bidsim.studies import figures

    for draw in (figures.spend, figures.welfare, figures.multipliers, figures.prices):
        yield Chart(draw.__name__, partial(draw, run))

"""The summary of a comparison."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from bidsim.reporting import segments, sweeps
from bidsim.reporting.summary import Chart, Summary, Table, headed
from bidsim.studies.comparison import Comparison
from bidsim.studies.formatting import amount, change, counted, heading
from bidsim.studies.notes import poa_notes

_MOST_BIDDERS = 20
_HOW_TO_READ = [
    "Each difference is 'against' minus 'base', paired by seed; so are a bidder's value, "
    "spend and utility.",
    "Verdicts allow for the number of bidders tested, so they are stricter than the intervals. "
    "A change of under 0.1% is none.",
]


def summarise(comparison: Comparison) -> Summary:
    sweep, audit = comparison.sweep, comparison.best_responses
    base, against = comparison.markets
    responses: list[Any] = [] if audit is None else audit.reset_index().to_dict("records")
    return Summary(
        comparison.title,
        counted(len(comparison.seeds), "seed"),
        comparison.finding,
        tables=[
            _metrics(comparison),
            _bidders(comparison),
            Table("Share of their best fixed multipliers' objectives", headed(responses)),
            sweeps.failures(sweep),
        ],
        facts=[("Bidders, each by her own objective", _verdicts(comparison))],
        notes=[*_HOW_TO_READ, *poa_notes(sweep.runs), *comparison.notes],
        charts=_charts(comparison),
        page_tables=segments.of_sides(base, against, comparison.seeds[0]),
        sources=sweeps.sources(sweep),
        data={
            "title": comparison.title,
            "finding": comparison.finding,
            "seeds": comparison.seeds,
            "metrics": comparison.metrics.to_dict("index"),
            "bidders": comparison.bidders,
            "best_responses": responses,
            "notes": comparison.notes,
        },
    )


def _metrics(comparison: Comparison) -> Table:
    rows = []
    for name, row in comparison.metrics_in_order.iterrows():
        sides = {side: amount(row[side], _margin(row)) for side in ("base", "against")}
        rows.append({"metric": heading(str(name))} | sides | _difference(row))
    return Table("Differences, as means over a run", rows)


def _bidders(comparison: Comparison) -> Table:
    changed, rows = comparison.changed, []
    most = changed["difference"].abs().nlargest(_MOST_BIDDERS).index
    for _, row in changed.loc[most].iterrows():
        labels = {heading(key): row[key] for key in ("name", "verdict", "objective")}
        amounts = {
            key: amount(row[f"{key}_difference"], _margin(row), "+")
            for key in ("value", "spend", "utility")
        }
        rows.append(labels | _difference(row) | amounts)
    all_shown = len(changed) <= _MOST_BIDDERS
    return Table("Bidders" if all_shown else f"The {_MOST_BIDDERS} bidders who change most", rows)


def _margin(row: Any) -> float:
    return float(row["high"] - row["difference"])


def _difference(row: Any) -> dict[str, str]:
    mean, low, high = (amount(row[key], _margin(row), "+") for key in ("difference", "low", "high"))
    interval = "-" if low == "-" else f"{low} to {high}"
    return {"difference": mean, "95% interval": interval, "change": change(row["relative"])}


def _verdicts(comparison: Comparison) -> str:
    counts = comparison.bidders["verdict"].value_counts()
    words = {"gains": "gaining", "loses": "losing"}
    keys = (key for key in (*words, "mixed", "unclear", "unchanged") if key in counts)
    return ", ".join(f"{counts[key]:,} {words.get(key, key)}" for key in keys)


def _charts(comparison: Comparison) -> Iterator[Chart]:
    from bidsim.studies import figures

    yield Chart("What changes", partial(figures.differences, comparison))
    yield Chart("Who gains and who loses", partial(figures.gains, comparison))

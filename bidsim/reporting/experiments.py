"""The summary of an experiment."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from bidsim.reporting import sweeps
from bidsim.reporting.summary import Chart, Row, Summary, Table, headed
from bidsim.studies.experiments import Experiment
from bidsim.studies.formatting import amount, change, counted, heading, percentage

_MOST_BIDDERS = 10


def summarise(experiment: Experiment) -> Summary:
    sweep, unit, rows = experiment.sweep, experiment.time_unit, experiment.designs
    needed = f"to find {100 * experiment.detect:g}%"
    tables = []
    for metric in experiment.metrics:
        own: list[Any] = rows[rows["metric"] == metric].to_dict("records")
        truth = percentage(own[0]["truth"], own[0]["truth_margin"], "+")
        shown = [_row(row) | {needed: _duration(row["duration"], unit)} for row in own]
        if any(row["standard_error"] or row["estimate"] for row in own):
            tables.append(Table(f"{metric.capitalize()}: the true effect is {truth}", shown))
    moved = experiment.bidders[experiment.bidders["spend_difference"] != 0].head(_MOST_BIDDERS)
    title = "The bidders whose spend moves most at launch (money, means over seeds)"
    return Summary(
        experiment.title,
        f"{counted(len(experiment.seeds), 'seed')}, each of {_duration(experiment.length, unit)}",
        experiment.finding,
        tables=[*tables, Table(title, headed(moved.to_dict("records"))), sweeps.failures(sweep)],
        notes=experiment.notes,
        charts=_charts(experiment),
        sources=sweeps.sources(sweep),
        data={
            "title": experiment.title,
            "finding": experiment.finding,
            "seeds": experiment.seeds,
            "time_unit": unit,
            "detect": experiment.detect,
            "designs": rows,
            "bidders": experiment.bidders,
            "notes": experiment.notes,
        },
    )


def _row(row: Row) -> dict[str, str]:
    return {
        "design": heading(row["design"]),
        "verdict": row["verdict"],
        "reads": change(row["estimate"]),
        "bias": percentage(row["bias"], row["bias_margin"], "+"),
        "spread": change(row["standard_error"]).lstrip("+"),
        "reported spread": change(row["reported_error"]).lstrip("+"),
        "coverage": "-" if math.isnan(row["coverage"]) else f"{row['coverage']:.0%}",
    }


def _duration(length: float, unit: str) -> str:
    if not math.isfinite(length):
        return "never" if length > 0 else "-"
    if length < 1:
        return f"under 1 {unit.removesuffix('s')}"
    if unit == "hours" and length >= 48:
        length, unit = length / 24, "days"
    return f"{amount(length, digits=2)} {unit}"


def _charts(experiment: Experiment) -> Iterator[Chart]:
    from bidsim.studies import figures

    for metric in [name for name in experiment.metrics if name != "wins"][:2]:
        draw = partial(figures.designs, experiment, metric)
        yield Chart(f"What each design reads for {metric}", draw)

"""A run's results as plain data: what `--json` prints, and what the tables show."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

import bidsim
from bidsim.market.run import Run
from bidsim.market.tables import bidder_columns, period_columns
from bidsim.protocol.errors import InputError
from bidsim.scenarios.scenario import Scenario
from bidsim.studies.notes import poa_note

FORMAT = "bidsim run"
FORMAT_VERSION = 1


def summarise(scenario: Scenario, run: Run) -> dict[str, Any]:
    optimum, outside = run.optimum, run.market.has_outside_bids
    summary: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "bidsim_version": bidsim.__version__,
        "scenario": scenario.name,
        "seed": run.seed,
        "rounds": run.rounds,
        "mechanism": run.market.mechanism.kind,
        "compiled": run.compiled,
        "outside_bids": outside,
        "revenue": run.revenue,
        "welfare": run.welfare,
        "liquid_welfare": run.liquid_welfare,
        "fill_rate": run.fill_rate,
        "optimum": {"lower": optimum.lower, "upper": optimum.upper, "converged": optimum.converged},
        "poa": run.poa,
        "poa_note": poa_note(run.market),
        "poa_range": run.poa_range,
        "bidders": as_rows(bidder_columns(run) | (_regret(run) if outside else {})),
    }
    for row in summary["bidders"]:
        row["exhausted"] = None if math.isnan(row["exhausted"]) else int(row["exhausted"])
    if run.market.period is not None:
        summary["periods"] = as_rows(period_columns(run))
    return summary


def _regret(run: Run) -> dict[str, Any]:
    from bidsim.market.metrics.audit import audit

    try:
        return {"regret": audit(run).columns["regret"]}
    except InputError as error:  # the run's own results still stand
        warnings.warn(f"regret is unknown: {error}", stacklevel=2)
        return {"regret": np.full(len(run.names), math.nan)}


def as_rows(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    lists = [part.tolist() if isinstance(part, np.ndarray) else part for part in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]

"""The summary of a sweep."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

from bidsim.reporting.summary import Chart, Summary, Table
from bidsim.studies.formatting import heading, with_margin
from bidsim.studies.intervals import shown_metrics
from bidsim.studies.notes import (
    data_notes,
    only_replays,
    poa_notes,
    warmup_notes,
    whole_slots_matter,
)
from bidsim.studies.sweeps import Sweep

_MOST_HEAT_MAPS = 8


def summarise(sweep: Sweep) -> Summary:
    cells, record = sweep.summary(), sweep.record
    done = f"{len(sweep.runs):,} of " if len(sweep.runs) < sweep.planned else ""
    return Summary(
        record["name"],
        f"{done}{sweep.planned:,} runs ({len(record['cells']):,} × {len(record['seeds']):,} seeds)",
        " ".join([_finding(sweep, cells), *sweep.limits]),
        tables=[_cells(sweep, cells), failures(sweep)],
        notes=_notes(sweep),
        charts=_charts(sweep),
        sources=sources(sweep),
        data={
            "cells": cells,
            "runs": sweep.runs,
            "failures": sweep.failures,
            "limits": sweep.limits,
        },
    )


def table_of(title: str, frame: Any) -> Table:
    return Table(title, frame.to_dict("records"))


def failures(sweep: Sweep) -> Table:
    return table_of("Runs that failed, and are left out", sweep.failures.astype(str))


def sources(sweep: Sweep) -> list[str]:
    files = sweep.record.get("data_files", {}).items()
    return [*sweep.record["scenarios"], *(f"{name}: SHA-256 {digest}" for name, digest in files)]


def _finding(sweep: Sweep, cells: Any) -> str:
    if cells.empty:
        return "No run has finished."

    def value(row: Any, metric: str) -> str:
        return with_margin(row[metric], row[f"{metric}_high"] - row[metric])

    def where(index: Any) -> str:
        return ", ".join(f"{key} = {cells[key][index]}" for key in sweep.keys)

    parts = []
    for metric in ("revenue", "welfare"):
        top, bottom = cells[metric].idxmax(), cells[metric].idxmin()
        high, low = cells.loc[top], cells.loc[bottom]
        if not _varies(cells[metric]):
            parts.append(f"{metric} is {value(high, metric)}{' throughout' if sweep.keys else ''}")
        elif high[f"{metric}_low"] <= low[f"{metric}_high"]:
            parts.append(f"{metric} ranges from {value(low, metric)} to {value(high, metric)}")
        else:
            lowest = f"{value(low, metric)} with {where(bottom)}"
            parts.append(f"{metric} goes from {lowest} to {value(high, metric)} with {where(top)}")
    return f"Mean {'; '.join(parts)}."


def _cells(sweep: Sweep, cells: pd.DataFrame) -> Table:
    table, runs = cells[sweep.keys].astype(str), sweep.runs
    if len(runs) < sweep.planned:
        table["seeds"] = cells["seeds"]
    for name in shown_metrics(runs):
        margins = cells[f"{name}_high"] - cells[name]
        table[heading(name)] = list(map(with_margin, cells[name], margins))
    if "poa" in runs and whole_slots_matter(runs["poa"], runs["poa_whole_lower"]).any():
        table["PoA, whole auctions"] = [f"≥ {each:.4f}" for each in cells["poa_whole_lower"]]
    intervals = "" if only_replays(sweep.record) else " ± their 95% intervals"
    return table_of(f"Means over seeds{intervals}", table)


def _notes(sweep: Sweep) -> list[str]:
    notes = [*poa_notes(sweep.runs), *data_notes(sweep.record), *warmup_notes(sweep.record)]
    if "resampled" in sweep.record.get("traffic", ()):
        notes.append(
            "The intervals leave out the data's own sampling error, so more seeds narrow them "
            "however short the data. Those of a comparison cover it."
        )
    if "gamma" in sweep.runs:
        notes.append(
            "gamma is the largest ratio of a bidder's best fixed multiplier's utility to her own; "
            "inf if she could have gained and did not. Regret is in each bidder's own objective."
        )
    if "mechanism.kind" in sweep.runs:
        notes.append(
            "Pacers shade only to keep a budget or target. With bidders who learn to shade, such "
            "as meow, the auctions can rank differently."
        )
    return notes


def _charts(sweep: Sweep) -> Iterator[Chart]:
    from bidsim.studies.figures.grids import curve, heat_map, is_numeric

    runs: Any = sweep.runs
    metrics = [name for name in shown_metrics(runs) if _varies(runs[name])]
    # Along the x axis goes a key that is a number, and has the most values.
    keys = [key for key in sweep.keys if len(runs[key].unique()) > 1]
    keys.sort(key=lambda key: (not is_numeric(runs[key]), -runs[key].nunique()))
    x = keys[0] if keys else "seed"
    for metric in metrics:
        yield Chart(f"{heading(metric)} against {x}", partial(curve, runs, x, metric, keys[1:]))
    if len(keys) < 2 or not metrics:
        return
    metric = "poa" if "poa" in metrics else metrics[0]
    panels = [rows for _, rows in runs.groupby(keys[2:], sort=False)] if keys[2:] else [runs]
    if len(panels) <= _MOST_HEAT_MAPS:
        for rows in filter(lambda rows: _varies(rows[metric]), panels):
            draw = partial(heat_map, rows[[*keys, "seed", metric]], x, keys[1], metric)
            yield Chart(f"{heading(metric)} by {x} and {keys[1]}", draw)


def _varies(column: "pd.Series[float]") -> bool:
    """By more than the optimum's tolerance."""
    return not math.isclose(column.min(), column.max(), rel_tol=1e-6)

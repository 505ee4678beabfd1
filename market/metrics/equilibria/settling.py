"""Whether the multipliers of a run settled, read from its trace."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

    from bidsim.market.run import Run

_LEAST_POINTS = 30
_RECURRENCE = 0.6  # the correlation of a cycle with itself, one turn later
_TREND = 0.7  # the share of a drift's variance that a straight line explains


def window(first: Ints, end: Ints) -> tuple[Ints, Ints]:
    """From 45% to 90% of these rounds: after learning, and before budgets begin to run out."""
    return first + (end - first) * 45 // 100, end - (end - first) // 10


def settling(run: "Run", tolerance: float) -> "pd.DataFrame":
    import pandas as pd

    trace, campaigns = run.trace, run.campaigns
    if len(trace.rounds) * 0.45 < _LEAST_POINTS:
        raise InputError(
            f"the trace has {len(trace.rounds)} points, too few to judge by; "
            "run with trace=400, for at least 100 rounds"
        )
    first, end = window(*campaigns.flights)
    rounds, paths = trace.rounds, trace.multipliers
    periods = np.searchsorted(campaigns.bounds, rounds, "right") - 1
    lengths = np.maximum(campaigns.end_rounds - campaigns.first_rounds, 1)
    rates = run.by_period["budget"] / lengths
    # At second price a crumb of budget can last for ever, so 99% counts as all of it.
    spend = run.by_period["spend"]
    spent_by = spend.cumsum(axis=0) - spend + 0.99 * run.by_period["budget"]
    rows = []
    for i, name in enumerate(run.names):
        inside = np.flatnonzero((first[i] <= rounds) & (rounds < end[i]))
        solvent = trace.spend[inside, i] < spent_by[periods[inside], i]
        row: dict[str, Any] = {"name": name, "verdict": "unknown"}
        rows.append(row)
        if len(inside) < _LEAST_POINTS or np.isnan(paths[inside, i]).any():
            continue
        path = paths[inside, i]
        if solvent.mean() < 0.5:
            row["verdict"] = "exhausted"
            continue
        row |= _judge(path[solvent], (rounds[-1] + 1) / len(rounds), tolerance)
        planned = rates[periods[inside[1:]], i] @ np.diff(rounds[inside])
        excess = (trace.spend[inside[-1], i] - trace.spend[inside[0], i]) / planned - 1
        row["imbalance"] = max(excess, min(-excess, abs(1 - path.mean())))
    columns = ["name", "verdict", "multiplier", "swing", "cycle_rounds", "imbalance"]
    return pd.DataFrame(rows, columns=columns)


def _judge(path: Floats, spacing: float, tolerance: float) -> dict[str, Any]:
    mean = float(path.mean())
    swing = float(path.std() / mean) if mean > 0 else 0.0
    found = {"multiplier": mean, "swing": swing}
    if swing <= tolerance:
        return found | {"verdict": "settled"}
    if lag := _turn(path - mean):
        return found | {"verdict": "cycling", "cycle_rounds": lag * spacing}
    trend = np.corrcoef(path, np.arange(len(path)))[0, 1] ** 2
    return found | {"verdict": "drifting" if trend > _TREND else "wandering"}


def _turn(path: Floats) -> int:
    """The first lag at which a path that has come to oppose itself matches itself again, or 0.

    The path must hold three such turns, and match itself after two as well.
    """
    count = len(path)
    products = np.fft.irfft(abs(np.fft.rfft(path, 2 * count)) ** 2)[:count]
    match = products / np.arange(count, 0, -1) / path.var()
    lags = np.arange(1, count // 3 + 1)
    opposed = np.minimum.accumulate(match)[lags] < 0
    recurs = opposed & (match[lags] > _RECURRENCE) & (match[2 * lags] > 0.75 * _RECURRENCE)
    if not recurs.any():
        return 0
    first = int(lags[recurs.argmax()])
    return first + int(match[first : first + (first + 1) // 2].argmax())

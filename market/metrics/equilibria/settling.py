"""Whether the multipliers of a run settled, read from a fine trace of it."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.metrics.equilibria.path_kinds import path_kind, swing
from bidsim.market.values import Constant
from bidsim.protocol.errors import InputError
from bidsim.protocol.plugin import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

    from bidsim.market.run import Run

_LEAST_POINTS = 30
_MOST_POINTS, _MOST_CELLS = 100_003, 2**22  # of the trace; a prime keeps out of step with cycles
_NUDGE = 1 + 1e-9
_COLUMNS = ["name", "verdict", "multiplier", "swing", "cycle_rounds", "imbalance"]


def window(first: Ints, end: Ints) -> tuple[Ints, Ints]:
    """From 45% to 90% of these rounds: after learning, and before budgets begin to run out."""
    return first + (end - first) * 45 // 100, end - (end - first) // 10


def settling(run: "Run", tolerance: float) -> "pd.DataFrame":
    if run.rounds * 0.45 < _LEAST_POINTS:
        raise InputError(f"{run.rounds} rounds are too few to judge by; run at least 100")
    points = min(run.rounds, _MOST_POINTS, max(_MOST_CELLS // len(run.names) | 1, 401))
    fine = run if len(run.trace.rounds) >= points else run.replay(trace=points)
    table = _table(fine, tolerance, range(len(run.names)))
    # A cycle shorter than the trace's steps shows a false length, which moves with the steps.
    for fewer in (points * 5 // 7, points * 12 // 13):
        cycles = table["cycle_rounds"].dropna()
        if len(fine.trace.rounds) < run.rounds and len(cycles):
            lengths = _table(run.replay(trace=fewer), tolerance, cycles.index)["cycle_rounds"]
            table["cycle_rounds"] = cycles.where(np.isclose(cycles, lengths, rtol=0.1))
    return table


def _table(run: "Run", tolerance: float, bidders: Iterable[int]) -> "pd.DataFrame":
    import pandas as pd

    trace, campaigns = run.trace, run.campaigns
    first, end = window(*campaigns.flights)
    rounds, paths = trace.rounds, trace.multipliers
    periods = np.searchsorted(campaigns.bounds, rounds, "right") - 1
    spans = [campaigns.budget_rounds(period) for period in range(len(campaigns.budgets))]
    rates = run.hindsight.budgets / np.maximum([stop - start for start, stop in spans], 1)
    # At second price a crumb of budget can last for ever, so 99% counts as all of it.
    spend = run.by_period["spend"]
    spent_by = spend.cumsum(axis=0) - spend + 0.99 * run.by_period["budget"]

    @functools.cache
    def nudged_paths() -> Floats:
        bidders = [
            each.replace(
                budget=each.budget and each.budget * _NUDGE,
                budget_per_round=each.budget_per_round and each.budget_per_round * _NUDGE,
            )
            for each in run.own_market.bidders
        ]
        return run.own_market.replace(bidders=bidders).run(run.seed, len(rounds)).trace.multipliers

    def is_sensitive(i: int, points: Ints) -> bool:
        values = run.own_market.values
        if run.own_market.eligibility or (values.is_iid and not isinstance(values, Constant)):
            return False  # random draws are cause enough for her to move
        gaps = abs(nudged_paths()[points, i] - paths[points, i])
        return bool(gaps.mean() > paths[points, i].std() / 2)

    rows = []
    for i in bidders:
        inside = np.flatnonzero((first[i] <= rounds) & (rounds < end[i]))
        whole = paths[inside, i]
        solvent = trace.spend[inside, i] < spent_by[periods[inside], i]
        row: dict[str, Any] = {"name": run.names[i], "verdict": "unknown"}
        rows.append(row)
        if len(inside) < _LEAST_POINTS or np.isnan(whole).any():
            continue
        if solvent.mean() < 0.5:
            row["verdict"] = "exhausted"
            continue
        path = whole[solvent]
        sensitive = functools.partial(is_sensitive, i, inside[solvent])
        row["verdict"], lag = path_kind(path, tolerance, sensitive)
        row["multiplier"], row["swing"] = path.mean(), swing(path)
        row["cycle_rounds"] = lag * run.rounds / len(rounds)
        planned = rates[periods[inside[1:]], i] @ np.diff(rounds[inside])
        excess = (trace.spend[inside[-1], i] - trace.spend[inside[0], i]) / planned - 1
        row["imbalance"] = max(excess, min(-excess, abs(1 - whole.mean())))
    return pd.DataFrame(rows, columns=_COLUMNS)

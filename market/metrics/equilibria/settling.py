"""Whether the multipliers of a run settled, read from a fine trace of it."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.delivery import planned_between, progress
from bidsim.market.metrics.equilibria.path_kinds import path_kind, swing
from bidsim.market.metrics.regret.history import may_overbid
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
    # Counting her auctions takes time, so plans are read only at the ends of the windows.
    lows, highs = rounds.searchsorted(first), rounds.searchsorted(end) - 1
    ends = np.unique([lows, highs]).clip(0, len(rounds) - 1)
    progress_at = dict(zip(ends.tolist(), progress(run, rounds[ends]), strict=True))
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
        low, high = lows[i], highs[i]
        excess = _overspend(run, i, low, high, progress_at[low][i], progress_at[high][i])
        shading = abs(1 - whole.mean() / trace.multiplier_units[i])
        row["imbalance"] = max(excess, min(-excess, shading))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _overspend(run: "Run", i: int, low: int, high: int, start: float, stop: float) -> float:
    """Her spend over what her plan and her target allow, less 1, between two points of the trace.

    `start` and `stop` are her `progress` at those points.
    """
    spend, value = (path[high, i] - path[low, i] for path in (run.trace.spend, run.trace.value))
    allowed = planned_between(run, i, start, stop)
    money_left, plan_left = _left(run, i, low, start)
    if 0 < plan_left < np.inf:  # some pacers make up what they are behind or ahead, and some do not
        catching_up = allowed + (money_left - plan_left) * min(allowed / plan_left, 1)
        allowed = float(np.median([allowed, spend, catching_up]))
    if may_overbid(run.own_market.bidders[i]) and value > 0:
        counted = run.target_value[:, i].sum() / run.value[i]  # a CPA target counts conversions
        allowed = min(allowed, value * counted / run.campaigns.roi_targets[i])
    return float(spend / allowed - 1) if allowed > 0 else np.inf if spend > 0 else 0.0


def _left(run: "Run", i: int, point: int, start: float) -> tuple[float, float]:
    """What is left of her open budget at a point of the trace, and of its plan."""
    period, budget = 0, run.budgets[i]
    if not run.campaigns.is_total[i]:
        period = int(run.campaigns.bounds.searchsorted(run.trace.rounds[point], "right")) - 1
        budget = run.by_period["budget"][period, i]
    spent = run.trace.spend[point, i] - run.by_period["spend"][:period, i].sum()
    return budget - spent, planned_between(run, i, start, period + 1)

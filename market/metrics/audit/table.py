"""Put each bidder's results beside her benchmarks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.events import bidder_index
from bidsim.market.metrics.audit.benchmarks import available
from bidsim.market.metrics.audit.best_fixed import Best, best_fixed
from bidsim.market.metrics.audit.chances import ROUND, Chances, Curve, chances
from bidsim.market.metrics.audit.guarantees import (
    Guarantee,
    competitive_guarantee,
    pacing_guarantee,
)
from bidsim.market.metrics.audit.history import histories
from bidsim.market.metrics.audit.pacing import Stretch, knapsack, perfect_pacing
from bidsim.market.metrics.audit.submodular import best_fixed_submodular
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    import pandas as pd

    from bidsim.market.run import Run

Row = dict[str, float]

_ROUNDING = 1e-9  # a difference under this share of the amounts that it comes from is zero
# A search that is slow to settle may go on for this many passes or, in a small market, for her
# share of this much work, counted in chances. So time stays linear in the number of chances.
_LEAST_PASSES, _WORK, _WORK_OF_A_PASS = 64, 2**26, 4_000


@dataclass(frozen=True)
class Audit:
    columns: dict[str, Any]  # each with an entry for each bidder
    gamma: float  # the market's: the largest of its bidders', and at least 1
    guarantees: tuple[Guarantee, ...]

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        table = pd.DataFrame(self.columns)
        table.attrs = {"gamma": self.gamma, "guarantees": [vars(each) for each in self.guarantees]}
        return table


def audit(run: "Run", benchmarks: str | Sequence[str] = ()) -> Audit:
    """See `Run.audit`."""
    bidders, targets = run.market.bidders, run.campaigns.roi_targets
    further = _further_columns(run, [benchmarks] if isinstance(benchmarks, str) else benchmarks)
    bests: dict[int, Best] = {}
    paced = _columns(len(bidders))
    for each in chances(run, [i for i, bidder in enumerate(bidders) if not bidder.valuation]):
        bests[each.bidder], row = _additive(run, each)
        for name, amount in row.items():
            paced[name][each.bidder] = amount
    for history in histories(run, [i for i, bidder in enumerate(bidders) if bidder.valuation]):
        bests[history.index] = best_fixed_submodular(history)
    best = Best(*np.array([bests[i] for i in range(len(bidders))]).T)
    best_utility, best_value, accuracy = np.array([best.utility, best.value, best.accuracy])

    utility = _excess(run.value / targets, run.spend)
    best_utility[best_utility <= _ROUNDING * best_value] = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        content = (utility == 0) & (best_utility == 0)
        gammas = np.where(utility > 0, best_utility / utility, np.where(content, 1.0, math.inf))
    gammas[np.isnan(best_utility)] = math.nan
    knapsack_upper = np.maximum(paced["knapsack_upper"], best_utility)
    objectives = np.array([bidder.objective for bidder in bidders])
    utility_regret = _excess(best_utility, utility)
    value_regret = _excess(best_value * targets, run.value)
    columns = {
        "name": run.names,
        "utility": utility,
        "best_fixed_utility": best_utility,
        "utility_regret": utility_regret,
        "value": run.value,
        "best_fixed_value": best_value * targets,
        "value_regret": value_regret,
        "objective": objectives.tolist(),
        "regret": np.where(objectives == "value", value_regret, utility_regret),
        "gamma": gammas,
        "accuracy": accuracy,
        "utility_multiplier": best.utility_multiplier,
        "value_multiplier": best.value_multiplier,
        "knapsack_lower": np.maximum(paced["knapsack_lower"], best_utility),
        "knapsack_upper": knapsack_upper,
        "knapsack_regret": _excess(knapsack_upper, utility),
        "perfect_pacing_value": paced["value"] * targets,
        "pacing_regret": _excess(paced["value"] * targets, run.value),
        "path_length": paced["path_length"],
    }
    guarantees = (
        pacing_guarantee(run),
        competitive_guarantee(run, utility, best_utility, accuracy, gammas),
    )
    return Audit(columns | further, float(gammas.max(initial=1.0)), guarantees)


def perfect_pacing_path(run: "Run", bidder: int | str) -> list[Stretch]:
    """The estimate of a bidder's perfect pacing multipliers that the audit uses."""
    i = bidder_index(run.market, bidder)
    if run.market.bidders[i].valuation:
        raise InputError("perfect pacing is defined for additive values, and she has a valuation")
    (own,) = chances(run, [i])
    periods = _periods(run, own, Curve(own.table))
    return [each for period in periods for each in _stretches(*period)]


def _excess(amounts: Floats, over: Floats) -> Floats:
    return np.where(np.abs(amounts - over) <= _ROUNDING * np.abs(over), 0.0, amounts - over)


def _columns(bidders: int) -> dict[str, Floats]:
    return defaultdict(lambda: np.full(bidders, np.nan))


def _additive(run: "Run", own: Chances) -> tuple[Best, Row]:
    table, curve = own.table, Curve(own.table)
    starts = table[:, ROUND].searchsorted(run.campaigns.bounds)
    budgets = run.hindsight.budgets[:, own.bidder].copy()
    caps = run.market.bidders[own.bidder].when_short == "cap"
    path: list[Stretch] = []
    whole = fractional = 0.0 if own.second_price else math.nan
    for part, part_curve, budget, start, stop in _periods(run, own, curve):
        path += _stretches(part, part_curve, budget, start, stop)
        if own.second_price:
            lower, upper = knapsack(part, part_curve, budget)
            whole, fractional = whole + lower, fractional + upper
    row = {
        "knapsack_lower": whole,
        "knapsack_upper": fractional,
        "value": sum(each.value for each in path),
        "path_length": sum(
            abs(a.pacing_multiplier - b.pacing_multiplier) for a, b in pairwise(path)
        ),
    }
    passes = max(_LEAST_PASSES, _WORK // len(run.names) // (len(table) + _WORK_OF_A_PASS))
    return best_fixed(table, curve, starts, budgets, caps, passes), row


def _periods(
    run: "Run", own: Chances, curve: Curve
) -> Iterator[tuple[Floats, Curve, float, int, int]]:
    """Her chances, their curve, her budget and her flight, in each period in which she can bid."""
    campaigns, i = run.campaigns, own.bidder
    rows = own.table[:, ROUND].searchsorted(campaigns.bounds).tolist()
    for period, budget in enumerate(run.hindsight.budgets[:, i].tolist()):
        start, stop = int(campaigns.first_rounds[period, i]), int(campaigns.end_rounds[period, i])
        if start < stop and budget > 0:
            part = own.table[rows[period] : rows[period + 1]]
            yield part, curve if len(part) == len(own.table) else Curve(part), budget, start, stop


def _stretches(table: Floats, curve: Curve, budget: float, start: int, stop: int) -> list[Stretch]:
    return perfect_pacing(table, curve, start, stop, budget / (stop - start))


def _further_columns(run: "Run", asked: Sequence[str]) -> dict[str, Floats]:
    modules = available()
    for name in set(asked) - modules.keys():
        raise InputError(unknown("benchmark", name, modules))
    chosen = [
        [module for name, module in modules.items() if name in asked or module.wanted(bidder)]
        for bidder in run.market.bidders
    ]
    columns = _columns(len(chosen))
    for history in histories(run, [i for i, each in enumerate(chosen) if each]):
        for module in chosen[history.index]:
            for name, amount in module.columns(history).items():
                columns[name][history.index] = amount
    return columns

"""The audit: each bidder's results beside her benchmarks, and what the theorems promise."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bidsim.market.events import bidder_index
from bidsim.market.metrics.guarantees.theorems import (
    Guarantee,
    competitive_guarantee,
    pacing_guarantee,
)
from bidsim.market.metrics.regret.best_fixed import Best, best_fixed
from bidsim.market.metrics.regret.history import History, histories, own_results
from bidsim.market.metrics.regret.learners import BENCHMARKS, usual_benchmarks
from bidsim.market.metrics.regret.pacing import Interval, pacing_benchmarks, perfect_pacing
from bidsim.market.metrics.regret.winnable import Memory, Slots, winnable_slots
from bidsim.protocol.errors import InputError, unknown
from bidsim.protocol.plugin import Floats

if TYPE_CHECKING:
    import pandas as pd

    from bidsim.market.run import Run

_ROUNDING = 1e-9  # a difference under this share of the amounts that it comes from is zero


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
    bidders, targets = run.own_market.bidders, run.campaigns.roi_targets
    further = _further_columns(run, [benchmarks] if isinstance(benchmarks, str) else benchmarks)
    bests: dict[int, Best] = {}
    paced = _columns(len(bidders))
    for history, slots, found in _search_each(run, range(len(bidders)), paced=True):
        bests[history.index] = found
        if not history.bidder.valuation:
            for name, amount in pacing_benchmarks(history, slots).items():
                paced[name][history.index] = amount
    best = Best(*np.array([bests[i] for i in range(len(bidders))]).T)
    best_utility, best_value, accuracy = np.array([best.utility, best.value, best.accuracy])

    value, spend = own_results(run)
    utility = _excess(value / targets, spend)
    best_utility[best_utility <= _ROUNDING * best_value] = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        content = (utility == 0) & (best_utility == 0)
        gammas = np.where(utility > 0, best_utility / utility, np.where(content, 1.0, math.inf))
    gammas[np.isnan(best_utility)] = math.nan
    knapsack_upper = np.maximum(paced["knapsack_upper"], best_utility)
    objectives = np.array([bidder.objective for bidder in bidders])
    utility_regret = _excess(best_utility, utility)
    value_regret = _excess(best_value * targets, value)
    columns = {
        "name": run.names,
        "utility": utility,
        "best_fixed_utility": best_utility,
        "utility_regret": utility_regret,
        "value": value,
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
        "pacing_regret": _excess(paced["value"] * targets, value),
        "path_length": paced["path_length"],
    }
    guarantees = (
        pacing_guarantee(run),
        competitive_guarantee(run, utility, best_utility, accuracy, gammas),
    )
    return Audit(columns | further, float(gammas.max(initial=1.0)), guarantees)


def best_fixed_results(run: "Run", bidders: Sequence[int]) -> dict[str, Floats]:
    """For these bidders alone, the audit's `utility`, `value` and their `best_fixed_` columns."""
    bests = {history.index: best for history, _, best in _search_each(run, bidders)}
    chosen, targets = list(bidders), run.campaigns.roi_targets
    value, spend = own_results(run)
    return {
        "utility": _excess(value / targets, spend)[chosen],
        "value": value[chosen],
        "best_fixed_utility": np.array([bests[i].utility for i in chosen]),
        "best_fixed_value": np.array([bests[i].value * targets[i] for i in chosen]),
    }


def perfect_pacing_path(run: "Run", bidder: int | str) -> list[Interval]:
    """The estimate of a bidder's perfect pacing multipliers that the audit uses."""
    i = bidder_index(run.own_market, bidder)
    if run.own_market.bidders[i].valuation:
        raise InputError("perfect pacing is defined for additive values, and she has a valuation")
    (history,) = histories(run, [i], winnable=True, paced=True)
    return perfect_pacing(history, winnable_slots(history, Memory()))


def _search_each(
    run: "Run", bidders: Sequence[int], paced: bool = False
) -> Iterator[tuple[History, Slots, Best]]:
    """Each one's history, winnable slots and best fixed multipliers. The next reuses her slots."""
    for_slots, for_search = Memory(), Memory()
    for history in histories(run, bidders, winnable=True, paced=paced):
        slots = winnable_slots(history, for_slots)
        yield history, slots, best_fixed(history, slots, for_search)


def _excess(amounts: Floats, over: Floats) -> Floats:
    return np.where(np.abs(amounts - over) <= _ROUNDING * np.abs(over), 0.0, amounts - over)


def _columns(bidders: int) -> dict[str, Floats]:
    return defaultdict(lambda: np.full(bidders, np.nan))


def _further_columns(run: "Run", asked: Sequence[str]) -> dict[str, Floats]:
    if missing := set(asked) - BENCHMARKS.keys():
        raise InputError(unknown("benchmark", min(missing), BENCHMARKS))
    chosen = [sorted({*asked, *usual_benchmarks(bidder)}) for bidder in run.own_market.bidders]
    columns = _columns(len(chosen))
    for history in histories(run, [i for i, each in enumerate(chosen) if each]):
        for benchmark in chosen[history.index]:
            for name, amount in BENCHMARKS[benchmark](history).items():
                columns[name][history.index] = amount
    return columns

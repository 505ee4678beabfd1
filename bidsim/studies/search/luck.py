"""How much of a search's gain on recorded data comes from fitting that data's accidents.

It is Efron's bootstrap estimate of optimism. The search is repeated on a resample. Its answer beats
the first search's there, and loses to it on the data itself; the two gaps add up to the estimate.
"""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from bidsim.market.market import Market
from bidsim.studies import bootstrap
from bidsim.studies.search.evaluations import Problem
from bidsim.studies.sweeps import sources

_RANGES_IN_ALL = 6  # the luck of few keys varies much, so it is averaged over several searches
_SEEDS = 4  # the most that these searches and their measurements take


def luck_of(
    problem: Problem,
    market: Market,
    best: dict[str, Any],
    seeds: list[int],
    fresh: list[int],
    out: Path | None,
) -> float:
    """By how much the goal's metric under `best` flatters it, or 0 if each seed has new traffic."""
    if not market.recorded or sources.takes_seed(problem.source):
        return 0.0
    # The luck of drawn clicks is out of the result already, and would only blur this.
    expects = "realised_value" not in problem.goal.metrics
    searching, measuring = seeds[: _SEEDS if market.recorded.resample else 1], fresh[:_SEEDS]
    others, gaps = [], []
    for seed in seeds[: math.ceil(_RANGES_IN_ALL / max(len(problem.space.ranges), 1))]:
        prepare = functools.partial(_prepared, expects, seed)
        tried = problem.search(searching, prepare, out and out / f"search_{seed}")
        others.append(tried.changes[tried.best])
        first, second = problem.means(
            [best, others[-1]], measuring, prepare, out and out / f"resample_{seed}"
        )
        gaps.append(second - first)
    prepare = functools.partial(_prepared, expects, None)
    on_data = problem.means([best, *others], measuring, prepare, out and out / "data")
    return max(float(problem.goal.sign * (np.mean(gaps) + on_data[0] - on_data[1:].mean())), 0.0)


def _prepared(expects: bool, seed: int | None, market: Market) -> Market:
    if expects:
        market = bootstrap.with_expected_clicks(market)
    return market if seed is None else bootstrap.on_one_resample(market, seed)

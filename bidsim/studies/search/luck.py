"""How much of a search's gain on recorded data comes from fitting that data's accidents.

It is Efron's bootstrap estimate of optimism. The search is repeated on a resample. Its answer beats
the first search's there, and loses to it on the data itself; the two gaps add up to the estimate.
"""

import math
from typing import Any

import numpy as np

from bidsim.studies import bootstrap
from bidsim.studies.search.evaluations import Problem
from bidsim.studies.sweeps import sources

_RANGES_IN_ALL = 6  # the luck of few keys varies much, so it is averaged over several searches


def luck_of(problem: Problem, best: dict[str, Any], seeds: list[int], fresh: list[int]) -> float:
    """By how much the goal's metric under `best` flatters it, or 0 if each seed has new traffic."""
    market = sources.maker(problem.source, {})(seeds[0])
    if not market.recorded or sources.takes_seed(problem.source):
        return 0.0
    others, gaps = [], []
    for seed in seeds[: math.ceil(_RANGES_IN_ALL / max(len(problem.space.ranges), 1))]:
        tried = problem.search([seed], bootstrap.resampled)
        others.append(tried.changes[tried.best])
        (first,) = problem.means([best], [seed], bootstrap.resampled)
        gaps.append(tried.metrics[tried.best][problem.goal.metric] - first)
    on_data = problem.means([best, *others], fresh)
    luck = problem.goal.sign * (np.mean(gaps) + on_data[0] - on_data[1:].mean())
    # Runs may resample more or fewer auctions than the data has. Luck falls as their 2/3 power.
    length = bootstrap.sampling_variance(bootstrap.resampled(market), seeds[0])
    return max(float(luck), 0.0) * math.pow(length, 2 / 3)

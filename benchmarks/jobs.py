"""The jobs that `release` times. They use only what the first release has too.

Run as a script, it reads a job's name from each line of its input and prints the job's time.
"""

import functools
import sys
import time
from collections.abc import Callable

import numpy as np

from benchmarks.baselines import benchmark_market
from bidsim import Market, Poisson, RandomTargeting
from bidsim.agents import AdaptivePacing, BGPacing, CompetitiveLearner, Truthful
from bidsim.market.values import LogNormal
from bidsim.mechanisms import GSP, SecondPrice

KINDS = [BGPacing, AdaptivePacing, CompetitiveLearner]
PACERS = [BGPacing, AdaptivePacing, Truthful]


def week(median_budget: float = 25) -> Market:
    budgets = np.random.default_rng(0).lognormal(0, 1, 2000) * median_budget
    return Market(
        list(map(BGPacing, budgets)),
        GSP([1, 0.6, 0.35, 0.2]),
        LogNormal(-0.5, 0.6),
        rounds=500_000,
        targeting=RandomTargeting(segments=500, per_segment=12),
        arrivals=Poisson(duration=7 * 24),
        period="1 day",
    )


def dense(kinds: list[type], rounds: int) -> Market:
    values, budgets = benchmark_market(len(kinds), rounds)
    return Market([kind(b) for kind, b in zip(kinds, budgets, strict=True)], SecondPrice(), values)


def grouped(kinds: list[type]) -> Market:
    """The bidders of `dense`, with their budgets and values, in the order of their kinds."""
    market = dense(kinds, 100_000)
    order = np.argsort([kind.__name__ for kind in kinds], kind="stable")
    bidders = [market.bidders[i] for i in order]
    return Market(bidders, SecondPrice(), market.values.values[:, order])


def runs(market: Market, seeds: int) -> None:
    for seed in range(seeds):
        assert market.run(seed).revenue > 0


# Each job's market, and what is done with it.
JOBS: dict[str, tuple[Callable[[], Market], Callable[[Market], object]]] = {
    "week": (week, Market.run),
    "week_poa": (week, lambda market: market.run().poa),
    "week_audit": (week, lambda market: market.run().audit()),
    "slack_week_audit": (lambda: week(300), lambda market: market.run().audit()),
    "dense_800_poa": (lambda: dense([BGPacing] * 800, 20_000), lambda market: market.run().poa),
    "dense_1000_poa": (lambda: dense([BGPacing] * 1000, 50_000), lambda market: market.run().poa),
    "alternating": (lambda: dense(KINDS * 20, 100_000), Market.run),
    "grouped": (lambda: grouped(KINDS * 20), Market.run),
    "pacers_grouped": (lambda: grouped(PACERS * 20), Market.run),
    "pacers_alternating": (lambda: dense(PACERS * 20, 100_000), Market.run),
    "competitive": (lambda: dense([CompetitiveLearner] * 60, 100_000), Market.run),
    "short": (lambda: dense([BGPacing] * 5, 1000), functools.partial(runs, seeds=200)),
}


def seconds(name: str) -> float:
    """The job's processor time, on a new market so that nothing is remembered from before."""
    build, job = JOBS[name]
    market = build()
    start = time.process_time()
    job(market)
    return time.process_time() - start


if __name__ == "__main__":
    for line in sys.stdin:
        print(seconds(line.strip()), flush=True)

"""Sweeps: their overhead over a bare loop, their memory, and their speed-up on two cores.

The market has 5 pacers at second price for 1,000 rounds, and every run solves its own optimum.
Each measurement is a fresh process, after another has filled the compile cache.

- Overhead: 10,000 runs through `bidsim.sweep` with one job, writing its folder and returning its
  table, against a Python loop that keeps each run's `summary()`. Both are timed by the clock, from
  after the imports and a first run.
- Memory: that sweep's peak resident size, against a sweep of 1,000 runs.
- Speed-up: runs of 20 bidders for 100,000 rounds under two mechanisms, as many as keep one core
  busy for about 35 s, with two jobs against one. The time includes starting the workers.
"""

import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import bidsim

RUNS, LONG_SECONDS = 10_000, 35
MECHANISMS = {"mechanism.kind": ["first_price", "second_price"]}


def scenario(bidders: int, rounds: int) -> Any:
    table = {
        "rounds": rounds,
        "mechanism": {"kind": "second_price"},
        "values": {"kind": "uniform", "scales": np.random.default_rng(0).uniform(0.5, 1, bidders)},
        "bidders": [
            {"kind": "bg_pacing", "budget_per_round": np.geomspace(0.1, 4, bidders) / bidders}
        ],
    }
    return bidsim.Scenario(table)


def bare_loop(runs: int) -> None:
    market = scenario(5, 1000).market()
    rows = [market.run(seed).summary() for seed in range(runs)]
    assert len(rows) == runs


def small_sweep(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        assert len(bidsim.sweep(scenario(5, 1000), seeds=runs, jobs=1, out=folder)) == runs


def long_sweep(seeds: int, jobs: int = 1) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bidsim.sweep(scenario(20, 100_000), MECHANISMS, seeds, jobs=jobs, out=folder)


def _timed(work: Callable[..., None], *arguments: int) -> tuple[float, float]:
    work(1)
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def timed(work: Callable[..., None], *arguments: int) -> tuple[float, float]:
    """Seconds, and the peak resident size in MiB on Linux."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_timed, work, *arguments).result()


def measure() -> list[tuple[str, str, str, str]]:
    seeds = round(LONG_SECONDS * 20 / timed(long_sweep, 20)[0])
    bare = timed(bare_loop, RUNS)[0]
    (swept, memory), tenth = timed(small_sweep, RUNS), timed(small_sweep, RUNS // 10)[1]
    one, two = (timed(long_sweep, seeds, jobs)[0] for jobs in (1, 2))
    return [
        (
            f"Sweep of {RUNS:,} runs, 5 bidders × 1,000 rounds, each with its PoA",
            f"{swept:.1f} s",
            f"{bare:.1f} s (bare Python loop)",
            f"{swept / bare:.2f}x the time (target: at most 1.3x)",
        ),
        (
            "Peak memory of that sweep",
            f"{memory:.0f} MiB",
            f"{tenth:.0f} MiB (a tenth of the runs)",
            f"{memory / tenth:.2f}x (target: flat)",
        ),
        (
            f"Sweep of {2 * seeds:,} runs, 20 bidders × 100,000 rounds, on 2 cores",
            f"{two:.1f} s",
            f"{one:.1f} s (1 core)",
            f"{one / two:.2f}x as fast (target: at least 1.7x)",
        ),
    ]


if __name__ == "__main__":
    for row in measure():
        print(" | ".join(row))

"""Experiments and searches: their overhead, their memory, and how well a search ends.

- Experiment: a traffic split, a budget split and a switchback of a move to first price, by 20
  seeds, on a week of 400 pacers with daily budgets and 500,000 auctions of about 20 bids. Beside it
  are the plain runs that it cannot do without: for each seed, two launches, a whole run each for
  the traffic split and the switchback, and two of half the traffic and budgets. Both use one core.
- Memory: the peak resident size of 2 such seeds with four times the auctions, against the usual.
- Searches: two truthful bidders at second price, whose values are uniform up to a scale, so that
  the best reserve is half of that. The 20 segments have scales from 0.3 to 2, and share 100,000
  auctions. Each search has 20 seeds, and its share of the best gain comes from the closed form.
"""

from typing import Any

import numpy as np

import bidsim
from benchmarks.sweeps import timed

AUCTIONS, SEEDS = 500_000, 20
CHANGE = {"mechanism.kind": "first_price"}


def week(auctions: int, scale: float = 1.0) -> Any:
    table = {
        "period": "daily",
        "arrivals": {"kind": "poisson", "rate": scale * auctions / 168, "duration": "7 days"},
        "mechanism": {"kind": "second_price"},
        "values": {"kind": "lognormal", "sigma": 0.5},
        "targeting": {"kind": "random", "segments": 100, "per_segment": 20},
        "bidders": [{"kind": "bg_pacing", "budget": np.geomspace(20, 800, 400)}],
        "budget_scale": scale * auctions / AUCTIONS,
    }
    return bidsim.Scenario(table)


def experiment(seeds: int, auctions: int = AUCTIONS) -> None:
    designs = ["traffic_split", "budget_split", "switchback"]
    bidsim.experiment(week(auctions), CHANGE, max(seeds, 2), designs=designs, jobs=1)


def plain_runs(seeds: int) -> None:
    wholes, halves = ([x, x.with_changes(CHANGE)] for x in (week(AUCTIONS), week(AUCTIONS, 0.5)))
    for seed in range(seeds):
        for scenario in (*wholes, *wholes, *halves):
            scenario.run(seed, trace=1)


def search(scales: Any) -> tuple[float, int]:
    """Its share of the best gain in revenue, and its evaluations."""
    weights = {f"s{k}": {"a": scale, "b": scale} for k, scale in enumerate(scales)}
    table = {
        "rounds": 100_000,
        "mechanism": {"kind": "second_price"},
        "values": {"kind": "uniform"},
        "targeting": {"kind": "segments", "bidders": weights},
        "bidders": [{"kind": "truthful", "name": ["a", "b"]}],
    }
    found = bidsim.optimise(bidsim.Scenario(table), {"mechanism.reserve.*": (0, 2)}, jobs=1)
    reserves = np.array([found.changes["mechanism.reserve"][name] for name in weights])
    shares = np.minimum(reserves / scales, 1)
    return 12 * np.average(shares**2 - 4 * shares**3 / 3, weights=scales), len(found.evaluations)


def measure() -> list[tuple[str, str, str, str]]:
    whole, plain = timed(experiment, SEEDS)[0], timed(plain_runs, SEEDS)[0]
    small, large = (timed(experiment, 2, count)[1] for count in (AUCTIONS, 4 * AUCTIONS))
    (share, evaluations), (one_share, few) = search(np.linspace(0.3, 2, 20)), search(np.ones(1))
    return [
        (
            f"3 designs × {SEEDS} seeds, 400 campaigns × {AUCTIONS:,} auctions",
            f"{whole:.1f} s",
            f"{plain:.1f} s (plain runs)",
            f"{whole / plain:.2f}x the time (target: at most 1.5x)",
        ),
        (
            f"Peak memory with {4 * AUCTIONS:,} auctions",
            f"{large:.0f} MiB",
            f"{small:.0f} MiB (a quarter of them)",
            f"{large / small:.2f}x (target: flat)",
        ),
        (
            "Search for one reserve",
            f"{few} evaluations (target: under 40)",
            "The closed form",
            f"{one_share:.2%} of the best gain",
        ),
        (
            "Search for 20 segments' reserves",
            f"{evaluations} evaluations",
            "The closed form",
            f"{share:.2%} of the best gain (target: 99%)",
        ),
    ]


if __name__ == "__main__":
    for row in measure():
        print(" | ".join(row))

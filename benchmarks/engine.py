"""The auction loop, in millions of bids a second on one core.

The market has n BG pacers at second price. They follow the default, self-tuning rule, or where it
says so the paper's rule with a fixed step. Values are given as float64, U[0, 1] times a scale from
U[0.5, 1] for each bidder; budgets run geometrically from 0.1 to 4 times rounds / n. bidsim is timed
through `Market.run` with default recording, once for each seed. The baselines are a NumPy loop over
rounds and JAX's `scan`, both vectorised over seeds and checked to give bidsim's spend. They have no
ties, reserve, checks or trace. Competitive learners meet at first price. With drawn clicks, each
bid has a click rate from U[0.05, 0.5] and budgets are halved.

Each figure is the best of seven turns, or three for the default rules, after one that compiles. A
market reuses its set-up from its third run on, so the figures include that; the last row shows
what first runs cost.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from benchmarks import jax_self_tuning
from benchmarks.baselines import (
    benchmark_budgets,
    benchmark_market,
    best_times,
    jax_pacing,
    numpy_pacing,
)
from bidsim import Market
from bidsim.agents import AdaptivePacing, BGPacing, CompetitiveLearner
from bidsim.market.values import LogNormal, Uniform
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice

# Bidders, seeds, rounds, and the target against the faster baseline.
SHAPES = [
    (10, 1, 1_000_000, 5),
    (100, 1, 200_000, 3),
    (1000, 1, 50_000, 3),
    (10, 64, 300_000, 3),
    (100, 64, 30_000, 3),
    (10, 64, 10_000, 3),
]


def fixed_step(budgets: np.ndarray, rounds: int) -> list[BGPacing]:
    return [BGPacing(budget, step=rounds**0.5 / budget) for budget in budgets]


def pacers(bidders: int, rounds: int) -> tuple[Market, Callable[[], Any]]:
    values, budgets = benchmark_market(bidders, rounds)
    market = Market(list(map(BGPacing, budgets)), SecondPrice(), values)
    return market, jax_self_tuning.pacers(values, budgets)


def competitive(bidders: int, rounds: int) -> tuple[Market, Callable[[], Any]]:
    values, budgets = benchmark_market(bidders, rounds)
    market = Market(list(map(CompetitiveLearner, budgets)), FirstPrice(), values)
    return market, jax_self_tuning.competitive(values, budgets)


def drawn_clicks(bidders: int, rounds: int) -> tuple[Market, Callable[[], Any]]:
    values, budgets = benchmark_market(bidders, rounds)
    ctr, budgets = np.random.default_rng(1).uniform(0.05, 0.5, values.shape), budgets / 2
    market = Market(list(map(BGPacing, budgets)), SecondPrice(), values, ctr=ctr, clicks="drawn")
    return market, jax_self_tuning.drawn_clicks(values, budgets, ctr)


def default_rule(name: str, bidders: int, rounds: int) -> tuple[str, str, str, str]:
    market, theirs = DEFAULT_RULES[name](bidders, 3000)
    np.testing.assert_allclose(theirs()[1], market.run().spend, rtol=1e-6, atol=1e-6)
    market, theirs = DEFAULT_RULES[name](bidders, rounds)
    times = best_times(market.run, theirs, lambda: time.sleep(0.5), repeats=3)[:2]
    ours, jax = bidders * rounds / 1e6 / np.array(times)
    return (
        f"{name}: {bidders:,} bidders × 1 seed × {rounds:,} rounds",
        f"{ours:.0f}",
        f"JAX {jax:.3g}",
        f"{ours / jax:.1f}× (goal {2 if bidders < 100 else 3}×)",
    )


DEFAULT_RULES = {
    "Self-tuning": pacers,
    "Competitive learners": competitive,
    "Drawn clicks": drawn_clicks,
}


def shape(bidders: int, seeds: int, rounds: int, target: int) -> tuple[str, str, str, str]:
    values = np.stack([benchmark_market(bidders, rounds, seed)[0] for seed in range(seeds)])
    budgets, bids = benchmark_budgets(bidders, rounds), values.size / 1e6
    markets = [Market(fixed_step(budgets, rounds), SecondPrice(), each) for each in values]
    # NumPy is slow and steady, so it gets fewer rounds. Over those, rounding has not yet sent the
    # three simulations different ways, and they can be compared.
    first = np.ascontiguousarray(values[:, :3000].transpose(1, 0, 2))
    short = benchmark_budgets(bidders, 3000)
    times = best_times(
        lambda: [market.run(seed) for seed, market in enumerate(markets)],
        lambda: numpy_pacing(first, short),
        jax_pacing(values if seeds > 1 else values[0], budgets),
        lambda: time.sleep(0.5),  # JAX's threads tidy up after it, at no one's expense
        repeats=7,
    )
    ours, numpy, jax = np.divide([bids, first.size / 1e6, bids], times[:3])
    spend = Market(fixed_step(short, 3000), SecondPrice(), first[:, 0]).run().spend
    for theirs in (numpy_pacing(first, short)[1][0], jax_pacing(first[:, 0], short)()[1]):
        np.testing.assert_allclose(theirs, spend, rtol=1e-6, atol=1e-6)
    return (
        f"Fixed step: {bidders:,} bidders × {seeds} seed{'s' * (seeds > 1)} × {rounds:,} rounds",
        f"{ours:.0f}",
        f"JAX {jax:.0f}, NumPy {numpy:.3g}",
        f"{ours / max(jax, numpy):.1f}× (goal {target}×)",
    )


def variations() -> list[tuple[str, str, str, str]]:
    bidders, rounds = 100, 100_000
    values, budgets = benchmark_market(bidders, rounds)
    plain = Market(list(map(BGPacing, budgets)), SecondPrice(), values)
    kinds = [BGPacing] * 45 + [AdaptivePacing] * 45 + [CompetitiveLearner] * 10
    changes = {
        "45 BG pacers, 45 adaptive pacers and 10 competitive learners": {
            "bidders": [kind(budget) for kind, budget in zip(kinds, budgets, strict=True)]
        },
        "GSP with 3 slots": {"mechanism": GSP([1, 0.6, 0.3])},
        "Uniform values, drawn on the way": {"values": Uniform()},
        "Correlated log-normal values": {"values": LogNormal(-1, 0.5, correlation=0.3)},
        "SciPy gamma values": {"values": stats.gamma(2, scale=0.2)},
        "Feedback 100 rounds late": {"delay": 100},
    }
    markets = [plain.replace(rounds=rounds, **change) for change in ({}, *changes.values())]
    base, *rates = values.size / 1e6 / np.array(best_times(*(m.run for m in markets), repeats=7))
    return [
        (name, f"{rate:.0f}", f"100 pacers, given values {base:.0f}", f"{rate / base:.2f}×")
        for name, rate in zip(changes, rates, strict=True)
    ]


def first_runs() -> tuple[str, str, str, str]:
    values, budgets = benchmark_market(10, 10_000)
    market = Market(fixed_step(budgets, 10_000), SecondPrice(), values)
    new = iter([market.replace() for _ in range(51)])
    first, later = best_times(lambda: next(new).run(), market.run, repeats=50)
    rate, later_rate = values.size / 1e6 / first, values.size / 1e6 / later
    label = "A market's first run: fixed step, 10 bidders × 10,000 rounds"
    return label, f"{rate:.0f}", f"a later run {later_rate:.0f}", f"{rate / later_rate:.2f}×"


def measure() -> list[tuple[str, str, str, str]]:
    one_seed = [(bidders, rounds) for bidders, seeds, rounds, _ in SHAPES if seeds == 1]
    default = [default_rule(name, *size) for name in DEFAULT_RULES for size in one_seed]
    return default + [shape(*each) for each in SHAPES] + [*variations(), first_runs()]


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")

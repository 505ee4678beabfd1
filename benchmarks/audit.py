"""A whole `run.audit()` of the benchmark market at first price: the replay from the seed, the best
fixed multipliers with their certificates, perfect pacing, and the guarantees. The run's optimum is
solved beforehand.

The NumPy replays try 1,000 even multipliers for each of the 10 bidders, and are given the rival
bids for nothing. The plain one steps through the rounds with all multipliers at once. The tuned one
works at first price only: it keeps just the auctions that a bidder can win, and finds the end of
each multiplier's budget by a cumulative sum. Both are timed on a part of the work and scaled up.

The weeks have 200 BG pacers with daily budgets, 50,000 auctions and 12 bids in each.
"""

import numpy as np

import bidsim
from benchmarks.baselines import benchmark_market, best_time
from benchmarks.jobs import week
from bidsim.agents import BGPacing
from bidsim.market.metrics.regret.history import histories
from bidsim.mechanisms import GSP, FirstPrice, SecondPrice

BIDDERS, ROUNDS = 10, 1_000_000
MULTIPLIERS = np.linspace(0.001, 1, 1000)


def plain_replay(values: np.ndarray, prices: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """Utilities, as bidders × multipliers."""
    left = budgets[:, None] + np.zeros_like(MULTIPLIERS)
    gained = np.zeros_like(left)
    for value, price in zip(values[:, :, None], prices[:, :, None], strict=True):
        bids = np.minimum(value * MULTIPLIERS, left)
        won = (bids >= price) & (bids > 0)
        left -= won * bids
        gained += won * value
    return gained - (budgets[:, None] - left)


def tuned_replay(
    values: np.ndarray, prices: np.ndarray, budget: float, multipliers: np.ndarray
) -> list[float]:
    """One bidder's utilities."""
    ratios, utilities = prices / values, []
    for multiplier in multipliers:
        wanted = np.flatnonzero(ratios <= multiplier)
        gained = np.append(0, np.cumsum(values[wanted]))
        whole = gained.searchsorted(budget / multiplier, "right") - 1
        left, later = budget - multiplier * gained[whole], wanted[whole:]
        last = values[later[prices[later] <= left][:1]]
        utilities.append((1 - multiplier) * gained[whole] + (last - left).sum())
    return utilities


def _run(mechanism: bidsim.Mechanism, rounds: int) -> bidsim.Run:
    values, budgets = benchmark_market(BIDDERS, rounds)
    return bidsim.Market([BGPacing(budget) for budget in budgets], mechanism, values).run(1)


def _week(mechanism: bidsim.Mechanism) -> bidsim.Run:
    bidders = list(map(BGPacing, np.random.default_rng(1).lognormal(0, 1, 200) * 25))
    targeting = bidsim.RandomTargeting(segments=50, per_segment=12)
    return (
        week()
        .replace(bidders=bidders, mechanism=mechanism, rounds=50_000, targeting=targeting)
        .run(1)
    )


def measure() -> list[tuple[str, str, str, str]]:
    run = _run(FirstPrice(), ROUNDS)
    own, audit = best_time(run.audit), run.audit()
    values = run.market.values.values
    prices = np.column_stack([each.thresholds[:, 0] for each in histories(run)])
    part = 5_000
    plain = best_time(lambda: plain_replay(values[:part], prices[:part], run.budgets))
    plain *= ROUNDS / part
    winnable = [(v[d <= v], d[d <= v]) for v, d in zip(values.T, prices.T, strict=True)]

    def tuned_tenth() -> list[list[float]]:
        pairs = zip(winnable, run.budgets, strict=True)
        return [tuned_replay(*each, budget, MULTIPLIERS[4::10]) for each, budget in pairs]

    tuned = 10 * best_time(tuned_tenth)
    assert (np.max(tuned_tenth(), axis=1) <= audit.best_fixed_utility * (1 + audit.accuracy)).all()
    shape, figure = "10 bidders × 1,000,000 rounds", _figure(own, run)
    tenth = best_time(_run(FirstPrice(), ROUNDS // 10).audit)
    rows = [
        (shape, figure, f"{plain:.1f} s, plain NumPy", f"{plain / own:.0f}x (target 10x)"),
        (shape, figure, f"{tuned:.1f} s, tuned NumPy", f"{tuned / own:.1f}x"),
        (shape, figure, f"{tenth:.3f} s, a tenth of the rounds", f"{own / tenth:.0f}x the time"),
    ]
    for name, mechanism in (("second price", SecondPrice()), ("3 GSP slots", GSP([1, 0.6, 0.3]))):
        other = _run(mechanism, ROUNDS)
        rows.append((f"The same, {name}", _figure(best_time(other.audit, 1), other), "", ""))
    for name, kind in (("GSP", GSP), ("first-price", FirstPrice)):
        other = _week(kind(click_rates=[1, 0.6, 0.35, 0.2]))
        rows.append((f"A week, 4 {name} slots", _figure(best_time(other.audit, 1), other), "", ""))
    return rows


def _figure(seconds: float, run: bidsim.Run) -> str:
    return f"{seconds:.2f} s, to within {run.audit().accuracy.max():.0e}"


if __name__ == "__main__":
    for row in measure():
        print(" | ".join(row))

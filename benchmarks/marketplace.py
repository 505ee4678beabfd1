"""Markets with targeting and a calendar, on one core.

In the sparse market each of 1,000,000 auctions belongs to a segment that 20 pacers target; values
are uniform, drawn on the way, and budgets are log-normal. The dense rate is that of 20 pacers who
bid in every auction. The day has 48 ticks, 48 PID controllers with binding budgets, GSP with 3
slots and 500,000 auctions. Its baseline clears all of a tick's auctions at once in NumPy, and
enforces budgets only between ticks. Its ticks are equally long, and it draws no arrival times.
Each time is the best of 15 turns. The 10,000 advertisers live in the processor's shared cache, and
slow down most when other work competes for it.
"""

import numpy as np

from benchmarks.baselines import benchmark_market, best_times
from bidsim import Market, Poisson, RandomTargeting
from bidsim.agents import PID, BGPacing
from bidsim.market.values import Uniform
from bidsim.mechanisms import GSP, SecondPrice

RATES = np.array([1, 0.6, 0.3])


def sparse_market(bidders: int, rounds: int) -> Market:
    budgets = np.random.default_rng(0).lognormal(-1, 1, bidders) * rounds / bidders
    targeting = RandomTargeting(segments=bidders // 2, per_segment=20)
    pacers = list(map(BGPacing, budgets))
    return Market(pacers, SecondPrice(), Uniform(), rounds=rounds, targeting=targeting)


def numpy_day(values: np.ndarray, budgets: np.ndarray, ticks: int) -> np.ndarray:
    multipliers, spend, value = np.full(len(budgets), 0.5), *np.zeros((2, len(budgets)))
    for tick, block in enumerate(np.array_split(values, ticks), 1):
        bids = block * (multipliers * (spend < budgets))
        top = np.argpartition(bids, -4, axis=1)[:, -4:]
        best = np.take_along_axis(bids, top, axis=1)
        order = np.argsort(-best, axis=1)
        winners = np.take_along_axis(top, order[:, :3], axis=1)
        payments = np.take_along_axis(best, order[:, 1:], axis=1) * RATES
        gains = np.take_along_axis(block, winners, axis=1) * RATES
        spend += np.bincount(winners.ravel(), payments.ravel(), len(budgets))
        value += np.bincount(winners.ravel(), gains.ravel(), len(budgets))
        multipliers = np.clip(multipliers * np.exp(tick / ticks - spend / budgets), 0, 1)
    return value


def measure() -> list[tuple[str, str, str, str]]:
    rounds = 1_000_000
    markets = [sparse_market(bidders, rounds) for bidders in (1000, 10_000)]
    markets.append(sparse_market(20, rounds).replace(targeting=None))
    few, many, dense = best_times(*(market.run for market in markets), repeats=15)
    rate = 20 * rounds / 1e6

    values, budgets = benchmark_market(48, 500_000)
    bidders = [PID(budget) for budget in budgets / 2]
    day = Market(bidders, GSP(RATES), values, tick=len(values) / 48)
    timed = day.replace(arrivals=Poisson(duration=24), tick="30 min")
    theirs, *times = best_times(
        lambda: numpy_day(values, budgets / 2, 48), day.run, timed.run, repeats=15
    )
    days = dict(zip(["A day of ticks", "The same, with Poisson times"], times, strict=True))
    return [
        (
            "10,000 advertisers, sparse",
            f"{many:.3f} s",
            f"1,000 advertisers {few:.3f} s",
            f"{many / few:.2f}× the time (at most 2×)",
        ),
        (
            "The same, per bid",
            f"{rate / many:.0f} million a second",
            f"dense {rate / dense:.0f} million",
            f"{dense / many:.2f}× the rate (at least 0.2×)",
        ),
        *(
            (name, f"{ours:.3f} s", f"NumPy {theirs:.3f} s", f"{theirs / ours:.1f}× (goal 5×)")
            for name, ours in days.items()
        ),
    ]


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")

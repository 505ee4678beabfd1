"""Learning mechanisms from samples, and running markets under them, on one core.

Learning is timed from the array of samples to the finished mechanism, against `np.sort` of each
column. The markets hold 4,000,000 given bids. Their Myerson auction is learned from 10,000 other
samples of the same values, and their baseline is the same market at second price. Truthful bidders
cost the least, so they show the mechanism's own cost at its largest.

Exact revenue is timed for 3,000 bidders and for 300, each with a distribution of her own that has a
kink or a reserve near the price. Those rows give the growth as the section on scaling does.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy import stats

from benchmarks.baselines import benchmark_market, best_time
from benchmarks.scaling import Job, growth
from bidsim import Market
from bidsim.agents import BGPacing, Truthful
from bidsim.mechanisms import LearnedReserve, Myerson, PostedPrices, SecondPrice

BIDS, SAMPLES = 4_000_000, 10_000
LEARNERS = {
    "Myerson": Myerson,
    "Myerson, dominated": functools.partial(Myerson, dominated=True),
    "a reserve by PERM": LearnedReserve,
    "a reserve by ERM": functools.partial(LearnedReserve, method="erm"),
    "posted prices": PostedPrices,
}

Row = tuple[str, str, str, str]


def learning(samples: np.ndarray, label: str, names: list[str]) -> list[Row]:
    sort = best_time(lambda: np.sort(samples, axis=0))
    times = {name: best_time(functools.partial(LEARNERS[name], samples)) for name in names}
    return [
        (
            f"Learn {name} from 1,000,000 × 20 {label} samples",
            f"{time:.2f} s",
            f"np.sort {sort:.2f} s",
            f"{time / sort:.1f}× the time (at most 3×)",
        )
        for name, time in times.items()
    ]


def selling(label: str, bidders: list, values: np.ndarray) -> Row:
    auction, values = Myerson(values[:SAMPLES]), values[SAMPLES:]
    ours, plain = (
        best_time(Market(bidders, each, values).run) for each in (auction, SecondPrice())
    )
    return (
        f"Myerson market, {len(bidders):,} {label}",
        f"{values.size / ours / 1e6:.0f} million bids a second",
        f"second price {values.size / plain / 1e6:.0f} million",
        f"{plain / ours:.2f}× the rate (at least 0.1×)",
    )


def own_triangles(count: int) -> tuple[list, np.ndarray]:
    modes, tops = np.random.default_rng(0).uniform(0, 5 / count, (2, count))
    truth = [stats.triang(1 - mode, scale=1 + top) for mode, top in zip(modes, tops, strict=True)]
    return truth, np.zeros(count)


def own_reserves(count: int) -> tuple[list, np.ndarray]:
    rng = np.random.default_rng(0)
    truth = [stats.expon(scale=scale) for scale in rng.uniform(1, 1.1, count)]
    return truth, np.log(count) + rng.uniform(-2, 2, count)


def exact_revenue(label: str, bidders: Callable[[int], tuple[list, np.ndarray]]) -> Row:
    def job(count: int) -> Job:
        truth, reserves = bidders(count)
        # Bidders whose one sample is zero learn no reserve beyond the given one.
        auction = LearnedReserve(np.zeros((1, count)), method="monopoly", reserve=reserves.tolist())
        return functools.partial(auction.expected_revenue, truth)

    return growth(f"Exact second-price revenue, 3,000 {label}", job, 3000)


def measure() -> list[Row]:
    rng = np.random.default_rng(0)
    rows = learning(rng.random((10**6, 20)), "uniform", list(LEARNERS))
    rows += learning(rng.lognormal(size=(10**6, 20)).round(2), "log-normal, in cents,", ["Myerson"])
    for count in (10, 100, 1000):
        rounds = BIDS // count
        values, budgets = benchmark_market(count, SAMPLES + rounds)
        pacers = list(map(BGPacing, budgets * rounds / len(values)))
        rows.append(selling("pacers", pacers, values))
        values = rng.lognormal(size=values.shape)
        rows.append(selling("truthful log-normal bidders", [Truthful()] * count, values))
    rows.append(exact_revenue("triangular distributions", own_triangles))
    rows.append(exact_revenue("exponential distributions and reserves", own_reserves))
    return rows


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")

"""Each value source and metric from Python, on one core, at one size and at a tenth of it.

The market has 30 BG pacers at first price, with log-normal values and budgets, and 300,000 rounds,
unless the row says otherwise. The two sizes take turns, and each time is the best of five. Memory
is the most that the job has allocated at once, beside its input, by `tracemalloc`. The last column
is the growth for ten times the size.
"""

import sys
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse, stats

from benchmarks.baselines import best_times
from bidsim import Market, Poisson, RandomTargeting, offline_optimum
from bidsim.agents import BGPacing, Truthful
from bidsim.agents.valuations import Concave
from bidsim.market.values import Constant, LogNormal, Recorded
from bidsim.mechanisms import GSP, FirstPrice, LearnedReserve, Myerson, PostedPrices
from bidsim.mechanisms.samples import pandora_utility, product_empirical, weitzman_indices

ROUNDS = 300_000
Job = Callable[[], object]


def market(
    rounds: int, bidders: int = 30, terms: Callable = lambda i: {}, **changes: object
) -> Market:
    rates = np.random.default_rng(7).lognormal(0.5, 1.2, bidders) / bidders
    pacers = [BGPacing(budget_per_round=rate, **terms(i)) for i, rate in enumerate(rates)]
    usual = {"bidders": pacers, "mechanism": FirstPrice(), "values": LogNormal(), "rounds": rounds}
    return Market(**usual | changes)


def table(rounds: int) -> np.ndarray:
    rng = np.random.default_rng(7)
    return rng.lognormal(size=(rounds, 30)) * (rng.random((rounds, 30)) < 0.3)


def flights(rounds: int) -> Market:
    return market(rounds, terms=lambda i: {"flight_start": i * rounds // 60})


def week(rounds: int) -> Market:
    return market(rounds, arrivals=Poisson(duration="1 week"), period="hourly")


def targeted(rounds: int) -> Market:
    return market(rounds, rounds // 100, targeting=RandomTargeting(segments=300, per_segment=10))


def concave(rounds: int) -> Market:
    return market(rounds, terms=lambda i: {"valuation": Concave(scale=rounds / 30)})


def with_a_total(rounds: int) -> Market:
    changes = {"values": stats.randint(1, 4), "period": 300}
    return market(rounds, 10, lambda i: {"budget_type": "daily" if i else "total"}, **changes)


def crowd(rounds: int) -> Market:
    return market(100, rounds // 3)


def first_run(market: Market) -> object:
    return market.replace().run()


class Plain(Truthful):
    compiled = False


def optimum(build: Callable[[int], Market]) -> Callable[[int], Job]:
    return lambda rounds: build(rounds).run().hindsight.optimum


def metric(name: str) -> Callable[[int], Job]:
    return lambda rounds: getattr(market(rounds).run(), name)


def slack(rounds: int) -> Market:
    """No allocation fills these budgets, so the optimum must find their multipliers."""
    rates = np.random.default_rng(7).lognormal(0, 1, 30) / 3
    return market(rounds).replace(bidders=[BGPacing(budget_per_round=rate) for rate in rates])


def keywords(rounds: int) -> Market:
    targeting = RandomTargeting(segments=rounds // 300, per_segment=10, skew=0.8)
    rates = np.random.default_rng(7).lognormal(1.2, 1, rounds // 100) * 100 / rounds
    pacers = [BGPacing(budget_per_round=rate) for rate in rates]
    return Market(pacers, FirstPrice(), LogNormal(), rounds=rounds, targeting=targeting)


def searches(rounds: int) -> Job:
    """Each keyword has five bidders with fixed values, and traffic by Zipf's law."""
    rng, n = np.random.default_rng(7), rounds // 50
    bidders = (rng.integers(n // 5, size=(n, 5)) * 5 + np.arange(5)).ravel()
    bids = sparse.csr_array((rng.lognormal(size=5 * n), (np.arange(n).repeat(5), bidders)), (n, n))
    traffic = 1 / np.arange(1, n + 1)
    values = bids[rng.choice(n, rounds, p=traffic / traffic.sum())]
    budgets = values.sum(axis=0) * rng.lognormal(-1, 0.7, n)
    return partial(offline_optimum, values, budgets, [1, 0.6, 0.3])


def samples(rounds: int) -> np.ndarray:
    return np.random.default_rng(7).lognormal(size=(5000, rounds // 300))


def more_samples(rounds: int) -> np.ndarray:
    return np.random.default_rng(7).lognormal(size=(rounds, 20))


def learning(mechanism: Callable, data: Callable = samples, **options) -> Callable[[int], Job]:
    return lambda rounds: partial(mechanism, data(rounds), **options)


def revenue(mechanism: Callable, data: Callable = samples) -> Callable[[int], Job]:
    return lambda rounds: partial(getattr, mechanism(data(rounds)), "predicted_revenue")


def pandora(rounds: int) -> Job:
    boxes = product_empirical(samples(rounds))
    return partial(pandora_utility, weitzman_indices(boxes, 0.1), boxes, 0.1)


PATHS: dict[str, Callable[[int], Job]] = {
    "Run, log-normal values": lambda t: market(t).run,
    "Run, constant values": lambda t: market(t, values=Constant()).run,
    "Run, SciPy beta values": lambda t: market(t, values=stats.beta(2, 5)).run,
    "Run, an array with 70% zeros": lambda t: market(t, values=table(t)).run,
    "Run, the same as a sparse matrix": lambda t: market(t, values=sparse.csr_array(table(t))).run,
    "Run, resampled": lambda t: market(t, values=Recorded(table(t // 10), resample=True)).run,
    "Run, flights": lambda t: flights(t).run,
    "Run, arrivals and 168 periods": lambda t: week(t).run,
    "Run, 3,000 targeted bidders": lambda t: targeted(t).run,
    "Run, concave valuations": lambda t: concave(t).run,
    "Run, 100,000 bidders × 100 rounds": lambda t: crowd(t).run,
    "The same, set up anew each time": lambda t: partial(first_run, crowd(t)),
    "Run, 3 plain Python bidders × 30,000 rounds": lambda t: (
        Market([Plain()] * 3, FirstPrice(), LogNormal(), rounds=t // 10).run
    ),
    "Run and `auctions()`, full trace": lambda t: lambda: market(t).run(trace="full").auctions(),
    "Optimum": optimum(market),
    "Optimum, budgets that cannot all be filled": optimum(slack),
    "Optimum, 3 slots": optimum(lambda t: market(t, mechanism=GSP([1, 0.6, 0.3]))),
    "Optimum, constant values": optimum(lambda t: market(t, values=Constant())),
    "Optimum, flights": optimum(flights),
    "Optimum, 168 periods": optimum(week),
    "Optimum, 3,000 targeted bidders": optimum(targeted),
    "Optimum, 3,000 bidders on 1,000 uneven segments": optimum(keywords),
    "Optimum, 6,000 bidders on as many keywords, 3 slots": searches,
    "Optimum, concave valuations": optimum(concave),
    "Optimum, 100,000 bidders × 100 rounds": optimum(crowd),
    "`audit()`": metric("audit"),
    "`price_graph()`": metric("price_graph"),
    "`equilibrium()`": metric("equilibrium"),
    "`ex_ante_optimum()`": metric("ex_ante_optimum"),
    "`ex_ante_optimum()`, 4,000 bidders × 5,000 rounds": lambda t: partial(
        market(5000, t // 75).run().ex_ante_optimum, samples=80_000
    ),
    "`ex_ante_optimum()`, discrete values, 1,000 periods and a total budget": lambda t: (
        with_a_total(t).run().ex_ante_optimum
    ),
    "`settling()`": metric("settling"),
    "`LearnedReserve`, 1,000 bidders × 5,000 samples": learning(LearnedReserve),
    "`LearnedReserve`, 300,000 samples × 20 bidders": learning(LearnedReserve, more_samples),
    "`LearnedReserve.predicted_revenue`, 1,000 bidders": revenue(LearnedReserve),
    "`Myerson.predicted_revenue`, 1,000 bidders": revenue(Myerson),
    "`Myerson.predicted_revenue`, 300,000 samples": revenue(Myerson, more_samples),
    "`PostedPrices`, one price for 100 bidders": learning(
        PostedPrices, lambda t: samples(t // 10), rule="single"
    ),
    "`pandora_utility`, 1,000 boxes": pandora,
}


def peak_megabytes(job: Job) -> float:
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def growth(name: str, job_of: Callable[[int], Job], size: int) -> tuple[str, str, str, str]:
    sizes = size, size // 10
    times = best_times(*map(job_of, sizes), repeats=5)
    # A new job, since a market's third run may reuse the memory of its second.
    peaks = [peak_megabytes(job_of(each)) for each in sizes]
    whole, tenth = (f"{time:.3f} s, {peak:.1f} MB" for time, peak in zip(times, peaks, strict=True))
    ratios = f"{times[0] / times[1]:.1f}× the time, {peaks[0] / peaks[1]:.1f}× the memory"
    return name, whole, f"a tenth {tenth}", ratios


def measure() -> list[tuple[str, str, str, str]]:
    return [growth(name, job_of, ROUNDS) for name, job_of in PATHS.items()]


if __name__ == "__main__":
    for name, job_of in PATHS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            print(*growth(name, job_of, ROUNDS), sep=" | ", flush=True)

"""Each value source and metric from Python, on one core, at one size and at a tenth of it.

The market has 30 BG pacers at first price, with log-normal values and budgets, and 300,000 rounds,
unless the row says otherwise. The last column is the growth in time for ten times the size.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse, stats

from benchmarks.baselines import best_time
from bidsim import Market, Poisson, RandomTargeting
from bidsim.agents import BGPacing, Truthful
from bidsim.agents.valuations import Concave
from bidsim.market.values import Constant, LogNormal, Recorded
from bidsim.mechanisms import GSP, FirstPrice, LearnedReserve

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


def crowd(rounds: int) -> Market:
    return market(100, rounds // 3)


class Plain(Truthful):
    compiled = False


def optimum(build: Callable[[int], Market]) -> Callable[[int], Job]:
    return lambda rounds: build(rounds).run().hindsight.optimum


def metric(name: str) -> Callable[[int], Job]:
    return lambda rounds: getattr(market(rounds).run(), name)


def learned_reserve(rounds: int) -> Job:
    samples = np.random.default_rng(7).lognormal(size=(5000, rounds // 3000))
    return lambda: LearnedReserve(samples)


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
    "Run, 3 plain Python bidders × 30,000 rounds": lambda t: (
        Market([Plain()] * 3, FirstPrice(), LogNormal(), rounds=t // 10).run
    ),
    "Run and `auctions()`, full trace": lambda t: lambda: market(t).run(trace="full").auctions(),
    "Optimum": optimum(market),
    "Optimum, 3 slots": optimum(lambda t: market(t, mechanism=GSP([1, 0.6, 0.3]))),
    "Optimum, constant values": optimum(lambda t: market(t, values=Constant())),
    "Optimum, flights": optimum(flights),
    "Optimum, 168 periods": optimum(week),
    "Optimum, 3,000 targeted bidders": optimum(targeted),
    "Optimum, concave valuations": optimum(concave),
    "Optimum, 100,000 bidders × 100 rounds": optimum(crowd),
    "`audit()`": metric("audit"),
    "`price_graph()`": metric("price_graph"),
    "`equilibrium()`": metric("equilibrium"),
    "`ex_ante_optimum()`": metric("ex_ante_optimum"),
    "`settling()`": metric("settling"),
    "`LearnedReserve`, 100 bidders × 5,000 samples": learned_reserve,
}


def measure() -> list[tuple[str, str, str, str]]:
    rows = []
    for name, prepare in PATHS.items():
        tenth, whole = (best_time(prepare(rounds), 1) for rounds in (ROUNDS // 10, ROUNDS))
        rows.append((name, f"{whole:.3f} s", f"a tenth {tenth:.3f} s", f"{whole / tenth:.1f}×"))
    return rows


if __name__ == "__main__":
    for row in measure():
        print(*row, sep=" | ")
